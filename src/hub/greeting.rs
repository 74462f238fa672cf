//! The handshake with a server, which also finds out its era.
//!
//! The client's own era is tried first, unless the server is known not to speak it. If that fails, the other is.

use super::Hub;
use super::call::Outcome;
use super::errands::Errand;
use super::link::{LinkState, Owner};
use super::ports::{Command, LinkId, Purpose};
use super::server::Eras;
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::base::text::{Shared, clip};
use crate::base::{Time, earliest};
use crate::config::model::Source;
use crate::config::remote::Transport;
use crate::limits;
use crate::mcp::code::UNSUPPORTED_VERSION;
use crate::mcp::handshake::{self, Hello, Intro, OwnMeta};
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::{Fault, METHOD_NOT_FOUND};
use crate::rpc::json;

#[derive(Clone, Copy, Default, PartialEq)]
enum Attempt {
    #[default]
    Untried,
    Open,
    Over,
}

#[derive(Default)]
pub(super) struct Greeting {
    initialize: Attempt,
    probe: Attempt,
    has_repeated_probe: bool,
    probe_deadline: Option<Time>,
    deadline: Option<Time>,
    /// Why `initialize` failed.
    refusal: Option<Fault>,
    /// Whether that says that the server has no `initialize`, as opposed to disliking this one.
    lacks_initialize: bool,
    discovery: Option<Intro>,
}

impl Greeting {
    /// Whether the probe is the only thing that a child which exits now can have died of.
    pub fn is_probing(&self) -> bool {
        self.probe == Attempt::Open && self.refusal.is_none()
    }

    pub fn take_refusal(&mut self) -> Option<Fault> {
        self.refusal.take()
    }
}

fn refusal_in(reply: &Envelope) -> Fault {
    let error = reply.error.unwrap_or_default();
    let message = json::get_string(error, "message").unwrap_or("The server's answer to initialize is not valid".into());
    let fault = Fault::new(
        200,
        reply.error_code().unwrap_or(crate::rpc::fault::INTERNAL_ERROR),
        clip(&message, limits::KIB).to_owned(),
    );
    Fault { data: json::get(error, "data").filter(|data| data.len() <= limits::KIB).map(str::to_owned), ..fault }
}

