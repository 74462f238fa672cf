//! What the formats share: naming a line, and what holds in which part of a file.

use serde_json::{Map, Value};

/// How the keys begin that people use as comments.
pub const COMMENT_MARKS: [char; 3] = ['$', '_', '/'];

pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// Where a value stands in its file.
#[derive(Clone, Copy, PartialEq)]
pub enum Region {
    Settings,
    /// Here a number stays a number, since a tool gets it as one.
    ToolRules,
}

impl Region {
    /// YAML may define rules elsewhere, under an anchor, and their `arguments` show what they are.
    pub fn under(self, key: &str) -> Self {
        if ["toolRules", "arguments"].contains(&key) { Self::ToolRules } else { self }
    }

    pub fn number(self, text: &str) -> Value {
        let number = text.parse().ok().filter(|_| self == Self::ToolRules);
        number.map_or_else(|| text.into(), Value::Number)
    }

    /// An earlier value would vanish unnoticed, be it a pasted server or a list of denied tools. A rule must not.
    pub fn check_repeat(
        self,
        map: &Map<String, Value>,
        key: &str,
        line: impl Fn() -> usize,
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        if map.contains_key(key) && self.under(key) == Self::ToolRules {
            return Err(format!("line {}: \"{key}\" occurs again, and would replace a rule; join the two", line()));
        }
        if map.contains_key(key) && !key.starts_with(COMMENT_MARKS) {
            warnings.push(format!("line {}: \"{key}\" occurs again, and replaces the earlier one", line()));
        }
        Ok(())
    }
}
