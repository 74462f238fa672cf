//! The three tools of `--compact`: one to search for tools, one to describe a tool, and one to call it.

use super::incoming::{Incoming, Method};
use crate::base::text::clip;
use crate::json;
use crate::limits::{SEARCH_RESULTS, SEARCH_WORDS};
use crate::rpc::fault::Fault;
use crate::rpc::splice::Splice;
use serde_json::json;
use std::borrow::Cow;
use std::cmp::Reverse;

const SEARCH: &str = "search_tools";
const DESCRIBE: &str = "describe_tool";
const CALL: &str = "call_tool";
const USUAL_RESULTS: usize = 20;
const SUMMARY_BYTES: usize = 200;

pub const NO_SUCH_TOOL: &str = "No tool has this name. Find the exact name with search_tools.";

pub fn tools(servers: &[&str]) -> String {
    let name = json!({"type": "string", "description": "The tool's exact name, as search_tools gives it"});
    let query = json!({"type": "string", "description": "Words from a tool's name or purpose; empty for all tools"});
    let limit = json!({"type": "integer", "minimum": 1, "maximum": SEARCH_RESULTS, "default": USUAL_RESULTS});
    let arguments = json!({"type": "object", "additionalProperties": true, "description": "As describe_tool's inputSchema demands"});
    let read_only = json!({"readOnlyHint": true});
    json!([
        {
            "name": SEARCH,
            "description": format!("Finds tools by keyword, among those of these servers: {}.", servers.join(", ")),
            "inputSchema": {"type": "object", "properties": {"query": query, "limit": limit}},
            "annotations": read_only,
        },
        {
            "name": DESCRIBE,
            "description": "Gives a tool's whole description, and the schema of its arguments.",
            "inputSchema": {"type": "object", "properties": {"name": name}, "required": ["name"]},
            "annotations": read_only,
        },
        {
            "name": CALL,
            "description": "Calls a tool that search_tools has found. Read its schema with describe_tool first.",
            "inputSchema": {"type": "object", "properties": {"name": name, "arguments": arguments}, "required": ["name"]},
        },
    ])
    .to_string()
}

fn invalid(message: &'static str) -> Fault {
    Fault::invalid_params(message).with_status(200)
}

/// A call that the gateway answers itself.
pub enum CompactQuery<'a> {
    Search { query: Cow<'a, str>, limit: usize },
    Describe { name: Cow<'a, str> },
}

pub fn is_question(request: &Incoming) -> bool {
    request.method == Method::CallTool && request.subject().is_some_and(|name| name == SEARCH || name == DESCRIBE)
}

impl<'a> CompactQuery<'a> {
    pub fn of(request: &Incoming<'a>) -> Result<Self, Fault> {
        let argument = |name| json::get(request.arguments?, name).filter(|value| *value != "null");
        if request.subject().is_some_and(|name| name == DESCRIBE) {
            let name = argument("name").and_then(json::string).ok_or_else(|| invalid("describe_tool needs a name"))?;
            return Ok(Self::Describe { name });
        }
        let query = argument("query").map_or(Some("".into()), json::string);
        let limit = argument("limit").map_or(Some(USUAL_RESULTS), |limit| limit.trim_matches('"').parse().ok());
        let (query, limit) =
            query.zip(limit).ok_or_else(|| invalid("query must be a string, and limit a whole number"))?;
        Ok(Self::Search { query, limit: limit.clamp(1, SEARCH_RESULTS) })
    }
}

/// Notes the edits that turn a call of `call_tool` into the call that it stands for. Returns whether it is one.
pub fn edit_call(splice: &mut Splice, request: &Incoming) -> Result<bool, Fault> {
    let (Method::CallTool, Some(own_name), true) =
        (request.method, request.name, request.subject().is_some_and(|it| it == CALL))
    else {
        return Ok(false);
    };
    let outer = request.arguments.unwrap_or_default();
    let [name, arguments] = json::pick(outer, &["name", "arguments"]).map_err(Fault::duplicate)?;
    let name = name.filter(|name| json::string(name).is_some_and(|name| name != CALL));
    let name = name.ok_or_else(|| invalid("call_tool needs the name of another tool"))?;
    if json::members(outer).any(|member| !member.is("name") && !member.is("arguments")) {
        return Err(invalid("call_tool takes the tool's own arguments inside \"arguments\""));
    }
    let arguments = arguments.filter(|arguments| *arguments != "null").unwrap_or("{}");
    if !json::is_object(arguments) {
        return Err(invalid("call_tool's \"arguments\" must be an object"));
    }
    splice.replace(own_name, name);
    splice.replace(outer, arguments);
    Ok(true)
}

/// One line for each of the best `tools`, which are names with their definitions. A word in the name counts for most.
pub fn search<'a>(query: &str, limit: usize, tools: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let query = clip(query, crate::limits::KIB).to_lowercase();
    let words: Vec<&str> =
        query.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).take(SEARCH_WORDS).collect();
    let mut found = Vec::new();
    for (name, definition) in tools {
        let description = json::get_string(definition, "description").unwrap_or_default();
        let in_name = name.to_lowercase();
        let in_text = description.to_lowercase();
        let score: usize = words
            .iter()
            .map(|word| 3 * usize::from(in_name.contains(word)) + usize::from(in_text.contains(word)))
            .sum();
        if score > 0 || words.is_empty() {
            found.push((score, name, description));
        }
    }
    found.sort_by_key(|(score, ..)| Reverse(*score));
    let line = |(_, name, description): &(usize, &str, Cow<str>)| {
        format!("{name}: {}", clip(description.trim().lines().next().unwrap_or_default(), SUMMARY_BYTES))
    };
    let mut lines: Vec<String> = found.iter().take(limit).map(line).collect();
    match found.len() - lines.len() {
        _ if found.is_empty() => lines.push("No tool matches. Try other words, or an empty query.".into()),
        0 => {}
        more => lines.push(format!("{more} more match. Narrow the query, or raise the limit.")),
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_a_name_outranks_one_in_a_description_and_a_cut_is_told() {
        let tools =
            [("a__list", r#"{"description":"Can Read folders.\nMore."}"#), ("a__read", "{}"), ("b__other", "{}")];
        assert_eq!(search("read", 5, tools.into_iter()), "a__read: \na__list: Can Read folders.");
        assert!(search("", 1, tools.into_iter()).ends_with("2 more match. Narrow the query, or raise the limit."));
    }
}
