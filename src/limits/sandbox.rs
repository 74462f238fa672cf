//! Bounds on what the gateway does for sandboxed children.

use super::KIB;
use std::time::Duration;

/// Of a path that a server's stderr says was refused.
pub const REFUSED_PATH_BYTES: usize = 256;
pub const REFUSED_HOST_BYTES: usize = 280;
/// How many system calls of one tree are answered in a turn.
pub const RULINGS_A_TURN: usize = 16;
/// The threads of one tree that may wait for a connection that the gateway is making.
pub const WAITING_CONNECTS: usize = 64;
/// How far up from the recipient of a signal its sender's tree is looked for.
pub const SIGNAL_ANCESTORS: usize = 64;

// The proxy.
pub const TUNNELS_A_TREE: usize = 256;
/// Each takes two descriptors, and all together at most a quarter of those that the gateway may have.
pub const TUNNELS: usize = 4096;
/// Beside its record. A tunnel's data waits in the kernel.
pub const TUNNEL_BYTES: usize = 2 * KIB;
/// What the kernel may take in for a tunnel from the host, and from the child. It doubles these for its own records.
pub const TUNNEL_HOST_WINDOW: usize = 192 * KIB;
pub const TUNNEL_CHILD_WINDOW: usize = 64 * KIB;
/// How long a tunnel that one side has closed may be silent.
pub const HALF_CLOSED_TUNNEL: Duration = Duration::from_secs(60);
/// Of DNS.
pub const QUERY_BYTES: usize = KIB;
/// Each is a process.
pub const TUNNEL_LOOKUPS: usize = 16;
pub const TUNNEL_LOOKUPS_A_TREE: usize = 4;
/// The answers that are kept.
pub const TUNNEL_NAMES: usize = 256;
/// The names for which one tree has a stand-in address. The one that was asked for longest ago gives way.
pub const STAND_INS: usize = 256;

// Caches.
/// A cache that may have no entry any more is removed when it has not been used for this long.
pub const UNUSED_CACHE: Duration = Duration::from_secs(30 * 24 * 3600);
