//! Brings a server's reply, or the news that there will be none, to whoever waits for it.

use super::parts::Pipeline;
use super::reading::Noise;
use crate::base::bug::{Checked, required};
use crate::base::text::{Text, clip};
use crate::hub::calls::{Call, Meaning};
use crate::hub::context::Context;
use crate::hub::events::{CallReply, Event, Schemas, Step};
use crate::hub::facts::{Outcome, Subscriber};
use crate::hub::pool::LinkPool;
use crate::hub::ports::{CallId, Failure, LinkId};
use crate::json;
use crate::limits;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::tools;
use crate::mcp::version::Era;
use crate::rpc::envelope::{Clue, Envelope, upstream_id};
use crate::rpc::fault::Fault;

impl Pipeline<'_> {
    /// Returns a call with its result, if that holds a modern server's questions for a legacy client. `edit_merged`
    /// sees each final result for the merged endpoint, and notes the edits that it needs there.
    pub fn take_reply<'r>(
        &mut self,
        link_id: LinkId,
        text: &Text,
        reply: &Envelope<'r>,
        edit_merged: impl FnOnce(&mut Context, &LinkPool, &Call, &str),
    ) -> Checked<Option<(CallId, &'r str)>> {
        let Some(upstream) = reply.id.and_then(upstream_id) else {
            log::warn!("A server sent an error for no request: {}", clip(reply.error.unwrap_or_default(), limits::KIB));
            return Ok(None);
        };
        let link = self.pool.links.get_mut(link_id)?;
        let Some(id) = link.call(upstream) else {
            link.note_late_reply(upstream);
            return self.pool.handle_own_reply(self.cx, link_id, upstream, reply).map(|()| None);
        };
        let call = self.calls.get_mut(id)?;
        if call.is_parked() {
            call.add_to_backlog(self.cx, text, reply);
            return Ok(None);
        }
        link.note_reply(upstream, reply.result.filter(|result| call.may_name_task(link.role(), result)));
        if let Some((token, session)) = call.task_token().zip(call.session()).filter(|_| !link.role().hides_tasks()) {
            link.keep_task_token(&self.cx.budget, upstream, token, session);
        }
        let questions =
            self.read_reply(id, link_id, text, reply, edit_merged).map_err(|fault| self.cx.fail_call(id, fault));
        Ok(questions.ok().flatten().map(|result| (id, result)))
    }

    fn read_reply<'r>(
        &mut self,
        id: CallId,
        link: LinkId,
        text: &Text,
        reply: &Envelope<'r>,
        edit_merged: impl FnOnce(&mut Context, &LinkPool, &Call, &str),
    ) -> Result<Option<&'r str>, Fault> {
        let call = self.calls.get_mut(id)?;
        let from = self.pool.links.get(link)?.destination()?;
        match call.read_reply(from, reply)? {
            Meaning::AwaitsRetry => {
                let (message, status) = call.write_reply(self.cx, from, text, reply)?;
                self.pool.links.get_mut(link)?.note_round(self.cx.now);
                self.cx.end_call(id, Outcome::Ok, CallReply::Message(message, status));
            }
            Meaning::Final => {
                let result = reply.result.unwrap_or_default();
                if call.is_merged() && json::is_object(result) {
                    edit_merged(self.cx, self.pool, call, result);
                }
                if call.method() == Method::CallTool
                    && !self.pool.restarts.is_empty()
                    && let Some(content) = json::get(result, "content").filter(|it| it.starts_with('['))
                    && let Some(restart) =
                        self.pool.restarts.take(&from.config.name, from.role, call.caller(), call.session())
                {
                    tools::append_text(&mut self.cx.splice, content, &restart.notice(&from.config.name));
                }
                let (message, status) = call.write_reply(self.cx, from, text, reply)?;
                let is_lasting = from.role.is_lasting();
                if call.method() == Method::ListTools {
                    self.pool.links.get_mut(link)?.doubt_pins();
                }
                if call.method() == Method::ListTools && is_lasting {
                    let tools = json::get(result, "tools").unwrap_or_default();
                    self.pool.servers.get_mut(call.server())?.read_only_tools.learn(tools);
                } else if call.was_not_found(reply) {
                    self.cx.emit(Event::ListsInDoubt(link));
                }
                if let (Method::Subscribe, None, Some(session)) = (call.method(), reply.error, call.session()) {
                    let uri = Incoming::scan(required(call.kept_request())?)?.subscribed_uri()?;
                    self.pool.links.get_mut(link)?.note_subscribed(
                        &self.cx.budget,
                        &uri,
                        Subscriber::Session(session),
                        call.marked_server().is_some(),
                    )?;
                }
                let outcome = self.calls.get(id)?.outcome_of(self.cx, reply);
                self.cx.end_call(id, outcome, CallReply::Message(message, status));
            }
            Meaning::StaleSchemas => {
                self.pool.links.forget_schemas(call.server());
                self.cx.emit(Event::Continue(id, Step::Dispatch(Schemas::Unasked)));
            }
            Meaning::WrongEra => {
                let is_remote = from.config.is_remote();
                self.pool.links.forget_eras(call.server());
                if !is_remote {
                    return Err(Fault::failed("The server no longer speaks the MCP revision that it offered"));
                }
                self.pool.lose_conversation(self.cx, link)?;
                self.send_again(id)?;
            }
            Meaning::NextRound(result) => return Ok(Some(result)),
            Meaning::NeedsRetry(result) => {
                let stream = required(call.stream())?;
                let request_id = call.request_id().clone();
                let message =
                    self.calls.park_on_retry(self.cx, id, text, reply, result, from.config.policy.question_timeout)?;
                self.clients.reply(self.cx, stream, Some(id), request_id, Some((message, 200)))?;
            }
            Meaning::Demands(elicitations) => {
                let message = call.demand_elicitations(self.cx, text, elicitations)?;
                self.cx.end_call(id, Outcome::Ok, CallReply::Message(message, 200));
            }
        }
        Ok(None)
    }

    /// For a call that its server is known not to have run.
    fn send_again(&mut self, id: CallId) -> Checked {
        if self.calls.get_mut(id)?.try_again() {
            self.cx.emit(Event::Continue(id, Step::Dispatch(Schemas::Unasked)));
        } else {
            self.cx
                .fail_call(id, Fault::http(200, "The remote server refused the call in a new session too (HTTP 404)"));
        }
        Ok(())
    }

    /// `fault` is what a client is told, if the request was a client's.
    fn fail_request(&mut self, link: LinkId, upstream: u64, failure: &Failure, fault: Fault) -> Checked {
        let Some(call) = self.pool.links.get(link)?.call(upstream) else {
            return self.pool.handle_own_failure(self.cx, link, upstream, failure);
        };
        self.give_up_on_reply(call)?;
        self.cx.end_call(call, Outcome::Failed, CallReply::Fault(fault));
        Ok(())
    }

    fn fail_unreadable(&mut self, link: LinkId, upstream: u64, fault: Fault) -> Checked {
        self.fail_request(link, upstream, &Failure { status: None, description: fault.message.to_string() }, fault)
    }

    pub fn take_noise(&mut self, link: LinkId, noise: Noise) -> Checked {
        let start = clip(noise.text, limits::LOG_LINE_BYTES / 8);
        log::warn!("Server {} wrote something that is not JSON-RPC: {start}", self.pool.links.get(link)?.config().name);
        if let Clue::Reply(upstream) = noise.clue { self.fail_unreadable(link, upstream, noise.fault) } else { Ok(()) }
    }

    /// A line from a child was too long to keep. `clue` is what its start, or its end, gave away.
    /// Returns whether it is clear what the line was.
    pub fn take_oversized(&mut self, id: LinkId, clue: Clue) -> Checked<bool> {
        let link = self.pool.links.get(id)?;
        let upstream = match (clue, link.owed().next(), link.owed().nth(1)) {
            // It may answer a call that has been given up.
            (Clue::Unknown, Some(_), _) if link.served().has_abandoned_calls() => return Ok(false),
            (Clue::Reply(upstream), ..) | (Clue::Unknown, Some(upstream), None) => upstream,
            (Clue::NotAReply, ..) | (Clue::Unknown, None, _) => {
                log::warn!("Dropping a message of server {} that is larger than --maxMessage", link.config().name);
                return Ok(true);
            }
            (Clue::Unknown, Some(_), Some(_)) => return Ok(false),
        };
        self.fail_unreadable(id, upstream, Fault::too_large(200, "The server's reply", self.cx.budget.max_message()))?;
        Ok(true)
    }

    /// A request to a remote will get no reply.
    pub fn take_failure(&mut self, link: LinkId, upstream: u64, failure: &Failure) -> Checked {
        let call = self.pool.links.get(link)?.call(upstream).map(|call| self.calls.get(call)).transpose()?;
        let fault = match call.map(|call| call.era()) {
            Some(Era::Modern) => Fault::failed(failure.description.clone()),
            Some(_) | None => Fault::http(200, failure.description.clone()),
        };
        self.cx.emit(Event::Trouble(link, failure.description.clone()));
        self.fail_request(link, upstream, failure, fault)
    }

    /// The remote turned a request away without running it, because its session was gone.
    pub fn take_back(&mut self, link: LinkId, upstream: u64) -> Checked {
        let Some(call) = self.pool.links.get_mut(link)?.take_call(upstream) else {
            let description = "The remote server's session ended during the handshake".into();
            return self.take_failure(link, upstream, &Failure { status: None, description });
        };
        self.send_again(call)
    }
}
