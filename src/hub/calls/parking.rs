//! A modern client gets `input_required`, and its call waits here, child and all, for the retry.
//! The `requestState` that it gets is unguessable, used once, and bound to the caller and the parameters.

use super::call::{Call, ParkedOn, ReplyTo, Stage};
use super::registry::Calls;
use super::speaker::Speaker;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::bug::{Bug, Checked};
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::hub::context::Context;
use crate::hub::ports::{CallId, Sender, StreamId};
use crate::json;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::for_modern_client::{self, unknown_state};
use crate::mcp::incoming::Incoming;
use crate::mcp::names::Secret;
use crate::rpc::envelope::{Envelope, Kind};
use crate::rpc::fault::Fault;

const INPUT_REQUIRED: &str = r#"{"resultType":"input_required","inputRequests":{"#;

/// What a retry has to set going.
pub enum Resumed {
    /// The retry goes to the modern child, with these members in place of its `requestState`.
    Forward(Message),
    /// The retry holds a legacy server's answers, and never reaches it, or the tool would run twice.
    Answers { backlog: Vec<Shared> },
    /// The retry holds the user's answer, and the request that was kept is the one to run.
    Consent,
}

impl Call {
    /// Whether the request declared what a legacy server's question needs. If not, that explains its failure later.
    pub fn has_ability(&mut self, needed: Abilities) -> bool {
        let is_declared = self.speaker.abilities.unwrap_or_default().covers(needed);
        let attempt = match &mut self.stage {
            Stage::Sent(attempt) | Stage::Gathering(attempt) => Some(attempt),
            Stage::Parked { on, .. } => {
                if let ParkedOn::Answers { attempt, .. } = &mut **on {
                    Some(attempt)
                } else {
                    None
                }
            }
            Stage::Arriving | Stage::Held { .. } | Stage::BetweenRounds(_) | Stage::Listening { .. } => None,
        };
        if let Some(attempt) = attempt.filter(|_| !is_declared) {
            attempt.missing = attempt.missing.with(needed);
        }
        is_declared
    }

