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
    fn named(name: &[u8]) -> Option<Self> {
        let mut buffer = [0; 24];
        let lowercase = &mut buffer[..name.len().min(24)];
        lowercase.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        Some(match &*lowercase {
            b"accept" => Self::Accept,
            b"connection" => Self::Connection,
            b"content-encoding" => Self::ContentEncoding,
            b"content-length" => Self::ContentLength,
            b"content-type" => Self::ContentType,
            b"expect" => Self::Expect,
            b"host" => Self::Host,
            b"last-event-id" => Self::LastEventId,
            b"mcp-protocol-version" => Self::McpProtocolVersion,
            b"mcp-session-id" => Self::McpSessionId,
            [b'm', b'c', b'p', b'-', ..] => Self::McpOther,
            b"origin" => Self::Origin,
            b"transfer-encoding" => Self::TransferEncoding,
            b"upgrade" => Self::Upgrade,
            _ => return None,
        })
    }

    /// The headers from the first of this field on.
    fn first_in<'h, 'a>(self, headers: &'h [Header<'a>]) -> &'h [Header<'a>] {
        &headers[headers.iter().take_while(|header| Self::named(header.name.as_bytes()) != Some(self)).count()..]
    }
}

/// Whatever the case of its letters.
pub fn is_same(bytes: &[u8], name: &str) -> bool {
    bytes.eq_ignore_ascii_case(name.as_bytes())
}

pub struct HeaderFields<'a> {
    pub all: &'a [Header<'a>],
    /// The headers from each field's first to its last.
    spans: [Span; Field::Upgrade as usize + 1],
}

#[derive(Clone, Copy, Default)]
struct Span {
    start: u8,
    end: u8,
}

impl<'a> HeaderFields<'a> {
    pub fn new(all: &'a [Header<'a>]) -> Self {
        let mut spans = [Span::default(); _];
        for (index, header) in (0..HEADERS as u8).zip(all) {
            if let Some(field) = Field::named(header.name.as_bytes()) {
                let span: &mut Span = &mut spans[field as usize];
                *span = Span { start: if span.end == 0 { index } else { span.start }, end: index + 1 };
            }
        }
        Self { all, spans }
    }

    pub fn has(&self, field: Field) -> bool {
        self.spans[field as usize].end > 0
    }

    pub fn headers(&self, field: Field) -> impl Iterator<Item = &'a Header<'a>> {
        let Span { start, end } = self.spans[field as usize];
        let mut rest = self.all.get(start.into()..end.into()).unwrap_or_default();
        std::iter::from_fn(move || {
            let (header, after) = rest.split_first()?;
            rest = if after.len() > 1 { field.first_in(after) } else { after };
            Some(header)
        })
    }

    pub fn first(&self, field: Field) -> Option<&'a [u8]> {
        Some(self.all.get(usize::from(self.spans[field as usize].start)).filter(|_| self.has(field))?.value)
    }

    /// The value, unless the field is missing or repeated.
    pub fn only(&self, field: Field) -> Option<&'a [u8]> {
        let Span { start, end } = self.spans[field as usize];
        Some(self.all.get(usize::from(start)).filter(|_| end == start + 1)?.value)
    }

    /// The members of the field's comma-separated lists.
    pub fn list(&self, field: Field) -> impl Iterator<Item = &'a [u8]> {
        self.headers(field).flat_map(|header| members(header.value))
    }

    pub fn lists(&self, field: Field, token: &str) -> bool {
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
    fn a_repeated_field_keeps_its_order_up_to_the_last_header() {
        let mut headers = vec![Header { name: "Hosts", value: b"" }; HEADERS];
        headers[0] = Header { name: "ACCEPT", value: b"a , b" };
        headers[50] = Header { name: "Host", value: b"h" };
        headers[HEADERS - 1] = Header { name: "accept", value: b"c" };
        let fields = HeaderFields::new(&headers);
        assert_eq!(fields.list(Field::Accept).collect::<Vec<_>>(), [b"a", b"b", b"c"]);
        assert_eq!(
            [Field::Accept, Field::Host, Field::Origin].map(|it| fields.only(it)),
            [None, Some(&b"h"[..]), None]
        );
    }
}
