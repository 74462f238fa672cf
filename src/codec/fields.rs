//! Finds the headers that every message is asked for, in one pass over a head.

use crate::limits::HEADERS;
use httparse::Header;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Accept,
    Connection,
    ContentEncoding,
    ContentLength,
    ContentType,
    Expect,
    Host,
    LastEventId,
    McpProtocolVersion,
    McpSessionId,
    /// Any other name that begins with `Mcp-`.
    McpOther,
    Origin,
    TransferEncoding,
    Upgrade,
}

impl Field {
    #[inline(always)]
    fn named(name: &[u8]) -> Option<Self> {
        Some(match name.len() {
            4 if is_same(name, "host") => Self::Host,
            6 if is_same(name, "accept") => Self::Accept,
            6 if is_same(name, "expect") => Self::Expect,
            6 if is_same(name, "origin") => Self::Origin,
            7 if is_same(name, "upgrade") => Self::Upgrade,
            10 if is_same(name, "connection") => Self::Connection,
            12 if is_same(name, "content-type") => Self::ContentType,
            13 if is_same(name, "last-event-id") => Self::LastEventId,
            14 if is_same(name, "content-length") => Self::ContentLength,
            14 if is_same(name, "mcp-session-id") => Self::McpSessionId,
            16 if is_same(name, "content-encoding") => Self::ContentEncoding,
            17 if is_same(name, "transfer-encoding") => Self::TransferEncoding,
            20 if is_same(name, "mcp-protocol-version") => Self::McpProtocolVersion,
            4.. if is_same(&name[..4], "mcp-") => Self::McpOther,
            _ => return None,
        })
    }
}

/// Like `eq_ignore_ascii_case`, but a word at a time. With a constant name it comes to a few instructions.
#[inline(always)]
pub fn is_same(bytes: &[u8], name: &str) -> bool {
    let (name, len) = (name.as_bytes(), name.len());
    bytes.len() == len
        && match len {
            4..8 => is_same_word::<4>(bytes, name, 0) && is_same_word::<4>(bytes, name, len - 4),
            8..=24 => {
                is_same_word::<8>(bytes, name, 0)
                    && (len <= 16 || is_same_word::<8>(bytes, name, 8))
                    && is_same_word::<8>(bytes, name, len - 8)
            }
            _ => bytes.eq_ignore_ascii_case(name),
        }
}

#[inline(always)]
fn is_same_word<const N: usize>(bytes: &[u8], name: &[u8], at: usize) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let word = |text: &[u8]| {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&text[at..at + N]);
        u64::from_le_bytes(word)
    };
    let (given, name) = (word(bytes), word(name));
    // Adding to seven bits sets the eighth in each byte from that character on.
    let from = |character: u8| ((name & (ONES * 0x7F)) | (ONES * 0x20)) + ONES * u64::from(0x80 - character);
    let case_bits = (from(b'a') & !from(b'z' + 1) & !name & (ONES << 7)) >> 2;
    given | case_bits == name | case_bits
}

/// Each field's headers form a chain. A link is a header's index plus one, and 0 ends the chain.
pub struct Fields<'a> {
    pub all: &'a [Header<'a>],
    first: [u8; Field::Upgrade as usize + 1],
    next: [u8; HEADERS],
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn new(all: &'a [Header<'a>]) -> Self {
        let mut fields = Self { all, first: [0; _], next: [0; _] };
        fields.link();
        fields
    }

    fn link(&mut self) {
        for index in (0..self.all.len().min(HEADERS)).rev() {
            if let Some(field) = Field::named(self.all[index].name.as_bytes()) {
                self.next[index] = std::mem::replace(&mut self.first[field as usize], index as u8 + 1);
            }
        }
    }

    #[inline(always)]
    pub fn has(&self, field: Field) -> bool {
        self.first[field as usize] > 0
    }

    #[inline(always)]
    fn follow(&self, link: &mut u8) -> Option<&'a Header<'a>> {
        let index = usize::from(*link).checked_sub(1)?;
        *link = self.next[index];
        self.all.get(index)
    }

    #[inline(always)]
    pub fn headers(&self, field: Field) -> impl Iterator<Item = &'a Header<'a>> {
        let mut link = self.first[field as usize];
        std::iter::from_fn(move || self.follow(&mut link))
    }

    #[inline(always)]
    pub fn first(&self, field: Field) -> Option<&'a [u8]> {
        Some(self.follow(&mut { self.first[field as usize] })?.value)
    }

    /// The value, unless the field is missing or repeated.
    #[inline(always)]
    pub fn only(&self, field: Field) -> Option<&'a [u8]> {
        let mut link = self.first[field as usize];
        Some(self.follow(&mut link).filter(|_| link == 0)?.value)
    }

    /// The members of the field's comma-separated lists.
    pub fn list(&self, field: Field) -> impl Iterator<Item = &'a [u8]> {
        self.headers(field).flat_map(|header| members(header.value))
    }

    #[inline(always)]
    pub fn lists(&self, field: Field, token: &str) -> bool {
        self.has(field) && self.search_list(field, token)
    }

    #[inline(never)]
    fn search_list(&self, field: Field, token: &str) -> bool {
        self.list(field).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
    }
}

pub fn members(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_differ_in_anything_but_the_case_of_letters() {
        for name in ["te", "host", "Accept", "Mcp-Name", "@Az[`aZ{-é/0123456789", "access-control-request-headers"] {
            for (at, byte) in (0..name.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut other = name.as_bytes().to_vec();
                other[at] = byte;
                assert_eq!(is_same(&other, name), other.eq_ignore_ascii_case(name.as_bytes()), "{other:?}");
            }
            assert!(!is_same(&name.as_bytes()[1..], name));
        }
    }

    #[test]
    fn a_repeated_field_keeps_its_order_up_to_the_last_header() {
        let mut headers = vec![Header { name: "Hosts", value: b"" }; HEADERS];
        headers[0] = Header { name: "ACCEPT", value: b"a , b" };
        headers[50] = Header { name: "Host", value: b"h" };
        headers[HEADERS - 1] = Header { name: "accept", value: b"c" };
        let fields = Fields::new(&headers);
        assert_eq!(fields.list(Field::Accept).collect::<Vec<_>>(), [b"a", b"b", b"c"]);
        assert_eq!(
            [Field::Accept, Field::Host, Field::Origin].map(|it| fields.only(it)),
            [None, Some(&b"h"[..]), None]
        );
    }
}
