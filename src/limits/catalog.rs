//! The catalog of what servers offer, and the merged endpoint.

use super::{MIB, back_off};
use std::time::Duration;

/// Clients add a prefix of their own, and allow 64 in all.
pub const MERGED_NAME_BYTES: usize = 48;
pub const LIST_LIFETIME: Duration = Duration::from_secs(3600);
pub const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long `initialize` waits for servers' instructions. Some clients give up on it within seconds.
pub const GREETING_WAIT: Duration = Duration::from_secs(1);
/// How long a list waits for a server that is running, before an older one goes out in its place.
pub const REREAD_WAIT: Duration = Duration::from_millis(250);
/// A child that was started to list stays this long, for a late tool or a first call.
pub const SURVEY_STAY: Duration = Duration::from_secs(10);
/// It stays no longer once it has announced this many changes.
pub const LATE_CHANGES: u32 = 32;
/// A survey that shows no progress for this long no longer keeps others waiting.
pub const SURVEY_STALL: Duration = Duration::from_secs(2);
/// How long a list that is not saved, because it is for one caller's variables, outlasts its last use.
pub const PRIVATE_OFFER: Duration = Duration::from_secs(24 * 3600);
/// A longer reply does not merely say that a tool is unknown.
pub const NOT_FOUND_BYTES: usize = 512;
/// A file in the cache folder that has not been written for this long is removed.
pub const CATALOG_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The least time between two writes of a catalog file, for each `SERVERS_A_PAUSE` servers in it.
pub const SAVE_PAUSE: Duration = Duration::from_secs(1);
pub const SERVERS_A_PAUSE: usize = 100;
/// Lists route calls for this long after their last use, however briefly they are fresh.
pub const SHORTEST_OFFER: Duration = Duration::from_secs(60);
/// A client that is told of a late list must find it, or it would be late again, for ever.
pub const LATE_LIST_LIFETIME: Duration = Duration::from_secs(10);
/// For each server and each set of a caller's variables.
pub const KINDS_OF_CLIENT: usize = 64;
/// How many URIs and task ids are remembered with the server that gave them.
pub const ORIGINS: usize = 4096;
/// How many of the URIs in one result are.
pub const LINKS_A_RESULT: usize = 1024;
/// A merged list or handshake is kept this long for other clients.
pub const COMPOSED_AGE: Duration = Duration::from_secs(1);
pub const COMPOSED_REPLIES: usize = 8;
/// What finding the clashes in a merged list takes for each item.
pub const MERGING_BYTES: usize = 160;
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

/// When a survey that has found nothing is given up.
pub fn longest_survey(list_timeout: Duration) -> Duration {
    super::TRIAL_TIMEOUT.max(2 * list_timeout)
}
/// How many references of one output schema are followed to see that they lead somewhere.
pub const SCHEMA_REFERENCES: usize = 256;
