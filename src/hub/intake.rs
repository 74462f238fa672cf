//! Takes in what clients send.

use super::Hub;
use super::call::{Call, CallState, Client, Outcome};
use super::link::{Owner, Waiting};
use super::ports::{CallId, Carrier, Command, Flow, LinkId, Purpose, Sender, StreamId};
use super::stream::Exchange;
use crate::base::budget::{Charge, Pool};
use crate::base::text::{Shared, Text, clip};
use crate::base::timers::Timer;
use crate::limits::{BATCH_MEMBERS, LABEL_BYTES, Share};
use crate::mcp::abilities::Abilities;
use crate::mcp::for_modern_client;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::level::Level;
use crate::mcp::version::{Era, Version};
use crate::rpc::envelope::{Kind, same_id};
use crate::rpc::fault::Fault;
use crate::rpc::json;

pub(super) const SERVER_GONE: &str = "The server was changed or removed in the configuration";

pub(super) fn server_gone() -> Fault {
    Fault::busy(SERVER_GONE)
}

impl Hub {
    pub(super) fn check_not_draining(&self) -> Result<(), Fault> {
        if self.is_draining { Err(Fault::busy("The gateway is shutting down")) } else { Ok(()) }
    }

    /// Whatever happens, the request gets exactly one outcome on `stream`.
    pub fn handle_request(&mut self, sender: &mut Sender, stream: StreamId, text: &Text, request: &Incoming) {
        log::debug!("Client sent {}", request.envelope.text);
        let request_id = request.envelope.id.unwrap_or_default();
        let outcome = match self.find_parked(request) {
            Some(parked) => self.resume_parked(parked, sender, stream, text, request),
            None => self.new_call(sender, stream, request).map(|id| {
                if let Err(fault) = self.vet(id, request).and_then(|()| self.route(id, text, request)) {
                    self.fail_call(id, &fault);
                }
            }),
        };
        if let Err(fault) = outcome {
            self.reply(
                stream,
                request_id.into(),
                Some((fault.response(Some(request_id), &self.budget, Pool::Reply), fault.status)),
            );
        }
    }

    /// Takes in all of a batch or none of it. There is an exchange if it holds a request.
    pub fn handle_batch(
        &mut self,
        sender: &mut Sender,
        carrier: Carrier,
        text: &Text,
        members: &[&str],
    ) -> Result<Option<Exchange>, Fault> {
        let version = sender
            .version
            .or(sender.session.and_then(|id| self.session_version(id)))
            .or(sender.visitor.map(|it| it.version));
        if version > Some(Version::LAST_WITH_BATCHES) {
            return Err(Fault::invalid_request("MCP has no batches after revision 2025-03-26"));
        }
        let members = members.iter().map(|member| Incoming::scan(member)).collect::<Result<Vec<_>, _>>()?;
        if members.iter().any(|member| member.method == Method::Initialize || member.era() == Era::Modern) {
            return Err(Fault::invalid_request("a batch cannot hold initialize, or a request of revision 2026-07-28"));
        }
        let requests = members.iter().filter(|member| member.envelope.kind == Kind::Request).count();
        let exchange =
            (requests > 0).then(|| self.open_exchange(carrier, sender.session, Some(requests))).transpose()?;
        let mut outcome = Ok(());
        for member in &members {
            match exchange.as_ref().filter(|_| member.envelope.kind == Kind::Request) {
                Some(exchange) => self.handle_request(sender, exchange.stream, text, member),
                None => outcome = outcome.and(self.handle_notice(sender, text, member)),
            }
        }
        if exchange.is_some() { Ok(exchange) } else { outcome.map(|()| None) }
    }

    /// A session's calls outlive their connections, so once the pool is half full it gets only a share of it.
    fn charge_call(&self, sender: &Sender, bytes: usize) -> Result<Charge, Fault> {
        let session =
            sender.session.and_then(|id| self.sessions.get(id)).filter(|_| !self.budget.fits(0, Share::UNRATIONED));
        let calls = session.into_iter().flat_map(|session| &session.calls).filter_map(|&id| self.calls.get(id));
        if calls.map(|call| call.charge.bytes()).sum::<usize>() > self.budget.share(Share::ONE_USER) {
            return Err(Fault::busy("This session has too many calls open (--maxMemory)"));
        }
        self.budget.record(bytes).ok_or_else(Fault::out_of_memory)
    }