impl Hub {
    /// Begins the handshake, if the link has a back that waits for one and knows what to say.
    pub(super) fn greet(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id).filter(|link| matches!(link.state, LinkState::Idle)) else { return };
        let Some((hello, server)) = link.hello.as_ref().zip(self.servers.get(link.server)) else { return };
        let transport = if let Source::Remote(remote) = &link.config.source { Some(remote.transport) } else { None };
        let is_modern = match hello.era() {
            _ if transport == Some(Transport::Sse) => server.eras.legacy == Some(false),
            // Over HTTP the specification has the probe go first, whoever is calling.
            Era::Legacy if transport.is_some() => server.eras.legacy != Some(true) && server.eras.modern != Some(false),
            Era::Legacy => server.eras.legacy == Some(false),
            Era::Modern => server.eras.modern != Some(false) && !link.has_exited_on_probe,
        };
        let timeout =
            earliest(link.config.policy.request_timeout, (link.owner == Owner::Trial).then_some(limits::TRIAL_TIMEOUT));
        let is_known = is_modern && link.owner != Owner::Trial && transport.is_none() && link.variables.is_none();
        let (deadline, discovery) =
            (timeout.map(|timeout| self.now + timeout), server.eras.discovery.clone().filter(|_| is_known));
        link.state = LinkState::Greeting(Box::new(Greeting { deadline, ..Greeting::default() }));
        match discovery {
            Some(intro) => self.finish_greeting(id, intro),
            None if is_modern => self.send_probe(id),
            None => self.send_initialize(id),
        }
    }

    fn greeting(&mut self, id: LinkId) -> Option<&mut Greeting> {
        if let LinkState::Greeting(greeting) = &mut self.links.get_mut(id)?.state { Some(greeting) } else { None }
    }

    fn arm_greeting(&mut self, id: LinkId) {
        let due = self.greeting(id).and_then(|greeting| earliest(greeting.probe_deadline, greeting.deadline));
        self.arm_link(id, due);
    }

    fn send_probe(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let (upstream, patience) =
            (link.next_id(), if link.config.is_remote() { limits::REMOTE_PROBE } else { limits::CHILD_PROBE });
        let LinkState::Greeting(greeting) = &mut link.state else { return };
        (greeting.probe, greeting.probe_deadline) = (Attempt::Open, Some(self.now + patience));
        link.errands.push((upstream, Errand::Probe));
        let post = link.post(Purpose::Handshake(upstream), "Mcp-Method: server/discover\r\n");
        self.command(
            id,
            Command::Send(
                handshake::request(&self.budget, upstream, "server/discover", format_args!("{OwnMeta}")),
                post,
            ),
        );
        self.arm_greeting(id);
    }

    fn send_initialize(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let upstream = link.next_id();
        let (LinkState::Greeting(greeting), Some(hello)) = (&mut link.state, &link.hello) else { return };
        (greeting.initialize, greeting.probe_deadline) = (Attempt::Open, None);
        link.errands.push((upstream, Errand::Initialize));
        let send = Command::Send(
            hello.initialize(upstream, &mut self.splice, &self.budget),
            link.post(Purpose::Handshake(upstream), ""),
        );
        self.command(id, send);
        self.arm_greeting(id);
    }

    fn keep_intro(&self, era: Era, result: &str) -> Result<Intro, Fault> {
        Ok(Intro { era, result: Shared::record(result, &self.budget).ok_or_else(Fault::out_of_memory)? })
    }

    /// `reply` is `None` when a remote turned the probe down without a JSON-RPC answer.
    pub(super) fn handle_probe_reply(&mut self, id: LinkId, reply: Option<&Envelope>) {
        let result = reply
            .and_then(|reply| reply.result)
            .filter(|it| handshake::lists_modern(json::get(it, "supportedVersions")));
        let intro = match result.map(|result| self.keep_intro(Era::Modern, result)).transpose() {
            Ok(intro) => intro,
            Err(fault) => return self.fail_greeting(id, &fault, false),
        };
        let mismatch = reply.filter(|reply| reply.error_code() == Some(UNSUPPORTED_VERSION));
        let supported = mismatch.and_then(|reply| json::at_path(reply.error?, &["data", "supported"]));
        if handshake::lists_modern(supported)
            && self.greeting(id).is_some_and(|it| !std::mem::replace(&mut it.has_repeated_probe, true))
        {
            return self.send_probe(id);
        }
        if let Some((link, server)) =
            self.links.get(id).and_then(|link| Some((link, self.servers.get_mut(link.server)?)))
        {
            // What a child says with one caller's variables is for that caller alone.
            (server.eras.modern, server.eras.discovery) =
                (Some(intro.is_some()), intro.clone().filter(|_| link.variables.is_none()));
        }
        let Some(greeting) = self.greeting(id) else { return };
        (greeting.probe, greeting.probe_deadline, greeting.discovery) = (Attempt::Over, None, intro);
        if supported.is_some() && !handshake::lists_legacy(supported) && greeting.initialize == Attempt::Untried {
            greeting.initialize = Attempt::Over;
            greeting.refusal = Some(Fault::failed("The server speaks no MCP revision that the gateway knows"));
        }
        self.continue_greeting(id);
    }

    pub(super) fn handle_initialize_reply(&mut self, id: LinkId, reply: &Envelope) {
        let Some(result) = reply.result.filter(|result| json::is_object(result)) else {
            return self.handle_initialize_refusal(
                id,
                refusal_in(reply),
                matches!(reply.error_code(), Some(METHOD_NOT_FOUND | UNSUPPORTED_VERSION)),
            );
        };
        let is_unanswered = self.greeting(id).is_some_and(|greeting| greeting.probe == Attempt::Open);
        if let Some((link, server)) =
            self.links.get(id).and_then(|link| Some((link, self.servers.get_mut(link.server)?)))
        {
            server.eras.legacy = Some(true);
            if is_unanswered || link.has_exited_on_probe {
                server.eras.modern = Some(false);
            }
        }
        match self.keep_intro(Era::Legacy, result) {
            Ok(intro) => self.finish_greeting(id, intro),
            Err(fault) => self.fail_greeting(id, &fault, false),
        }
    }

    pub(super) fn handle_initialize_refusal(&mut self, id: LinkId, refusal: Fault, lacks_initialize: bool) {
        let Some(link) = self.links.get(id) else { return };
        let is_legacy = self.servers.get(link.server).is_some_and(|server| server.eras.legacy == Some(true));
        let is_composed = matches!(link.hello, Some(Hello::Composed(_)));
        let Some(greeting) = self.greeting(id) else { return };
        (greeting.initialize, greeting.refusal) = (Attempt::Over, Some(refusal));
        greeting.lacks_initialize = lacks_initialize || is_composed;
        if is_legacy && !lacks_initialize && greeting.probe == Attempt::Untried {
            greeting.probe = Attempt::Over;
        }
        self.continue_greeting(id);
    }

    fn continue_greeting(&mut self, id: LinkId) {
        let (now, is_client_legacy) =
            (self.now, self.links.get(id).and_then(|link| link.hello.as_ref()).map(Hello::era) == Some(Era::Legacy));
        let Some(greeting) = self.greeting(id) else { return };
        match (greeting.initialize, greeting.probe, greeting.discovery.clone()) {
            // A server of both eras settles on the legacy one when it reads that request.
            (Attempt::Open, ..) => self.arm_greeting(id),
            // Ends of the same era need no translation.
            (Attempt::Untried, _, Some(intro))
                if is_client_legacy && handshake::lists_legacy(json::get(&intro.result, "supportedVersions")) =>
            {
                self.send_initialize(id);
            }
            (_, _, Some(intro)) => {
                let lacks_initialize = greeting.lacks_initialize;
                if let Some(server) =
                    self.links.get(id).and_then(|link| self.servers.get_mut(link.server)).filter(|_| lacks_initialize)
                {
                    server.eras.legacy = Some(false);
                }
                self.finish_greeting(id, intro);
            }
            (Attempt::Untried, _, None) => self.send_initialize(id),
            (Attempt::Over, Attempt::Untried, None) => self.send_probe(id),
            (Attempt::Over, Attempt::Open, None) => {
                greeting.probe_deadline.get_or_insert(now + limits::CHILD_PROBE);
                self.arm_greeting(id);
            }
            (Attempt::Over, Attempt::Over, None) => {
                let (refusal, is_broken) = (greeting.take_refusal(), greeting.lacks_initialize);
                self.fail_greeting(id, &refusal.unwrap_or_else(|| Fault::failed("The handshake failed")), is_broken);
            }
        }
    }

    pub(super) fn handle_greeting_timeout(&mut self, id: LinkId) {
        let now = self.now;
        let Some(greeting) = self.greeting(id) else { return };
        if greeting.deadline.is_some_and(|deadline| deadline <= now) {
            return self.fail_greeting(
                id,
                &Fault::failed(
                    "The server did not finish its handshake within --requestTimeout, or the 2 min of a check",
                ),
                true,
            );
        }
        // A slow start looks like silence too, so the probe's answer still counts if it comes.
        greeting.probe_deadline = None;
        if greeting.initialize == Attempt::Over {
            greeting.probe = Attempt::Over;
        }
        self.continue_greeting(id);
    }

    fn finish_greeting(&mut self, id: LinkId, intro: Intro) {
        let Some(link) = self.links.get_mut(id).filter(|link| matches!(link.state, LinkState::Greeting(_))) else {
            return;
        };
        // The session that owns a new server says `initialized` itself.
        let is_said_by_client =
            matches!(link.hello, Some(Hello::Verbatim(_))) && link.intro.is_none() && link.call_count > 0;
        let says_initialized = intro.era == Era::Legacy && !is_said_by_client;
        (link.state, link.intro, link.is_verbose, link.has_listed_tools) =
            (LinkState::Ready, Some(intro), false, false);
        link.errands.clear();
        let (owner, has_spoken, post) = (link.owner, link.has_spoken, link.post(Purpose::Initialized, ""));
        self.arm_link(id, (owner == Owner::Trial).then_some(self.now + limits::TRIAL_TIMEOUT));
        if has_spoken {
            self.note_working(id);
        }
        if says_initialized {
            let text = format_args!(r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#);
            self.command(id, Command::Send(Message::format(&self.budget, Pool::Request, text), post));
        }
        match owner {
            Owner::Trial if self.config.check => self.list_tools(id),
            Owner::Trial => self.stop_link(id),
            Owner::Request | Owner::Session(_) | Owner::Shared | Owner::Spare | Owner::Nobody => {
                self.restore_state(id);
                self.flush_waiting(id);
            }
        }
    }

    /// The server has shown that it can start.
    pub(super) fn note_working(&mut self, id: LinkId) {
        let Some((link, server)) = self.links.get(id).and_then(|link| Some((link, self.servers.get_mut(link.server)?)))
        else {
            return;
        };
        server.note_start();
        if !link.config.is_remote()
            && (server.child_bytes.is_none() || server.measured_at + limits::MEASUREMENT_AGE <= self.now)
        {
            self.command(id, Command::Measure);
        }
    }

    /// `is_broken` blames the server, as opposed to one client's request.
    pub(super) fn fail_greeting(&mut self, id: LinkId, fault: &Fault, is_broken: bool) {
        let Some(link) = self.links.get_mut(id) else { return };
        log::warn!("The handshake with server {} failed: {}", link.config.name, fault.message);
        if let Some(server) = self.servers.get_mut(link.server).filter(|_| is_broken) {
            server.eras = Eras::default();
            if link.variables.is_none() {
                server.note_failed_start(self.now);
            }
        }
        let outcome = if is_broken { Outcome::Failed } else { Outcome::Error };
        self.abandon_back(id, fault, outcome);
    }
}
