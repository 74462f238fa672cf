//! How the tool rules change a call, and how it waits for its user's confirmation.

use super::call::{Call, ParkedOn, Stage};
use super::registry::Calls;
use super::ruled::{Consent, RuleEffects};
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::message::Message;
use crate::base::text::Shared;
use crate::hub::context::Context;
use crate::hub::events::CallReply;
use crate::hub::facts::Outcome;
use crate::hub::ports::{CallId, Sender};
use crate::json::{self, Quoted};
use crate::limits::OPEN_CONFIRMATIONS;
use crate::mcp::for_modern_client::digest;
use crate::mcp::handshake::GATEWAY_INFO;
use crate::mcp::incoming::Incoming;
use crate::mcp::merged::end_result;
use crate::mcp::names::Secret;
use crate::mcp::rules::confirmation;
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;
use compact_str::format_compact;

impl Call {
    fn ruling(&mut self) -> &mut RuleEffects {
        if self.ruling.is_none() {
            self.charge.set(self.charge.bytes() + size_of::<RuleEffects>());
        }
        self.ruling.get_or_insert_default()
    }

    pub fn rename(&mut self, own_name: &str) {
        self.ruling().own_name = Some(format_compact!("{}", Quoted(own_name)));
    }

    pub fn fixed_arguments(&self) -> &str {
        self.ruling.as_ref().map_or("", |ruling| &ruling.fixed)
    }

    /// A yes holds only for the arguments that were shown, and a reload may have changed a caller's rules since.
    pub fn fix_arguments(&mut self, fixed: String) {
        if fixed != self.fixed_arguments() {
            self.charge.set(self.charge.bytes() + fixed.capacity());
            let ruling = self.ruling();
            ruling.fixed = fixed;
            ruling.consent = Consent::Unasked;
        }
    }

    pub fn is_read_only(&self) -> Option<bool> {
        self.ruling.as_ref()?.is_read_only
    }

    pub fn note_read_only(&mut self, is_read_only: bool) {
        self.ruling().is_read_only = Some(is_read_only);
    }

    pub fn consent(&self) -> Consent {
        self.ruling.as_ref().map_or(Consent::Unasked, |ruling| ruling.consent)
    }

    pub fn is_confirming(&self) -> bool {
        matches!(self.consent(), Consent::Asked(_))
    }

    /// Ends the call with an error of the tool's, which a client shows to its model.
    pub fn refuse_as_tool(&mut self, cx: &mut Context, reason: &str) {
        let result = self.result(cx, |_, message| {
            message.push_format(format_args!(
                r#"{{"content":[{{"type":"text","text":{}}}],"isError":true"#,
                Quoted(reason)
            ));
            end_result(message, self.era(), false, GATEWAY_INFO);
            Ok(())
        });
        cx.end_call(self.id, Outcome::Refused, result.map_or_else(CallReply::Fault, |it| CallReply::Message(it, 200)));
        if let Some(entry) = &mut self.audit {
            entry.refusal = reason.into();
        }
    }
}

impl Calls {
    /// Keeps the request until its user has answered, so that what runs is what was shown. Returns the question's id.
    pub fn await_consent(
        &mut self,
        cx: &mut Context,
        id: CallId,
        request: &Incoming,
        timeout: Time,
    ) -> Result<Secret, Fault> {
        let caller = self.get(id)?.caller();
        let waiting = || self.confirming.values().filter_map(|other| self.calls.get(other));
        let bytes = |call: &Call| call.kept_request().map_or(0, Shared::held_bytes);
        let text = request.envelope.text;
        // Such calls may wait for minutes, and one caller's must leave room for the others'.
        let room = cx.budget.slack(Pool::Request) / 2;
        let own = || waiting().filter(|call| call.caller() == caller);
        let fits = self.confirming.len() < OPEN_CONFIRMATIONS
            && own().count() < OPEN_CONFIRMATIONS / 2
            && waiting().map(bytes).sum::<usize>() + text.len() <= room
            && own().map(bytes).sum::<usize>() + text.len() <= room / 2;
        if !fits || cx.budget.is_tight(Pool::Request) {
            return Err(Fault::busy("Too many calls wait for a confirmation (--maxMemory)"));
        }
        let secret = cx.secret();
        let call = self.calls.require_mut(id)?;
        call.stage = Stage::Held { request: Shared::copy(text, &cx.budget, Pool::Request) };
        call.ruling().consent = Consent::Asked(secret);
        call.set_timer(cx, cx.now + timeout);
        self.confirming.insert(secret, id);
        Ok(secret)
    }

    /// Parks a modern client's call that awaits consent. Returns its `input_required`.
    pub fn park_on_consent(
        &mut self,
        cx: &mut Context,
        id: CallId,
        secret: Secret,
        question: &str,
    ) -> Result<Message, Fault> {
        let call = self.calls.require_mut(id)?;
        let request = required(call.kept_request())?.clone();
        call.past.digest = digest(&Incoming::scan(&request)?, &self.digest_key);
        let reply = call.result(cx, |_, message| {
            let entry =
                format_args!(r#""{}":{{"method":"elicitation/create","params":{question}}}"#, confirmation::KEY);
            message.push_format(format_args!(
                r#"{{"resultType":"input_required","inputRequests":{{{entry}}},"requestState":"{secret}"}}"#
            ));
            Ok(())
        })?;
        call.stage = Stage::Parked { secret, on: Box::new(ParkedOn::Consent { request }) };
        self.parked.insert(secret, id);
        Ok(reply)
    }

    /// The call whose question a legacy client answers under this id.
    pub fn find_confirming(&self, sender: &Sender, answer_id: &str) -> Option<CallId> {
        let id = self.confirming.get(&Secret::parse(&json::string(answer_id)?)?)?;
        let call = self.calls.get(id)?;
        (call.era() == Era::Legacy && call.session() == sender.session && *call.caller() == sender.caller).then_some(id)
    }

    /// Ends the wait, if there was one. The time that the user took does not count against the server.
    pub fn settle_consent(&mut self, cx: &mut Context, id: CallId, consent: Consent) -> Checked {
        let call = self.calls.require_mut(id)?;
        if let Consent::Asked(secret) = std::mem::replace(&mut call.ruling().consent, consent) {
            self.confirming.remove(&secret);
        }
        call.set_timer(cx, None);
        call.restart_clock(cx.now);
        Ok(())
    }

    pub fn confirming_count(&self) -> usize {
        self.confirming.len()
    }
}
