//! The ids that clients hold: session ids, real and stateless, and event ids.

use super::abilities::Abilities;
use super::extras::Extras;
use super::version::Version;
use compact_str::CompactString;
use std::fmt;

/// 128 random bits, written like a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Secret(pub [u8; 16]);

/// Where each byte's two digits stand.
const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
const DIGITS: &[u8; 16] = b"0123456789abcdef";

impl Secret {
    pub fn parse(text: &str) -> Option<Self> {
        let text: &[u8; 36] = text.as_bytes().try_into().ok()?;
        let value = |digit: u8| (digit & 15) + 9 * (digit >> 6 & 1);
        let secret = Self(PLACES.map(|at| value(text[at]) << 4 | value(text[at + 1])));
        // Any other text has given some value too, which is not written that way.
        (secret.to_ascii() == *text).then_some(secret)
    }

    pub fn to_ascii(self) -> [u8; 36] {
        let mut text = [b'-'; 36];
        for (at, byte) in PLACES.into_iter().zip(self.0) {
            (text[at], text[at + 1]) = (DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]);
        }
        text
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(str::from_utf8(&self.to_ascii()).map_err(|_| fmt::Error)?)
    }
}

/// All that is known of a stateless client. It lives in the client's session id, so any replica can read it.
#[derive(Clone, Debug, PartialEq)]
pub struct Visitor {
    pub version: Version,
    pub abilities: Abilities,
    pub extras: Extras,
    pub nonce: Secret,
}

/// A session id, without the `--instanceId` prefix.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionName {
    Stored(Secret),
    Visitor(Visitor),
}

impl SessionName {
    pub fn parse(id: &str) -> Option<Self> {
        let name = memchr::memrchr(b'.', id.as_bytes()).map_or(id, |dot| &id[dot + 1..]);
        let Some(encoded) = name.strip_prefix('v') else { return Secret::parse(name).map(Self::Stored) };
        let (facts, rest) = encoded.split_once('-')?;
        let (nonce, extras) = match rest.split_once('_') {
            Some((nonce, extras)) => (nonce, Extras::decode(extras)?),
            None => (rest, Extras::default()),
        };
        let [version, abilities] = u16::from_str_radix(facts, 16).ok()?.to_be_bytes();
        let (version, abilities) = (Version::from_index(version)?, Abilities(abilities));
        Some(Self::Visitor(Visitor { version, abilities, extras, nonce: Secret::parse(nonce)? }))
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stored(secret) => secret.fmt(out),
            Self::Visitor(it) => {
                write!(out, "v{:02x}{:02x}-{}", it.version.index(), it.abilities.0, it.nonce)?;
                it.extras.encode().map_or(Ok(()), |extras| write!(out, "_{extras}"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventId {
    /// The stream's number in its session.
    pub stream: u64,
    pub sequence: u64,
    /// Marks the event that ends its stream, so that resuming after it needs no record.
    pub is_last: bool,
}

impl EventId {
    pub fn parse(text: &str) -> Option<Self> {
        let (text, is_last) = text.strip_suffix("-end").map_or((text, false), |text| (text, true));
        let (stream, sequence) = text.split_once('-')?;
        Some(Self { stream: stream.parse().ok()?, sequence: sequence.parse().ok()?, is_last })
    }

    pub fn to_text(self) -> CompactString {
        let mut text = CompactString::new(itoa::Buffer::new().format(self.stream));
        text.push_str("-");
        text.push_str(itoa::Buffer::new().format(self.sequence));
        text.push_str(if self.is_last { "-end" } else { "" });
        text
    }
}
