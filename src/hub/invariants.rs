//! What must hold of the hub between any two steps, and faults to plant in it.

use super::Hub;
use super::call::CallState;
use super::link::{LinkState, Owner, Waiting};
use crate::limits::KIB;

impl Hub {
    pub fn check_invariants(&self) {
        for (id, call) in self.calls.iter() {
            if let Some(stream) = call.stream {
                let stream = self.streams.get(stream).expect("a call's stream exists");
                assert!(!stream.is_exchange() || stream.calls.contains(&id), "a stream knows its calls");
            }
            if let Some(session) = call.session {
                assert!(
                    self.sessions.get(session).is_some_and(|it| it.calls.contains(&id)),
                    "a session knows its calls"
                );
            }
            let Some(link) = call.link else { continue };
            let link = self.links.get(link).expect("a call's link exists");
            assert!(call.upstream.is_none_or(|upstream| link.call(upstream) == Some(id)), "a link knows what it owes");
            let is_waiting = link.waiting.iter().any(|it| matches!(it, Waiting::Call(other) if *other == id));
            assert_eq!(is_waiting, call.state == CallState::Held, "held calls, and no others, wait on their link");
        }
        for (id, link) in self.links.iter() {
            assert_eq!(link.call_count, self.calls.ids_where(|call| call.link == Some(id)).len());
            assert!(link.sent.iter().all(|&(_, call)| self.calls.get(call).is_some_and(|it| it.link == Some(id))));
            assert!(link.sessions.iter().all(|&it| self.sessions.get(it).is_some_and(|it| it.link == Some(id))));
            assert!(link.questions.iter().all(|&it| self.questions.get(it).is_some_and(|it| it.link == id)));
            assert!(link.owner != Owner::Request || link.call_count > 0, "a one-request child has its request");
            assert_eq!(matches!(link.state, LinkState::Queued), self.queued_links.contains(&id));
        }
        for (id, session) in self.sessions.iter() {
            let is_attached =
                |stream: &super::stream::Stream| stream.session == Some(id) && stream.own_conn().is_some();
            assert_eq!(session.attached as usize, self.streams.ids_where(is_attached).len());
            assert!(session.link.is_none_or(|link| self.links.get(link).is_some_and(|it| it.sessions.contains(&id))));
        }
        assert!(self.streams.iter().all(|(_, stream)| stream.session.is_none_or(|it| self.sessions.get(it).is_some())));
        assert!(self.links.ids_where(|link| link.has_back()).len() <= self.config.limits.children);
        assert!(self.sessions_by_secret.len() <= self.config.limits.sessions);
        assert_eq!(self.sessions_by_secret.len() + self.queued_sessions.len(), self.sessions.len());
        assert_eq!(self.questions_by_secret.len(), self.questions.len());
        assert_eq!(
            self.parked_by_secret.len(),
            self.calls.ids_where(|it| matches!(it.state, CallState::Parked(_))).len()
        );
        assert!(self.actions.is_empty(), "every action has been carried out");
    }

    /// What the records are charged, and the most that the handshakes and subscriptions of a scenario add.
    pub fn record_bytes(&self) -> (usize, usize) {
        let sessions = self.sessions.iter().map(|(_, it)| it.charge.bytes());
        let streams = self.streams.iter().map(|(_, it)| it.charge.bytes());
        let calls = self.calls.iter().map(|(_, it)| it.charge.bytes());
        let links = self.links.iter().map(|(_, it)| it.charge.bytes());
        let questions = self.questions.iter().map(|(_, it)| it.charge.bytes());
        let charged = sessions.chain(streams).chain(calls).chain(links).chain(questions).sum();
        (charged, (self.servers.len() + self.sessions.len() + self.links.len()) * KIB)
    }

    /// Everything but what a server keeps running without a client.
    pub fn client_records(&self) -> usize {
        let links = self.links.ids_where(|link| !matches!(link.owner, Owner::Shared | Owner::Spare | Owner::Nobody));
        self.sessions.len()
            + self.streams.len()
            + self.calls.len()
            + self.questions.len()
            + links.len()
            + self.replay_bytes
    }

    pub fn remaining_records(&self) -> usize {
        self.client_records() + self.links.len() + self.servers.len() + self.timers.len()
    }

    /// Never refunds one call's record. Returns whether there was one.
    pub fn plant_leak(&mut self) -> bool {
        let call = self.calls.ids_where(|_| true).first().and_then(|&id| self.calls.get_mut(id));
        let nothing = self.budget.nothing(crate::base::budget::Pool::Record);
        call.map(|call| std::mem::forget(std::mem::replace(&mut call.charge, nothing))).is_some()
    }

    /// Swaps the callers of two requests that one server owes, in a way that no invariant can see.
    pub fn plant_misrouting(&mut self) -> bool {
        let busy = self.links.ids_where(|link| link.sent.len() >= 2);
        let Some(link) = busy.first().and_then(|&id| self.links.get_mut(id)) else { return false };
        (link.sent[0].1, link.sent[1].1) = (link.sent[1].1, link.sent[0].1);
        for &(upstream, call) in &link.sent {
            self.calls.get_mut(call).unwrap().upstream = Some(upstream);
        }
        true
    }
}
