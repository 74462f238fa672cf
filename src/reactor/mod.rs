//! The loop, which is the only code that talks to the system.
//!
//! Three parts own their records, know nothing of the hub or of each other, and tell what has happened as values: the
//! `supervisor` of processes, the HTTP `client`, and the `logins`. The `Reactor` owns clients' connections, and passes
//! values between those parts and the hub. `turn.rs` is the place to start.

// The system.
mod egress;
mod launcher;
pub mod learning;
pub mod linux;
pub mod os;
pub mod sockets;
mod warden;
mod watching;

// What every part uses.
mod duplex;
mod header_commands;
mod ids;
mod io;
#[cfg_attr(not(feature = "tls"), path = "../absent/tls.rs")]
mod tls;

// The parts.
mod callback;
mod client;
mod logins;
mod supervisor;

// The loop's own records.
mod backs;
mod conn;
mod listener;
mod parts;

// The loop's steps.
mod accept;
mod accounts;
mod audit_file;
mod catalog_file;
mod children;
mod conns;
mod exporting;
mod inquiry;
#[cfg(test)]
mod invariants;
mod keys;
mod pin_file;
mod pressure;
mod remotes;
mod scrapes;
mod shutdown;
mod turn;
mod upstreams;

pub use parts::Reactor;
