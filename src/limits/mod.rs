//! Every bound and default. docs/limits.md says what happens at each.

mod catalog;
mod children;
mod files;
mod logins;
mod observing;
mod remotes;
mod rules;
mod sandbox;

pub use catalog::*;
pub use children::*;
pub use files::*;
pub use logins::*;
pub use observing::*;
pub use remotes::*;
pub use rules::*;
pub use sandbox::*;

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

// Defaults of flags.
pub const PORT: u16 = 8000;
pub const MAX_MEMORY: usize = 96 * MIB;
pub const MAX_CHILDREN: usize = 256;
pub const MAX_SESSIONS: usize = 10_000;
pub const CHILD_MEMORY_PERCENT: u64 = 80;
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);
pub const QUESTION_TIMEOUT: Duration = Duration::from_secs(10 * 60);
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
pub const STDIO_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

// Sizes.
pub const MIN_MEMORY: usize = 4 * MIB;
/// Half of the address space, which is 2 GiB on a 32-bit system.
pub const ADDRESSABLE_BYTES: usize = usize::MAX / 2 + 1;
pub const MAX_RECORD_POOL: usize = 1024 * MIB;
pub const HUGE_PAGE_BYTES: usize = 2 * MIB;
pub const READ_BYTES: usize = 64 * KIB;
/// What a peer with little buffered may still read when memory is short.
pub const SMALL_READ_BYTES: usize = KIB;
pub const HEAD_BYTES: usize = 32 * KIB;
pub const HEADERS: usize = 100;
pub const ID_BYTES: usize = 64 * KIB;
pub const LABEL_BYTES: usize = 128;
/// A stateless session id carries these, and proxies limit the size of a head.
pub const EXTRA_CAPABILITY_BYTES: usize = 2 * KIB;
pub const JSON_DEPTH: usize = 10_000;
pub const BATCH_MEMBERS: usize = 100;
pub const SPLICE_EDITS: usize = 8192;
pub const TOOLS_A_PAGE: usize = 2500;
pub const TOOL_PAGES: u32 = 100;

pub const LOG_QUEUE_BYTES: usize = 256 * KIB;
/// How long a crash or a failed start waits for the log's reader to take more.
pub const LAST_LOG_WAIT: Duration = Duration::from_millis(500);
pub const LOG_LINE_BYTES: usize = 4 * KIB;
/// Unsent output past which the peer that produces it is paused.
pub const BACKLOG_BYTES: usize = 64 * KIB;
pub const UNREAD_REFUSAL_BYTES: usize = 16 * KIB;
/// What a session with an ordinary `initialize` is charged, with a margin for those that queue.
pub const SESSION_BYTES: usize = 1200;
/// The state of a TLS connection with a record under way in each direction.
pub const TLS_BYTES: usize = 40 * KIB;

/// A part of the pool of records, in sixteenths. The longer a kind of record lasts, the sooner it is refused.
#[derive(Clone, Copy)]
pub struct Share(pub usize);

impl Share {
    // How much of the pool one kind may take.
    pub const ONE_USER: Self = Self(1);
    pub const TRIMMED_CONNECTIONS: Self = Self(4);
    pub const OFFERS: Self = Self(4);
    pub const PINS: Self = Self(4);
    pub const TUNNELS: Self = Self(4);
    pub const CONNECTIONS: Self = Self(8);
    pub const TLS_CONNECTIONS: Self = Self(12);

    // How full the pool may be.
    /// Past this, a session's calls and a link's subscriptions are held to `ONE_USER`.
    pub const UNRATIONED: Self = Self(8);
    /// Past this, idle connections are closed down to `TRIMMED_CONNECTIONS`.
    pub const UNCROWDED: Self = Self(10);
    pub const SUBSCRIPTIONS: Self = Self(11);
    /// Past this, a new session needs the place of an old one.
    pub const LASTING: Self = Self(12);
    /// Sessions, handshakes and questions.
    pub const WAITING: Self = Self(13);
    /// The rest is left for connections, so that health checks and DELETE get through.
    pub const CALLS: Self = Self(15);
}

