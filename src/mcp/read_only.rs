//! Which of a server's tools say that they change nothing. A child that has run only those is the cheapest to lose.

use crate::json;
use crate::limits;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Hashes of their names, in order. A wrong guess changes only which child makes room first.
#[derive(Default)]
pub struct ReadOnlyTools(Vec<u32>);

fn hash(name: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as u32
}

pub fn is_marked(tool: &str) -> bool {
    json::at_path(tool, &["annotations", "readOnlyHint"]) == Some("true")
}

impl ReadOnlyTools {
    /// `tools` is an array of their definitions.
    pub fn learn(&mut self, tools: &str) {
        if self.0.is_empty() && !tools.contains("readOnlyHint") {
            return;
        }
        for tool in json::elements(tools) {
            let hash = hash(&json::get_string(tool, "name").unwrap_or_default());
            let is_read_only = is_marked(tool);
            match self.0.binary_search(&hash) {
                Err(place) if is_read_only && self.0.len() < limits::READ_ONLY_TOOLS => self.0.insert(place, hash),
                Ok(place) if !is_read_only => drop(self.0.remove(place)),
                Ok(_) | Err(_) => {}
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search(&hash(name)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_definition_of_a_tool_counts() {
        let mut tools = ReadOnlyTools::default();
        tools.learn(r#"[{"name":"look","annotations":{"readOnlyHint":true}},{"name":"visit"}]"#);
        assert_eq!(["look", "visit", "other"].map(|name| tools.contains(name)), [true, false, false]);
        tools.learn(r#"[{"name":"look"}]"#);
        assert!(!tools.contains("look"));
    }
}
