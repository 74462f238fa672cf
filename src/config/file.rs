//! Finds the servers in the configuration file of any of the common MCP clients.

use super::cli::Settings;
use super::entry::Entry;
use super::model::{Policy, ServerConfig};
use super::read_text;
use super::variables::Variables;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::path::Path;

const EDITOR_FOLDERS: [&str; 5] = [".vscode", ".cursor", ".gemini", ".roo", ".claude-plugin"];
/// How the keys begin that people use as comments.
const COMMENT_MARKS: [char; 3] = ['$', '_', '/'];

pub fn load(
    path: &Path,
    settings: &Settings,
    policy: &Policy,
    warnings: &mut Vec<String>,
) -> Result<Vec<ServerConfig>, String> {
    let file = path.display();
    let mut warn = |warning: String| warnings.push(format!("{file}: {warning}"));
    let root = parse(&read_text(path)?, &mut warn).map_err(|error| format!("{file}: {error}"))?;
    let entries = entries(&root, &mut warn).map_err(|error| format!("{file}: {error}"))?;

    let absolute = std::path::absolute(path).map_err(|error| format!("{file}: {error}"))?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let is_gemini = folder.ends_with(".gemini")
        || entries.iter().any(|(_, entry)| entry.get("httpUrl").or(entry.get("trust")).is_some());
    let project = folder.parent().filter(|_| EDITOR_FOLDERS.iter().any(|name| folder.ends_with(name)));
    let workspace = project.unwrap_or(folder).to_owned();
    let variables = Variables { settings, workspace, inputs: &root["inputs"], expands_bare_names: is_gemini };
    for key in [
        "/mcpProxy/options/authTokens",
        "/mcpProxy/options/toolFilter",
        "/mcp/allowed",
        "/mcp/excluded",
        "/excludeTools",
        "/sandbox",
    ] {
        if root.pointer(key).is_some() {
            warnings
                .push(format!("{file}: {} is not supported, and protects nothing here", key[1..].replace('/', ".")));
        }
    }

    let mut servers = Vec::new();
    for (name, value) in entries {
        let mut entry = Entry { name, value, variables: &variables, warnings: Vec::new() };
        servers.extend(entry.read(policy).map_err(|error| format!("{file}: server \"{name}\": {error}"))?);
        warnings.extend(entry.warnings.iter().map(|warning| format!("{file}: server \"{name}\": {warning}")));
    }
    if servers.is_empty() {
        warnings.push(format!("{file}: no server is enabled"));
    }
    Ok(servers)
}

fn parse(text: &str, warn: &mut impl FnMut(String)) -> Result<Value, ParseError> {
    let options =
        ParseOptions { allow_missing_commas: false, allow_extended_string_escapes: false, ..ParseOptions::default() };
    let tree = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)?.value;
    let mut unvisited: Vec<&ast::Object> = tree.iter().filter_map(ast::Value::as_object).collect();
    while let Some(object) = unvisited.pop() {
        let mut seen = BTreeSet::new();
        for property in &object.properties {
            // The earlier one would vanish unnoticed, be it a pasted server or a list of denied tools.
            let key = property.name.as_str();
            if !seen.insert(key) && !key.starts_with(COMMENT_MARKS) {
                let line = text[..property.range.start].matches('\n').count() + 1;
                warn(format!("line {line}: \"{key}\" occurs again, and replaces the earlier one"));
            }
            unvisited.extend(property.value.as_object());
        }
    }
    Ok(tree.map(Value::from).unwrap_or_default())
}

fn entries<'a>(root: &'a Value, warn: &mut impl FnMut(String)) -> Result<Vec<(&'a String, &'a Value)>, String> {
    let projects = root["projects"].as_object().into_iter().flat_map(Map::values).map(|project| &project["mcpServers"]);
    let places = [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]]
        .into_iter()
        .chain(projects);
    let mut maps: Vec<&Value> = places.filter(|map| !map.is_null()).collect();
    // A plugin's file is the map itself.
    let is_entry = |value: &Value| value.get("command").or(value.get("url")).is_some();
    if maps.is_empty() && root.as_object().is_some_and(|map| map.values().any(is_entry)) {
        maps.push(root);
    }
    if maps.is_empty() {
        return Err("there is no \"mcpServers\" or \"servers\" object in it".into());
    }
    let mut entries: Vec<(&String, &Value)> = Vec::new();
    for map in maps {
        for (name, value) in map.as_object().ok_or("the servers must be an object, with a name for each")? {
            match entries.iter().find(|(earlier, _)| *earlier == name) {
                Some((_, earlier)) if *earlier != value => {
                    warn(format!("server \"{name}\" is defined twice; using the first"))
                }
                Some(_) => {}
                None if name.starts_with(COMMENT_MARKS) && !value.is_object() => {}
                None => entries.push((name, value)),
            }
        }
    }
    Ok(entries)
}
