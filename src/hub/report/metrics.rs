//! Collects the parts' figures for Prometheus.

use super::overview::Overview;
use crate::base::bug;
use crate::base::metrics::MetricsPage;
use crate::hub::calls::Call;
use crate::hub::facts::Outcome;

impl Overview<'_> {
    /// `evicted_connections` is the reactor's count, which belongs to the same family as the hub's.
    pub fn write_metrics(&self, page: &mut MetricsPage, evicted_connections: u64) {
        self.write_calls(page);
        let counts = self.pool.counts;
        page.family("evictions_total", "counter", "What was ended to make room.");
        page.sample(&[("kind", "session")], self.evicted_clients + counts.evicted_idle);
        page.sample(&[("kind", "spare")], counts.evicted_spares);
        page.sample(&[("kind", "replay")], self.report.evicted_replays);
        page.sample(&[("kind", "connection")], evicted_connections);

        let has_back =
            |call: &Call| call.link().and_then(|link| self.pool.links.find(link)).is_some_and(|link| link.has_back());
        let queued_calls =
            self.calls.iter().filter(|(_, call)| call.is_held() && !has_back(call) && !call.is_confirming()).count();
        let sizes = self.pool.sizes();
        page.gauge("sessions", "Sessions, with SSE and WebSocket connections.", self.clients.open_count());
        page.gauge("calls_open", "Calls that have no outcome yet.", self.calls.len());
        page.gauge("queued_calls", "Calls that wait for a child or a session.", queued_calls);
        page.gauge("parked_calls", "Calls that wait for a client's retry.", self.calls.parked_count());
        page.gauge("questions_open", "Requests of servers that wait for a client's answer.", self.open_questions);
        page.gauge("links", "Conversations with servers, queued ones included.", self.pool.links.len());
        page.gauge("children", "Child processes, not counting their descendants.", sizes.child_count());
        page.gauge(
            "child_memory_bytes",
            "Memory of the children's trees, with shared pages once.",
            sizes.total_bytes(),
        );
        page.gauge("child_memory_limit_bytes", "The value of --maxChildMemory.", self.cx.config.limits.child_memory);
        page.gauge("catalog_bytes", "Memory of the lists that are remembered.", self.catalog_bytes.unwrap_or(0));
        page.gauge("buffer_bytes", "Memory charged for buffers and records.", self.cx.budget.total_used());
        page.gauge("buffer_limit_bytes", "The value of --maxMemory.", self.cx.config.limits.memory);
        page.counter(
            "children_started_total",
            "Children, and conversations with remotes, that were started.",
            counts.starts,
        );
        page.counter("restarts_total", "Restarts of shared children.", counts.restarts);
        let dropped = self.clients.dropped_notifications();
        page.counter("notifications_dropped_total", "Notifications for which there was no room.", dropped);
        if let Some(tracer) = self.tracer {
            page.counter("spans_exported_total", "Spans that the collector has taken.", tracer.exported);
            page.counter("spans_dropped_total", "Spans that did not reach the collector.", tracer.dropped);
        }
        page.counter("internal_errors_total", "Faults in the gateway itself, each of which is logged.", bug::count());
    }

    fn write_calls(&self, page: &mut MetricsPage) {
        page.family("calls_total", "counter", "Calls that have ended, by outcome.");
        for (id, server) in self.pool.servers.iter() {
            for (outcome, count) in Outcome::NAMES.into_iter().zip(self.report.tally(id).outcomes) {
                page.sample(&[("server", &server.config().name), ("outcome", outcome)], count);
            }
        }
        page.family("call_duration_seconds", "histogram", "Time from a call's arrival to its outcome.");
        for (id, server) in self.pool.servers.iter() {
            page.histogram(("server", &server.config().name), &self.report.tally(id).durations);
        }
    }
}
