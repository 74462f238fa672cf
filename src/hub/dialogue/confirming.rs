//! Asks a call's user whether it may run. The call has no link yet, so nothing has been started for it.

use super::parts::Dialogue;
use super::questions::{NO_CAPABILITY, NO_STREAM, cancellation};
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::hub::calls::Consent;
use crate::hub::clients::Clients;
use crate::hub::events::{Event, Step};
use crate::hub::facts::Addressee;
use crate::hub::ports::{CallId, StreamId};
use crate::json;
use crate::mcp::abilities::Abilities;
use crate::mcp::incoming::Incoming;
use crate::mcp::rules::confirmation;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;

impl Dialogue<'_> {
    pub fn confirm(&mut self, id: CallId, request: &Incoming) -> Result<Step, Fault> {
        let (question, stream) = match self.prepare_confirmation(id, request)? {
            Ok(prepared) => prepared,
            Err(obstacle) => {
                let reason = format!("The tool did not run. It needs the user's confirmation, and {obstacle}.");
                self.withhold(id, Consent::Impossible, &reason)?;
                return Ok(Step::Rest);
            }
        };
        Clients::check_room_for_question(self.cx)?;
        let timeout = self.pool.servers.config(self.calls.get(id)?.server())?.policy.question_timeout;
        let secret = self.calls.await_consent(self.cx, id, request, timeout)?;
        let call = self.calls.get(id)?;
        if call.era() == Era::Modern {
            let request_id = call.request_id().clone();
            let reply = self.calls.park_on_consent(self.cx, id, secret, &question)?;
            self.clients.reply(self.cx, stream, Some(id), request_id, Some((reply, 200)))?;
        } else {
            self.clients.accept(self.cx, required(call.stream())?)?;
            let request = format_args!(
                r#"{{"jsonrpc":"2.0","id":"{secret}","method":"elicitation/create","params":{question}}}"#
            );
            let request = self.cx.format(Pool::Reply, request);
            self.clients.ask(self.cx, stream, request)?;
        }
        Ok(Step::Rest)
    }

    /// Returns the question's parameters and its stream. The inner error says why there can be no question.
    fn prepare_confirmation(&self, id: CallId, request: &Incoming) -> Checked<Result<(String, StreamId), String>> {
        let call = self.calls.get(id)?;
        let stream = match call.era() {
            Era::Modern => call.stream(),
            Era::Legacy => self.stream_for_question(Addressee { call: Some(id), session: call.session() })?,
        };
        let obstacle = |cause: &str| Ok(Err(format!("the client cannot be asked: {cause}")));
        if !call.can_answer(Some(Abilities::FORM)) {
            return obstacle(&format!("{NO_CAPABILITY} elicitation"));
        }
        let Some(stream) = stream else { return obstacle(NO_STREAM) };
        let server = &self.pool.servers.config(call.server())?.name;
        let tool = call.offered_tool(request).unwrap_or_default();
        let arguments = request.arguments.filter(|it| *it != "null").unwrap_or("{}");
        let question =
            confirmation::question(server, &tool, arguments, call.fixed_arguments(), &self.cx.config.secrets);
        Ok(question.map(|question| (question, stream)))
    }

    fn withhold(&mut self, id: CallId, consent: Consent, reason: &str) -> Checked {
        self.calls.settle_consent(self.cx, id, consent)?;
        self.calls.get_mut(id)?.refuse_as_tool(self.cx, reason);
        Ok(())
    }

    /// A legacy client's response.
    pub(super) fn take_confirmation(&mut self, id: CallId, answer: &Envelope) -> Checked {
        match answer.result.filter(|_| answer.error.is_none()) {
            Some(result) => self.take_consent(id, Some(result)),
            None => self.withhold(id, Consent::Impossible, "The tool did not run. The client failed to ask the user."),
        }
    }

    /// A modern client's retry.
    pub fn take_confirming_retry(&mut self, id: CallId, retry: &Incoming) -> Result<Step, Fault> {
        let [result] =
            json::pick(retry.input_responses.unwrap_or_default(), &[confirmation::KEY]).unwrap_or([Some("")]);
        self.take_consent(id, result)?;
        Ok(Step::Rest)
    }

    /// After a yes the call is judged again, since a link or a caller's rights may have changed meanwhile. A modern
    /// client whose retry has no `result` is asked once more.
    fn take_consent(&mut self, id: CallId, result: Option<&str>) -> Checked {
        if result.is_some_and(|result| !confirmation::is_yes(result)) {
            return self.withhold(id, Consent::Withheld, "The tool did not run, because the user did not allow it.");
        }
        self.calls.settle_consent(self.cx, id, if result.is_some() { Consent::Given } else { Consent::Unasked })?;
        self.cx.emit(Event::Continue(id, Step::Inspect));
        Ok(())
    }

    /// For a call that ends. A legacy client can then take its question off the screen.
    pub(super) fn withdraw_confirmation(&mut self, id: CallId) -> Checked {
        let call = self.calls.get(id)?;
        let (Consent::Asked(secret), Era::Legacy) = (call.consent(), call.era()) else { return Ok(()) };
        let Some(stream) = self.stream_to(Addressee { call: Some(id), session: call.session() })? else {
            return Ok(());
        };
        let cancellation = cancellation(self.cx, secret);
        self.clients.notify(self.cx, stream, cancellation)
    }
}