    /// Waits a moment, so that questions that were sent together share a round.
    pub fn gather_questions(&mut self, cx: &mut Context) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Arriving) {
            Stage::Sent(attempt) => {
                self.set_timer(cx, cx.now + limits::GATHER_QUESTIONS);
                Stage::Gathering(attempt)
            }
            other => other,
        };
    }

    /// The questions were withdrawn before the client heard of them.
    pub fn stop_gathering(&mut self) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Arriving) {
            Stage::Gathering(attempt) => Stage::Sent(attempt),
            other => other,
        };
    }

    /// Keeps what a legacy server sends for a parked call, for the retry. Returns whether there was room.
    pub fn add_to_backlog(&mut self, cx: &Context, text: &Text, message: &Envelope) -> bool {
        let Stage::Parked { on, .. } = &mut self.stage else { return false };
        let ParkedOn::Answers { backlog, .. } = &mut **on else { return false };
        let has_room = match message.kind {
            Kind::Response => backlog.len() <= limits::PARKED_MESSAGES,
            Kind::Request | Kind::Notification => {
                backlog.len() < limits::PARKED_MESSAGES && !cx.budget.is_tight(Pool::Reply)
            }
        };
        if has_room {
            backlog.push(cx.keep(text, message.text, Pool::Reply));
        }
        has_room
    }

    pub fn backlog_bytes(&self) -> usize {
        let Stage::Parked { on, .. } = &self.stage else { return 0 };
        let ParkedOn::Answers { backlog, .. } = &**on else { return 0 };
        backlog.iter().map(Shared::held_bytes).sum()
    }

    /// A legacy server demanded these through an error, so its call is over and the retry is a new one.
    pub fn demand_elicitations(&self, cx: &mut Context, text: &Text, elicitations: &str) -> Result<Message, Fault> {
        let needed = Abilities::needed("elicitation/create", r#"{"mode":"url"}"#).unwrap_or_default();
        if !self.speaker.abilities.is_some_and(|abilities| abilities.covers(needed)) {
            return Err(for_modern_client::missing_capability(needed));
        }
        if json::elements(elicitations).nth(limits::QUESTIONS_A_LINK).is_some() {
            return Err(Fault::failed(format!(
                "The server demands more than {} elicitations",
                limits::QUESTIONS_A_LINK
            )));
        }
        self.result(cx, |cx, message| {
            message.push(INPUT_REQUIRED);
            for (index, params) in json::elements(elicitations).enumerate() {
                message.push_format(format_args!(r#"{}"url-{index}":"#, if index == 0 { "" } else { "," }));
                for_modern_client::push_input_request(
                    message,
                    &mut cx.splice,
                    "elicitation/create",
                    text,
                    Some(params),
                )?;
            }
            message.push("}}");
            Ok(())
        })
    }
}

impl Calls {
    /// Parks a call on a legacy server's `questions`, each with its key. Returns the client's `input_required`.
    pub fn park_on_answers(
        &mut self,
        cx: &mut Context,
        id: CallId,
        questions: &[(Secret, Shared)],
        timeout: Time,
    ) -> Result<Message, Fault> {
        let call = self.calls.require_mut(id)?;
        let secret = cx.secret();
        let reply = call.result(cx, |cx, message| {
            message.push(INPUT_REQUIRED);
            for (index, (key, question)) in questions.iter().enumerate() {
                let text = Text::Shared(question.clone());
                let request = Envelope::scan(&text)?;
                message.push_format(format_args!(r#"{}"{key}":"#, if index == 0 { "" } else { "," }));
                for_modern_client::push_input_request(message, &mut cx.splice, &request.method, &text, request.params)?;
            }
            message.push_format(format_args!(r#"}},"requestState":"{secret}"}}"#));
            Ok(())
        })?;
        let Stage::Gathering(attempt) = std::mem::replace(&mut call.stage, Stage::Arriving) else {
            return Err(Bug::report("a call is parked without having gathered questions").into());
        };
        self.park(cx, id, secret, ParkedOn::Answers { attempt, backlog: Vec::new() }, timeout)?;
        Ok(reply)
    }

    /// A modern child's state may mean something only to that process, so the retry must come back to it.
    pub fn park_on_retry(
        &mut self,
        cx: &mut Context,
        id: CallId,
        text: &Text,
        reply: &Envelope,
        result: &str,
        timeout: Time,
    ) -> Result<Message, Fault> {
        let call = self.calls.require(id)?;
        let secret = cx.secret();
        let server_state = json::get(result, "requestState").map(|state| cx.keep(text, state, Pool::Reply));
        let mut tail = cx.splice.remove(result, &["requestState"]);
        cx.splice.append(&mut tail, format_args!(r#""requestState":"{secret}""#));
        cx.splice.replace(reply.id.unwrap_or_default(), &call.reply_to.id);
        let reply = cx.edited(text, reply.text, Pool::Reply)?;
        self.park(cx, id, secret, ParkedOn::Retry { server_state }, timeout)?;
        Ok(reply)
    }

    fn park(&mut self, cx: &mut Context, id: CallId, secret: Secret, on: ParkedOn, timeout: Time) -> Checked {
        let call = self.calls.require_mut(id)?;
        call.stage = Stage::Parked { secret, on: Box::new(on) };
        call.set_timer(cx, cx.now + timeout);
        self.parked.insert(secret, id);
        Ok(())
    }

    /// The parked call whose `requestState` a request has.
    pub fn find_parked(&self, request: &Incoming) -> Option<CallId> {
        let state = request.retry_state()?;
        self.parked.get(&Secret::parse(&json::string(state)?)?)
    }

    /// A retry that is refused leaves the call parked, so that a stranger's guess costs its owner nothing.
    pub fn resume(
        &mut self,
        cx: &Context,
        id: CallId,
        sender: &Sender,
        stream: StreamId,
        retry: &Incoming,
    ) -> Result<Resumed, Fault> {
        let call = self.calls.require_mut(id)?;
        let is_same_client =
            call.endpoint() == sender.server && call.session() == sender.session && *call.caller() == sender.caller;
        if !is_same_client || call.past.digest != for_modern_client::digest(retry, &self.digest_key) {
            return Err(unknown_state());
        }
        let reply_to = ReplyTo::new(stream, retry);
        if !call.charge.try_add(reply_to.heap_bytes().saturating_sub(call.reply_to.heap_bytes())) {
            return Err(Fault::out_of_memory());
        }
        let Stage::Parked { secret, on } = std::mem::replace(&mut call.stage, Stage::Arriving) else {
            return Err(Bug::report("a call is resumed without being parked").into());
        };
        self.parked.remove(&secret);
        call.reply_to = reply_to;
        call.speaker = Speaker::modern(retry);
        call.last_progress = cx.now;
        match *on {
            ParkedOn::Answers { attempt, backlog } => {
                call.stage = Stage::Sent(attempt);
                Ok(Resumed::Answers { backlog })
            }
            ParkedOn::Consent { request } => {
                call.stage = Stage::Held { request };
                Ok(Resumed::Consent)
            }
            ParkedOn::Retry { server_state } => {
                let mut restored = Message::new(&cx.budget, Pool::Request);
                if let Some(state) = server_state {
                    restored.push(r#""requestState":"#);
                    restored.push_shared(state);
                }
                Ok(Resumed::Forward(restored))
            }
        }
    }
}
