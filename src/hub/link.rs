//! A conversation with a server: one child, or one session with a remote.

use super::call::Client;
use super::errands::Errand;
use super::greeting::Greeting;
use super::ports::{CallId, Command, Flow, LinkId, Post, Purpose, QuestionId, ServerId, SessionId, Variables};
use super::subscriptions::Watch;
use super::{Alarm, Hub};
use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::base::message::Message;
use crate::base::text::Shared;
use crate::base::timers::Timer;
use crate::config::model::ServerConfig;
use crate::limits;
use crate::mcp::handshake::{Hello, Intro};
use crate::mcp::version::{Era, MODERN};
use crate::rpc::fault::Fault;
use compact_str::CompactString;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Request,
    Session(SessionId),
    Shared,
    Spare,
    /// Started to see whether it can be.
    Trial,
    /// On its way out.
    Nobody,
}

pub(super) enum LinkState {
    /// It has no back yet, and waits for admission.
    Queued,
    /// A shared child has died, and the next waits out its back-off.
    Resting,
    /// It has a back and no handshake: a spare for a session, or a remote that has lost its session.
    Idle,
    Greeting(Box<Greeting>),
    Ready,
    Stopping,
}

pub(super) enum Waiting {
    Call(CallId),
    Notice(Shared),
}

/// A call whose client has left or cancelled, and which a shared child may still be working on.
pub(super) struct Abandoned {
    pub upstream: u64,
    /// `None` stands for any number of calls that there was no room to remember.
    pub client: Option<Client>,
    pub until: Time,
}

pub(super) struct Link {
    pub server: ServerId,
    pub config: Rc<ServerConfig>,
    pub variables: Variables,
    pub owner: Owner,
    pub state: LinkState,
    pub hello: Option<Hello>,
    /// From the latest handshake.
    pub intro: Option<Intro>,
    pub last_id: u64,
    /// Calls that the server owes a reply, in the order of their ids.
    pub sent: VecDeque<(u64, CallId)>,
    pub waiting: VecDeque<Waiting>,
    /// Every call that is bound to this link, in whatever state.
    pub call_count: usize,
    pub errands: Vec<(u64, Errand)>,
    pub questions: Vec<QuestionId>,
    pub sessions: BTreeSet<SessionId>,
    pub watches: BTreeMap<Box<str>, Watch>,
    pub abandoned: VecDeque<Abandoned>,
    /// A task goes on reporting progress after its call has been answered.
    pub task_tokens: VecDeque<(u64, CompactString)>,
    pub flow: Flow,
    unread_retort_bytes: usize,
    pub has_spoken: bool,
    pub has_served: bool,
    pub is_verbose: bool,
    pub has_listed_tools: bool,
    pub has_exited_on_probe: bool,
    /// Attempts in a row to reach a remote, or to listen to a modern server.
    pub failures: u32,
    pub failed_starts: u32,
    pub started: Time,
    pub resident_bytes: u64,
    pub measured_at: Time,
    pub timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

impl Link {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn era(&self) -> Era {
        self.intro.as_ref().map_or(Era::Legacy, |intro| intro.era)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, LinkState::Ready)
    }

    pub fn has_back(&self) -> bool {
        !matches!(self.state, LinkState::Queued | LinkState::Resting)
    }

    pub fn is_owned(&self) -> bool {
        matches!(self.owner, Owner::Session(_))
    }

    /// A shared child for one set of `--headerToEnv` values, which nobody uses now.
    pub fn is_unused_variant(&self) -> bool {
        self.owner == Owner::Shared && self.variables.is_some() && self.call_count == 0 && self.sessions.is_empty()
    }

    pub fn call(&self, upstream: u64) -> Option<CallId> {
        self.sent.binary_search_by_key(&upstream, |&(id, _)| id).ok().map(|index| self.sent[index].1)
    }

    /// The ids of all requests that the server has yet to answer.
    pub fn owed(&self) -> impl Iterator<Item = u64> {
        self.sent.iter().map(|(upstream, _)| *upstream).chain(self.errands.iter().map(|(upstream, _)| *upstream))
    }

    pub fn take_call(&mut self, upstream: u64) -> Option<CallId> {
        let index = self.sent.binary_search_by_key(&upstream, |&(id, _)| id).ok()?;
        let call = self.sent.remove(index).map(|(_, call)| call);
        if self.sent.is_empty() {
            self.sent.shrink_to(64);
        }
        call
    }

    /// What a remote needs beside the message. `mirrored` is header lines.
    pub fn post(&self, purpose: Purpose, mirrored: &str) -> Option<Post> {
        self.config.is_remote().then(|| {
            let is_modern_request = !mirrored.is_empty();
            let version = match (purpose, &self.intro) {
                _ if is_modern_request => MODERN,
                (Purpose::Handshake(_), _) | (_, None) => "",
                (_, Some(intro)) => intro.version(),
            };
            let headers = if version.is_empty() {
                String::new()
            } else {
                format!("MCP-Protocol-Version: {version}\r\n{mirrored}")
            };
            Post { purpose, is_modern_request, headers }
        })
    }
}

