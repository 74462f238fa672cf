//! Checks JSON's grammar in one pass, and notes on the way where the outermost members lie.
//! It accepts exactly what serde_json does, which the property tests and the fuzzer hold it to.

use crate::limits::{JSON_DEPTH, KIB};
use smallvec::SmallVec;

/// A message has three or four members. An object with more than this has to be walked again.
const NOTED_MEMBERS: usize = 6;
const ONES: u64 = u64::MAX / 255;

#[derive(Debug, PartialEq)]
pub enum Flaw {
    Malformed,
    TooDeep,
}

/// Where a member's key and its value start and end.
pub type Place = [usize; 4];

#[derive(Default)]
pub struct Outline {
    places: [Place; NOTED_MEMBERS],
    members: usize,
    pub has_line_break: bool,
}

impl Outline {
    /// For text that has to be walked.
    pub const UNKNOWN: Self = Self { places: [[0; 4]; NOTED_MEMBERS], members: usize::MAX, has_line_break: false };

    /// The members of the outermost value, unless they were too many to note.
    pub fn places(&self) -> Option<&[Place]> {
        self.places.get(..self.members)
    }
}

fn is_special(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\') | (byte < b' ')
}

/// Flags the first byte of `word` that is special. Flags above that one may be wrong.
#[inline(always)]
fn flag_special(word: u64) -> u64 {
    // Flipping one bit moves the quote to just above the control characters, so one subtraction finds both.
    let quotes_and_controls = (word ^ (ONES * 2)).wrapping_sub(ONES * 0x21);
    let backslashes = (word ^ (ONES * b'\\' as u64)).wrapping_sub(ONES);
    (quotes_and_controls | backslashes) & !word & (ONES << 7)
}

/// How many bytes come before the first quote or backslash.
pub(super) fn unescaped_run(bytes: &[u8]) -> usize {
    memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())
}

/// How many bytes hold nothing special. It may stop a few words short.
#[inline(never)]
fn plain_run(bytes: &[u8]) -> usize {
    let controls = |word| u64::from_le_bytes(word).wrapping_sub(ONES * 0x20) & !u64::from_le_bytes(word);
    let mut count = 0;
    // A piece is still in the cache when it is read for the second time.
    for piece in bytes.chunks(16 * KIB) {
        let run = unescaped_run(piece);
        for &[a, b, c, d] in piece[..run].as_chunks::<8>().0.as_chunks().0 {
            if (controls(a) | controls(b) | controls(c) | controls(d)) & (ONES << 7) != 0 {
                return count;
            }
            count += 32;
        }
        if run < piece.len() {
            break;
        }
    }
    count
}

/// The offset of the first quote, backslash or control character from `at` on. `skip` says how much of a long
/// stretch may be passed over.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], mut at: usize, skip: fn(&[u8]) -> usize) -> Option<usize> {
    // Most strings are too short to repay setting up vectors.
    let long = at + 64;
    while let Some(&word) = bytes.get(at..)?.first_chunk() {
        let flags = flag_special(u64::from_le_bytes(word));
        if flags != 0 {
            return Some(at + flags.trailing_zeros() as usize / 8);
        }
        at += 8;
        if at == long {
            at += skip(&bytes[at..]);
        }
    }
    bytes[at..].iter().position(|&byte| is_special(byte)).map(|offset| at + offset)
}

/// The offset after the string whose content starts at `at`.
#[inline(always)]
fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = next_special(bytes, at, plain_run)?;
        at += match &bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let count = bytes.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(start + count)
}

/// The offset after the number, `true`, `false` or `null` at `start`.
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

/// The next byte that is not blank, with `at` moved onto it.
#[inline(always)]
fn peek(bytes: &[u8], at: &mut usize, has_line_break: &mut bool) -> Result<u8, Flaw> {
    loop {
        match *bytes.get(*at).ok_or(Flaw::Malformed)? {
            byte @ b'!'.. => return Ok(byte),
            b' ' | b'\t' => {}
            b'\r' | b'\n' => *has_line_break = true,
            _ => return Err(Flaw::Malformed),
        }
        *at += 1;
    }
}

