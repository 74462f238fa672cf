//! What one conversation has found out about a server, for the next.

use super::handshake::Eras;
use crate::hub::ports::Variables;
use crate::mcp::schemas::KnownSchemas;

#[derive(Default)]
pub(super) struct Knowledge {
    pub eras: Eras,
    /// With the variables of the child that listed them.
    pub schemas: Option<(Variables, KnownSchemas)>,
}
