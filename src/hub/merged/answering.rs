//! Answers calls in a server's place, from the catalog.

use super::catalog::{Recipe, Topic};
use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged};
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::Shared;
use crate::hub::context::Context;
use crate::hub::events::Step;
use crate::hub::origins::Given;
use crate::hub::ports::{CallId, OfferId, ServerId};
use crate::json;
use crate::limits;
use crate::mcp::handshake::{GATEWAY_INFO, Greeting, Tenure};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::lists::ListKind;
use crate::mcp::merged::Greeter;
use crate::mcp::version::Era;
use crate::mcp::{for_modern_client, merged};
use crate::rpc::fault::Fault;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

fn has_cursor(request: &Incoming) -> bool {
    request.param("cursor").is_some_and(|cursor| !matches!(cursor, "null" | r#""""#))
}

impl Merged<'_> {
    /// `initialize` or `server/discover`.
    fn greet(&mut self, id: CallId, greeting: Greeting, tenure: Tenure) -> Result<Step, Fault> {
        let call = self.calls.get(id)?;
        if call.method() == Method::Initialize {
            return Ok(Step::Greet { greeting, tenure });
        }
        let shows_tasks = tenure != Tenure::Brief && (call.is_merged() || greeting.era == Era::Modern);
        call.succeed(self.cx, |cx, message| {
            for_modern_client::push_discover_result(message, &mut cx.splice, &greeting, shows_tasks)
        });
        Ok(Step::Rest)
    }

    /// `ping` or `logging/setLevel`, for which no server need run.
    pub(super) fn answer_setting(&mut self, id: CallId) -> Result<Step, Fault> {
        let call = self.calls.get(id)?;
        if call.method() == Method::SetLevel {
            return Ok(Step::SetLevel);
        }
        call.succeed_with(self.cx, "{}");
        Ok(Step::Rest)
    }

    /// `members` is what the result has in either era.
    pub(super) fn answer_with(
        &mut self,
        id: CallId,
        members: Shared,
        is_list: bool,
        server_info: &str,
    ) -> Result<Step, Fault> {
        if members.len() > self.cx.budget.max_message() {
            return Err(Fault::too_large(200, "The list", self.cx.budget.max_message()));
        }
        if self.cx.budget.is_overdrawn(Pool::Reply) {
            return Err(Fault::out_of_memory());
        }
        let call = self.calls.get(id)?;
        call.succeed(self.cx, |_, message| {
            message.push("{");
            message.push_shared(members);
            merged::end_result(message, call.era(), is_list, server_info);
            Ok(())
        });
        Ok(Step::Rest)
    }

    /// Whether a reply that takes this much to write may be written now. If not, the call waits for earlier ones to leave.
    pub(super) fn find_room(&mut self, enquiry: Enquiry, bytes: usize) -> Result<bool, Fault> {
        let has_room = |cx: &Context| cx.budget.has_room(Pool::Reply, bytes);
        if has_room(self.cx) || (self.catalog.composed.clear(self.cx) && has_room(self.cx)) {
            return Ok(true);
        }
        let call = self.calls.get_mut(enquiry.id)?;
        let can_ever_fit = bytes + self.catalog.held_bytes() < self.cx.budget.limit(Pool::Reply);
        if !can_ever_fit || call.started() + self.cx.config.limits.queue_timeout <= self.cx.now {
            return Err(Fault::out_of_memory());
        }
        call.wait_until(self.cx, enquiry.text, enquiry.request, self.cx.now + limits::RECHECK).map(|()| false)
    }

    fn answer_list(
        &mut self,
        enquiry: Enquiry,
        offers: &[OfferId],
        kind: ListKind,
        server_info: &str,
    ) -> Result<Step, Fault> {
        let call = self.calls.get(enquiry.id)?;
        let is_merged = call.is_merged();
        let digest = |&id: &OfferId| Ok((id, self.catalog.get(id)?.digest(kind)));
        let recipe = Recipe {
            topic: Topic::List { kind, is_merged },
            offers: offers.iter().map(digest).collect::<Checked<_>>()?,
            rights: call.caller().tools().and(call.caller().identity.as_ref()).and_then(|it| it.rights.clone()),
        };
        let given = if is_merged { self.given_by_others(enquiry, offers, kind)? } else { Vec::new() };
        let is_for_all = given.is_empty();
        if let Some(members) = self.catalog.composed.get(&recipe).filter(|_| is_for_all) {
            return self.answer_with(enquiry.id, members, true, server_info);
        }
        if !self.find_room(enquiry, self.merged_list(enquiry.id, offers, kind)?.bytes().iter().sum())? {
            return Ok(Step::Rest);
        }
        // A resource that is another server's page needs its mark too.
        let pages =
            self.merged_list(enquiry.id, if kind == ListKind::Resources { offers } else { &[] }, ListKind::Tools)?;
        let others: Vec<_> = pages.uris().chain(given.iter().map(|(uri, server)| (&**uri, *server))).collect();
        let (text, clashes) = self.merged_list(enquiry.id, offers, kind)?.write(is_merged.then_some(&others));
        if !clashes.is_empty() && self.catalog.should_report_clashes(kind) {
            clashes.iter().for_each(|clash| log::error!("{clash}"));
        }
        let members = Shared::own(text, &self.cx.budget, Pool::Reply);
        if is_for_all {
            self.catalog.composed.keep(self.cx, recipe, members.clone());
        }
        self.answer_with(enquiry.id, members, true, server_info)
    }

    /// The listed URIs that this caller already has from another server's result, each with that server.
    fn given_by_others(
        &self,
        enquiry: Enquiry,
        offers: &[OfferId],
        kind: ListKind,
    ) -> Checked<Vec<(String, ServerId)>> {
        let caller = self.calls.get(enquiry.id)?.caller();
        let other_giver = |(uri, server): (&str, ServerId)| {
            let giver = self.cx.origins.server_of(caller, Given::Link(&json::string(uri)?))?;
            (giver != server && self.pool.servers.find(giver).is_some()).then(|| (uri.into(), giver))
        };
        Ok(self.merged_list(enquiry.id, offers, kind)?.uris().filter_map(other_giver).collect())
    }

    /// `None` if the call now waits for memory.
    fn merged_greeting(
        &mut self,
        enquiry: Enquiry,
        offers: &[OfferId],
        is_complete: bool,
    ) -> Result<Option<Shared>, Fault> {
        let call = self.calls.get(enquiry.id)?;
        let era = call.era();
        let version = call.speaker().version;
        let mut parts = Vec::new();
        for &id in offers {
            let offer = self.catalog.get(id)?;
            let greeting = required(offer.greeting())?.clone();
            let role = self.pool.role_for(self.cx, &call.need(offer.key().server, enquiry.request))?;
            let can_have_tasks = !role.hides_tasks() && greeting.era == era;
            parts.push((id, self.pool.servers.config(offer.key().server)?.clone(), greeting, can_have_tasks));
        }
        let digest = |greeting: &Greeting, can_have_tasks| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&*greeting.result, can_have_tasks))
        };
        let offers =
            parts.iter().map(|(id, _, greeting, can_have_tasks)| (*id, digest(greeting, *can_have_tasks))).collect();
        let recipe = Recipe { topic: Topic::Greeting { era, version, is_complete }, offers, rights: None };
        if let Some(result) = self.catalog.composed.get(&recipe) {
            return Ok(Some(result));
        }
        // The instructions are decoded, joined and written again.
        if !self.find_room(enquiry, 4 * parts.iter().map(|(_, _, greeting, _)| greeting.result.len()).sum::<usize>())? {
            return Ok(None);
        }
        let mut greeters: Vec<Greeter> = parts
            .iter()
            .map(|(_, config, greeting, can_have_tasks)| Greeter {
                prefix: &config.prefix,
                greeting,
                can_have_tasks: *can_have_tasks,
            })
            .collect();
        greeters.sort_by_key(|greeter| greeter.prefix);
        let result = Shared::own(merged::greeting(era, version, &greeters, is_complete), &self.cx.budget, Pool::Reply);
        self.catalog.composed.keep(self.cx, recipe, result.clone());
        Ok(Some(result))
    }

    /// `initialize` or `server/discover`, at the merged endpoint.
    pub(super) fn greet_for_all(&mut self, enquiry: Enquiry, servers: &[ServerId]) -> Result<Step, Fault> {
        let refusal = || Err(Fault::method_not_found(404, &enquiry.request.envelope.method));
        let call = self.calls.get(enquiry.id)?;
        let needs_session =
            |&server: &ServerId| self.pool.servers.config(server).is_ok_and(|it| call.would_miss_its_session(it));
        let stateful: Vec<ServerId> = servers.iter().copied().filter(needs_session).collect();
        let is_probe_of_legacy = call.method() == Method::Discover && call.era() == Era::Legacy;
        if is_probe_of_legacy || stateful.iter().any(|&server| self.pool.links.is_known_as_legacy(server)) {
            return refusal();
        }
        let Some(offers) = self.gather(enquiry, &stateful, ListKind::Tools, ListPurpose::Exact)? else {
            return Ok(Step::Rest);
        };
        let is_modern = |offer: &&OfferId| {
            self.catalog.get(**offer).ok().and_then(|it| it.greeting()).is_some_and(|it| it.era == Era::Modern)
        };
        if offers.iter().filter(is_modern).count() < stateful.len() {
            return refusal();
        }
        let Some(offers) = self.gather(enquiry, servers, ListKind::Tools, ListPurpose::Greeting)? else {
            return Ok(Step::Rest);
        };
        let Some(result) = self.merged_greeting(enquiry, &offers, offers.len() == servers.len())? else {
            return Ok(Step::Rest);
        };
        self.greet(enquiry.id, Greeting { era: Era::Legacy, result }, Tenure::Lasting)
    }

    pub(super) fn list_for_all(
        &mut self,
        enquiry: Enquiry,
        servers: &[ServerId],
        kind: ListKind,
    ) -> Result<Step, Fault> {
        if has_cursor(enquiry.request) {
            return Err(Fault::invalid_params("This list has one page, and no cursor").with_status(200));
        }
        match self.gather(enquiry, servers, kind, ListPurpose::Listing)? {
            Some(offers) => self.answer_list(enquiry, &offers, kind, GATEWAY_INFO),
            None => Ok(Step::Rest),
        }
    }

    /// For a server with `--cacheLists` at its own endpoint. Whatever the catalog cannot say, the server will.
    pub(super) fn answer_for_one(&mut self, enquiry: Enquiry, server: ServerId) -> Result<Step, Fault> {
        let request = enquiry.request;
        let list = ListKind::asked_by(&request.envelope.method).filter(|kind| !kind.is_volatile());
        let is_probe = request.method == Method::Discover && request.era() == Era::Modern;
        let is_setting = matches!(request.method, Method::Ping | Method::SetLevel);
        let is_answerable =
            is_setting || is_probe || request.is_initialize() || (list.is_some() && !has_cursor(request));
        if !is_answerable || self.lasting_link(enquiry, server)?.is_some() {
            return Ok(Step::Inspect);
        }
        if is_setting {
            return self.answer_setting(enquiry.id);
        }
        let Some(offers) = self.gather(enquiry, &[server], list.unwrap_or(ListKind::Tools), ListPurpose::Exact)? else {
            return Ok(Step::Rest);
        };
        let [offer] = offers[..] else { return Ok(Step::Inspect) };
        let offer = self.catalog.get(offer)?;
        let greeting = required(offer.greeting())?.clone();
        let call = self.calls.get(enquiry.id)?;
        match list {
            Some(kind) if offer.items(kind).is_none() => Ok(Step::Inspect),
            Some(kind) => self.answer_list(enquiry, &offers, kind, greeting.server_info()),
            None if greeting.era == Era::Legacy && call.would_miss_its_session(self.pool.servers.config(server)?) => {
                Err(Fault::method_not_found(404, &request.envelope.method))
            }
            None => {
                let tenure = self.pool.role_for(self.cx, &call.need(server, request))?.tenure();
                self.greet(enquiry.id, greeting, tenure)
            }
        }
    }
}
