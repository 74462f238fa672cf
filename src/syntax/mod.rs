//! Checks JSON's grammar in one pass, and notes on the way where the outer members lie. The pass can be made in
//! parts, while a text is still arriving. It accepts exactly what serde_json does, which the property tests and the
//! fuzzer hold it to.

mod outline;
mod strings;

#[cfg(test)]
mod tests;

pub use outline::{Outline, Place};
pub use strings::next_special;

use crate::limits::JSON_DEPTH;
use std::ops::Range;

#[derive(Debug, PartialEq)]
pub enum Flaw {
    Malformed,
    TooDeep,
}

/// The bracket that ends the container at each depth. Leaving a container erases nothing, so a pass can go back.
#[derive(Default)]
struct Closers {
    shallow: [u8; 16],
    deep: Vec<u8>,
}

impl Closers {
    #[inline(always)]
    fn get(&self, depth: usize) -> u8 {
        self.shallow.get(depth).copied().unwrap_or_else(|| self.deep[depth - self.shallow.len()])
    }

    #[inline(always)]
    fn set(&mut self, depth: usize, closer: u8) -> Result<(), Flaw> {
        let Some(slot) = self.shallow.get_mut(depth) else { return self.set_deep(depth, closer) };
        *slot = closer;
        Ok(())
    }

    #[cold]
    fn set_deep(&mut self, depth: usize, closer: u8) -> Result<(), Flaw> {
        self.deep.truncate(depth - self.shallow.len());
        self.deep.push(closer);
        if depth > JSON_DEPTH { Err(Flaw::TooDeep) } else { Ok(()) }
    }
}

/// A pass over one text. Between parts it stands at the start of a member or an element.
#[derive(Default)]
pub struct Pass {
    at: usize,
    depth: usize,
    closers: Closers,
    /// How many members the outline had there.
    counts: [usize; 2],
    /// The content of the last value that was not a `short_string`, as far as it is known to be right.
    string: Range<usize>,
    pub outline: Outline,
}

#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    (at > start).then_some(at)
}

/// The offset after the number, `true`, `false` or `null` at `start`.
#[inline(always)]
fn scalar_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = match bytes[start..] {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(start + 5),
        [b'0', ..] => start + 1,
        [b'-', b'0', ..] => start + 2,
        [b'-', ..] => digits_end(bytes, start + 1)?,
        _ => digits_end(bytes, start)?,
    };
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(bytes, at + 1)?;
    }
    match bytes[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits_end(bytes, at + 2),
        [b'e' | b'E', ..] => digits_end(bytes, at + 1),
        _ => Some(at),
    }
}

#[cold]
fn after_blanks<'a>(rest: &'a [u8], has_line_break: &mut bool) -> &'a [u8] {
    let (blanks, rest) =
        rest.split_at(rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count());
    *has_line_break |= blanks.iter().any(|byte| matches!(byte, b'\r' | b'\n'));
    rest
}

#[inline(always)]
fn skip_blanks(rest: &mut &[u8], has_line_break: &mut bool) {
    if let [..=b' ', ..] = rest {
        *rest = after_blanks(rest, has_line_break);
    }
}

/// Takes the next byte that is not blank.
#[inline(always)]
fn take(rest: &mut &[u8], has_line_break: &mut bool) -> Result<u8, Flaw> {
    let (&byte, after) = match rest.split_first() {
        Some(first @ (b'!'.., _)) => first,
        _ => after_blanks(rest, has_line_break).split_first().ok_or(Flaw::Malformed)?,
    };
    *rest = after;
    Ok(byte)
}

/// Where any key lies that `rest` begins with, and what follows its colon.
#[inline(never)]
fn unusual_key<'a>(bytes: &'a [u8], mut rest: &'a [u8], has_line_break: &mut bool) -> Option<([usize; 2], &'a [u8])> {
    take(&mut rest, has_line_break).ok().filter(|&byte| byte == b'"')?;
    let start = bytes.len() - rest.len();
    let end = strings::content_end(bytes, start);
    rest = after_quote(bytes, end).ok()?;
    (take(&mut rest, has_line_break) == Ok(b':')).then_some(([start, end], rest))
}

