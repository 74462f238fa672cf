//! JSON-RPC without parsing into values: messages are scanned for slices, and edited by splicing.

pub mod envelope;
pub mod fault;
pub mod json;
pub mod splice;
pub mod writer;
