//! The record of a call, its states and its deadline.

use super::ruled::RuleEffects;
use super::speaker::Speaker;
use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::base::message::Message;
use crate::base::text::{Shared, Text, clip};
use crate::base::timers::Timer;
use crate::hub::auditing;
use crate::hub::context::{Alarm, Context};
use crate::hub::events::CallReply;
use crate::hub::facts::{Client, Outcome, Patience};
use crate::hub::ports::{CallId, Caller, LinkId, Sender, ServerId, SessionId, StreamId};
use crate::json;
use crate::limits::LABEL_BYTES;
use crate::mcp::abilities::Abilities;
use crate::mcp::headers::ParamHeaders;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::listen::Lists;
use crate::mcp::meta::SUBSCRIPTION;
use crate::mcp::names::Secret;
use crate::mcp::version::Era;
use crate::observe::audit_entry::AuditEntry;
use crate::observe::spans::Trace;
use crate::rpc::fault::Fault;
use compact_str::CompactString;
use std::borrow::Cow;

/// One sending of the request.
pub(super) struct Sending {
    /// The id under which the server owes a reply.
    pub upstream: u64,
    /// Kept if it may have to be sent again.
    pub request: Option<Shared>,
    /// What the server asked for and the request had not declared.
    pub missing: Abilities,
}

pub(super) enum ParkedOn {
    /// A legacy server is still working on the call. Its reply can only be last in the backlog.
    Answers { attempt: Sending, backlog: Vec<Shared> },
    /// A modern child has finished its round. This is its own `requestState`, as JSON.
    Retry { server_state: Option<Shared> },
    /// The gateway has asked whether this request may run.
    Consent { request: Shared },
}

pub(super) struct Round {
    pub request: Shared,
    /// The modern server's own `requestState`, as JSON.
    pub server_state: Option<Shared>,
    /// The members of the next `inputResponses`.
    pub answers: Message,
    /// The server asked nothing, and only wants the request again.
    pub is_polling: bool,
}

pub(super) enum Stage {
    /// Only within the step that brought it.
    Arriving,
    /// It waits for its session, its server, or that server's handshake.
    Held {
        request: Shared,
    },
    Sent(Sending),
    /// A legacy server has asked a modern client, and more questions may be right behind.
    Gathering(Sending),
    /// The client has `input_required`, and may retry with this secret.
    Parked {
        secret: Secret,
        on: Box<ParkedOn>,
    },
    /// A legacy client is being asked for a modern server, or a retry waits its turn.
    BetweenRounds(Box<Round>),
    /// A `subscriptions/listen`. Without an `upstream` the gateway serves it.
    Listening {
        lists: Lists,
        upstream: Option<u64>,
    },
}

/// Where the reply goes, with the client's own bytes. A retry replaces all of it.
pub(super) struct ReplyTo {
    pub stream: StreamId,
    pub id: CompactString,
    pub progress_token: Option<CompactString>,
}

