//! What a server's reply or progress means for its call, and how the client must see it.

use super::call::Call;
use super::ruled::Consent;
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::base::text::Text;
use crate::hub::context::Context;
use crate::hub::facts::{Destination, Outcome, Role};
use crate::json;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::hide_tasks;
use crate::mcp::incoming::Method;
use crate::mcp::tools::ListView;
use crate::mcp::version::Era;
use crate::mcp::{code, for_legacy_client, for_modern_client, listen};
use crate::observe::spans::Verdict;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::{Fault, METHOD_NOT_FOUND};

#[derive(Debug, PartialEq)]
pub enum Meaning<'a> {
    /// It is the call's outcome.
    Final,
    /// A remote ran nothing, because the headers do not fit its schemas any more.
    StaleSchemas,
    /// The server ran nothing, because it has left the era that it offered.
    WrongEra,
    /// A modern server has questions for a legacy client, in this result.
    NextRound(&'a str),
    /// A server has questions for a modern client, in this result. The retry needs this child, or this confirmation.
    NeedsRetry(&'a str),
    /// It is the call's outcome, and has questions whose answers will come to the same child in a call of their own.
    AwaitsRetry,
    /// A legacy server demands these elicitations of a modern client, through an error.
    Demands(&'a str),
}

impl Call {
    pub fn read_reply<'a>(&mut self, from: Destination, reply: &Envelope<'a>) -> Result<Meaning<'a>, Fault> {
        let is_remote = from.config.is_remote();
        // Its retry must be known as the same call, or the user would be asked in every round.
        let is_confirmed = self.consent() == Consent::Given;
        let error = reply.error_code();
        if let Some(trace) = self.trace_mut() {
            let is_tool_error = reply.result.and_then(|result| json::get(result, "isError")) == Some("true");
            trace.verdict = error.map_or(if is_tool_error { Verdict::ToolError } else { Verdict::Fine }, Verdict::Code);
        }
        Ok(match (self.era(), from.era(), reply.result) {
            (_, Era::Modern, None) if is_remote && error == Some(code::HEADER_MISMATCH) && self.try_again() => {
                Meaning::StaleSchemas
            }
            (Era::Legacy, Era::Modern, None) if error == Some(code::UNSUPPORTED_VERSION) => Meaning::WrongEra,
            (Era::Legacy, Era::Modern, Some(result)) if for_legacy_client::needs_input(result)? => {
                Meaning::NextRound(result)
            }
            (Era::Modern, Era::Modern, Some(result))
                if (!is_remote || is_confirmed)
                    && self.method.may_need_input()
                    && for_legacy_client::needs_input(result).unwrap_or(false) =>
            {
                if from.role == Role::Request || is_confirmed {
                    Meaning::NeedsRetry(result)
                } else {
                    Meaning::AwaitsRetry
                }
            }
            (Era::Modern, Era::Legacy, result) => {
                let missing = self.attempt().map_or(Abilities::NONE, |attempt| attempt.missing);
                if missing != Abilities::NONE && result.is_none_or(|it| json::get(it, "isError") == Some("true")) {
                    return Err(for_modern_client::missing_capability(missing));
                }
                match for_modern_client::demanded_elicitations(reply) {
                    Some(elicitations) if self.method.may_need_input() => Meaning::Demands(elicitations),
                    Some(_) | None => Meaning::Final,
                }
            }
            _ => Meaning::Final,
        })
    }

    /// A result is searched for `isError` only if something would show it.
    pub fn outcome_of(&self, cx: &Context, reply: &Envelope) -> Outcome {
        if reply.error.is_some() {
            return if self.is_probe(reply.error_code()) { Outcome::Unsupported } else { Outcome::Error };
        }
        let is_shown = self.method == Method::CallTool
            && (cx.reports_calls() || cx.audit.is_some() || cx.config.http.metrics_path.is_some());
        let has_failed = is_shown && reply.result.and_then(|result| json::get(result, "isError")) == Some("true");
        if has_failed { Outcome::ToolError } else { Outcome::Ok }
    }

    /// Whether this error only tells the client what the server lacks. Older servers refuse `server/discover` in many ways.
    pub fn is_probe(&self, code: Option<i32>) -> bool {
        self.method == Method::Discover || (self.method != Method::CallTool && code == Some(METHOD_NOT_FOUND))
    }

    /// The reply in the client's era and under its id, with its HTTP status.
    pub fn write_reply(
        &self,
        cx: &mut Context,
        from: Destination,
        text: &Text,
        reply: &Envelope,
    ) -> Result<(Message, u16), Fault> {
        let splice = &mut cx.splice;
        let result = reply.result.unwrap_or_default();
        let hides_tasks = from.role.hides_tasks();
        match (self.era(), from.era()) {
            (Era::Legacy, Era::Modern) => for_legacy_client::edit_reply(splice, reply, self.method),
            (Era::Modern, Era::Legacy) => for_modern_client::edit_reply(splice, reply, self.method, from.greeting),
            (Era::Modern, Era::Modern) if self.method == Method::Discover && hides_tasks => {
                hide_tasks(splice, json::get(result, "capabilities").unwrap_or_default(), &[]);
            }
            (Era::Modern, Era::Modern) if self.method == Method::Listen => {
                if let Some(tag) = listen::tag(reply.result) {
                    splice.replace(tag, &self.reply_to.id);
                }
            }
            (Era::Legacy, Era::Legacy) | (Era::Modern, Era::Modern) => {}
        }
        if self.method == Method::ListTools {
            let access = from.config.tool_access(self.caller().tools());
            let mut view = ListView::new(access, self.era(), from.era(), hides_tasks, from.config.is_remote());
            view.pins = cx.pins.as_deref();
            if !self.is_merged() {
                view.prefix = &from.config.policy.tool_prefix;
            }
            view.edit(splice, result).inspect_err(|_| splice.discard())?;
        }
        let status = if self.era() == Era::Modern { for_modern_client::status(reply) } else { 200 };
        Ok((cx.edited_under(&self.reply_to.id, text, reply, Pool::Reply)?, status))
    }

    /// Whether this result could begin or end a task on a link of this role. One that begins a task is short.
    pub fn may_name_task(&self, role: Role, result: &str) -> bool {
        let may_begin_one = || self.is_task || (result.len() <= 4 * limits::KIB && result.contains("taskId"));
        !role.hides_tasks() && (self.method == Method::Tasks || may_begin_one())
    }

    /// Whether the reply reads as if the server lacked what the merged list has named. The official SDKs say so in a
    /// short error, or a short failed result, that repeats the name.
    pub fn was_not_found(&self, reply: &Envelope) -> bool {
        let Some(name) = self.own_name().filter(|_| reply.text.len() <= limits::NOT_FOUND_BYTES) else { return false };
        let failure = reply.error.or(reply.result.filter(|result| json::get(result, "isError") == Some("true")));
        failure.is_some_and(|failure| failure.contains(name.trim_matches('"')))
    }

    /// The token under which a task goes on reporting, once this call has been answered.
    pub fn task_token(&self) -> Option<&str> {
        self.reply_to.progress_token.as_deref().filter(|_| self.is_task)
    }

    /// Restarts the call's clock. Returns the client's token, if the client should hear of this progress.
    pub fn note_progress(&mut self, cx: &Context, server_era: Era, progress: &Envelope) -> Option<&str> {
        self.last_progress = cx.now;
        if (self.era(), server_era) == (Era::Legacy, Era::Modern) {
            // A handler starts again with each round, and progress must only rise.
            let stated = progress.params.and_then(|params| json::get(params, "progress"));
            let value = stated.and_then(|value| value.parse().ok()).unwrap_or(f64::NAN);
            if self.past.rounds > 0 && value <= self.past.highest_progress {
                return None;
            }
            self.past.highest_progress = self.past.highest_progress.max(value);
        }
        self.reply_to.progress_token.as_deref()
    }
}
