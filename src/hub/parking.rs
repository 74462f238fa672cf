//! A modern client gets `input_required`, and its call waits here, child and all, for the retry.
//! The `requestState` that it gets is unguessable, used once, and bound to the caller and the parameters.

use super::call::{CallState, Outcome};
use super::notifications::Addressee;
use super::ports::{CallId, Order, Sender, StreamId};
use super::questions::{Asker, NO_CAPABILITY, cannot_ask};
use super::{Alarm, Hub, forget};
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::base::text::Text;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::for_modern_client;
use crate::mcp::incoming::Incoming;
use crate::mcp::level::Level;
use crate::mcp::names::Secret;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;
use crate::rpc::json;

const INPUT_REQUIRED: &str = r#"{"resultType":"input_required","inputRequests":{"#;

impl Hub {
    /// A legacy server's request arrives during a modern client's call.
    pub(super) fn ask_modern_client(
        &mut self,
        id: CallId,
        text: &Text,
        request: &Envelope,
        needed: Option<Abilities>,
    ) -> Result<(), Fault> {
        let Some((call, link)) = self.calls.get_mut(id).and_then(|call| call.link.map(|link| (call, link))) else {
            return Ok(());
        };
        let needed = needed.filter(|_| call.method.may_need_input());
        let needed =
            needed.ok_or_else(|| cannot_ask("in its MCP revision only a tool, a prompt or a resource may ask"))?;
        if !call.abilities.unwrap_or_default().covers(needed) {
            call.detour().missing = call.detour().missing.with(needed);
            return Err(cannot_ask(NO_CAPABILITY));
        }
        if self.budget.is_tight(Pool::Reply) {
            return Err(Fault::out_of_memory());
        }
        let held = text.keep(request.text, &self.budget, Pool::Reply);
        let asker = Asker::Request(request.id.unwrap_or_default().into());
        self.new_question(link, Addressee { call: Some(id), session: None }, asker)?.held = Some(held);
        self.gather_questions(id);
        Ok(())
    }

    /// Waits a moment, so that questions that were sent together share a round.
    pub(super) fn gather_questions(&mut self, id: CallId) {
        if let Some(call) =
            self.calls.get_mut(id).filter(|call| call.state == CallState::Sent && !call.questions.is_empty())
        {
            call.state = CallState::Gathering;
            self.timers.set(&mut call.timer, Alarm::Call(id), self.now + limits::GATHER_QUESTIONS);
        }
    }

