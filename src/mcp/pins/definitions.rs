//! One server's tools, each in the one spelling in which it is stored and compared.

use super::difference;
use crate::base::masking::Masker;
use crate::json;
use crate::limits::{PINNED_DEPTH, PINNED_TOOL_BYTES};
use std::collections::BTreeMap;

/// What an entry of the map takes beside its texts.
const ENTRY_BYTES: usize = 128;

/// Leaves out what a server says in one revision and not in another, and orders what some servers keep in a set.
fn rearranged(depth_left: usize, key: &str, value: String) -> Option<String> {
    match (PINNED_DEPTH - depth_left, key) {
        (0, r#""execution""#) => None,
        (0 | 1, _) if value == "null" => None,
        (_, r#""required""#) if value.starts_with('[') => {
            let mut names: Vec<&str> = json::elements(&value).collect();
            names.sort_unstable();
            Some(format!("[{}]", names.join(",")))
        }
        _ => Some(value),
    }
}

/// A tool's name and its canonical definition. One that is too large or too deep has none, and is never accepted.
pub(super) fn read(tool: &str, secrets: &Masker) -> Option<(String, Option<String>)> {
    let name = json::get_string(tool, "name")?.into_owned();
    let respelt =
        (tool.len() <= 4 * PINNED_TOOL_BYTES).then(|| json::respell(tool, |text| secrets.mask(text), |_| None));
    let canonical = respelt.and_then(|text| json::sorted(&text, PINNED_DEPTH, &rearranged));
    Some((name, canonical.filter(|text| text.len() <= PINNED_TOOL_BYTES)))
}

#[derive(Clone, Default, PartialEq)]
pub struct Definitions {
    /// Of the client that the server was started for, as JSON. Some servers offer more tools to an abler one.
    pub capabilities: String,
    /// A tool has several if it differs between clients.
    pub(super) by_name: BTreeMap<String, Vec<String>>,
    bytes: usize,
}

impl Definitions {
    pub fn for_client(capabilities: String) -> Self {
        Self { bytes: capabilities.len(), capabilities, by_name: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, name: String, definition: String) {
        self.bytes += if self.by_name.contains_key(&name) { 0 } else { ENTRY_BYTES + name.len() };
        let known = self.by_name.entry(name).or_default();
        if let Err(place) = known.binary_search(&definition) {
            self.bytes += definition.len();
            known.insert(place, definition);
        }
    }

    /// `tools` is an array of them.
    pub(super) fn add_page(&mut self, tools: &str, secrets: &Masker) {
        json::elements(tools).for_each(|tool| self.add_tool(tool, secrets));
    }

    pub fn add_tool(&mut self, tool: &str, secrets: &Masker) {
        if let Some((name, definition)) = read(tool, secrets) {
            // An empty one equals no pin.
            self.add(name, definition.unwrap_or_default());
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.iter().for_each(|(name, definition)| self.add(name.into(), definition.into()));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.by_name.iter().flat_map(|(name, all)| all.iter().map(move |definition| (&**name, &**definition)))
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes
    }

    pub fn tool_count(&self) -> usize {
        self.by_name.len()
    }

    /// How a definition differs from these, in words that follow the tool's name. `None` if it is among them.
    pub(super) fn difference_of(&self, name: &str, definition: &str) -> Option<String> {
        let known = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        if definition.is_empty() {
            return Some(format!("cannot be pinned: it is larger than {PINNED_TOOL_BYTES} bytes, or nests too deeply"));
        }
        let is_known = known.iter().any(|other| other == definition);
        (!is_known).then(|| difference::describe(known.first().map(String::as_str), definition))
    }

    /// Each of the `present` tools that is not among these, with its difference.
    pub fn differences<'a>(&'a self, present: &'a Self) -> impl Iterator<Item = (&'a str, String)> {
        present.iter().filter_map(|(name, definition)| Some((name, self.difference_of(name, definition)?)))
    }

    pub fn gone_from<'a>(&'a self, present: &'a Self) -> impl Iterator<Item = &'a str> {
        self.by_name.keys().filter(|name| !present.by_name.contains_key(*name)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definitions(tools: &str) -> Definitions {
        let mut definitions = Definitions::default();
        definitions.add_page(tools, &["old-secret", "new-secret"].iter().collect());
        definitions
    }

    #[test]
    fn only_a_change_of_meaning_is_a_difference() {
        let pinned = definitions(r#"[{"name":"a","description":"é old-secret","inputSchema":{"required":["x","y"]}}]"#);
        let same = r#"[{"inputSchema": {"required": ["y", "x"]}, "title": null, "execution": {},
            "description": "\u00e9 new-secret", "name": "a"}]"#;
        assert_eq!(pinned.differences(&definitions(same)).count(), 0);
        for member in
            [r#""title":"""#, r#""annotations":{"readOnlyHint":true}"#, r#""_meta":{}"#, r#""description":"""#]
        {
            let other = same.replace(r#""title": null"#, member);
            assert_eq!(pinned.differences(&definitions(&other)).count(), 1, "{member}");
        }
    }

    #[test]
    fn a_tool_that_cannot_be_pinned_differs_even_from_itself() {
        let deep = definitions(&format!(r#"[{{"name":"a","x":{}{}}}]"#, "[".repeat(99), "]".repeat(99)));
        assert!(deep.differences(&deep).next().unwrap().1.contains("cannot be pinned"));
    }
}
