//! A session's recent events, for a client that resumes a broken stream or has not opened one yet.

use crate::base::Time;
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::message::Message;
use crate::limits::{KIB, REPLAY_AGE, REPLAY_BYTES, REPLAY_EVENTS};
use crate::mcp::names::EventId;
use crate::rpc::fault::Fault;
use compact_str::CompactString;
use std::collections::VecDeque;

pub(super) struct Event {
    pub id: EventId,
    pub message: Message,
    /// The id of the request that this answers.
    pub answers: Option<CompactString>,
    /// When it was handed to a connection, which does not prove that it arrived.
    pub sent_at: Option<Time>,
}

impl Event {
    fn bytes(&self) -> usize {
        self.message.held_bytes() + size_of::<Self>()
    }

    fn can_wait(&self) -> bool {
        self.sent_at.is_some() || self.answers.is_none()
    }
}

/// Methods that change the size also change `total`, the sum over all sessions.
pub(super) struct Replay {
    pub events: VecDeque<Event>,
    /// Numbers both streams and events.
    pub counter: u64,
    /// The latest reply that is no longer here.
    pub forgotten: u64,
    bytes: usize,
    budget: Budget,
    charge: Charge,
}

impl Replay {
    pub fn new(budget: &Budget) -> Self {
        Self {
            events: VecDeque::new(),
            counter: 0,
            forgotten: 0,
            bytes: 0,
            budget: budget.clone(),
            charge: budget.nothing(Pool::Reply),
        }
    }

    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn push(&mut self, event: Event, total: &mut usize) {
        // The newest event stays whatever its size, and the others make room for it.
        let is_crowded = *total > self.budget.slack(Pool::Reply) / 2;
        let (mut spent, allowed) = (0, if is_crowded { 2 } else { 0 });
        while self.events.len() >= REPLAY_EVENTS || self.bytes > REPLAY_BYTES || spent < allowed {
            let sent = self.events.iter().position(|event| event.sent_at.is_some());
            let is_full = self.events.len() >= REPLAY_EVENTS;
            let unsent =
                || self.events.iter().position(Event::can_wait).filter(|_| is_full || self.bytes > REPLAY_BYTES);
            let Some(index) = sent.or_else(unsent).or(is_full.then_some(0)) else { break };
            let was_large = self.events[index].message.held_bytes() > KIB;
            self.discard(index, total);
            spent += 1;
            if was_large && self.events.len() < REPLAY_EVENTS && self.bytes <= REPLAY_BYTES {
                break;
            }
        }
        self.resize(self.bytes + event.bytes(), total);
        if self.events.len() == self.events.capacity() {
            self.events.reserve_exact(self.events.len().max(1));
        }
        self.events.push_back(event);
        self.charge.set(self.events.capacity() * size_of::<Event>());
    }

    fn resize(&mut self, bytes: usize, total: &mut usize) {
        *total = *total - self.bytes + bytes;
        self.bytes = bytes;
    }

    /// A large reply leaves an error in its place, so that a client that resumes is told and does not wait.
    fn discard(&mut self, index: usize, total: &mut usize) {
        let event = &mut self.events[index];
        let mut bytes = self.bytes - event.bytes();
        match &event.answers {
            Some(id) if event.message.held_bytes() > KIB + 2 * id.len() => {
                let fault = Fault::failed("The reply was too large to keep until the stream was resumed (--maxMemory)");
                event.message = fault.response(Some(id), &self.budget, Pool::Reply);
                bytes += event.bytes();
            }
            answers => {
                self.forgotten = self.forgotten.max(answers.as_ref().map_or(0, |_| event.id.sequence));
                self.events.remove(index);
            }
        }
        self.resize(bytes, total);
    }

    fn discard_where(&mut self, total: &mut usize, is_unwanted: impl Fn(&Event) -> bool) {
        for index in (0..self.events.len()).rev() {
            if is_unwanted(&self.events[index]) {
                self.discard(index, total);
            }
        }
        self.events.shrink_to_fit();
        self.charge.set(self.events.capacity() * size_of::<Event>());
    }

    /// Forgets what was sent long ago. Returns when to do so again.
    pub fn expire(&mut self, now: Time, total: &mut usize) -> Option<Time> {
        self.discard_where(total, |event| event.sent_at.is_some_and(|sent| sent + REPLAY_AGE <= now));
        self.events.iter().any(|event| event.sent_at.is_some()).then_some(now + REPLAY_AGE)
    }

    /// Gives memory back: what was sent, and under `force` all but small replies that were not.
    pub fn shed(&mut self, force: bool, total: &mut usize) {
        self.discard_where(total, |event| {
            event.sent_at.is_some() || (force && (event.can_wait() || event.message.held_bytes() > KIB))
        });
    }

    pub fn clear(&mut self, total: &mut usize) {
        self.resize(0, total);
    }
}
