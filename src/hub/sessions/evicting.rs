//! Which clients could be spared, and ending them to make room.

use super::parts::Sessions;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::hub::calls::Calls;
use crate::hub::clients::{Clients, Session};
use crate::hub::facts::Role;
use crate::hub::pool::{Candidate, Cost, LinkPool};
use crate::hub::ports::{CallId, SessionId};
use crate::limits::{self, Share};
use crate::rpc::fault::Fault;

fn is_waited_on(session: &Session, clients: &Clients, calls: &Calls) -> Checked<bool> {
    for &call in session.calls() {
        let call = calls.get(call)?;
        if !call.is_listening() && call.stream().is_none_or(|stream| clients.is_attached(stream)) {
            return Ok(true);
        }
    }
    Ok(session.has_connection() && session.is_being_asked())
}

/// The official SDKs do not start a lost session again, so one that holds a stream open is spared longest.
fn is_due(now: Time, last_call: Time, has_stream: bool) -> bool {
    last_call + if has_stream { limits::EVICT_STREAMING } else { limits::EVICT_UNATTACHED } <= now
}

/// The sessions on which no client waits, each after its rank.
pub(super) fn spare_sessions(now: Time, clients: &Clients, calls: &Calls) -> Checked<Vec<(bool, Time, SessionId)>> {
    let mut candidates = Vec::new();
    for (id, session) in clients.sessions().filter(|(_, it)| it.is_open() && !it.is_stdio()) {
        if is_due(now, session.last_call(), session.has_connection()) && !is_waited_on(session, clients, calls)? {
            candidates.push((session.has_connection(), session.last_call(), id));
        }
    }
    Ok(candidates)
}

/// A modern client that only listens to a child of its own is like a legacy one that only holds a stream open.
pub fn spare_listeners(now: Time, calls: &Calls, pool: &LinkPool) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for (id, call) in calls.iter().filter(|(_, call)| call.is_listening() && is_due(now, call.started(), true)) {
        for link in call.link().into_iter().chain(pool.watched(id).iter().copied()) {
            if pool.links.find(link).is_some_and(|link| link.role() == Role::Request && link.has_back()) {
                candidates.push(Candidate {
                    link,
                    cost: Cost::Listener(id),
                    last_use: call.started(),
                    is_stalled: false,
                });
            }
        }
    }
    candidates
}

impl Sessions<'_> {
    pub fn evict_listener(&mut self, call: CallId) -> Checked {
        self.places.evicted += 1;
        self.calls.get(call)?.finish_listen(self.cx);
        Ok(())
    }

    pub(super) fn is_at_limit(&self) -> bool {
        let most = self.cx.config.limits.sessions.min(self.cx.budget.share(Share::LASTING) / limits::SESSION_BYTES);
        self.clients.open_count() >= most
    }

    /// Evicts for a session that is known to be used. No more memory is taken than the newcomer holds, since the
    /// rest of a shortage is not its doing. Returns whether it has a place.
    pub(super) fn evict_for(&mut self, newcomer: SessionId) -> Checked<bool> {
        let shortage = self.cx.budget.used(Pool::Record).saturating_sub(self.cx.budget.share(Share::LASTING));
        let mut owed_bytes = self.clients.session(newcomer)?.held_bytes().min(shortage);
        while self.is_at_limit() || owed_bytes > 0 {
            let Some((.., session)) = spare_sessions(self.cx.now, self.clients, self.calls)?.into_iter().min() else {
                break;
            };
            owed_bytes = owed_bytes.saturating_sub(self.clients.session(session)?.held_bytes());
            self.places.evicted += 1;
            log::info!("Evicting an idle session to make room");
            self.close(session, &Fault::failed("The session was evicted to make room for another"))?;
        }
        Ok(!self.is_at_limit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::context::testing::SECOND;

    #[test]
    fn a_session_is_safe_for_5_seconds_or_with_a_stream_for_5_minutes() {
        for (has_stream, grace) in [(false, 5 * SECOND), (true, 300 * SECOND)] {
            assert_eq!([grace - SECOND, grace].map(|now| is_due(now, Time::ZERO, has_stream)), [false, true]);
        }
    }
}
