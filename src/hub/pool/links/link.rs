//! A conversation with one child, or one session with a remote: its state, and the calls that wait for it or are on it.

use super::activity::Activity;
use super::handshake::Handshake;
use super::lease::Lease;
use super::ledger::Ledger;
use super::reading::{PinCheck, Survey, ToolListing};
use super::served::Served;
use super::watches::Watches;
use crate::base::Time;
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::bug::{Checked, required};
use crate::base::message::Message;
use crate::base::text::Shared;
use crate::base::timers::Timer;
use crate::config::model::ServerConfig;
use crate::hub::context::{Alarm, Context};
use crate::hub::facts::{Client, Destination, Findings, Patience, Role, ToolUse};
use crate::hub::holds::Holds;
use crate::hub::ports::{
    CallId, Caller, Command, Flow, LinkId, OfferId, Passed, Purpose, ServerId, SessionId, ToolCount, Variables,
};
use crate::limits;
use crate::mcp::handshake::{Greeting, Hello};
use crate::mcp::schemas::KnownSchemas;
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

/// What an input has done to a conversation that the pool must hear of.
#[must_use]
pub enum Progress {
    Nothing,
    Ready,
    /// `is_broken` blames the server, as opposed to one client's request.
    HandshakeFailed {
        fault: Fault,
        is_broken: bool,
    },
    Pinged {
        is_well: bool,
    },
    ToolsListed(Box<ToolCount>),
    Surveyed(OfferId, Box<Findings>),
}

pub enum Waiting {
    Call { id: CallId, is_initialize: bool },
    Notice(Shared),
    Survey(Box<Survey>),
}

/// A request that the gateway makes for itself.
pub(super) enum OwnRequest {
    /// Hears of list changes from a modern server.
    ListenToLists,
    /// Hears of one resource's updates from a modern server.
    ListenToResource(Box<str>),
    ListTools(Box<ToolListing>),
    Survey(Box<Survey>),
    /// For a health check.
    Ping,
}

pub(super) enum Phase {
    /// A spare that waits for its session, or a remote that has lost its session.
    Idle,
    Handshake(Box<Handshake>),
    Ready {
        own_requests: Vec<(u64, OwnRequest)>,
        /// A legacy server has been told to send every log message.
        is_verbose: bool,
    },
    Stopping,
}

/// What lasts as long as one child, or one remote back.
pub(super) struct BackLife {
    pub phase: Phase,
    /// From the latest handshake. A remote that has lost its session may still reply to calls of the old one.
    pub greeting: Option<Greeting>,
    pub started: Time,
    /// False for a child until it is known to have run its program.
    pub has_run: bool,
    pub has_spoken: bool,
    pub has_served: bool,
    list_changes: u32,
    /// Whether any of those was more than what the server announces at every start.
    has_changed_lists: bool,
    pub pin_check: PinCheck,
    pub flow: Flow,
    pub unread_refusal_bytes: usize,
}

pub struct Link {
    pub(super) id: LinkId,
    server: ServerId,
    config: Rc<ServerConfig>,
    variables: Variables,
    pub(in crate::hub::pool) lease: Lease,
    /// What `--check` is told when the link has gone.
    pub(in crate::hub::pool) verdict: Option<Box<Result<Passed, String>>>,
    /// Of a caller's link, whose tools may differ from those of the server's other children.
    pub(super) schemas: Option<KnownSchemas>,
    pub(super) hello: Option<Hello>,
    /// `None` while it waits for admission, or for a restart.
    pub(super) back: Option<BackLife>,
    pub(super) ledger: Ledger,
    pub(super) waiting: VecDeque<Waiting>,
    pub(super) watches: Watches,
    pub questions: Holds,
    served: Served,
    pub(in crate::hub::pool) activity: Activity,
    pub(super) has_exited_on_probe: bool,
    /// Attempts in a row to reach a remote, or to listen to a modern server.
    pub(super) failures: u32,
    timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    charge: Charge,
}

