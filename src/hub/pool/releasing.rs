//! When a link is no longer wanted, and the one way in which a link ends. `stopping` has the rules by which one
//! is stopped in time, and `evicting` stops one for room.

use super::links::Link;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::events::{Event, Loss, Orphan};
use crate::hub::facts::{Restart, Role, Subscriber};
use crate::hub::ports::{CallId, Caller, Command, LinkId, Revocation, ServerId, SessionId, Trial};
use crate::mcp::version::Era;

/// Whether a link that nothing holds is worth keeping for its caller's return.
fn is_worth_keeping(link: &Link) -> bool {
    if link.role() != Role::Caller {
        return link.is_idle() || link.is_ready();
    }
    // Under `--stateful`, a legacy server's client has been sent to get a session, and a child for that.
    let was_only_probed = link.config().policy.mode.is_per_session() && link.era() == Era::Legacy;
    link.has_served() || (link.has_back() && !was_only_probed)
}

impl LinkPool {
    pub fn release_call(&mut self, cx: &mut Context, id: LinkId, call: CallId, was_listening: bool) -> Checked {
        let link = self.links.get_mut(id)?;
        link.lease.calls -= 1;
        if was_listening {
            link.unsubscribe_from_all(cx, Subscriber::Listener(call));
        }
        self.review(cx, id, cx.now)
    }

    pub fn release_watcher(&mut self, cx: &mut Context, call: CallId) -> Checked {
        self.watched.remove(call).into_iter().flatten().try_for_each(|id| self.release_call(cx, id, call, true))
    }

    /// `last_active` is when the session last showed any life.
    pub fn release_session(&mut self, cx: &mut Context, session: SessionId, last_active: Time) -> Checked {
        self.restarts.forget_session(session);
        let links = self.by_session.remove(session).unwrap_or_default();
        links.into_iter().try_for_each(|id| self.leave(cx, id, session, last_active))
    }

    /// The session's caller has these rights from now on.
    pub fn release_forbidden(&mut self, cx: &mut Context, session: SessionId, caller: &Caller) -> Checked {
        for id in self.session_links(session).to_vec() {
            if !caller.may_use(&self.links.get(id)?.config().name) {
                self.by_session.require_mut(session)?.retain(|other| *other != id);
                self.leave(cx, id, session, cx.now)?;
            }
        }
        Ok(())
    }

    fn leave(&mut self, cx: &mut Context, id: LinkId, session: SessionId, last_active: Time) -> Checked {
        let link = self.links.get_mut(id)?;
        link.lease.sessions.remove(&session);
        link.unsubscribe_from_all(cx, Subscriber::Session(session));
        self.review(cx, id, last_active)
    }

    /// A call or a session has left the link.
    fn review(&mut self, cx: &mut Context, id: LinkId, last_active: Time) -> Checked {
        let link = self.links.get_mut(id)?;
        link.activity.last_held = link.activity.last_held.max(last_active);
        if link.lease.is_over() || (link.is_unused() && !is_worth_keeping(link)) {
            return self.stop(cx, id);
        }
        self.note_use(cx, id)
    }

    /// A link whose caller may still use its server goes on, and counts against that caller's new quota.
    pub fn revoke(&mut self, cx: &mut Context, revocation: &Revocation) -> Checked {
        for id in self.links.ids_where(|link| link.role() != Role::Retired) {
            let link = self.links.get(id)?;
            let of_variables =
                || Some(Caller { identity: link.variables().as_ref()?.owner().cloned(), variables: None });
            let tenant = link.lease.tenant.clone().filter(|_| link.role() != Role::Survey).or_else(of_variables);
            let Some(tenant) = tenant.filter(|tenant| tenant.identity.is_some()) else { continue };
            match revocation.renew(&tenant, true).filter(|caller| caller.may_use(&link.config().name)) {
                Some(caller) => self.admission.renew_quota(id, caller.quota()),
                None => self.stop(cx, id)?,
            }
        }
        Ok(())
    }

