//! A configured server, and what has been learnt about it.

use super::link::{Link, Owner};
use super::ports::{CallId, Caller, LinkId, ServerId, Variables};
use super::report::{CallStatistics, Verdict};
use super::{Alarm, Hub};
use crate::base::Time;
use crate::base::timers::Timer;
use crate::config::model::{Config, Output, ServerConfig};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Intro, Terms};
use crate::mcp::header_rules::HeaderRules;
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;
use std::collections::BTreeSet;
use std::rc::Rc;

/// Which eras a server speaks. It may speak both.
#[derive(Default)]
pub(super) struct Eras {
    pub legacy: Option<bool>,
    pub modern: Option<bool>,
    /// Its answer to `server/discover`, which spares later children the probe.
    pub discovery: Option<Intro>,
}

pub(super) struct Server {
    pub config: Rc<ServerConfig>,
    pub eras: Eras,
    /// With the variables of the child that listed them.
    pub header_rules: Option<(Variables, HeaderRules)>,
    /// One for each set of `--headerToEnv` values.
    pub shared: Vec<LinkId>,
    pub spares: Vec<LinkId>,
    pub spare_terms: Terms,
    pub trial: Option<LinkId>,
    pub listeners: BTreeSet<CallId>,
    /// What a child was seen to need.
    pub child_bytes: Option<u64>,
    pub measured_at: Time,
    pub has_started: bool,
    /// Whether its latest start failed.
    pub is_failing: bool,
    /// Since it last answered a call, because some servers exit right after their handshake.
    pub failed_starts: u32,
    pub retry_at: Time,
    pub statistics: CallStatistics,
    pub verdict: Verdict,
    pub timer: Timer,
}

impl Server {
    fn new(config: Rc<ServerConfig>) -> Self {
        Self {
            spare_terms: Terms {
                era: Era::Legacy,
                version: config.policy.protocol_version,
                abilities: Abilities::NONE,
            },
            config,
            eras: Eras::default(),
            header_rules: None,
            shared: Vec::new(),
            spares: Vec::new(),
            trial: None,
            listeners: BTreeSet::new(),
            child_bytes: None,
            measured_at: Time::ZERO,
            has_started: false,
            is_failing: false,
            failed_starts: 0,
            retry_at: Time::ZERO,
            statistics: CallStatistics::default(),
            verdict: Verdict::Unchecked,
            timer: Timer::default(),
        }
    }

    pub fn rules_for(&self, link: &Link) -> Option<&HeaderRules> {
        self.header_rules
            .as_ref()
            .filter(|(variables, _)| *variables == link.variables || link.config.is_remote())
            .map(|(_, rules)| rules)
    }

    pub fn note_start(&mut self) {
        (self.has_started, self.is_failing) = (true, false);
    }

    pub fn note_failed_start(&mut self, now: Time) {
        (self.is_failing, self.failed_starts) = (true, self.failed_starts.saturating_add(1));
        self.retry_at = now + limits::back_off(self.failed_starts);
        self.eras = Eras::default();
    }

    /// Whether SSE and WebSocket connections share a child, which they do by default in supergateway's modes.
    pub fn shares_channels(&self, output: Output) -> bool {
        let policy = &self.config.policy;
        match output {
            Output::Stdio => false,
            Output::Sse | Output::WebSocket => policy.shared || !policy.stateful,
            Output::Streamable | Output::All => policy.shared,
        }
    }
}

impl Hub {
    /// Servers that have not changed keep everything that they have, but for what revoked tokens opened.
    pub fn handle_config(&mut self, config: Rc<Config>) {
        for id in self.servers.ids_where(|server| !config.servers.contains(&server.config)) {
            self.end_server(id, super::intake::SERVER_GONE);
        }
        let is_revoked =
            |caller: &Caller| !config.access.tokens.is_empty() && !config.access.tokens.contains(&caller.token);
        let revoked = Fault::failed("The token is no longer valid");
        self.sessions
            .ids_where(|session| is_revoked(&session.caller))
            .into_iter()
            .for_each(|id| self.end_session(id, &revoked));
        self.calls.ids_where(|call| is_revoked(&call.caller)).into_iter().for_each(|id| self.fail_call(id, &revoked));
        self.config = config.clone();
        for new in &config.servers {
            if !self.servers.iter().any(|(_, server)| server.config == *new) {
                self.servers.insert(Server::new(new.clone()));
            }
        }
    }

