//! Carries out admission's decisions on the sessions and links that wait.

use super::Hub;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::admission::{Entry, Step, session_entry};
use crate::hub::policy;
use crate::hub::ports::{Command, LinkId, SessionId};
use crate::limits;
use crate::rpc::fault::Fault;

impl Hub {
    pub fn needs_admission(&self) -> bool {
        self.needs_admission
    }

    pub fn has_queued_links(&self) -> bool {
        self.admission.has_queued_links()
    }

    /// Asks for children whose figures were out of date at `time` to be measured. Returns whether there were any.
    pub fn refresh_measurements(&mut self, time: Time, at_most: usize) -> bool {
        let stale = self.admission.sizes().stale_at(time, at_most);
        stale.iter().for_each(|&link| self.cx.command(link, Command::Measure));
        !stale.is_empty()
    }

    pub fn admit(&mut self) {
        self.needs_admission = false;
        self.admit_sessions().and_then(|()| self.admit_links()).ok();
    }

    pub(super) fn admit_sessions(&mut self) -> Checked {
        while let Some(id) = self.admission.first_session() {
            let (is_channel, on_probation) = (self.clients.session(id)?.is_channel(), self.clients.probation_count());
            let spare_sessions = || self.spare_sessions().map_or(0, |candidates| candidates.len());
            match session_entry(self.has_room_for_session(), is_channel, on_probation, spare_sessions) {
                Entry::Admit => self.clients.admit(&mut self.cx, id)?,
                Entry::EvictFirst if self.evict_for_session(id)? => self.clients.admit(&mut self.cx, id)?,
                Entry::Probation => self.clients.begin_probation(&mut self.cx, id)?,
                Entry::EvictFirst | Entry::Wait => {
                    self.admit_later();
                    return Ok(());
                }
            }
            self.admission.unqueue_session(id);
            self.begin_session(id)?;
        }
        Ok(())
    }

    fn begin_session(&mut self, id: SessionId) -> Checked {
        let session = self.clients.session(id)?;
        // It hears from a shared child that is running, even before its first call.
        if policy::sessions_share(self.servers.get(session.server())?.config(), self.config.output)
            && session.caller().variables.is_none()
            && let Some(link) = self.leases.shared_link(session.server(), &None)
        {
            self.leases.add_session(link, id)?;
        }
        for call in session.calls().to_vec() {
            if self.calls.is_open(call) {
                self.route_again(call)?;
            }
        }
        Ok(())
    }

    fn admit_links(&mut self) -> Checked {
        let mut starts = 0;
        while self.admission.has_queued_links() {
            let occupants = self.occupants();
            match self.admission.next_step(self.now, &self.config.limits, &occupants) {
                Step::Start(_) if starts == limits::STARTS_A_TURN => self.needs_admission = true,
                Step::Start(id) => {
                    self.start_link(id)?;
                    starts += 1;
                    continue;
                }
                Step::Drop(id) => {
                    self.stop_link(id)?;
                    continue;
                }
                Step::MakeRoom(id) => {
                    let candidates = self.spare_things()?;
                    if let Some(victim) =
                        self.admission.make_room(self.now, &self.config.limits, id, &occupants, candidates)
                    {
                        self.evict(victim)?;
                        self.needs_admission = true;
                    }
                }
                Step::Wait => {}
            }
            self.make_room_within_quotas()?;
            self.admit_later();
            break;
        }
        Ok(())
    }

    fn make_room_within_quotas(&mut self) -> Checked {
        if !self.config.access.has_callers_file() {
            return Ok(());
        }
        for id in self.admission.held_by_quota(&self.occupants()) {
            if let Some(victim) = self.admission.own_victim(self.now, id, self.spare_things()?) {
                self.evict(victim)?;
            }
        }
        Ok(())
    }

    fn start_link(&mut self, id: LinkId) -> Checked {
        self.admission.unqueue_link(id);
        let link = self.links.get_mut(id)?;
        link.start(&mut self.cx);
        if !link.config().is_remote() {
            self.admission.sizes_mut().add_child(self.now, id);
        }
        Ok(())
    }

    /// Frees replies that only wait for a client to come back, more of them the longer others have waited for
    /// memory. Returns whether that freed anything.
    pub fn shed_replies(&mut self, wait: Time) -> bool {
        let mut has_freed = self.clients.shed_replays(wait) || (wait >= limits::RECHECK && self.catalog.shed());
        for id in self.calls.ids_where(|call| wait >= limits::STALL && call.backlog_bytes() > limits::BACKLOG_BYTES) {
            has_freed |= self.fail_call(id, &Fault::out_of_memory()).is_ok();
        }
        self.counters.evicted_replays += u64::from(has_freed);
        has_freed
    }
}
