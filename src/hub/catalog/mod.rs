//! What servers offer, remembered so that no child need run to say it, and merged into one server's lists.
//! This part knows nothing of sessions or processes. It holds links and waiting calls only as ids.

mod file;
mod items;
mod merge;
mod offer;

#[cfg(test)]
mod tests;

pub use file::Known;
pub use merge::{Merged, Part, server_of_uri};
pub use offer::{Key, Offer, Origin, Standing, Want};

use super::context::{Alarm, Context};
use super::facts::{Findings, Listed};
use super::ports::{CallId, LinkId, OfferId, ServerId};
use crate::base::Time;
use crate::base::arena::Arena;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::table::Table;
use crate::base::timers::Timer;
use crate::config::model::ServerConfig;
use crate::limits;
use crate::mcp::handshake::Hello;
use crate::mcp::listen::Lists;
use crate::mcp::lists::ListKind;
use crate::rpc::json;
use items::Items;
use offer::{List, State};
use std::collections::BTreeSet;

/// What an offer's timer meant.
pub enum Due {
    Nothing,
    /// The survey on this link has taken too long.
    GiveUp(LinkId),
    /// A client has missed the server's items, and it is time to ask again.
    Retry(Hello),
}

/// What has happened since the router last asked.
#[derive(Default)]
pub struct News {
    /// Each of these waited, and should look again.
    pub calls: BTreeSet<CallId>,
    /// Lists that went out without a server, which has answered since.
    pub recovered: Vec<(ServerId, Lists)>,
    pub needs_saving: bool,
}