impl ReplyTo {
    pub fn new(stream: StreamId, request: &Incoming) -> Self {
        let id = request.envelope.id.unwrap_or_default().into();
        Self { stream, id, progress_token: request.progress_token.map(Into::into) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.id.len() + self.progress_token.as_ref().map_or(0, CompactString::len)
    }
}

/// What outlasts the call's attempts.
pub(super) struct Past {
    pub was_sent_again: bool,
    pub rounds: u32,
    pub highest_progress: f64,
    /// Of the method and arguments, which a retry must repeat.
    pub digest: u64,
}

/// What a call's timer meant.
#[derive(Debug, PartialEq)]
pub enum Overdue {
    NotYet,
    Parking,
    NoRetry,
    NextRound,
    NoServer,
    NoProgress,
}

pub struct Call {
    pub(super) id: CallId,
    server: ServerId,
    /// If it came to the merged endpoint. `server` is the same until the call has found its own.
    merged_endpoint: Option<ServerId>,
    /// The JSON of the name that it called, without a prefix, if that had one.
    own_name: Option<CompactString>,
    pub(super) ruling: Option<Box<RuleEffects>>,
    /// A rule judges one of its arguments, which its tool must then have.
    pub is_bounded: bool,
    pub audit: Option<Box<AuditEntry>>,
    marked_server: Option<ServerId>,
    session: Option<SessionId>,
    /// Its session's `initialize`.
    pub(super) initialize: Option<Shared>,
    pub(super) is_on_channel: bool,
    client: Client,
    caller: Caller,
    link: Option<LinkId>,
    pub(super) reply_to: ReplyTo,
    pub(super) speaker: Speaker,
    pub(super) method: Method,
    pub(super) is_task: bool,
    /// Present for a modern request over HTTP, whose parameters must agree with them.
    pub(super) param_headers: Option<ParamHeaders>,
    method_label: CompactString,
    tool_label: CompactString,
    trace: Option<Box<Trace>>,
    pub(super) stage: Stage,
    pub(super) past: Past,
    started: Time,
    pub(super) last_progress: Time,
    pub(super) timer: Timer,
    pub(super) charge: Charge,
}

impl Call {
    pub(super) fn new(
        cx: &Context,
        id: CallId,
        sender: &mut Sender,
        stream: StreamId,
        request: &Incoming,
        speaker: Speaker,
    ) -> Result<Self, Fault> {
        let reply_to = ReplyTo::new(stream, request);
        let headers = sender.param_headers.iter().flatten();
        let header_bytes: usize = headers.map(|(name, value)| name.len() + value.len() + 64).sum();
        let heap_bytes = reply_to.heap_bytes()
            + header_bytes
            + sender.caller.heap_bytes()
            + speaker.extras.len()
            + sender.trace.as_ref().map_or(0, |trace| size_of::<Trace>() + trace.state.len());
        let charge = cx.budget.record(size_of::<Self>() + heap_bytes + 2 * LABEL_BYTES);
        let client = match (sender.session, &sender.visitor) {
            (Some(session), _) => Client::Session(session),
            (None, Some(visitor)) => Client::Visitor(visitor.nonce),
            (None, None) => Client::Anonymous(stream),
        };
        Ok(Self {
            charge: charge.ok_or_else(Fault::out_of_memory)?,
            id,
            server: sender.server,
            merged_endpoint: None,
            own_name: None,
            ruling: None,
            is_bounded: false,
            audit: auditing::begin(cx, &sender.caller, request),
            marked_server: sender.marked_server.take(),
            session: sender.session,
            initialize: None,
            is_on_channel: false,
            client,
            caller: sender.caller.clone(),
            link: None,
            reply_to,
            speaker,
            method: request.method,
            is_task: request.task.is_some(),
            param_headers: sender.param_headers.take(),
            method_label: CompactString::default(),
            tool_label: CompactString::default(),
            trace: sender.trace.take(),
            stage: Stage::Arriving,
            past: Past { was_sent_again: false, rounds: 0, highest_progress: f64::NEG_INFINITY, digest: 0 },
            started: cx.now,
            last_progress: cx.now,
            timer: Timer::default(),
        })
    }

    pub fn server(&self) -> ServerId {
        self.server
    }

    /// The server whose endpoint the client called.
    pub fn endpoint(&self) -> ServerId {
        self.merged_endpoint.unwrap_or(self.server)
    }

    pub fn note_merged(&mut self) {
        self.merged_endpoint = Some(self.server);
    }

    pub fn is_merged(&self) -> bool {
        self.merged_endpoint.is_some()
    }

    /// Hands a call of the merged endpoint to one server.
    pub fn redirect(&mut self, server: ServerId, own_name: Option<CompactString>) {
        if let (Method::CallTool, Some(name)) = (self.method, own_name.as_deref().and_then(json::string)) {
            self.tool_label = clip(&name, LABEL_BYTES).into();
        }
        self.charge.set(self.charge.bytes() + own_name.as_ref().map_or(0, CompactString::len));
        self.server = server;
        self.own_name = own_name;
    }

    /// The JSON that its server gets in place of the name in the request.
    pub fn own_name(&self) -> Option<&str> {
        self.ruling.as_ref().and_then(|ruling| ruling.own_name.as_deref()).or(self.own_name.as_deref())
    }

    pub fn own_tool<'a>(&'a self, request: &Incoming<'a>) -> Option<Cow<'a, str>> {
        json::string(self.own_name().or(request.name)?)
    }

    /// The tool as its server's own endpoint offers it, without a prefix.
    pub fn offered_tool<'a>(&'a self, request: &Incoming<'a>) -> Option<Cow<'a, str>> {
        json::string(self.own_name.as_deref().or(request.name)?)
    }

    /// Its request named something with the mark of this server, which is its own from now on.
    pub fn marked_server(&self) -> Option<ServerId> {
        self.marked_server
    }

    pub fn session(&self) -> Option<SessionId> {
        self.session
    }

    pub fn note_session(&mut self, initialize: Option<&Shared>, is_channel: bool) {
        self.initialize = initialize.cloned();
        self.is_on_channel = is_channel;
    }