impl Hub {
    pub(super) fn new_link(
        &mut self,
        server: ServerId,
        owner: Owner,
        variables: Variables,
        hello: Option<Hello>,
    ) -> Result<LinkId, Fault> {
        let config = self.servers.get(server).ok_or_else(super::intake::server_gone)?.config.clone();
        // The rest is for its back's record, and the small lists that every link comes to have.
        let charge = self.budget.record(size_of::<Link>() + 2 * limits::KIB).ok_or_else(Fault::out_of_memory)?;
        let id = self.links.insert(Link {
            server,
            config,
            variables,
            owner,
            state: LinkState::Queued,
            hello,
            intro: None,
            last_id: 0,
            sent: VecDeque::new(),
            waiting: VecDeque::new(),
            call_count: 0,
            errands: Vec::new(),
            questions: Vec::new(),
            sessions: BTreeSet::new(),
            watches: BTreeMap::new(),
            abandoned: VecDeque::new(),
            task_tokens: VecDeque::new(),
            flow: Flow::Clear,
            unread_retort_bytes: 0,
            has_spoken: false,
            has_served: false,
            is_verbose: false,
            has_listed_tools: false,
            has_exited_on_probe: false,
            failures: 0,
            failed_starts: 0,
            started: self.now,
            resident_bytes: 0,
            measured_at: self.now,
            timer: Timer::default(),
            charge,
        });
        self.enqueue_link(id);
        Ok(id)
    }

    /// Sends a notification or a response.
    pub(super) fn tell(&mut self, id: LinkId, message: Message) {
        if let Some(link) =
            self.links.get(id).filter(|link| matches!(link.state, LinkState::Greeting(_) | LinkState::Ready))
        {
            self.command(id, Command::Send(message, link.post(Purpose::Notice, "")));
        }
    }

    /// Answers a server's request on the gateway's own account. A server that asks without reading could
    /// fill the pool with these, so it gets only so many.
    pub(super) fn retort(&mut self, id: LinkId, message: Message) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.unread_retort_bytes = link.unread_retort_bytes.saturating_add(message.len());
        let is_half_full = self.budget.used(Pool::Request) > self.budget.limit(Pool::Request) / 2;
        let is_flooding =
            link.unread_retort_bytes > limits::UNREAD_RETORT_BYTES && (link.flow != Flow::Clear || is_half_full);
        if !is_flooding && !self.budget.is_overdrawn(Pool::Request) {
            self.tell(id, message);
        }
    }

    /// Tells the server to stop working on a request. A modern remote learns it from the closed stream.
    pub(super) fn cancel_upstream(&mut self, id: LinkId, upstream: u64) {
        let Some(link) = self.links.get(id).filter(|link| link.is_ready()) else { return };
        let (is_remote, era) = (link.config.is_remote(), link.era());
        if !is_remote || era == Era::Legacy {
            let text = format_args!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{upstream}}}}}"#
            );
            self.tell(id, Message::format(&self.budget, Pool::Request, text));
        }
        if is_remote {
            self.command(id, Command::Abandon);
        }
    }

    pub fn handle_flow(&mut self, id: LinkId, flow: Flow) {
        if let Some(link) = self.links.get_mut(id) {
            link.flow = flow;
            if flow == Flow::Clear {
                link.unread_retort_bytes = 0;
            }
        }
    }

    pub fn is_awaiting(&self, id: LinkId, upstream: u64) -> bool {
        self.links.get(id).is_some_and(|link| link.owed().any(|owed| owed == upstream))
    }

    pub fn is_shared(&self, id: LinkId) -> bool {
        self.links.get(id).is_some_and(|link| link.owner == Owner::Shared)
    }

    pub(super) fn arm_link(&mut self, id: LinkId, due: impl Into<Option<Time>>) {
        if let Some(link) = self.links.get_mut(id) {
            self.timers.set(&mut link.timer, Alarm::Link(id), due);
        }
    }

    pub(super) fn handle_link_timeout(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        match link.state {
            LinkState::Resting => {
                self.counters.restarts += 1;
                self.enqueue_link(id);
            }
            LinkState::Greeting(_) => self.handle_greeting_timeout(id),
            LinkState::Ready if link.owner == Owner::Trial => self.fail_link(id, "it did not list its tools in time"),
            LinkState::Idle | LinkState::Ready if link.is_unused_variant() => self.stop_link(id),
            LinkState::Idle => self.greet(id),
            LinkState::Ready => self.renew_subscriptions(id),
            LinkState::Queued | LinkState::Stopping => {}
        }
    }
}
