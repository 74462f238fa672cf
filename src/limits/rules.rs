//! Bounds on tool rules, confirmations, pins and the audit file.

use super::{KIB, MIB};
use std::time::Duration;

/// Shorter values, such as `true` or a port, turn up in any text by chance.
pub const SHORTEST_SECRET: usize = 8;
/// The JSON of one argument that a rule judges.
pub const JUDGED_BYTES: usize = 64 * KIB;
/// The names that are looked up for all the paths of one call.
pub const PATH_LOOKUPS: usize = 4096;
/// The entries of folders that are read for those paths, in search of another spelling of a name.
pub const PATH_ENTRIES: usize = 20_000;
/// The arguments that a user is shown. A call with more is refused, since a yes would cover what nobody saw.
pub const SHOWN_BYTES: usize = 256 * KIB;
pub const OPEN_CONFIRMATIONS: usize = 1024;

/// What an audit line keeps of one argument, and of all.
pub const AUDITED_VALUE_BYTES: usize = 64 * KIB;
pub const AUDITED_BYTES: usize = 256 * KIB;
/// Arguments up to this size count as part of their call's record. Larger ones would crowd out sessions and questions.
pub const AUDITED_RECORD_BYTES: usize = KIB;
pub const AUDITED_DEPTH: usize = 64;
/// Dropped from the end of a value that was cut, where there may be part of a secret that no search could find.
pub const CUT_SECRET_BYTES: usize = 8 * KIB;
/// Calls are refused once this much waits for the audit file, or once it has taken nothing for this long.
pub const AUDIT_BACKLOG_BYTES: usize = 64 * KIB;
pub const AUDIT_STALL: Duration = Duration::from_secs(1);
pub const AUDIT_RETRY: Duration = Duration::from_millis(20);
/// Past this, those refusals are only counted.
pub const AUDIT_QUEUE_BYTES: usize = MIB;

pub const PINNED_TOOL_BYTES: usize = 256 * KIB;
pub const PINNED_DEPTH: usize = 64;
/// The differences that are kept for the log and the status, the length of each, and how many places it names.
pub const PIN_CHANGES: usize = 100;
pub const DIFFERENCE_BYTES: usize = KIB;
pub const CHANGED_PLACES: usize = 4;
/// The wait for another gateway that is writing the pin file.
pub const PIN_LOCK_TRIES: u32 = 50;
pub const PIN_LOCK_PAUSE: Duration = Duration::from_millis(2);
/// How long `--repin` lets a server add tools after its handshake.
pub const REPIN_WAIT: Duration = Duration::from_millis(300);