    pub(super) fn park_questions(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(id) else { return };
        if call.questions.is_empty() {
            call.state = CallState::Sent;
            return self.arm_call(id);
        }
        let (questions, secret) = (call.questions.clone(), (self.random)());
        let reply = self.result_for(id, |hub, message| {
            message.push(INPUT_REQUIRED);
            for (index, question) in questions.iter().filter_map(|&question| hub.questions.get(question)).enumerate() {
                let Some(text) = question.held.clone().map(Text::Shared) else { continue };
                let Ok(request) = Envelope::scan(&text) else { continue };
                message.push_format(format_args!(r#"{}"{}":"#, if index == 0 { "" } else { "," }, question.secret));
                for_modern_client::push_input_request(message, &mut hub.splice, &request.method, &text, request.params);
            }
            message.push_format(format_args!(r#"}},"requestState":"{secret}"}}"#));
        });
        reply.into_iter().for_each(|reply| self.park(id, secret, reply));
    }

    /// A modern child's state may mean something only to that process, so the retry must come back to it.
    pub(super) fn park_child(&mut self, id: CallId, text: &Text, reply: &Envelope, result: &str) {
        let Some(call) = self.calls.get_mut(id) else { return };
        let secret = (self.random)();
        call.detour().server_state =
            json::get(result, "requestState").map(|state| text.keep(state, &self.budget, Pool::Reply));
        let mut tail = self.splice.remove(result, &["requestState"]);
        self.splice.append(&mut tail, format_args!(r#""requestState":"{secret}""#));
        self.splice.replace(reply.id.unwrap_or_default(), &call.id);
        let reply = self.splice.finish(text, reply.text, &self.budget, Pool::Reply);
        self.park(id, secret, reply);
    }

    fn park(&mut self, id: CallId, secret: Secret, reply: Message) {
        let Some((call, server)) =
            self.calls.get_mut(id).and_then(|call| self.servers.get(call.server).map(|server| (call, server)))
        else {
            return;
        };
        call.state = CallState::Parked(secret);
        self.parked_by_secret.insert(secret, id);
        self.timers.set(&mut call.timer, Alarm::Call(id), self.now + server.config.policy.question_timeout);
        if let Some(stream) = call.stream.take() {
            let request_id = call.id.clone();
            self.reply(stream, request_id, Some((reply, 200)));
        }
    }

    /// A legacy server demanded these through an error, so its call is over and the retry is a new one.
    pub(super) fn demand_elicitations(&mut self, id: CallId, text: &Text, elicitations: &str) -> Result<(), Fault> {
        let needed = Abilities::needed("elicitation/create", r#"{"mode":"url"}"#).unwrap_or_default();
        if !self.calls.get(id).and_then(|call| call.abilities).is_some_and(|abilities| abilities.covers(needed)) {
            return Err(for_modern_client::missing_capability(needed));
        }
        let reply = self.result_for(id, |hub, message| {
            message.push(INPUT_REQUIRED);
            for (index, params) in json::elements(elicitations).take(limits::QUESTIONS_A_LINK).enumerate() {
                message.push_format(format_args!(r#"{}"url-{index}":"#, if index == 0 { "" } else { "," }));
                for_modern_client::push_input_request(
                    message,
                    &mut hub.splice,
                    "elicitation/create",
                    text,
                    Some(params),
                );
            }
            message.push("}}");
        });
        self.end_call(id, reply.map(|reply| (reply, 200)), Outcome::Ok);
        Ok(())
    }

    pub(super) fn find_parked(&self, request: &Incoming) -> Option<CallId> {
        let state = json::string(request.request_state.filter(|_| request.era() == Era::Modern)?)?;
        self.parked_by_secret.get(&Secret::parse(&state)?).copied()
    }

    /// A retry that is refused leaves the call parked, so that a stranger's guess costs its owner nothing.
    pub(super) fn resume_parked(
        &mut self,
        id: CallId,
        sender: &mut Sender,
        stream: StreamId,
        text: &Text,
        retry: &Incoming,
    ) -> Result<(), Fault> {
        retry.check_modern()?;
        for_modern_client::check_input_responses(retry)?;
        let digest = for_modern_client::digest(retry, &self.digest_key);
        let call = self.calls.get_mut(id).filter(|call| {
            (call.server, call.session, &call.caller, call.digest)
                == (sender.server, sender.session, &sender.caller, digest)
        });
        let call = call.ok_or_else(super::pool::unknown_state)?;
        let Some((link_id, link)) = call.link.and_then(|link| Some((link, self.links.get(link)?))) else {
            return Err(super::pool::unknown_state());
        };
        link.config.policy.tools.check(retry)?;
        let request_id = retry.envelope.id.unwrap_or_default();
        let names = |id: &str, token: Option<&str>| id.len() + token.map_or(0, str::len);
        if !call.charge.try_add(
            names(request_id, retry.progress_token).saturating_sub(names(&call.id, call.progress_token.as_deref())),
        ) {
            return Err(Fault::out_of_memory());
        }
        if let CallState::Parked(secret) = std::mem::replace(&mut call.state, CallState::Sent) {
            forget(&mut self.parked_by_secret, secret);
        }
        (call.stream, call.id, call.progress_token) =
            (Some(stream), request_id.into(), retry.progress_token.map(Into::into));
        (call.abilities, call.log_level) =
            (retry.capabilities.map(Abilities::declared), retry.log_level.and_then(Level::from_json));
        call.last_progress = self.now;
        if let Some(stream) = self.streams.get_mut(stream).filter(|stream| stream.is_exchange()) {
            stream.calls.push(id);
        }
        let (server_state, backlog) = (call.detour().server_state.take(), std::mem::take(&mut call.detour().backlog));
        if link.era() == Era::Modern {
            let mut restored = Message::new(&self.budget, Pool::Request);
            if let Some(state) = server_state {
                restored.push(r#""requestState":"#);
                restored.push_shared(state);
            }
            self.send_upstream(id, text, retry, Some(restored)).unwrap_or_else(|fault| self.fail_call(id, &fault));
            return Ok(());
        }
        let upstream = call.upstream;
        self.order_stream(Some(stream), Order::Accepted);
        self.arm_call(id);
        self.answer_parked_questions(id, text, retry.input_responses.unwrap_or_default());
        for message in backlog.into_iter().map(Text::Shared) {
            self.handle_server_message(link_id, &message, &message, upstream);
        }
        // What was left unanswered, or was asked meanwhile, makes the next round.
        self.gather_questions(id);
        Ok(())
    }

    /// The retry itself never reaches the server, or the tool would run twice.
    fn answer_parked_questions(&mut self, id: CallId, text: &Text, answers: &str) {
        for answer in json::members(answers) {
            let question =
                json::string(answer.key).and_then(|key| self.questions_by_secret.get(&Secret::parse(&key)?)).copied();
            let question = question
                .filter(|&question| self.questions.get(question).is_some_and(|question| question.call == Some(id)));
            let Some(question) = question.and_then(|question| self.remove_question(question)) else { continue };
            let (Asker::Request(request_id) | Asker::Round(request_id)) = &question.asker;
            let mut message = Message::format(
                &self.budget,
                Pool::Request,
                format_args!(r#"{{"jsonrpc":"2.0","id":{request_id},"result":"#),
            );
            message.push_slice(text, answer.value);
            message.push("}");
            self.tell(question.link, message);
        }
    }
}