    fn new_call(&mut self, sender: &mut Sender, stream_id: StreamId, request: &Incoming) -> Result<CallId, Fault> {
        let (era, request_id) = (request.era(), request.envelope.id.unwrap_or_default());
        let header_bytes: usize =
            sender.param_headers.iter().flatten().map(|(name, value)| name.len() + value.len() + 64).sum();
        let heap_bytes =
            request_id.len() + request.progress_token.map_or(0, str::len) + header_bytes + sender.caller.heap_bytes();
        let charge = self.charge_call(sender, size_of::<Call>() + heap_bytes + 2 * LABEL_BYTES)?;
        let policy = &self.servers.get(sender.server).ok_or_else(server_gone)?.config.policy;
        let id = self.calls.next_id();
        let mut session = sender.session.and_then(|session| self.sessions.get_mut(session));
        if let Some(session) = &mut session {
            (session.era, session.last_call) = (era, self.now);
            session.calls.push(id);
        }
        let asked = || request.param("protocolVersion").and_then(json::string).and_then(|it| Version::parse(&it));
        let (version, abilities, log_level) = match (era, session) {
            (Era::Modern, _) => (
                Version::NEWEST,
                request.capabilities.map(Abilities::declared),
                request.log_level.and_then(Level::from_json),
            ),
            (Era::Legacy, _) if request.method == Method::Initialize => (
                asked().unwrap_or(Version::NEWEST),
                Some(Abilities::declared(request.param("capabilities").unwrap_or_default())),
                None,
            ),
            (Era::Legacy, Some(session)) => (session.version.unwrap_or(Version::NEWEST), session.abilities, None),
            (Era::Legacy, None) => {
                let version = sender.version.or(sender.visitor.map(|visitor| visitor.version));
                (version.unwrap_or(policy.protocol_version), sender.visitor.map(|visitor| visitor.abilities), None)
            }
        };
        if let Some(stream) = self.streams.get_mut(stream_id).filter(|stream| stream.is_exchange()) {
            stream.calls.push(id);
        }
        let visitor = sender.visitor.map(|visitor| Client::Visitor(visitor.nonce));
        let tool = request.subject().filter(|_| request.method == Method::CallTool);
        Ok(self.calls.insert(Call {
            server: sender.server,
            stream: Some(stream_id),
            session: sender.session,
            link: None,
            client: sender.session.map(Client::Session).or(visitor).unwrap_or(Client::Anonymous(stream_id)),
            caller: sender.caller.clone(),
            id: request_id.into(),
            progress_token: request.progress_token.map(Into::into),
            method: request.method,
            method_label: clip(&request.envelope.method, LABEL_BYTES).into(),
            tool_label: clip(tool.as_deref().unwrap_or_default(), LABEL_BYTES).into(),
            era,
            version,
            abilities,
            log_level,
            param_headers: sender.param_headers.take(),
            state: CallState::Held,
            upstream: None,
            request: None,
            was_retried: false,
            is_task: request.task.is_some(),
            digest: 0,
            progress: f64::NEG_INFINITY,
            questions: Vec::new(),
            detour: None,
            started: self.now,
            last_progress: self.now,
            timer: Timer::default(),
            charge,
        }))
    }

    /// Everything that can be refused before a child is started for it.
    fn vet(&mut self, id: CallId, request: &Incoming) -> Result<(), Fault> {
        self.check_not_draining()?;
        let Some((call, server)) = self.calls.get(id).and_then(|call| Some((call, self.servers.get(call.server)?)))
        else {
            return Ok(());
        };
        if call.era == Era::Modern {
            request.check_modern()?;
            for_modern_client::check_input_responses(request)?;
        }
        server.config.policy.tools.check(request)?;
        let session = call.session.and_then(|session| self.sessions.get_mut(session));
        // Tasks would die with a one-request child, and be visible to the other clients of a shared one.
        if request.method == Method::Tasks && session.as_ref().is_none_or(|session| session.is_shared) {
            return Err(Fault::method_not_found(404, &request.envelope.method));
        }
        if let Some(session) = session.filter(|_| request.is_initialize()) {
            session.initialize =
                Some(Shared::record(request.envelope.text, &self.budget).ok_or_else(Fault::out_of_memory)?);
            (session.abilities, session.identity) = (call.abilities, None);
        }
        Ok(())
    }

