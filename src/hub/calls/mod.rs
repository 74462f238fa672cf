//! A client's request, from its arrival to its one outcome: its translation, its rounds, and parking.
//! This part knows nothing of transports or processes, and holds streams, sessions and links only as ids.

mod call;
mod needs;
mod parking;
mod registry;
mod reply;
mod request;
mod rounds;
mod ruled;
mod ruling;
mod speaker;

#[cfg(test)]
mod tests;

pub use call::{Call, Overdue};
pub use parking::Resumed;
pub use registry::Calls;
pub use reply::Meaning;
pub use request::SessionFacts;
pub use ruled::Consent;
pub use speaker::Speaker;
