//! Answers requests for metrics. Measuring a child's tree reads many files, so a scrape measures one a turn.

use super::os::Os;
use super::{Peer, Reactor};
use crate::base::logging;
use crate::base::metrics::Page;
use crate::front::Front;

impl<O: Os> Reactor<O> {
    pub(super) fn continue_scrapes(&mut self) {
        self.scrapes.retain(|(conn, _)| self.conns.get(*conn).is_some());
        let Some(&(id, asked_at)) = self.scrapes.front() else { return };
        if self.hub.refresh_measurements(asked_at, 1) {
            return self.obey();
        }
        self.scrapes.pop_front();
        let mut page = Page::default();
        self.hub.write_metrics(&mut page, self.listener.evictions);
        page.gauge("connections", "Clients' connections.", self.conns.len());
        page.gauge("remote_connections", "Connections to remote servers.", self.upstreams.len());
        let strays = self.strays.killed;
        page.counter("strays_killed_total", "Descendants that outlived their child and were stopped.", strays);
        page.counter("log_lines_dropped_total", "Log lines that did not fit the queue.", logging::dropped_lines());
        self.with_front(id, |front, context| {
            if let Front::Http(http) = front {
                http.send_metrics(context, &page.text);
            }
        });
        // Its next request may have come meanwhile.
        self.mark_ready(Peer::Conn(id));
    }
}
