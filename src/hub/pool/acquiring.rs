//! Finds the link for a need, or opens one.

use super::modes;
use super::records::LinkPool;
use crate::base::bug::Checked;
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::events::Event;
use crate::hub::facts::{Need, Role};
use crate::hub::ports::{CallId, LinkId, ServerId, SessionId, Variables};
use crate::mcp::for_modern_client::unknown_state;
use crate::mcp::handshake::Hello;
use crate::rpc::fault::Fault;

/// What a server that is started for a need hears from that client.
pub trait HelloSource: FnOnce(&Context, Role, &ServerConfig) -> Result<Hello, Fault> {}
impl<F: FnOnce(&Context, Role, &ServerConfig) -> Result<Hello, Fault>> HelloSource for F {}

impl LinkPool {
    /// The link is held until `release_call`. It may have to wait for its start.
    pub fn acquire(&mut self, cx: &mut Context, need: &Need, hello: impl HelloSource) -> Result<LinkId, Fault> {
        let id = match self.usable_link(cx, need)? {
            Some(id) => id,
            None => self.open_for(cx, need, hello)?,
        };
        let lease = &mut self.links.get_mut(id)?.lease;
        lease.calls += 1;
        match need.attendance {
            _ if lease.role == Role::Request => self.last_request = Some((need.stream, id)),
            Some(attendance) => self.add_session(id, attendance.session)?,
            None => {}
        }
        Ok(id)
    }

    /// For a subscription at the merged endpoint, which holds one link of each server until `release_watcher`.
    pub fn acquire_to_watch(
        &mut self,
        cx: &mut Context,
        call: CallId,
        need: &Need,
        hello: impl HelloSource,
    ) -> Result<LinkId, Fault> {
        if let Some(id) = self.link_among(self.watched(call), need.server) {
            return Ok(id);
        }
        let id = self.acquire(cx, need, hello)?;
        self.watched.get_or_default(call).push(id);
        self.links.get_mut(id)?.greet_soon(cx);
        Ok(id)
    }

    /// A new session hears from a shared child that is running, even before its first call.
    pub fn welcome(&mut self, cx: &Context, session: SessionId, server: ServerId, variables: &Variables) -> Checked {
        let is_shared = variables.is_none() && modes::sessions_share(self.servers.config(server)?, cx.config.output);
        self.shared_link(server, &None).filter(|_| is_shared).map_or(Ok(()), |link| self.add_session(link, session))
    }

    fn add_session(&mut self, id: LinkId, session: SessionId) -> Checked {
        let links = self.by_session.get_or_default(session);
        if !links.contains(&id) {
            links.push(id);
            self.links.get_mut(id)?.lease.sessions.insert(session);
        }
        Ok(())
    }

    fn usable_link(&mut self, cx: &mut Context, need: &Need) -> Checked<Option<LinkId>> {
        let Some(id) = self.lasting_link(cx, need)? else {
            let of_batch = self.last_request.filter(|(stream, _)| *stream == need.stream).map(|(_, link)| link);
            let fits = |&id: &LinkId| {
                self.links.find(id).is_some_and(|it| it.role() == Role::Request && it.server() == need.server)
            };
            let is_for_one_request = self.role_for(cx, need)? == Role::Request;
            return Ok(of_batch.filter(|id| is_for_one_request && fits(id)));
        };
        // A client that probed first, or starts over, gets a child that hears its own `initialize`.
        let link = self.links.get(id)?;
        if need.is_initialize && link.role().is_session() && link.call_count() == 0 {
            return self.stop(cx, id).map(|()| None);
        }
        Ok(Some(id))
    }

    fn open_for(&mut self, cx: &mut Context, need: &Need, hello: impl HelloSource) -> Result<LinkId, Fault> {
        let role = self.role_for(cx, need)?;
        let config = self.servers.config(need.server)?;
        let variables = need.caller.variables_at(config);
        // A child that everyone shares counts for nobody.
        let quota = need.caller.quota().filter(|_| role != Role::Shared || variables.is_some());
        let hello = match role {
            Role::Shared => Hello::Composed(modes::shared_terms(config)),
            // A new child could know nothing of the request's state.
            Role::Request if need.has_server_state && !config.is_remote() => return Err(unknown_state()),
            _ => hello(cx, role, config)?,
        };
        let mut running = self.take_survey_link(cx, need, role, &hello)?;
        if running.is_none() && role != Role::Shared {
            running = self.take_spare(cx, need, role, &hello)?;
        }
        let id = running.map_or_else(|| self.open(cx, need.server, role, variables, Some(hello)), Ok)?;
        self.links.get_mut(id)?.lease.assign(role, need.caller);
        match role {
            Role::Caller => drop(self.stocks.get_or_default(need.server).by_caller.insert(need.caller.clone(), id)),
            Role::Shared => self.stocks.get_or_default(need.server).shared.push(id),
            _ => {}
        }
        if let Some(quota) = quota {
            self.admission.set_quota(id, quota);
        }
        if self.links.get(id)?.is_ready() && role.is_lasting() {
            cx.emit(Event::LinkReady(id));
        }
        Ok(id)
    }

    pub(super) fn open(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        role: Role,
        variables: Variables,
        hello: Option<Hello>,
    ) -> Result<LinkId, Fault> {
        let quota = variables.as_ref().and_then(|own| own.quota());
        let id = self.links.add(cx, server, self.servers.config(server)?.clone(), role, variables, hello)?;
        if let Some(quota) = quota {
            self.admission.set_quota(id, quota);
        }
        self.queue(cx, id)?;
        Ok(id)
    }
}
