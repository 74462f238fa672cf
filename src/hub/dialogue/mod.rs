//! All that passes between a client and a server beside calls and their replies: questions, notifications and
//! subscriptions, in either era.

mod announcing;
mod answering;
mod asking;
mod audience;
mod broadcasting;
mod confirming;
mod notifying;
mod parts;
mod questions;
mod subscribing;
mod unanswered;

pub use parts::Dialogue;
pub use questions::Questions;