    pub fn client(&self) -> Client {
        self.client
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn renew_caller(&mut self, caller: Caller) {
        self.caller = caller;
    }

    pub fn speaker(&self) -> &Speaker {
        &self.speaker
    }

    pub fn era(&self) -> Era {
        self.speaker.era
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// Only for a call that will be reported.
    pub fn keep_labels(&mut self, request: &Incoming) {
        let tool = if request.method == Method::CallTool { request.subject() } else { None };
        self.method_label = clip(&request.envelope.method, LABEL_BYTES).into();
        self.tool_label = clip(tool.as_deref().unwrap_or_default(), LABEL_BYTES).into();
    }

    /// The method, and the tool if there is one, cut to fit a log line.
    pub fn labels(&self) -> (&str, &str) {
        (&self.method_label, &self.tool_label)
    }

    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_deref()
    }

    pub fn trace_mut(&mut self) -> Option<&mut Trace> {
        self.trace.as_deref_mut()
    }

    /// A call that was held goes on now, or ends. `link_started` is when its server was started, if it has one.
    pub fn note_end_of_wait(&mut self, now: Time, link_started: Option<Time>) {
        if self.is_held()
            && let Some(trace) = &mut self.trace
        {
            trace.wait.get_or_insert((link_started, now));
        }
    }

    pub fn started(&self) -> Time {
        self.started
    }

    /// As the client wrote it.
    pub fn request_id(&self) -> &CompactString {
        &self.reply_to.id
    }

    /// For its reply, which is the last thing that needs it.
    pub fn take_request_id(&mut self) -> CompactString {
        std::mem::take(&mut self.reply_to.id)
    }

    /// A parked call has had its response, and waits for a new one.
    pub fn stream(&self) -> Option<StreamId> {
        if self.is_parked() { None } else { Some(self.reply_to.stream) }
    }

    pub fn link(&self) -> Option<LinkId> {
        self.link
    }

    pub fn bind(&mut self, link: LinkId) {
        self.link = Some(link);
    }

    pub(super) fn attempt(&self) -> Option<&Sending> {
        match &self.stage {
            Stage::Sent(attempt) | Stage::Gathering(attempt) => Some(attempt),
            Stage::Parked { on, .. } => match &**on {
                ParkedOn::Answers { attempt, .. } => Some(attempt),
                ParkedOn::Retry { .. } | ParkedOn::Consent { .. } => None,
            },
            Stage::Arriving | Stage::Held { .. } | Stage::BetweenRounds(_) | Stage::Listening { .. } => None,
        }
    }

    /// The id under which it was last sent.
    pub fn upstream(&self) -> Option<u64> {
        match self.stage {
            Stage::Listening { upstream, .. } => upstream,
            _ => self.attempt().map(|attempt| attempt.upstream),
        }
    }

    pub fn kept_request(&self) -> Option<&Shared> {
        match &self.stage {
            Stage::Held { request } => Some(request),
            Stage::BetweenRounds(round) => Some(&round.request),
            Stage::Parked { on, .. } => match &**on {
                ParkedOn::Consent { request } => Some(request),
                ParkedOn::Answers { attempt, .. } => attempt.request.as_ref(),
                ParkedOn::Retry { .. } => None,
            },
            _ => self.attempt()?.request.as_ref(),
        }
    }

    pub(super) fn keep_request(&self, cx: &Context, text: &Text, request: &Incoming) -> Shared {
        self.kept_request().cloned().unwrap_or_else(|| cx.keep(text, request.envelope.text, Pool::Request))
    }

    /// What it takes from the pool of records.
    pub fn charged_bytes(&self) -> usize {
        self.charge.bytes() + self.audit.as_ref().map_or(0, |entry| entry.charged_bytes(Pool::Record))
    }

    pub fn hold(&mut self, cx: &Context, text: &Text, request: &Incoming) {
        self.stage = Stage::Held { request: self.keep_request(cx, text, request) };
    }

    /// Holds a call that has no link.
    pub fn wait_until(&mut self, cx: &mut Context, text: &Text, request: &Incoming, due: Time) -> Result<(), Fault> {
        if self.kept_request().is_none() && cx.budget.is_tight(Pool::Request) {
            return Err(Fault::out_of_memory());
        }
        self.hold(cx, text, request);
        self.set_timer(cx, due);
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held { .. })
    }

    pub fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    pub fn is_gathering(&self) -> bool {
        matches!(self.stage, Stage::Gathering(_))
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked { .. })
    }

