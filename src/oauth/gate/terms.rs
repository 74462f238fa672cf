//! What every check of a token is given, and how it can fail.

use crate::base::Time;

/// Why a token does not let its bearer in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    Invalid(&'static str),
    LacksScope,
    /// The callers file has no entry for it.
    Unlisted,
    /// The provider's keys are being fetched. Ask again when that has ended.
    AwaitsKeys,
    LacksKeys,
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub now: Time,
    pub unix_seconds: u64,
}

/// What one of the gate's own requests is for.
#[derive(Clone, Copy, PartialEq)]
pub enum GateFetch {
    /// Those of the issuer with this number.
    Keys(usize),
    /// The client's metadata document in this place of the cache.
    Document(usize),
}

impl Clock {
    pub fn time_at(self, unix_seconds: u64) -> Time {
        // No connection lasts for a century.
        self.now + Time::from_secs(unix_seconds.saturating_sub(self.unix_seconds).min(u32::MAX.into()))
    }
}
