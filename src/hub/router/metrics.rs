//! Collects the parts' figures for Prometheus.

use super::{Counters, Hub};
use crate::base::bug;
use crate::base::metrics::Page;
use crate::hub::calls::Call;

impl Hub {
    /// `evicted_connections` is the reactor's count, which belongs to the same family as the hub's.
    pub fn write_metrics(&self, page: &mut Page, evicted_connections: u64) {
        self.servers.write_metrics(page);
        let Counters { starts, restarts, evicted_sessions, evicted_spares, evicted_replays, .. } = self.counters;
        page.family("evictions_total", "counter", "What was ended to make room.");
        page.sample(&[("kind", "session")], evicted_sessions);
        page.sample(&[("kind", "spare")], evicted_spares);
        page.sample(&[("kind", "replay")], evicted_replays);
        page.sample(&[("kind", "connection")], evicted_connections);

        let has_back =
            |call: &Call| call.link().and_then(|link| self.links.find(link)).is_some_and(|link| link.has_back());
        let queued_calls = self.calls.iter().filter(|(_, call)| call.is_held() && !has_back(call)).count();
        let sizes = self.admission.sizes();
        page.gauge("sessions", "Sessions, with SSE and WebSocket connections.", self.clients.open_count());
        page.gauge("calls_open", "Calls that have no outcome yet.", self.calls.len());
        page.gauge("queued_calls", "Calls that wait for a child or a session.", queued_calls);
        page.gauge("parked_calls", "Calls that wait for a client's retry.", self.calls.parked_count());
        page.gauge("questions_open", "Requests of servers that wait for a client's answer.", self.questions.len());
        page.gauge("links", "Conversations with servers, queued ones included.", self.links.len());
        page.gauge("children", "Child processes, not counting their descendants.", sizes.child_count());
        page.gauge("child_memory_bytes", "Resident memory of the children's trees.", sizes.total_bytes());
        page.gauge("child_memory_limit_bytes", "The value of --maxChildMemory.", self.config.limits.child_memory);
        page.gauge("catalog_bytes", "Memory of the lists that are remembered.", self.catalog.held_bytes());
        page.gauge("buffer_bytes", "Memory charged for buffers and records.", self.budget.total_used());
        page.gauge("buffer_limit_bytes", "The value of --maxMemory.", self.config.limits.memory);
        page.counter("children_started_total", "Children, and conversations with remotes, that were started.", starts);
        page.counter("restarts_total", "Restarts of shared children.", restarts);
        let dropped = self.clients.dropped_notifications();
        page.counter("notifications_dropped_total", "Notifications for which there was no room.", dropped);
        if let Some(tracer) = &self.tracer {
            page.counter("spans_exported_total", "Spans that the collector has taken.", tracer.exported);
            page.counter("spans_dropped_total", "Spans that did not reach the collector.", tracer.dropped);
        }
        page.counter("internal_errors_total", "Faults in the gateway itself, each of which is logged.", bug::count());
    }
}