#[inline(always)]
fn after_quote(bytes: &[u8], at: usize) -> Result<&[u8], Flaw> {
    if let Some([b'"', rest @ ..]) = bytes.get(at..) { Ok(rest) } else { Err(Flaw::Malformed) }
}

impl Pass {
    /// Goes as far as it can in the start of a text, each time with more of it. Any flaw is left for `finish`.
    /// Returns how many of these bytes the next part will have to read again.
    pub fn advance(&mut self, start: &[u8]) -> usize {
        self.run::<true>(start).ok();
        [self.outline.levels[0].count, self.outline.levels[1].count] = self.counts;
        start.len() - self.at - if self.string.start > self.at { self.string.len() } else { 0 }
    }

    /// Checks that `text` is one value with no blanks after it.
    #[inline]
    pub fn finish(&mut self, text: &str) -> Result<(), Flaw> {
        self.run::<false>(text.as_bytes())?;
        if u32::try_from(text.len()).is_err() {
            self.outline.levels = Outline::UNKNOWN.levels;
        }
        Ok(())
    }

    #[inline(never)]
    fn run<const IS_PART: bool>(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        let Outline { levels, has_line_break: breaks } = &mut self.outline;
        let (mut rest, mut depth) = (bytes.get(self.at..).ok_or(Flaw::Malformed)?, self.depth);
        let mut closer = self.closers.get(depth);
        let offset = |rest: &[u8]| bytes.len() - rest.len();
        loop {
            if IS_PART {
                (self.at, self.depth, self.counts) = (offset(rest), depth, [levels[0].count, levels[1].count]);
            }
            if closer == b'}' {
                let key;
                (key, rest) = match strings::short_string(rest) {
                    Some((len, b':')) => ([offset(rest) + 1, offset(rest) + len - 1], &rest[len + 1..]),
                    Some(_) | None => unusual_key(bytes, rest, breaks).ok_or(Flaw::Malformed)?,
                };
                if let Some(level) = levels.get_mut(depth.wrapping_sub(1)) {
                    skip_blanks(&mut rest, breaks);
                    let place = level.current();
                    (place.key, place.value[0]) = ([key[0] as u32, key[1] as u32], offset(rest) as u32);
                }
            }
            if let Some((len, _)) = strings::short_string(rest) {
                rest = &rest[len..];
            } else {
                match take(&mut rest, breaks)? {
                    opener @ (b'{' | b'[') => {
                        // Each closing bracket comes two after its opening one in ASCII.
                        self.closers.set(depth + 1, opener + 2)?;
                        skip_blanks(&mut rest, breaks);
                        if *rest.first().ok_or(Flaw::Malformed)? != opener + 2 {
                            (closer, depth) = (opener + 2, depth + 1);
                            continue;
                        }
                        rest = &rest[1..];
                    }
                    b'"' => {
                        let start = offset(rest);
                        let from = if self.string.start == start { self.string.end } else { start };
                        self.string = start..strings::content_end(bytes, from);
                        rest = after_quote(bytes, self.string.end)?;
                    }
                    _ => rest = &bytes[scalar_end(bytes, offset(rest) - 1).ok_or(Flaw::Malformed)?..],
                }
            }
            // A value has ended, and so may the containers around it.
            loop {
                if depth == 0 {
                    return if rest.is_empty() { Ok(()) } else { Err(Flaw::Malformed) };
                }
                if depth <= levels.len() && closer == b'}' {
                    let level = &mut levels[depth - 1];
                    level.current().value[1] = offset(rest) as u32;
                    level.count += 1;
                }
                match take(&mut rest, breaks)? {
                    b',' => break skip_blanks(&mut rest, breaks),
                    byte if byte == closer => (closer, depth) = (self.closers.get(depth - 1), depth - 1),
                    _ => return Err(Flaw::Malformed),
                }
            }
        }
    }
}
