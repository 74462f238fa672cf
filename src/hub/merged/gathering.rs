//! Gets from the catalog what a call needs, has servers surveyed for what it lacks, and lets the call wait for that.

use super::catalog::{Availability, MergedList, OfferKey, Portion, Provenance, Want};
use super::parts::{Enquiry, Merged};
use crate::base::Time;
use crate::base::bug::{Checked, required};
use crate::config::identity::short_digest;
use crate::hub::facts::{Role, Urgency, View};
use crate::hub::pool::shared_terms;
use crate::hub::ports::{CallId, LinkId, OfferId, ServerId, Variables};
use crate::limits;
use crate::mcp::compact;
use crate::mcp::handshake::Hello;
use crate::mcp::lists::ListKind;
use crate::rpc::fault::Fault;

/// Why a call wants lists, which says what will do and how long it waits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListPurpose {
    /// Its client will see them, perhaps for the only time.
    Listing,
    /// Any list that names the item will do.
    Routing,
    /// It is answered soon, with the greetings that there are.
    Greeting,
    /// Only what the server says to this very client will do.
    Exact,
}

/// Where one server's list stands for one call.
struct Prospect {
    own: OfferId,
    /// The offer whose list would go out now.
    listed: Option<OfferId>,
    is_stand_in: bool,
    wait_until: Time,
    /// Its own survey begins once the call has its answer, so as not to slow the servers that the call waits for.
    put_off: Option<ListRoute>,
}

/// How one client gets one server's lists.
struct ListRoute {
    key: OfferKey,
    hello: Hello,
    want: Want,
    /// What new children say holds for it too, since it has no running one that has changed its lists.
    is_like_new: bool,
}

