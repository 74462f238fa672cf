//! What the hub says about itself: the line for each call, metrics, and `--check`.

use super::Hub;
use super::call::{Call, CallState, OUTCOMES, Outcome};
use super::ports::{Action, Command, LinkId};
use crate::base::metrics::{Histogram, Page};
use crate::limits::MIB;
use crate::mcp::version::Era;

#[derive(Default)]
pub(super) struct Counters {
    pub starts: u64,
    pub restarts: u64,
    pub evicted_sessions: u64,
    pub evicted_spares: u64,
    pub evicted_replays: u64,
}

#[derive(Default)]
pub(super) struct CallStatistics {
    outcomes: [u64; OUTCOMES.len()],
    durations: Histogram,
}

/// What `--check` has found about a server whose child has yet to be measured.
pub(super) enum Verdict {
    Unchecked,
    Passed(String),
    Reported,
}

impl Hub {
    pub(super) fn record_outcome(&mut self, call: &Call, outcome: Outcome) {
        let Some(server) = self.servers.get_mut(call.server) else { return };
        let duration = self.now - call.started;
        server.statistics.outcomes[outcome as usize] += 1;
        if !call.is_listening() {
            server.statistics.durations.observe(duration);
        }
        if outcome == Outcome::Ok {
            server.failed_starts = 0;
        }
        let (name, method, tool) = (server.config.name.as_str(), call.method_label.as_str(), call.tool_label.as_str());
        let (duration_ms, outcome) = (duration.as_millis() as u64, OUTCOMES[outcome as usize]);
        if tool.is_empty() {
            log::info!(server = name, method, duration_ms, outcome; "call");
        } else {
            log::info!(server = name, method, tool, duration_ms, outcome; "call");
        }
    }

    /// `evicted_connections` is the reactor's count, which belongs to the same family as the hub's.
    pub fn write_metrics(&self, page: &mut Page, evicted_connections: u64) {
        page.family("calls_total", "counter", "Calls that have ended, by outcome.");
        for (_, server) in self.servers.iter() {
            for (outcome, count) in OUTCOMES.into_iter().zip(server.statistics.outcomes) {
                page.sample(&[("server", &server.config.name), ("outcome", outcome)], count);
            }
        }
        page.family("call_duration_seconds", "histogram", "Time from a call's arrival to its outcome.");
        for (_, server) in self.servers.iter() {
            page.histogram(("server", &server.config.name), &server.statistics.durations);
        }
        page.family("evictions_total", "counter", "What was ended to make room.");
        let Counters { starts, restarts, evicted_sessions, evicted_spares, evicted_replays } = self.counters;
        let evictions = [
            ("session", evicted_sessions),
            ("spare", evicted_spares),
            ("replay", evicted_replays),
            ("connection", evicted_connections),
        ];
        evictions.into_iter().for_each(|(kind, count)| page.sample(&[("kind", kind)], count));
        let children =
            || self.links.iter().map(|(_, link)| link).filter(|link| link.has_back() && !link.config.is_remote());
        let is_queued = |call: &Call| {
            call.state == CallState::Held && call.link.and_then(|it| self.links.get(it)).is_none_or(|it| !it.has_back())
        };
        page.gauge(
            "sessions",
            "Sessions, with SSE and WebSocket connections.",
            self.sessions.len() - self.queued_sessions.len(),
        );
        page.gauge("calls_open", "Calls that have no outcome yet.", self.calls.len());
        page.gauge("queued_calls", "Calls that wait for a child or a session.", self.calls.ids_where(is_queued).len());
        page.gauge("parked_calls", "Calls that wait for a client's retry.", self.parked_by_secret.len());
        page.gauge("questions_open", "Requests of servers that wait for a client's answer.", self.questions.len());
        page.gauge("links", "Conversations with servers, queued ones included.", self.links.len());
        page.gauge("children", "Child processes, not counting their descendants.", children().count());
        page.gauge(
            "child_memory_bytes",
            "Resident memory of the children's trees.",
            children().map(|link| link.resident_bytes).sum::<u64>(),
        );
        page.gauge("child_memory_limit_bytes", "The value of --maxChildMemory.", self.config.limits.child_memory);
        page.gauge("buffer_bytes", "Memory charged for buffers and records.", self.budget.total_used());
        page.gauge("buffer_limit_bytes", "The value of --maxMemory.", self.config.limits.memory);
        page.counter("children_started_total", "Children, and conversations with remotes, that were started.", starts);
        page.counter("restarts_total", "Restarts of shared children.", restarts);
    }

    /// Servers are checked one at a time, so that each one's figures are its own.
    pub(super) fn check_next(&mut self) {
        if !self.links.is_empty() || self.is_draining {
            return;
        }
        for id in self.servers.ids_where(|server| matches!(server.verdict, Verdict::Passed(_))) {
            let expected = self.expected_bytes(id);
            let Some(server) = self.servers.get_mut(id) else { continue };
            let Verdict::Passed(mut line) = std::mem::replace(&mut server.verdict, Verdict::Reported) else { continue };
            if let Some((bytes, expected)) = server.child_bytes.zip(expected) {
                let fitting =
                    (self.config.limits.child_memory / expected.max(1)).clamp(1, self.config.limits.children as u64);
                line += &format!(", memory {:.1} MiB, {fitting} fit the limits", bytes as f64 / MIB as f64);
            }
            self.actions.push_back(Action::Report(line));
        }
        match self.servers.ids_where(|server| matches!(server.verdict, Verdict::Unchecked)).first() {
            Some(&id) => self.start_trial(id),
            None => self.actions.push_back(Action::Exit(self.has_failed_check.into())),
        }
    }

    pub(super) fn pass_check(&mut self, id: LinkId, tools: usize) {
        let Some((link, server)) = self.links.get(id).and_then(|link| Some((link, self.servers.get_mut(link.server)?)))
        else {
            return;
        };
        let (era, version) = (
            if link.era() == Era::Modern { "modern" } else { "legacy" },
            link.intro.as_ref().map_or("", |it| it.version()),
        );
        let (start, plural) = ((self.now - link.started).as_millis(), if tools == 1 { "" } else { "s" });
        server.verdict = Verdict::Passed(format!(
            "{}: ok, {era} era ({version}), {tools} tool{plural}, started in {start} ms",
            link.config.name.escape_debug()
        ));
        if !link.config.is_remote() {
            self.command(id, Command::Measure);
        }
        self.stop_link(id);
    }

    pub(super) fn fail_check(&mut self, id: LinkId, reason: &str) {
        let server = self.links.get(id).and_then(|link| self.servers.get_mut(link.server));
        if let Some(server) = server.filter(|_| self.config.check) {
            (server.verdict, self.has_failed_check) = (Verdict::Reported, true);
            let line =
                format!("{}: failed, {}", server.config.name.escape_debug(), reason.replace(char::is_control, " "));
            self.actions.push_back(Action::Report(line));
        }
    }
}
