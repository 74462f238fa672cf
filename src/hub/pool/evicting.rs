//! Which links can make way, and stopping them when memory, places or descriptors are short.

use super::admission::{Candidate, Cost, SurveyState, best_victim};
use super::links::Link;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::events::Event;
use crate::hub::facts::{Restart, Role, Urgency};
use crate::hub::ports::LinkId;

impl LinkPool {
    /// The links that could make way without ending a client.
    pub(super) fn candidates(&self, now: Time) -> Vec<Candidate> {
        let candidate = |(id, link): (LinkId, &Link)| {
            let cost = match link.role() {
                _ if !link.has_back() || link.is_stopping() => return None,
                Role::Spare | Role::Survey => Cost::Spare,
                role if role.is_lasting() && !link.config().policy.is_kept && !link.is_at_work(now) => {
                    Cost::Idle(link.usage())
                }
                _ => return None,
            };
            let survey = self.survey_state(now, id, link);
            let is_stalled = survey == Some(SurveyState::Stalled);
            let candidate = Candidate { link: id, cost, last_use: link.activity.last_use, is_stalled };
            (survey != Some(SurveyState::Reading)).then_some(candidate)
        };
        self.links.iter().filter_map(candidate).collect()
    }

    pub(super) fn evict(&mut self, cx: &mut Context, victim: Candidate) -> Checked {
        let link = self.links.get(victim.link)?;
        if victim.is_stalled {
            log::info!("Server {} has not given its lists yet, and makes room for another", link.config().name);
            self.servers.get_mut(link.server())?.has_yielded = true;
        }
        match victim.cost {
            Cost::Spare => {
                self.counts.evicted_spares += 1;
                self.stop(cx, victim.link)
            }
            Cost::Idle(_) => {
                self.counts.evicted_idle += 1;
                log::info!("Stopping an idle child of server {} to make room", link.config().name);
                self.stop_for(cx, victim.link, Restart("to make room for another server"))
            }
            Cost::Listener(call) => {
                cx.emit(Event::EvictListener(call));
                Ok(())
            }
        }
    }

    fn idle_children(&self, now: Time) -> impl Iterator<Item = Candidate> {
        self.candidates(now).into_iter().filter(|it| !it.is_stalled && self.sizes().is_child(it.link))
    }

    /// Children grow after they were let in, and a server's first one is let in unmeasured.
    pub(super) fn shed_excess(&mut self, cx: &mut Context) -> Checked {
        if !std::mem::take(&mut self.may_be_overfull) {
            return Ok(());
        }
        while self.admission.is_overfull(&cx.config.limits, &self.occupants(cx.now))
            && let Some(victim) = best_victim(self.idle_children(cx.now))
        {
            self.evict(cx, victim)?;
        }
        Ok(())
    }

    /// The system had no descriptor, process or memory for something of this urgency. One child goes at a time.
    pub fn handle_system_refusal(&mut self, cx: &mut Context, urgency: Urgency) -> Checked {
        self.admission.note_system_refusal(cx.now);
        if self.occupants(cx.now).iter().any(|it| it.is_leaving && self.sizes().is_child(it.link)) {
            return Ok(());
        }
        let victim = best_victim(self.idle_children(cx.now).filter(|it| it.gives_way_to(urgency)));
        victim.map_or(Ok(()), |victim| self.evict(cx, victim))
    }

    /// The children whose end would lose nothing.
    pub fn spare_children(&self, now: Time) -> Vec<Candidate> {
        self.idle_children(now).filter(Candidate::is_stateless).collect()
    }

    /// The container is short of memory. Returns what it has stopped, and starts no spare until `allow_spares`.
    pub fn give_up_spares(&mut self, cx: &mut Context) -> Vec<LinkId> {
        self.is_short_of_memory = true;
        let spares = self.spare_children(cx.now);
        spares.iter().try_for_each(|&spare| self.evict(cx, spare)).ok();
        spares.iter().map(|spare| spare.link).collect()
    }
}
