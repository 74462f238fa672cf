//! Messages that a server could read otherwise than the gateway does.

use super::incoming::{Incoming, Method};
use crate::json::{self, Member};
use crate::limits::LABEL_BYTES;
use crate::rpc::fault::Fault;

/// Go's decoders match keys whatever their case, some also without `_` and `-`, and one in C stops at a NUL.
fn folded(key: &str) -> impl Iterator<Item = char> {
    let start = key.split('\0').next().unwrap_or_default().trim();
    start.chars().filter(|it| !matches!(it, '_' | '-')).flat_map(char::to_lowercase).flat_map(char::to_uppercase)
}

/// Whether the key is not `name`, and could be taken for it. No real key is long, so a long one counts without being read.
pub fn resembles(member: Member, names: &[&str]) -> bool {
    let key = Some(member.key).filter(|key| key.len() <= LABEL_BYTES).and_then(json::string);
    key.is_none_or(|key| !names.contains(&&*key) && names.iter().any(|name| folded(&key).eq(folded(name))))
}

pub fn has_lookalike(object: &str, names: &[&str]) -> bool {
    json::members(object).any(|member| resembles(member, names))
}

pub fn check_plain(message: &Incoming) -> Result<(), Fault> {
    let envelope = &message.envelope;
    let is_disguised = |name: &str| envelope.method != name && envelope.method.trim().eq_ignore_ascii_case(name);
    let is_call = message.method == Method::CallTool;
    let is_odd =
        || envelope.method.contains(char::is_control) || is_disguised("tools/list") || is_disguised("tools/call");
    if (!is_call && is_odd())
        || (envelope.has_other_members && has_lookalike(envelope.text, &["method", "params"]))
        || (is_call
            && message.has_other_params
            && has_lookalike(envelope.params.unwrap_or_default(), &["name", "arguments"]))
    {
        return Err(Fault::invalid_request("a key or method could be mistaken for another"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_resembles_a_name_that_a_lax_decoder_would_take_it_for() {
        let resembles = |key: &str| has_lookalike(&format!(r#"{{"{key}":1}}"#), &["disk_path"]);
        let alike = ["DISK_PATH", "diskPath", "disk-path", r"disk_path\u0000x", " disk_path", "diſ\u{212a}_path"];
        assert_eq!(alike.map(resembles), [true; 6]);
        assert!(has_lookalike(r#"{"ſize":1}"#, &["size"]) && has_lookalike(r#"{"size":1}"#, &["_size"]));
        assert_eq!(["disk_path", r"\u0064isk_path", "disk_paths"].map(resembles), [false; 3]);
    }
}
