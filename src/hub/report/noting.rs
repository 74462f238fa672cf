//! Tells the log, the counts, the history and the tracer what has become of calls and servers.

use super::history::{History, PastCall};
use crate::base::bug::Checked;
use crate::base::metrics::Histogram;
use crate::base::table::Table;
use crate::base::text::clip;
use crate::config::fingerprint::Fingerprint;
use crate::hub::auditing;
use crate::hub::calls::Call;
use crate::hub::context::Context;
use crate::hub::events::{CallReply, Conclusion};
use crate::hub::facts::Outcome;
use crate::hub::pool::LinkPool;
use crate::hub::ports::{LinkId, ServerId};
use crate::json;
use crate::limits::LABEL_BYTES;
use crate::mcp::version::{Era, MODERN};
use crate::observe::audit_entry::AuditEnding;
use crate::observe::spans::{Ended, Verdict};
use crate::observe::tracer::Tracer;
use crate::rpc::fault::METHOD_NOT_FOUND;

/// What came of one server's calls.
#[derive(Default)]
pub(super) struct CallCounts {
    pub outcomes: [u64; Outcome::NAMES.len()],
    pub durations: Histogram,
}

impl CallCounts {
    pub fn call_count(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    /// The calls that went wrong outside a tool.
    pub fn error_count(&self) -> u64 {
        let errors = [Outcome::Error, Outcome::Timeout, Outcome::Refused, Outcome::Failed];
        errors.into_iter().map(|outcome| self.outcomes[outcome as usize]).sum()
    }
}

#[derive(Default)]
pub struct Reporter {
    pub(super) history: History,
    pub(super) tallies: Table<ServerId, CallCounts>,
    no_calls: CallCounts,
    pub evicted_replays: u64,
}

impl Reporter {
    pub(super) fn tally(&self, server: ServerId) -> &CallCounts {
        self.tallies.get(server).unwrap_or(&self.no_calls)
    }

    pub fn note_call(
        &mut self,
        cx: &mut Context,
        pool: &LinkPool,
        tracer: Option<&mut Tracer>,
        call: &mut Call,
        end: &Conclusion,
    ) -> Checked {
        let duration = cx.now - call.started();
        let tally = self.tallies.get_or_default(call.server());
        let ending = match &end.reply {
            CallReply::Fault(fault) if fault.code == METHOD_NOT_FOUND && call.is_probe(Some(fault.code)) => {
                Outcome::Unsupported
            }
            _ => end.outcome,
        };
        tally.outcomes[ending as usize] += 1;
        // A subscription's length says nothing.
        if !call.is_listening() && (cx.config.http.metrics_path.is_some() || cx.has_status()) {
            tally.durations.observe(duration);
        }
        if let Some(entry) = call.audit.take() {
            let own_name = call.own_name().and_then(json::string);
            let is_routed = !pool.servers.is_merged(call.server());
            let ending = AuditEnding {
                duration,
                caller: call.caller().name().map(|name| &**name),
                server: is_routed.then_some(&pool.servers.config(call.server())?.name),
                own_name: own_name.as_deref(),
                fixed: call.fixed_arguments(),
                confirmation: call.consent().name(),
                outcome: ending.name(),
                reason: if let CallReply::Fault(fault) = &end.reply { &fault.message } else { "" },
            };
            auditing::end(cx, *entry, &ending);
        }
        if !cx.reports_calls() {
            return Ok(());
        }
        call.note_end_of_wait(cx.now, call.link().and_then(|link| pool.links.find(link)?.started()));
        if let (Some(trace), CallReply::Fault(fault)) = (call.trace_mut(), &end.reply) {
            trace.verdict = Verdict::Code(fault.code);
        }
        let server = pool.servers.config(call.server())?.name.as_str();
        let (method, tool) = call.labels();
        let caller = call.caller().name().map_or("", |name| clip(name, LABEL_BYTES));
        let outcome = ending.name();
        let trace_id = call.trace().map(|trace| format!("{:032x}", trace.context.trace)).unwrap_or_default();
        log::info!(server, method, tool, duration_ms = duration.as_millis() as u64, outcome, caller, trace_id = trace_id.as_str(); "call");
        if let Some((tracer, trace)) = tracer.zip(call.trace()) {
            let version = if call.era() == Era::Modern { MODERN } else { call.speaker().version.as_str() };
            let request_id = clip(call.request_id().trim_matches('"'), LABEL_BYTES);
            let time = call.started()..cx.now;
            tracer.record(trace, &Ended { time, method, tool, request_id, version, server, caller, outcome });
        }
        if cx.has_status() {
            let [server, method, tool, caller] = [server, method, tool, caller].map(Into::into);
            self.history.add_call(PastCall { ended: cx.now, duration, outcome: ending, server, method, tool, caller });
        }
        Ok(())
    }

    pub fn note_stderr(&mut self, cx: &Context, link: LinkId, bytes: &[u8]) {
        if cx.has_status() {
            self.history.add_stderr(cx, link, bytes);
        }
    }

    pub fn note_trouble(&mut self, cx: &Context, pool: &LinkPool, id: LinkId, reason: &str) -> Checked {
        let link = pool.links.get(id)?;
        if cx.has_status() && pool.servers.find(link.server()).is_some() {
            let own = link.variables().iter().flat_map(|own| &own.entries);
            let own = own.filter_map(|entry| Some(entry.to_str().ok()?.split_once('=')?.1.to_owned()));
            let secrets = Fingerprint::of(link.config(), &cx.config.settings.environment).secrets_with(own);
            self.history.note_failure(cx.now, link.server(), id, reason, &secrets);
        }
        Ok(())
    }

    /// What each server that has failed last wrote to its stderr, with that server's name.
    pub fn last_words<'a>(&'a self, pool: &'a LinkPool) -> Vec<(&'a str, &'a str)> {
        let failures = pool.servers.entries().filter_map(|(id, config)| Some((config, self.history.failure(id)?)));
        failures
            .flat_map(|(config, failure)| failure.last_lines().into_iter().map(|line| (&*config.name, line)))
            .collect()
    }

    pub fn forget_link(&mut self, link: LinkId) {
        self.history.forget_link(link);
    }

    pub fn forget_server(&mut self, server: ServerId) {
        self.history.forget_server(server);
        self.tallies.remove(server);
    }
}
