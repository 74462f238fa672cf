//! Bounds on the requests that the gateway makes.

use std::time::Duration;

pub const REMOTE_CALLS: usize = 256;
pub const REDIRECTS: u8 = 5;
pub const RESUME_ATTEMPTS: u32 = 5;
/// The least pause before a stream is opened again, whatever `retry` the server names.
pub const REOPEN_DELAY: Duration = Duration::from_millis(20);
pub const REMOTE_PROBE: Duration = Duration::from_secs(5);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
pub const LOOKUP_AGE: Duration = Duration::from_secs(30);
pub const IDLE_UPSTREAM: Duration = Duration::from_secs(30);
pub const STEADY_STREAM: Duration = Duration::from_secs(1);
pub const FAREWELL: Duration = Duration::from_secs(2);