    pub fn is_between_rounds(&self) -> bool {
        matches!(self.stage, Stage::BetweenRounds(_))
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.stage, Stage::Listening { .. })
    }

    pub fn listens_to(&self, changed: Lists) -> bool {
        matches!(self.stage, Stage::Listening { lists, .. } if !lists.and(changed).is_empty())
    }

    /// Whether a server's question can travel with this call.
    pub fn can_be_asked(&self) -> bool {
        self.era() == Era::Legacy || self.method.may_need_input()
    }

    /// Whether its client has also declared what that question needs.
    pub fn can_answer(&self, needed: Option<Abilities>) -> bool {
        self.can_be_asked() && self.speaker.abilities.unwrap_or_default().covers(needed.unwrap_or_default())
    }

    /// The status of a modern response, and the headers of an `initialize`'s, depend on the reply.
    pub fn can_begin_response_early(&self) -> bool {
        self.era() == Era::Legacy && self.method != Method::Initialize
    }

    /// Whether a request that its server turned away without running may go once more. It counts the attempt.
    pub fn try_again(&mut self) -> bool {
        let is_untouched = self.past.rounds == 0 && matches!(self.stage, Stage::Sent(_));
        is_untouched && !std::mem::replace(&mut self.past.was_sent_again, true)
    }

    pub fn restart_clock(&mut self, now: Time) {
        self.last_progress = now;
    }

    fn deadline(&self, patience: Patience) -> Option<Time> {
        match patience {
            Patience::ForProgress(_) if self.is_listening() => None,
            Patience::ForServer(time) | Patience::ForProgress(time) => Some(self.last_progress + time),
            Patience::Endless => None,
        }
    }

    pub fn set_deadline(&mut self, cx: &mut Context, patience: Patience) {
        match self.deadline(patience) {
            // Only a call whose wait begins now is sure to have all of its time left.
            Some(due) if self.last_progress == cx.now => {
                cx.timers.set_distant(&mut self.timer, Alarm::Call(self.id), due)
            }
            due => self.set_timer(cx, due),
        }
    }

    pub fn set_timer(&mut self, cx: &mut Context, due: impl Into<Option<Time>>) {
        cx.timers.set(&mut self.timer, Alarm::Call(self.id), due);
    }

    /// Progress only moves `last_progress`, so the timer may fire early, and is then set again.
    pub fn handle_timeout(&mut self, cx: &mut Context, patience: Patience) -> Overdue {
        match (&self.stage, patience) {
            (Stage::Gathering(_), _) => Overdue::Parking,
            (Stage::Parked { .. }, _) => Overdue::NoRetry,
            (Stage::BetweenRounds(round), _) if round.is_polling => Overdue::NextRound,
            _ if self.deadline(patience).is_none_or(|due| due > cx.now) => {
                self.set_deadline(cx, patience);
                Overdue::NotYet
            }
            (_, Patience::ForServer(_)) => Overdue::NoServer,
            (_, Patience::ForProgress(_) | Patience::Endless) => Overdue::NoProgress,
        }
    }

    /// A reply that the gateway writes itself, with the result that `write` produces.
    pub fn result(
        &self,
        cx: &mut Context,
        write: impl FnOnce(&mut Context, &mut Message) -> Result<(), Fault>,
    ) -> Result<Message, Fault> {
        let mut message =
            cx.format(Pool::Reply, format_args!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, self.reply_to.id));
        write(cx, &mut message)?;
        message.push("}");
        Ok(message)
    }

    /// Ends the call with the result that `write` produces.
    pub fn succeed(&self, cx: &mut Context, write: impl FnOnce(&mut Context, &mut Message) -> Result<(), Fault>) {
        match self.result(cx, write) {
            Ok(reply) => cx.end_call(self.id, Outcome::Ok, CallReply::Message(reply, 200)),
            Err(fault) => cx.fail_call(self.id, fault),
        }
    }

    pub fn succeed_with(&self, cx: &mut Context, result: &str) {
        self.succeed(cx, |_, message| {
            message.push(result);
            Ok(())
        });
    }

    /// Ends a subscription in good order.
    pub fn finish_listen(&self, cx: &mut Context) {
        let tag = self.request_id();
        self.succeed_with(cx, &format!(r#"{{"resultType":"complete","_meta":{{"{SUBSCRIPTION}":{tag}}}}}"#));
    }

    pub fn error(&self, cx: &Context, fault: &Fault) -> (Message, u16) {
        // To a legacy client 404 means that its session is gone.
        let status = if self.era() == Era::Legacy && fault.status == 404 { 200 } else { fault.status };
        (fault.response(Some(&self.reply_to.id), &cx.budget, Pool::Reply), status)
    }
}

#[cfg(test)]
impl Call {
    pub fn forget_charge(&mut self, cx: &Context) {
        std::mem::forget(std::mem::replace(&mut self.charge, cx.budget.nothing(Pool::Record)));
    }

    pub fn swap_upstream(&mut self, new: u64) {
        match &mut self.stage {
            Stage::Sent(attempt) => attempt.upstream = new,
            _ => unreachable!("only a plain call is swapped"),
        }
    }
}
