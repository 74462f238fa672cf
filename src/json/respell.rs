//! Writes a JSON value again without its spaces and its needless escapes, for a person to read.

use super::strings::{Quoted, string_end};
use std::borrow::Cow;
use std::fmt::Write;

/// A string that is no valid Unicode, or was cut, is taken as it is spelt.
fn decoded(token: &str) -> Cow<'_, str> {
    let content = token[1..].strip_suffix('"').unwrap_or(&token[1..]);
    let unescaped = content.contains('\\').then(|| serde_json::from_str(token).ok()).flatten();
    unescaped.map_or(Cow::Borrowed(content), Cow::Owned)
}

/// Every string passes through `edit`, a member's value with its key. No JSON comes of a value that has been cut short,
/// but its start can still be read.
pub fn respell(value: &str, edit: impl for<'t> Fn(Option<&str>, &'t str) -> Cow<'t, str>) -> String {
    let mut out = String::new();
    let mut key = None;
    let mut rest = value;
    while let Some(quote) = rest.find('"') {
        let between = &rest[..quote];
        out.extend(between.split_ascii_whitespace());
        let end = string_end(rest.as_bytes(), quote).unwrap_or(rest.len());
        let text = decoded(&rest[quote..end]);
        let own_key = key.take().filter(|_| between.trim_ascii() == ":");
        write!(out, "{}", Quoted(&edit(own_key.as_deref(), &text))).ok();
        key = Some(text);
        rest = &rest[end..];
    }
    out.extend(rest.split_ascii_whitespace());
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_spaces_go_and_numbers_and_repeated_keys_stay() {
        let value = r#"{ "\u0061" : "r\u006d -rf\n", "a": [1.10, "\ud800"] }"#;
        assert_eq!(respell(value, |_, text| text.into()), r#"{"a":"rm -rf\n","a":[1.10,"\\ud800"]}"#);
    }

    #[test]
    fn only_a_members_own_value_comes_with_its_key() {
        let marked = |value| respell(value, |key, text| key.map_or(text.into(), |key| key.to_uppercase().into()));
        assert_eq!(marked(r#"{"a":"x","b":["y","z"],"c":{"d":"x"}}"#), r#"{"a":"A","b":["y","z"],"c":{"d":"D"}}"#);
        assert_eq!([r#"["cut"#, r#"["cut\"#, r#"[""#].map(marked), [r#"["cut""#, r#"["cut\\""#, r#"["""#]);
    }
}
