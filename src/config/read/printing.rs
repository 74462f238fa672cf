//! `--printConfig`: the servers file that equals a command line, with everything hidden that could be a secret.

use super::servers_file::{ServersFile, TOP_KEYS};
use crate::config::flags::{self, Mark, Takes};
use crate::config::protections::squash;
use crate::config::settings::Settings;
use serde_json::{Map, Value, json};
use std::path::Path;

const HIDDEN: &str = "<redacted>";
const SECRET_WORDS: [&str; 9] = ["key", "token", "secret", "bearer", "passw", "auth", "credential", "header", "env"];
/// The flags that have another name at the top of a file.
const RENAMED: [(&str, &str); 3] = [("authToken", "apiKey"), ("authTokenFile", "apiKeyFile"), ("allowTools", "tools")];

fn suggests_secret(name: &str) -> bool {
    let name = squash(name);
    SECRET_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with("file")
}

/// A URL's credentials may be before its host or anywhere behind it.
fn hide_in_url(scheme: &str, rest: &str) -> String {
    let rest = rest.rsplit('@').next().unwrap_or_default();
    let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let is_usual = ["", "/", "/mcp", "/sse"].contains(&path) || scheme == "unix";
    if is_usual { format!("{scheme}://{rest}") } else { format!("{scheme}://{host}/{HIDDEN}") }
}

fn hide_in_words(words: &mut [String]) {
    let mut follows_secret_flag = false;
    for word in words {
        let is_secret_flag = word.starts_with('-') && !word.contains('=') && (suggests_secret(word) || word == "-H");
        let is_secret_name = |name: &str| !name.contains('/') && (suggests_secret(name) || !name.starts_with('-'));
        if follows_secret_flag {
            *word = HIDDEN.into();
        } else if let Some((name, _)) = word.split_once('=').filter(|(name, _)| is_secret_name(name)) {
            *word = format!("{name}={HIDDEN}");
        } else if let Some((scheme, rest)) = word.split_once("://") {
            *word = hide_in_url(scheme, rest);
        }
        follows_secret_flag = is_secret_flag;
    }
}

fn hide(value: &mut Value, is_secret: bool) {
    match value {
        Value::Object(keys) => {
            for (key, value) in keys {
                match value.as_object_mut().filter(|_| key == "mcpServers") {
                    Some(entries) => entries.values_mut().for_each(|entry| hide(entry, false)),
                    None => hide(value, is_secret || suggests_secret(key)),
                }
            }
        }
        Value::Array(items) if !is_secret && items.iter().all(Value::is_string) => {
            let mut words: Vec<String> = items.iter().filter_map(Value::as_str).map(str::to_owned).collect();
            hide_in_words(&mut words);
            *value = words.into();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, is_secret)),
        Value::String(_) | Value::Number(_) if is_secret => *value = HIDDEN.into(),
        Value::String(line) => {
            let written = shlex::split(line).unwrap_or_else(|| line.split(' ').map(str::to_owned).collect());
            let mut words = written.clone();
            hide_in_words(&mut words);
            if words != written {
                *line = words.join(" ");
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn typed(flag: &str, values: &[String]) -> Value {
    match (flags::find(flag).map(|flag| flag.takes), values) {
        (_, []) if flag == "cors" => true.into(),
        (Some(Takes::Many(_)), _) | (_, []) => values.into(),
        (_, [.., text]) if flag == "toolPrefix" => text.as_str().into(),
        (_, [.., text]) => {
            let plain = serde_json::from_str(text).ok().filter(|it: &Value| it.is_number() || it.is_boolean());
            plain.unwrap_or_else(|| text.as_str().into())
        }
    }
}

/// Returns the text, and the flags for which a file has no key.
pub fn print(settings: &Settings) -> Result<(String, Vec<&'static str>), String> {
    let file = settings.text("config").map(|path| ServersFile::load(Path::new(path), &mut Vec::new())).transpose()?;
    let mut top = file.as_ref().map(ServersFile::own_part).unwrap_or_default();
    let mut entry = Map::new();
    let mut left = Vec::new();
    if let [program, arguments @ ..] = &settings.argv[..] {
        entry.extend([("command".into(), json!(program)), ("args".into(), json!(arguments))]);
    }
    for (&flag, values) in &settings.values {
        let value = typed(flag, values);
        let key = RENAMED.iter().find(|it| it.0 == flag).map(|it| it.1);
        let is_for_entry = flag == "stdio" || flags::marked(Mark::InEntry).any(|it| it == flag);
        match flag {
            "config" | "printConfig" | "debuggable" => {}
            "sse" | "streamableHttp" => entry.extend([("type".into(), json!(flag)), ("url".into(), value)]),
            "header" => {
                let names = values.iter().filter_map(|line| line.split_once(':'));
                top.insert("headers".into(), names.map(|(name, _)| (name.trim(), HIDDEN)).collect());
            }
            _ if key.is_some() || TOP_KEYS.contains(&flag) || ["host", "cors", "oauth2Bearer"].contains(&flag) => {
                top.insert(key.unwrap_or(flag).into(), value);
            }
            _ if is_for_entry && file.is_none() => drop(entry.insert(flag.into(), value)),
            _ => left.push(flag),
        }
    }
    if file.is_none() {
        // The defaults of a file differ from those of a command line.
        top.entry("outputTransport").or_insert(json!(if entry.contains_key("url") { "stdio" } else { "sse" }));
        if top["outputTransport"] == "streamableHttp" && !entry.contains_key("perCaller") {
            top.entry("stateful").or_insert(false.into());
        }
        entry.insert("path".into(), "/".into());
        top.insert("mcpServers".into(), json!({"default": entry}));
    }
    let mut top = Value::from(top);
    hide(&mut top, false);
    Ok((format!("{top:#}\n"), left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_could_be_a_secret_is_hidden() {
        let mut file = json!({"apiKey": ["s3"], "mcpServers": {"keys": {
            "stdio": "PG='a s3' server --api-key s3 --token=s3 --port=1",
            "args": ["postgres://me:s3@db/s3", "--password", "s3"],
            "env": {"ANY": "s3"},
            "url": "https://a.test/mcp?k=s3",
        }}});
        hide(&mut file, false);
        let text = file.to_string();
        assert!(!text.contains("s3") && text.contains("--port=1") && text.contains("https://a.test/"), "{text}");
    }
}
