//! The HTTP client, for remote servers and for requests that the gateway makes for itself.

pub mod response;