    /// Starts whatever does not wait for a first request.
    pub fn start_servers(&mut self) {
        if self.config.check {
            return self.check_next();
        }
        for id in self.servers.ids_where(|_| !self.config.is_from_file) {
            let Some(server) = self.servers.get(id) else { continue };
            // A remote is not contacted, and a child is not given empty variables, before a client asks.
            if server.config.is_remote() || !self.config.access.header_to_env.is_empty() {
                continue;
            }
            if server.shares_channels(self.config.output) {
                self.shared_link(id, &None).ok();
            } else if self.config.http.ready_path.is_some() {
                self.start_trial(id);
            }
            self.refill_spares(id);
        }
    }

    pub fn find_server(&self, name: Option<&str>) -> Option<ServerId> {
        let find = |matches: fn(&str, &str) -> bool| {
            self.servers
                .iter()
                .find(|(_, server)| name.is_none_or(|name| matches(name, &server.config.name)))
                .map(|(id, _)| id)
        };
        find(|left, right| left == right).or_else(|| find(str::eq_ignore_ascii_case))
    }

    pub fn is_stateful(&self, id: ServerId) -> bool {
        self.servers.get(id).is_some_and(|server| server.config.policy.stateful)
    }

    /// Why the gateway should get no traffic now. Asking also tries again a server that could not start,
    /// because a replica that gets no requests would otherwise never find out that it can.
    pub fn handle_readiness_probe(&mut self) -> Option<&'static str> {
        if self.is_draining {
            return Some("draining");
        }
        let is_idle =
            |server: &Server| server.trial.is_none() && (server.shared.is_empty() || server.config.is_remote());
        for id in self.servers.ids_where(|server| server.is_failing && server.retry_at <= self.now && is_idle(server)) {
            self.start_trial(id);
        }
        self.servers.iter().find_map(|(_, server)| {
            let is_first_start = !self.config.is_from_file && !server.has_started && !is_idle(server);
            server.is_failing.then_some("a server cannot start").or(is_first_start.then_some("starting"))
        })
    }

    /// Starts the server only to see that it can.
    pub(super) fn start_trial(&mut self, id: ServerId) {
        let Some(server) = self.servers.get(id) else { return };
        let era = if self.config.check { Era::Modern } else { Era::Legacy };
        let hello = Hello::Composed(Terms { era, version: Version::NEWEST, ..server.spare_terms });
        let trial = self.new_link(id, Owner::Trial, None, Some(hello)).ok();
        if let Some(server) = self.servers.get_mut(id) {
            server.trial = trial;
        }
    }

    /// A moment later, so that starting a spare does not compete with the call that took the last one.
    pub(super) fn schedule_spares(&mut self, id: ServerId) {
        if let Some(server) =
            self.servers.get_mut(id).filter(|server| server.spares.len() < server.config.policy.spares)
        {
            self.timers.advance(
                &mut server.timer,
                Alarm::Server(id),
                server.retry_at.max(self.now + limits::SPARE_DELAY),
            );
        }
    }

    pub(super) fn refill_spares(&mut self, id: ServerId) {
        let Some(server) = self.servers.get(id) else { return };
        let is_wanted =
            server.spares.len() < server.config.policy.spares && !server.shares_channels(self.config.output);
        // When there is no room, the next child to exit brings us back here.
        if !is_wanted || self.is_draining || self.config.check || !self.has_room_for_spare(id) {
            return;
        }
        if server.retry_at <= self.now {
            // A session's child must get that session's own `initialize`.
            let is_stateless = !server.config.policy.stateful && self.config.output.serves(Output::Streamable);
            let hello = is_stateless.then_some(Hello::Composed(server.spare_terms));
            let spare = self.new_link(id, Owner::Spare, None, hello);
            if let Some(server) = self.servers.get_mut(id) {
                server.spares.extend(spare);
            }
        }
        self.schedule_spares(id);
    }
}
