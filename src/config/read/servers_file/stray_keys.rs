//! The keys of an entry that nothing reads.

use super::entry::ServerEntry;
use super::source::HEADER_COMMAND;
use super::tools::{self, ALLOW_KEYS, DENY_KEYS};
use super::{confinement, locks};
use crate::config::flags::{self, Mark};
use crate::config::model::Source;
use crate::config::protections::{self, squash};
use crate::config::read::tool_rules;
use serde_json::Value;

/// Keys that look like protections, and are either read or of use only to a client.
const HARMLESS_KEYS: [&str; 13] = [
    tool_rules::KEY,
    "supports_parallel_tool_calls",
    "tool_input_schema_max_bytes",
    "available_tools",
    "toolFilter",
    "tools",
    "cors",
    "bearer_token_env_var",
    "default_tools_approval_mode",
    "env_keys",
    "keywords",
    "tool_timeout_ms",
    "tool_timeout_sec",
];
/// Flags that no entry can set for itself.
const ACCESS_FLAGS: [&str; 5] = ["auditFile", "pinFile", "authTokenFile", "allowedHosts", "authToken"];

fn near<'k>(key: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    known.into_iter().find(|known| strsim::osa_distance(&squash(known), &squash(key)) <= 1)
}

/// A slip in the key, or a rule outside it, would leave every tool unguarded.
pub fn check_spelling_of_rules(holder: &Value) -> Result<(), String> {
    let mut keys = holder.as_object().into_iter().flat_map(|keys| keys.keys());
    let is_slip = |key: &&String| *key != tool_rules::KEY && near(key, [tool_rules::KEY, "toolsRules"]).is_some();
    match keys.find(|key| is_slip(key) || *key == "confirm") {
        Some(key) => Err(format!("\"{key}\" would guard no tool; write the rules under \"{}\"", tool_rules::KEY)),
        None => Ok(()),
    }
}

impl ServerEntry<'_> {
    /// A key that can only have been meant to protect this server turns it off. One that a client may own is warned of.
    pub(super) fn check_keys(&mut self, source: &Source) -> Result<(), String> {
        if self.get("timeout").is_some() {
            self.warnings
                .push("ignoring \"timeout\", whose unit differs between clients; use \"requestTimeout\"".into());
        }
        check_spelling_of_rules(self.value)?;
        let own_keys = || flags::marked(Mark::InEntry).chain(["prefix"]);
        let filters = || ALLOW_KEYS.into_iter().chain(DENY_KEYS);
        let keys = self.value.as_object().into_iter().flat_map(|entry| entry.keys().map(String::as_str));
        for key in keys.chain(["options/promptFilter", "options/resourceFilter"]) {
            let is_known =
                filters().chain(own_keys()).chain(HARMLESS_KEYS).chain(locks::IN_AN_ENTRY).any(|known| known == key)
                    || (confinement::KEYS.contains(&key) && matches!(source, Source::Command(_)))
                    || (["oauth", "oauth_resource", "auth"].contains(&key)
                        && matches!(source, Source::Remote(remote) if remote.oauth.is_some()))
                    || (key == "oauth2Bearer" && matches!(source, Source::Remote(_)))
                    || (HEADER_COMMAND.contains(&key) && matches!(source, Source::Remote(_)));
            if is_known
                || self
                    .get(key)
                    .is_none_or(|value| value == false || value == "false" || (key == "oauth2Bearer" && value == ""))
            {
                continue;
            }
            let key = key.replace('/', ".");
            if let Some(meant) = near(&key, filters()) {
                return Err(format!("\"{key}\" would hide no tool; did you mean \"{meant}\"?"));
            }
            if tools::is_restriction(&key) && self.value[&key].as_array().is_none_or(|list| !list.is_empty()) {
                let advice = "use \"allowTools\" or \"denyTools\" for tools";
                return Err(format!("\"{key}\" is not supported, and would hide nothing; {advice}"));
            }
            // Beside a URL, a token may be the remote's.
            if let Some(flag) = near(&key, ACCESS_FLAGS).filter(|_| self.get("command").is_some()) {
                return Err(format!("\"{key}\" would protect nothing in an entry; use --{flag}"));
            }
            if let Some(meant) = near(&key, locks::IN_AN_ENTRY).filter(|_| self.get("command").is_some()) {
                return Err(format!("\"{key}\" would protect nothing; did you mean \"{meant}\"?"));
            }
            if let Some(meant) = near(&key, confinement::KEYS)
                .or(confinement::meant_by(&key))
                .filter(|_| matches!(source, Source::Command(_)))
            {
                return Err(format!("\"{key}\" would confine nothing; did you mean \"{meant}\"?"));
            }
            if let Some(meant) = near(&key, own_keys()) {
                self.warnings.push(format!("ignoring \"{key}\"; did you mean \"{meant}\"?"));
            } else if squash(&key).contains("tool") {
                self.warnings.push(format!(
                    "\"{key}\" is not supported, and hides no tool; use \"allowTools\" or \"denyTools\""
                ));
            } else if protections::is_suggested_by(&key)
                || HEADER_COMMAND.contains(&&*key)
                || confinement::KEYS.contains(&&*key)
            {
                self.warnings.push(format!("\"{key}\" is not supported, and protects nothing here"));
            }
        }
        Ok(())
    }
}