impl Merged<'_> {
    /// The running server that would take this call, if it outlasts the call.
    pub(super) fn lasting_link(&self, enquiry: Enquiry, server: ServerId) -> Checked<Option<LinkId>> {
        self.pool.lasting_link(self.cx, &self.calls.get(enquiry.id)?.need(server, enquiry.request))
    }

    pub(super) fn variables_at(&self, call: CallId, server: ServerId) -> Checked<Variables> {
        Ok(self.calls.get(call)?.caller().variables_at(self.pool.servers.config(server)?))
    }

    pub(super) fn is_compact_tool(&self, enquiry: Enquiry) -> Checked<bool> {
        Ok(self.cx.config.catalog.is_compact
            && self.calls.get(enquiry.id)?.is_merged()
            && compact::is_question(enquiry.request))
    }

    /// A running server is asked in place of a new one, unless it has changed nothing and the catalog has the list.
    fn route_to(&self, enquiry: Enquiry, server: ServerId, kind: ListKind, errand: ListPurpose) -> Checked<ListRoute> {
        let call = self.calls.get(enquiry.id)?;
        let config = self.pool.servers.config(server)?;
        let role = self.pool.role_for(self.cx, &call.need(server, enquiry.request))?;
        let running = self.lasting_link(enquiry, server)?;
        let hello = match (role, running) {
            (Role::Shared, _) => Hello::Composed(shared_terms(config)),
            // What a caller's child offers follows from the client that started it.
            (Role::Caller, Some(link)) => required(self.pool.links.get(link)?.hello())?.clone(),
            _ => call.hello(enquiry.request, role, config),
        };
        let variables = &call.caller().variables_at(config);
        let is_there = || self.pool.survey_link(server, variables, Some(call.caller()), &hello).is_some();
        let is_cheap = errand == ListPurpose::Listing && (running.is_some() || config.is_remote() || is_there());
        let want = Want { kind, since: call.started(), is_for_routing: errand == ListPurpose::Routing, is_cheap };
        let view = View { era: call.era(), hides_tasks: role.hides_tasks() };
        let provenance =
            Provenance::Fresh { handshake: short_digest(&hello.description()), variables: variables.clone() };
        let mut route = ListRoute { key: OfferKey { server, provenance, view }, hello, want, is_like_new: true };
        if let Some(link) = running {
            route.is_like_new = !self.pool.links.get(link)?.has_changed_lists();
            let availability = self.catalog.find(&route.key).map(|(_, offer)| offer.availability(self.cx.now, want));
            let will_do = match availability {
                Some(Availability::Surveying { link: surveyor, .. }) => surveyor == link,
                other => other == Some(Availability::Listed),
            };
            if !will_do || !route.is_like_new {
                route.key.provenance = Provenance::Running(link);
            }
        }
        Ok(route)
    }

    /// Returns the offers that have the list, or `None` if the call now waits. It comes back when there is news, or
    /// when the servers that it waits for have had their time.
    pub(super) fn gather(
        &mut self,
        enquiry: Enquiry,
        servers: &[ServerId],
        kind: ListKind,
        errand: ListPurpose,
    ) -> Result<Option<Vec<OfferId>>, Fault> {
        let mut prospects = Vec::with_capacity(servers.len());
        for &server in servers {
            prospects.push(self.prospect(enquiry, server, kind, errand, servers.len() == 1)?);
        }
        let call = self.calls.get_mut(enquiry.id)?;
        let mut wait_until = prospects.iter().map(|it| it.wait_until).max().unwrap_or_default();
        if errand == ListPurpose::Greeting {
            wait_until = wait_until.min(call.started() + limits::GREETING_WAIT);
        }
        let last = servers.iter().zip(&prospects).rev().find(|(_, prospect)| prospect.wait_until > self.cx.now);
        if let Some((&last, _)) = last.filter(|_| wait_until > self.cx.now) {
            call.wait_until(self.cx, enquiry.text, enquiry.request, wait_until)?;
            self.catalog.add_waiting_call(enquiry.id, last);
            return Ok(None);
        }
        // One survey may have made room at another's cost.
        prospects.retain(|it| self.catalog.has(it.own) && it.listed.is_none_or(|offer| self.catalog.has(offer)));
        if let lost @ 1.. = servers.len() - prospects.len() {
            log::warn!("The catalog has no room for {lost} of the servers in {}; raise --maxMemory", kind.method());
        }
        for prospect in prospects.iter_mut().filter(|_| errand == ListPurpose::Listing) {
            if let Some(route) = prospect.put_off.take() {
                self.begin_survey(enquiry, prospect.own, &route)?;
            }
            self.note_outcome(prospect, kind)?;
        }
        Ok(Some(prospects.iter().filter_map(|prospect| prospect.listed).collect()))
    }

    fn begin_survey(&mut self, enquiry: Enquiry, own: OfferId, route: &ListRoute) -> Result<(), Fault> {
        let server = route.key.server;
        let link = match &route.key.provenance {
            Provenance::Running(link) => *link,
            Provenance::Fresh { variables, .. } => {
                let need = self.calls.get(enquiry.id)?.need(server, enquiry.request);
                self.pool.open_for_survey(self.cx, server, variables.clone(), route.hello.clone(), Some(&need))?
            }
        };
        Ok(self.survey(own, link, route.hello.clone(), route.want.kind)?)
    }

    /// Begins a survey if the call needs one.
    fn prospect(
        &mut self,
        enquiry: Enquiry,
        server: ServerId,
        kind: ListKind,
        errand: ListPurpose,
        is_only_server: bool,
    ) -> Result<Prospect, Fault> {
        let route = self.route_to(enquiry, server, kind, errand)?;
        let own = self.catalog.find_or_add(self.cx, &route.key)?.ok_or_else(Fault::out_of_memory)?;
        let mut prospect =
            Prospect { own, listed: Some(own), is_stand_in: false, wait_until: Time::ZERO, put_off: None };
        let availability = self.catalog.get(own)?.availability(self.cx.now, route.want);
        if availability == Availability::Listed {
            return Ok(prospect);
        }
        prospect.listed = if errand == ListPurpose::Exact { None } else { self.stand_in(enquiry.id, own, &route)? };
        if prospect.listed.is_some() && (errand != ListPurpose::Listing || kind.is_volatile()) {
            return Ok(prospect);
        }
        prospect.is_stand_in = true;
        // A server that is there answers at once, and then nothing need be taken back.
        let is_running = matches!(route.key.provenance, Provenance::Running(_));
        let is_worth_a_moment = route.want.is_cheap && (prospect.listed == Some(own) || is_running);
        let variables = self.variables_at(enquiry.id, server)?;
        let other_start = self.first_start(server, &variables).filter(|_| !is_running);
        let can_do_without =
            prospect.listed.map_or(other_start.is_some() && errand != ListPurpose::Exact, |_| !is_worth_a_moment);
        let is_put_off = availability == Availability::Unknown && can_do_without;
        if availability == Availability::Unknown && !is_put_off {
            self.begin_survey(enquiry, own, &route)?;
        }
        let offer = self.catalog.get(own)?;
        prospect.wait_until = match (offer.availability(self.cx.now, route.want), prospect.listed) {
            (Availability::Surveying { since, .. }, Some(_)) if is_worth_a_moment => since + limits::REREAD_WAIT,
            (Availability::Listed | Availability::Unavailable, _) | (_, Some(_)) => Time::ZERO,
            // A server that keeps failing must not hold up a call that is probably another's.
            _ if errand == ListPurpose::Routing && !is_only_server && offer.is_failing() => Time::ZERO,
            (Availability::Unknown, None) => self.deadline(enquiry.id, own, other_start)?,
            (Availability::Surveying { since, link }, None) => {
                let start = self.start_of(since, link).or(other_start);
                if start.is_none() {
                    let is_calls_turn = errand == ListPurpose::Routing && is_only_server;
                    self.pool.hasten_survey(link, if is_calls_turn { Urgency::Call } else { Urgency::List })?;
                }
                self.deadline(enquiry.id, own, start)?
            }
        };
        prospect.put_off = is_put_off.then_some(route);
        Ok(prospect)
    }

    /// The offer's own expired list, or else that of the nearest kind of client.
    fn stand_in(&self, call: CallId, own: OfferId, route: &ListRoute) -> Checked<Option<OfferId>> {
        let OfferKey { server, view, .. } = route.key;
        let kind = route.want.kind;
        if self.pool.servers.config(server)?.policy.list_lifetime().is_zero() {
            return Ok(None);
        }
        let variables = &self.variables_at(call, server)?;
        let nearest = || self.catalog.nearest(self.cx.now, server, variables, view, kind).filter(|_| route.is_like_new);
        let found = if self.catalog.get(own)?.has_list(kind) { Some(own) } else { nearest() };
        // Of a volatile list, only that there is none holds for long.
        let may_be_old = |&offer: &OfferId| {
            route.want.is_for_routing
                || !kind.is_volatile()
                || self.catalog.get(offer).is_ok_and(|it| it.items(kind).is_none())
        };
        Ok(found.filter(may_be_old))
    }

    /// When a survey that was asked for `since` then really began, if its link has a back.
    fn start_of(&self, since: Time, link: LinkId) -> Option<Time> {
        Some(self.pool.links.find(link)?.started()?.max(since))
    }

    /// Of the surveys under way whose findings could stand in.
    fn first_start(&self, server: ServerId, variables: &Variables) -> Option<Time> {
        self.catalog.surveys(server, variables).filter_map(|(since, link)| self.start_of(since, link)).min()
    }

    /// Until when a call waits for an offer. A server's time counts from its `start`.
    fn deadline(&mut self, call: CallId, own: OfferId, start: Option<Time>) -> Checked<Time> {
        let server = self.catalog.get(own)?.key().server;
        let timeout = self.pool.servers.config(server)?.policy.list_timeout;
        if start.is_some_and(|start| start + timeout <= self.cx.now) {
            self.catalog.note_overdue(own)?;
        }
        if self.catalog.is_overdue(own, &self.variables_at(call, server)?)? {
            return Ok(Time::ZERO);
        }
        Ok((start.unwrap_or(self.cx.now) + timeout).min(self.calls.get(call)?.started() + timeout + timeout / 2))
    }

    /// Remembers what a client has got in place of its own list, so that it can be told when that has come.
    fn note_outcome(&mut self, prospect: &Prospect, kind: ListKind) -> Checked {
        match prospect.listed {
            Some(other) if prospect.is_stand_in => self.catalog.note_stand_in(self.cx.now, prospect.own, other, kind),
            None if self.catalog.note_missed(prospect.own, kind)? => {
                let offer = self.catalog.get(prospect.own)?;
                let reason = match offer.surveyor() {
                    Some(link) if self.pool.is_queued(link) && !offer.is_overdue() => {
                        format!("it could not be started in time ({})", self.pool.reason_to_wait(self.cx, link))
                    }
                    Some(_) => "it has not answered within --listTimeout".into(),
                    None => "it has failed".into(),
                };
                let name = &self.pool.servers.config(offer.key().server)?.name;
                log::warn!("Server {name} is left out of {}: {reason}", kind.method());
                Ok(())
            }
            Some(_) | None => Ok(()),
        }
    }

    /// For each server, one offer with this list that the call's client may have been shown. No server is asked.
    pub(super) fn known_offers(&self, enquiry: Enquiry, servers: &[ServerId], kind: ListKind) -> Checked<Vec<OfferId>> {
        let mut offers = Vec::new();
        for &server in servers {
            let variables = &self.variables_at(enquiry.id, server)?;
            let visible = self.catalog.visible(server, variables, self.lasting_link(enquiry, server)?);
            let lengths = visible.filter_map(|(id, offer)| Some((offer.items(kind)?.name_count(), id)));
            offers.extend(lengths.max().map(|(_, id)| id));
        }
        Ok(offers)
    }

    /// The lists of these offers, as this call's caller sees them.
    pub(super) fn merged_list(&self, id: CallId, offers: &[OfferId], kind: ListKind) -> Checked<MergedList<'_>> {
        let mut parts = Vec::new();
        for &offer in offers {
            let offer = self.catalog.get(offer)?;
            let server = offer.key().server;
            let config = self.pool.servers.config(server)?;
            parts.extend(offer.items(kind).map(|items| Portion { server, config, items }));
        }
        // A reload changes ids, and must not change the order.
        parts.sort_by_key(|part| &part.config.name);
        Ok(MergedList { kind, parts, of_caller: self.calls.get(id)?.caller().tools() })
    }
}