impl Link {
    pub(super) fn new(
        cx: &Context,
        id: LinkId,
        server: ServerId,
        config: Rc<ServerConfig>,
        role: Role,
        variables: Variables,
        hello: Option<Hello>,
    ) -> Result<Self, Fault> {
        let extra_bytes = hello.as_ref().and_then(Hello::terms).map_or(0, |terms| terms.extras.len());
        // The rest is for its back's record, and for what the other parts keep about every link.
        let charge = cx.budget.record(size_of::<Self>() + extra_bytes + 2 * limits::KIB);
        Ok(Self {
            id,
            server,
            config,
            variables,
            lease: Lease::new(role),
            verdict: None,
            schemas: None,
            hello,
            back: None,
            ledger: Ledger::default(),
            waiting: VecDeque::new(),
            watches: Watches::default(),
            questions: Holds::default(),
            served: Served::default(),
            activity: Activity::default(),
            has_exited_on_probe: false,
            failures: 0,
            timer: Timer::default(),
            charge: charge.ok_or_else(Fault::out_of_memory)?,
        })
    }

    pub fn server(&self) -> ServerId {
        self.server
    }

    pub fn config(&self) -> &Rc<ServerConfig> {
        &self.config
    }

    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    pub fn role(&self) -> Role {
        self.lease.role
    }

    /// Of a caller's link.
    pub fn owner(&self) -> Option<&Caller> {
        self.lease.tenant.as_ref().filter(|_| self.role() == Role::Caller)
    }

    pub fn sessions(&self) -> &BTreeSet<SessionId> {
        &self.lease.sessions
    }

    /// How many calls are bound to it, in whatever state.
    pub fn call_count(&self) -> usize {
        self.lease.calls
    }

    /// Whether it is one caller's, and waits for that caller to come back.
    pub fn is_unused(&self) -> bool {
        let is_one_callers = self.role() == Role::Caller || (self.role() == Role::Shared && self.variables.is_some());
        is_one_callers && !self.lease.is_held()
    }