    pub fn start_draining(&mut self, cx: &mut Context) -> Checked {
        self.stop_where(cx, |link| {
            let is_unasked_survey = link.lease.purpose == Role::Survey || !link.is_being_surveyed();
            matches!(link.role(), Role::Spare | Role::Trial) || (link.role() == Role::Survey && is_unasked_survey)
        })
    }

    pub fn stop_server(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        let links = self.links.ids_where(|link| link.server() == server);
        links.into_iter().try_for_each(|id| self.stop_for(cx, id, Restart("because its configuration changed")))
    }

    /// Its links have been stopped, and stay until their backs have ended.
    pub fn remove_server(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        self.links.forget_server(server);
        self.stocks.remove(server);
        self.admission.sizes.forget_server(server);
        self.servers.remove(cx, server)
    }

    fn stop_where(&mut self, cx: &mut Context, is_meant: impl Fn(&Link) -> bool) -> Checked {
        self.links.ids_where(is_meant).into_iter().try_for_each(|id| self.stop(cx, id))
    }

    pub(super) fn stop(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        self.stop_as(cx, id, Loss::planned("The server is being stopped"))
    }

    /// For a link whose clients may call again.
    pub(super) fn stop_for(&mut self, cx: &mut Context, id: LinkId, restart: Restart) -> Checked {
        self.note_restart(cx, id, restart)?;
        self.stop(cx, id)
    }

    /// Its sessions have lost what they had there. With an `exit_code` they may have to end too.
    pub(super) fn stop_and_orphan(
        &mut self,
        cx: &mut Context,
        id: LinkId,
        loss: Loss,
        exit_code: Option<u8>,
    ) -> Checked {
        let link = self.links.get(id)?;
        let server = link.server();
        let sessions = link.sessions().clone();
        self.stop_as(cx, id, loss.clone())?;
        for session in sessions {
            cx.emit(Event::Orphaned(Orphan { session, server, fault: loss.fault.clone(), exit_code }));
        }
        Ok(())
    }

    /// From now on the link is chosen for nothing. Its record stays, and counts, until its back has ended.
    pub(super) fn stop_as(&mut self, cx: &mut Context, id: LinkId, loss: Loss) -> Checked {
        let link = self.links.get_mut(id)?;
        let role = std::mem::replace(&mut link.lease.role, Role::Retired);
        if role == Role::Retired {
            return Ok(());
        }
        for session in std::mem::take(&mut link.lease.sessions) {
            self.by_session.require_mut(session)?.retain(|other| *other != id);
        }
        if let Some(stock) = self.stocks.get_mut(link.server()) {
            stock.shared.retain(|other| *other != id);
            stock.surveys.retain(|other| *other != id);
            link.lease.tenant.as_ref().filter(|_| role == Role::Caller).and_then(|owner| stock.by_caller.remove(owner));
            stock.spares.remove(id);
            stock.trial.take_if(|trial| *trial == id);
        }
        self.admission.unqueue_link(id);
        self.stop_back(cx, id)?;
        self.report_loss(cx, id, loss)?;
        cx.emit(Event::LinkDone(id));
        Ok(())
    }

    pub(super) fn stop_back(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        if link.is_ready() && self.admission.sizes.wants_last_sample(cx.now, id) {
            cx.command(id, Command::Measure);
        }
        link.stop(cx);
        Ok(())
    }

    pub(super) fn report_loss(&mut self, cx: &mut Context, id: LinkId, loss: Loss) -> Checked {
        self.links.get_mut(id)?.forget_held_notices();
        cx.emit(Event::LinkFailed(id, loss));
        Ok(())
    }

    /// For a retired link without calls.
    pub fn remove_if_down(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        if link.has_back() {
            return Ok(());
        }
        let server = link.server();
        if let Some(mut outcome) = link.verdict.take().map(|verdict| *verdict) {
            let sizes = &self.admission.sizes;
            outcome.iter_mut().for_each(|passed| passed.bytes = sizes.needs(server));
            cx.emit(Event::Tried(Box::new(Trial { server: link.config().clone(), outcome })));
        }
        self.links.remove(cx, id)?;
        self.admission.forget_link(id);
        cx.needs_admission |= self.has_queued_links();
        self.offer_room_to_spares(cx, Some(server))
    }
}
