//! Ending a question that will get no answer.

use super::parts::Dialogue;
use super::questions::Unanswered;
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::hub::events::{CallReply, Event};
use crate::hub::facts::{Outcome, Role};
use crate::hub::ports::{CallId, LinkId, QuestionId, SessionId};
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;

impl Dialogue<'_> {
    /// Tells the client, and also the server if there is a `cause`. Returns the call whose round cannot go on.
    pub(super) fn end_question(&mut self, id: QuestionId, cause: Option<&Fault>) -> Checked<Option<CallId>> {
        let Unanswered { link, addressee, cancellation, server_id } = self.questions.end_unanswered(self.cx, id)?;
        if let (Some(cancellation), Some(stream)) = (cancellation, self.stream_to(addressee)?) {
            self.clients.notify(self.cx, stream, cancellation)?;
        }
        let Some(server_id) = server_id else { return Ok(addressee.call) };
        if let Some(cause) = cause {
            let error = cause.response(Some(&server_id), &self.cx.budget, Pool::Request);
            self.pool.links.get_mut(link)?.answer_for_gateway(self.cx, error);
        }
        Ok(None)
    }

    pub fn handle_timeout(&mut self, id: QuestionId) -> Checked {
        let fault = Fault::failed("The client did not answer within --questionTimeout");
        if let Some(call) = self.end_question(id, Some(&fault))? {
            self.cx.end_call(call, Outcome::Timeout, CallReply::Fault(fault));
        }
        Ok(())
    }

    /// The server that asked them has gone. Returns the calls whose rounds cannot go on.
    pub fn withdraw_questions(&mut self, link: LinkId) -> Checked<Vec<CallId>> {
        let questions = self.questions.of_link(link).to_vec();
        questions.into_iter().filter_map(|question| self.end_question(question, None).transpose()).collect()
    }

    pub fn handle_lost_conversation(&mut self, link: LinkId) -> Checked {
        for call in self.withdraw_questions(link)? {
            self.cx.fail_call(call, Fault::failed("The server was lost while the client was being asked"));
        }
        Ok(())
    }

    pub fn end_questions_of_session(&mut self, id: SessionId, cause: &Fault) -> Checked {
        for link in self.pool.session_links(id).to_vec() {
            for question in self.questions.of_session(link, id) {
                self.end_question(question, Some(cause))?;
            }
        }
        Ok(())
    }

    /// Which of one client's calls a question belongs to is a guess, so it outlives any but the last of them.
    pub fn end_questions_of_call(&mut self, id: CallId, outcome: Outcome) -> Checked {
        let Some(link) = self.calls.get(id)?.link() else { return self.withdraw_confirmation(id) };
        let questions = self.questions.of_call(link, id);
        if questions.is_empty() {
            return Ok(());
        }
        let may_outlive_it =
            outcome.has_result() || matches!(outcome, Outcome::Error | Outcome::Unsupported | Outcome::Cancelled);
        let Some(heir) = self.heir_of(id, link)?.filter(|_| may_outlive_it) else {
            // A question that no client has seen may be another call's, and is brought in again.
            let was_a_guess = self.pool.links.has_role(link, Role::Caller) && outcome.has_result();
            if was_a_guess && self.calls.get(id)?.is_gathering() {
                for (_, question) in self.questions.held_for(link, id) {
                    self.cx.emit(Event::Replay(link, question, None));
                }
                return questions.into_iter().try_for_each(|question| self.end_question(question, None).map(drop));
            }
            let cause = Fault::failed("The call has ended");
            return questions.into_iter().try_for_each(|question| self.end_question(question, Some(&cause)).map(drop));
        };
        questions.into_iter().try_for_each(|question| self.questions.pass_to(question, heir))?;
        let heir = self.calls.get_mut(heir)?;
        if heir.era() == Era::Modern {
            heir.gather_questions(self.cx);
        }
        Ok(())
    }

    fn heir_of(&self, id: CallId, link: LinkId) -> Checked<Option<CallId>> {
        let call = self.calls.get(id)?;
        if call.is_between_rounds() {
            return Ok(None);
        }
        for (_, other_id) in self.pool.links.get(link)?.calls() {
            let other = self.calls.get(other_id)?;
            // A client without a session cannot be told from its caller's others, which are asked in its place anyway.
            let is_alike =
                self.pool.links.has_role(link, Role::Caller) && other.speaker().abilities == call.speaker().abilities;
            let is_same_client = (other.client() == call.client() || is_alike) && other.caller() == call.caller();
            if other_id != id && is_same_client && other.era() == call.era() && other.can_be_asked() {
                return Ok(Some(other_id));
            }
        }
        Ok(None)
    }
}
