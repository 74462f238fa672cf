//! Containers and accounting that know nothing about any protocol.

pub mod arena;
pub mod budget;
pub mod buffer;
pub mod bug;
pub mod gathered;
pub mod inbox;
pub mod logging;
pub mod masking;
pub mod message;
pub mod metrics;
pub mod outbox;
mod separators;
mod shelves;
mod spare;
pub mod table;
pub mod text;
pub mod timers;
pub mod validation;

/// A moment, as the time since the gateway started.
pub type Time = std::time::Duration;

pub fn earliest(left: Option<Time>, right: Option<Time>) -> Option<Time> {
    match (left, right) {
        (Some(left), Some(right)) => Some(left.min(right)),
        _ => left.or(right),
    }
}
