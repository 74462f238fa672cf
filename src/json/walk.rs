//! Finds slices in JSON text. The pass decides what is valid; the walk only has to find where values end, and gives up
//! quietly on text that is not.

use super::strings::{string, string_end};
use std::borrow::Cow;
use std::collections::BTreeMap;

pub(super) fn value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    let mut depth: usize = 0;
    loop {
        match (bytes.get(at), depth) {
            (Some(b'"'), 0) => return string_end(bytes, at),
            (Some(b'"'), _) => at = string_end(bytes, at)? - 1,
            (Some(b'{' | b'['), _) => depth += 1,
            (Some(b',' | b'}' | b']' | b' ' | b'\t' | b'\r' | b'\n') | None, 0) => return Some(at),
            (Some(b'}' | b']'), 1) => return Some(at + 1),
            (Some(b'}' | b']'), _) => depth -= 1,
            (Some(_), _) => {}
            (None, _) => return None,
        }
        at += 1;
    }
}

/// The values in a container, keys included.
struct Values<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Values<'a> {
    fn inside(text: &'a str, opener: char) -> Self {
        Self { text, at: if text.starts_with(opener) { 1 } else { text.len() } }
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let start = self.at + bytes[self.at..].iter().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?;
        self.at = value_end(bytes, start).filter(|&end| end > start)?;
        self.text.get(start..self.at)
    }
}

/// The elements of an array. Any other value has none.
pub fn elements(array: &str) -> impl Iterator<Item = &str> {
    Values::inside(array, '[')
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// With its quotes and escapes.
    pub key: &'a str,
    pub value: &'a str,
}

impl Member<'_> {
    pub fn is(&self, name: &str) -> bool {
        string(self.key).is_some_and(|key| key == name)
    }

    /// Which of `names` the key is.
    pub fn position_in(&self, names: &[&str]) -> Option<usize> {
        let key = string(self.key)?;
        names.iter().position(|&name| name == key)
    }
}

/// The members of an object. Any other value has none.
pub fn members(object: &str) -> impl Iterator<Item = Member<'_>> {
    let mut values = Values::inside(object, '{');
    std::iter::from_fn(move || Some(Member { key: values.next()?, value: values.next()? }))
}

pub fn by_key(object: &str) -> BTreeMap<Cow<'_, str>, &str> {
    members(object).filter_map(|member| Some((string(member.key)?, member.value))).collect()
}

pub fn object_of<'a>(members: impl IntoIterator<Item = Member<'a>>) -> String {
    let members: Vec<String> = members.into_iter().map(|member| format!("{}:{}", member.key, member.value)).collect();
    format!("{{{}}}", members.join(","))
}

pub fn nests_deeper(value: &str, depth: usize) -> bool {
    let mut parts = elements(value).chain(members(value).map(|member| member.value));
    parts.any(|part| depth == 0 || nests_deeper(part, depth - 1))
}

pub fn is_object(value: &str) -> bool {
    value.starts_with('{')
}

pub fn get<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    members(object).filter(|member| member.is(name)).last().map(|member| member.value)
}

pub fn at_path<'a>(object: &'a str, path: &[impl AsRef<str>]) -> Option<&'a str> {
    path.iter().try_fold(object, |object, name| get(object, name.as_ref()))
}

pub fn get_string<'a>(object: &'a str, name: &str) -> Option<Cow<'a, str>> {
    string(get(object, name)?)
}

/// The values of several members, in one pass. A name that occurs twice is the error, because the next
/// reader might take the other one.
pub fn pick<'a, const N: usize>(
    object: &'a str,
    names: &[&'static str; N],
) -> Result<[Option<&'a str>; N], &'static str> {
    pick_and_note_others(object, names).map(|(values, _)| values)
}

/// The same, and whether the object has any other member.
pub fn pick_and_note_others<'a, const N: usize>(
    object: &'a str,
    names: &[&'static str; N],
) -> Result<([Option<&'a str>; N], bool), &'static str> {
    let mut values = [None; N];
    let mut has_others = false;
    for member in members(object) {
        match member.position_in(names) {
            Some(index) if values[index].replace(member.value).is_some() => return Err(names[index]),
            Some(_) => {}
            None => has_others = true,
        }
    }
    Ok((values, has_others))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_escaped_is_found_and_one_given_twice_is_refused() {
        let picked = |text| pick(text, &["id", "name"]);
        assert_eq!(picked(r#"{"name":1,"other":2,"\u0069d":3}"#), Ok([Some("3"), Some("1")]));
        assert_eq!([r#"{"name":1,"name":2}"#, r#"{"name":1,"n\u0061me":2}"#].map(picked), [Err("name"); 2]);
    }
}
