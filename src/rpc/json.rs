//! Finds slices in JSON text. serde_json decides what is valid; the walk here only has to find where values
//! end, and gives up quietly on text that is not.

use crate::base::budget::{Budget, Pool};
use crate::base::text::{Frame, Shared, Text};
use crate::limits::{ID_BYTES, JSON_DEPTH};
use serde::de::IgnoredAny;
use std::borrow::Cow;
use std::fmt;

/// How much of each end of an invalid message is kept, for the log and to tell which call it belongs to.
const EXCERPT_BYTES: usize = 1024;

pub struct Invalid {
    pub reason: String,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl Invalid {
    fn new(reason: impl ToString, bytes: &[u8]) -> Self {
        let count = bytes.len().min(EXCERPT_BYTES);
        Self { reason: reason.to_string(), start: bytes[..count].to_vec(), end: bytes[bytes.len() - count..].to_vec() }
    }
}

fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_ascii()
}

/// Checks that a frame is one JSON value, and puts it on one line, as stdio and event streams need.
pub fn validate<'a>(frame: Frame<'a>, budget: &Budget, pool: Pool) -> Result<Text<'a>, Invalid> {
    const NOT_UTF8: &str = "the text is not UTF-8";
    let whole = match frame {
        Frame::Borrowed(bytes) => Text::Borrowed(str::from_utf8(bytes).map_err(|_| Invalid::new(NOT_UTF8, bytes))?),
        Frame::Owned(buffer) => {
            Text::Shared(Shared::from_buffer(buffer).map_err(|bytes| Invalid::new(NOT_UTF8, &bytes))?)
        }
    };
    let value = trim(&whole);
    // serde_json keeps a byte for each level, outside the budget.
    if value.len() > JSON_DEPTH && value_end(value.as_bytes(), 0) == Err(Unending::TooDeep) {
        return Err(Invalid::new(format!("the JSON is nested more than {JSON_DEPTH} deep"), value.as_bytes()));
    }
    serde_json::from_str::<IgnoredAny>(value).map_err(|error| Invalid::new(error, value.as_bytes()))?;
    let is_one_line = memchr::memchr2(b'\r', b'\n', value.as_bytes()).is_none();
    let mut shared = match whole {
        Text::Borrowed(text) if is_one_line => return Ok(Text::Borrowed(trim(text))),
        Text::Borrowed(text) => Shared::copy(text, budget, pool),
        Text::Shared(text) => text,
    };
    if !is_one_line {
        shared.blank_line_breaks();
    }
    Ok(Text::Shared(shared.slice(trim(&shared))))
}

#[derive(PartialEq)]
enum Unending {
    Truncated,
    TooDeep,
}

/// Flags the first byte of `word` that equals `byte`. Flags above that one may be wrong.
fn flag_first(word: u64, byte: u8) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

/// Most strings are too short to repay setting up a vector search, so their start is searched by words.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    while let Some(&word) = bytes[at..].first_chunk().filter(|_| at < 48) {
        let flags = flag_first(u64::from_le_bytes(word), b'"') | flag_first(u64::from_le_bytes(word), b'\\');
        if flags != 0 {
            return Some(at + flags.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr::memchr2(b'"', b'\\', &bytes[at..]).map(|offset| at + offset)
}

/// The offset after the string whose opening quote is at `start`.
#[inline(always)]
fn string_end(bytes: &[u8], start: usize) -> Result<usize, Unending> {
    let mut at = start + 1;
    loop {
        at += bytes.get(at..).and_then(find_quote_or_backslash).ok_or(Unending::Truncated)?;
        if bytes[at] == b'"' {
            return Ok(at + 1);
        }
        at += 2;
    }
}

fn value_end(bytes: &[u8], start: usize) -> Result<usize, Unending> {
    let (mut at, mut depth) = (start, 0);
    loop {
        match (bytes.get(at), depth) {
            (Some(b'"'), 0) => return string_end(bytes, at),
            (Some(b'"'), _) => at = string_end(bytes, at)? - 1,
            (Some(b'{' | b'['), JSON_DEPTH) => return Err(Unending::TooDeep),
            (Some(b'{' | b'['), _) => depth += 1,
            (Some(b',' | b'}' | b']' | b' ' | b'\t' | b'\r' | b'\n') | None, 0) => return Ok(at),
            (Some(b'}' | b']'), 1) => return Ok(at + 1),
            (Some(b'}' | b']'), _) => depth -= 1,
            (Some(_), _) => {}
            (None, _) => return Err(Unending::Truncated),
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

    #[inline]
    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let start = self.at + bytes[self.at..].iter().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?;
        self.at = value_end(bytes, start).ok().filter(|&end| end > start)?;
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
        self.position_in(&[name]).is_some()
    }

    /// Which of `names` the key is. Hardly any has an escape, which has to be decoded first.
    pub fn position_in(&self, names: &[&str]) -> Option<usize> {
        let raw = self.key.get(1..self.key.len().saturating_sub(1))?;
        if has_escape(raw) {
            let key = string(self.key)?;
            return names.iter().position(|&name| name == key);
        }
        names.iter().position(|&name| name == raw)
    }
}

/// The members of an object. Any other value has none.
pub fn members(object: &str) -> impl Iterator<Item = Member<'_>> {
    let mut values = Values::inside(object, '{');
    std::iter::from_fn(move || Some(Member { key: values.next()?, value: values.next()? }))
}

pub fn is_object(value: &str) -> bool {
    value.starts_with('{')
}

#[inline]
fn has_escape(inner: &str) -> bool {
    if inner.len() < 16 {
        inner.bytes().any(|byte| byte == b'\\')
    } else {
        memchr::memchr(b'\\', inner.as_bytes()).is_some()
    }
}

/// The text of a string. One with escapes has to be copied, so it must be short.
#[inline]
pub fn string(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if !has_escape(inner) {
        return Some(Cow::Borrowed(inner));
    }
    (value.len() <= ID_BYTES).then(|| serde_json::from_str::<String>(value).ok()).flatten().map(Cow::Owned)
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
    let mut values = [None; N];
    for member in members(object) {
        if let Some(index) = member.position_in(names)
            && values[index].replace(member.value).is_some()
        {
            return Err(names[index]);
        }
    }
    Ok(values)
}

/// Displays text as a JSON string.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&serde_json::to_string(self.0).map_err(|_| fmt::Error)?)
    }
}
