//! How a survey begins, and what its findings or its failure make of an offer.

use super::items::{Items, repaired};
use super::offer::{KeptList, LastSurvey, Offer, Provenance};
use super::registry::Catalog;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::config::model::ServerConfig;
use crate::hub::context::{Alarm, Context};
use crate::hub::facts::{Findings, Listed};
use crate::hub::ports::{LinkId, OfferId, ServerId, Variables};
use crate::json;
use crate::limits;
use crate::mcp::handshake::Hello;
use crate::mcp::listen::Lists;
use crate::mcp::lists::ListKind;

impl Offer {
    /// `stated_life` is the server's `ttlMs`. Returns whether some client has another list, and must be told.
    fn take_list(
        &mut self,
        now: Time,
        kind: ListKind,
        items: Option<Items>,
        config: &ServerConfig,
        stated_life: Option<Time>,
    ) -> bool {
        let was_missed = self.missed.extract_if(.., |missed| *missed == kind).count() > 0;
        let is_volatile = kind.is_volatile() && items.is_some();
        let allowed = if is_volatile { Time::ZERO } else { config.policy.list_lifetime() };
        let life = stated_life.filter(|life| !life.is_zero()).map_or(allowed, |life| life.min(allowed));
        let is_fleeting = stated_life == Some(Time::ZERO) && config.policy.cache_lists.is_none();
        let is_late = was_missed && items.is_some();
        self.lists[kind as usize] =
            Some(KeptList { fresh_until: now + life, fleeting_since: is_fleeting.then_some(now), items });
        let digest = self.digest(kind);
        let differing = self.shown.extract_if(.., |(shown, _)| *shown == kind).filter(|(_, other)| *other != digest);
        let is_news = differing.count() > 0 || is_late;
        if let Some(list) = self.lists[kind as usize].as_mut().filter(|_| is_news || was_missed) {
            list.fresh_until = now + life.max(limits::LATE_LIST_LIFETIME);
            list.fleeting_since = None;
        }
        is_news
    }
}

impl Catalog {
    /// Returns the lists to read.
    pub fn begin_survey(
        &mut self,
        cx: &mut Context,
        id: OfferId,
        link: LinkId,
        hello: Hello,
        kind: ListKind,
        config: &ServerConfig,
    ) -> Checked<Vec<ListKind>> {
        let offer = self.offers.require_mut(id)?;
        offer.last_survey = LastSurvey::Surveying { since: cx.now, link, hello };
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + limits::longest_survey(config.policy.list_timeout));
        let is_wanted = |other: &ListKind| {
            *other == kind
                || offer.missed.contains(other)
                || offer.shown.iter().any(|(shown, _)| shown == other)
                || (!other.is_volatile() && !offer.is_fresh(*other, cx.now))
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
        let Some(&LastSurvey::Surveying { since, link, .. }) = self.offers.get(id).map(|it| &it.last_survey) else {
            return Ok(());
        };
        let mut failure = None;
        let mut changed = Lists::default();
        for (kind, listed) in findings.lists {
            self.offers.require_mut(id)?.lists[kind as usize] = None;
            match self.keep(cx, kind, id, config, listed, since)? {
                Ok(items) => {
                    let offer = self.offers.require_mut(id)?;
                    if offer.take_list(cx.now, kind, items, config, findings.stated_lives[kind as usize]) {
                        changed = changed.or(kind.changes_with());
                    }
                }
                Err(reason) => failure = Some(format!("{} failed: {reason}", kind.method())),
            }
        }
        let offer = self.offers.require_mut(id)?;
        offer.greeting = Some(findings.greeting);
        offer.note_undeclared_lists();
        offer.startup_changes = findings.changes;
        offer.read_by = Some(link);
        offer.is_overdue = false;
        let server = offer.key.server;
        self.news.recovered.extend((!changed.is_empty()).then_some((server, changed)));
        self.news.unsaved.extend(offer.is_worth_saving().then_some(server));
        self.has_reported_clashes = Default::default();
        if let Some(reason) = failure {
            return self.fail_survey(cx, id, config, &reason);
        }
        offer.last_survey = LastSurvey::Settled;
        offer.failures = 0;
        offer.cancels = 0;
        let kept_until = offer.kept_until();
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), kept_until);
        self.announce(cx, server);
        Ok(())
    }

    /// The lists are added up only if the pool that they are part of holds enough to matter.
    pub(super) fn has_room(&self, cx: &Context, bytes: usize) -> bool {
        let most = limits::catalog_bytes(cx.budget.limit(Pool::Reply));
        cx.budget.used(Pool::Reply) + bytes <= most || self.held_bytes() + bytes <= most
    }

    /// Offers that nobody has used since the survey began make room. The inner error is why the list is not kept.
    fn keep(
        &mut self,
        cx: &mut Context,
        kind: ListKind,
        id: OfferId,
        config: &ServerConfig,
        listed: Listed,
        since: Time,
    ) -> Checked<Result<Option<Items>, String>> {
        let items = match listed {
            Listed::Items(array) if json::elements(&array).nth(limits::LIST_ITEMS).is_some() => {
                return Ok(Err(format!("it has more than {} items", limits::LIST_ITEMS)));
            }
            Listed::Items(array) => {
                let array = repaired(cx, kind, self.get(id)?.key.view.era, config, array);
                Items::new(&cx.budget, kind, &config.prefix, array)
            }
            Listed::Absent => return Ok(Ok(None)),
            Listed::Failed(reason) => return Ok(Err(reason)),
        };
        while !self.has_room(cx, items.held_bytes()) {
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
        if let LastSurvey::Surveying { hello, .. }
        | LastSurvey::Failed { hello, .. }
        | LastSurvey::Cancelled { hello } = &offer.last_survey
        {
            offer.last_survey = LastSurvey::Failed { at: cx.now, hello: hello.clone() };
            offer.failures += 1;
        }
        cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + limits::survey_pause(offer.failures));
        let server = offer.key.server;
        self.announce(cx, server);
        Ok(())
    }

    /// The server is not to blame, so a client that waits has it asked again at once.
    pub fn cancel_survey(&mut self, cx: &mut Context, id: OfferId) -> Checked {
        let Some(offer) = self.offers.get_mut(id) else { return Ok(()) };
        if let LastSurvey::Surveying { hello, .. } = &offer.last_survey {
            offer.last_survey = LastSurvey::Cancelled { hello: hello.clone() };
            offer.cancels += 1;
            cx.timers.set(&mut offer.timer, Alarm::Offer(id), cx.now + limits::survey_pause(offer.cancels));
            let server = offer.key.server;
            self.wake_all();
            self.announce(cx, server);
        }
        Ok(())
    }

    /// The link's server has gone, and with it what only it had listed. `failure` is why, if that was not planned.
    pub fn fail_link(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        link: LinkId,
        variables: &Variables,
        config: &ServerConfig,
        failure: Option<&str>,
    ) -> Checked {
        for id in self.visible_ids(server, variables, Some(link)) {
            let offer = self.offers.require_mut(id)?;
            if offer.key.provenance == Provenance::Running(link) {
                offer.drop_lists(Lists::ALL);
            }
            match failure {
                _ if offer.surveyor() != Some(link) => {}
                Some(reason) => self.fail_survey(cx, id, config, reason)?,
                None => self.cancel_survey(cx, id)?,
            }
        }
        Ok(())
    }
}
