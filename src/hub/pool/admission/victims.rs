//! What can best be spared.

use crate::base::Time;
use crate::hub::facts::{ToolUse, Urgency};
use crate::hub::ports::{CallId, LinkId};

/// What the end of a link would cost, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// It has no client.
    Spare,
    /// Its clients stay connected, and lose what they had there.
    Idle(ToolUse),
    /// A modern client only listens to a child of its own, and its subscription would end.
    Listener(CallId),
}

/// A link on which no client waits for a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub link: LinkId,
    pub cost: Cost,
    pub last_use: Time,
    /// A survey on it has stalled, and would have to begin again.
    pub is_stalled: bool,
}

impl Candidate {
    pub fn is_stateless(&self) -> bool {
        self.cost <= Cost::Idle(ToolUse::Unused)
    }

    pub fn gives_way_to(&self, urgency: Urgency) -> bool {
        match urgency {
            Urgency::Call | Urgency::List => true,
            Urgency::Background => self.is_stateless(),
            Urgency::SecondTry => self.is_stateless() && !self.is_stalled,
            Urgency::Optional => false,
        }
    }

    fn rank(&self) -> impl Ord + use<> {
        let usage = match self.cost {
            Cost::Spare | Cost::Idle(ToolUse::Unused) => Some(ToolUse::Unused),
            Cost::Idle(usage) => Some(usage),
            Cost::Listener(_) => None,
        };
        (usage.is_none(), usage, self.is_stalled, self.cost != Cost::Spare, self.last_use, self.link)
    }
}

pub fn best_victim(candidates: impl IntoIterator<Item = Candidate>) -> Option<Candidate> {
    candidates.into_iter().min_by_key(Candidate::rank)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::context::testing::{SECOND, id};

    fn candidate(cost: Cost, last_use: u32, is_stalled: bool) -> Candidate {
        Candidate { link: id(1), cost, last_use: last_use * SECOND, is_stalled }
    }

    #[test]
    fn what_holds_no_state_goes_first_then_what_was_only_read_then_the_longest_idle() {
        let mut candidates = vec![
            candidate(Cost::Listener(id(1)), 0, false),
            candidate(Cost::Idle(ToolUse::Stateful), 2, false),
            candidate(Cost::Idle(ToolUse::Stateful), 1, false),
            candidate(Cost::Idle(ToolUse::ReadOnly), 5, false),
            candidate(Cost::Spare, 0, true),
            candidate(Cost::Idle(ToolUse::Unused), 6, false),
            candidate(Cost::Spare, 7, false),
        ];
        while let Some(&last) = candidates.last() {
            assert_eq!(best_victim(candidates.clone()), Some(last));
            candidates.pop();
        }
    }

    #[test]
    fn a_survey_that_nobody_waits_for_costs_nobody_their_state() {
        let used = candidate(Cost::Idle(ToolUse::ReadOnly), 0, false);
        let stalled = candidate(Cost::Spare, 0, true);
        let urgencies = [Urgency::List, Urgency::Background, Urgency::SecondTry];
        assert_eq!(urgencies.map(|urgency| used.gives_way_to(urgency)), [true, false, false]);
        assert_eq!(urgencies.map(|urgency| stalled.gives_way_to(urgency)), [true, true, false]);
    }
}
