//! The status and traces. What they hold is small and fixed, and is part of the 4 MiB beside `--maxMemory`.

use super::KIB;
use std::time::Duration;

pub const RECENT_CALLS: usize = 100;
/// Of children, and of open calls.
pub const STATUS_ROWS: usize = 100;
/// What one server adds to the metrics or the status, at most.
pub const REPORT_BYTES_A_SERVER: usize = 4 * KIB;
pub const STDERR_TAIL_BYTES: usize = 2 * KIB;
pub const STDERR_TAIL_LINES: usize = 12;
/// Enough to tell sessions apart, and too few to help a guess.
pub const SHOWN_SESSION_DIGITS: usize = 6;
pub const SPAN_QUEUE_BYTES: usize = 256 * KIB;
pub const SPAN_DELAY: Duration = Duration::from_secs(1);
/// How often one batch is sent to a collector that cannot take it yet.
pub const EXPORT_ATTEMPTS: u32 = 3;
/// What W3C Trace Context asks a program to pass on, at least.
pub const TRACESTATE_BYTES: usize = 512;
/// How long `--healthCheck server` waits for a handshake and a ping, and how long its result then serves.
pub const CHECKUP: Duration = Duration::from_secs(10);
/// A server that has said nothing for this long after its start is shown as hanging.
pub const HANGING: Duration = Duration::from_secs(5);
