//! Where fronts and backs meet, with no I/O and no clock.
//!
//! Each folder is a part that owns its records, and imports no other part. `router` passes values between them.

mod admission;
mod caller;
mod calls;
mod catalog;
mod clients;
mod context;
mod facts;
mod history;
mod links;
mod policy;
pub mod ports;
mod questions;
mod router;
mod servers;

pub use clients::{Exchange, Resumption, Transport};
pub use router::{Hub, Machine};
