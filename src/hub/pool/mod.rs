//! A link's life, from the need for it to its end. The pool is asked to acquire and to release, and tells of what
//! becomes of a link through events. It holds calls and sessions only as ids.
//!
//! 1. `modes` says what kind of link a client gets, and `acquiring` finds one or opens it.
//! 2. `admitting` starts it when `admission` finds room, and `copies` no rival. `evicting` makes room.
//! 3. `following` takes it through its handshake, which is in `links` with all else that is said on it.
//! 4. `releasing` ends it when its clients have gone, `stopping` has the rules that end it sooner, and `losing` what happens
//!    if it ends by itself.
//!
//! `stocking` opens the links that no client asks for: spares, shared children and trials. `surveys` has those that
//! read lists, and `restarts` remembers who must be told that a server has lost its state.

mod acquiring;
mod admission;
mod admitting;
mod checkups;
mod copies;
mod demand;
mod evicting;
mod following;
mod links;
mod losing;
mod modes;
mod records;
mod releasing;
mod restarts;
mod servers;
mod spares;
mod stocking;
mod stopping;
mod surveys;

#[cfg(test)]
mod tests;

pub use admission::{Candidate, Cost};
pub use links::{Link, Served, ServedCallers, Survey};
pub use modes::{sessions_share, shared_terms};
pub use records::LinkPool;
pub use servers::{Health, SERVER_GONE, Server, Servers};
