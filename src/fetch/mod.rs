//! The HTTP client, for remote servers and for requests that the gateway makes for itself. It does no I/O:
//! the reactor gives each `Exchange` a connection on its request's route, and tells its owner what came back.

pub mod challenge;
pub mod cookies;
pub mod exchange;
pub mod fetched;
pub mod names;
pub mod request;
pub mod response;
