//! What every part is lent for one step: the time, the budget, the timers, and the queues of events and of output.

use super::events::{CallReply, Conclusion, Event, Events};
use super::facts::Outcome;
use super::origins::Origins;
use super::ports::{Action, CallId, Command, ConnId, LinkId, OfferId, Order, QuestionId, ServerId, SessionId};
use crate::base::Time;
use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::base::timers::{Timer, Timers};
use crate::config::model::Config;
use crate::limits;
use crate::mcp::names::Secret;
use crate::mcp::pins::{Definitions, PinKeeper};
use crate::observe::audit_trail::AuditTrail;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use crate::rpc::splice::Splice;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alarm {
    Admission,
    Server(ServerId),
    Session(SessionId),
    Call(CallId),
    Link(LinkId),
    Question(QuestionId),
    /// A rule may stop the link.
    Stop(LinkId),
    /// A child has had its time to answer a ping.
    Ping(LinkId),
    Offer(OfferId),
    /// The catalog has news.
    Catalog,
    /// The replies that were written from it are no longer worth keeping.
    Composed,
}

pub struct Context {
    pub config: Rc<Config>,
    pub now: Time,
    /// New calls are refused, and open ones may finish.
    pub is_draining: bool,
    /// A session or a link that waits may have got room.
    pub needs_admission: bool,
    admission_timer: Timer,
    pub events: Events,
    pub budget: Budget,
    pub timers: Timers<Alarm>,
    pub splice: Splice,
    pub origins: Origins,
    pub pins: Option<Box<PinKeeper>>,
    pub audit: Option<Box<AuditTrail>>,
    actions: VecDeque<Action>,
    random: Box<dyn FnMut() -> Secret>,
}

impl Context {
    pub fn new(config: Rc<Config>, budget: Budget, random: Box<dyn FnMut() -> Secret>) -> Self {
        Self {
            pins: None,
            audit: config.oversight.audit_file.is_some().then(Box::default),
            config,
            now: Time::ZERO,
            is_draining: false,
            needs_admission: false,
            admission_timer: Timer::default(),
            events: Events::default(),
            budget,
            timers: Timers::default(),
            splice: Splice::default(),
            origins: Origins::default(),
            actions: VecDeque::new(),
            random,
        }
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn end_call(&mut self, id: CallId, outcome: Outcome, reply: CallReply) {
        self.emit(Event::End(id, Conclusion { outcome, reply }));
    }

    /// A step that fails may have left edits half made, which are dropped.
    pub fn fail_call(&mut self, id: CallId, fault: Fault) {
        self.splice.discard();
        let is_refusal = fault.status != 200 || fault.code == INVALID_PARAMS;
        self.end_call(id, if is_refusal { Outcome::Refused } else { Outcome::Failed }, CallReply::Fault(fault));
    }

    pub fn has_status(&self) -> bool {
        self.config.http.status_path.is_some() || self.config.one_off.is_some()
    }

    /// Whether anything would show a call's method and tool.
    pub fn reports_calls(&self) -> bool {
        self.config.traces.is_some() || self.has_status() || log::log_enabled!(log::Level::Info)
    }

    pub fn check_not_draining(&self) -> Result<(), Fault> {
        if self.is_draining { Err(Fault::busy("The gateway is shutting down")) } else { Ok(()) }
    }

    pub fn admit_later(&mut self) {
        self.timers.advance(&mut self.admission_timer, Alarm::Admission, self.now + limits::RECHECK);
    }

    pub fn stop_admitting(&mut self) {
        self.timers.clear(&mut self.admission_timer);
    }

    /// Makes these the server's pins, and has them saved. The error says why it stays as it was.
    pub fn pin(&mut self, server: &str, definitions: Definitions) -> Result<(), &'static str> {
        self.pins.as_mut().ok_or("there is no --pinFile")?.record(server, definitions)?;
        self.act(Action::SavePins(server.into()));
        Ok(())
    }

