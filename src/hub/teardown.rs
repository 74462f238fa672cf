//! The one way in which each record ends. A record leaves its arena first, so whatever its end sets off
//! finds it gone, and ending it twice does nothing.

use super::call::{Call, CallState, Outcome};
use super::link::{Abandoned, LinkState, Owner, Waiting};
use super::ports::{Action, CallId, Command, Ending, LinkId, Order, ServerId, SessionId};
use super::session::Transport;
use super::subscriptions::Subscriber;
use super::{Hub, forget};
use crate::base::message::Message;
use crate::config::model::Output;
use crate::limits;
use crate::mcp::incoming::Method;
use crate::rpc::fault::Fault;

fn process_failed(cause: &str) -> Fault {
    Fault::failed(format!("MCP server process failed: {cause}"))
}

impl Hub {
    /// Stops expecting the server's reply. Returns the id that it was expected under.
    pub(super) fn abandon_upstream(&mut self, id: CallId) -> Option<(LinkId, u64)> {
        let call = self.calls.get_mut(id)?;
        let (link_id, upstream) = call.link.zip(call.upstream.take())?;
        let link = self.links.get_mut(link_id)?;
        link.take_call(upstream);
        if link.owner == Owner::Shared && link.is_ready() && !matches!(call.method, Method::Listen | Method::Subscribe)
        {
            link.abandoned.retain(|abandoned| abandoned.until > self.now);
            if link.abandoned.len() == limits::ABANDONED_CALLS {
                link.abandoned.pop_front();
                link.abandoned[0].client = None;
            }
            let until = self.now + link.config.policy.question_timeout;
            link.abandoned.push_back(Abandoned { upstream, client: Some(call.client), until });
        }
        Some((link_id, upstream))
    }

    pub(super) fn end_call(&mut self, id: CallId, reply: Option<(Message, u16)>, outcome: Outcome) {
        if matches!(outcome, Outcome::Ok | Outcome::Error | Outcome::Cancelled) {
            self.bequeath_questions(id);
        }
        while let Some(&question) = self.calls.get(id).and_then(|call| call.questions.last()) {
            self.fail_question(question, &Fault::failed("The call has ended"));
        }
        if let Some((link, upstream)) = self.abandon_upstream(id) {
            self.cancel_upstream(link, upstream);
        }
        let Some(mut call) = self.calls.remove(id) else { return };
        self.timers.clear(&mut call.timer);
        self.unlink_call(id, &call);
        self.record_outcome(&call, outcome);
        if let Some(stream) = call.stream {
            self.reply(stream, call.id, reply);
        }
        if let Some(link) = call.link {
            self.release(link);
        }
        let Some((session_id, session)) = call.session.and_then(|id| Some((id, self.sessions.get_mut(id)?))) else {
            return;
        };
        if call.method == Method::Initialize && outcome != Outcome::Ok && session.version.is_none() {
            session.initialize = None;
            if session.transport == Transport::Streamable {
                self.end_session(session_id, &Fault::failed("The session's initialize failed"));
            }
        }
    }

    fn unlink_call(&mut self, id: CallId, call: &Call) {
        if let Some(stream) = call.stream.and_then(|stream| self.streams.get_mut(stream)) {
            stream.calls.retain(|other| *other != id);
        }
        if let Some(session) = call.session.and_then(|session| self.sessions.get_mut(session)) {
            session.calls.retain(|other| *other != id);
            session.last_call = self.now;
        }
        let Some((link_id, link)) = call.link.and_then(|link| Some((link, self.links.get_mut(link)?))) else { return };
        link.call_count -= 1;
        match call.state {
            CallState::Held => link.waiting.retain(|waiting| !matches!(waiting, Waiting::Call(other) if *other == id)),
            CallState::Parked(secret) => forget(&mut self.parked_by_secret, secret),
            CallState::Listening(_) => {
                self.servers.get_mut(call.server).map(|server| server.listeners.remove(&id));
                self.drop_subscriptions(link_id, None, Subscriber::Listener(id));
            }
            CallState::Sent | CallState::Gathering | CallState::BetweenRounds => {}
        }
    }

    /// DELETE, expiry, eviction, a closed channel, a dead child and shutdown all come here.
    pub fn end_session(&mut self, id: SessionId, cause: &Fault) {
        let Some(mut session) = self.sessions.remove(id) else { return };
        self.timers.clear(&mut session.timer);
        session.replay.clear(&mut self.replay_bytes);
        forget(&mut self.sessions_by_secret, session.secret);
        self.queued_sessions.remove(&id);
        self.needs_admission |= !self.queued_sessions.is_empty();
        for &question in &session.questions {
            self.fail_question(question, cause);
        }
        for &call in &session.calls {
            match self.calls.get(call) {
                Some(record) if record.stream.is_none_or(|stream| !self.is_attached(stream)) => {
                    self.end_call(call, None, Outcome::Cancelled)
                }
                Some(record) if record.is_listening() && self.is_draining => self.finish_listen(call),
                Some(_) | None => self.fail_call(call, cause),
            }
        }
        for stream in session.exchanges.iter().chain([&session.main]) {
            if let Some(conn) = self.streams.remove(*stream).and_then(|stream| stream.own_conn()) {
                self.order(conn, if session.is_admitted { Order::Finish } else { Order::Refuse(cause.clone()) });
            }
        }
        let Some((link_id, link)) = session.link.and_then(|link| Some((link, self.links.get_mut(link)?))) else {
            return;
        };
        link.sessions.remove(&id);
        if link.is_owned() {
            return self.stop_link(link_id);
        }
        self.drop_subscriptions(link_id, None, Subscriber::Session(id));
        self.release(link_id);
    }

