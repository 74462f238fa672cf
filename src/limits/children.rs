//! Bounds on child processes.

use std::time::Duration;

pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The least that a stray gets to act on TERM, however late it is found.
pub const STRAY_GRACE: Duration = Duration::from_millis(20);
pub const TERM_DELAY: Duration = Duration::from_millis(500);
pub const OVERSIZED_LINE: Duration = Duration::from_secs(3);
pub const CHILD_PROBE: Duration = Duration::from_secs(1);
pub const STABLE_CHILD: Duration = Duration::from_secs(10);
