//! What this part owns, and what it is lent for one step.

use crate::hub::calls::Calls;
use crate::hub::clients::Clients;
use crate::hub::context::Context;
use crate::hub::pool::LinkPool;
use crate::hub::ports::SessionId;
use crate::limits;
use crate::mcp::names::Secret;
use std::collections::{BTreeSet, VecDeque};

#[derive(Default)]
pub(super) struct Revivals {
    /// Made when first needed. An unknown id that has it is one that this process has ended.
    pub boot: Option<u32>,
    /// The sessions of other processes that have ended here, the newest first.
    pub ended: VecDeque<Secret>,
}

impl Revivals {
    pub fn note_end(&mut self, key: Secret) {
        self.ended.truncate(limits::ENDED_REVIVALS - 1);
        self.ended.push_front(key);
    }
}

#[derive(Default)]
pub struct Places {
    /// Ids sort by age, so it is first come, first served.
    pub(super) queue: BTreeSet<SessionId>,
    pub(super) evicted: u64,
    pub(super) revivals: Revivals,
}

impl Places {
    pub fn first_in_queue(&self) -> Option<SessionId> {
        self.queue.first().copied()
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }
}

pub struct Sessions<'a> {
    pub cx: &'a mut Context,
    pub clients: &'a mut Clients,
    pub calls: &'a Calls,
    pub pool: &'a mut LinkPool,
    pub places: &'a mut Places,
}
