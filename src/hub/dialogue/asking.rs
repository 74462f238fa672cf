//! Brings a server's questions to a client of either era.

use super::parts::Dialogue;
use super::questions::{NO_CAPABILITY, NO_STREAM, Parties, cannot_ask};
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::Text;
use crate::hub::clients::Clients;
use crate::hub::facts::{Addressee, Role};
use crate::hub::ports::{CallId, Caller, LinkId, StreamId};
use crate::json;
use crate::mcp::abilities::Abilities;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;

impl Dialogue<'_> {
    pub fn take_request(&mut self, id: LinkId, text: &Text, request: &Envelope, about: Option<u64>) -> Checked {
        let request_id = request.id.unwrap_or_default();
        let answer = if request.method == "ping" {
            self.cx.format(Pool::Request, format_args!(r#"{{"jsonrpc":"2.0","id":{request_id},"result":{{}}}}"#))
        } else {
            let Err(fault) = self.ask(id, text, request, about) else { return Ok(()) };
            self.cx.splice.discard();
            log::info!("Refusing a server's {}. {}", request.method, fault.message);
            fault.response(Some(request_id), &self.cx.budget, Pool::Request)
        };
        self.pool.links.get_mut(id)?.answer_for_gateway(self.cx, answer);
        Ok(())
    }

    fn parties(&mut self, link_id: LinkId, addressee: Addressee, caller: Caller) -> Checked<Parties> {
        let link = self.pool.links.get_mut(link_id)?;
        let of_session = addressee.session.map(|session| self.clients.hold_for_question(session)).transpose()?;
        let timeout = link.config().policy.question_timeout;
        Ok(Parties { link: link_id, addressee, caller, timeout, _holds: [Some(link.questions.add()), of_session] })
    }

    fn ask(&mut self, link: LinkId, text: &Text, request: &Envelope, about: Option<u64>) -> Result<(), Fault> {
        let needed = Abilities::needed(&request.method, request.params.unwrap_or_default());
        let addressee = self.addressee(link, about, |call| call.can_answer(needed), needed.unwrap_or_default())?;
        let addressee = addressee.ok_or_else(|| cannot_ask("it is not clear which client the request is for"))?;
        let (abilities, caller) = match addressee.call {
            Some(call) if self.calls.get(call)?.era() == Era::Modern => {
                return self.ask_modern_client(call, link, text, request, needed);
            }
            Some(call) => self.calls.get(call).map(|call| (call.speaker().abilities, call.caller().clone()))?,
            None => {
                let session = self.clients.session(required(addressee.session)?)?;
                (session.profile().agreement().abilities, session.caller().clone())
            }
        };
        // A client that owns its server made its own handshake, and can speak for itself.
        let role = self.pool.links.get(link)?.role();
        if !role.is_session() && abilities.zip(needed).is_some_and(|(abilities, needed)| !abilities.covers(needed)) {
            return Err(cannot_ask(NO_CAPABILITY));
        }
        let stream = self.stream_for_question(addressee)?.ok_or_else(|| cannot_ask(NO_STREAM))?;
        Clients::check_room_for_question(self.cx)?;
        let ends_with_call = addressee.session.is_none() || role == Role::Request;
        let parties =
            self.parties(link, Addressee { call: addressee.call.filter(|_| ends_with_call), ..addressee }, caller)?;
        let question = self.questions.relay(self.cx, &parties, text, request, role.is_session())?;
        Ok(self.clients.ask(self.cx, stream, question)?)
    }

    /// Any of a session's streams that is open now is better than the call's own, if that is broken.
    pub(super) fn stream_for_question(&self, addressee: Addressee) -> Checked<Option<StreamId>> {
        let own = self.stream_to(addressee)?;
        let any = addressee.session.and_then(|session| self.clients.session_stream(session, own));
        Ok(any.filter(|&stream| self.clients.is_attached(stream)).or(own))
    }

    /// A legacy server's request arrives during a modern client's call.
    fn ask_modern_client(
        &mut self,
        id: CallId,
        link: LinkId,
        text: &Text,
        request: &Envelope,
        needed: Option<Abilities>,
    ) -> Result<(), Fault> {
        let call = self.calls.get_mut(id)?;
        let Some(needed) = needed.filter(|_| call.can_be_asked()) else {
            return Err(cannot_ask("in its MCP revision only a tool, a prompt or a resource may ask"));
        };
        if !call.has_ability(needed) {
            return Err(cannot_ask(NO_CAPABILITY));
        }
        let caller = call.caller().clone();
        let parties = self.parties(link, Addressee { call: Some(id), session: None }, caller)?;
        self.questions.hold(self.cx, &parties, text, request)?;
        self.calls.get_mut(id)?.gather_questions(self.cx);
        Ok(())
    }

    /// The questions that a call has gathered go out as `input_required`.
    pub fn park(&mut self, id: CallId) -> Checked {
        let call = self.calls.get_mut(id)?;
        let link = required(call.link())?;
        let questions = self.questions.held_for(link, id);
        let link = self.pool.links.get(link)?;
        if questions.is_empty() {
            call.stop_gathering();
            call.set_deadline(self.cx, link.patience(self.cx));
            return Ok(());
        }
        let stream = required(call.stream())?;
        let request_id = call.request_id().clone();
        match self.calls.park_on_answers(self.cx, id, &questions, link.config().policy.question_timeout) {
            Ok(reply) => self.clients.reply(self.cx, stream, Some(id), request_id, Some((reply, 200)))?,
            Err(fault) => self.cx.fail_call(id, fault),
        }
        Ok(())
    }

    /// A modern server's `input_required` becomes requests to a legacy client.
    pub fn ask_for_round(&mut self, id: CallId, text: &Text, result: &str) {
        self.put_round(id, text, result).unwrap_or_else(|fault| self.cx.fail_call(id, fault));
    }

    fn put_round(&mut self, id: CallId, text: &Text, result: &str) -> Result<(), Fault> {
        let Some(entries) = self.calls.get_mut(id)?.begin_round(self.cx, text, result)? else { return Ok(()) };
        let call = self.calls.get(id)?;
        let abilities = call.speaker().abilities;
        let addressee = Addressee { call: Some(id), session: call.session() };
        let stream = self.stream_to(addressee)?.ok_or_else(|| Fault::failed(cannot_ask(NO_STREAM).message.clone()))?;
        let parties = self.parties(required(call.link())?, addressee, call.caller().clone())?;
        for entry in json::members(entries) {
            Clients::check_room_for_question(self.cx)?;
            let question = self.questions.put_entry(self.cx, &parties, text, entry, abilities)?;
            self.clients.ask(self.cx, stream, question)?;
        }
        Ok(())
    }
}
