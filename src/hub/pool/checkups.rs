//! `--healthCheck server`: trials on behalf of a health endpoint, whose results serve for a while.

use super::records::{Checkup, LinkPool};
use super::servers::Health;
use crate::base::bug::Checked;
use crate::hub::context::Context;
use crate::hub::facts::Role;
use crate::hub::ports::{LinkId, ServerId};
use crate::limits::CHECKUP;
use crate::rpc::fault::Fault;

impl LinkPool {
    /// `None` while there is no result yet. Anyone may ask, so the fault names no server.
    pub fn check_health(&mut self, cx: &mut Context, endpoint: ServerId) -> Option<Result<(), Fault>> {
        let entries = self.servers.entries();
        let covered = entries.filter(|(id, config)| *id == endpoint || self.servers.includes(endpoint, &config.name));
        let servers: Vec<ServerId> = covered.map(|(id, _)| id).collect();
        let results: Vec<Result<bool, Fault>> = servers.into_iter().map(|id| self.check_server(cx, id)).collect();
        match results.into_iter().collect::<Result<Vec<bool>, Fault>>() {
            Ok(passed) => (!passed.contains(&false)).then_some(Ok(())),
            Err(fault) => Some(Err(fault)),
        }
    }

    /// A trial has made its handshake, which is all that readiness asks of it.
    pub(super) fn ping_or_stop(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        let stock = self.stocks.get_or_default(link.server());
        if !matches!(stock.checkup, Checkup::Running { .. }) {
            return self.stop(cx, id);
        }
        stock.owes_pong = true;
        link.set_timer(cx, cx.now + CHECKUP);
        link.ping(cx);
        Ok(())
    }

    pub(super) fn finish_checkup(&mut self, cx: &mut Context, id: LinkId, is_well: bool) -> Checked {
        if !is_well {
            return self.fail(cx, id, "its ping has failed");
        }
        let stock = self.stocks.get_or_default(self.links.get(id)?.server());
        stock.owes_pong = false;
        stock.checkup = Checkup::Done { until: cx.now + CHECKUP };
        self.stop(cx, id)
    }

    /// Returns whether it has passed yet.
    fn check_server(&mut self, cx: &mut Context, id: ServerId) -> Result<bool, Fault> {
        cx.check_not_draining()?;
        let stock = self.stocks.get_or_default(id);
        let is_on_trial = stock.trial.is_some_and(|trial| self.links.has_role(trial, Role::Trial));
        match stock.checkup {
            Checkup::Running { since } if is_on_trial && cx.now < since + CHECKUP => return Ok(false),
            Checkup::Running { .. } if is_on_trial => return Err(Fault::busy("A server does not answer")),
            Checkup::Running { .. } => stock.checkup = Checkup::Done { until: cx.now + CHECKUP },
            Checkup::Done { until } if cx.now < until => {}
            Checkup::Due | Checkup::Done { .. } => {
                if !is_on_trial {
                    stock.owes_pong = false;
                    self.start_trial(cx, id, None)?;
                }
                self.stocks.get_or_default(id).checkup = Checkup::Running { since: cx.now };
                return Ok(false);
            }
        }
        if self.stocks.get_or_default(id).owes_pong {
            return Err(Fault::busy("A server does not answer"));
        }
        let works = self.servers.get(id)?.health() == Health::Working;
        works.then_some(true).ok_or_else(|| Fault::busy("A server cannot start"))
    }
}