/// Checks that `text` is one value with no blanks after it, and fills in a new `outline`.
pub fn check(text: &str, outline: &mut Outline) -> Result<(), Flaw> {
    let (bytes, breaks, mut at) = (text.as_bytes(), &mut outline.has_line_break, 0);
    // The bracket that ends the innermost container, and those of the containers around it.
    let (mut closer, mut outer, mut depth) = (0, SmallVec::<[u8; 32]>::new(), 0);
    let mut place = Place::default();
    loop {
        let mut byte = peek(bytes, &mut at, breaks)?;
        if closer == b'}' {
            let (key_start, key_end) = (at, string_end(bytes, at + 1).filter(|_| byte == b'"').ok_or(Flaw::Malformed)?);
            at = key_end;
            if peek(bytes, &mut at, breaks)? != b':' {
                return Err(Flaw::Malformed);
            }
            at += 1;
            byte = peek(bytes, &mut at, breaks)?;
            if depth == 1 {
                place = [key_start, key_end, at, at];
            }
        }
        match byte {
            b'"' => at = string_end(bytes, at + 1).ok_or(Flaw::Malformed)?,
            b'{' | b'[' if depth == JSON_DEPTH => return Err(Flaw::TooDeep),
            b'{' | b'[' => {
                at += 1;
                // Each closing bracket comes two after its opening one in ASCII.
                if peek(bytes, &mut at, breaks)? != byte + 2 {
                    outer.push(std::mem::replace(&mut closer, byte + 2));
                    depth += 1;
                    continue;
                }
                at += 1;
            }
            _ => at = scalar_end(bytes, at).ok_or(Flaw::Malformed)?,
        }
        // A value has ended, and so may the containers around it.
        loop {
            if depth == 0 {
                return if at == bytes.len() { Ok(()) } else { Err(Flaw::Malformed) };
            }
            if depth == 1 && closer == b'}' {
                if let Some(slot) = outline.places.get_mut(outline.members) {
                    *slot = [place[0], place[1], place[2], at];
                }
                outline.members += 1;
            }
            let byte = peek(bytes, &mut at, breaks)?;
            at += 1;
            match byte {
                b',' => break,
                _ if byte == closer => (closer, depth) = (outer.pop().unwrap_or(0), depth - 1),
                _ => return Err(Flaw::Malformed),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::de::IgnoredAny;

    fn agrees_with_serde(text: &str) {
        let (ours, theirs) = (check(text, &mut Outline::default()), serde_json::from_str::<IgnoredAny>(text));
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{text:?}");
    }

    #[test]
    fn every_short_sequence_of_tokens_is_judged_as_serde_json_does() {
        let grammars: [&[&str]; 2] =
            [&["{", "}", "[", "]", ",", ":", r#""a""#, r#" "a":"#, "null"], &["-", "+", "0", "1", ".", "e", "E"]];
        for tokens in grammars {
            let mut texts = vec![String::new()];
            for _ in 0..5 {
                texts =
                    texts.iter().flat_map(|text| tokens.iter().map(move |token| format!("{text}{token}"))).collect();
                texts.iter().for_each(|text| agrees_with_serde(text));
            }
        }
    }

    #[test]
    fn any_character_at_any_place_in_a_string_is_judged_as_serde_json_does() {
        for before in (0..9).chain(62..66).chain(94..98).map(|length| "x".repeat(length)) {
            for (character, after) in ('\0'..='\u{ff}').flat_map(|it| [(it, String::new()), (it, "0".repeat(200))]) {
                for lead in ["", "\\", "\\u00"] {
                    agrees_with_serde(&format!("\"{before}{lead}{character}{after}\""));
                }
            }
        }
    }

    #[test]
    fn a_long_string_is_checked_on_both_sides_of_a_piece() {
        for (length, middle) in
            (16 * KIB..16 * KIB + 100).flat_map(|it| ["\n", "\\n", "\"", "é"].map(|middle| (it, middle)))
        {
            agrees_with_serde(&format!("\"{}{middle}{}\"", "x".repeat(length), "x".repeat(99)));
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| check(&("[".repeat(depth) + &"]".repeat(depth)), &mut Outline::default());
        assert_eq!([nested(JSON_DEPTH), nested(JSON_DEPTH + 1)], [Ok(()), Err(Flaw::TooDeep)]);
    }
}
