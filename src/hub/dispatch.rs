//! Takes a call to its server, or answers it here where the server's era or its sharing demands that.

use super::Hub;
use super::call::CallState;
use super::link::{Link, Owner, Waiting};
use super::ports::{CallId, Command, Flow, LinkId, Order, Purpose};
use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::limits::{HEAD_BYTES, READ_BYTES};
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::hide_tasks;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::level::Level;
use crate::mcp::names::{SessionName, Visitor};
use crate::mcp::version::{Era, Version};
use crate::mcp::{for_legacy_client, for_modern_client, headers};
use crate::rpc::fault::Fault;
use crate::rpc::json;
use std::fmt::Write;

/// Whether a message that cannot be written at once may wait for this link.
pub(super) fn check_intake(link: &Link, budget: &Budget, bytes: usize) -> Result<(), Fault> {
    // Like a client, a child may be at most the largest message behind.
    let is_too_far_behind =
        matches!(link.flow, Flow::Behind(backlog) if backlog + bytes > budget.max_message() + READ_BYTES);
    if link.flow == Flow::Stalled || is_too_far_behind {
        return Err(Fault::busy("The server is not reading its input, and no more is kept for it (--maxMemory)"));
    }
    // A large one has been paid for already, and small ones must not take the room that answers need.
    if bytes <= READ_BYTES && budget.is_tight(Pool::Request) { Err(Fault::out_of_memory()) } else { Ok(()) }
}

impl Hub {
    pub(super) fn route(&mut self, id: CallId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        let Some(call) = self.calls.get_mut(id) else { return Ok(()) };
        if call.session.and_then(|session| self.sessions.get(session)).is_some_and(|session| !session.is_admitted) {
            call.request = Some(text.keep(request.envelope.text, &self.budget, Pool::Request));
            return if self.budget.is_tight(Pool::Request) { Err(Fault::out_of_memory()) } else { Ok(()) };
        }
        if call.link.is_none() {
            self.lease(id, request)?;
        }
        let Some(call) = self.calls.get_mut(id) else { return Ok(()) };
        let Some((link_id, link)) = call.link.and_then(|link| Some((link, self.links.get_mut(link)?))) else {
            return Ok(());
        };
        let has_headers = call.param_headers.is_some() || (link.config.is_remote() && link.era() == Era::Modern);
        let needs_schemas = call.method == Method::CallTool
            && has_headers
            && !link.has_listed_tools
            && self.servers.get(link.server).is_some_and(|server| server.rules_for(link).is_none());
        let must_wait = !link.is_ready() || needs_schemas;
        if call.request.is_none() && (must_wait || link.flow != Flow::Clear || link.config.is_remote()) {
            check_intake(link, &self.budget, request.envelope.text.len())?;
        }
        if !must_wait {
            return self.dispatch(id, link_id, text, request);
        }
        call.request.get_or_insert_with(|| text.keep(request.envelope.text, &self.budget, Pool::Request));
        call.state = CallState::Held;
        link.waiting.push_back(Waiting::Call(id));
        let is_ready = link.is_ready();
        let is_accepted = link.has_back() && call.era == Era::Legacy && call.method != Method::Initialize;
        let stream = call.stream.filter(|_| is_accepted);
        self.order_stream(stream, Order::Accepted);
        self.arm_call(id);
        if is_ready {
            self.list_tools(link_id)
        } else {
            self.greet(link_id)
        }
        Ok(())
    }

    /// Runs `step` on the request that a call has kept, and fails the call if that does.
    pub(super) fn with_request(
        &mut self,
        id: CallId,
        step: impl FnOnce(&mut Self, &Text, &Incoming) -> Result<(), Fault>,
    ) {
        let Some(text) = self.calls.get(id).and_then(|call| call.request.clone()).map(Text::Shared) else { return };
        if let Err(fault) = Incoming::scan(&text).and_then(|request| step(self, &text, &request)) {
            self.fail_call(id, &fault);
        }
    }

    pub(super) fn route_held(&mut self, id: CallId) {
        self.with_request(id, |hub, text, request| hub.route(id, text, request));
    }

    pub(super) fn flush_waiting(&mut self, id: LinkId) {
        for waiting in self.links.get_mut(id).map(|link| std::mem::take(&mut link.waiting)).unwrap_or_default() {
            match waiting {
                Waiting::Call(call) => self.route_held(call),
                Waiting::Notice(text) => {
                    let text = Text::Shared(text);
                    Incoming::scan(&text).and_then(|notice| self.forward_notice(id, &text, &notice)).ok();
                }
            }
        }
    }

