//! What a link is for, and who holds it.

use crate::hub::facts::Role;
use crate::hub::ports::{Caller, SessionId};
use std::collections::BTreeSet;

pub struct Lease {
    pub role: Role,
    /// The role that it has or had. A survey has that of the link that its client's call would get.
    pub purpose: Role,
    /// Also once it has been retired, but not once a call has taken it over.
    pub is_survey: bool,
    /// It is a trial that reads the first pins. Other links wait for it, and are then held against those.
    pub is_pinning: bool,
    /// The caller that it was started for, if it is not for all.
    pub tenant: Option<Caller>,
    pub sessions: BTreeSet<SessionId>,
    /// Every call that is bound to the link, in whatever state.
    pub calls: usize,
    /// Of a shared child, in a row.
    pub failed_starts: u32,
    /// It asked a question while it had no client, and would serve one wrongly without the answer.
    pub was_left_unanswered: bool,
}

impl Lease {
    pub(super) fn new(role: Role) -> Self {
        Self {
            role,
            purpose: role,
            is_survey: role == Role::Survey,
            is_pinning: false,
            tenant: None,
            sessions: BTreeSet::new(),
            calls: 0,
            failed_starts: 0,
            was_left_unanswered: false,
        }
    }

    pub fn assign(&mut self, role: Role, caller: &Caller) {
        self.role = role;
        self.is_survey = false;
        self.intend(role, caller);
    }

    pub fn intend(&mut self, purpose: Role, caller: &Caller) {
        self.purpose = purpose;
        self.tenant = (purpose != Role::Shared).then(|| caller.clone());
    }

    pub fn is_held(&self) -> bool {
        self.calls > 0 || !self.sessions.is_empty()
    }

    /// Whether it was for one request or one session, which has left.
    pub fn is_over(&self) -> bool {
        match self.role {
            Role::Request => self.calls == 0,
            Role::Session(_) => self.sessions.is_empty(),
            Role::Caller | Role::Shared | Role::Spare | Role::Trial | Role::Survey | Role::Retired => false,
        }
    }
}
