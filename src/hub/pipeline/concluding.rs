//! The one way in which a call ends, and what can bring that about other than its reply.

use super::parts::Pipeline;
use crate::base::Time;
use crate::base::bug::{Checked, required};
use crate::config::model::{ServerConfig, Source};
use crate::hub::calls::{Call, Overdue};
use crate::hub::context::Context;
use crate::hub::events::{CallReply, Conclusion, Event, Loss, Step};
use crate::hub::facts::{Outcome, Role};
use crate::hub::ports::{CallId, Caller, LinkId, Revocation, ServerId};
use crate::limits;
use crate::mcp::incoming::Method;
use crate::rpc::fault::Fault;

/// The fault as this caller may know it: with the server's name where there are several, and with a remote's address
/// only if it may see the status.
fn blame(cx: &Context, server: &ServerConfig, call: &Call, fault: Fault) -> Fault {
    let mut message = fault.message.to_string();
    if let Some(remote) = server.remote().filter(|_| !call.caller().may_see_status()) {
        for route in [&remote.route].into_iter().chain(&remote.secure_route) {
            message = message.replace(&format!(" at {}", route.place()), "");
        }
    }
    if cx.config.is_from_file && !matches!(server.source, Source::Merged) {
        message = format!("Server {}: {message}", server.name);
    }
    fault.with_message(message)
}

