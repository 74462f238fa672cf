//! A modern server asks a legacy client: `input_required` becomes requests, and their answers a retry.

use super::call::{CallState, Outcome};
use super::notifications::Addressee;
use super::ports::CallId;
use super::questions::{Asker, NO_STREAM, cannot_ask};
use super::{Alarm, Hub};
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::base::text::{Text, clip};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::{for_legacy_client, for_modern_client};
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;
use crate::rpc::json;

impl Hub {
    pub(super) fn ask_for_round(&mut self, id: CallId, text: &Text, result: &str) -> Result<(), Fault> {
        let Some((call, link)) = self.calls.get_mut(id).and_then(|call| call.link.map(|link| (call, link))) else {
            return Ok(());
        };
        if !call.method.may_need_input() || call.detour().rounds == limits::INPUT_ROUNDS {
            return Err(Fault::failed(format!(
                "The server asks for input where it may not, or more than {} times",
                limits::INPUT_ROUNDS
            )));
        }
        (call.state, call.last_progress) = (CallState::BetweenRounds, self.now);
        let (addressee, abilities) = (Addressee { call: Some(id), session: call.session }, call.abilities);
        let detour = call.detour();
        detour.server_state =
            json::get(result, "requestState").map(|state| text.keep(state, &self.budget, Pool::Reply));
        detour.rounds += 1;
        let mut entries = json::members(json::get(result, "inputRequests").unwrap_or_default()).peekable();
        if entries.peek().is_none() {
            // With nothing to ask, the server is polling: at once the first time, and then ever more slowly.
            let pause =
                if detour.rounds == 1 { Default::default() } else { limits::back_off(detour.rounds.min(6)) / 4 };
            self.timers.set(&mut call.timer, Alarm::Call(id), self.now + pause);
            return Ok(());
        }
        let stream = self.stream_to(addressee).ok_or_else(|| Fault::failed(cannot_ask(NO_STREAM).message))?;
        for entry in entries {
            let method = json::get_string(entry.value, "method").unwrap_or_default();
            let needed = Abilities::needed(&method, json::get(entry.value, "params").unwrap_or_default());
            let needed = needed.filter(|_| entry.key.len() <= limits::ID_BYTES);
            let needed = needed
                .ok_or_else(|| Fault::failed("The server's inputRequests holds something that is not a question"))?;
            if abilities.is_some_and(|abilities| !abilities.covers(needed)) {
                return Err(Fault { status: 200, ..for_modern_client::missing_capability(needed) });
            }
            let own_id = format!(r#""{}""#, self.new_question(link, addressee, Asker::Round(entry.key.into()))?.secret);
            for_legacy_client::edit_question(&mut self.splice, entry.value, needed, &own_id);
            let message = self.splice.finish(text, entry.value, &self.budget, Pool::Reply);
            self.send(stream, message);
        }
        Ok(())
    }

    pub(super) fn collect_answer(&mut self, id: CallId, key: &str, text: &Text, answer: &Envelope) {
        let Some(call) = self.calls.get_mut(id) else { return };
        let Some(result) = answer.result else {
            // `inputResponses` has no way to carry an error.
            let reason = answer.error.and_then(|error| json::get_string(error, "message")).unwrap_or_default();
            let fault =
                Fault::failed(format!("The client could not answer the server: {}", clip(&reason, limits::KIB)));
            return self.fail_call_as(id, &fault, Outcome::Error);
        };
        let answers = call.detour().answers.get_or_insert_with(|| Message::new(&self.budget, Pool::Request));
        if answers.len() + result.len() > self.budget.max_message() {
            return self
                .fail_call(id, &Fault::too_large(200, "The sum of the client's answers", self.budget.max_message()));
        }
        answers.push_format(format_args!("{}{key}:", if answers.len() == 0 { "" } else { "," }));
        answers.push_slice(text, result);
        if call.questions.is_empty() {
            self.start_round(id);
        }
    }

    pub(super) fn start_round(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(id) else { return };
        if !call.link.and_then(|link| self.links.get(link)).is_some_and(|link| link.is_ready()) {
            return self.fail_call(id, &Fault::failed("The server was lost while the client was being asked"));
        }
        let mut retry = Message::new(&self.budget, Pool::Request);
        if let Some(answers) = call.detour().answers.take() {
            retry.push(r#""inputResponses":{"#);
            retry.append(&answers);
            retry.push("}");
        }
        if let Some(state) = call.detour().server_state.take() {
            retry.push(if retry.len() == 0 { r#""requestState":"# } else { r#","requestState":"# });
            retry.push_shared(state);
        }
        self.with_request(id, |hub, text, request| {
            hub.send_upstream(id, text, request, (retry.len() > 0).then_some(retry))
        });
    }
}
