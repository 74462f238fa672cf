//! A client's request, from its arrival to its one outcome.

use super::link::LinkState;
use super::ports::{CallId, Caller, LinkId, QuestionId, ServerId, SessionId, StreamId};
use super::{Alarm, Hub};
use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::base::message::Message;
use crate::base::text::Shared;
use crate::base::timers::Timer;
use crate::mcp::abilities::Abilities;
use crate::mcp::headers::ParamHeaders;
use crate::mcp::incoming::Method;
use crate::mcp::level::Level;
use crate::mcp::listen::Lists;
use crate::mcp::names::Secret;
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;
use compact_str::CompactString;

/// Calls with equal values here are known to come from one client.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Client {
    Session(SessionId),
    Visitor(Secret),
    Anonymous(StreamId),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallState {
    /// For its session, its child or that child's handshake.
    Held,
    Sent,
    /// A `subscriptions/listen`. It hears of no list until it has been acknowledged.
    Listening(Lists),
    /// A legacy server has asked a modern client, and more questions may be right behind.
    Gathering,
    /// The client has `input_required`, and may retry with this state.
    Parked(Secret),
    /// A legacy client is being asked for a modern server, or a retry waits its turn.
    BetweenRounds,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Ok,
    /// The server answered with an error.
    Error,
    Cancelled,
    Timeout,
    /// The gateway turned it down.
    Refused,
    /// The server or the way to it failed.
    Failed,
}

pub(super) const OUTCOMES: [&str; 6] = ["ok", "error", "cancelled", "timeout", "refused", "failed"];

/// What only a call that takes several rounds needs.
#[derive(Default)]
pub(super) struct Detour {
    pub rounds: u32,
    /// The modern server's own `requestState`, as JSON.
    pub server_state: Option<Shared>,
    /// The members of the next `inputResponses`.
    pub answers: Option<Message>,
    /// What a legacy server sent while the call was parked. Its reply can only be last.
    pub backlog: Vec<Shared>,
    /// What the server asked for and the request had not declared.
    pub missing: Abilities,
}

pub(super) struct Call {
    pub server: ServerId,
    pub stream: Option<StreamId>,
    pub session: Option<SessionId>,
    pub link: Option<LinkId>,
    pub client: Client,
    pub caller: Caller,
    /// The client's own bytes.
    pub id: CompactString,
    pub progress_token: Option<CompactString>,
    pub method: Method,
    pub method_label: CompactString,
    pub tool_label: CompactString,
    pub era: Era,
    pub version: Version,
    /// `None` is a client that has not said.
    pub abilities: Option<Abilities>,
    pub log_level: Option<Level>,
    pub param_headers: Option<ParamHeaders>,
    pub state: CallState,
    /// The id under which the server owes a reply.
    pub upstream: Option<u64>,
    /// Kept while it may have to be sent, or sent again.
    pub request: Option<Shared>,
    pub was_retried: bool,
    pub is_task: bool,
    pub digest: u64,
    pub progress: f64,
    pub questions: Vec<QuestionId>,
    pub detour: Option<Box<Detour>>,
    pub started: Time,
    pub last_progress: Time,
    pub timer: Timer,
    pub charge: Charge,
}

impl Call {
    pub fn detour(&mut self) -> &mut Detour {
        self.detour.get_or_insert_default()
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.state, CallState::Listening(_))
    }

    pub fn parked_bytes(&self) -> usize {
        self.detour.iter().flat_map(|detour| &detour.backlog).map(Shared::held_bytes).sum()
    }
}

impl Hub {
    /// Answers a call here, with the result that `write` produces.
    pub(super) fn succeed(&mut self, id: CallId, write: impl FnOnce(&mut Self, &mut Message)) {
        if let Some(message) = self.result_for(id, write) {
            self.end_call(id, Some((message, 200)), Outcome::Ok);
        }
    }

    pub(super) fn succeed_empty(&mut self, id: CallId) {
        self.succeed(id, |_, message| message.push("{}"));
    }

    pub(super) fn result_for(&mut self, id: CallId, write: impl FnOnce(&mut Self, &mut Message)) -> Option<Message> {
        let start = format_args!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, self.calls.get(id)?.id);
        let mut message = Message::format(&self.budget, Pool::Reply, start);
        write(self, &mut message);
        message.push("}");
        Some(message)
    }

    pub(super) fn fail_call(&mut self, id: CallId, fault: &Fault) {
        let is_refusal = fault.status != 200 || fault.code == crate::rpc::fault::INVALID_PARAMS;
        self.fail_call_as(id, fault, if is_refusal { Outcome::Refused } else { Outcome::Failed });
    }

    pub(super) fn fail_call_as(&mut self, id: CallId, fault: &Fault, outcome: Outcome) {
        let Some(call) = self.calls.get(id) else { return };
        // To a legacy client 404 means that its session is gone.
        let status = if call.era == Era::Legacy && fault.status == 404 { 200 } else { fault.status };
        self.end_call(id, Some((fault.response(Some(&call.id), &self.budget, Pool::Reply), status)), outcome);
    }

    /// Sets the timer for the state that the call is in.
    pub(super) fn arm_call(&mut self, id: CallId) {
        let Some(call) = self.calls.get(id) else { return };
        let due = self.call_deadline(call).map(|(due, _)| due);
        if let Some(call) = self.calls.get_mut(id) {
            self.timers.set(&mut call.timer, Alarm::Call(id), due);
        }
    }

    /// When the call fails, and whether that is for want of a turn.
    fn call_deadline(&self, call: &Call) -> Option<(Time, bool)> {
        let link = call.link.and_then(|link| self.links.get(link));
        if link.is_some_and(|link| matches!(link.state, LinkState::Queued | LinkState::Resting | LinkState::Stopping)) {
            return Some((call.last_progress + self.config.limits.queue_timeout, true));
        }
        let timeout = self
            .servers
            .get(call.server)?
            .config
            .policy
            .request_timeout
            .filter(|_| link.is_some() && !call.is_listening());
        timeout.map(|timeout| (call.last_progress + timeout, false))
    }

    pub(super) fn handle_call_timeout(&mut self, id: CallId) {
        let Some(call) = self.calls.get(id) else { return };
        match (call.state, self.call_deadline(call).filter(|(due, _)| *due <= self.now)) {
            (CallState::Gathering, _) => self.park_questions(id),
            (CallState::Parked(_), _) => self.end_call(id, None, Outcome::Timeout),
            (CallState::BetweenRounds, _) if call.questions.is_empty() => self.start_round(id),
            (_, Some((_, true))) => {
                let is_queued = call.link.is_some_and(|link| self.queued_links.contains(&link));
                let cause = if is_queued { self.obstacle } else { "it keeps exiting" };
                self.fail_call(id, &Fault::busy(format!("No server could be started within --queueTimeout ({cause})")));
            }
            (_, Some((_, false))) => {
                self.fail_call_as(
                    id,
                    &Fault::failed("The server made no progress within --requestTimeout"),
                    Outcome::Timeout,
                );
            }
            (_, None) => self.arm_call(id),
        }
    }
}
