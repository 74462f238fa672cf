//! MCP 2026-07-28, and translation between it and the revisions before it.
