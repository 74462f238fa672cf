//! The keys that a servers file demands of its clients: supergateway's `apiKey`, and mcp-proxy's `authTokens`.

use crate::config::read::dialect::{Dialect, Entries, strings};
use crate::config::read::variables::{Expander, Locals, TextUse};
use crate::config::text_file::read_lines;
use serde_json::Value;
use std::collections::BTreeMap;

const AT_THE_TOP: [&str; 5] = ["apiKey", "apiKeyFile", "authToken", "authTokenFile", "mcpProxy/options/authTokens"];
pub const IN_AN_ENTRY: [&str; 3] = ["apiKey", "apiKeyFile", "options/authTokens"];

#[derive(Default)]
pub struct FileKeys {
    /// Each key, and the servers that it opens. `None` is all.
    pub keys: Vec<(String, Option<Vec<String>>)>,
    /// The entries whose lock, or other rule for who connects, cannot be applied, each with the reason.
    pub unlocked: BTreeMap<String, String>,
}

impl FileKeys {
    /// An entry's own keys replace those at the top. A port either demands a token or does not, so a lock on some
    /// entries alone is applied only if the gateway `has_token` for the others.
    pub fn read(root: &Value, entries: &Entries, variables: &Expander, has_token: bool) -> Result<Self, String> {
        let common = keys_in(root, &AT_THE_TOP, variables)?;
        let mut found = Self::default();
        let mut locked: Vec<(&str, Vec<String>)> = Vec::new();
        let mut others: Vec<String> = Vec::new();
        for &(name, entry) in entries {
            variables.allowance.begin_entry();
            // To Continue, `apiKey` is what the remote demands.
            let is_the_remotes = variables.dialect == Dialect::Continue && entry.get("command").is_none();
            match keys_in(entry, &IN_AN_ENTRY[usize::from(is_the_remotes)..], variables) {
                Ok(keys) if keys.is_empty() => others.push(name.into()),
                Ok(keys) => locked.push((name, keys)),
                Err(reason) => drop(found.unlocked.insert(name.into(), reason)),
            }
        }
        if common.is_empty() && !others.is_empty() && !has_token {
            let reason =
                "its key would lock the servers that have none; give each a key, or use --authToken or --callers";
            found.unlocked.extend(locked.iter().map(|(name, _)| (name.to_string(), reason.into())));
            return Ok(found);
        }
        for key in &common {
            found.keys.push((key.clone(), (!locked.is_empty()).then(|| others.clone())));
        }
        let mut places: BTreeMap<String, usize> = common.into_iter().zip(0..).collect();
        for (name, keys) in locked {
            for key in keys {
                let place = *places.entry(key).or_insert_with_key(|key| {
                    found.keys.push((key.clone(), None));
                    found.keys.len() - 1
                });
                found.keys[place].1.get_or_insert_default().push(name.into());
            }
        }
        Ok(found)
    }
}

fn keys_in(object: &Value, places: &[&str], variables: &Expander) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    for place in places {
        let Some(value) = object.pointer(&format!("/{place}")) else { continue };
        let within = |error: String| format!("\"{}\": {error}", place.replace('/', "."));
        // mcp-proxy's files often have an empty list. Any other blank is a secret that did not arrive.
        if place.ends_with("authTokens") && value.as_array().is_some_and(Vec::is_empty) {
            continue;
        }
        let texts = strings(value).filter(|texts| !texts.is_empty() && !value.is_boolean());
        for text in texts.ok_or_else(|| within("it must be a string or an array of strings".into()))? {
            keys.extend(expand(&text, place.ends_with("File"), variables).map_err(within)?);
        }
    }
    Ok(keys)
}

fn expand(text: &str, is_path: bool, variables: &Expander) -> Result<Vec<String>, String> {
    let value = variables.expand(text, TextUse::Value, &Locals::new())?;
    if value == text && text.starts_with('$') && text == text.to_uppercase() {
        return Err("write ${NAME} for a variable".into());
    }
    let mut keys = vec![value.trim().to_owned()];
    if is_path {
        let path = variables.path(value.trim())?;
        keys = read_lines(&path)?.into_iter().map(|(_, key)| key).collect();
    }
    if !keys.iter().all(|key| key.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err("a key is printable ASCII without spaces".into());
    }
    if keys.first().is_none_or(String::is_empty) { Err("it holds no key".into()) } else { Ok(keys) }
}
