//! Brings a client's answers and notifications to its servers.

use super::parts::Dialogue;
use super::questions::Answer;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::{Shared, Text, clip};
use crate::hub::events::{CallReply, Event, Step};
use crate::hub::facts::Outcome;
use crate::hub::ports::{CallId, LinkId, Sender};
use crate::json;
use crate::limits;
use crate::mcp::incoming::Incoming;
use crate::rpc::envelope::{Envelope, Kind};
use crate::rpc::fault::Fault;

impl Dialogue<'_> {
    /// Takes a notification, or the answer to a question.
    pub fn take_notice(&mut self, sender: &Sender, text: &Text, notice: &Incoming) -> Result<(), Fault> {
        if notice.envelope.kind == Kind::Response {
            return self.take_answer(sender, text, &notice.envelope);
        }
        if notice.envelope.method == "notifications/progress"
            && let Some(token) = notice.param("progressToken")
            && let Some((link, original)) = self.questions.original_token(sender, token)
        {
            self.cx.splice.replace(token, original);
            let progress = self.cx.edited(text, notice.envelope.text, Pool::Request)?;
            self.pool.links.get(link)?.tell(self.cx, progress);
            return Ok(());
        }
        for link in self.links_to_tell(sender, &notice.envelope.method)? {
            self.pool.links.get_mut(link)?.forward_notice(self.cx, text, notice)?;
        }
        Ok(())
    }

    fn links_to_tell(&self, sender: &Sender, method: &str) -> Checked<Vec<LinkId>> {
        let Some(session) = sender.session else {
            let variables = sender.caller.variables_at(self.pool.servers.config(sender.server)?);
            let shared = self.pool.shared_link(sender.server, &variables);
            return Ok(shared.or(self.pool.caller_link(sender.server, &sender.caller)).into_iter().collect());
        };
        let has_been_said =
            method == "notifications/initialized" && self.clients.session(session)?.profile().was_greeted_by_gateway();
        // A server might run it as a request, and here it would reach them all.
        let is_too_risky = self.pool.servers.is_merged(sender.server) && !method.starts_with("notifications/");
        Ok(if has_been_said || is_too_risky { Vec::new() } else { self.pool.session_links(session).into() })
    }

    fn take_answer(&mut self, sender: &Sender, text: &Text, answer: &Envelope) -> Result<(), Fault> {
        if let Some(call) = answer.id.and_then(|id| self.calls.find_confirming(sender, id)) {
            return Ok(self.take_confirmation(call, answer)?);
        }
        match self.questions.take_answer(self.cx, sender, text, answer)? {
            Some(Answer::ForServer(link, response)) => self.pool.links.get(link)?.tell(self.cx, response),
            Some(Answer::ForRound { call, key }) => self.collect_answer(call, &key, text, answer)?,
            None => {}
        }
        Ok(())
    }

    fn collect_answer(&mut self, id: CallId, key: &str, text: &Text, answer: &Envelope) -> Checked {
        let Some(result) = answer.result else {
            // `inputResponses` has no way to carry an error.
            let reason = answer.error.and_then(|error| json::get_string(error, "message")).unwrap_or_default();
            let fault =
                Fault::failed(format!("The client could not answer the server: {}", clip(&reason, limits::KIB)));
            self.cx.end_call(id, Outcome::Error, CallReply::Fault(fault));
            return Ok(());
        };
        let call = self.calls.get_mut(id)?;
        if let Err(fault) = call.collect_answer(self.cx, key, text, result) {
            self.cx.fail_call(id, fault);
        } else if self.questions.of_call(required(call.link())?, id).is_empty() {
            self.cx.emit(Event::RoundAnswered(id));
        }
        Ok(())
    }

    /// A modern client's retry has the answers to a legacy server's questions.
    pub fn take_retry(
        &mut self,
        id: CallId,
        text: &Text,
        retry: &Incoming,
        backlog: Vec<Shared>,
    ) -> Result<Step, Fault> {
        let call = self.calls.get_mut(id)?;
        let link_id = required(call.link())?;
        let link = self.pool.links.get(link_id)?;
        self.clients.accept(self.cx, required(call.stream())?)?;
        call.set_deadline(self.cx, link.patience(self.cx));
        for answer in json::members(retry.input_responses.unwrap_or_default()) {
            if let Some(response) = self.questions.take_held_answer(self.cx, id, text, answer)? {
                link.tell(self.cx, response);
            }
        }
        backlog.into_iter().for_each(|message| self.cx.emit(Event::Replay(link_id, message, call.upstream())));
        self.cx.emit(Event::Resumed(id));
        Ok(Step::Rest)
    }

    /// What a retry left unanswered, or what was asked meanwhile, makes the next round.
    pub fn gather_leftovers(&mut self, id: CallId) -> Checked {
        let call = self.calls.get_mut(id)?;
        if !self.questions.of_call(required(call.link())?, id).is_empty() {
            call.gather_questions(self.cx);
        }
        Ok(())
    }
}
