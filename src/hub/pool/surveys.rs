//! The links that are started only to read a server's lists. One stays a moment, and a first call takes it over.

use super::admission::SurveyState;
use super::links::Link;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::facts::{Need, Role, Urgency};
use crate::hub::ports::{Caller, LinkId, ServerId, Variables};
use crate::limits;
use crate::mcp::handshake::Hello;
use crate::rpc::fault::Fault;

impl LinkPool {
    /// `None` is a link that is not there for lists, and is not being asked for them.
    pub(super) fn survey_state(&self, now: Time, id: LinkId, link: &Link) -> Option<SurveyState> {
        if !link.is_being_surveyed() {
            return (link.role() == Role::Survey).then_some(SurveyState::Done);
        }
        let asked = link.started()?.max(link.activity.surveyed_at);
        let last_progress = self.sizes().grown_at(id).map_or(asked, |grown_at| grown_at.max(asked));
        let is_stalled = now >= (last_progress + limits::SURVEY_STALL).min(asked + limits::SLOW_START);
        Some(if is_stalled { SurveyState::Stalled } else { SurveyState::Reading })
    }

    /// A survey's link that has had this very handshake, for this caller or for none.
    pub fn survey_link(
        &self,
        server: ServerId,
        variables: &Variables,
        caller: Option<&Caller>,
        hello: &Hello,
    ) -> Option<LinkId> {
        let fits = |link: &Link| {
            link.variables() == variables
                && link.lease.tenant.as_ref().is_none_or(|tenant| Some(tenant) == caller)
                && link.hello().is_some_and(|own| own.description() == hello.description())
        };
        self.stocks.get(server)?.surveys.iter().copied().find(|&id| self.links.find(id).is_some_and(fits))
    }

    /// `need` is that of the call that wants the lists, if one does.
    pub fn open_for_survey(
        &mut self,
        cx: &mut Context,
        server: ServerId,
        variables: Variables,
        hello: Hello,
        need: Option<&Need>,
    ) -> Result<LinkId, Fault> {
        if let Some(id) = self.survey_link(server, &variables, need.map(|need| need.caller), &hello) {
            return Ok(id);
        }
        if need.is_some() {
            self.drop_unstarted_surveys(cx, server, &variables)?;
        }
        let is_private = variables.is_some();
        let id = self.open(cx, server, Role::Survey, variables, Some(hello))?;
        self.stocks.get_or_default(server).surveys.push(id);
        if let Some(need) = need {
            let purpose = self.role_for(cx, need)?;
            self.links.get_mut(id)?.lease.intend(purpose, need.caller);
            // A child without a caller's variables lists for everyone, and counts for nobody.
            if let Some(quota) = need.caller.quota().filter(|_| is_private) {
                self.admission.set_quota(id, quota);
            }
        }
        Ok(id)
    }

    /// A client's own handshake tells more than the one that the gateway would have made.
    fn drop_unstarted_surveys(&mut self, cx: &mut Context, server: ServerId, variables: &Variables) -> Checked {
        let is_needless =
            |link: &Link| link.lease.purpose == Role::Survey && !link.has_back() && link.variables() == variables;
        let mut surveys = self.stocks.get(server).map(|stock| stock.surveys.clone()).unwrap_or_default();
        surveys.retain(|&id| self.links.find(id).is_some_and(is_needless));
        surveys.into_iter().try_for_each(|id| self.stop(cx, id))
    }

    /// A client waits for the lists that this link is to give.
    pub fn hasten_survey(&mut self, id: LinkId, urgency: Urgency) -> Checked {
        if urgency == Urgency::Call || !self.servers.get(self.links.get(id)?.server())?.has_yielded {
            self.admission.hasten(id, urgency);
        }
        Ok(())
    }

    /// The survey's link that can serve this need as if it had been started for it.
    pub(super) fn take_survey_link(
        &mut self,
        cx: &mut Context,
        need: &Need,
        role: Role,
        hello: &Hello,
    ) -> Checked<Option<LinkId>> {
        let variables = need.caller.variables_at(self.servers.config(need.server)?);
        let Some(id) = self.survey_link(need.server, &variables, Some(need.caller), hello) else {
            return Ok(None);
        };
        let link = self.links.get_mut(id)?;
        let would_end_early = role == Role::Request && link.is_being_surveyed();
        let must_hear_client = need.is_initialize && role.is_session();
        let is_at_quota = self.admission.has_used_quota(need.caller);
        let would_pass_quota = is_at_quota && link.has_back() && !self.admission.has_quota(id);
        if link.lease.was_left_unanswered || would_end_early || must_hear_client || would_pass_quota {
            return Ok(None);
        }
        link.activity.last_use = cx.now;
        self.stocks.require_mut(need.server)?.surveys.retain(|other| *other != id);
        self.admission.hasten(id, Urgency::Call);
        Ok(Some(id))
    }

    /// A survey on this link has found what there is.
    pub(super) fn finish_survey(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        self.servers.get_mut(link.server())?.has_yielded = false;
        if link.role() != Role::Survey || link.is_being_surveyed() {
            return Ok(());
        }
        if cx.is_draining || link.list_changes() >= limits::LATE_CHANGES {
            return self.stop(cx, id);
        }
        self.note_use(cx, id)?;
        cx.needs_admission |= self.has_queued_links();
        Ok(())
    }

    /// The catalog no longer waits for a survey on this link.
    pub fn abandon_survey(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get(id)?;
        if link.role() == Role::Survey && !link.is_being_surveyed() { self.stop(cx, id) } else { Ok(()) }
    }

    /// What they would say next is for an account that the gateway no longer has.
    pub fn stop_finished_surveys(&mut self, cx: &mut Context, server: ServerId) -> Checked {
        let surveys = self.stocks.get(server).map(|stock| stock.surveys.clone()).unwrap_or_default();
        surveys.into_iter().try_for_each(|id| self.abandon_survey(cx, id))
    }

    /// Whether some client has a server of this kind running, which could be asked for its lists.
    pub fn is_running(&self, server: ServerId, variables: &Variables) -> bool {
        let is_meant = |link: &Link| link.server() == server && link.variables() == variables;
        self.links.iter().any(|(_, link)| is_meant(link) && link.role().is_lasting() && link.is_ready())
    }
}
