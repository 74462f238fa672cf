//! Bounds on the files that configure the gateway.

use super::MIB;

/// Claude Code keeps its history beside its servers, so that file can be large.
pub const FILE_BYTES: usize = 64 * MIB;
/// Defaults within defaults, as in `${A:-${B:-c}}`.
pub const VARIABLE_DEPTH: usize = 16;
#[cfg(feature = "yaml")]
pub const YAML_DEPTH: usize = 64;
#[cfg(feature = "yaml")]
pub const YAML_ALIAS_BYTES: usize = 4 * MIB;
