//! One validated `Config`. The files here are its plain types. `flags.rs` declares each setting, `settings/` gives the
//! plain ones their fields, and `read/` makes the whole from the command line, the environment and the files.

pub mod access;
pub mod cgroup;
pub mod command;
pub mod confinement;
pub mod fingerprint;
mod flags;
mod holders;
pub mod identity;
pub mod launchers;
pub mod mode;
pub mod model;
pub mod oauth;
pub mod one_off;
mod protections;
pub mod read;
pub mod remote;
pub mod sandbox;
pub mod settings;
pub mod telemetry;
pub mod text_file;
mod units;
