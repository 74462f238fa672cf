//! A server's requests to a client. Each goes out under an unguessable id, which alone routes the answer.

use super::call::{Call, CallState, Outcome};
use super::notifications::Addressee;
use super::ports::{CallId, Caller, LinkId, QuestionId, Sender, SessionId};
use super::{Alarm, Hub, forget};
use crate::base::budget::{Charge, Pool};
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::base::timers::Timer;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::incoming::Incoming;
use crate::mcp::names::Secret;
use crate::mcp::version::Era;
use crate::rpc::envelope::{Envelope, same_id};
use crate::rpc::fault::{Fault, METHOD_NOT_FOUND};
use crate::rpc::json;
use compact_str::CompactString;

/// Each holds JSON text.
pub(super) enum Asker {
    /// A legacy server's request id.
    Request(CompactString),
    /// A key of a modern server's `inputRequests`.
    Round(CompactString),
}

pub(super) struct Question {
    pub link: LinkId,
    pub secret: Secret,
    pub asker: Asker,
    /// It ends with this call. In a session it may have nothing to do with any call, and has none.
    pub call: Option<CallId>,
    pub session: Option<SessionId>,
    pub caller: Caller,
    /// The request itself, kept where it goes out inside `input_required`.
    pub held: Option<Shared>,
    pub progress_token: Option<CompactString>,
    pub timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

pub(super) fn cannot_ask(reason: &str) -> Fault {
    Fault::new(200, METHOD_NOT_FOUND, format!("The client cannot be asked: {reason}"))
}

pub(super) const NO_STREAM: &str = "its response is plain JSON, which cannot carry a request";
pub(super) const NO_CAPABILITY: &str = "it has not declared the capability";

impl Hub {
    pub(super) fn handle_server_request(&mut self, id: LinkId, text: &Text, request: &Envelope, about: Option<u64>) {
        let request_id = request.id.unwrap_or_default();
        if request.method == "ping" {
            let pong = format_args!(r#"{{"jsonrpc":"2.0","id":{request_id},"result":{{}}}}"#);
            return self.retort(id, Message::format(&self.budget, Pool::Request, pong));
        }
        if let Err(fault) = self.ask(id, text, request, about) {
            self.splice.discard();
            log::info!("Refusing a server's {}. {}", request.method, fault.message);
            self.retort(id, fault.response(Some(request_id), &self.budget, Pool::Request));
        }
    }

    fn ask(&mut self, id: LinkId, text: &Text, request: &Envelope, about: Option<u64>) -> Result<(), Fault> {
        let Some(link) = self.links.get(id) else { return Ok(()) };
        let needed = Abilities::needed(&request.method, request.params.unwrap_or_default());
        let addressee = self.addressee(link, about, |call| call.era == Era::Legacy || call.method.may_need_input());
        let addressee = addressee.ok_or_else(|| cannot_ask("it is not clear which client the request is for"))?;
        let call = addressee.call.and_then(|call| Some((call, self.calls.get(call)?)));
        if let Some((call, _)) = call.filter(|(_, call)| call.era == Era::Modern) {
            return self.ask_modern_client(call, text, request, needed);
        }
        let session = addressee.session.and_then(|session| self.sessions.get(session));
        let abilities = call.map(|(_, call)| call.abilities).or(session.map(|session| session.abilities)).flatten();
        // A client that owns its server made its own handshake, and can speak for itself.
        if !link.is_owned() && abilities.zip(needed).is_some_and(|(abilities, needed)| !abilities.covers(needed)) {
            return Err(cannot_ask(NO_CAPABILITY));
        }
        let own = self.stream_to(addressee);
        let attached =
            addressee.session.and_then(|session| self.session_stream(session, own)).filter(|&it| self.is_attached(it));
        let stream = attached.or(own).ok_or_else(|| cannot_ask(NO_STREAM))?;
        let token = request.params.and_then(|params| json::at_path(params, &["_meta", "progressToken"]));
        let token = token.filter(|token| !link.is_owned() && token.len() <= limits::LABEL_BYTES);
        let addressee = Addressee { call: addressee.call.filter(|_| session.is_none()), ..addressee };
        let question = self.new_question(id, addressee, Asker::Request(request.id.unwrap_or_default().into()))?;
        question.progress_token = token.map(Into::into);
        let own_id = format!(r#""{}""#, question.secret);
        [request.id, token].into_iter().flatten().for_each(|old| self.splice.replace(old, &own_id));
        self.pass_on(Some(stream), text, request);
        Ok(())
    }

    pub(super) fn new_question(
        &mut self,
        link_id: LinkId,
        addressee: Addressee,
        asker: Asker,
    ) -> Result<&mut Question, Fault> {
        let link = self.links.get_mut(link_id).filter(|link| link.questions.len() < limits::QUESTIONS_A_LINK);
        let link = link.ok_or_else(|| {
            Fault::failed(format!("The server has {} questions open already", limits::QUESTIONS_A_LINK))
        })?;
        let (Asker::Request(name) | Asker::Round(name)) = &asker;
        let charge = self.budget.waiting_record(size_of::<Question>() + name.len() + 2 * limits::LABEL_BYTES);
        let charge = charge.ok_or_else(|| Fault { status: 200, ..Fault::out_of_memory() })?;
        let (id, secret, mut timer, mut caller) =
            (self.questions.next_id(), (self.random)(), Timer::default(), Caller::default());
        link.questions.push(id);
        if let Some(call) = addressee.call.and_then(|call| self.calls.get_mut(call)) {
            call.questions.push(id);
            caller = call.caller.clone();
        }
        if let Some(session) = addressee.session.and_then(|session| self.sessions.get_mut(session)) {
            session.questions.push(id);
            caller = session.caller.clone();
        }
        self.timers.set(&mut timer, Alarm::Question(id), self.now + link.config.policy.question_timeout);
        self.questions_by_secret.insert(secret, id);
        let Addressee { call, session } = addressee;
        self.questions.insert(Question {
            link: link_id,
            secret,
            asker,
            call,
            session,
            caller,
            held: None,
            progress_token: None,
            timer,
            charge,
        });
        self.questions.get_mut(id).ok_or_else(Fault::out_of_memory)
    }

    pub(super) fn remove_question(&mut self, id: QuestionId) -> Option<Question> {
        let mut question = self.questions.remove(id)?;
        self.timers.clear(&mut question.timer);
        forget(&mut self.questions_by_secret, question.secret);
        if let Some(link) = self.links.get_mut(question.link) {
            link.questions.retain(|other| *other != id);
        }
        if let Some(call) = question.call.and_then(|call| self.calls.get_mut(call)) {
            call.questions.retain(|other| *other != id);
        }
        if let Some(session) = question.session.and_then(|session| self.sessions.get_mut(session)) {
            session.questions.retain(|other| *other != id);
        }
        Some(question)
    }

    /// Which of one client's calls a question belongs to is a guess, so it outlives any but the last of them.
    pub(super) fn bequeath_questions(&mut self, id: CallId) {
        let Some(call) =
            self.calls.get(id).filter(|call| !call.questions.is_empty() && call.state != CallState::BetweenRounds)
        else {
            return;
        };
        let is_heir = |other: &Call| {
            (other.client, other.era) == (call.client, call.era)
                && (other.era == Era::Legacy || other.method.may_need_input())
        };
        let mut others = call.link.and_then(|link| self.links.get(link)).into_iter().flat_map(|link| &link.sent);
        let Some(&(_, heir)) = others.find(|&&(_, other)| other != id && self.calls.get(other).is_some_and(is_heir))
        else {
            return;
        };
        let is_modern = call.era == Era::Modern;
        for question in self.calls.get_mut(id).map(|call| std::mem::take(&mut call.questions)).unwrap_or_default() {
            if let Some((record, call)) = self.questions.get_mut(question).zip(self.calls.get_mut(heir)) {
                record.call = Some(heir);
                call.questions.push(question);
            }
        }
        if is_modern {
            self.gather_questions(heir);
        }
    }

    /// The question that `name`, a JSON string, stands for, if it was put to this sender.
    fn find_question(&self, sender: &Sender, name: &str) -> Option<(QuestionId, &Question)> {
        let id = *self.questions_by_secret.get(&Secret::parse(&json::string(name)?)?)?;
        let is_theirs = |question: &&Question| {
            question.session == sender.session && question.caller == sender.caller && question.held.is_none()
        };
        Some((id, self.questions.get(id).filter(is_theirs)?))
    }

    /// An answer to no open question is dropped: it may simply be late.
    pub(super) fn handle_answer(&mut self, sender: &Sender, text: &Text, answer: &Envelope) {
        let Some((own_id, (id, _))) = answer.id.and_then(|own_id| Some((own_id, self.find_question(sender, own_id)?)))
        else {
            return;
        };
        let Some(question) = self.remove_question(id) else { return };
        match (&question.asker, question.call) {
            (Asker::Request(request_id), _) => {
                self.splice.replace(own_id, request_id);
                let message = self.splice.finish(text, answer.text, &self.budget, Pool::Request);
                self.tell(question.link, message);
            }
            (Asker::Round(key), Some(call)) => self.collect_answer(call, key, text, answer),
            (Asker::Round(_), None) => {}
        }
    }

    /// Returns whether this was progress on a question whose token the gateway replaced.
    pub(super) fn handle_question_progress(&mut self, sender: &Sender, text: &Text, progress: &Incoming) -> bool {
        let Some((token, (_, question))) =
            progress.param("progressToken").and_then(|it| Some((it, self.find_question(sender, it)?)))
        else {
            return false;
        };
        if let Some((link, own)) = question.progress_token.clone().map(|own| (question.link, own)) {
            self.splice.replace(token, &own);
            let message = self.splice.finish(text, progress.envelope.text, &self.budget, Pool::Request);
            self.tell(link, message);
        }
        true
    }

    pub(super) fn handle_question_cancelled(&mut self, id: LinkId, request_id: &str) {
        let is_meant =
            |question: &Question| matches!(&question.asker, Asker::Request(other) if same_id(other, request_id));
        let mut questions = self.links.get(id).into_iter().flat_map(|link| link.questions.iter().copied());
        if let Some(question) = questions.find(|&question| self.questions.get(question).is_some_and(is_meant)) {
            self.withdraw_question(question);
        }
    }

    /// Ends a question, and tells the client that no answer is needed.
    pub(super) fn withdraw_question(&mut self, id: QuestionId) -> Option<Question> {
        let question = self.remove_question(id)?;
        let stream = self.stream_to(Addressee { call: question.call, session: question.session });
        if let Some(stream) = stream.filter(|_| question.held.is_none()) {
            let text = format_args!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":"{}"}}}}"#,
                question.secret
            );
            self.send(stream, Message::format(&self.budget, Pool::Reply, text));
        }
        Some(question)
    }

    /// Ends a question that will get no answer, and tells both sides.
    pub(super) fn fail_question(&mut self, id: QuestionId, fault: &Fault) -> Option<CallId> {
        let question = self.withdraw_question(id)?;
        match &question.asker {
            Asker::Request(request_id) => {
                self.retort(question.link, fault.response(Some(request_id), &self.budget, Pool::Request))
            }
            Asker::Round(_) => return question.call,
        }
        None
    }

    pub(super) fn expire_question(&mut self, id: QuestionId) {
        let fault = Fault::failed("The client did not answer within --questionTimeout");
        if let Some(call) = self.fail_question(id, &fault) {
            self.fail_call_as(call, &fault, Outcome::Timeout);
        }
    }
}