    /// Takes in a notification, or the answer to a question.
    pub fn handle_notice(&mut self, sender: &Sender, text: &Text, notice: &Incoming) -> Result<(), Fault> {
        log::debug!("Client sent {}", notice.envelope.text);
        if notice.envelope.kind == Kind::Response {
            self.handle_answer(sender, text, &notice.envelope);
            return Ok(());
        }
        let server = self.servers.get(sender.server).ok_or_else(server_gone)?;
        server.config.policy.tools.check(notice).map_err(|fault| Fault { status: 400, ..fault })?;
        let is_for_caller =
            |link: &LinkId| self.links.get(*link).is_some_and(|link| link.variables == sender.caller.variables);
        let link = match sender.session {
            Some(session) => self.sessions.get(session).and_then(|session| session.link),
            None => server.shared.iter().copied().find(is_for_caller),
        };
        match &*notice.envelope.method {
            "notifications/cancelled" => self.handle_cancel(sender, text, notice),
            "notifications/progress" if self.handle_question_progress(sender, text, notice) => {}
            _ => return link.map_or(Ok(()), |link| self.forward_notice(link, text, notice)),
        }
        Ok(())
    }

    pub(super) fn forward_notice(&mut self, id: LinkId, text: &Text, notice: &Incoming) -> Result<(), Fault> {
        let Some(link) = self.links.get_mut(id) else { return Ok(()) };
        if !link.is_ready() || link.flow != Flow::Clear {
            super::dispatch::check_intake(link, &self.budget, notice.envelope.text.len())?;
        }
        if !link.is_ready() {
            if link.waiting.iter().filter(|waiting| matches!(waiting, Waiting::Notice(_))).count() >= BATCH_MEMBERS {
                return Err(Fault::busy("The server has not finished starting"));
            }
            link.waiting.push_back(Waiting::Notice(text.keep(notice.envelope.text, &self.budget, Pool::Request)));
            return Ok(());
        }
        let is_own_conversation =
            link.era() == Era::Legacy && matches!(link.hello, Some(crate::mcp::handshake::Hello::Verbatim(_)));
        let purpose = match &*notice.envelope.method {
            // The server has no handshake with this client, and none of its tokens.
            "notifications/initialized" | "notifications/roots/list_changed" | "notifications/progress"
                if !is_own_conversation =>
            {
                return Ok(());
            }
            method
                if link.owner == Owner::Shared
                    && (notice.method != Method::Other || method.starts_with("notifications/tasks/")) =>
            {
                return Ok(());
            }
            "notifications/initialized" => Purpose::Initialized,
            _ => Purpose::Notice,
        };
        let post = link.post(purpose, "");
        let message = self.splice.finish(text, notice.envelope.text, &self.budget, Pool::Request);
        self.command(id, Command::Send(message, post));
        Ok(())
    }

    fn handle_cancel(&mut self, sender: &Sender, text: &Text, cancel: &Incoming) {
        let Some(request_id) = cancel.param("requestId") else { return };
        let is_meant =
            |call: &Call| same_id(&call.id, request_id) && call.method != Method::Initialize && call.stream.is_some();
        let meant: Vec<CallId> = match (sender.session.and_then(|id| self.sessions.get(id)), sender.visitor) {
            (Some(session), _) => {
                session.calls.iter().copied().filter(|&id| self.calls.get(id).is_some_and(is_meant)).collect()
            }
            (None, Some(visitor)) => self.calls.ids_where(|call| {
                call.client == Client::Visitor(visitor.nonce)
                    && call.server == sender.server
                    && call.caller == sender.caller
                    && is_meant(call)
            }),
            // Without a session or a nonce it could be anyone's.
            (None, None) => return,
        };
        let [id] = meant[..] else { return };
        // The client's own words go to the server, in place of the bare cancel that teardown would send.
        if let Some((call, link_id)) = self.calls.get(id).and_then(|call| Some((call, call.link?)))
            && let Some((upstream, link)) = call.upstream.zip(self.links.get(link_id))
            && (link.era() == Era::Legacy || !link.config.is_remote())
        {
            let is_remote = link.config.is_remote();
            self.splice.replace_with_number(request_id, upstream);
            let message = self.splice.finish(text, cancel.envelope.text, &self.budget, Pool::Request);
            self.tell(link_id, message);
            self.abandon_upstream(id);
            if is_remote {
                self.command(link_id, Command::Abandon);
            }
        }
        self.end_call(id, None, Outcome::Cancelled);
    }
}
