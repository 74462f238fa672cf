//! Describes the links to admission, and carries out what it decides.

use super::admission::{Applicant, Candidate, Decision, Occupant, Rivalry};
use super::links::Link;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::facts::{Role, Urgency};
use crate::hub::ports::{Command, LinkId};
use crate::limits;
use crate::sys::sharing::TreeSize;

impl LinkPool {
    pub(super) fn queue(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get(id)?;
        let urgency = match link.role() {
            Role::Spare => Urgency::Optional,
            Role::Trial if !cx.config.check => Urgency::Optional,
            Role::Survey if self.servers.get(link.server())?.has_yielded => Urgency::SecondTry,
            Role::Survey => Urgency::Background,
            _ => Urgency::Call,
        };
        self.admission
            .queue_link(id, Applicant { server: link.server(), is_remote: link.config().is_remote(), urgency });
        cx.needs_admission = true;
        Ok(())
    }

    pub fn is_queued(&self, id: LinkId) -> bool {
        self.admission.is_queued(id)
    }

    pub fn has_queued_links(&self) -> bool {
        self.admission.has_queued_links()
    }

    /// For a client that has waited too long.
    pub fn reason_to_wait(&self, cx: &Context, id: LinkId) -> &'static str {
        let occupants = self.occupants(cx.now);
        if !self.is_queued(id) {
            "it keeps exiting"
        } else if self.rivalry(id, &occupants) == Rivalry::Wait {
            "another copy of it is still starting or ending"
        } else {
            self.admission.reason_to_wait(cx.now, &cx.config.limits, id, &occupants)
        }
    }

    pub(super) fn occupants(&self, now: Time) -> Vec<Occupant> {
        let occupant = |(id, link): (LinkId, &Link)| {
            Some(Occupant {
                link: id,
                server: link.server(),
                started: link.started()?,
                is_starting: link.is_starting(),
                has_handshake: link.greeting().is_some(),
                is_leaving: link.role() == Role::Retired,
                survey: self.survey_state(now, id, link).filter(|_| link.role() == Role::Survey),
            })
        };
        self.links.iter().filter_map(occupant).collect()
    }

    /// Starts what has room. `listeners` lists the subscriptions whose end would free a back.
    pub fn admit(&mut self, cx: &mut Context, listeners: impl Fn(&Self) -> Vec<Candidate>) -> Checked {
        self.shed_excess(cx)?;
        let now = cx.now;
        let candidates = |pool: &Self| [listeners(pool), pool.candidates(now)].concat();
        let mut starts = 0;
        while self.has_queued_links() {
            let occupants = self.occupants(now);
            match self.admission.decide(now, &cx.config.limits, &occupants, |id| self.rivalry(id, &occupants)) {
                Decision::Start(_) if starts == limits::STARTS_A_TURN => cx.needs_admission = true,
                Decision::Start(id) => {
                    self.start(cx, id)?;
                    starts += 1;
                    continue;
                }
                Decision::Drop(id) => {
                    self.stop(cx, id)?;
                    continue;
                }
                Decision::MakeRoom(id) => {
                    let candidates = candidates(self);
                    if let Some(victim) = self.admission.make_room(now, &cx.config.limits, id, &occupants, candidates) {
                        cx.needs_admission = true;
                        return self.evict(cx, victim);
                    }
                }
                Decision::Wait => {}
            }
            if cx.config.access.has_callers_file() {
                for id in self.admission.held_by_quota(&occupants) {
                    self.admission.own_victim(id, candidates(self)).map_or(Ok(()), |it| self.evict(cx, it))?;
                }
            }
            cx.admit_later();
            break;
        }
        Ok(())
    }

    fn start(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        self.admission.unqueue_link(id);
        let link = self.links.get_mut(id)?;
        link.start(cx);
        if !link.config().is_remote() {
            self.admission.sizes.add_child(cx.now, id);
        }
        Ok(())
    }

    /// The system had no descriptor, process or memory for the child. Some may come free.
    pub fn handle_start_deferred(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        link.forget_back(cx);
        self.admission.sizes.remove_child(id);
        match link.role() {
            Role::Retired => return self.remove_if_down(cx, id),
            Role::Spare => {
                self.admission.note_system_refusal(cx.now);
                return self.stop(cx, id);
            }
            role => {
                self.handle_system_refusal(cx, if role == Role::Survey { Urgency::Background } else { Urgency::Call })?
            }
        }
        self.queue(cx, id)?;
        cx.needs_admission = false;
        cx.admit_later();
        Ok(())
    }

    /// Asks for children whose figures were out of date at `time` to be measured. Returns whether there were any.
    pub fn refresh_measurements(&self, cx: &mut Context, time: Time, at_most: usize) -> bool {
        let stale = self.admission.sizes.stale_at(time, at_most);
        stale.iter().for_each(|&link| cx.command(link, Command::Measure));
        !stale.is_empty()
    }

    pub fn handle_measured(&mut self, cx: &mut Context, id: LinkId, size: TreeSize) {
        let Some(link) = self.links.find(id) else { return };
        let is_typical = link.has_spoken() && link.greeting().is_some() && self.servers.find(link.server()).is_some();
        let others_wait = self.has_queued_links();
        self.admission.sizes.note_shared(id, size.shared);
        self.admission.sizes.record(cx.now, id, size.bytes, is_typical.then_some(link.server()), others_wait);
        self.may_be_overfull |= self.sizes().total_bytes() > cx.config.limits.child_memory;
        cx.needs_admission |= self.may_be_overfull || (is_typical && others_wait);
    }
}
