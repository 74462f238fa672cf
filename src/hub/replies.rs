//! Takes in what servers send, and brings replies to their callers.

use super::Hub;
use super::call::{CallState, Outcome};
use super::link::{LinkState, Owner};
use super::ports::{CallId, Failure, LinkId};
use super::server::Eras;
use crate::base::budget::Pool;
use crate::base::text::{Frame, Text, clip};
use crate::limits::{self, LOG_LINE_BYTES};
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::hide_tasks;
use crate::mcp::incoming::Method;
use crate::mcp::tools::ListView;
use crate::mcp::version::Era;
use crate::mcp::{code, for_legacy_client, for_modern_client, listen};
use crate::rpc::envelope::{Clue, Envelope, Kind, upstream_id};
use crate::rpc::fault::Fault;
use crate::rpc::json;

impl Hub {
    /// `about` is the request on whose response a remote sent this.
    pub fn handle_server_frame(&mut self, id: LinkId, frame: Frame, about: Option<u64>) {
        if frame.trim_ascii().is_empty() {
            return;
        }
        match json::validate(frame, &self.budget, Pool::Reply) {
            Ok(text) if text.starts_with('[') => {
                json::elements(&text)
                    .take(limits::BATCH_MEMBERS)
                    .for_each(|member| self.handle_server_message(id, &text, member, about));
            }
            Ok(text) => self.handle_server_message(id, &text, &text, about),
            Err(invalid) => {
                self.log_stray_output(id, &String::from_utf8_lossy(&invalid.start));
                // The server may have meant it as a reply, and would then send no other.
                let is_reply =
                    memchr::memmem::find(&[&invalid.start[..], &invalid.end].concat(), br#""jsonrpc""#).is_some();
                let clue = Some(Clue::from_start(&invalid.start))
                    .filter(|clue| *clue != Clue::Unknown)
                    .unwrap_or(Clue::from_end(&invalid.end));
                if let (Clue::Reply(upstream), true) = (clue, is_reply) {
                    self.fail_upstream(
                        id,
                        upstream,
                        &Fault::failed(format!("The server's reply is not valid JSON: {}", invalid.reason)),
                    );
                }
            }
        }
    }

    fn log_stray_output(&self, id: LinkId, text: &str) {
        if let Some(link) = self.links.get(id) {
            log::warn!(
                "Server {} wrote something that is not JSON-RPC: {}",
                link.config.name,
                clip(text, LOG_LINE_BYTES / 8)
            );
        }
    }

    pub(super) fn handle_server_message(&mut self, id: LinkId, text: &Text, part: &str, about: Option<u64>) {
        let Ok(message) = Envelope::scan(part) else {
            self.log_stray_output(id, part);
            if let (Clue::Reply(upstream), Some(_)) = (Clue::of_object(part), json::get(part, "jsonrpc")) {
                self.fail_upstream(id, upstream, &Fault::failed("The server's reply is not a valid JSON-RPC response"));
            }
            return;
        };
        let Some(link) = self.links.get_mut(id).filter(|link| !matches!(link.state, LinkState::Stopping)) else {
            return;
        };
        log::debug!("Server {} sent {part}", link.config.name);
        if !std::mem::replace(&mut link.has_spoken, true) && link.is_ready() {
            // It skipped the probe, on the word of an earlier child.
            if let Some(server) = self.servers.get_mut(link.server).filter(|_| message.error.is_some()) {
                server.eras = Eras::default();
            }
            self.note_working(id);
        }
        match message.kind {
            Kind::Request => self.handle_server_request(id, text, &message, about),
            Kind::Notification => self.handle_notification(id, text, &message, about),
            Kind::Response => match message.id.and_then(upstream_id) {
                Some(upstream) => self.handle_reply(id, upstream, text, &message),
                None => log::warn!(
                    "A server sent an error for no request: {}",
                    clip(message.error.unwrap_or_default(), limits::KIB)
                ),
            },
        }
    }

    fn handle_reply(&mut self, link_id: LinkId, upstream: u64, text: &Text, reply: &Envelope) {
        let Some(link) = self.links.get_mut(link_id) else { return };
        let Some((id, call)) = link.call(upstream).and_then(|id| Some((id, self.calls.get_mut(id)?))) else {
            link.abandoned.retain(|abandoned| abandoned.upstream != upstream || abandoned.client.is_none());
            if let Some(errand) = self.take_errand(link_id, upstream) {
                self.handle_errand_reply(link_id, errand, reply);
            }
            return;
        };
        if let CallState::Parked(_) = call.state {
            let backlog = &mut call.detour().backlog;
            if backlog.len() <= limits::PARKED_MESSAGES {
                backlog.push(text.keep(reply.text, &self.budget, Pool::Reply));
            }
            return;
        }
        link.take_call(upstream);
        (call.upstream, link.failures) = (None, 0);
        if let Some(token) = call.progress_token.take_if(|_| call.is_task && link.is_owned()) {
            link.task_tokens.truncate(limits::TASK_TOKENS - 1);
            link.task_tokens.push_front((upstream, clip(&token, limits::LABEL_BYTES).into()));
        }
        if let Err(fault) = self.conclude(id, link_id, text, reply) {
            self.splice.discard();
            self.fail_call(id, &fault);
        }
    }

    fn conclude(&mut self, id: CallId, link_id: LinkId, text: &Text, reply: &Envelope) -> Result<(), Fault> {
        if self.divert(id, link_id, text, reply)? {
            return Ok(());
        }
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return Ok(()) };
        let (splice, result) = (&mut self.splice, reply.result.unwrap_or_default());
        let hides_tasks = !link.is_owned() || call.era != link.era();
        match (call.era, &link.intro) {
            (Era::Legacy, Some(intro)) if intro.era == Era::Modern => {
                for_legacy_client::edit_reply(splice, reply, call.method)
            }
            (Era::Modern, Some(intro)) if intro.era == Era::Legacy => {
                for_modern_client::edit_reply(splice, reply, call.method, intro)
            }
            (Era::Modern, _) if call.method == Method::Discover && hides_tasks => {
                hide_tasks(splice, json::get(result, "capabilities").unwrap_or_default(), &[]);
            }
            (Era::Modern, _) if call.method == Method::Listen => {
                listen::tag(reply.result).into_iter().for_each(|tag| splice.replace(tag, &call.id))
            }
            (Era::Legacy | Era::Modern, _) => {}
        }
        if call.method == Method::ListTools {
            let is_modern = link.era() == Era::Modern;
            let (needs_object_output, checks_header_marks) =
                (is_modern && call.era == Era::Legacy, is_modern && link.config.is_remote());
            ListView { filter: &link.config.policy.tools, hides_tasks, needs_object_output, checks_header_marks }
                .edit(splice, result)?;
        }
        splice.replace(reply.id.unwrap_or_default(), &call.id);
        let message = splice.finish(text, reply.text, &self.budget, Pool::Reply);
        let status = if call.era == Era::Modern { for_modern_client::status(reply) } else { 200 };
        if call.method == Method::Subscribe && reply.error.is_none() {
            self.confirm_subscription(id, link_id, None);
        }
        self.end_call(id, Some((message, status)), if reply.error.is_some() { Outcome::Error } else { Outcome::Ok });
        Ok(())
    }

