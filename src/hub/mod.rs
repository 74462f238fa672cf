//! Where fronts and backs meet: sessions, calls and links, with no I/O and no clock.
//!
//! Inputs are the `handle_*` and `open_*` methods. After each, the reactor takes every action from
//! `poll_action`. Ids may be stale, and a stale id does nothing.

mod admission;
mod call;
mod dispatch;
mod errands;
mod greeting;
mod intake;
mod link;
mod notifications;
mod parking;
mod pool;
pub mod ports;
mod questions;
mod replay;
mod replies;
mod report;
mod rounds;
mod server;
mod session;
mod stream;
mod subscriptions;
mod teardown;

#[cfg(test)]
mod invariants;

pub use session::Transport;
pub use stream::{Exchange, Resumption};

use crate::base::Time;
use crate::base::arena::Arena;
use crate::base::budget::Budget;
use crate::base::timers::{Timer, Timers};
use crate::config::model::Config;
use crate::mcp::names::Secret;
use crate::rpc::splice::Splice;
use ports::{Action, CallId, Command, ConnId, LinkId, Order, QuestionId, ServerId, SessionId, StreamId};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::RandomState;
use std::rc::Rc;

#[derive(Clone, Copy)]
enum Alarm {
    Admission,
    Server(ServerId),
    Session(SessionId),
    Call(CallId),
    Link(LinkId),
    Question(QuestionId),
}

pub struct Hub {
    pub config: Rc<Config>,
    pub budget: Budget,
    pub now: Time,
    random: Box<dyn FnMut() -> Secret>,
    digest_key: RandomState,
    servers: Arena<ServerId, server::Server>,
    sessions: Arena<SessionId, session::Session>,
    streams: Arena<StreamId, stream::Stream>,
    calls: Arena<CallId, call::Call>,
    links: Arena<LinkId, link::Link>,
    questions: Arena<QuestionId, questions::Question>,
    sessions_by_secret: HashMap<Secret, SessionId>,
    questions_by_secret: HashMap<Secret, QuestionId>,
    parked_by_secret: HashMap<Secret, CallId>,
    /// Ids sort by age, so these are first come, first served.
    queued_sessions: BTreeSet<SessionId>,
    queued_links: BTreeSet<LinkId>,
    admission_timer: Timer,
    needs_admission: bool,
    /// Why the queue of links last stood still.
    obstacle: &'static str,
    replay_bytes: usize,
    is_draining: bool,
    has_failed_check: bool,
    counters: report::Counters,
    timers: Timers<Alarm>,
    splice: Splice,
    actions: VecDeque<Action>,
}

impl Hub {
    pub fn new(config: Rc<Config>, budget: Budget, random: Box<dyn FnMut() -> Secret>) -> Self {
        let mut hub = Self {
            config: config.clone(),
            budget,
            now: Time::ZERO,
            random,
            digest_key: RandomState::new(),
            servers: Arena::default(),
            sessions: Arena::default(),
            streams: Arena::default(),
            calls: Arena::default(),
            links: Arena::default(),
            questions: Arena::default(),
            sessions_by_secret: HashMap::new(),
            questions_by_secret: HashMap::new(),
            parked_by_secret: HashMap::new(),
            queued_sessions: BTreeSet::new(),
            queued_links: BTreeSet::new(),
            admission_timer: Timer::default(),
            needs_admission: false,
            obstacle: "--maxChildren",
            replay_bytes: 0,
            is_draining: false,
            has_failed_check: false,
            counters: report::Counters::default(),
            timers: Timers::default(),
            splice: Splice::default(),
            actions: VecDeque::new(),
        };
        hub.handle_config(config);
        hub
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.actions.pop_front();
        if action.is_none() {
            self.actions.shrink_to(64);
            self.splice.discard();
        }
        action
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        if self.needs_admission { Some(self.now) } else { self.timers.next_due() }
    }

    /// Fires one timer. Returns whether one was due.
    pub fn handle_timeout(&mut self) -> bool {
        match self.timers.pop_due(self.now) {
            None => return false,
            Some(Alarm::Admission) => self.needs_admission = true,
            Some(Alarm::Server(id)) => self.refill_spares(id),
            Some(Alarm::Session(id)) => self.handle_session_timeout(id),
            Some(Alarm::Call(id)) => self.handle_call_timeout(id),
            Some(Alarm::Link(id)) => self.handle_link_timeout(id),
            Some(Alarm::Question(id)) => self.expire_question(id),
        }
        true
    }

    fn order(&mut self, conn: ConnId, order: Order) {
        self.actions.push_back(Action::Front(conn, order));
    }

    fn command(&mut self, link: LinkId, command: Command) {
        self.actions.push_back(Action::Back(link, command));
    }
}

/// Removes a secret, and gives the table's memory back once a peak has passed.
fn forget<T>(table: &mut HashMap<Secret, T>, secret: Secret) {
    table.remove(&secret);
    if table.capacity() > 64 && table.len() < table.capacity() / 8 {
        table.shrink_to_fit();
    }
}
