//! Finds the end of an HTTP/1.1 head, and decides from its headers how the body is framed (RFC 9112).

use super::body::Framing;
use super::take;
use crate::base::inbox::Inbox;
use crate::base::text::Frame;
use crate::limits::HEAD_BYTES;
use httparse::Header;

#[derive(Debug, PartialEq)]
pub struct HeadTooLarge;

/// The next whole head. The search resumes where it stopped, so a trickled head costs linear time.
pub fn decode<'a>(inbox: &mut Inbox, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, HeadTooLarge> {
    if inbox.is_empty() {
        // Some clients send a line break after a body.
        take(input, input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
    }
    let window = &input[..input.len().min(HEAD_BYTES - inbox.len())];
    let before = |at: usize, back: usize| match at.checked_sub(back) {
        Some(index) => Some(window[index]),
        None => inbox.len().checked_sub(back - at).map(|index| inbox[index]),
    };
    let ends_blank_line =
        |&at: &usize| matches!((before(at, 2), before(at, 1)), (_, Some(b'\n')) | (Some(b'\n'), Some(b'\r')));
    match memchr::memchr_iter(b'\n', window).find(ends_blank_line) {
        Some(at) => Ok(Some(inbox.finish(take(input, at + 1)))),
        None if inbox.len() + window.len() == HEAD_BYTES => Err(HeadTooLarge),
        None => {
            inbox.push(take(input, window.len()));
            Ok(None)
        }
    }
}

#[inline(always)]
fn to_lowercase(word: &[u8; 8]) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*word);
    // Adding to seven bits sets the eighth in each byte from that character on.
    let from = |character: u8| (word & (ONES * 0x7F)) + ONES * u64::from(0x80 - character);
    word | (from(b'A') & !from(b'Z' + 1) & !word & (ONES << 7)) >> 2
}

/// Like `eq_ignore_ascii_case`, but eight bytes at a time. The lengths alone rule out nearly every name.
#[inline(always)]
pub fn is_same(bytes: &[u8], name: &str) -> bool {
    bytes.len() == name.len() && has_same_letters(bytes, name.as_bytes())
}

fn has_same_letters(left: &[u8], right: &[u8]) -> bool {
    let (Some(left_end), Some(right_end)) = (left.last_chunk(), right.last_chunk()) else {
        return left.eq_ignore_ascii_case(right);
    };
    for (left, right) in left[..left.len() - 1].as_chunks().0.iter().zip(right.as_chunks().0) {
        if !is_same_word(left, right) {
            return false;
        }
    }
    is_same_word(left_end, right_end)
}

#[inline(always)]
fn is_same_word(left: &[u8; 8], right: &[u8; 8]) -> bool {
    left == right || to_lowercase(left) == to_lowercase(right)
}

/// The values of every header of that name.
#[inline(always)]
pub fn values<'a>(mut headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || next_value(&mut headers, name))
}

#[inline(always)]
fn next_value<'a>(headers: &mut &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    for (index, header) in headers.iter().enumerate() {
        if is_same(header.name.as_bytes(), name) {
            *headers = &headers[index + 1..];
            return Some(header.value);
        }
    }
    None
}

#[inline]
pub fn text<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a str> {
    values(headers, name).next().and_then(|value| str::from_utf8(value).ok())
}

/// The members of the comma-separated lists in every header of that name.
#[inline(always)]
pub fn list<'a>(mut headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let mut rest: Option<&[u8]> = None;
    std::iter::from_fn(move || {
        let value = rest.or_else(|| next_value(&mut headers, name))?;
        let end = value.iter().position(|&byte| byte == b',').unwrap_or(value.len());
        rest = value.get(end + 1..);
        Some(value[..end].trim_ascii())
    })
}

#[inline]
pub fn lists(headers: &[Header], name: &str, token: &str) -> bool {
    list(headers, name).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
}

/// Whether a `Content-Type`, or a member of `Accept`, names this media type.
pub fn is_media_type(value: &[u8], media_type: &str) -> bool {
    value
        .split_at_checked(media_type.len())
        .is_some_and(|(name, rest)| is_same(name, media_type) && matches!(rest.trim_ascii_start(), [] | [b';', ..]))
}

pub fn is_token(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

pub fn keeps_alive(headers: &[Header], is_http_1_1: bool) -> bool {
    if is_http_1_1 { !lists(headers, "connection", "close") } else { lists(headers, "connection", "keep-alive") }
}

/// The framing that the headers state, if any. Anything that two readers could take differently is an error.
pub fn framing(headers: &[Header], is_http_1_1: bool) -> Result<Option<Framing>, &'static str> {
    let mut length = None;
    for value in list(headers, "content-length") {
        if value.is_empty() || !value.iter().all(u8::is_ascii_digit) {
            return Err("Content-Length is not a number");
        }
        let stated =
            value.iter().fold(0_u64, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
        if length.replace(stated).is_some_and(|earlier| earlier != stated) {
            return Err("Content-Length is given twice, with different values");
        }
    }
    let mut codings = list(headers, "transfer-encoding");
    match (codings.next(), length) {
        (None, _) => Ok(length.map(Framing::Length)),
        (Some(_), Some(_)) => Err("Transfer-Encoding and Content-Length are both given"),
        (Some(coding), None) if is_http_1_1 && coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none() => {
            Ok(Some(Framing::Chunked))
        }
        (Some(_), None) => Err("the only supported Transfer-Encoding is chunked, on HTTP/1.1"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_differ_in_anything_but_the_case_of_letters() {
        for name in ["host", "Mcp-Name", "@Az[`aZ{-é/0123456789"] {
            for (at, byte) in (0..name.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut other = name.as_bytes().to_vec();
                other[at] = byte;
                assert_eq!(is_same(&other, name), other.eq_ignore_ascii_case(name.as_bytes()), "{other:?}");
            }
            assert!(!is_same(&name.as_bytes()[1..], name));
        }
    }
}
