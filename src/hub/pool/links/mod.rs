//! Conversations with servers: the handshake, request ids, the gateway's own requests, and subscriptions.

mod activity;
mod conversation;
mod handshake;
mod knowledge;
mod lease;
mod ledger;
mod link;
mod listing;
mod pinning;
mod reading;
mod registry;
mod served;
mod surveying;
mod watches;
mod watching;
mod writing;

#[cfg(test)]
mod tests;

pub use conversation::BackEnd;
pub use link::{Link, Progress, Waiting};
pub use reading::Survey;
pub use registry::Links;
pub use served::{Served, ServedCallers};
