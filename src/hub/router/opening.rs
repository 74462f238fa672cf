//! Making a link, and the links that no client asks for: spares, trials and `--check`.

use super::Hub;
use crate::base::bug::Checked;
use crate::hub::admission::Applicant;
use crate::hub::facts::Role;
use crate::hub::policy;
use crate::hub::ports::{Action, LinkId, ServerId, Variables};
use crate::hub::servers::Server;
use crate::limits::MIB;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;

impl Hub {
    pub(super) fn open_link(
        &mut self,
        server: ServerId,
        role: Role,
        variables: Variables,
        hello: Option<Hello>,
    ) -> Result<LinkId, Fault> {
        let (config, terms) =
            (self.servers.get(server)?.config().clone(), hello.as_ref().and_then(Hello::terms).cloned());
        let id = self.links.add(&self.cx, server, config, variables.clone(), hello)?;
        if let Some(quota) = variables.as_ref().and_then(|own| own.quota()) {
            self.admission.set_quota(id, quota);
        }
        self.leases.add(id, server, role, variables, terms.as_ref());
        self.queue_link(id)?;
        Ok(id)
    }

    pub(super) fn queue_link(&mut self, id: LinkId) -> Checked {
        self.admission.queue_link(id, self.applicant(id)?);
        self.needs_admission = true;
        Ok(())
    }

    pub(super) fn open_shared_link(&mut self, server: ServerId, variables: Variables) -> Result<LinkId, Fault> {
        let hello = Hello::Composed(policy::shared_terms(self.servers.get(server)?.config()));
        self.open_link(server, Role::Shared, variables, Some(hello))
    }

    /// Starts the server only to see that it can. Without memory for that, the next probe tries again.
    pub(super) fn start_trial(&mut self, server: ServerId) {
        let era = if self.config.check { Era::Modern } else { Era::Legacy };
        let hello = Hello::Composed(Terms::plain(era, Version::NEWEST, Abilities::NONE));
        self.open_link(server, Role::Trial, None, Some(hello)).ok();
    }

    pub(super) fn schedule_spares(&mut self, id: ServerId) -> Checked {
        let server = self.servers.get_mut(id)?;
        if self.leases.spare_count(id) < self.leases.wanted_spares(id, server.config()) {
            server.schedule_spares(&mut self.cx);
        }
        Ok(())
    }

    pub(super) fn refill_spares(&mut self, id: ServerId) -> Checked {
        let server = self.servers.get(id)?;
        let (config, output) = (server.config(), self.config.output);
        let is_wanted = self.leases.spare_count(id) < self.leases.wanted_spares(id, config)
            && !policy::sessions_share(config, output);
        if !is_wanted || self.is_draining || self.is_short_of_memory || self.config.check {
            return Ok(());
        }
        let spare = Applicant { server: id, is_remote: config.is_remote(), is_optional: true, is_survey: false };
        // When there is no room, the next child to exit brings us back here.
        if !self.admission.has_room_for_spare(&self.config.limits, spare, &self.occupants()) {
            return Ok(());
        }
        if server.retry_at() <= self.now {
            let hello = self.leases.spare_terms(id, config, output).map(Hello::Composed);
            self.open_link(id, Role::Spare, None, hello).ok();
        }
        self.schedule_spares(id)
    }

    /// Servers are checked one at a time, so that each one's figures are its own.
    pub(super) fn check_next(&mut self) -> Checked {
        if self.links.len() > 0 || self.is_draining {
            return Ok(());
        }
        for id in self.servers.ids_where(|_| true) {
            let Some(mut line) = self.servers.get_mut(id)?.take_passed_check() else { continue };
            let (sizes, limits) = (self.admission.sizes(), &self.config.limits);
            if let (Some(bytes), Some(expected)) = (sizes.seen(id), sizes.expected(id)) {
                let fitting = (limits.child_memory / expected.max(1)).clamp(1, limits.children as u64);
                line += &format!(", memory {:.1} MiB, {fitting} fit the limits", bytes as f64 / MIB as f64);
            }
            self.cx.act(Action::Report(line));
        }
        match self.servers.ids_where(Server::awaits_check).first() {
            Some(&id) => self.start_trial(id),
            None => self.cx.act(Action::Exit(u8::from(self.counters.failed_checks > 0))),
        }
        Ok(())
    }

    pub(super) fn fail_check(&mut self, id: LinkId, reason: &str) -> Checked {
        if self.config.check && self.leases.has_role(id, Role::Trial) {
            let line = self.servers.get_mut(self.links.get(id)?.server())?.fail_check(reason);
            self.cx.act(Action::Report(line));
            self.counters.failed_checks += 1;
        }
        Ok(())
    }
}
