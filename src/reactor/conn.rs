//! A client's connection: its buffers, its front, and when it takes input.

use super::duplex::Duplex;
use super::os::Handle;
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::inbox::Inbox;
use crate::base::timers::Timer;
use crate::base::{Time, earliest};
use crate::front::{Appetite, Front};
use crate::hub::ports::LinkId;
use crate::limits;
use smallvec::SmallVec;

pub(super) struct Conn {
    pub duplex: Duplex,
    pub front: Front,
    /// What came behind a request that has yet to be answered.
    pub pipelined: Option<Box<Inbox>>,
    pub paused_links: SmallVec<[LinkId; 1]>,
    /// Since when a shared child has been ahead of it.
    pub behind_shared_since: Option<Time>,
    pub idle_since: Time,
    /// Closing with unread input would reset a client that is still sending, and it would lose the response.
    pub linger_until: Option<Time>,
    pub timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

impl Conn {
    /// With its timer, its place in the queues, and a WebSocket's state.
    pub const BYTES: usize = size_of::<Self>() + 256;

    pub fn new(budget: &Budget, input: Handle, output: Handle, front: Front) -> Self {
        let mut charge = budget.nothing(Pool::Record);
        charge.set(Self::BYTES);
        Self {
            duplex: Duplex::new(budget, Pool::Request, Some(input), Some(output)),
            front,
            pipelined: None,
            paused_links: SmallVec::new(),
            behind_shared_since: None,
            idle_since: Time::ZERO,
            linger_until: None,
            timer: Timer::default(),
            charge,
        }
    }

    pub fn is_idle(&self) -> bool {
        let has_input = self.duplex.is_readable || self.pipelined.is_some();
        (self.front.appetite() == Appetite::Idle && !self.duplex.has_output() && !has_input)
            || self.linger_until.is_some()
    }

    pub fn is_stdio(&self) -> bool {
        matches!(self.front, Front::Stdio(_) | Front::Command(_) | Front::Check(_) | Front::Repin(_))
    }

    /// Whether its front takes input now. A client that does not read its replies is not read either.
    pub fn has_appetite(&self, budget: &Budget) -> bool {
        let backlog = self.duplex.outbox.len();
        let is_behind = |limit: usize| backlog > limit || (backlog > 0 && budget.is_tight(Pool::Reply));
        match self.front.appetite() {
            Appetite::Idle | Appetite::Head | Appetite::Reading(_) => !is_behind(limits::BACKLOG_BYTES),
            Appetite::Always => !is_behind(budget.slack(Pool::Reply) / 4),
            Appetite::Responding | Appetite::Reporting | Appetite::Closing => false,
        }
    }

    pub fn allowance(&self, budget: &Budget) -> usize {
        let announced = if let Appetite::Reading(announced) = self.front.appetite() { announced } else { 0 };
        if budget.is_overdrawn(Pool::Reply) { 0 } else { self.duplex.inbox.allowance(announced) }
    }

    /// Whether it may be read although nothing of it could be kept. Most requests come whole in one read, and
    /// they must not wait behind those that do not.
    pub fn may_try_anyway(&self, budget: &Budget) -> bool {
        let is_small = match self.front.appetite() {
            Appetite::Idle => true,
            Appetite::Reading(announced) => (1..limits::HEAD_BYTES as u64).contains(&announced),
            Appetite::Head | Appetite::Always | Appetite::Responding | Appetite::Reporting | Appetite::Closing => false,
        };
        is_small
            && self.duplex.inbox.is_empty()
            && !budget.is_overdrawn(Pool::Request)
            && !budget.is_overdrawn(Pool::Reply)
    }

    pub fn deadline(&self) -> Option<Time> {
        // Whoever started the gateway may read its stdout as slowly as it likes.
        let write = self.duplex.blocked_since.filter(|_| !self.is_stdio()).map(|since| since + limits::WRITE_TIMEOUT);
        // The wait for memory has a deadline of its own.
        let front = self.front.deadline().filter(|_| self.duplex.starved_since.is_none());
        earliest(earliest(front, write), self.linger_until)
    }
}
