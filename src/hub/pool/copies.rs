//! A server never runs twice at once for one caller. Real ones lock a database or a profile, and some remotes have
//! room for one session.

use super::admission::{Occupant, Rivalry, SurveyState};
use super::links::Link;
use super::records::LinkPool;
use crate::hub::facts::Role;
use crate::hub::ports::LinkId;

/// Whether two links could be at the same caller's data.
fn overlap(one: &Link, other: &Link) -> bool {
    let is_for_anybody =
        |link: &Link| link.lease.is_pinning || !matches!(link.lease.purpose, Role::Spare | Role::Trial);
    let tenants = one.lease.tenant.as_ref().zip(other.lease.tenant.as_ref());
    is_for_anybody(one)
        && is_for_anybody(other)
        && one.variables() == other.variables()
        && tenants.is_none_or(|(a, b)| a == b)
}

fn rivalry(id: LinkId, new: &Link, occupant: &Occupant, old: &Link) -> Rivalry {
    let is_survey = new.role() == Role::Survey;
    let purpose = new.lease.purpose;
    let has_same_place = old.lease.purpose.is_lasting() && (purpose == old.lease.purpose || purpose == Role::Survey);
    match occupant.survey {
        _ if new.lease.is_pinning => Rivalry::Stop(id),
        _ if old.lease.is_pinning => Rivalry::Wait,
        Some(SurveyState::Done) => Rivalry::Stop(occupant.link),
        // The new link can be asked for the lists in its place.
        Some(_) if new.role().is_common() => Rivalry::Stop(occupant.link),
        // Where each call or session has a child, copies are wanted, and a stream of them would starve the survey.
        Some(SurveyState::Stalled) if !is_survey => Rivalry::None,
        Some(_) => Rivalry::Wait,
        None if occupant.is_leaving && (old.lease.is_survey || has_same_place) => Rivalry::Wait,
        None if is_survey && has_same_place => Rivalry::Stop(id),
        None => Rivalry::None,
    }
}

impl LinkPool {
    pub(super) fn rivalry(&self, id: LinkId, occupants: &[Occupant]) -> Rivalry {
        let Some(new) = self.links.find(id) else { return Rivalry::None };
        let of_occupant = |occupant: &Occupant| {
            let old = self.links.find(occupant.link).filter(|old| overlap(new, old))?;
            Some(rivalry(id, new, occupant, old)).filter(|rivalry| *rivalry != Rivalry::None)
        };
        occupants.iter().filter(|it| it.server == new.server()).find_map(of_occupant).unwrap_or(Rivalry::None)
    }
}
