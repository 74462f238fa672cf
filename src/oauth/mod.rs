//! Logging in to a remote with OAuth.
#![allow(dead_code)]

mod record;
mod store;