    pub fn secret(&mut self) -> Secret {
        (self.random)()
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn order(&mut self, conn: ConnId, order: Order) {
        self.act(Action::Front(conn, order));
    }

    pub fn command(&mut self, link: LinkId, command: Command) {
        self.act(Action::Back(link, command));
    }

    pub fn pending_actions(&self) -> usize {
        self.actions.len()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.actions.pop_front();
        if action.is_none() {
            self.actions.shrink_to(64);
            self.splice.discard();
        }
        action
    }

    /// `part` of `text`, with the edits that have been made since the last message.
    pub fn edited(&mut self, text: &Text, part: &str, pool: Pool) -> Result<Message, Fault> {
        self.splice.finish(text, part, &self.budget, pool)
    }

    /// The same for a whole message, which also gets `id` in place of its own.
    pub fn edited_under(&mut self, id: &str, text: &Text, message: &Envelope, pool: Pool) -> Result<Message, Fault> {
        self.splice.replace(message.id.unwrap_or_default(), id);
        self.edited(text, message.text, pool)
    }

    pub fn keep(&self, text: &Text, part: &str, pool: Pool) -> Shared {
        text.keep(part, &self.budget, pool)
    }

    pub fn format(&self, pool: Pool, text: fmt::Arguments) -> Message {
        Message::format(&self.budget, pool, text)
    }
}

/// The first bytes of a random secret are as good as any hash.
#[derive(Default)]
struct FirstBytes(u64);

impl Hasher for FirstBytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().copied().map_or(self.0, u64::from_ne_bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Finds a record by the unguessable name that a client holds for it.
pub struct BySecret<S, T>(HashMap<S, T, BuildHasherDefault<FirstBytes>>);

impl<S, T> Default for BySecret<S, T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<S: Eq + Hash, T: Copy> BySecret<S, T> {
    pub fn insert(&mut self, secret: S, id: T) {
        self.0.insert(secret, id);
    }

    pub fn get(&self, secret: &S) -> Option<T> {
        self.0.get(secret).copied()
    }

    /// Gives the table's memory back once a peak has passed.
    pub fn remove(&mut self, secret: &S) {
        self.0.remove(secret);
        if self.0.capacity() > 64 && self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to_fit();
        }
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.values().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// For the unit tests of the parts, which run on virtual time.
#[cfg(test)]
pub mod testing {
    use super::*;
    use crate::base::arena::Key;
    use crate::config::model::ServerConfig;
    use crate::limits::MIB;
    use serde_json::Value;

    pub const SECOND: Time = Time::from_secs(1);

    pub fn id<K: Key>(number: u64) -> K {
        K::from_bits((number << 32 | number).try_into().unwrap())
    }

    pub fn server(flags: &str) -> Rc<ServerConfig> {
        Config::for_test(&format!("--stdio server {flags}")).servers.remove(0)
    }

    pub fn parse(message: &Message) -> Value {
        serde_json::from_str(&message.to_string()).unwrap()
    }

    impl Context {
        pub fn for_test() -> Self {
            Self::with_flags("")
        }

        pub fn with_flags(flags: &str) -> Self {
            let config = Rc::new(Config::for_test(&format!("--stdio server {flags}")));
            let mut random = fastrand::Rng::with_seed(1);
            Self::new(config, Budget::new(8 * MIB, MIB), Box::new(move || Secret(random.u128(..).to_be_bytes())))
        }

        /// Empties the queue, and returns the messages in it, for clients and servers alike.
        pub fn take_messages(&mut self) -> Vec<Value> {
            let message = |action| match action {
                Action::Front(_, Order::Send(delivery)) => Some(parse(&delivery.message)),
                Action::Back(_, Command::Send(message, _)) => Some(parse(&message)),
                _ => None,
            };
            self.actions.drain(..).filter_map(message).collect()
        }

        /// Moves the clock to when the loop would next wake, and returns whose deadline has come, if any has.
        pub fn skip_to_alarm(&mut self) -> Option<Alarm> {
            self.now = self.timers.next_due()?;
            self.timers.pop_due(self.now)
        }
    }
}
