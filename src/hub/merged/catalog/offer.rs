//! What one server offers to one kind of client: its greeting and its lists, and how the last survey of them went.

use super::items::Items;
use crate::base::Time;
use crate::base::budget::Charge;
use crate::base::timers::Timer;
use crate::hub::facts::View;
use crate::hub::ports::{LinkId, ServerId, Variables};
use crate::limits;
use crate::mcp::handshake::{Greeting, Hello};
use crate::mcp::listen::Lists;
use crate::mcp::lists::{ByKind, ListKind};

#[derive(Clone, PartialEq)]
pub enum Provenance {
    /// What a server that has just started says, after the handshake with this digest.
    Fresh { handshake: u64, variables: Variables },
    /// What a running server says, which may be a session's own.
    Running(LinkId),
}

/// All that can change what a server lists.
#[derive(Clone, PartialEq)]
pub struct OfferKey {
    pub server: ServerId,
    pub provenance: Provenance,
    pub view: View,
}

pub(super) struct KeptList {
    /// After that it only stands in while it is read again.
    pub fresh_until: Time,
    /// When it was read, if its `ttlMs` was 0. That is the SDKs' default, and not worth starting a child for.
    pub fleeting_since: Option<Time>,
    /// `None` if the server has no such list.
    pub items: Option<Items>,
}

pub(super) enum LastSurvey {
    Settled,
    Surveying {
        since: Time,
        link: LinkId,
        hello: Hello,
    },
    /// The hello is for the next attempt.
    Failed {
        at: Time,
        hello: Hello,
    },
    /// The gateway needed its link for something else.
    Cancelled {
        hello: Hello,
    },
}

pub struct Offer {
    pub(super) key: OfferKey,
    pub(super) greeting: Option<Greeting>,
    pub(super) lists: ByKind<Option<KeptList>>,
    /// How many list changes the server announces while it starts.
    pub(super) startup_changes: u32,
    pub(super) last_survey: LastSurvey,
    /// In a row.
    pub(super) failures: u32,
    pub(super) cancels: u32,
    /// The link that gave its lists, and may yet announce a late change.
    pub(super) read_by: Option<LinkId>,
    /// A client has waited all of `listTimeout` for it, and the next is spared that.
    pub(super) is_overdue: bool,
    /// The digests of the lists that have gone out in place of its own.
    pub(super) shown: Vec<(ListKind, u64)>,
    /// The lists that have gone out without this server's items.
    pub(super) missed: Vec<ListKind>,
    pub(super) last_used: Time,
    pub(super) timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub(super) charge: Charge,
}

/// What a call needs of an offer.
#[derive(Clone, Copy)]
pub struct Want {
    pub kind: ListKind,
    /// When the call came.
    pub since: Time,
    /// To find an item's server, a list need not be fresh.
    pub is_for_routing: bool,
    /// The server can be asked without starting a child.
    pub is_cheap: bool,
}

#[derive(Debug, PartialEq)]
pub enum Availability {
    Listed,
    Surveying {
        since: Time,
        link: LinkId,
    },
    /// A survey has failed, and it is too soon for another.
    Unavailable,
    Unknown,
}

impl Offer {
    pub fn key(&self) -> &OfferKey {
        &self.key
    }

    /// How many of a new child's list changes say nothing new, because the survey saw them too.
    pub fn startup_changes(&self) -> u32 {
        if matches!(self.key.provenance, Provenance::Fresh { .. }) { self.startup_changes } else { 0 }
    }

    pub fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn greeting(&self) -> Option<&Greeting> {
        self.greeting.as_ref()
    }

    pub fn items(&self, kind: ListKind) -> Option<&Items> {
        self.lists[kind as usize].as_ref()?.items.as_ref()
    }

    pub(super) fn is_fresh(&self, kind: ListKind, at: Time) -> bool {
        self.lists[kind as usize].as_ref().is_some_and(|list| list.fresh_until >= at)
    }

    pub fn has_list(&self, kind: ListKind) -> bool {
        self.lists[kind as usize].is_some()
    }

    pub fn digest(&self, kind: ListKind) -> u64 {
        self.items(kind).filter(|items| items.iter().next().is_some()).map_or(0, Items::digest)
    }

