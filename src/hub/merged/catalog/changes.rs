//! What ends a list before its time.

use super::offer::{LastSurvey, Offer, Provenance};
use super::registry::Catalog;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::ports::{LinkId, OfferId, ServerId, Variables};
use crate::json;
use crate::mcp::handshake::Greeting;
use crate::mcp::listen::Lists;
use crate::mcp::lists::ListKind;

/// What a list change that one link has announced says about the server's other children.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangeReach {
    /// Each of them announces it as it starts.
    Nothing,
    /// It may be that child's own doing, and its clients will ask that child.
    Doubt,
    /// The client that is told will ask a new child, so the old list must not stand in.
    All,
}

fn identity(greeting: &Greeting) -> [Option<&str>; 2] {
    ["name", "version"].map(|member| json::get(greeting.server_info(), member))
}

impl Catalog {
    /// `change` returns whether it has changed the offer.
    fn change_each(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        offers: Vec<OfferId>,
        mut change: impl FnMut(&mut Offer) -> bool,
    ) -> Checked<bool> {
        let mut has_changed = false;
        for id in offers {
            let offer = self.offers.require_mut(id)?;
            if change(offer) {
                has_changed = true;
                self.news.unsaved.extend(offer.is_worth_saving().then_some(server));
            }
        }
        self.announce(cx, server);
        Ok(has_changed)
    }

    /// The server behind `link` has announced a change. What other running servers have listed still holds.
    pub fn note_change(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        link: LinkId,
        changed: Lists,
        reach: ChangeReach,
    ) -> Checked {
        let now = cx.now;
        let change = |offer: &mut Offer| match (&offer.key.provenance, reach) {
            (Provenance::Running(other), _) => *other == link && offer.drop_lists(changed),
            (Provenance::Fresh { .. }, ChangeReach::Nothing) => false,
            (Provenance::Fresh { .. }, ChangeReach::Doubt) => offer.expire(now, changed),
            (Provenance::Fresh { .. }, ChangeReach::All) => offer.drop_lists(changed),
        };
        let offers = self.offers_of(server);
        self.change_each(cx, server, offers, change).map(drop)
    }

    pub fn drop_tools(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        let offers = self.offers_of(server);
        self.change_each(cx, server, offers, |offer| offer.drop_lists(Lists::TOOLS)).map(drop)
    }

    /// A child that has given its lists and is still there has changed them. Returns the offers to read again.
    pub fn note_late_change(
        &mut self,
        cx: &Context,
        server: ServerId,
        link: LinkId,
        changed: Lists,
    ) -> Checked<Vec<OfferId>> {
        let is_concerned =
            |offer: &Offer| offer.read_by == Some(link) && matches!(offer.last_survey, LastSurvey::Settled);
        let offers: Vec<OfferId> =
            self.of_server(server).filter(|(_, it)| is_concerned(it)).map(|(id, _)| id).collect();
        for &id in &offers {
            let offer = self.offers.require_mut(id)?;
            offer.expire(cx.now, changed);
            for kind in ListKind::ALL.into_iter().filter(|kind| kind.is_among(changed)) {
                if offer.has_list(kind) {
                    offer.note_shown(kind, offer.digest(kind));
                }
            }
        }
        Ok(offers)
    }

    /// The server behind `link` may no longer have what was listed for these variables.
    pub fn doubt(&mut self, cx: &mut Context, server: ServerId, link: LinkId, variables: &Variables) -> Checked {
        let now = cx.now;
        let offers = self.visible_ids(server, variables, Some(link));
        self.change_each(cx, server, offers, |offer| offer.expire(now, Lists::ALL)).map(drop)
    }

    /// A server that gives another name or version than it did has been replaced, and its clients are told.
    pub fn note_greeting(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        variables: &Variables,
        new: &Greeting,
    ) -> Checked {
        let now = cx.now;
        let is_outdated =
            |offer: &Offer| offer.greeting().is_some_and(|old| old.era == new.era && identity(old) != identity(new));
        let offers = self.visible_ids(server, variables, None);
        if self.change_each(cx, server, offers, |offer| is_outdated(offer) && offer.expire(now, Lists::ALL))? {
            self.news.recovered.push((server, Lists::ALL));
            self.announce(cx, server);
        }
        Ok(())
    }
}
