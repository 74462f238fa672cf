//! Policy: which link serves a call, and what becomes of a link that is no longer needed.

use super::Hub;
use super::link::{Link, LinkState, Owner};
use super::ports::{CallId, LinkId, ServerId, SessionId, Variables};
use crate::base::text::Shared;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::incoming::Incoming;
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::{Fault, INVALID_PARAMS};

impl Hub {
    /// Binds a call to the link that will serve it.
    pub(super) fn lease(&mut self, id: CallId, request: &Incoming) -> Result<(), Fault> {
        let Some(call) = self.calls.get(id) else { return Ok(()) };
        let server = self.servers.get(call.server).ok_or_else(super::intake::server_gone)?;
        let (server_id, stream, variables) = (call.server, call.stream, call.caller.variables.clone());
        let abilities = call.abilities.unwrap_or_default().for_handshake(server.config.policy.declare_roots);
        let terms = Terms { era: call.era, version: call.version, abilities };
        let batch_link = stream.and_then(|stream| self.streams.get(stream)?.link);
        let link = match (
            call.session,
            batch_link.filter(|&it| self.links.get(it).is_some_and(|it| it.owner == Owner::Request)),
        ) {
            (Some(session), _) => self.session_link(session, terms, request.is_initialize())?,
            (None, _) if server.config.policy.shared => self.shared_link(server_id, &variables)?,
            (None, Some(link)) => link,
            // A new child could know nothing of it, and the gateway's own states have been looked up already.
            (None, None)
                if call.era == Era::Modern && request.request_state.is_some() && !server.config.is_remote() =>
            {
                return Err(unknown_state());
            }
            (None, None) => {
                let initialize =
                    request.is_initialize().then(|| Shared::record(request.envelope.text, &self.budget)).flatten();
                let hello = initialize.map_or(Hello::Composed(terms), |initialize| Hello::Adapted(terms, initialize));
                let link = self.exclusive_link(server_id, Owner::Request, variables, hello)?;
                if let Some(stream) = stream.and_then(|stream| self.streams.get_mut(stream)) {
                    stream.link = Some(link);
                }
                link
            }
        };
        if let Some((call, record)) = self.calls.get_mut(id).zip(self.links.get_mut(link)) {
            call.link = Some(link);
            record.call_count += 1;
        }
        Ok(())
    }

    fn session_link(&mut self, id: SessionId, terms: Terms, is_initialize: bool) -> Result<LinkId, Fault> {
        let session = self.sessions.get(id).ok_or_else(super::intake::server_gone)?;
        let (server, variables, initialize) =
            (session.server, session.caller.variables.clone(), session.initialize.clone());
        match session.link.and_then(|link| Some((link, self.links.get(link)?))) {
            // A client that probed first, or starts over, gets a child that hears its own `initialize`.
            Some((link, record)) if is_initialize && record.is_owned() && record.call_count == 0 => {
                self.stop_link(link)
            }
            Some((link, _)) => return Ok(link),
            None if session.is_shared => return self.join_shared_link(id),
            None => {}
        }
        let link = self.exclusive_link(
            server,
            Owner::Session(id),
            variables,
            initialize.map_or(Hello::Composed(terms), Hello::Verbatim),
        )?;
        self.bind_session(id, link);
        Ok(link)
    }

    pub(super) fn join_shared_link(&mut self, id: SessionId) -> Result<LinkId, Fault> {
        let session = self.sessions.get(id).ok_or_else(super::intake::server_gone)?;
        let link = self.shared_link(session.server, &session.caller.variables.clone())?;
        self.bind_session(id, link);
        Ok(link)
    }

    fn bind_session(&mut self, id: SessionId, link: LinkId) {
        if let Some((session, record)) = self.sessions.get_mut(id).zip(self.links.get_mut(link)) {
            session.link = Some(link);
            record.sessions.insert(id);
        }
    }

    pub(super) fn shared_link(&mut self, id: ServerId, variables: &Variables) -> Result<LinkId, Fault> {
        let server = self.servers.get(id).ok_or_else(super::intake::server_gone)?;
        if let Some(&link) =
            server.shared.iter().find(|&&link| self.links.get(link).is_some_and(|link| link.variables == *variables))
        {
            return Ok(link);
        }
        let abilities = Abilities::COMMON.for_handshake(server.config.policy.declare_roots);
        let hello = Hello::Composed(Terms { era: Era::Legacy, version: Version::NEWEST, abilities });
        let link = self.new_link(id, Owner::Shared, variables.clone(), Some(hello))?;
        if let Some(server) = self.servers.get_mut(id) {
            server.shared.push(link);
        }
        Ok(link)
    }

    /// A spare that fits, or else a new link.
    fn exclusive_link(
        &mut self,
        id: ServerId,
        owner: Owner,
        variables: Variables,
        hello: Hello,
    ) -> Result<LinkId, Fault> {
        let server = self.servers.get_mut(id).ok_or_else(super::intake::server_gone)?;
        if variables.is_some() || server.config.policy.spares == 0 {
            return self.new_link(id, owner, variables, Some(hello));
        }
        let wanted = hello.terms().filter(|_| owner == Owner::Request);
        let fits = |spare: &Link| spare.hello.as_ref().is_none_or(|made| wanted.is_some() && made.terms() == wanted);
        let position = server.spares.iter().position(|&spare| self.links.get(spare).is_some_and(fits));
        let spare = position.map(|position| server.spares.remove(position));
        server.spare_terms = wanted.unwrap_or(server.spare_terms);
        // A miss replaces one spare, so clients of two kinds come to have some each.
        let is_full = server.spares.len() >= server.config.policy.spares;
        if let Some(&stale) = server.spares.first().filter(|_| wanted.is_some() && is_full) {
            self.stop_link(stale);
        }
        self.schedule_spares(id);
        let Some((spare, record)) = spare.and_then(|spare| Some((spare, self.links.get_mut(spare)?))) else {
            return self.new_link(id, owner, None, Some(hello));
        };
        record.owner = owner;
        record.hello.get_or_insert(hello);
        Ok(spare)
    }

    /// A call or a session has left the link.
    pub(super) fn release(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        if link.owner == Owner::Request && link.call_count == 0 {
            self.stop_link(id);
        } else if link.is_unused_variant() {
            match link.state {
                LinkState::Idle | LinkState::Ready => self.arm_link(id, self.now + link.config.policy.session_timeout),
                LinkState::Queued | LinkState::Resting | LinkState::Greeting(_) | LinkState::Stopping => {
                    self.stop_link(id)
                }
            }
        }
    }
}

pub(super) fn unknown_state() -> Fault {
    Fault::new(
        400,
        INVALID_PARAMS,
        "requestState is unknown, expired, already used, or from another request or replica",
    )
}