    /// Only once it has made a handshake.
    pub fn destination(&self) -> Checked<Destination<'_>> {
        Ok(Destination { config: &self.config, greeting: required(self.greeting())?, role: self.role() })
    }

    pub fn patience(&self, cx: &Context) -> Patience {
        if !self.has_run() || self.is_stopping() {
            Patience::ForServer(cx.config.limits.queue_timeout)
        } else {
            self.config.policy.request_timeout.map_or(Patience::Endless, Patience::ForProgress)
        }
    }

    /// What a link writes while it is being stopped is ignored.
    pub fn is_heard(&self) -> bool {
        self.has_back() && !self.is_stopping()
    }

    pub(super) fn phase(&self) -> Option<&Phase> {
        self.back.as_ref().map(|back| &back.phase)
    }

    pub fn has_back(&self) -> bool {
        self.back.is_some()
    }

    pub fn has_run(&self) -> bool {
        self.back.as_ref().is_some_and(|back| back.has_run)
    }

    pub fn note_run(&mut self) {
        self.back.iter_mut().for_each(|back| back.has_run = true);
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase(), Some(Phase::Idle))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase(), Some(Phase::Ready { .. }))
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase(), Some(Phase::Stopping))
    }

    /// Whether it is in its handshake, or about to be.
    pub fn is_starting(&self) -> bool {
        self.hello.is_some() && matches!(self.phase(), Some(Phase::Idle | Phase::Handshake(_)))
    }

    pub fn started(&self) -> Option<Time> {
        self.back.as_ref().map(|back| back.started)
    }

    pub fn has_spoken(&self) -> bool {
        self.back.as_ref().is_some_and(|back| back.has_spoken)
    }

    pub fn has_served(&self) -> bool {
        self.back.as_ref().is_some_and(|back| back.has_served)
    }

    pub fn hello(&self) -> Option<&Hello> {
        self.hello.as_ref()
    }

    pub fn greeting(&self) -> Option<&Greeting> {
        self.back.as_ref()?.greeting.as_ref()
    }

    pub fn era(&self) -> Era {
        self.greeting().map_or(Era::Legacy, |greeting| greeting.era)
    }

    pub fn set_timer(&mut self, cx: &mut Context, due: impl Into<Option<Time>>) {
        cx.timers.set(&mut self.timer, Alarm::Link(self.id), due);
    }

    /// A link that has a back and no conversation begins one in this turn.
    pub fn greet_soon(&mut self, cx: &mut Context) {
        if self.is_idle() {
            self.set_timer(cx, cx.now);
        }
    }

    /// Returns whether the change is among the `expected` ones with which the server starts.
    pub fn note_list_change(&mut self, now: Time, expected: u32) -> bool {
        let Some(back) = &mut self.back else { return false };
        back.pin_check = PinCheck::Due;
        back.list_changes = back.list_changes.saturating_add(1);
        let is_expected = back.list_changes <= expected && now < back.started + limits::SLOW_START;
        back.has_changed_lists |= !is_expected;
        is_expected
    }

    pub fn list_changes(&self) -> u32 {
        self.back.as_ref().map_or(0, |back| back.list_changes)
    }

    pub fn has_changed_lists(&self) -> bool {
        self.back.as_ref().is_some_and(|back| back.has_changed_lists)
    }

    /// For a spare that was started before its client was known.
    pub fn offer_hello(&mut self, hello: Hello) {
        self.hello.get_or_insert(hello);
    }

    pub fn start(&mut self, cx: &mut Context) {
        self.served = Served::default();
        self.back = Some(BackLife {
            phase: Phase::Idle,
            greeting: None,
            started: cx.now,
            has_run: false,
            has_spoken: false,
            has_served: false,
            list_changes: 0,
            has_changed_lists: false,
            pin_check: PinCheck::Due,
            flow: Flow::Clear,
            unread_refusal_bytes: 0,
        });
        cx.command(self.id, Command::Start(self.config.clone(), self.variables.clone()));
    }

    /// Asks the back to end, if there is one and it has not been asked.
    pub fn stop(&mut self, cx: &mut Context) {
        if let Some(back) = self.back.as_mut().filter(|back| !matches!(back.phase, Phase::Stopping)) {
            back.phase = Phase::Stopping;
            self.set_timer(cx, None);
            cx.command(self.id, Command::Stop);
        }
    }

    pub fn handle_flow(&mut self, flow: Flow) {
        if let Some(back) = &mut self.back {
            back.flow = flow;
            if flow == Flow::Clear {
                back.unread_refusal_bytes = 0;
            }
        }
    }

    fn flow(&self) -> Flow {
        self.back.as_ref().map_or(Flow::Clear, |back| back.flow)
    }

    /// Whether a message would be written in this turn, and need no memory after it.
    pub fn writes_at_once(&self) -> bool {
        self.is_ready() && self.flow() == Flow::Clear
    }

    /// Whether a message that cannot be written at once may wait.
    pub fn check_room(&self, budget: &Budget, bytes: usize) -> Result<(), Fault> {
        let is_too_far_behind = match self.flow() {
            Flow::Clear => false,
            // Like a client, a child may be at most the largest message behind.
            Flow::Behind(backlog) => backlog + bytes > budget.max_message() + limits::READ_BYTES,
            Flow::Stalled => true,
        };
        if is_too_far_behind {
            return Err(Fault::busy("The server is not reading its input, and no more is kept for it (--maxMemory)"));
        }
        // A large one has been paid for already, and small ones must not take the room that answers need.
        if bytes <= limits::READ_BYTES && budget.is_tight(Pool::Request) { Err(Fault::out_of_memory()) } else { Ok(()) }
    }

    pub fn hold_call(&mut self, id: CallId, is_initialize: bool) {
        self.waiting.push_back(Waiting::Call { id, is_initialize });
    }

    pub fn forget_held_call(&mut self, call: CallId) {
        self.waiting.retain(|waiting| !matches!(waiting, Waiting::Call { id, .. } if *id == call));
    }

    pub fn forget_held_notices(&mut self) {
        self.waiting.retain(|waiting| matches!(waiting, Waiting::Call { .. }));
    }

    pub fn held_calls(&self) -> impl Iterator<Item = CallId> {
        self.waiting.iter().filter_map(|it| if let Waiting::Call { id, .. } = it { Some(*id) } else { None })
    }

    pub fn take_waiting(&mut self) -> VecDeque<Waiting> {
        std::mem::take(&mut self.waiting)
    }

    /// The id that `send_call` will expect a reply under.
    pub fn next_id(&self) -> u64 {
        self.ledger.peek_id()
    }

    /// `mirrored` is the header lines of a request to a modern remote.
    pub fn send_call(&mut self, cx: &mut Context, call: CallId, request: Message, mirrored: &str) -> Checked {
        required(self.back.as_mut())?.has_served = true;
        let upstream = self.ledger.add_call(call);
        self.send(cx, request, Purpose::Request(upstream), mirrored);
        Ok(())
    }

    pub fn call(&self, upstream: u64) -> Option<CallId> {
        self.ledger.call(upstream)
    }

    /// The calls that the server owes a reply, oldest first, with their ids there.
    pub fn calls(&self) -> impl Iterator<Item = (u64, CallId)> + Clone {
        self.ledger.calls()
    }

    /// Stops expecting a reply.
    pub fn take_call(&mut self, upstream: u64) -> Option<CallId> {
        self.ledger.take_call(upstream)
    }

    /// `task_result` is the result, if it could name a task.
    pub fn note_reply(&mut self, upstream: u64, task_result: Option<&str>) {
        self.ledger.take_call(upstream);
        self.failures = 0;
        if let Some(result) = task_result {
            self.activity.note_result(result, self.era());
        }
    }

    /// A modern client has got `input_required`, and its retry must find this very server.
    pub fn note_round(&mut self, now: Time) {
        self.activity.note_round(now, self.config.policy.question_timeout);
    }

    pub fn note_retry(&mut self) {
        self.activity.note_retry();
    }

    pub fn has_had_tasks(&self) -> bool {
        self.activity.has_had_tasks
    }

    pub fn usage(&self) -> ToolUse {
        self.activity.usage
    }

    pub fn served(&self) -> &Served {
        &self.served
    }

    pub fn note_served(&mut self, caller: &Caller) {
        if self.role() == Role::Shared {
            self.served.note_call(caller);
        }
    }

    /// The server may go on working on a call whose client has left.
    pub fn note_abandoned(&mut self, now: Time, upstream: u64, client: Client) {
        if self.role() == Role::Shared && self.is_ready() {
            self.served.note_abandoned(now, upstream, client, self.config.policy.question_timeout);
        }
    }

    pub fn note_late_reply(&mut self, upstream: u64) {
        self.served.note_late_reply(upstream);
    }

    /// Whether a call, a question, a task or a subscription would be cut short by its end.
    pub fn is_at_work(&self, now: Time) -> bool {
        let is_watched = self.watches.uris().next().is_some();
        self.call_count() > 0 || self.questions.any() || self.activity.is_awaited(now) || is_watched
    }

    pub fn keep_task_token(&mut self, budget: &Budget, upstream: u64, token: &str, session: SessionId) {
        self.ledger.keep_task_token(budget, upstream, token, session);
    }

    pub fn task_token(&self, upstream: u64) -> Option<(&str, SessionId)> {
        self.ledger.task_token(upstream)
    }

    pub(super) fn own_requests(&self) -> &[(u64, OwnRequest)] {
        if let Some(Phase::Ready { own_requests, .. }) = self.phase() { own_requests } else { &[] }
    }

    pub(super) fn own_requests_mut(&mut self) -> Option<&mut Vec<(u64, OwnRequest)>> {
        if let Phase::Ready { own_requests, .. } = &mut self.back.as_mut()?.phase { Some(own_requests) } else { None }
    }

    pub(super) fn take_own_request(&mut self, upstream: u64) -> Option<OwnRequest> {
        let requests = self.own_requests_mut()?;
        let position = requests.iter().position(|(id, _)| *id == upstream)?;
        Some(requests.swap_remove(position).1)
    }

    pub fn is_being_surveyed(&self) -> bool {
        self.own_requests().iter().any(|(_, request)| matches!(request, OwnRequest::Survey(_)))
            || self.waiting.iter().any(|waiting| matches!(waiting, Waiting::Survey(_)))
    }

    pub fn is_awaiting(&self, upstream: u64) -> bool {
        self.call(upstream).is_some() || self.owed().any(|owed| owed == upstream)
    }

    /// The ids of all requests that the server has yet to answer.
    pub fn owed(&self) -> impl Iterator<Item = u64> {
        let handshake = if let Some(Phase::Handshake(handshake)) = self.phase() { handshake.owed() } else { [None; 2] };
        let own = self.own_requests().iter().map(|(upstream, _)| *upstream);
        self.calls().map(|(upstream, _)| upstream).chain(own).chain(handshake.into_iter().flatten())
    }
}

#[cfg(test)]
impl Link {
    pub fn charged_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn swap_first_calls(&mut self) {
        self.ledger.swap_first_calls();
    }
}