    /// Takes a link out of service for good. Its record stays, and counts, until its back has ended.
    pub(super) fn stop_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.owner != Owner::Nobody) else { return };
        link.owner = Owner::Nobody;
        if let Some(server) = self.servers.get_mut(link.server) {
            server.shared.retain(|other| *other != id);
            server.spares.retain(|other| *other != id);
            server.trial.take_if(|trial| *trial == id);
        }
        for session in std::mem::take(&mut link.sessions) {
            self.sessions.get_mut(session).into_iter().for_each(|session| session.link = None);
        }
        let has_back = link.has_back();
        self.stop_back(id);
        self.fail_link_calls(id, &Fault::failed("The server is being stopped"), Outcome::Failed, true);
        if !has_back {
            self.remove_link(id);
        }
    }

    fn stop_back(&mut self, id: LinkId) {
        let Some(link) =
            self.links.get_mut(id).filter(|link| link.has_back() && !matches!(link.state, LinkState::Stopping))
        else {
            return;
        };
        // What it has grown to by now is the best guide to what the next will need.
        let is_worth_measuring = link.is_ready()
            && !link.config.is_remote()
            && (link.measured_at + limits::MEASUREMENT_AGE..link.started + limits::CHILD_YOUTH).contains(&self.now);
        link.state = LinkState::Stopping;
        self.timers.clear(&mut link.timer);
        if is_worth_measuring {
            self.command(id, Command::Measure);
        }
        self.command(id, Command::Stop);
    }

    /// A modern client's subscription to a legacy server is the gateway's own, and outlives a restart.
    fn fail_link_calls(&mut self, id: LinkId, fault: &Fault, outcome: Outcome, is_final: bool) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.errands.clear();
        link.abandoned.clear();
        link.waiting.retain(|waiting| matches!(waiting, Waiting::Call(_)));
        let has_calls = link.call_count > 0;
        for question in link.questions.clone() {
            self.withdraw_question(question);
        }
        let is_affected =
            |call: &Call| call.link == Some(id) && (is_final || call.upstream.is_some() || !call.is_listening());
        for call in if has_calls { self.calls.ids_where(is_affected) } else { Vec::new() } {
            self.fail_call_as(call, fault, outcome);
        }
    }

    pub(super) fn remove_link(&mut self, id: LinkId) {
        let Some(mut link) = self.links.remove(id) else { return };
        self.timers.clear(&mut link.timer);
        self.queued_links.remove(&id);
        self.needs_admission |= !self.queued_links.is_empty();
        for server in self
            .servers
            .ids_where(|server| server.has_started && server.config.policy.spares > 0)
            .into_iter()
            .chain([link.server])
        {
            self.schedule_spares(server);
        }
        if self.config.check {
            self.check_next();
        }
    }

    /// The server has done something after which it cannot be used.
    pub fn fail_link(&mut self, id: LinkId, reason: &str) {
        let Some(link) = self.links.get(id).filter(|link| !matches!(link.state, LinkState::Stopping)) else { return };
        log::warn!("Stopping server {}: {reason}", link.config.name);
        let (fault, owner) = (process_failed(reason), link.owner);
        if let (Owner::Session(session), false) = (owner, link.config.is_remote()) {
            self.exit_if_stdio(session, 1);
            return self.end_session(session, &fault);
        }
        self.abandon_back(id, &fault, Outcome::Failed);
    }

    /// Fails what waits for a back that is of no use. A shared child is replaced, and a remote is tried again.
    pub(super) fn abandon_back(&mut self, id: LinkId, fault: &Fault, outcome: Outcome) {
        let Some(link) = self.links.get_mut(id) else { return };
        let (owner, is_remote) = (link.owner, link.config.is_remote());
        if is_remote && matches!(owner, Owner::Shared | Owner::Session(_)) {
            (link.state, link.failures) = (LinkState::Idle, link.failures + 1);
            // Notifications flow only in a session, so one that was had is sought again unasked.
            let due = link.intro.is_some().then_some(self.now + limits::back_off(link.failures));
            self.arm_link(id, due);
            return self.fail_link_calls(id, fault, outcome, false);
        }
        if owner == Owner::Trial {
            self.fail_check(id, &fault.message);
        }
        self.stop_back(id);
        self.fail_link_calls(id, fault, outcome, false);
        if owner != Owner::Shared {
            self.stop_link(id);
        }
    }

    fn exit_if_stdio(&mut self, id: SessionId, code: u8) {
        if self.sessions.get(id).is_some_and(|session| matches!(session.transport, Transport::Stdio(_))) {
            self.actions.push_back(Action::Exit(code));
        }
    }

    /// The link's back has ended, whether or not it was told to.
    pub fn handle_down(&mut self, id: LinkId, ending: &Ending) {
        let Some(link) = self.links.get_mut(id) else { return };
        let (owner, state) = (link.owner, std::mem::replace(&mut link.state, LinkState::Resting));
        self.needs_admission |= !self.queued_links.is_empty();
        self.timers.clear(&mut link.timer);
        let mut fault = process_failed(&ending.description);
        let has_proved_itself = link.has_served || link.started + limits::STABLE_CHILD <= self.now;
        let is_failed_start = match state {
            LinkState::Stopping if owner == Owner::Nobody => return self.remove_link(id),
            LinkState::Stopping => {
                let has_served = link.has_served;
                return self.rest_shared_link(id, ending, !has_served);
            }
            LinkState::Greeting(greeting) if greeting.is_probing() && !link.has_exited_on_probe => {
                link.has_exited_on_probe = true;
                link.errands.clear();
                return self.enqueue_link(id);
            }
            LinkState::Greeting(mut greeting) => greeting.take_refusal().map(|refusal| fault = refusal).is_none(),
            LinkState::Ready => !link.has_spoken || (!has_proved_itself && owner != Owner::Request && !link.is_owned()),
            LinkState::Idle | LinkState::Queued | LinkState::Resting => true,
        };
        log::error!("Server {} {}", link.config.name, ending.description);
        if let Some(server) = self.servers.get_mut(link.server).filter(|_| is_failed_start && link.variables.is_none())
        {
            server.note_failed_start(self.now);
        }
        if owner == Owner::Trial {
            self.fail_check(id, &ending.description);
        }
        self.fail_link_calls(id, &fault, Outcome::Failed, false);
        match owner {
            Owner::Shared => return self.rest_shared_link(id, ending, is_failed_start),
            Owner::Session(session) => {
                self.exit_if_stdio(session, ending.code);
                self.end_session(session, &fault);
            }
            Owner::Request | Owner::Spare | Owner::Trial | Owner::Nobody => {}
        }
        self.stop_link(id);
    }

    fn rest_shared_link(&mut self, id: LinkId, ending: &Ending, is_failed_start: bool) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.failed_starts = if is_failed_start { link.failed_starts + 1 } else { 0 };
        // Supervisors restart supergateway when its one child has gone.
        let is_the_gateway = !self.config.is_from_file && link.variables.is_none();
        let has_given_up = link.failed_starts >= limits::FAILED_STARTS
            && matches!(self.config.output, Output::Sse | Output::WebSocket);
        if is_the_gateway && (has_given_up || !self.config.restart) {
            self.actions.push_back(Action::Exit(ending.code));
        } else if self.config.restart && !self.is_draining && !link.is_unused_variant() {
            let due = self.now + limits::back_off(link.failed_starts);
            return self.arm_link(id, due);
        }
        for session in link.sessions.clone() {
            self.end_session(session, &process_failed(&ending.description));
        }
        self.stop_link(id);
    }

    pub(super) fn end_server(&mut self, id: ServerId, reason: &'static str) {
        for call in self.calls.ids_where(|call| call.server == id) {
            match self.calls.get(call).map(|call| call.state) {
                Some(CallState::Listening(_)) => self.finish_listen(call),
                Some(CallState::Held) => self.fail_call(call, &Fault::busy(reason)),
                Some(_) | None => self.fail_call(call, &Fault::failed(reason)),
            }
        }
        for session in self.sessions.ids_where(|session| session.server == id) {
            self.end_session(session, &Fault::busy(reason));
        }
        for link in self.links.ids_where(|link| link.server == id) {
            self.stop_link(link);
        }
        if let Some(mut server) = self.servers.remove(id) {
            self.timers.clear(&mut server.timer);
        }
    }

    /// From now on new calls are refused, and open ones may finish.
    pub fn start_draining(&mut self) {
        self.is_draining = true;
        for link in self.links.ids_where(|link| matches!(link.owner, Owner::Spare | Owner::Trial)) {
            self.stop_link(link);
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn has_open_calls(&self) -> bool {
        self.calls.iter().any(|(_, call)| !call.is_listening())
    }

    pub fn end_everything(&mut self) {
        for server in self.servers.ids_where(|_| true) {
            self.end_server(server, "The gateway is shutting down");
        }
        self.timers.clear(&mut self.admission_timer);
    }
}
