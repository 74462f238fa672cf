//! Servers files, access control, and what an operator sees.

pub mod servers;

pub mod callers;
mod check;
mod commands;
mod dialects;
mod draining;
mod entries;
mod entry_endpoints;
mod file_protections;
mod groups;
mod header_variables;
mod inheritance;
mod listening;
mod logs;
mod merged;
mod metrics;
mod mistakes;
mod plugins;
mod proxied;
mod readiness;
mod reloading;
mod replicas;
mod secrets;
mod servers_file;
mod sockets;
mod special_files;
pub mod status;
mod supergateway;
#[cfg(feature = "tls")]
mod tls_listener;
mod tokens;
mod tool_filters;
mod traces;
mod truth;
