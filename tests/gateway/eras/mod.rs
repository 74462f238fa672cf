//! MCP 2026-07-28, and translation between it and the revisions before it.

pub mod modern;

mod every_pair;
mod headers;
mod legacy_clients;
mod modern_clients;
mod parking;
mod probes;
mod subscriptions;