    /// Handles a reply that does not end its call as it is. Returns whether this was one.
    fn divert(&mut self, id: CallId, link_id: LinkId, text: &Text, reply: &Envelope) -> Result<bool, Fault> {
        let Some((call, link)) = self.calls.get_mut(id).zip(self.links.get(link_id)) else { return Ok(true) };
        let (is_remote, error) = (link.config.is_remote(), reply.error_code());
        let server = self.servers.get_mut(link.server);
        match (call.era, link.era(), reply.result) {
            (_, Era::Modern, None)
                if is_remote && error == Some(code::HEADER_MISMATCH) && !call.was_retried && call.detour.is_none() =>
            {
                // Its schemas have changed, and it ran nothing.
                server.into_iter().for_each(|server| server.header_rules = None);
                call.was_retried = true;
                self.route_held(id);
            }
            (Era::Legacy, Era::Modern, None) if error == Some(code::UNSUPPORTED_VERSION) => {
                server.into_iter().for_each(|server| server.eras = Eras::default());
                if !is_remote {
                    return Err(Fault::failed("The server no longer speaks the MCP revision that it offered"));
                }
                self.handle_session_lost(link_id);
                self.retry_call(id);
            }
            (Era::Legacy, Era::Modern, Some(result)) if for_legacy_client::needs_input(result)? => {
                self.ask_for_round(id, text, result)?
            }
            (Era::Modern, Era::Modern, Some(result))
                if link.owner == Owner::Request
                    && !is_remote
                    && call.method.may_need_input()
                    && matches!(for_legacy_client::needs_input(result), Ok(true)) =>
            {
                self.park_child(id, text, reply, result);
            }
            (Era::Modern, Era::Legacy, result) => {
                let missing = call.detour.as_ref().map_or(Abilities::NONE, |detour| detour.missing);
                if missing != Abilities::NONE
                    && result.is_none_or(|result| json::get(result, "isError") == Some("true"))
                {
                    return Err(for_modern_client::missing_capability(missing));
                }
                let Some(elicitations) =
                    for_modern_client::demanded_elicitations(reply).filter(|_| call.method.may_need_input())
                else {
                    return Ok(false);
                };
                self.demand_elicitations(id, text, elicitations)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A line from a child was too long to keep. `clue` is what its start, or its end, gave away.
    pub fn handle_oversized(&mut self, id: LinkId, clue: Clue) -> bool {
        let Some(link) = self.links.get(id) else { return true };
        let upstream = match (clue, link.owed().next(), link.owed().nth(1)) {
            // It may answer a call that has been given up.
            (Clue::Unknown, Some(_), _) if !link.abandoned.is_empty() => return false,
            (Clue::Reply(upstream), ..) | (Clue::Unknown, Some(upstream), None) => upstream,
            (Clue::NotAReply, ..) | (Clue::Unknown, None, _) => {
                log::warn!("Dropping a message of server {} that is larger than --maxMessage", link.config.name);
                return true;
            }
            (Clue::Unknown, Some(_), Some(_)) => return false,
        };
        self.fail_upstream(id, upstream, &Fault::too_large(200, "The server's reply", self.budget.max_message()));
        true
    }

    fn fail_upstream(&mut self, id: LinkId, upstream: u64, fault: &Fault) {
        self.handle_failure_as(id, upstream, &Failure { status: None, description: fault.message.to_string() }, fault);
    }

    /// A request to a remote will get no reply.
    pub fn handle_failure(&mut self, id: LinkId, upstream: u64, failure: &Failure) {
        let is_modern = self
            .links
            .get(id)
            .and_then(|link| self.calls.get(link.call(upstream)?))
            .is_some_and(|call| call.era == Era::Modern);
        let description = failure.description.clone();
        self.handle_failure_as(
            id,
            upstream,
            failure,
            &if is_modern { Fault::failed(description) } else { Fault::http(200, description) },
        );
    }

    /// The one stream on which a remote sends every reply has ended.
    pub fn handle_failure_of_all(&mut self, id: LinkId, failure: &Failure, unsent: &[u64]) {
        let owed =
            self.links.get(id).into_iter().flat_map(|link| link.owed()).filter(|upstream| !unsent.contains(upstream));
        for upstream in owed.collect::<Vec<_>>() {
            self.handle_failure(id, upstream, failure);
        }
    }

    fn handle_failure_as(&mut self, id: LinkId, upstream: u64, failure: &Failure, fault: &Fault) {
        if let Some(call) = self.links.get(id).and_then(|link| link.call(upstream)) {
            self.abandon_upstream(call);
            self.fail_call_as(call, fault, Outcome::Failed);
        } else if let Some(errand) = self.take_errand(id, upstream) {
            self.handle_errand_failure(id, errand, failure);
        }
    }

    /// A remote has forgotten the conversation. The next call, or a timer, begins another.
    pub fn handle_session_lost(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_ready()) else { return };
        log::warn!("Server {} has lost its session; making a new one", link.config.name);
        link.state = LinkState::Idle;
        link.errands.clear();
        link.failures += 1;
        let (due, questions) = (self.now + limits::back_off(link.failures), link.questions.clone());
        for question in questions {
            self.withdraw_question(question);
        }
        self.arm_link(id, due);
        self.flush_waiting(id);
    }

    /// The remote turned a request away without running it, because its session was gone.
    pub fn handle_turned_away(&mut self, id: LinkId, upstream: u64) {
        if let Some(call) = self.links.get_mut(id).and_then(|link| link.take_call(upstream)) {
            self.retry_call(call);
        } else if let Some(errand) = self.take_errand(id, upstream) {
            let failure =
                Failure { status: None, description: "The remote server's session ended during the handshake".into() };
            self.handle_errand_failure(id, errand, &failure);
        }
    }

    fn retry_call(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(id) else { return };
        call.upstream = None;
        if std::mem::replace(&mut call.was_retried, true) || call.detour.is_some() {
            return self.fail_call(
                id,
                &Fault::http(200, "The remote server refused the call in a new session too (HTTP 404)"),
            );
        }
        self.route_held(id);
    }
}
