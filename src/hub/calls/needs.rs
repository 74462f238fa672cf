//! What a call needs of a link, and what a server that is started for it hears.

use super::call::Call;
use crate::base::text::Shared;
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::facts::{Attendance, Need, Role};
use crate::hub::ports::ServerId;
use crate::json;
use crate::mcp::extras::Extras;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::incoming::{Incoming, Method};
use crate::rpc::fault::Fault;

impl Call {
    pub fn need(&self, server: ServerId, request: &Incoming) -> Need<'_> {
        // A subscription is worth nothing unless its child stays.
        let is_only_for_merging = self.is_merged() && self.method != Method::Subscribe && !self.is_on_channel;
        let attendance = |session| Attendance { session, is_only_for_merging, is_channel: self.is_on_channel };
        Need {
            server,
            caller: self.caller(),
            attendance: self.session().map(attendance),
            stream: self.reply_to.stream,
            is_initialize: request.is_initialize(),
            has_server_state: request.retry_state().is_some(),
        }
    }

    /// What a server that is not shared hears from this call's client.
    pub fn hello(&self, request: &Incoming, role: Role, server: &ServerConfig) -> Hello {
        let terms = || self.speaker.terms(request, server.policy.declare_roots);
        let Some(initialize) = &self.initialize else { return Hello::Composed(terms()) };
        if role.is_session() {
            return Hello::Verbatim(initialize.clone());
        }
        let capabilities = json::at_path(initialize, &["params", "capabilities"]).unwrap_or_default();
        let terms = Terms { extras: Extras::declared(capabilities), ..terms() };
        if role == Role::Caller { Hello::Adapted(terms, initialize.clone()) } else { Hello::Composed(terms) }
    }

    /// The same for a server that will get the call, and so hears an `initialize` in the client's own words.
    pub fn opening_hello(
        &self,
        cx: &Context,
        request: &Incoming,
        role: Role,
        server: &ServerConfig,
    ) -> Result<Hello, Fault> {
        Ok(match self.hello(request, role, server) {
            Hello::Composed(terms) if request.is_initialize() => Hello::Adapted(
                terms,
                Shared::record(request.envelope.text, &cx.budget).ok_or_else(Fault::out_of_memory)?,
            ),
            hello => hello,
        })
    }
}
