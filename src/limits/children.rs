//! Bounds on child processes.

use super::KIB;
use std::time::Duration;

pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The least that a stray gets to act on TERM, however late it is found.
pub const STRAY_GRACE: Duration = Duration::from_millis(20);
/// Exits that follow each other within this time share one search for strays.
pub const SWEEP_PAUSE: Duration = Duration::from_millis(10);
/// A child that ends this soon cannot have filled the memory. It gets no raised OOM score, and no pidfd.
pub const BRIEF_LIFE: Duration = Duration::from_millis(10);
/// While children come and go, this many of their tethers are kept for the next ones.
pub const SPARE_TETHERS: usize = 4;
pub const TERM_DELAY: Duration = Duration::from_millis(500);
pub const PIPE_BYTES: usize = 64 * KIB;
/// A child's stdout holds this much while a message of half that size or more is on its way.
pub const WIDE_PIPE_BYTES: usize = 256 * KIB;
pub const OVERSIZED_LINE: Duration = Duration::from_secs(3);
pub const CHILD_PROBE: Duration = Duration::from_secs(1);
pub const STABLE_CHILD: Duration = Duration::from_secs(10);
/// For a child on which a call has timed out.
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that cancels a call after this long is taken to have timed out.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a child on which only the client has timed out.
pub const PATIENT_PING_TIMEOUT: Duration = Duration::from_secs(120);
/// Callers who have yet to be told of a restart, each counted once for each server.
pub const UNTOLD_CALLERS: usize = 1024;
/// What it costs to remember that for a session.
pub const RESTART_BYTES: usize = 96;
/// Of one server. Any further ones count as changing its state.
pub const READ_ONLY_TOOLS: usize = 1024;
/// A starting child that grows by less between two measurements is making no progress.
pub const NOTABLE_GROWTH: u64 = 256 << 10;

// Launchers.
/// What a launcher has said is asked again after this long, by default.
pub const LESSON_LIFE: Duration = Duration::from_secs(3600);
pub const SHORTEST_LESSON_LIFE: Duration = Duration::from_secs(1);
pub const LESSON_RETRY: Duration = Duration::from_secs(60);
pub const LEARNING_TIMEOUT: Duration = Duration::from_secs(600);
/// After this long, a launcher is also asked without its registry.
pub const REGISTRY_PATIENCE: Duration = Duration::from_secs(10);
/// npm makes three requests in a row before it falls back on what it has.
pub const NPM_HASTE: Duration = Duration::from_secs(3);
pub const LAUNCHER_POLL: Duration = Duration::from_millis(5);
/// Each takes a descriptor.
pub const NOTES_FOR_CALLERS: usize = 32;
/// No admission counts a launcher in the background, so it runs only in a container with this much left.
pub const LEARNING_ROOM: u64 = 256 << 20;

// The watchdog. docs/confinement.md says what these let it miss.
/// A tree is sampled again before it could reach its limit at this many bytes a second.
pub const FASTEST_GROWTH: u64 = 1 << 30;
/// The same for a tree that forks, in processes a second.
pub const FASTEST_FORKING: u64 = 500;
pub const SHORTEST_WATCH: Duration = Duration::from_millis(10);
pub const LONGEST_WATCH: Duration = Duration::from_secs(1);
/// A census is costed in entries of /proc, and a file that it reads counts as this many.
pub const CENSUS_READ_COST: u32 = 12;
pub const CENSUS_SLICE: u32 = 512;
pub const SLICE_PAUSE: Duration = Duration::from_millis(1);
/// The rest after a census, for each unit of its cost, while no tree is heading for its limit.
pub const REST_FOR_COST: Duration = Duration::from_micros(300);
/// The part of a container's limit that is kept free, and the most that this comes to.
pub const RESERVE_DIVISOR: u64 = 10;
pub const LARGEST_RESERVE: u64 = 256 << 20;
/// How long the memory of a killed tree may take to come back.
pub const RELIEF: Duration = Duration::from_millis(200);
/// A cgroup counts threads, and allows this many for each of `--childProcesses`.
pub const THREADS_A_PROCESS: usize = 64;
/// In a larger tree, finding the pages that forks share would hold up the loop.
pub const CLOSER_LOOK_PROCESSES: usize = 32;
