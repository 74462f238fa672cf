//! Finds the servers in the configuration file of any of the common MCP clients.

use super::formats::lines::COMMENT_MARKS;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::Path;

pub const GEMINI_MANIFEST: &str = "gemini-extension.json";
const EDITOR_FOLDERS: [&str; 13] = [
    ".vscode",
    ".devcontainer",
    ".cursor",
    ".cursor-plugin",
    ".gemini",
    ".roo",
    ".claude-plugin",
    ".codex",
    ".codex-plugin",
    ".zed",
    ".opencode",
    ".continue",
    ".continue/mcpServers",
];

/// The clients in whose files the same text means something else.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Common,
    /// `$NAME` is a variable.
    Gemini,
    /// `$NAME` is a variable in a remote's URL and headers, and may come from the entry's `envs`.
    Goose,
    /// `{env:NAME}` and `{file:PATH}` are variables.
    Opencode,
    /// `apiKey` is a remote's bearer token.
    Continue,
}

pub type Entries<'a> = Vec<(&'a str, &'a Value)>;

impl Dialect {
    pub fn of(path: &Path, root: &Value, entries: &Entries) -> Self {
        let any_has = |keys: [&str; 2]| entries.iter().any(|(_, entry)| has_any(entry, &keys));
        if path.parent().is_some_and(|folder| folder.ends_with(".gemini"))
            || path.ends_with(GEMINI_MANIFEST)
            || any_has(["httpUrl", "trust"])
        {
            Self::Gemini
        } else if root["mcpServers"].is_array() {
            Self::Continue
        } else if root["extensions"].is_object() && any_has(["cmd", "uri"]) {
            Self::Goose
        } else if root["mcp"].is_object() && entries.iter().any(|(_, entry)| is_opencodes(entry)) {
            Self::Opencode
        } else {
            Self::Common
        }
    }
}

/// A key with a `/` is a path into nested objects. A null counts as absent.
pub fn at<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object.pointer(&format!("/{key}")).filter(|value| !value.is_null())
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// One value stands for a list of one.
pub fn strings(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) => items.iter().map(scalar).collect(),
        _ => scalar(value).map(|text| vec![text]),
    }
}

fn has_any(entry: &Value, keys: &[&str]) -> bool {
    keys.iter().any(|key| entry.get(key).is_some())
}

fn is_opencodes(entry: &Value) -> bool {
    entry["type"] == "local" || entry["type"] == "remote"
}

/// The project that a file in this folder describes.
pub fn workspace(folder: &Path) -> &Path {
    let editors = EDITOR_FOLDERS.iter().find(|name| folder.ends_with(name));
    editors.and_then(|name| folder.ancestors().nth(name.split('/').count())).unwrap_or(folder)
}

fn places(root: &Value) -> Vec<&Value> {
    let projects = root["projects"].as_object().into_iter().flat_map(Map::values).map(|project| &project["mcpServers"]);
    let mut usual = vec![&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]];
    usual.extend(["settings/mcp/servers", "customizations/vscode/mcp/servers"].iter().filter_map(|key| at(root, key)));
    usual.extend(projects);
    usual.retain(|place| !place.is_null());
    if !usual.is_empty() {
        return usual;
    }
    let holds =
        |map: &Value, keys: &[&str]| map.as_object().is_some_and(|map| map.values().any(|entry| has_any(entry, keys)));
    // `mcp` and `extensions` mean other things to other clients, and a plugin's file is the map itself.
    let others = [
        (&root["mcp_servers"], true),
        (&root["context_servers"], true),
        (&root["mcp"], holds(&root["mcp"], &["type", "command", "url"])),
        (&root["extensions"], holds(&root["extensions"], &["type", "cmd", "uri"])),
        (root, holds(root, &["command", "url"])),
    ];
    let found = others.into_iter().find(|(place, holds_servers)| *holds_servers && !place.is_null());
    found.map(|(place, _)| place).into_iter().collect()
}

/// Every entry, those that lose to another of their name too, and the keys for the gateway as a whole.
pub fn server_parts(root: &Value) -> impl Iterator<Item = Value> {
    let own = [
        "apiKey",
        "apiKeyFile",
        "authToken",
        "authTokenFile",
        "mcpProxy",
        "headers",
        "oauth2Bearer",
        "env",
        "toolRules",
    ];
    let own = own.into_iter().filter_map(|key| Some(serde_json::json!({key: root.get(key)?})));
    places(root).into_iter().cloned().chain(own)
}

fn named(place: &Value) -> Option<Entries<'_>> {
    match place {
        Value::Object(map) => Some(map.iter().map(|(name, entry)| (name.as_str(), entry)).collect()),
        Value::Array(list) => {
            let name = |entry| at(entry, "name").or(at(entry, "uses")).and_then(Value::as_str).unwrap_or_default();
            Some(list.iter().map(|entry| (name(entry), entry)).collect())
        }
        _ => None,
    }
}

pub fn entries<'a>(root: &'a Value, warnings: &mut Vec<String>) -> Result<Entries<'a>, String> {
    let places = places(root);
    if places.is_empty() {
        return Err(
            "it has no servers under mcpServers, servers, mcp_servers, context_servers, mcp or extensions".into()
        );
    }
    let mut entries = Entries::new();
    let mut by_name: BTreeMap<&str, &Value> = BTreeMap::new();
    for place in places {
        for (name, value) in named(place).ok_or("the servers must be an object, or a list with a \"name\" in each")? {
            match by_name.get(name) {
                Some(earlier) if *earlier != value => {
                    warnings.push(format!("server \"{name}\" is defined twice; using the first"))
                }
                Some(_) => {}
                None if name.starts_with(COMMENT_MARKS) && !value.is_object() => {}
                None => {
                    by_name.insert(name, value);
                    entries.push((name, value));
                }
            }
        }
    }
    Ok(entries)
}
