//! Servers files, access control, and what an operator sees.

mod servers;

mod check;
mod dialects;
mod draining;
mod header_variables;
mod logs;
mod metrics;
mod mistakes;
mod readiness;
mod reloading;
mod replicas;
mod servers_file;
#[cfg(feature = "tls")]
mod tls_listener;
mod tokens;
mod tool_filters;