#[derive(Default)]
pub struct Catalog {
    offers: Arena<OfferId, Offer>,
    by_server: Table<ServerId, Vec<OfferId>>,
    news: News,
    timer: Timer,
    /// By `ListKind`: whether its clashes have been logged since a list last came.
    has_reported_clashes: [bool; 4],
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.offers.is_empty()
    }

    #[track_caller]
    pub fn get(&self, id: OfferId) -> Checked<&Offer> {
        self.offers.require(id)
    }

    fn of_server(&self, server: ServerId) -> impl Iterator<Item = (OfferId, &Offer)> {
        self.by_server.get(server).into_iter().flatten().filter_map(|&id| Some((id, self.offers.require(id).ok()?)))
    }

    pub fn has(&self, id: OfferId) -> bool {
        self.offers.get(id).is_some()
    }

    pub fn knows(&self, server: ServerId) -> bool {
        self.of_server(server).next().is_some()
    }

    pub fn find(&self, key: &Key) -> Option<(OfferId, &Offer)> {
        self.of_server(key.server).find(|(_, offer)| offer.key == *key)
    }

    /// The server's own name, as JSON, for a merged name that no other server could have. The outer `None` says that
    /// no list of the server is known, or that the name is in doubt.
    pub fn own_name(&self, server: ServerId, kind: ListKind, merged_name: &str) -> Option<Option<&str>> {
        let mut lists = self.of_server(server).filter_map(|(_, offer)| offer.items(kind)).peekable();
        lists.peek()?;
        let mut names = lists.flat_map(|items| items.named(merged_name)).map(|item| item.own_name());
        let first = names.next();
        names.all(|other| Some(other) == first).then_some(first)
    }

    /// `None` if there is no room for another.
    pub fn find_or_add(&mut self, cx: &mut Context, key: &Key) -> Checked<Option<OfferId>> {
        if let Some((id, _)) = self.find(key) {
            self.offers.require_mut(id)?.last_used = cx.now;
            return Ok(Some(id));
        }
        let is_fresh = |offer: &Offer| matches!(offer.key.origin, Origin::Fresh { .. });
        let siblings = || self.of_server(key.server).filter(|(_, offer)| is_fresh(offer));
        if siblings().count() >= limits::OFFERS_A_SERVER {
            let oldest = siblings().filter(|(_, it)| it.surveyor().is_none()).min_by_key(|(_, it)| it.last_used);
            let Some((oldest, _)) = oldest else { return Ok(None) };
            self.remove(cx, oldest)?;
        }
        let Some(charge) = cx.budget.waiting_record(size_of::<Offer>() + limits::KIB) else { return Ok(None) };
        let (id, mut timer) = (self.offers.next_id(), Timer::default());
        cx.timers.set(&mut timer, Alarm::Offer(id), cx.now + limits::SHORTEST_OFFER);
        self.by_server.get_or_default(key.server).push(id);
        let (greeting, lists, missed) = Default::default();
        let (key, state, last_used) = (key.clone(), State::Settled, cx.now);
        let offer =
            Offer { key, greeting, lists, startup_changes: 0, state, failures: 0, missed, last_used, timer, charge };
        Ok(Some(self.offers.insert(offer)))
    }

    fn remove(&mut self, cx: &mut Context, id: OfferId) -> Checked {
        let mut offer = required(self.offers.remove(id))?;
        cx.timers.clear(&mut offer.timer);
        self.by_server.require_mut(offer.key.server)?.retain(|other| *other != id);
        if !offer.missed.is_empty() && matches!(offer.key.origin, Origin::Running(_)) {
            self.news.recovered.push((offer.key.server, Lists::ALL));
        }
        self.announce(cx);
        Ok(())
    }

    /// Has the router come for the news, once the step that made it is over.
    pub fn announce(&mut self, cx: &mut Context) {
        if !self.news.calls.is_empty() || !self.news.recovered.is_empty() || self.news.needs_saving {
            cx.timers.advance(&mut self.timer, Alarm::Catalog, cx.now);
        }
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub fn add_waiting_call(&mut self, id: CallId) {
        self.news.calls.insert(id);
    }

    pub fn forget_call(&mut self, id: CallId) {
        self.news.calls.remove(&id);
    }

    /// Returns the lists to read. Resources change unannounced and may be many, so they are read only when wanted.
    pub fn begin_survey(
        &mut self,
        cx: &mut Context,
        id: OfferId,
        link: LinkId,
        hello: Hello,
        kind: ListKind,
    ) -> Checked<Vec<ListKind>> {
        let offer = self.offers.require_mut(id)?;
        offer.state = State::Surveying { since: cx.now, link, hello };
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + limits::TRIAL_TIMEOUT);
        let is_wanted = |other: &ListKind| {
            *other == kind
                || offer.missed.contains(other)
                || (*other != ListKind::Resources && !offer.is_fresh(*other, cx.now))
        };
        Ok(ListKind::ALL.into_iter().filter(is_wanted).collect())
    }

    /// Findings that nobody waits for any more are dropped.
    pub fn finish_survey(
        &mut self,
        cx: &mut Context,
        id: OfferId,
        config: &ServerConfig,
        findings: Findings,
    ) -> Checked {
        let Some(&State::Surveying { since, .. }) = self.offers.get(id).map(|offer| &offer.state) else {
            return Ok(());
        };
        let (lifetime, mut failure) = (config.policy.list_lifetime(), None);
        let has_no_resources = !ListKind::Resources.is_declared_in(findings.greeting.capabilities());
        for (kind, listed) in
            findings.lists.into_iter().chain(has_no_resources.then_some((ListKind::Resources, Listed::Absent)))
        {
            self.offers.require_mut(id)?.lists[kind as usize] = None;
            match self.keep(cx, kind, &config.prefix, listed, since)? {
                Ok(items) => {
                    let is_volatile = kind == ListKind::Resources && items.is_some();
                    let offer = self.offers.require_mut(id)?;
                    let shortest = if offer.missed.contains(&kind) { limits::LATE_LIST_LIFETIME } else { Time::ZERO };
                    let fresh_until = cx.now + if is_volatile { shortest } else { lifetime.max(shortest) };
                    offer.lists[kind as usize] = Some(List { fresh_until, items });
                }
                Err(reason) => failure = Some(format!("{} failed: {reason}", kind.method())),
            }
        }
        let offer = self.offers.require_mut(id)?;
        (offer.greeting, offer.startup_changes) = (Some(findings.greeting), findings.changes);
        let (lists, server) = (&offer.lists, offer.key.server);
        let recovered = offer.missed.extract_if(.., |kind| lists[*kind as usize].is_some());
        let has_items = |kind: &ListKind| lists[*kind as usize].as_ref().is_some_and(|list| list.items.is_some());
        let changed = recovered.filter(has_items).fold(Lists::default(), |all, kind| all.or(kind.changes_with()));
        self.news.recovered.extend((!changed.is_empty()).then_some((server, changed)));
        self.news.needs_saving |= offer.is_worth_saving();
        self.has_reported_clashes = Default::default();
        if let Some(reason) = failure {
            return self.fail_survey(cx, id, config, &reason);
        }
        (offer.state, offer.failures) = (State::Settled, 0);
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + lifetime.max(limits::SHORTEST_OFFER));
        self.announce(cx);
        Ok(())
    }

    /// Offers that nobody has used since the survey began make room. The inner error is why the list is not kept.
    fn keep(
        &mut self,
        cx: &mut Context,
        kind: ListKind,
        prefix: &str,
        listed: Listed,
        since: Time,
    ) -> Checked<Result<Option<Items>, String>> {
        let items = match listed {
            Listed::Items(array) if json::elements(&array).nth(limits::LIST_ITEMS).is_some() => {
                return Ok(Err(format!("it has more than {} items", limits::LIST_ITEMS)));
            }
            Listed::Items(array) => Items::new(&cx.budget, kind, prefix, array),
            Listed::Absent => return Ok(Ok(None)),
            Listed::Failed(reason) => return Ok(Err(reason)),
        };
        while self.held_bytes() + items.held_bytes() > limits::catalog_bytes(cx.budget.limit(Pool::Reply)) {
            let unused = self.offers.iter().filter(|(_, offer)| offer.last_used < since && offer.surveyor().is_none());
            let Some((oldest, _)) = unused.min_by_key(|(_, offer)| offer.last_used) else {
                return Ok(Err("the catalog has no room for the list (--maxMemory)".into()));
            };
            self.remove(cx, oldest)?;
        }
        Ok(Ok(Some(items)))
    }

    pub fn fail_survey(&mut self, cx: &mut Context, id: OfferId, config: &ServerConfig, reason: &str) -> Checked {
        log::warn!("The lists of server {} are incomplete: {reason}", config.name);
        let offer = self.offers.require_mut(id)?;
        if let State::Surveying { hello, .. } | State::Failed { hello, .. } = &offer.state {
            (offer.state, offer.failures) = (State::Failed { at: cx.now, hello: hello.clone() }, offer.failures + 1);
        }
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + limits::survey_pause(offer.failures));
        self.announce(cx);
        Ok(())
    }

    /// The link's server has gone, and with it what only it had listed.
    pub fn fail_link(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        link: LinkId,
        config: &ServerConfig,
        reason: &str,
    ) -> Checked {
        for id in self.by_server.get(server).cloned().unwrap_or_default() {
            let offer = self.offers.require_mut(id)?;
            if offer.key.origin == Origin::Running(link) {
                offer.drop_lists(Lists::ALL);
            }
            if offer.surveyor() == Some(link) {
                self.fail_survey(cx, id, config, reason)?;
            }
        }
        Ok(())
    }

    pub fn forget_link(&mut self, cx: &mut Context, server: ServerId, link: LinkId) -> Checked {
        let own = self.of_server(server).filter(|(_, offer)| offer.key.origin == Origin::Running(link));
        own.map(|(id, _)| id).collect::<Vec<_>>().into_iter().try_for_each(|id| self.remove(cx, id))
    }

    pub fn forget_where(&mut self, cx: &mut Context, is_meant: impl Fn(&Key) -> bool) -> Checked {
        self.offers.ids_where(|offer| is_meant(&offer.key)).into_iter().try_for_each(|id| self.remove(cx, id))
    }

    pub fn forget_server(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        for id in self.by_server.get(server).cloned().unwrap_or_default() {
            self.remove(cx, id)?;
        }
        self.by_server.remove(server);
        Ok(())
    }

    pub fn note_missed(&mut self, id: OfferId, kind: ListKind) -> Checked {
        let missed = &mut self.offers.require_mut(id)?.missed;
        if !missed.contains(&kind) {
            missed.push(kind);
        }
        Ok(())
    }

    pub fn is_missed(&self, server: ServerId) -> bool {
        self.of_server(server).any(|(_, offer)| !offer.missed.is_empty())
    }

    /// How many of a new child's list changes say nothing new, because the survey saw them too.
    pub fn startup_changes(&self, server: ServerId) -> u32 {
        let fresh = self.of_server(server).filter(|(_, offer)| matches!(offer.key.origin, Origin::Fresh { .. }));
        fresh.map(|(_, offer)| offer.startup_changes).max().unwrap_or(0)
    }

    /// The server behind `link` has announced a change. What other running servers have listed still holds.
    pub fn note_change(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        link: LinkId,
        changed: Lists,
        is_startup: bool,
    ) -> Checked {
        for &id in self.by_server.get(server).into_iter().flatten() {
            let offer = self.offers.require_mut(id)?;
            let is_concerned = match offer.key.origin {
                Origin::Fresh { .. } => !is_startup,
                Origin::Running(other) => other == link,
            };
            self.news.needs_saving |= is_concerned && offer.drop_lists(changed) && offer.is_worth_saving();
        }
        self.announce(cx);
        Ok(())
    }

    /// `has_audience` says that some client would hear of a list change.
    pub fn handle_timeout(&mut self, cx: &mut Context, id: OfferId, has_audience: bool) -> Checked<Due> {
        let offer = self.offers.require_mut(id)?;
        let last_fresh = offer.lists.iter().flatten().map(|list| list.fresh_until).max();
        let kept_until = last_fresh.unwrap_or_default().max(offer.last_used + limits::SHORTEST_OFFER);
        match &offer.state {
            State::Surveying { link, .. } => return Ok(Due::GiveUp(*link)),
            State::Failed { hello, .. } if has_audience && !offer.missed.is_empty() => {
                return Ok(Due::Retry(hello.clone()));
            }
            State::Failed { .. } if kept_until > cx.now => {
                cx.timers.set(
                    &mut offer.timer,
                    Alarm::Offer(id),
                    kept_until.min(cx.now + limits::survey_pause(offer.failures)),
                );
            }
            State::Settled if kept_until > cx.now => cx.timers.set(&mut offer.timer, Alarm::Offer(id), kept_until),
            State::Failed { .. } | State::Settled => self.remove(cx, id)?,
        }
        Ok(Due::Nothing)
    }

    /// True once for each kind, until a list comes.
    pub fn should_report_clashes(&mut self, kind: ListKind) -> bool {
        !std::mem::replace(&mut self.has_reported_clashes[kind as usize], true)
    }

    pub fn held_bytes(&self) -> usize {
        self.offers.iter().map(|(_, offer)| offer.held_bytes()).sum()
    }

    /// Gives all lists up, for replies that wait for memory. Returns whether there were any.
    pub fn shed(&mut self) -> bool {
        self.offers.values_mut().fold(false, |has_freed, offer| offer.drop_lists(Lists::ALL) | has_freed)
    }

    pub fn stop(&mut self, cx: &mut Context) {
        cx.timers.clear(&mut self.timer);
    }
}

#[cfg(test)]
impl Catalog {
    pub fn offers(&self) -> impl Iterator<Item = (Option<LinkId>, &Offer)> {
        self.offers.iter().map(|(_, offer)| (offer.surveyor(), offer))
    }

    pub fn charged_bytes(&self) -> usize {
        self.offers.iter().map(|(_, offer)| offer.charge.bytes()).sum()
    }
}
