//! The catalog of what servers offer, and the merged endpoint.

use super::{MIB, back_off};
use std::time::Duration;

/// Clients add a prefix of their own, and allow 64 in all.
pub const MERGED_NAME_BYTES: usize = 48;
pub const LIST_LIFETIME: Duration = Duration::from_secs(3600);
/// Some clients give a server ten seconds to start.
pub const LIST_TIMEOUT: Duration = Duration::from_secs(8);
/// Lists route calls for this long after their last use, however briefly they are fresh.
pub const SHORTEST_OFFER: Duration = Duration::from_secs(60);
/// A client that is told of a late list must find it, or it would be late again, for ever.
pub const LATE_LIST_LIFETIME: Duration = Duration::from_secs(10);
/// One for each kind of client, and for each caller with variables.
pub const OFFERS_A_SERVER: usize = 64;
pub const LIST_ITEMS: usize = 20_000;
/// How often a survey starts over because the lists changed under it.
pub const SURVEY_ATTEMPTS: u32 = 3;
/// What a survey takes a child to need whose server has never been measured.
pub const UNKNOWN_CHILD_BYTES: u64 = 128 * MIB as u64;
pub const SEARCH_RESULTS: usize = 200;
pub const SEARCH_WORDS: usize = 16;

pub fn catalog_bytes(reply_pool: usize) -> usize {
    reply_pool / 4
}

/// Between surveys of a failing server that no client waits for.
pub fn survey_pause(failures: u32) -> Duration {
    10 * back_off(failures)
}
