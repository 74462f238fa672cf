//! MCP itself, as pure functions on text. Legacy means up to 2025-11-25, and modern means 2026-07-28.

pub mod abilities;
pub mod compact;
pub mod extras;
pub mod for_legacy_client;
pub mod for_modern_client;
pub mod handshake;
pub mod header_rules;
pub mod headers;
pub mod incoming;
pub mod level;
pub mod links;
pub mod listen;
pub mod lists;
pub mod lookalikes;
pub mod marks;
pub mod merged;
pub mod merged_names;
pub mod names;
mod patterns;
pub mod pins;
pub mod read_only;
pub mod repairs;
pub mod rules;
pub mod schemas;
pub mod tasks;
mod tool_filter;
pub mod tools;
pub mod version;

/// Keys of `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// Error codes.
pub mod code {
    pub const SESSION_NOT_FOUND: i32 = -32001;
    pub const LEGACY_RESOURCE_NOT_FOUND: i32 = -32002;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const MISSING_CAPABILITY: i32 = -32021;
    pub const UNSUPPORTED_VERSION: i32 = -32022;
    pub const LEGACY_URL_ELICITATION: i32 = -32042;
}