// Counts for each session, link or call.
pub const REPLAY_EVENTS: usize = 256;
pub const REPLAY_BYTES: usize = MIB;
pub const QUESTIONS_A_LINK: usize = 256;
pub const SUBSCRIPTIONS_A_LISTEN: usize = 1024;
/// Callers with a `callsPerMinute` who have called within the last minute.
pub const RATED_CALLERS: usize = 2048;
/// Sessions of other processes that have ended in this one, and stay unknown to it.
pub const ENDED_REVIVALS: usize = 1024;
pub const ABANDONED_CALLS: usize = 256;
pub const TASK_TOKENS: usize = 1024;
pub const PARKED_MESSAGES: usize = 32;
pub const INPUT_ROUNDS: u32 = 32;
pub const FAILED_STARTS: u32 = 5;
/// Clients that may be evicted at once for children that have yet to show that they can start.
pub const EVICTIONS_ON_TRUST: u32 = 16;

// Work in one turn of the loop.
pub const READS_A_TURN: usize = 4;
pub const WRITES_A_TURN: usize = 16;
pub const ACCEPTS_A_TURN: usize = 64;
/// More would only wait for a core, while the gateway holds their pipes and every clone has to copy those.
pub const STARTS_A_TURN: usize = 1;
pub const MEASUREMENTS_A_TURN: usize = 8;
/// How many turns a deadline waits for servers' output to be read.
pub const TURNS_OF_READING: u32 = 64;

// Deadlines.
/// Longer than the idle time of common load balancers, so that they close first.
pub const IDLE_CONNECTION: Duration = Duration::from_secs(620);
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
pub const BODY_BYTES_A_SECOND: usize = 16 * KIB;
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
pub const LINGER: Duration = Duration::from_secs(2);
/// How long a peer may hold memory without progress while others wait for it.
pub const STALL: Duration = Duration::from_secs(3);
pub const CLIENT_STALL: Duration = Duration::from_secs(1);
pub const BRIEF_STALL: Duration = Duration::from_millis(250);
/// A reply that comes sooner than this leaves in one write with its head.
pub const HEAD_DELAY: Duration = Duration::from_millis(20);
pub const TRIM_INTERVAL: Duration = Duration::from_millis(20);
pub const RECHECK: Duration = Duration::from_millis(100);
pub const TRIAL_TIMEOUT: Duration = Duration::from_secs(120);
pub const GATHER_QUESTIONS: Duration = Duration::from_millis(5);
/// The most that `--spares auto` keeps for one server.
pub const AUTO_SPARES: usize = 16;
pub const SPARE_REVIEW: Duration = Duration::from_secs(60);
pub const SPARE_DELAY: Duration = Duration::from_millis(50);
pub const MEASUREMENT_AGE: Duration = Duration::from_millis(250);
/// A child younger than this may still be growing to what its like were seen to need.
pub const CHILD_YOUTH: Duration = Duration::from_secs(5);
/// How long a child that is starting may keep others waiting to see what comes of it.
pub const SLOW_START: Duration = Duration::from_secs(15);
/// The longest that the memory of a large reply is kept for the next one.
pub const SPARE_MEMORY_AGE: Duration = Duration::from_secs(1);
pub const REPLAY_AGE: Duration = Duration::from_secs(30);
pub const EVICT_UNATTACHED: Duration = Duration::from_secs(5);
pub const EVICT_STREAMING: Duration = Duration::from_secs(5 * 60);

/// The wait before trying again, doubling from 100 ms to 25.6 s.
pub fn back_off(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.saturating_sub(1).min(8))
}

const _: () = assert!(SMALL_READ_BYTES <= HEAD_BYTES && HEAD_BYTES <= READ_BYTES);
const _: () = assert!(MIN_MEMORY / 12 >= 4 * READ_BYTES, "each pool needs room beside its largest message");
const _: () = assert!(3 * TOOLS_A_PAGE < SPLICE_EDITS, "every tool of a page can be edited");
const _: () = assert!(LOG_LINE_BYTES * 8 <= LOG_QUEUE_BYTES);
