//! Writes a JSON value again without its spaces and its needless escapes, for a person to read.

use super::strings::{Quoted, string_end};
use super::walk::value_end;
use std::borrow::Cow;
use std::fmt::Write;

/// A string that is no valid Unicode, or was cut, is taken as it is spelt.
fn decoded(token: &str) -> Cow<'_, str> {
    let content = token[1..].strip_suffix('"').unwrap_or(&token[1..]);
    let unescaped = content.contains('\\').then(|| serde_json::from_str(token).ok()).flatten();
    unescaped.map_or(Cow::Borrowed(content), Cow::Owned)
}

/// Every string passes through `edit`. A member whose key has a `stand_in` gets that JSON as its value. No JSON comes of a
/// value that has been cut short, but its start can still be read.
pub fn respell(
    value: &str,
    edit: impl Fn(&str) -> Cow<str>,
    stand_in: impl Fn(&str) -> Option<&'static str>,
) -> String {
    let mut out = String::new();
    let mut rest = value;
    while let Some(quote) = rest.find('"') {
        out.extend(rest[..quote].split_ascii_whitespace());
        let end = string_end(rest.as_bytes(), quote).unwrap_or(rest.len());
        let text = decoded(&rest[quote..end]);
        write!(out, "{}", Quoted(&edit(&text))).ok();
        rest = &rest[end..];
        if let Some(member) = rest.trim_ascii_start().strip_prefix(':').map(str::trim_ascii_start)
            && let Some(other) = stand_in(&text)
        {
            out.extend([":", other]);
            rest = &member[value_end(member.as_bytes(), 0).unwrap_or(member.len())..];
        }
    }
    out.extend(rest.split_ascii_whitespace());
    out
}

pub fn respell_plainly(value: &str) -> String {
    respell(value, |text| text.into(), |_| None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_spaces_go_and_numbers_and_repeated_keys_stay() {
        let value = r#"{ "\u0061" : "r\u006d -rf\n", "a": [1.10, "\ud800"] }"#;
        assert_eq!(respell_plainly(value), r#"{"a":"rm -rf\n","a":[1.10,"\\ud800"]}"#);
    }

    #[test]
    fn a_stand_in_takes_the_place_of_any_value_and_of_one_that_was_cut() {
        let hidden = |value| respell(value, |text| text.into(), |key| (key == "a").then_some("0"));
        assert_eq!(hidden(r#"{"a" : {"x":["}"]},"b":["a",{"a":12}],"c":"a"}"#), r#"{"a":0,"b":["a",{"a":0}],"c":"a"}"#);
        assert_eq!([r#"["cut\"#, r#"[""#, r#"{"a":["cut"#].map(hidden), [r#"["cut\\""#, r#"["""#, r#"{"a":0"#]);
    }
}
