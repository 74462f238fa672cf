//! Ending a link, or only its back, while calls may be on it.

use super::Hub;
use crate::base::bug::Checked;
use crate::hub::calls::Call;
use crate::hub::facts::{Outcome, Role};
use crate::hub::ports::{Action, LinkId, SessionId};
use crate::rpc::fault::Fault;

pub(super) fn process_failed(cause: &str) -> Fault {
    Fault::failed(format!("MCP server process failed: {cause}"))
}

impl Hub {
    /// A modern client's subscription to a legacy server is the gateway's own, and outlives a restart.
    pub(super) fn fail_calls_of(&mut self, id: LinkId, fault: &Fault, outcome: Outcome) -> Checked {
        self.links.get_mut(id)?.forget_held_notices();
        self.withdraw_questions(id)?;
        if self.leases.call_count(id)? == 0 {
            return Ok(());
        }
        let is_final = self.leases.has_role(id, Role::Retired);
        let survives = |call: &Call| !is_final && call.is_listening() && call.upstream().is_none();
        for call in self.calls.ids_where(|call| call.link() == Some(id) && !survives(call)) {
            self.fail_call_as(call, fault, outcome)?;
        }
        Ok(())
    }

    pub(super) fn stop_link_as(&mut self, id: LinkId, fault: &Fault, outcome: Outcome) -> Checked {
        if self.leases.role(id)? == Role::Retired {
            return Ok(());
        }
        self.retire_link(id)?;
        self.fail_calls_of(id, fault, outcome)?;
        self.remove_link_if_down(id)
    }

    pub(super) fn stop_link(&mut self, id: LinkId) -> Checked {
        self.stop_link_as(id, &Fault::failed("The server is being stopped"), Outcome::Failed)
    }

    /// Fails what waits for a back that is of no use. A shared child is replaced, and a remote is tried again.
    pub(super) fn abandon_back(&mut self, id: LinkId, fault: &Fault, outcome: Outcome) -> Checked {
        let link = self.links.get_mut(id)?;
        match self.leases.role(id)? {
            Role::Shared | Role::Session(_) if link.config().is_remote() => link.forget_conversation(&mut self.cx)?,
            Role::Shared => self.stop_back(id)?,
            Role::Session(_) | Role::Request | Role::Spare | Role::Trial | Role::Retired => {
                self.fail_check(id, &fault.message)?;
                return self.stop_link_as(id, fault, outcome);
            }
        }
        self.fail_calls_of(id, fault, outcome)
    }

    /// A session has lost its child, and the state that it had there.
    pub(super) fn end_orphaned_session(&mut self, id: SessionId, fault: &Fault, exit_code: u8) -> Checked {
        if self.clients.live_session(id).is_some_and(|session| session.is_stdio()) {
            self.cx.act(Action::Exit(exit_code));
        }
        self.close_session(id, fault)
    }
}
