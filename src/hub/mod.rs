//! Where fronts and backs meet, with no I/O and no clock. docs/architecture.md describes its parts.

// What all parts share.
mod auditing;
mod caller;
mod context;
mod events;
mod facts;
mod holds;
pub mod ports;

// The parts that own the records. None of them knows another.
mod calls;
mod clients;
mod pool;

// The parts that work on those records. They tell each other what has happened through `events`.
mod dialogue;
mod merged;
mod origins;
mod pipeline;
mod report;
mod sessions;

mod inputs;
#[cfg(test)]
pub mod invariants;

pub use clients::{Exchange, Resumption, Transport};
pub use inputs::Hub;
pub use report::Machine;
