//! Fetches providers' keys and clients' documents for the gate, and wakes the requests that wait for them.

use super::backs::Asker;
use super::ids::Peer;
use super::os::Os;
use super::parts::Reactor;
use crate::fetch::fetched::Fetched;
use crate::front::Front;
use crate::oauth::gate::GateFetch;

impl<O: Os> Reactor<O> {
    pub(super) fn fetch_for_gate(&mut self) {
        while let Some((errand, request)) = self.logins.gate.as_mut().and_then(|gate| gate.poll_fetch()) {
            self.fetch(Asker::Gate(errand), request);
        }
    }

    pub(super) fn handle_fetched_for_gate(&mut self, errand: GateFetch, outcome: Result<Fetched, String>) {
        let Some(gate) = &mut self.logins.gate else { return };
        gate.handle_fetched(errand, outcome, self.io.now);
        self.fetch_for_gate();
        if self.logins.gate.as_ref().is_some_and(|gate| gate.is_on(errand)) {
            return;
        }
        // Those that wait for something else go back to waiting.
        for id in self.conns.ids_where(|conn| conn.front.awaits_keys()) {
            self.with_front(id, Front::handle_keys);
            self.follow_input(id);
            // Its body has been set aside meanwhile.
            self.mark_ready(Peer::Conn(id));
        }
        self.fetch_for_gate();
    }
}
