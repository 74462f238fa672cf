//! The question by which a user lets a call run, and what counts as a yes.

use super::schemas::is_replaced;
use crate::base::masking::{self, Masker};
use crate::json::{self, Member, Quoted};
use crate::limits::SHOWN_BYTES;
use std::collections::BTreeSet;
use std::fmt::Write;

/// The question's key in `inputRequests`.
pub const KEY: &str = "confirm";
/// A client may accept a form without any field by itself, so there is one.
const SCHEMA: &str =
    r#"{"type":"object","properties":{"confirm":{"type":"boolean","title":"Run this call","default":true}}}"#;

/// Whether a character could hide text, turn it round or begin a line.
fn is_unseen(character: char) -> bool {
    character.is_control()
        || matches!(
            u32::from(character),
            0xAD | 0x34F | 0x61C | 0x115F..=0x1160 | 0x17B4..=0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F
                | 0x2028..=0x202E | 0x2060..=0x206F | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFB
                | 0xE0000..=0xE0FFF
        )
}

pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unseen(character) { _ = write!(shown, "{}", character.escape_unicode()) } else { shown.push(character) }
    }
    shown
}

fn line(argument: Member) -> String {
    let [key, value] = [argument.key, argument.value].map(json::respell_plainly);
    format!("\n{}: {}", visible(&key), visible(&value))
}

/// The parameters of `elicitation/create`. Secrets are masked only in `fixed`, which the client has not seen, because a user
/// must see one that a model is about to send. The error says why the call cannot be shown.
pub fn question(server: &str, tool: &str, arguments: &str, fixed: &str, secrets: &Masker) -> Result<String, String> {
    if arguments.len() > SHOWN_BYTES {
        return Err(format!("its arguments are more than the {SHOWN_BYTES} bytes that can be shown"));
    }
    let mut names = BTreeSet::new();
    let is_plain = json::is_object(arguments) && json::members(arguments).all(|it| names.insert(json::string(it.key)));
    if !is_plain {
        return Err("its arguments are not an object that has each key once".into());
    }
    let fixed = json::respell(fixed, |text| secrets.mask(text), masking::stand_in);
    let own = json::members(arguments).filter(|it| !is_replaced(*it, &fixed));
    let lines: String = own.chain(json::members(&fixed)).map(line).collect();
    let [server, tool] = [server, tool].map(|name| visible(&Quoted(name).to_string()));
    let with = if lines.is_empty() { "without arguments?" } else { "with these arguments?\n" };
    let message = format!("Run the tool {tool} of the server {server} {with}{lines}");
    Ok(format!(r#"{{"message":{},"requestedSchema":{SCHEMA}}}"#, Quoted(&message)))
}

/// `result` is the client's answer.
pub fn is_yes(result: &str) -> bool {
    let Ok([action, content]) = json::pick(result, &["action", "content"]) else { return false };
    let fields = content.filter(|content| *content != "null").unwrap_or("{}");
    let is_ticked =
        json::is_object(fields) && json::members(fields).all(|field| !field.is(KEY) || field.value == "true");
    action.and_then(json::string).is_some_and(|action| action == "accept") && is_ticked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(arguments: &str, fixed: &str) -> Option<String> {
        let params = question("git", "push", arguments, fixed, &["top-secret"].iter().collect()).ok()?;
        json::get_string(&params, "message").map(Into::into)
    }

    #[test]
    fn each_argument_is_one_line_in_which_nothing_is_hidden() {
        let arguments = r#"{"a":"r\u006d\n\"b\": 1\u202e","to":"theirs","sent":"top-secret"}"#;
        let expected = r#"Run the tool "push" of the server "git" with these arguments?

"a": "rm\n\"b\": 1\u{202e}"
"sent": "top-secret"
"to": "https://***@host"
"more": {"password":"***"}"#;
        assert_eq!(shown(arguments, r#"{"to":"https://top-secret@host","more":{"password":1234}}"#).unwrap(), expected);
    }

    #[test]
    fn what_could_not_be_shown_as_it_runs_is_not_asked() {
        let long = format!(r#"{{"a":"{}"}}"#, "x".repeat(SHOWN_BYTES));
        assert_eq!([&long, r#"{"a":1,"\u0061":2}"#, "[1]"].map(|it| shown(it, "")), [None, None, None]);
    }

    #[test]
    fn only_an_acceptance_that_takes_nothing_back_is_a_yes() {
        assert!(is_yes(r#"{"action":"accept"}"#) && is_yes(r#"{"action":"accept","content":{"confirm":true}}"#));
        let others = [
            r#"{"action":"decline"}"#,
            r#"{"action":"cancel","content":{"confirm":true}}"#,
            r#"{"action":"accept","content":{"confirm":false}}"#,
            r#"{"action":"decline","action":"accept"}"#,
            r#"{"action":"accept","content":false}"#,
            "{}",
        ];
        assert_eq!(others.map(is_yes), [false; 6]);
    }
}
