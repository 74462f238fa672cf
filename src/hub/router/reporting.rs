//! Tells the log, the history and the tracer what has become of calls and servers.

use super::Hub;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::base::text::clip;
use crate::config::fingerprint::Fingerprint;
use crate::hub::facts::Outcome;
use crate::hub::history::PastCall;
use crate::hub::ports::{CallId, LinkId};
use crate::limits::LABEL_BYTES;
use crate::mcp::version::{Era, MODERN};
use crate::observe::spans::Ended;

impl Hub {
    fn has_status(&self) -> bool {
        self.config.http.status_path.is_some() || self.config.one_off.is_some()
    }

    #[inline]
    pub(super) fn reports_calls(&self) -> bool {
        self.tracer.is_some() || self.has_status() || log::log_enabled!(log::Level::Info)
    }

    #[inline]
    pub(super) fn report(&mut self, id: CallId, outcome: Outcome) -> Checked {
        let call = self.calls.get(id)?;
        let duration = self.now - call.started();
        // A subscription's length says nothing.
        let is_timed = !call.is_listening() && (self.config.http.metrics_path.is_some() || self.has_status());
        self.servers.get_mut(call.server())?.note_outcome(outcome, is_timed.then_some(duration));
        if self.reports_calls() { self.describe_call(id, duration, outcome) } else { Ok(()) }
    }

    #[inline(never)]
    fn describe_call(&mut self, id: CallId, duration: Time, outcome: Outcome) -> Checked {
        let call = self.calls.get(id)?;
        let (server, (method, tool)) = (self.servers.get(call.server())?.config().name.as_str(), call.labels());
        let (caller, word) = (call.caller().name().map_or("", |name| clip(name, LABEL_BYTES)), outcome.name());
        let trace_id = call.trace().map(|trace| format!("{:032x}", trace.context.trace)).unwrap_or_default();
        let (duration_ms, trace_id) = (duration.as_millis() as u64, trace_id.as_str());
        log::info!(server, method, tool, duration_ms, outcome = word, caller, trace_id; "call");
        if let (Some(tracer), Some(trace)) = (&mut self.tracer, call.trace()) {
            let version = if call.era() == Era::Modern { MODERN } else { call.speaker().version.as_str() };
            let (time, request_id) = (call.started()..self.now, clip(call.request_id().trim_matches('"'), LABEL_BYTES));
            tracer.record(trace, &Ended { time, method, tool, request_id, version, server, caller, outcome: word });
        }
        if self.has_status() {
            let [server, method, tool, caller] = [server, method, tool, caller].map(Into::into);
            self.history.add_call(PastCall { ended: self.now, duration, outcome, server, method, tool, caller });
        }
        Ok(())
    }

    /// A call that was held goes on now, or ends.
    pub(super) fn note_end_of_wait(&mut self, id: CallId) -> Checked {
        let call = self.calls.get_mut(id)?;
        let (is_held, link) = (call.is_held(), call.link());
        if let Some(trace) = call.trace_mut().filter(|_| is_held) {
            trace.wait.get_or_insert((link.and_then(|link| self.links.find(link)?.started()), self.now));
        }
        Ok(())
    }

    pub fn handle_stderr(&mut self, id: LinkId, bytes: &[u8]) {
        if self.has_status() {
            self.history.add_stderr(&self.cx, id, bytes);
        }
    }

    pub(super) fn note_failure(&mut self, id: LinkId, reason: &str) {
        let Some(link) =
            self.links.find(id).filter(|link| self.has_status() && self.servers.find(link.server()).is_some())
        else {
            return;
        };
        let own = link.variables().iter().flat_map(|own| &own.entries);
        let own = own.filter_map(|entry| Some(entry.to_str().ok()?.split_once('=')?.1.to_owned()));
        let secrets = Fingerprint::of(link.config(), &self.config.settings.environment).secrets_with(own);
        self.history.note_failure(self.now, link.server(), id, reason, &secrets);
    }
}
