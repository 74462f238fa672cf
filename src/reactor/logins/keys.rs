//! Fetches the keys of `--oauthIssuer` for the gate, and wakes the requests that wait for them.

use crate::fetch::fetched::Fetched;
use crate::front::Front;
use crate::reactor::os::Os;
use crate::reactor::upstreams::{Asker, Owner};
use crate::reactor::{Peer, Reactor};

impl<O: Os> Reactor<O> {
    pub(in crate::reactor) fn fetch_keys(&mut self) {
        if self.logins.gate.as_ref().is_some_and(|gate| gate.is_fetching()) {
            self.continue_with_keys();
        }
    }

    pub(in crate::reactor) fn handle_keys_fetched(&mut self, outcome: Result<Fetched, String>) {
        if let Some(gate) = &mut self.logins.gate {
            gate.handle_fetched(outcome, self.hub.now);
            self.continue_with_keys();
        }
    }

    fn continue_with_keys(&mut self) {
        let Some(gate) = &mut self.logins.gate else { return };
        if let Some(request) = gate.poll_fetch() {
            self.fetch(Owner::own(Asker::Keys), request);
        } else if !gate.is_fetching() {
            for id in self.conns.ids_where(|conn| conn.front.awaits_keys()) {
                self.with_front(id, Front::handle_keys);
                self.follow_input(id);
                // Its body has been set aside meanwhile.
                self.mark_ready(Peer::Conn(id));
            }
        }
    }
}
