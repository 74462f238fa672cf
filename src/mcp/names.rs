//! The ids that clients hold: session ids, real and stateless, and event ids.

use super::abilities::Abilities;
use super::extras::Extras;
use super::version::Version;
use std::fmt;

/// 128 random bits, written like a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Secret(pub [u8; 16]);

/// Where each byte's two digits stand.
const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Each byte's two digits.
static PAIRS: [[u8; 2]; 256] = {
    let (mut pairs, mut byte) = ([[0; 2]; 256], 0);
    while byte < 256 {
        pairs[byte] = [DIGITS[byte >> 4], DIGITS[byte & 15]];
        byte += 1;
    }
    pairs
};

const NOT_A_DIGIT: u8 = u8::MAX;

/// Each digit's value.
static VALUES: [u8; 256] = {
    let (mut values, mut value) = ([NOT_A_DIGIT; 256], 0);
    while value < 16 {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};

impl Secret {
    pub fn parse(text: &str) -> Option<Self> {
        Self::from_ascii(text.as_bytes())
    }

    pub fn from_ascii(text: &[u8]) -> Option<Self> {
        let text: &[u8; 36] = text.try_into().ok()?;
        let (mut secret, mut seen) = (Self([0; 16]), 0);
        for (byte, at) in secret.0.iter_mut().zip(&PLACES) {
            let (high, low) = (VALUES[usize::from(text[*at])], VALUES[usize::from(text[at + 1])]);
            (*byte, seen) = (high << 4 | low, seen | high | low);
        }
        (seen != NOT_A_DIGIT && [text[8], text[13], text[18], text[23]] == [b'-'; 4]).then_some(secret)
    }

    pub fn to_ascii(self) -> [u8; 36] {
        let mut text = [b'-'; 36];
        for (&at, &byte) in PLACES.iter().zip(&self.0) {
            text[at..at + 2].copy_from_slice(&PAIRS[usize::from(byte)]);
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

    pub fn to_text(self) -> EventText {
        let mut text = EventText { bytes: [0; _], start: 0 };
        text.start = text.bytes.len();
        if self.is_last {
            b"-end".iter().rev().for_each(|&byte| text.prepend(byte));
        }
        text.prepend_number(self.sequence);
        text.prepend(b'-');
        text.prepend_number(self.stream);
        text
    }
}

/// An event id as it is sent, built from its end.
pub struct EventText {
    bytes: [u8; 2 * 20 + "--end".len()],
    start: usize,
}

impl EventText {
    fn prepend(&mut self, byte: u8) {
        self.start -= 1;
        self.bytes[self.start] = byte;
    }

    fn prepend_number(&mut self, mut number: u64) {
        while number >= 10 {
            self.prepend(b'0' + (number % 10) as u8);
            number /= 10;
        }
        self.prepend(b'0' + number as u8);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_has_one_spelling() {
        let secret = Secret(0x0123_4567_89ab_cdef_fedc_ba98_7654_3210_u128.to_be_bytes());
        assert_eq!(Secret::parse("01234567-89ab-cdef-fedc-ba9876543210"), Some(secret));
        for (at, byte) in (0..36).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut text = secret.to_ascii();
            text[at] = byte;
            assert!(Secret::from_ascii(&text).is_none_or(|other| other.to_ascii() == text), "{text:?}");
        }
    }

    #[test]
    fn an_event_id_is_read_as_it_was_written() {
        for (stream, sequence, is_last) in [(0, 10, false), (u64::MAX, u64::MAX, true)] {
            let id = EventId { stream, sequence, is_last };
            assert_eq!(EventId::parse(str::from_utf8(id.to_text().as_bytes()).unwrap()), Some(id));
        }
    }
}
