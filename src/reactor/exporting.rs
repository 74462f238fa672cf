//! Sends the tracer's batches to the collector.

use super::backs::Asker;
use super::os::Os;
use super::parts::Reactor;
use crate::base::Time;
use crate::fetch::fetched::Fetched;
use std::time::UNIX_EPOCH;

impl<O: Os> Reactor<O> {
    /// Spans and audit lines give the time of day, which may be set while the gateway runs.
    pub(super) fn set_epochs(&mut self) {
        let epoch = self.io.os.wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(self.io.now);
        self.hub.tracer.iter_mut().for_each(|tracer| tracer.epoch = epoch);
        self.hub.audit_trail().into_iter().for_each(|trail| trail.epoch = epoch);
    }

    pub(super) fn export_spans(&mut self) {
        let time = if self.hub.is_draining() { Time::MAX } else { self.io.now };
        if let Some(request) = self.hub.tracer.as_mut().and_then(|tracer| tracer.take_batch(time, &self.io.budget)) {
            self.fetch(Asker::Collector, request);
        }
    }

    pub(super) fn handle_export_outcome(&mut self, outcome: Result<Fetched, String>) {
        let retry_from = Some(self.io.now).filter(|_| !self.hub.is_draining());
        if let Some(tracer) = &mut self.hub.tracer {
            tracer.handle_outcome(outcome, retry_from);
        }
    }
}
