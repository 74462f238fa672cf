//! Answers requests for metrics and for the status. Measuring a child's tree reads many files, so such a request
//! measures one a turn.

use super::ids::Peer;
use super::os::Os;
use super::parts::Reactor;
use crate::base::budget::Pool;
use crate::base::logging;
use crate::base::metrics::MetricsPage;
use crate::front::{self, Front, Report};
use crate::hub::Machine;
use crate::hub::ports::{ConnId, LinkId};
use crate::limits;
use crate::observe;
use crate::rpc::fault::Fault;

const PRIVATE: &str = "Cache-Control: no-store\r\nVary: Accept\r\nX-Content-Type-Options: nosniff\r\n";

impl<O: Os> Reactor<O> {
    fn awaited_report(&self, id: ConnId) -> Option<Report> {
        if let Front::Http(http) = &self.conns.get(id)?.front { http.awaited_report() } else { None }
    }

    pub(super) fn continue_scrapes(&mut self) {
        let Some(&(id, asked_at)) = self.scrapes.front() else { return };
        let Some(report) = self.awaited_report(id) else {
            self.scrapes.pop_front();
            return;
        };
        if matches!(report, Report::Health(_)) {
            self.scrapes.pop_front();
            return self.checkups.push(id);
        }
        let socket = self.conns.get(id).and_then(|conn| conn.duplex.output);
        let is_allowed = report == Report::Metrics
            || self.io.config.access.demands_token()
            || socket.is_some_and(|socket| self.io.os.is_from_loopback(socket));
        if is_allowed && report != Report::StatusPage && self.hub.refresh_measurements(asked_at, 1) {
            return self.obey();
        }
        self.scrapes.pop_front();
        // A report is held twice for a moment. A small one goes out even when memory is short, to show just that.
        let bytes = 2 * limits::REPORT_BYTES_A_SERVER * self.hub.servers().len();
        let has_room = bytes <= 2 * limits::READ_BYTES || self.io.budget.has_room(Pool::Reply, bytes);
        if is_allowed && has_room {
            self.send_report(id, report);
        } else {
            let fault = if is_allowed { Fault::out_of_memory() } else { front::not_local() };
            self.with_front(id, |front, context| front.refuse(context, &fault));
        }
        // Its next request may have come meanwhile.
        self.mark_ready(Peer::Conn(id));
    }

    pub(super) fn continue_checkups(&mut self) {
        for id in std::mem::take(&mut self.checkups) {
            let Some(report @ Report::Health(endpoint)) = self.awaited_report(id) else { continue };
            let verdict = self.hub.check_health(endpoint);
            self.obey();
            match verdict {
                Some(Ok(())) => self.send_report(id, report),
                Some(Err(fault)) => self.with_front(id, |front, context| front.refuse(context, &fault)),
                None => {
                    self.checkups.push(id);
                    continue;
                }
            }
            self.mark_ready(Peer::Conn(id));
        }
    }

    fn send_report(&mut self, id: ConnId, report: Report) {
        let (content_type, headers, body) = match report {
            Report::Metrics => ("text/plain; version=0.0.4; charset=utf-8", String::new(), self.metrics()),
            Report::Health(_) => ("text/html; charset=utf-8", String::new(), "ok".into()),
            Report::Status => ("application/json", PRIVATE.into(), self.status()),
            Report::StatusPage => {
                let (page, policy) = observe::status_page(&self.hub.new_secret().to_string());
                ("text/html; charset=utf-8", policy + PRIVATE, page)
            }
        };
        self.with_front(id, |front, context| {
            if let Front::Http(http) = front {
                http.send_report(context, content_type, &headers, &body);
            }
        });
    }

    fn metrics(&self) -> String {
        let mut page = MetricsPage::default();
        self.hub.overview().write_metrics(&mut page, self.listener.evictions);
        page.gauge("connections", "Clients' connections.", self.conns.len());
        page.gauge("remote_connections", "Connections to remote servers.", self.client.upstreams().len());
        let strays = self.supervisor.strays_killed();
        page.counter("strays_killed_total", "Descendants that outlived their child and were stopped.", strays);
        page.counter("log_lines_dropped_total", "Log lines that did not fit the queue.", logging::dropped_lines());
        page.text
    }

    fn status(&self) -> String {
        let pid_of = |link: LinkId| self.supervisor.children().get(self.backs.child(link)?)?.pid.try_into().ok();
        self.hub.overview().status(&Machine {
            connections: self.conns.len(),
            max_connections: self.listener.max_connections,
            pid_of: &pid_of,
            program_of: &|server| self.io.os.learned_program(server.launch()?),
        })
    }
}
