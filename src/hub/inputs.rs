//! The hub's inputs, and the pump that hands each step and event to the part that it is for. No rule is made here.
//!
//! After each input, the reactor takes every action from `poll_action`. An id from outside may be stale, and is checked
//! once, here. From there on a missing record is a `Bug`, which was reported where it was found, so it is dropped.

use super::calls::Calls;
use super::clients::{Clients, Exchange, Resumption, Session, Transport};
use super::context::{Alarm, Context};
use super::dialogue::{Dialogue, Questions};
use super::events::{Event, Step};
use super::facts::{Role, Urgency};
use super::merged::{self, Catalog, Merged};
use super::pipeline::{self, Pipeline, Rates};
use super::pool::{Link, LinkPool, SERVER_GONE, Servers};
use super::ports::{Action, CallId, Carrier, ConnId, Ending, Failure, Flow, LinkId, Order, Revocation};
use super::ports::{Sender, ServerId, SessionId, StreamId};
use super::report::{Overview, Reporter};
use super::sessions::{self, Places, Sessions};
use crate::base::Time;
use crate::base::budget::Budget;
use crate::base::bug::{Checked, required};
use crate::base::text::{Frame, Text};
use crate::config::fingerprint::Fingerprint;
use crate::config::model::Config;
use crate::config::remote::RemoteConfig;
use crate::mcp::handshake::Terms;
use crate::mcp::incoming::Incoming;
use crate::mcp::listen::Lists;
use crate::mcp::names::{EventId, Passport, Secret};
use crate::mcp::pins::{Definitions, PinKeeper};
use crate::observe::audit_trail::AuditTrail;
use crate::observe::tracer::Tracer;
use crate::rpc::envelope::{Clue, Envelope, Kind};
use crate::rpc::fault::Fault;
use crate::sys::sharing::TreeSize;
use std::rc::Rc;

pub struct Hub {
    pub config: Rc<Config>,
    pub budget: Budget,
    /// Set by `handle_time`.
    pub now: Time,
    pub tracer: Option<Box<Tracer>>,
    pub(super) cx: Context,
    pub(super) clients: Clients,
    pub(super) calls: Calls,
    pub(super) pool: LinkPool,
    pub(super) places: Places,
    pub(super) questions: Questions,
    pub(super) catalog: Catalog,
    rates: Rates,
    report: Reporter,
    /// The front that waits for the outcome of a trial.
    checker: Option<ConnId>,
}

impl Hub {
    pub fn new(config: Rc<Config>, budget: Budget, random: Box<dyn FnMut() -> Secret>) -> Self {
        let mut pool = LinkPool::default();
        for server in config.servers.iter().chain(&config.merged).chain(&config.groups) {
            pool.servers.add(server.clone());
        }
        Self {
            tracer: config.traces.clone().map(|traces| Box::new(Tracer::new(traces))),
            cx: Context::new(config.clone(), budget.clone(), random),
            config,
            budget,
            now: Time::ZERO,
            clients: Clients::default(),
            calls: Calls::default(),
            pool,
            places: Places::default(),
            questions: Questions::default(),
            catalog: Catalog::default(),
            rates: Rates::default(),
            report: Reporter::default(),
            checker: None,
        }
    }

    // What each part is lent.

