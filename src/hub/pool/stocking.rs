//! The links that no client asks for: spares, a shared child that starts with the gateway, and trials.

use super::admission::Applicant;
use super::modes;
use super::records::LinkPool;
use super::servers::Health;
use crate::base::bug::{Checked, required};
use crate::config::model::{Output, SpareCount};
use crate::hub::context::Context;
use crate::hub::facts::{Need, Role, Urgency};
use crate::hub::ports::{LinkId, ServerId};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;

impl LinkPool {
    /// Starts whatever does not wait for a first request.
    pub fn start_servers(&mut self, cx: &mut Context) -> Checked {
        // Servers of a file start on first use, and a child is not given empty variables before a client asks.
        let config = cx.config.clone();
        if config.is_from_file || config.check || config.one_off.is_some() || !config.access.header_to_env.is_empty() {
            return Ok(());
        }
        for id in self.servers.ids_where(|server| !server.config().is_remote()) {
            if modes::sessions_share(self.servers.config(id)?, config.output) {
                let hello = Hello::Composed(modes::shared_terms(self.servers.config(id)?));
                let link = self.open(cx, id, Role::Shared, None, Some(hello));
                self.stocks.get_or_default(id).shared.extend(link);
            } else if config.http.ready_path.is_some() {
                self.start_trial(cx, id, None).ok();
            }
            self.refill_spares(cx, id)?;
        }
        Ok(())
    }

    /// Starts the server only to see that it can, or what it offers on these `terms`.
    pub fn start_trial(&mut self, cx: &mut Context, server: ServerId, terms: Option<Terms>) -> Result<(), Fault> {
        let era = if cx.config.check { Era::Modern } else { Era::Legacy };
        let name = &self.servers.config(server)?.name;
        let terms = terms.or_else(|| Some(cx.pins.as_ref()?.terms_for(name, era)));
        let hello = Hello::Composed(terms.unwrap_or_else(|| Terms::plain(era, Version::NEWEST, Abilities::NONE)));
        let id = self.open(cx, server, Role::Trial, None, Some(hello))?;
        self.stocks.get_or_default(server).trial = Some(id);
        Ok(())
    }

    /// Starts a server that has no pins, for its first ones.
    pub fn start_pinning(&mut self, cx: &mut Context, server: ServerId) -> Result<(), Fault> {
        if self.stocks.get_or_default(server).trial.is_none() {
            self.start_trial(cx, server, None)?;
            self.links.get_mut(required(self.stocks.require(server)?.trial)?)?.lease.is_pinning = true;
        }
        Ok(())
    }

