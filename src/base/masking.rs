//! Takes known secrets out of a text that is to be shown or stored.

use crate::limits::{LABEL_BYTES, SHORTEST_SECRET};
use std::borrow::Cow;
use std::collections::BTreeMap;

const MASK: &str = "***";

/// Whether a variable, a flag or an argument of this name is all but sure to hold a secret.
pub fn names_secret(name: &str) -> bool {
    const ENDINGS: &str = "apikey accesskey privatekey secretkey authorization credential credentials passphrase passwd password secret token";
    let is_short = name.len() <= LABEL_BYTES;
    let has_ending = |name: String| ENDINGS.split(' ').any(|ending| name.ends_with(ending));
    is_short
        && (["_KEY", "_PASS", "_PAT"].iter().any(|ending| name.ends_with(ending))
            || has_ending(name.replace(['-', '_'], "").to_lowercase()))
}

/// The JSON that is shown in place of a value with this name, if it is a secret's.
pub fn stand_in(name: &str) -> Option<&'static str> {
    names_secret(name).then_some(r#""***""#)
}

/// The secrets are kept by their first bytes, so the cost of a search does not grow with their number.
#[derive(Default)]
pub struct Masker(BTreeMap<[u8; SHORTEST_SECRET], Vec<String>>);

impl<S: AsRef<str>> FromIterator<S> for Masker {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Self {
        let mut masker = Self::default();
        for secret in secrets {
            masker.add(secret.as_ref());
            // A text may hold JSON of its own.
            masker.add(crate::json::Quoted(secret.as_ref()).to_string().trim_matches('"'));
        }
        masker
    }
}

impl Masker {
    fn add(&mut self, secret: &str) {
        let Some(start) = secret.as_bytes().first_chunk() else { return };
        let alike = self.0.entry(*start).or_default();
        if !alike.iter().any(|other| other == secret) {
            alike.push(secret.into());
        }
    }

    fn longest_at(&self, rest: &[u8]) -> Option<usize> {
        let alike = self.0.get(rest.first_chunk()?)?;
        alike.iter().filter(|secret| rest.starts_with(secret.as_bytes())).map(String::len).max()
    }

    /// Secrets that overlap become one mask.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut masked = String::new();
        let mut done = 0;
        for at in 0..if self.0.is_empty() { 0 } else { text.len() } {
            let Some(length) = self.longest_at(&text.as_bytes()[at..]) else { continue };
            if at >= done {
                masked.extend([&text[done..at], MASK]);
            }
            done = done.max(at + length);
        }
        if done == 0 { Cow::Borrowed(text) } else { Cow::Owned(masked + &text[done..]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_is_left_where_two_overlap() {
        let masker: Masker =
            ["one-secret", "one-secret-longer", "secret-two", "short", "qu\"oted-secret"].iter().collect();
        assert_eq!(masker.mask("é one-secret-longer, one-secret-two, short"), "é ***, ***, short");
        assert_eq!(masker.mask(r#"{"a":"qu\"oted-secret"}"#), r#"{"a":"***"}"#);
    }
}
