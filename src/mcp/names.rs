//! The ids that clients hold: session ids, real and stateless, and event ids.

use super::abilities::Abilities;
use super::version::Version;
use std::fmt;

/// 128 random bits, written like a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    pub fn parse(text: &str) -> Option<Self> {
        let mut digits = text.bytes().filter(|&byte| byte != b'-').map(|byte| char::from(byte).to_digit(16));
        let bits = digits
            .by_ref()
            .take(32)
            .try_fold((0, 0), |(bits, count), digit| Some((bits << 4 | u128::from(digit?), count + 1)));
        bits.filter(|&(_, count)| count == 32 && text.len() == 36 && digits.next().is_none())
            .map(|(bits, _)| Self(bits.to_be_bytes()))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = [b'-'; 36];
        let places = (0..36).filter(|place| !matches!(place, 8 | 13 | 18 | 23));
        for (place, nibble) in places.zip(self.0.iter().flat_map(|byte| [byte >> 4, byte & 15])) {
            text[place] = b"0123456789abcdef"[usize::from(nibble)];
        }
        out.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

/// All that is known of a stateless client. It lives in the client's session id, so any replica can read it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Visitor {
    pub version: Version,
    pub abilities: Abilities,
    pub nonce: Secret,
}

/// A session id, without the `--instanceId` prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionName {
    Stored(Secret),
    Visitor(Visitor),
}

impl SessionName {
    pub fn parse(id: &str) -> Option<Self> {
        let name = id.rsplit('.').next()?;
        let Some(encoded) = name.strip_prefix('v') else { return Secret::parse(name).map(Self::Stored) };
        let (facts, nonce) = encoded.split_once('-')?;
        let [version, abilities] = u16::from_str_radix(facts, 16).ok()?.to_be_bytes();
        let (version, abilities) = (Version::from_index(version)?, Abilities(abilities));
        Some(Self::Visitor(Visitor { version, abilities, nonce: Secret::parse(nonce)? }))
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stored(secret) => secret.fmt(out),
            Self::Visitor(it) => write!(out, "v{:02x}{:02x}-{}", it.version.index(), it.abilities.0, it.nonce),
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
}

impl fmt::Display for EventId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (mut stream, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
        let parts =
            [stream.format(self.stream), "-", sequence.format(self.sequence), if self.is_last { "-end" } else { "" }];
        parts.into_iter().try_for_each(|part| out.write_str(part))
    }
}