impl Pipeline<'_> {
    pub fn conclude(&mut self, id: CallId, Conclusion { outcome, reply }: Conclusion) -> Checked {
        self.leave_link(id, outcome)?;
        let call = self.calls.get_mut(id)?;
        let reply = match reply {
            CallReply::None => None,
            CallReply::Message(message, status) => Some((message, status)),
            CallReply::Fault(fault) if matches!(outcome, Outcome::Failed | Outcome::Timeout) || fault.status == 503 => {
                Some(call.error(self.cx, &blame(self.cx, self.pool.servers.config(call.server())?, call, fault)))
            }
            CallReply::Fault(fault) => Some(call.error(self.cx, &fault)),
        };
        if outcome.has_result() {
            self.pool.servers.get_mut(call.server())?.note_success();
        }
        if let Some(session) = call.session() {
            self.clients.remove_call(self.cx.now, session, id)?;
        }
        if let Some(stream) = call.stream() {
            self.clients.reply(self.cx, stream, Some(id), call.take_request_id(), reply)?;
        }
        match call.link() {
            Some(link) => self.pool.release_call(self.cx, link, id, call.is_listening())?,
            None => self.pool.release_watcher(self.cx, id)?,
        }
        if let Some(session) = call.session().filter(|_| call.method() == Method::Initialize && outcome != Outcome::Ok)
        {
            self.cx.emit(Event::InitializeFailed(session));
        }
        self.calls.remove(self.cx, id)
    }

    fn leave_link(&mut self, id: CallId, outcome: Outcome) -> Checked {
        let owed = self.give_up_on_reply(id)?;
        let call = self.calls.get(id)?;
        let Some(link_id) = call.link() else { return Ok(()) };
        let link = self.pool.links.get_mut(link_id)?;
        if let Some(upstream) = owed {
            link.cancel(self.cx, upstream, None);
        }
        if call.is_held() {
            link.forget_held_call(id);
        }
        match outcome {
            _ if !call.is_sent() => Ok(()),
            Outcome::Timeout => self.pool.doubt(self.cx, link_id, limits::PING_TIMEOUT),
            // Clients give up long before `--requestTimeout`, also on a server that is only busy.
            Outcome::Cancelled if call.started() + limits::CLIENT_TIMEOUT <= self.cx.now => {
                self.pool.doubt(self.cx, link_id, limits::PATIENT_PING_TIMEOUT)
            }
            _ => Ok(()),
        }
    }

    /// Stops expecting the server's reply. Returns the id under which it was still owed.
    pub(super) fn give_up_on_reply(&mut self, id: CallId) -> Checked<Option<u64>> {
        let call = self.calls.get(id)?;
        let (Some(link), Some(upstream)) = (call.link(), call.upstream()) else { return Ok(None) };
        let link = self.pool.links.get_mut(link)?;
        if link.call(upstream) != Some(id) {
            return Ok(None);
        }
        link.take_call(upstream);
        if !matches!(call.method(), Method::Listen | Method::Subscribe) {
            link.note_abandoned(self.cx.now, upstream, call.client());
        }
        Ok(Some(upstream))
    }

    pub fn handle_timeout(&mut self, id: CallId) -> Checked {
        let call = self.calls.get_mut(id)?;
        if call.is_confirming() {
            let reason = "The tool did not run, because the user did not answer within --questionTimeout.";
            call.refuse_as_tool(self.cx, reason);
            return Ok(());
        }
        // Without a link it has waited for the catalog, and goes on with what there is.
        let Some(link) = call.link() else {
            self.cx.emit(Event::Continue(id, Step::Resolve));
            return Ok(());
        };
        match call.handle_timeout(self.cx, self.pool.links.get(link)?.patience(self.cx)) {
            Overdue::NotYet => {}
            Overdue::Parking => self.cx.emit(Event::Park(id)),
            Overdue::NoRetry => self.cx.end_call(id, Outcome::Timeout, CallReply::None),
            Overdue::NextRound => self.cx.emit(Event::RoundAnswered(id)),
            Overdue::NoServer => {
                let cause = self.pool.reason_to_wait(self.cx, link);
                self.cx
                    .fail_call(id, Fault::busy(format!("No server could be started within --queueTimeout ({cause})")));
            }
            Overdue::NoProgress => {
                let fault = Fault::failed("The server made no progress within --requestTimeout");
                self.cx.end_call(id, Outcome::Timeout, CallReply::Fault(fault));
            }
        }
        Ok(())
    }

    /// Sends a legacy client's answers to a modern server.
    pub fn start_next_round(&mut self, id: CallId) -> Checked {
        let call = self.calls.get_mut(id)?;
        if self.pool.links.get(required(call.link())?)?.is_ready() {
            let retry = call.finish_round(self.cx)?;
            self.cx.emit(Event::Continue(id, Step::Forward(retry)));
        } else {
            self.cx.fail_call(id, Fault::failed("The server was lost while the client was being asked"));
        }
        Ok(())
    }

    /// A modern client's subscription to a legacy server is the gateway's own, and outlives a restart.
    pub fn fail_calls_of(&mut self, id: LinkId, loss: &Loss) -> Checked {
        let link = self.pool.links.get(id)?;
        if link.call_count() == 0 {
            return Ok(());
        }
        let is_final = link.role() == Role::Retired;
        let survives = |call: &Call| !is_final && call.is_listening() && call.upstream().is_none();
        let own = self.calls.ids_where(|call| call.link() == Some(id) && !survives(call));
        for call_id in own.into_iter().chain(self.pool.watchers(id).into_iter().filter(|_| is_final)) {
            match self.calls.get(call_id)? {
                call if call.link().is_none() && call.is_listening() => call.finish_listen(self.cx),
                _ => self.cx.end_call(call_id, loss.outcome, CallReply::Fault(loss.fault.clone())),
            }
        }
        Ok(())
    }

    pub fn end_calls_of_server(&mut self, server: ServerId, reason: &'static str) -> Checked {
        for id in self.calls.ids_where(|call| call.server() == server) {
            match self.calls.get(id)? {
                call if call.is_listening() => call.finish_listen(self.cx),
                call if call.is_held() => self.cx.fail_call(id, Fault::busy(reason)),
                _ => self.cx.fail_call(id, Fault::failed(reason)),
            }
        }
        Ok(())
    }

    /// A call goes on if its caller could still make it.
    pub fn revoke(&mut self, revocation: &Revocation) -> Checked {
        for id in self.calls.ids_where(|call| call.caller().identity.is_some()) {
            let call = self.calls.get(id)?;
            let watched = self.pool.watched(id).iter().filter_map(|&link| Some(self.pool.links.find(link)?.server()));
            let is_allowed = |caller: &Caller| {
                // Its tool was judged by the old filter.
                let must_be_judged = call.method() == Method::CallTool && call.link().is_some() && !call.is_sent();
                watched.chain([call.server()]).all(|server| self.pool.servers.is_open_to(caller, server))
                    && !(must_be_judged && caller.tools() != call.caller().tools())
            };
            match revocation.renew(call.caller(), true).map(|caller| (is_allowed(&caller), caller)) {
                Some((true, caller)) => self.calls.get_mut(id)?.renew_caller(caller),
                Some((false, _)) => self.cx.fail_call(id, Fault::failed("The caller's rights have changed")),
                None => self.cx.fail_call(id, Revocation::fault()),
            }
        }
        Ok(())
    }

    /// Fails the parked calls that hold large replies, once others have waited long for memory. Returns whether any did.
    pub fn shed_backlogs(&mut self, wait: Time) -> bool {
        let heavy = self.calls.ids_where(|call| wait >= limits::STALL && call.backlog_bytes() > limits::BACKLOG_BYTES);
        heavy.iter().for_each(|&id| self.cx.fail_call(id, Fault::out_of_memory()));
        !heavy.is_empty()
    }
}
