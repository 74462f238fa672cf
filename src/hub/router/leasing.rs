//! Binds a call to the link that policy chooses for it.

use super::Hub;
use crate::base::bug::required;
use crate::base::text::Shared;
use crate::hub::calls::unknown_state;
use crate::hub::facts::Role;
use crate::hub::policy::{Choice, Need};
use crate::hub::ports::{CallId, LinkId};
use crate::mcp::handshake::Hello;
use crate::mcp::incoming::Incoming;
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;

impl Hub {
    pub(super) fn lease(&mut self, id: CallId, request: &Incoming) -> Result<LinkId, Fault> {
        let call = self.calls.get(id)?;
        if let Some(link) = call.link() {
            return Ok(link);
        }
        let (server, session, stream) = (call.server(), call.session(), required(call.stream())?);
        let need = Need {
            server,
            config: self.servers.get(server)?.config(),
            output: self.config.output,
            session,
            stream,
            variables: &call.caller().variables,
            is_initialize: request.is_initialize(),
            has_server_state: call.era() == Era::Modern && request.request_state.is_some(),
        };
        let (choice, quota) = (self.leases.choose(&need), call.caller().quota());
        // A child that everyone shares counts for nobody.
        let is_own = !matches!(choice, Choice::Use(_) | Choice::Open(Role::Shared)) || need.variables.is_some();
        let link = match choice {
            Choice::Use(link) => link,
            Choice::Open(Role::Shared) => self.open_shared_link(server, call.caller().variables.clone())?,
            Choice::Open(role) => self.open_link_for(id, request, role)?,
            Choice::Replace(old, role) => {
                self.stop_link(old)?;
                self.open_link_for(id, request, role)?
            }
            Choice::UnknownState => return Err(unknown_state()),
        };
        if let Some(quota) = quota.filter(|_| is_own) {
            self.admission.set_quota(link, quota);
        }
        if let Some(session) = session {
            self.leases.add_session(link, session)?;
        }
        self.leases.add_call(link, stream)?;
        self.calls.get_mut(id)?.bind(link);
        Ok(link)
    }

    /// A spare that fits, or else a new link.
    fn open_link_for(&mut self, id: CallId, request: &Incoming, role: Role) -> Result<LinkId, Fault> {
        let call = self.calls.get(id)?;
        let (server, variables) = (call.server(), call.caller().variables.clone());
        let policy = &self.servers.get(server)?.config().policy;
        let terms = || call.speaker().terms(request, policy.declare_roots);
        let hello = match call.session() {
            Some(session) => match self.clients.session(session)?.profile().initialize() {
                Some(initialize) => Hello::Verbatim(initialize.clone()),
                None => Hello::Composed(terms()),
            },
            None if request.is_initialize() => Hello::Adapted(
                terms(),
                Shared::record(request.envelope.text, &self.budget).ok_or_else(Fault::out_of_memory)?,
            ),
            None => Hello::Composed(terms()),
        };
        let is_at_quota = || call.caller().quota().is_some_and(|quota| !self.admission.is_within(&quota));
        if variables.is_some() || policy.spares == 0 || is_at_quota() {
            return self.open_link(server, role, variables, Some(hello));
        }
        let [spare, stale] = self.leases.take_spare(server, policy.spares, role, hello.terms())?;
        if let Some(stale) = stale {
            self.stop_link(stale)?;
        }
        self.schedule_spares(server)?;
        let Some(spare) = spare else { return self.open_link(server, role, None, Some(hello)) };
        self.admission.insist_on(spare);
        self.links.get_mut(spare)?.offer_hello(hello);
        Ok(spare)
    }
}
