//! What this part is lent for one step.

use super::catalog::Catalog;
use crate::base::bug::Checked;
use crate::base::text::{Text, clip};
use crate::hub::calls::Calls;
use crate::hub::context::Context;
use crate::hub::events::Step;
use crate::hub::pool::LinkPool;
use crate::hub::ports::{CallId, ServerId};
use crate::limits::LABEL_BYTES;
use crate::mcp::incoming::Incoming;
use crate::mcp::lists::ListKind;
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use compact_str::CompactString;

pub struct Merged<'a> {
    pub cx: &'a mut Context,
    pub calls: &'a mut Calls,
    pub pool: &'a mut LinkPool,
    pub catalog: &'a mut Catalog,
}

/// A call that asks the catalog, with its request.
#[derive(Clone, Copy)]
pub(super) struct Enquiry<'r> {
    pub id: CallId,
    pub text: &'r Text<'r>,
    pub request: &'r Incoming<'r>,
}

pub(super) fn unknown(kind: ListKind, name: &str) -> Fault {
    Fault::new(200, INVALID_PARAMS, format!("Unknown {}: {}", kind.noun(), clip(name, LABEL_BYTES)))
}

impl Merged<'_> {
    pub(super) fn usable_servers(&self, id: CallId) -> Checked<Vec<ServerId>> {
        let call = self.calls.get(id)?;
        Ok(self.pool.servers.usable_at(call.endpoint(), call.caller()).map(|(server, _)| server).collect())
    }

    /// From here on the call is that server's, like one that came to its own endpoint.
    pub(super) fn redirect(
        &mut self,
        id: CallId,
        server: ServerId,
        own_name: Option<CompactString>,
    ) -> Result<Step, Fault> {
        self.calls.get_mut(id)?.redirect(server, own_name);
        Ok(Step::Inspect)
    }
}
