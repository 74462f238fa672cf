//! Containers and accounting that know nothing about any protocol.

pub mod arena;
pub mod budget;
pub mod buffer;
pub mod inbox;
pub mod logging;
pub mod message;
pub mod metrics;
pub mod outbox;
pub mod text;
pub mod timers;

/// A moment, as the time since the gateway started.
pub type Time = std::time::Duration;
