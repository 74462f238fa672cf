//! The ids under which a server owes replies. They are always the link's own, because real clients reuse an id on
//! calls that overlap.

use crate::base::budget::{Budget, Charge};
use crate::hub::ports::CallId;
use crate::limits;
use std::cmp::Ordering;
use std::collections::VecDeque;

/// A task goes on reporting progress after its call has been answered.
struct TaskToken {
    upstream: u64,
    token: Box<str>,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct Ledger {
    last_id: u64,
    /// In the order of their ids.
    owed: VecDeque<(u64, CallId)>,
    task_tokens: VecDeque<TaskToken>,
}

impl Ledger {
    pub fn peek_id(&self) -> u64 {
        self.last_id + 1
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline]
    pub fn add_call(&mut self, call: CallId) -> u64 {
        let upstream = self.next_id();
        self.owed.push_back((upstream, call));
        upstream
    }

    #[inline]
    fn position(&self, upstream: u64) -> Option<usize> {
        // Most servers answer in order.
        match self.owed.front()?.0.cmp(&upstream) {
            Ordering::Equal => Some(0),
            Ordering::Greater => None,
            Ordering::Less => self.search(upstream),
        }
    }

    #[inline(never)]
    fn search(&self, upstream: u64) -> Option<usize> {
        self.owed.binary_search_by_key(&upstream, |&(id, _)| id).ok()
    }

    #[inline]
    pub fn call(&self, upstream: u64) -> Option<CallId> {
        self.position(upstream).map(|index| self.owed[index].1)
    }

    pub fn take_call(&mut self, upstream: u64) -> Option<CallId> {
        let (_, call) = match self.position(upstream)? {
            0 => self.owed.pop_front(),
            position => self.owed.remove(position),
        }?;
        if self.owed.is_empty() {
            self.owed.shrink_to(64);
        }
        Some(call)
    }

    pub fn calls(&self) -> impl Iterator<Item = (u64, CallId)> + Clone {
        self.owed.iter().copied()
    }

    /// The oldest tokens make room for the newest.
    pub fn keep_task_token(&mut self, budget: &Budget, upstream: u64, token: &str) {
        self.task_tokens.truncate(limits::TASK_TOKENS - 1);
        loop {
            if let Some(charge) = budget.waiting_record(2 * size_of::<TaskToken>() + token.len()) {
                return self.task_tokens.push_front(TaskToken { upstream, token: token.into(), _charge: charge });
            }
            if self.task_tokens.pop_back().is_none() {
                return log::warn!("There is no memory to pass on a task's progress (--maxMemory)");
            }
        }
    }

    pub fn task_token(&self, upstream: u64) -> Option<&str> {
        self.task_tokens.iter().find(|it| it.upstream == upstream).map(|it| &*it.token)
    }

    #[cfg(test)]
    pub fn swap_first_calls(&mut self) {
        (self.owed[0].1, self.owed[1].1) = (self.owed[1].1, self.owed[0].1);
    }
}
