//! Black-box tests of the real binary, one module a behaviour.

mod support;

mod admission;
mod batches;
mod child_output;
mod client_habits;
mod command_line;
mod confinement;
mod deadlines;
mod eras;
mod every_front;
mod http_framing;
mod large_messages;
mod leaks;
#[cfg(feature = "oauth")]
mod logins;
mod memory;
mod nothing_lost;
mod operations;
mod per_caller;
mod process_trees;
mod questions;
mod remotes;
mod resumption;
mod routes;
mod sessions;
mod shared_child;
mod shutdown;
mod spares;
mod sse_front;
mod stateless;
mod streamable_replies;
mod tool_rules;
mod websocket_front;
mod without_pidfds;
