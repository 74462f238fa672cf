//! Brings a server's reply, or the news that there will be none, to whoever waits for it.

use super::Hub;
use super::lookups::destination;
use crate::base::bug::{Checked, required};
use crate::base::text::Text;
use crate::hub::calls::Reading;
use crate::hub::facts::{Outcome, Role};
use crate::hub::ports::{CallId, Failure, LinkId};
use crate::mcp::incoming::Method;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;

impl Hub {
    pub(super) fn handle_reply(&mut self, link_id: LinkId, upstream: u64, text: &Text, reply: &Envelope) -> Checked {
        let link = self.links.get_mut(link_id)?;
        let Some(id) = link.call(upstream) else {
            self.audiences.note_late_reply(link_id, upstream);
            let progress = self.links.handle_own_reply(&mut self.cx, link_id, upstream, reply)?;
            return self.follow(link_id, progress);
        };
        let call = self.calls.get_mut(id)?;
        if call.is_parked() {
            call.add_to_backlog(&self.cx, text, reply);
            return Ok(());
        }
        link.note_reply(upstream);
        link.note_result(reply.result.unwrap_or_default());
        if let Some(token) = call.task_token()
            && self.leases.role(link_id)?.is_session()
        {
            link.keep_task_token(&self.budget, upstream, token);
        }
        let outcome = self.conclude(id, link_id, text, reply);
        self.fail_on(id, outcome)
    }

    fn conclude(&mut self, id: CallId, link: LinkId, text: &Text, reply: &Envelope) -> Result<(), Fault> {
        let (call, from) = (self.calls.get_mut(id)?, destination(self.links.get(link)?, &self.leases, link)?);
        let server = call.server();
        match call.read_reply(from, reply)? {
            Reading::Final => {
                let message = call.write_reply(&mut self.cx, from, text, reply)?;
                if call.method() == Method::Subscribe && reply.error.is_none() {
                    self.confirm_subscription(id, link, None)?;
                }
                self.end_call(id, Some(message), if reply.error.is_some() { Outcome::Error } else { Outcome::Ok })?;
            }
            Reading::StaleSchemas => {
                self.links.forget_header_rules(server);
                self.route_again(id)?;
            }
            Reading::WrongEra if from.config.is_remote() => {
                self.links.forget_eras(server);
                self.lose_conversation(link)?;
                self.send_again(id)?;
            }
            Reading::WrongEra => {
                self.links.forget_eras(server);
                return Err(Fault::failed("The server no longer speaks the MCP revision that it offered"));
            }
            Reading::NextRound(result) => self.ask_for_round(id, link, text, result)?,
            Reading::NeedsRetry(result) => {
                let (stream, timeout) = (required(call.stream())?, from.config.policy.question_timeout);
                let message = self.calls.park_on_retry(&mut self.cx, id, text, reply, result, timeout)?;
                self.send_input_required(id, stream, message)?;
            }
            Reading::Demands(elicitations) => {
                let message = call.demand_elicitations(&mut self.cx, text, elicitations)?;
                self.end_call(id, Some((message, 200)), Outcome::Ok)?;
            }
        }
        Ok(())
    }

    /// `fault` is what a client is told, if the request was a client's.
    pub(super) fn fail_request(&mut self, link: LinkId, upstream: u64, failure: &Failure, fault: &Fault) -> Checked {
        let Some(call) = self.links.get(link)?.call(upstream) else {
            let progress = self.links.handle_own_failure(&mut self.cx, link, upstream, failure)?;
            return self.follow(link, progress);
        };
        self.give_up_on_reply(call)?;
        self.fail_call_as(call, fault, Outcome::Failed)
    }

    /// A remote has forgotten the conversation. The next call, or a timer, begins another.
    pub(super) fn lose_conversation(&mut self, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        if !link.is_ready() {
            return Ok(());
        }
        log::warn!("Server {} has lost its session; making a new one", link.config().name);
        link.forget_conversation(&mut self.cx)?;

        self.fail_surveys_of(id, "the server lost its session")?;
        if self.leases.has_role(id, Role::Survey) {
            return self.stop_link(id);
        }
        while let Some(&question) = self.questions.of_link(id).first() {
            if let Some(call) = self.end_question(question, None)? {
                self.fail_call(call, &Fault::failed("The server was lost while the client was being asked"))?;
            }
        }
        self.route_waiting(id)
    }

    /// For a call that its server is known not to have run.
    pub(super) fn send_again(&mut self, id: CallId) -> Checked {
        if self.calls.get_mut(id)?.try_again() {
            return self.route_again(id);
        }
        self.fail_call(id, &Fault::http(200, "The remote server refused the call in a new session too (HTTP 404)"))
    }
}
