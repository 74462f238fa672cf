//! Has servers' lists read for the catalog, and follows each survey to its end.

use super::catalog::{Chore, OfferKey, Provenance};
use super::parts::Merged;
use crate::base::bug::{Checked, required};
use crate::config::identity::short_digest;
use crate::config::model::Output;
use crate::hub::facts::{Findings, ToolUse, View};
use crate::hub::pool::{Survey, sessions_share, shared_terms};
use crate::hub::ports::{LinkId, OfferId, ServerId};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::listen::Lists;
use crate::mcp::lists::ListKind;
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;

impl Merged<'_> {
    pub(super) fn survey(&mut self, id: OfferId, link: LinkId, hello: Hello, kind: ListKind) -> Checked {
        let OfferKey { server, view, .. } = *self.catalog.get(id)?.key();
        let wanted = self.catalog.begin_survey(self.cx, id, link, hello, kind, self.pool.servers.config(server)?)?;
        self.pool.survey(self.cx, link, Survey::new(self.cx, id, view, wanted))
    }

    /// For a survey that no call waits for.
    fn survey_unasked(&mut self, id: OfferId, hello: Hello) -> Result<(), Fault> {
        let OfferKey { server, provenance, .. } = self.catalog.get(id)?.key().clone();
        let link = match provenance {
            Provenance::Running(link) => link,
            Provenance::Fresh { variables, .. } => {
                self.pool.open_for_survey(self.cx, server, variables, hello.clone(), None)?
            }
        };
        Ok(self.survey(id, link, hello, ListKind::Tools)?)
    }

    /// Reads the lists that the catalog lacks, so that the first client need not wait for them.
    pub fn list_ahead(&mut self) -> Result<(), Fault> {
        let config = self.cx.config.clone();
        let is_listening = config.output != Output::Stdio && !config.is_one_off();
        // A child is not started without the variables that every client would give it.
        if !config.is_from_file
            || !config.catalog.lists_at_start
            || !is_listening
            || config.access.always_gives_variables()
        {
            return Ok(());
        }
        let servers: Vec<ServerId> = self.pool.servers.entries().map(|(id, _)| id).collect();
        for server in servers {
            let entry = self.pool.servers.config(server)?;
            let mode = entry.policy.mode;
            // A legacy client's list can stand in for any other's.
            let view = View { era: Era::Legacy, hides_tasks: mode.shared || !(mode.stateful || mode.is_per_caller()) };
            let has_list = self.catalog.nearest(self.cx.now, server, &None, view, ListKind::Tools).is_some();
            let is_under_way =
                self.catalog.surveys(server, &None).next().is_some() || self.pool.is_running(server, &None);
            let needs_caller = entry.remote().is_some_and(|remote| remote.is_per_caller());
            if has_list || is_under_way || needs_caller || entry.policy.list_lifetime().is_zero() {
                continue;
            }
            // Its first pins are those for the ablest client, whose list must not stand in for a plainer one's.
            if self.cx.pins.as_ref().is_some_and(|pins| pins.of(&entry.name).is_none()) {
                self.pool.start_pinning(self.cx, server)?;
                continue;
            }
            let plain = Terms::plain(Era::Legacy, Version::NEWEST, Abilities::NONE);
            let hello = Hello::Composed(if sessions_share(entry, config.output) { shared_terms(entry) } else { plain });
            let provenance = Provenance::Fresh { handshake: short_digest(&hello.description()), variables: None };
            let offer = self.catalog.find_or_add(self.cx, &OfferKey { server, provenance, view })?;
            self.survey_unasked(offer.ok_or_else(Fault::out_of_memory)?, hello)?;
        }
        Ok(())
    }

    pub fn finish_survey(&mut self, id: LinkId, offer: OfferId, findings: Findings) -> Checked {
        let link = self.pool.links.get(id)?;
        let server = link.server();
        let is_for_all =
            self.catalog.has(offer) && self.catalog.get(offer)?.key().provenance != Provenance::Running(id);
        // A call has overtaken the survey, and what it has made of the lists is its caller's alone.
        if is_for_all && link.has_changed_lists() && link.usage() != ToolUse::Unused {
            return self.catalog.cancel_survey(self.cx, offer);
        }
        self.catalog.note_answer(server, link.variables())?;
        self.catalog.finish_survey(self.cx, offer, link.config(), findings)?;
        self.note_catalogued(server, offer)
    }

    /// Tells the pool what it needs to know of this offer.
    pub(super) fn note_catalogued(&mut self, id: ServerId, offer: OfferId) -> Checked {
        let server = self.pool.servers.get_mut(id)?;
        let Some(offer) = self.catalog.has(offer).then(|| self.catalog.get(offer)).transpose()? else { return Ok(()) };
        server.note_catalogued(offer.startup_changes());
        if let Some(tools) = offer.items(ListKind::Tools) {
            server.read_only_tools.learn(tools.array());
        }
        Ok(())
    }

    /// Some servers add a tool just after their handshake.
    pub(super) fn read_late_change(&mut self, id: LinkId, lists: Lists) -> Checked {
        let link = self.pool.links.get(id)?;
        let hello = required(link.hello())?.clone();
        for offer in self.catalog.note_late_change(self.cx, link.server(), id, lists)? {
            self.survey(offer, id, hello.clone(), ListKind::Tools)?;
        }
        Ok(())
    }

    /// `has_audience` says that some client would hear of a list change.
    pub fn handle_timeout(&mut self, id: OfferId, has_audience: bool) -> Checked {
        let OfferKey { server, provenance, .. } = self.catalog.get(id)?.key().clone();
        let config = self.pool.servers.config(server)?.clone();
        let variables = if let Provenance::Fresh { variables, .. } = &provenance { Some(variables) } else { None };
        // A child with a caller's variables counts against that caller, who is known only while a call waits.
        let may_have_quota = self.cx.config.access.has_callers_file() && variables.is_some_and(Option::is_some);
        let has_audience = has_audience && !self.cx.is_draining && !may_have_quota;
        match self.catalog.handle_timeout(self.cx, id, has_audience)? {
            Chore::Nothing => Ok(()),
            Chore::Retry(_) if variables.is_some_and(|variables| self.pool.is_running(server, variables)) => {
                self.catalog.hand_over(self.cx, id)
            }
            Chore::Retry(hello) => match self.survey_unasked(id, hello) {
                Ok(()) => Ok(()),
                Err(fault) => self.catalog.fail_survey(self.cx, id, &config, &fault.message),
            },
            Chore::GiveUp(link) => {
                let reason = match self.pool.is_queued(link) {
                    true => format!("it could not be started ({})", self.pool.reason_to_wait(self.cx, link)),
                    false => format!(
                        "it did not give them within {} s",
                        limits::longest_survey(config.policy.list_timeout).as_secs()
                    ),
                };
                self.catalog.fail_survey(self.cx, id, &config, &reason)?;
                self.pool.links.get_mut(link)?.give_up_survey(self.cx, id);
                self.pool.abandon_survey(self.cx, link)
            }
        }
    }
}