    /// Why the gateway should get no traffic now. Asking also tries again a server that could not start,
    /// because a replica that gets no requests would otherwise never find out that it can.
    pub fn probe_readiness(&mut self, cx: &mut Context) -> Option<&'static str> {
        if cx.is_draining {
            return Some("draining");
        }
        let mut reason = None;
        for id in self.servers.ids_where(|server| server.health() != Health::Working) {
            let server = self.servers.get(id).ok()?;
            let stock = self.stocks.get_or_default(id);
            let is_being_started = stock.trial.is_some() || (!stock.shared.is_empty() && !server.config().is_remote());
            match server.health() {
                Health::Failing { retry_at } => {
                    reason = Some("a server cannot start");
                    // Without memory for it, the next probe tries again.
                    if retry_at <= cx.now && !is_being_started {
                        self.start_trial(cx, id, None).ok();
                    }
                }
                Health::Untried if is_being_started && !cx.config.is_from_file => reason = Some("starting"),
                Health::Untried | Health::Working => {}
            }
        }
        reason
    }

    /// Gives a spare that fits its new role, if there is one.
    pub(super) fn take_spare(
        &mut self,
        cx: &mut Context,
        need: &Need,
        role: Role,
        hello: &Hello,
    ) -> Checked<Option<LinkId>> {
        let config = self.servers.config(need.server)?;
        let count = config.policy.spares;
        if count == SpareCount::NONE
            || need.caller.variables_at(config).is_some()
            || self.admission.has_used_quota(need.caller)
        {
            return Ok(None);
        }
        let stock = self.stocks.get_or_default(need.server);
        if count == SpareCount::Auto {
            let is_ready = |&link: &LinkId| self.links.find(link).is_some_and(|it| it.has_back() && !it.is_starting());
            stock.demand.note_call(cx.now, stock.spares.links().filter(is_ready).count());
        }
        let most = self.wanted_spares(need.server)?;
        let wanted = hello.terms().filter(|_| role == Role::Request);
        let [taken, stale] = self.stocks.require_mut(need.server)?.spares.take(most, wanted);
        stale.map_or(Ok(()), |stale| self.stop(cx, stale))?;
        self.schedule_spares(cx, need.server)?;
        if let Some(id) = taken {
            self.admission.hasten(id, Urgency::Call);
            self.links.get_mut(id)?.offer_hello(hello.clone());
        }
        Ok(taken)
    }

    fn wanted_spares(&self, server: ServerId) -> Checked<usize> {
        Ok(match self.servers.config(server)?.policy.spares {
            SpareCount::Fixed(count) => count,
            SpareCount::Auto => self.stocks.get(server).map_or(0, |stock| stock.demand.wanted()),
        })
    }

    fn lacks_spares(&self, server: ServerId) -> Checked<bool> {
        Ok(self.stocks.get(server).map_or(0, |stock| stock.spares.len()) < self.wanted_spares(server)?)
    }

    fn schedule_spares(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        if self.lacks_spares(server)? {
            self.servers.get_mut(server)?.schedule_spares(cx);
        }
        Ok(())
    }

    /// To the servers that have ever started, and to the one whose link has just gone.
    pub(super) fn offer_room_to_spares(&mut self, cx: &mut Context, own: Option<ServerId>) -> Checked {
        for server in self.servers.ids_where(|server| server.config().policy.spares != SpareCount::NONE) {
            if Some(server) == own || self.servers.get(server)?.has_ever_started() {
                self.schedule_spares(cx, server)?;
            }
        }
        Ok(())
    }

    pub fn review_spares(&mut self, cx: &mut Context, id: ServerId) -> Checked {
        if let Some(due) = self.stocks.get_or_default(id).demand.review(cx.now) {
            self.servers.get_mut(id)?.review_spares_at(cx, due);
        }
        let surplus: Vec<LinkId> = self.stocks.require(id)?.spares.links().skip(self.wanted_spares(id)?).collect();
        surplus.into_iter().try_for_each(|spare| self.stop(cx, spare))?;
        self.refill_spares(cx, id)
    }

    fn refill_spares(&mut self, cx: &mut Context, id: ServerId) -> Checked {
        let server = self.servers.get(id)?;
        let is_wanted = self.lacks_spares(id)? && !modes::sessions_share(server.config(), cx.config.output);
        let is_short = self.is_short_of_memory || self.admission.was_refused_within(cx.now, limits::SPARE_REVIEW);
        if !is_wanted || cx.is_draining || is_short || cx.config.check {
            return Ok(());
        }
        let spare = Applicant { server: id, is_remote: server.config().is_remote(), urgency: Urgency::Optional };
        // When there is no room, the next child to exit brings us back here.
        if !self.admission.has_room_for_spare(&cx.config.limits, spare, &self.occupants(cx.now)) {
            return Ok(());
        }
        if server.retry_at() <= cx.now {
            let terms = self.spare_terms(cx, id)?;
            if let Ok(link) = self.open(cx, id, Role::Spare, None, terms.clone().map(Hello::Composed)) {
                self.stocks.get_or_default(id).spares.add(link, terms);
            }
        }
        self.schedule_spares(cx, id)
    }

    /// The handshake that the next spare makes. One for a session or a caller makes none: it must get that client's own.
    fn spare_terms(&self, cx: &Context, server: ServerId) -> Checked<Option<Terms>> {
        if self.servers.gives_sessions(server) || !cx.config.output.serves(Output::Streamable) {
            return Ok(None);
        }
        let usual = Terms::plain(Era::Legacy, self.servers.config(server)?.policy.protocol_version, Abilities::NONE);
        Ok(self.stocks.get(server).and_then(|stock| stock.spares.last_wanted().cloned()).or(Some(usual)))
    }

    pub fn allow_spares(&mut self, cx: &mut Context) -> Checked {
        if std::mem::take(&mut self.is_short_of_memory) { self.offer_room_to_spares(cx, None) } else { Ok(()) }
    }
}
