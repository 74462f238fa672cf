//! Finds slices in JSON text. `syntax` decides what is valid; the walk here only has to find where values
//! end, and gives up quietly on text that is not.

use super::syntax::{self, Flaw, Outline};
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

    fn of_flaw(flaw: Flaw, text: &str) -> Self {
        let reason = match flaw {
            Flaw::TooDeep => format!("the JSON is nested more than {JSON_DEPTH} deep"),
            // serde_json stops at the same place, and can say what is wrong there.
            Flaw::Malformed => {
                serde_json::from_str::<IgnoredAny>(text).err().map(|it| it.to_string()).unwrap_or_default()
            }
        };
        Self::new(reason, text.as_bytes())
    }
}

/// Checks that a frame is one JSON value, and puts it on one line, as stdio and event streams need.
pub fn validate<'a>(frame: Frame<'a>, budget: &Budget, pool: Pool) -> Result<Text<'a>, Invalid> {
    validate_outlining(frame, budget, pool, &mut Outline::default())
}

/// Also fills in a new `outline`, which spares `pick_outlined` a walk over the text.
pub fn validate_outlining<'a>(
    frame: Frame<'a>,
    budget: &Budget,
    pool: Pool,
    outline: &mut Outline,
) -> Result<Text<'a>, Invalid> {
    const NOT_UTF8: &str = "the text is not UTF-8";
    let mut check = |value: &str| {
        syntax::check(value, outline).map(|()| outline.has_line_break).map_err(|flaw| Invalid::of_flaw(flaw, value))
    };
    let (mut shared, has_line_break) = match frame {
        Frame::Borrowed(bytes) => {
            let value = trim(str::from_utf8(bytes).map_err(|_| Invalid::new(NOT_UTF8, bytes))?);
            if !check(value)? {
                return Ok(Text::Borrowed(value));
            }
            (Shared::copy(value, budget, pool), true)
        }
        Frame::Owned(buffer) => {
            let whole = Shared::from_buffer(buffer).map_err(|bytes| Invalid::new(NOT_UTF8, &bytes))?;
            let value = trim(&whole);
            (whole.slice(value), check(value)?)
        }
    };
    if has_line_break {
        shared.blank_line_breaks();
    }
    Ok(Text::Shared(shared))
}

fn trim(mut text: &str) -> &str {
    while let Some(rest) = text.strip_prefix("\u{feff}") {
        text = rest;
    }
    text.trim_ascii()
}

/// The offset after the string whose opening quote is at `start`.
#[inline(always)]
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at = syntax::next_special(bytes, at, syntax::unescaped_run)?;
        match bytes[at] {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut depth) = (start, 0_usize);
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

    #[inline]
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
        self.position_in(&[name]).is_some()
    }

    /// Which of `names` the key is. Hardly any has an escape, which has to be decoded first.
    #[inline(always)]
    pub fn position_in(&self, names: &[&str]) -> Option<usize> {
        let [_, raw @ .., _] = self.key.as_bytes() else { return None };
        if has_escape(raw) {
            return self.position_once_decoded(names);
        }
        // The first letter spares most calls to compare the rest.
        names.iter().position(|name| {
            name.len() == raw.len() && name.as_bytes().first() == raw.first() && name.as_bytes() == raw
        })
    }

    #[cold]
    fn position_once_decoded(&self, names: &[&str]) -> Option<usize> {
        let key = string(self.key)?;
        names.iter().position(|&name| name == key)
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
fn has_escape(inner: &[u8]) -> bool {
    if inner.len() < 16 { inner.contains(&b'\\') } else { memchr::memchr(b'\\', inner).is_some() }
}

/// The text of a string. One with escapes has to be copied, so it must be short.
#[inline]
pub fn string(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if !has_escape(inner.as_bytes()) {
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
    pick_among(members(object), names)
}

/// Like `pick`, for the text that `outline` was made of.
pub fn pick_outlined<'a, const N: usize>(
    object: &'a str,
    outline: &Outline,
    names: &[&'static str; N],
) -> Result<[Option<&'a str>; N], &'static str> {
    let Some(places) = outline.places() else { return pick(object, names) };
    let member = |&[key, key_end, value, end]: &syntax::Place| {
        Some(Member { key: object.get(key..key_end)?, value: object.get(value..end)? })
    };
    pick_among(places.iter().map_while(member), names)
}

fn pick_among<'a, const N: usize>(
    members: impl Iterator<Item = Member<'a>>,
    names: &[&'static str; N],
) -> Result<[Option<&'a str>; N], &'static str> {
    let mut values = [None; N];
    for member in members {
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