    fn pipeline(&mut self) -> Pipeline<'_> {
        let Self { cx, clients, calls, pool, rates, .. } = self;
        Pipeline { cx, clients, calls, pool, rates }
    }

    fn sessions(&mut self) -> Sessions<'_> {
        let Self { cx, clients, calls, pool, places, .. } = self;
        Sessions { cx, clients, calls, pool, places }
    }

    fn dialogue(&mut self) -> Dialogue<'_> {
        let Self { cx, clients, calls, pool, questions, .. } = self;
        Dialogue { cx, clients, calls, pool, questions }
    }

    fn merged(&mut self) -> Merged<'_> {
        let Self { cx, calls, pool, catalog, .. } = self;
        Merged { cx, calls, pool, catalog }
    }

    pub fn overview(&self) -> Overview<'_> {
        Overview {
            cx: &self.cx,
            clients: &self.clients,
            calls: &self.calls,
            pool: &self.pool,
            report: &self.report,
            tracer: self.tracer.as_deref(),
            open_questions: self.questions.len() + self.calls.confirming_count(),
            evicted_clients: self.places.evicted(),
            catalog_bytes: (!self.catalog.is_empty()).then(|| self.catalog.held_bytes()),
        }
    }

    // The pump.

    /// Takes an input, and then handles every event that follows from it.
    fn run<T>(&mut self, input: impl FnOnce(&mut Self) -> T) -> T {
        let outcome = input(self);
        self.pump();
        outcome
    }

    fn run_on_link(&mut self, id: LinkId, input: impl FnOnce(&mut Self) -> Checked) {
        if self.pool.links.find(id).is_some() {
            self.run(input).ok();
        }
    }

    fn pump(&mut self) {
        while let Some(event) = self.cx.events.pop() {
            let is_current = event.call().is_none_or(|call| self.calls.is_open(call))
                && event.link().is_none_or(|link| self.pool.links.find(link).is_some());
            if is_current {
                self.handle_event(event).ok();
            }
        }
    }

    fn handle_event(&mut self, event: Event) -> Checked {
        match event {
            Event::Continue(id, step) => {
                let text = Text::Shared(required(self.calls.get(id)?.kept_request())?.clone());
                self.advance(id, &text, &required(Incoming::scan(&text).ok())?, step);
            }
            Event::End(id, end) => {
                self.dialogue().end_questions_of_call(id, end.outcome)?;
                self.catalog.forget_call(id);
                self.report.note_call(
                    &mut self.cx,
                    &self.pool,
                    self.tracer.as_deref_mut(),
                    self.calls.get_mut(id)?,
                    &end,
                )?;
                self.pipeline().conclude(id, end)?;
            }
            Event::Park(id) => self.dialogue().park(id)?,
            Event::RoundAnswered(id) => self.pipeline().start_next_round(id)?,
            Event::Replay(link, text, about) => {
                let text = Text::Shared(text);
                self.take_server_message(link, &text, &required(Envelope::scan(&text).ok())?, about)?;
            }
            Event::Resumed(id) => self.dialogue().gather_leftovers(id)?,

            Event::EvictListener(id) => self.sessions().evict_listener(id)?,
            Event::Orphaned(orphan) => self.sessions().orphan(orphan)?,
            Event::InitializeFailed(id) => self.sessions().fail_initialize(id)?,
            Event::Revived(id) => self.dialogue().announce_revival(id)?,
            Event::SessionEnding(id, cause) => self.dialogue().end_questions_of_session(id, &cause)?,
            Event::SessionDone(id, cause) => self.sessions().remove(id, &cause)?,

            Event::LinkStarted(id, held) => self.pipeline().handle_start(id, held)?,
            Event::LinkReady(id) => {
                self.merged().handle_ready(id)?;
                self.dialogue().handle_ready(id)?;
            }
            Event::HeldNotice(id, text) => self.pool.forward_held_notice(&mut self.cx, id, text)?,
            Event::WatchesLapsed(id) => self.dialogue().renew_subscriptions(id)?,
            Event::ConversationLost(id) => {
                self.merged().handle_loss(id, Some("the server lost its session"))?;
                self.dialogue().handle_lost_conversation(id)?;
            }
            Event::Trouble(id, reason) => self.report.note_trouble(&self.cx, &self.pool, id, &reason)?,
            Event::LinkFailed(id, loss) => {
                self.dialogue().withdraw_questions(id)?;
                self.merged().handle_loss(id, (!loss.is_planned).then_some(&loss.fault.message))?;
                self.pipeline().fail_calls_of(id, &loss)?;
            }
            Event::LinkDone(id) => self.pool.remove_if_down(&mut self.cx, id)?,
            Event::Tried(trial) => self.cx.order(required(self.checker)?, Order::Tried(trial)),

            Event::Surveyed(link, offer, findings) => self.merged().finish_survey(link, offer, *findings)?,
            Event::ListsChanged { link, lists, is_startup } => self.merged().note_change(link, lists, is_startup)?,
            Event::ListsInDoubt(link) => self.merged().doubt(link)?,
            Event::Announce(names, lists) => self.dialogue().announce_change(&names, lists)?,
            Event::ToolsChanged(server) => self.dialogue().announce_tools(server)?,
        }
        Ok(())
    }

    /// Takes a call as far as it can go.
    fn advance(&mut self, id: CallId, text: &Text, request: &Incoming, mut step: Step) {
        loop {
            let next = match step {
                Step::Resolve => self.pipeline().resolve(id, text, request),
                Step::Consult => self.merged().consult(id, text, request),
                Step::Inspect => self.pipeline().inspect(id, request),
                Step::ReadMark => self.merged().read_mark(id, text, request),
                Step::Confirm => self.dialogue().confirm(id, request),
                Step::TakeConsent => self.dialogue().take_confirming_retry(id, request),
                Step::Dispatch(schemas) => self.pipeline().dispatch(id, text, request, schemas),
                Step::Forward(retry) => self.pipeline().forward(id, text, request, retry),
                Step::Greet { greeting, tenure } => self.sessions().greet(id, &greeting, tenure, request),
                Step::SetLevel => self.dialogue().set_level(id, request),
                Step::Subscribe => self.dialogue().subscribe(id, text, request),
                Step::Unsubscribe => self.dialogue().unsubscribe(id, request),
                Step::Listen => self.dialogue().listen(id, request),
                Step::ListenToAll(servers) => self.dialogue().listen_to_all(id, text, request, &servers),
                Step::Answer { backlog } => self.dialogue().take_retry(id, text, request, backlog),
                Step::Rest => return,
            };
            match next {
                Ok(next) => step = next,
                Err(fault) => return self.cx.fail_call(id, fault),
            }
        }
    }

    // The loop.

    pub fn handle_time(&mut self, now: Time) {
        self.now = now;
        self.cx.now = now;
    }

    pub fn new_secret(&mut self) -> Secret {
        self.cx.secret()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.poll_action()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        if self.cx.needs_admission { Some(self.now) } else { self.cx.timers.next_due() }
    }

    pub fn has_due_timer(&self) -> bool {
        self.cx.timers.next_due().is_some_and(|due| due <= self.now)
    }

    /// Fires one timer. Returns whether one was due.
    pub fn handle_timeout(&mut self) -> bool {
        let Some(alarm) = self.cx.timers.pop_due(self.now) else { return false };
        self.run(|hub| hub.handle_alarm(alarm)).ok();
        true
    }

    fn handle_alarm(&mut self, alarm: Alarm) -> Checked {
        match alarm {
            Alarm::Admission => self.cx.needs_admission = true,
            Alarm::Server(id) => self.pool.review_spares(&mut self.cx, id)?,
            Alarm::Link(id) => self.pool.handle_timeout(&mut self.cx, id)?,
            Alarm::Stop(id) => self.pool.handle_stop_timeout(&mut self.cx, id)?,
            Alarm::Ping(id) => self.pool.handle_ping_timeout(&mut self.cx, id)?,
            Alarm::Session(id) => self.sessions().handle_timeout(id)?,
            Alarm::Call(id) => self.pipeline().handle_timeout(id)?,
            Alarm::Question(id) => self.dialogue().handle_timeout(id)?,
            Alarm::Offer(id) => {
                let has_audience = self.dialogue().has_merged_audience();
                self.merged().handle_timeout(id, has_audience)?;
            }
            Alarm::Composed => drop(self.catalog.composed.clear(&mut self.cx)),
            Alarm::Catalog => self.merged().pass_news_on(),
        }
        Ok(())
    }

    pub fn needs_admission(&self) -> bool {
        self.cx.needs_admission
    }

    pub fn has_queued_links(&self) -> bool {
        self.pool.has_queued_links()
    }

    pub fn admit(&mut self) {
        self.cx.needs_admission = false;
        self.run(|hub| hub.sessions().admit()).ok();
        self.run(|Self { cx, calls, pool, now, .. }| {
            pool.admit(cx, |pool| sessions::spare_listeners(*now, calls, pool)).ok()
        });
    }

    /// Frees replies that only wait for a client to come back, more of them the longer others have waited for
    /// memory. Returns whether that freed anything.
    pub fn shed_replies(&mut self, wait: Time) -> bool {
        let has_freed = (self.clients.shed_replays(wait) || self.catalog.shed(&mut self.cx, wait))
            | self.run(|hub| hub.pipeline().shed_backlogs(wait));
        self.report.evicted_replays += u64::from(has_freed);
        has_freed
    }

    // From clients.

    pub fn servers(&self) -> &Servers {
        &self.pool.servers
    }

    pub fn session(&self, id: SessionId) -> Option<&Session> {
        self.clients.live_session(id)
    }

    pub fn open_session(&mut self, sender: &Sender, transport: Transport) -> Result<SessionId, Fault> {
        self.run(|hub| hub.sessions().open(sender, transport))
    }

    pub fn find_session(&mut self, key: &Secret, sender: &Sender, is_sse: bool) -> Option<SessionId> {
        self.clients.find(self.now, key, sender, is_sse)
    }

    pub fn revive_session(
        &mut self,
        sender: &Sender,
        key: Secret,
        passport: &Passport,
    ) -> Result<Option<SessionId>, Fault> {
        self.run(|hub| hub.sessions().revive(sender, key, passport))
    }

    pub fn end_session(&mut self, id: SessionId, cause: &Fault) {
        self.run(|hub| hub.sessions().close(id, cause)).ok();
    }

    pub fn open_exchange(&mut self, carrier: Carrier, session: Option<SessionId>) -> Result<Exchange, Fault> {
        self.clients.open_exchange(&mut self.cx, carrier, session, None)
    }

    /// A front asks this once it has handed over a stream's requests. A later acceptance comes as an order.
    pub fn take_acceptance(&mut self, stream: StreamId) -> bool {
        self.clients.take_acceptance(stream)
    }

    pub fn resume(&mut self, conn: ConnId, session: SessionId, after: Option<EventId>) -> Result<Resumption, Fault> {
        self.clients.resume(&mut self.cx, conn, session, after)
    }

    pub fn handle_detached(&mut self, id: StreamId, conn: ConnId) {
        self.run(|hub| hub.sessions().handle_detached(id, conn)).ok();
    }

    /// Whatever happens, the request gets exactly one outcome on `stream`.
    pub fn handle_request(&mut self, sender: &mut Sender, stream: StreamId, text: &Text, request: &Incoming) {
        log::debug!("Client sent {}", request.envelope.text);
        if !self.clients.has_stream(stream) {
            return;
        }
        let taken =
            self.pipeline().rewrite(sender, text, request).and_then(|rewritten| match rewritten.map(Text::Shared) {
                Some(text) => self.take_request(sender, stream, &text, &Incoming::scan(&text)?),
                None => self.take_request(sender, stream, text, request),
            });
        if let Err(fault) = taken {
            self.pipeline().refuse(sender, stream, request, &fault).ok();
        }
        self.pump();
    }

    fn take_request(
        &mut self,
        sender: &mut Sender,
        stream: StreamId,
        text: &Text,
        request: &Incoming,
    ) -> Result<(), Fault> {
        let (id, step) = self.pipeline().admit(sender, stream, request)?;
        self.advance(id, text, request, step);
        Ok(())
    }

    /// Takes in a notification, or the answer to a question.
    pub fn handle_notice(&mut self, sender: &Sender, text: &Text, notice: &Incoming) -> Result<(), Fault> {
        if let Some(repaired) = notice.envelope.without_nulls() {
            return self.handle_notice(sender, &Text::Borrowed(&repaired), &Incoming::scan(&repaired)?);
        }
        log::debug!("Client sent {}", notice.envelope.text);
        self.run(|hub| match hub.pipeline().admit_notice(sender, text, notice)? {
            true => hub.dialogue().take_notice(sender, text, notice),
            false => Ok(()),
        })
    }

    /// There is an exchange if the batch holds a request.
    pub fn handle_batch(
        &mut self,
        sender: &mut Sender,
        carrier: Carrier,
        text: &Text,
        members: &[&str],
    ) -> Result<Option<Exchange>, Fault> {
        let (members, exchange) = self.pipeline().admit_batch(sender, carrier, members)?;
        let mut outcome = Ok(());
        for member in &members {
            match &exchange {
                Some(exchange) if member.envelope.kind == Kind::Request => {
                    self.handle_request(sender, exchange.stream, text, member)
                }
                Some(_) | None => outcome = outcome.and(self.handle_notice(sender, text, member)),
            }
        }
        if exchange.is_some() { Ok(exchange) } else { outcome.map(|()| None) }
    }

    // From servers.

    /// `about` is the request on whose response a remote sent this.
    pub fn handle_server_frame(&mut self, id: LinkId, frame: Frame, about: Option<u64>) {
        pipeline::read_frame(frame, &self.budget.clone(), |heard| {
            if self.pool.links.find(id).is_some_and(Link::is_heard) {
                self.run_on_link(id, |hub| match heard {
                    Ok((text, message)) => hub.take_server_message(id, text, message, about),
                    Err(noise) => hub.pipeline().take_noise(id, noise),
                });
            }
        });
    }

    fn take_server_message(&mut self, id: LinkId, text: &Text, message: &Envelope, about: Option<u64>) -> Checked {
        if !self.pool.note_message(&mut self.cx, id, message)? {
            return Ok(());
        }
        match message.kind {
            Kind::Request => self.dialogue().take_request(id, text, message, about)?,
            Kind::Notification => self.dialogue().take_notification(id, text, message, about)?,
            Kind::Response => {
                let Self { cx, clients, calls, pool, rates, catalog, .. } = self;
                let edit =
                    |cx: &mut _, pool: &_, call: &_, result: &_| merged::edit_result(catalog, cx, pool, call, result);
                let round = Pipeline { cx, clients, calls, pool, rates }.take_reply(id, text, message, edit)?;
                if let Some((call, questions)) = round {
                    self.dialogue().ask_for_round(call, text, questions);
                }
            }
        }
        Ok(())
    }

    /// A line from a child was too long to keep. Returns whether it is clear what the line was.
    pub fn handle_oversized(&mut self, id: LinkId, clue: Clue) -> bool {
        self.pool.links.find(id).is_none() || self.run(|hub| hub.pipeline().take_oversized(id, clue)).unwrap_or(true)
    }

    /// A request to a remote will get no reply.
    pub fn handle_failure(&mut self, id: LinkId, upstream: u64, failure: &Failure) {
        self.run_on_link(id, |hub| hub.pipeline().take_failure(id, upstream, failure));
    }

    /// The one stream on which a remote sends every reply has ended.
    pub fn handle_failure_of_all(&mut self, id: LinkId, failure: &Failure, unsent: &[u64]) {
        let owed: Vec<u64> = self.pool.links.find(id).into_iter().flat_map(Link::owed).collect();
        owed.into_iter()
            .filter(|it| !unsent.contains(it))
            .for_each(|upstream| self.handle_failure(id, upstream, failure));
    }

    pub fn handle_session_lost(&mut self, id: LinkId) {
        self.run_on_link(id, |hub| hub.pool.lose_conversation(&mut hub.cx, id));
    }

    /// The remote turned a request away without running it, because its session was gone.
    pub fn handle_turned_away(&mut self, id: LinkId, upstream: u64) {
        self.run_on_link(id, |hub| hub.pipeline().take_back(id, upstream));
    }

    pub fn is_awaiting(&self, id: LinkId, upstream: u64) -> bool {
        self.pool.links.find(id).is_some_and(|link| link.is_awaiting(upstream))
    }

    pub fn is_shared(&self, id: LinkId) -> bool {
        self.pool.links.find(id).map(Link::role).is_some_and(Role::is_common)
    }

    // From backs.

    /// The link has a child, which may yet fail to run its program. Its handshake is written at once, which spares
    /// it a wait. Returns whether it has been asked something, and so will be heard from.
    pub fn handle_spawned(&mut self, id: LinkId) -> bool {
        self.run_on_link(id, |hub| hub.pool.greet(&mut hub.cx, id));
        self.pool.links.find(id).is_some_and(|link| !link.is_idle())
    }

    pub fn handle_started(&mut self, id: LinkId) {
        self.run_on_link(id, |hub| hub.pool.handle_started(&mut hub.cx, id));
    }

    pub fn handle_start_deferred(&mut self, id: LinkId) {
        self.run_on_link(id, |hub| hub.pool.handle_start_deferred(&mut hub.cx, id));
    }

    /// A client's connection cannot be taken for want of a descriptor.
    pub fn handle_accept_refused(&mut self) {
        self.run(|hub| hub.pool.handle_system_refusal(&mut hub.cx, Urgency::Call)).ok();
    }

    pub fn refresh_measurements(&mut self, time: Time, at_most: usize) -> bool {
        self.pool.refresh_measurements(&mut self.cx, time, at_most)
    }

    pub fn handle_measured(&mut self, id: LinkId, size: TreeSize) {
        self.pool.handle_measured(&mut self.cx, id, size);
    }

    pub fn handle_flow(&mut self, id: LinkId, flow: Flow) {
        self.pool.links.get_mut(id).map(|link| link.handle_flow(flow)).ok();
    }

    pub fn handle_stderr(&mut self, id: LinkId, bytes: &[u8]) {
        self.report.note_stderr(&self.cx, id, bytes);
    }

    /// The server has done something after which it cannot be used.
    pub fn fail_link(&mut self, id: LinkId, reason: &str) {
        self.run_on_link(id, |hub| hub.pool.fail(&mut hub.cx, id, reason));
    }

    pub fn handle_down(&mut self, id: LinkId, ending: &Ending) {
        self.run_on_link(id, |hub| hub.pool.handle_down(&mut hub.cx, id, ending));
        self.report.forget_link(id);
    }

    pub fn has_spares(&self) -> bool {
        !self.pool.spare_children(self.now).is_empty()
    }

    pub fn give_up_spares(&mut self) -> Vec<LinkId> {
        self.run(|hub| hub.pool.give_up_spares(&mut hub.cx))
    }

    pub fn allow_spares(&mut self) {
        self.pool.allow_spares(&mut self.cx).ok();
    }

    // The gateway's own life.

    pub fn start_servers(&mut self) {
        self.run(|hub| hub.pool.start_servers(&mut hub.cx)).ok();
    }

    /// Comes after the catalog has been loaded, at the start and after a reload.
    pub fn list_ahead(&mut self) {
        if let Err(fault) = self.run(|hub| hub.merged().list_ahead()) {
            log::warn!("Not all servers' lists are read ahead: {}", fault.message);
        }
    }

    /// `conn` gets `Order::Tried` once the server has been started and stopped.
    pub fn try_server(&mut self, conn: ConnId, server: ServerId, terms: Option<Terms>) -> Result<(), Fault> {
        self.checker = Some(conn);
        self.pool.start_trial(&mut self.cx, server, terms)
    }

    pub fn pins(&self) -> Option<&PinKeeper> {
        self.cx.pins.as_deref()
    }

    pub fn handle_pins(&mut self, pins: PinKeeper) {
        self.run(|hub| hub.merged().replace_pins(pins)).ok();
    }

    pub fn repin(&mut self, server: &str, definitions: Definitions) -> Result<(), &'static str> {
        self.cx.pin(server, definitions)
    }

    /// They could not be saved.
    pub fn give_up_pins(&mut self, server: &str) {
        self.run(|hub| hub.merged().give_up_pins(server)).ok();
    }

    pub fn audit_trail(&mut self) -> Option<&mut AuditTrail> {
        self.cx.audit.as_deref_mut()
    }

    /// `None` while a server of the endpoint is still being tried.
    pub fn check_health(&mut self, endpoint: ServerId) -> Option<Result<(), Fault>> {
        self.run(|hub| hub.pool.check_health(&mut hub.cx, endpoint))
    }

    pub fn handle_readiness_probe(&mut self) -> Option<&'static str> {
        self.pool.probe_readiness(&mut self.cx)
    }

    pub fn load_catalog(
        &mut self,
        text: &str,
        unix_now: Time,
        servers: &[(ServerId, Fingerprint)],
    ) -> Result<(), String> {
        self.merged().load(text, unix_now, servers)
    }

    pub fn catalog_text(&mut self, unix_now: Time, servers: &[(ServerId, Fingerprint)]) -> String {
        self.merged().text(unix_now, servers)
    }

    pub fn handle_new_account(&mut self, remote: &Rc<RemoteConfig>) {
        self.run(|hub| hub.merged().handle_new_account(remote)).ok();
    }

    /// The servers without whose items a merged list has gone out.
    pub fn missing_servers(&self) -> Vec<&str> {
        self.pool
            .servers
            .entries()
            .filter(|(id, _)| self.catalog.is_missed(*id))
            .map(|(_, it)| it.name.as_str())
            .collect()
    }

    pub fn last_words(&self) -> Vec<(&str, &str)> {
        self.report.last_words(&self.pool)
    }

    /// Servers that have not changed keep everything that they have, but for what revoked tokens opened.
    pub fn handle_config(&mut self, config: Rc<Config>) {
        let before = std::mem::replace(&mut self.config, config.clone());
        self.cx.config = config.clone();
        let (gone, new) = self.pool.servers.compare(&[&config.servers[..], &config.groups].concat());
        let mut names: Vec<String> = new.iter().map(|server| server.name.clone()).collect();
        for (id, name) in gone {
            self.end_server(id, SERVER_GONE);
            names.push(name);
        }
        let revocation = &Revocation { before: &before.access, now: &config.access };
        self.run(|hub| hub.dialogue().announce_rights(revocation)).ok();
        self.run(|hub| hub.sessions().revoke(revocation)).ok();
        self.run(|hub| hub.pipeline().revoke(revocation)).ok();
        self.run(|hub| hub.pool.revoke(&mut hub.cx, revocation)).ok();
        self.merged().revoke(revocation).ok();
        for server in new {
            self.pool.servers.add(server);
        }
        self.run(|hub| hub.cx.emit(Event::Announce(names, Lists::ALL)));
    }

    fn end_server(&mut self, id: ServerId, reason: &'static str) {
        self.run(|hub| hub.pipeline().end_calls_of_server(id, reason)).ok();
        self.run(|hub| hub.sessions().close_where(|session| session.server() == id, &Fault::busy(reason))).ok();
        self.catalog.forget_server(&mut self.cx, id).ok();
        self.run(|hub| hub.pool.stop_server(&mut hub.cx, id)).ok();
        self.pool.remove_server(&mut self.cx, id).ok();
        self.report.forget_server(id);
    }

    pub fn start_draining(&mut self) {
        self.cx.is_draining = true;
        self.run(|hub| hub.pool.start_draining(&mut hub.cx)).ok();
    }

    pub fn is_draining(&self) -> bool {
        self.cx.is_draining
    }

    pub fn has_open_calls(&self) -> bool {
        self.calls.iter().any(|(_, call)| !call.is_listening())
    }

    pub fn end_everything(&mut self) {
        for server in self.pool.servers.ids_where(|_| true) {
            self.end_server(server, "The gateway is shutting down");
        }
        self.cx.stop_admitting();
        self.cx.pins = None;
        self.catalog.stop(&mut self.cx);
    }
}
