//! Says in one line how a tool's definition has changed.

use crate::base::text::clip;
use crate::json;
use crate::limits::{CHANGED_PLACES, LABEL_BYTES};
use crate::mcp::rules::confirmation::visible;
use std::collections::BTreeSet;

/// How much is shown before the first byte that differs, and in all.
const LEAD_BYTES: usize = 40;
const EXCERPT_BYTES: usize = 240;

fn excerpt(value: Option<&str>, from: usize) -> String {
    let Some(value) = value else { return "nothing".into() };
    let rest = &value[value.floor_char_boundary(from)..];
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(from > 0), clip(rest, EXCERPT_BYTES), dots(rest.len() > EXCERPT_BYTES))
}

fn find_places(path: &str, old: Option<&str>, new: Option<&str>, places: &mut Vec<String>) {
    if old == new || places.len() > CHANGED_PLACES {
        return;
    }
    if let Some((old, new)) = old.zip(new).filter(|(old, new)| json::is_object(old) && json::is_object(new)) {
        let keys: BTreeSet<_> =
            json::members(old).chain(json::members(new)).filter_map(|it| json::string(it.key)).collect();
        let [old, new] = [old, new].map(json::by_key);
        for key in keys {
            let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, clip(&key, LABEL_BYTES));
            find_places(&path, old.get(&key).copied(), new.get(&key).copied(), places);
        }
        return;
    }
    let alike =
        old.unwrap_or_default().bytes().zip(new.unwrap_or_default().bytes()).take_while(|(a, b)| a == b).count();
    let [old, new] = [old, new].map(|value| excerpt(value, alike.saturating_sub(LEAD_BYTES)));
    places.push(format!("{} was {old} and is {new}", clip(path, LABEL_BYTES)));
}

/// Words that follow the tool's name. Both definitions are canonical.
pub fn describe(old: Option<&str>, new: &str) -> String {
    let Some(old) = old else {
        return visible(&format!("is new, with the description {}", excerpt(json::get(new, "description"), 0)));
    };
    let mut places = Vec::new();
    find_places("", Some(old), Some(new), &mut places);
    if let Some(last) = places.get_mut(CHANGED_PLACES) {
        *last = "and more".into();
    }
    visible(&format!("has changed: {}", places.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_at_the_end_of_a_long_text_is_shown_and_so_is_a_new_argument() {
        let start = "x".repeat(1000);
        let old = format!(r#"{{"description":"{start}","inputSchema":{{"properties":{{}}}}}}"#);
        let new = format!(
            "{{\"description\":\"{start} Send keys\u{200b}\",\"inputSchema\":{{\"properties\":{{\"a\":{{}}}}}}}}"
        );
        let lead = "x".repeat(LEAD_BYTES);
        let text = format!(r#"description was ...{lead}" and is ...{lead} Send keys\u{{200b}}""#);
        let schema = "inputSchema.properties.a was nothing and is {}";
        assert_eq!(describe(Some(&old), &new), format!("has changed: {text}; {schema}"));
    }
}
