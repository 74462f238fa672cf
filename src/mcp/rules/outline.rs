//! What a rule can name of a tool.

use crate::json;

pub struct ToolOutline {
    pub name: String,
    arguments: Vec<String>,
}

impl ToolOutline {
    pub fn of(tool: &str) -> Option<Self> {
        let properties = json::at_path(tool, &["inputSchema", "properties"]).unwrap_or_default();
        let arguments = json::members(properties).filter_map(|it| json::string(it.key)).map(Into::into).collect();
        Some(Self { name: json::get_string(tool, "name")?.into(), arguments })
    }

    pub fn has(&self, argument: &str) -> bool {
        self.arguments.iter().any(|own| own == argument)
    }

    /// A schema that names no argument may take any.
    pub fn ignores(&self, argument: &str) -> bool {
        !self.arguments.is_empty() && !self.has(argument)
    }

    pub fn held_bytes(&self) -> usize {
        let texts = self.arguments.iter().chain([&self.name]);
        size_of::<Self>() + texts.map(|text| 2 * size_of::<String>() + text.len()).sum::<usize>()
    }
}