    pub fn availability(&self, now: Time, want: Want) -> Availability {
        let suffices = |list: &KeptList| {
            let has_passed = want.is_cheap && list.fleeting_since.is_some_and(|since| since < want.since);
            want.is_for_routing || (list.fresh_until >= want.since && !has_passed)
        };
        if self.lists[want.kind as usize].as_ref().is_some_and(suffices) {
            return Availability::Listed;
        }
        match self.last_survey {
            LastSurvey::Surveying { since, link, .. } => Availability::Surveying { since, link },
            LastSurvey::Failed { at, .. } if at >= want.since || now < at + limits::back_off(self.failures) => {
                Availability::Unavailable
            }
            LastSurvey::Failed { .. } | LastSurvey::Cancelled { .. } | LastSurvey::Settled => Availability::Unknown,
        }
    }

    /// Whether some client lacks its own list of this server.
    pub(super) fn is_awaited(&self) -> bool {
        !self.missed.is_empty() || !self.shown.is_empty()
    }

    pub(super) fn note_shown(&mut self, kind: ListKind, digest: u64) {
        // Two that differ are enough to know that a notice is due.
        let others = || self.shown.iter().filter(|(other, _)| *other == kind);
        if others().count() < 2 && others().all(|(_, other)| *other != digest) {
            self.shown.push((kind, digest));
        }
    }

    /// Until when it is kept unused. `None` is for as long as there is room.
    pub(super) fn kept_until(&self) -> Option<Time> {
        let is_of_use = self.is_overdue || self.lists.iter().any(Option::is_some);
        match &self.key.provenance {
            Provenance::Fresh { variables: None, .. } if is_of_use => None,
            Provenance::Fresh { .. } if is_of_use => {
                Some(self.in_use_until().max(self.last_used + limits::PRIVATE_OFFER))
            }
            Provenance::Fresh { .. } | Provenance::Running(_) => Some(self.in_use_until()),
        }
    }

    pub(super) fn in_use_until(&self) -> Time {
        let last_fresh = self.lists.iter().flatten().map(|list| list.fresh_until).max();
        last_fresh.unwrap_or_default().max(self.last_used + limits::SHORTEST_OFFER)
    }

    /// Whether a new child with these variables has said it.
    pub(super) fn is_fresh_for(&self, own: &Variables) -> bool {
        matches!(&self.key.provenance, Provenance::Fresh { variables, .. } if variables == own)
    }

    /// A list that its greeting does not declare is as absent as its tools are fresh.
    pub(super) fn note_undeclared_lists(&mut self) {
        let (Some(greeting), Some(tools)) = (&self.greeting, &self.lists[ListKind::Tools as usize]) else { return };
        let fresh_until = tools.fresh_until;
        for kind in
            ListKind::ALL.into_iter().filter(|it| it.is_volatile() && !it.is_declared_in(greeting.capabilities()))
        {
            self.lists[kind as usize] = Some(KeptList { fresh_until, fleeting_since: None, items: None });
        }
    }

    /// Returns whether any of them was still fresh.
    pub(super) fn expire(&mut self, now: Time, changed: Lists) -> bool {
        let lists = ListKind::ALL.into_iter().zip(&mut self.lists).filter(|(kind, _)| kind.is_among(changed));
        let ends = lists.filter_map(|(_, list)| Some(std::mem::take(&mut list.as_mut()?.fresh_until)));
        ends.filter(|&end| end >= now).count() > 0
    }

    pub fn surveyor(&self) -> Option<LinkId> {
        if let LastSurvey::Surveying { link, .. } = self.last_survey { Some(link) } else { None }
    }

    pub(super) fn held_bytes(&self) -> usize {
        ListKind::ALL.into_iter().filter_map(|kind| self.items(kind)).map(Items::held_bytes).sum()
    }

    /// Returns whether it had any of them.
    pub(super) fn drop_lists(&mut self, changed: Lists) -> bool {
        let kinds = ListKind::ALL.into_iter().filter(|kind| kind.is_among(changed));
        kinds.filter_map(|kind| self.lists[kind as usize].take()).count() > 0
    }
}