    fn dispatch(&mut self, id: CallId, link_id: LinkId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return Ok(()) };
        match (call.method, call.era, link.era()) {
            (Method::Initialize, ..) => self.answer_initialize(id, link_id),
            (Method::Discover, Era::Modern, Era::Legacy) => {
                let Some(intro) = link.intro.clone() else { return Ok(()) };
                self.succeed(id, |hub, message| {
                    for_modern_client::push_discover_result(message, &mut hub.splice, &intro)
                });
            }
            (Method::Ping, Era::Legacy, Era::Modern) => self.succeed_empty(id),
            (Method::SetLevel, ..) => return self.set_level(id, link_id, text, request),
            (Method::Subscribe, ..) => return self.subscribe(id, link_id, text, request),
            (Method::Unsubscribe, ..) => return self.unsubscribe(id, link_id, text, request),
            (Method::Listen, Era::Modern, _) => return self.listen(id, link_id, text, request),
            (Method::Tasks | Method::Listen | Method::Discover, client, server) if client != server => {
                return Err(Fault::method_not_found(404, &request.envelope.method));
            }
            (_, Era::Modern, Era::Legacy) if request.request_state.is_some() => {
                return Err(super::pool::unknown_state());
            }
            _ => return self.send_upstream(id, text, request, None),
        }
        Ok(())
    }

    fn answer_initialize(&mut self, id: CallId, link_id: LinkId) {
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return };
        let Some(intro) = link.intro.clone() else { return };
        let (asked, stream, is_owner, abilities) =
            (call.version, call.stream, link.is_owned(), call.abilities.unwrap_or_default());
        let chosen = Version::parse(intro.version()).unwrap_or(Version::NEWEST);
        let version = if (is_owner && intro.era == Era::Legacy) || chosen < asked { chosen } else { asked };
        let name = match call.session.and_then(|session| self.sessions.get_mut(session)) {
            Some(session) => {
                session.version = Some(version);
                Some(SessionName::Stored(session.secret))
            }
            // Only a client that can be asked needs an id, for its capabilities to reach the next child.
            None => (abilities != Abilities::NONE)
                .then(|| SessionName::Visitor(Visitor { version, abilities, nonce: (self.random)() })),
        };
        if call.session.is_some() {
            self.listen_to_lists(link_id);
        }
        if let Some(name) = name {
            self.order_stream(stream, Order::Identify(name));
        }
        self.succeed(id, |hub, message| intro.push_initialize_result(message, &mut hub.splice, Some(asked), is_owner));
    }

    fn set_level(&mut self, id: CallId, link_id: LinkId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return Ok(()) };
        let level = request.param("level").and_then(Level::from_json);
        if let Some(session) = call.session.and_then(|session| self.sessions.get_mut(session)) {
            session.log_level = level.or(session.log_level);
        }
        if link.era() == Era::Legacy && link.owner != Owner::Shared {
            return self.send_upstream(id, text, request, None);
        }
        level.ok_or_else(|| Fault { status: 200, ..Fault::invalid_params("params.level is not a known level") })?;
        self.make_verbose(link_id);
        self.succeed_empty(id);
        Ok(())
    }

    /// A legacy server has one level for everyone, so it is set to send all, and each client's is applied here.
    pub(super) fn make_verbose(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id).filter(|link| !link.is_verbose && link.era() == Era::Legacy) else {
            return;
        };
        link.is_verbose = true;
        if link.intro.as_ref().is_some_and(|intro| json::get(intro.capabilities(), "logging").is_some()) {
            self.request_level(id, Level::DEBUG);
        }
    }

    pub(super) fn request_level(&mut self, id: LinkId, level: Level) {
        self.run_errand(id, None, "logging/setLevel", &format!(r#""level":"{}""#, level.as_str()));
    }

    /// Sends the request under a new id. `retry` is the members that a later round adds to its parameters.
    pub(super) fn send_upstream(
        &mut self,
        id: CallId,
        text: &Text,
        request: &Incoming,
        retry: Option<Message>,
    ) -> Result<(), Fault> {
        let Some((call, link_id)) = self.calls.get(id).and_then(|call| Some((call, call.link?))) else { return Ok(()) };
        let Some((link, server)) = self.links.get(link_id).zip(self.servers.get(call.server)) else { return Ok(()) };
        let (eras, is_remote) = ((call.era, link.era()), link.config.is_remote());
        if let Some((rules, given)) =
            server.rules_for(link).zip(call.param_headers.as_ref()).filter(|_| call.method == Method::CallTool)
        {
            rules.check(&request.subject().unwrap_or_default(), request.arguments.unwrap_or_default(), given)?;
        }
        let mirrored =
            if is_remote && eras.1 == Era::Modern { self.mirrored_headers(link, request)? } else { String::new() };
        let is_told_of_changes =
            !server.listeners.is_empty() || (eras.0 == Era::Legacy && !is_remote && self.can_stream(call.stream));
        let wants_logs = call.log_level.is_some();
        if is_told_of_changes && !call.method.is_listing() && call.method != Method::Listen {
            self.listen_to_lists(link_id);
        }
        if wants_logs {
            self.make_verbose(link_id);
        }
        self.edit_for_server(id, link_id, request, retry)?;
        let Some((call, link)) = self.calls.get_mut(id).zip(self.links.get_mut(link_id)) else { return Ok(()) };
        let upstream = link.next_id();
        [request.envelope.id, request.progress_token]
            .into_iter()
            .flatten()
            .for_each(|old| self.splice.replace_with_number(old, upstream));
        let message = self.splice.finish(text, request.envelope.text, &self.budget, Pool::Request);
        let may_go_again = is_remote
            || call.method == Method::Subscribe
            || (eras == (Era::Legacy, Era::Modern) && call.method.may_need_input());
        let kept = call.request.take().filter(|_| may_go_again);
        call.request =
            kept.or_else(|| may_go_again.then(|| text.keep(request.envelope.text, &self.budget, Pool::Request)));
        if call.era == Era::Modern
            && call.method.may_need_input()
            && (eras.1 == Era::Legacy || link.owner == Owner::Request)
        {
            call.digest = for_modern_client::digest(request, &self.digest_key);
        }
        (call.upstream, call.last_progress, link.has_served) = (Some(upstream), self.now, true);
        call.state = if call.is_listening() { call.state } else { CallState::Sent };
        link.sent.push_back((upstream, id));
        let (stream, post) = (call.stream, link.post(Purpose::Request(upstream), &mirrored));
        self.command(link_id, Command::Send(message, post));
        self.order_stream(stream, Order::Accepted);
        self.arm_call(id);
        Ok(())
    }

    fn edit_for_server(
        &mut self,
        id: CallId,
        link_id: LinkId,
        request: &Incoming,
        retry: Option<Message>,
    ) -> Result<(), Fault> {
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return Ok(()) };
        let (splice, params) = (&mut self.splice, request.envelope.params.unwrap_or_default());
        match (call.era, link.era()) {
            (Era::Legacy, Era::Legacy) if request.task.is_some() && !link.is_owned() => {
                splice.remove(params, &["task"]);
            }
            (Era::Legacy, Era::Legacy) => {}
            (Era::Modern, Era::Legacy) => for_modern_client::edit_request(splice, request),
            (Era::Modern, Era::Modern) => {
                if let Some(capabilities) = request.capabilities.filter(|it| !link.is_owned() && it.contains("tasks")) {
                    hide_tasks(splice, capabilities, &[]);
                }
                if let Some(retry) = retry {
                    let mut tail = splice.remove(params, &["requestState"]);
                    if retry.len() > 0 {
                        splice.append_message(&mut tail, retry);
                    }
                }
            }
            (Era::Legacy, Era::Modern) => {
                let declares_roots = link.is_owned() || link.config.policy.declare_roots;
                let session = call.session.and_then(|session| self.sessions.get_mut(session));
                // A stateless client's level cannot be recalled, and legacy servers log unasked.
                let level = session.as_ref().map_or(Some(Level::INFO), |session| session.log_level);
                match session.and_then(|session| Some((session.initialize.as_ref()?, &mut session.identity))) {
                    Some((initialize, identity)) => {
                        if identity.is_none() {
                            let made =
                                for_legacy_client::session_identity(initialize, declares_roots, splice, &self.budget);
                            *identity = Shared::record(&made, &self.budget);
                        }
                        for_legacy_client::edit_request(
                            splice,
                            request,
                            identity.as_ref().ok_or_else(Fault::out_of_memory)?,
                            level,
                            retry,
                        );
                    }
                    None => {
                        let identity = for_legacy_client::stateless_identity(
                            call.abilities.unwrap_or_default().for_handshake(declares_roots),
                        );
                        for_legacy_client::edit_request(splice, request, &identity, level, retry);
                    }
                }
            }
        }
        Ok(())
    }

    /// The header lines in which a request to a modern remote repeats its body.
    fn mirrored_headers(&self, link: &Link, request: &Incoming) -> Result<String, Fault> {
        let subject = request.subject().filter(|_| request.method.may_need_input());
        let rules = self
            .servers
            .get(link.server)
            .and_then(|server| server.rules_for(link))
            .filter(|_| request.method == Method::CallTool);
        let params = rules.into_iter().flat_map(|rules| {
            rules.mirror(subject.as_deref().unwrap_or_default(), request.arguments.unwrap_or_default())
        });
        let standard = [("Method", Some(request.envelope.method.clone())), ("Name", subject.clone())];
        let standard = standard.into_iter().filter_map(|(name, value)| Some(("", name, value?)));
        let mut lines = String::new();
        for (prefix, name, value) in standard.chain(params.map(|(name, value)| ("Param-", name, value))) {
            if lines.len() + value.len() > HEAD_BYTES {
                return Err(Fault::invalid_params(format!("The value for the header Mcp-{prefix}{name} is too long")));
            }
            write!(lines, "Mcp-{prefix}{name}: {}\r\n", headers::encode(&value)).ok();
        }
        Ok(lines)
    }
}
