//! The one way in: a request becomes a call, or the retry of a parked one, or is refused.

use super::inspecting::Judgement;
use super::parts::Pipeline;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::hub::auditing;
use crate::hub::calls::{Resumed, Speaker};
use crate::hub::clients::Exchange;
use crate::hub::events::{Event, Step};
use crate::hub::facts::Outcome;
use crate::hub::ports::{CallId, Caller, Carrier, Order, Sender, StreamId};
use crate::mcp::for_modern_client;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::version::{Era, Version};
use crate::observe::audit_entry::AuditEnding;
use crate::rpc::envelope::Kind;
use crate::rpc::fault::Fault;

impl Pipeline<'_> {
    /// A batch is taken whole or not at all. Each of its members then comes in as if it were alone.
    pub fn admit_batch<'r>(
        &mut self,
        sender: &Sender,
        carrier: Carrier,
        members: &[&'r str],
    ) -> Result<(Vec<Incoming<'r>>, Option<Exchange>), Fault> {
        let of_session = sender.session.and_then(|id| self.clients.live_session(id)?.profile().agreement().version);
        let remembered = of_session.or(sender.visitor.as_ref().map(|it| it.version));
        if sender.version.or(remembered) > Some(Version::LAST_WITH_BATCHES) {
            return Err(Fault::invalid_request("MCP has no batches after revision 2025-03-26"));
        }
        let members = members.iter().map(|member| Incoming::scan(member)).collect::<Result<Vec<_>, _>>()?;
        if members.iter().any(|member| member.method == Method::Initialize || member.era() == Era::Modern) {
            return Err(Fault::invalid_request("a batch cannot hold initialize, or a request of revision 2026-07-28"));
        }
        let requests = members.iter().filter(|member| member.envelope.kind == Kind::Request).count();
        let exchange =
            (requests > 0).then(|| self.clients.open_exchange(self.cx, carrier, sender.session, Some(requests)));
        Ok((members, exchange.transpose()?))
    }

    /// Returns the call with its first step. An error is one for which there is no call, and goes to `refuse`.
    pub fn admit(
        &mut self,
        sender: &mut Sender,
        stream: StreamId,
        request: &Incoming,
    ) -> Result<(CallId, Step), Fault> {
        self.check_sender(sender)?;
        if let Some(parked) = self.calls.find_parked(request) {
            sender.marked_server = None;
            // A retry that is refused leaves its call parked.
            self.vet(&sender.caller, stream, request)?;
            return self.resume(parked, sender, stream, request).map(|step| (parked, step));
        }
        let id = self.add_call(sender, stream, request)?;
        let promised = self.calls.get_mut(id)?.audit.as_mut().map_or(Ok(()), |it| auditing::promise(self.cx, it));
        let vetted =
            promised.and(self.cx.check_not_draining()).and_then(|()| self.vet(&sender.caller, stream, request));
        if let Err(fault) = vetted.and_then(|()| self.join_session(id, request)) {
            self.cx.fail_call(id, fault);
            return Ok((id, Step::Rest));
        }
        Ok((id, Step::Resolve))
    }

    pub fn refuse(&mut self, sender: &mut Sender, stream: StreamId, request: &Incoming, fault: &Fault) -> Checked {
        sender.trace = None;
        sender.marked_server = None;
        self.cx.splice.discard();
        if let Some(entry) = auditing::begin(self.cx, &sender.caller, request) {
            let server = self.pool.servers.find(sender.server).filter(|_| !self.pool.servers.is_merged(sender.server));
            let ending = AuditEnding {
                caller: sender.caller.name().map(|name| &**name),
                server: server.map(|server| &*server.config().name),
                outcome: Outcome::Refused.name(),
                reason: &fault.message,
                ..AuditEnding::default()
            };
            auditing::end(self.cx, *entry, &ending);
        }
        let request_id = request.envelope.id.unwrap_or_default();
        let error = (fault.response(Some(request_id), &self.cx.budget, Pool::Reply), fault.status);
        if let Some(session) = sender.session.filter(|_| request.is_initialize()) {
            self.cx.emit(Event::InitializeFailed(session));
        }
        self.clients.reply(self.cx, stream, None, request_id.into(), Some(error))
    }

    pub(super) fn check_sender(&self, sender: &Sender) -> Result<(), Fault> {
        self.pool.servers.check_access(sender)?;
        self.clients.check_session(sender.session)
    }

    /// What every request must pass, whichever server it is for.
    fn vet(&mut self, caller: &Caller, stream: StreamId, request: &Incoming) -> Result<(), Fault> {
        self.check_rate(caller, Some(stream))?;
        if request.era() == Era::Modern {
            request.check_modern()?;
            for_modern_client::check_input_responses(request)?;
        }
        Ok(())
    }

    pub(super) fn check_rate(&mut self, caller: &Caller, stream: Option<StreamId>) -> Result<(), Fault> {
        let Some(per_minute) = caller.rights().and_then(|rights| rights.calls_per_minute) else { return Ok(()) };
        let Err(wait) = self.rates.spend(self.cx.now, required(caller.name())?, per_minute) else { return Ok(()) };
        let seconds = wait.as_millis().div_ceil(1000).max(1) as u8;
        if let Some(stream) = stream {
            self.clients.order(self.cx, stream, Order::RetryAfter(seconds))?;
        }
        Err(Fault::http(429, format!("This caller may make {per_minute} calls a minute; try again in {seconds} s")))
    }

    fn add_call(&mut self, sender: &mut Sender, stream: StreamId, request: &Incoming) -> Result<CallId, Fault> {
        let session = sender.session.map(|session| self.clients.session(session)).transpose()?;
        let fallback = self.pool.servers.config(sender.server)?.policy.protocol_version;
        let speaker = Speaker::of(request, sender, session.map(|it| it.profile().agreement()), fallback);
        let id = self.calls.add(self.cx, sender, stream, request, speaker, session.map_or(&[], |it| it.calls()))?;
        let call = self.calls.get_mut(id)?;
        if self.pool.servers.is_merged(sender.server) {
            call.note_merged();
        }
        if self.cx.reports_calls() {
            call.keep_labels(request);
        }
        self.clients.expect_reply(stream, id)?;
        if let Some(session) = sender.session {
            self.clients.add_call(self.cx.now, session, id)?.note_era(request.era());
        }
        Ok(id)
    }

    fn join_session(&mut self, id: CallId, request: &Incoming) -> Result<(), Fault> {
        let call = self.calls.get_mut(id)?;
        let Some(session) = call.session() else { return Ok(()) };
        if request.is_initialize() {
            self.clients.profile_mut(session)?.note_initialize(
                self.cx,
                request.envelope.text,
                call.speaker().abilities,
            )?;
        }
        let session = self.clients.session(session)?;
        call.note_session(session.profile().initialize(), session.is_channel());
        Ok(())
    }

    fn resume(&mut self, id: CallId, sender: &Sender, stream: StreamId, retry: &Incoming) -> Result<Step, Fault> {
        let resumed = self.calls.resume(self.cx, id, sender, stream, retry)?;
        self.clients.expect_reply(stream, id)?;
        if matches!(resumed, Resumed::Forward(_)) && !self.passes_again(id, retry)? {
            return Ok(Step::Rest);
        }
        Ok(match resumed {
            Resumed::Forward(state) => Step::Forward(Some(state)),
            Resumed::Answers { backlog } => Step::Answer { backlog },
            Resumed::Consent => Step::TakeConsent,
        })
    }

    /// For a retry that goes to the server in its own words. One that does not pass ends its call.
    fn passes_again(&mut self, id: CallId, retry: &Incoming) -> Checked<bool> {
        match self.inspect_request(id, retry) {
            Ok(Judgement::Passed(_)) => return Ok(true),
            Ok(Judgement::Refused(reason)) => self.calls.get_mut(id)?.refuse_as_tool(self.cx, &reason),
            Err(fault) => self.cx.fail_call(id, fault),
        }
        Ok(false)
    }
}
