//! What the operator sees: the log of calls, traces, the status and the metrics. It changes no other part.

mod history;
mod metrics;
mod noting;
mod overview;
mod status;

pub use noting::Reporter;
pub use overview::Overview;
pub use status::Machine;
