//! The one budget that `--maxMemory` sets. Requests, replies and records have separate pools, so waiting
//! requests can never starve the replies that would release them.

use super::shelves::Shelves;
use crate::limits::{self, Share};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Request,
    Reply,
    Record,
}

/// One pool.
pub(super) struct Account {
    pub pool: Pool,
    pub limit: usize,
    pub max_message: usize,
    pub used: Cell<usize>,
    /// The part of `used` in unfinished messages, apart from the one that holds the reserve.
    pub partial: Cell<usize>,
    pub reserve_taken: Cell<bool>,
    /// The same for all pools.
    pub shelves: Rc<Shelves>,
    pub spare: RefCell<Vec<u8>>,
}

impl Account {
    /// What a pool of messages holds beside the largest message and the read that completes it.
    pub fn slack(&self) -> usize {
        self.limit - self.max_message - limits::READ_BYTES
    }

    fn share(&self, Share(sixteenths): Share) -> usize {
        self.limit / 16 * sixteenths
    }

    fn fits(&self, bytes: usize, share: Share) -> bool {
        self.used.get() + bytes <= self.share(share)
    }

    /// Charges `new` bytes in place of `old` ones.
    pub fn recharge(&self, old: usize, new: usize) {
        self.used.set(self.used.get() - old + new);
    }
}

#[derive(Clone)]
pub struct Budget(Rc<[Rc<Account>; 3]>);

impl Budget {
    pub fn new(max_memory: usize, max_message: usize) -> Self {
        let records = (max_memory / 6).min(limits::MAX_RECORD_POOL);
        let each_way = (max_memory - records) / 2;
        let shelves = Rc::new(Shelves::default());
        let account = |(pool, limit)| {
            Rc::new(Account {
                pool,
                limit,
                max_message,
                used: Cell::default(),
                partial: Cell::default(),
                reserve_taken: Cell::default(),
                shelves: shelves.clone(),
                spare: Default::default(),
            })
        };
        Self(Rc::new([(Pool::Request, each_way), (Pool::Reply, each_way), (Pool::Record, records)].map(account)))
    }

    pub(super) fn account(&self, pool: Pool) -> &Rc<Account> {
        &self.0[pool as usize]
    }

    pub fn max_message(&self) -> usize {
        self.account(Pool::Reply).max_message
    }

    pub fn used(&self, pool: Pool) -> usize {
        self.account(pool).used.get()
    }

    pub fn limit(&self, pool: Pool) -> usize {
        self.account(pool).limit
    }

    pub fn total_used(&self) -> usize {
        self.0.iter().map(|account| account.used.get()).sum()
    }

    pub fn slack(&self, pool: Pool) -> usize {
        self.account(pool).slack()
    }

    /// Whether only the part of the pool that is kept for small messages, which let calls finish, is left.
    pub fn is_tight(&self, pool: Pool) -> bool {
        !self.has_room(pool, 0)
    }

    /// What the gateway writes for itself is charged without asking. Nothing more is read while that is owed.
    pub fn is_overdrawn(&self, pool: Pool) -> bool {
        self.used(pool) > self.limit(pool)
    }

    /// Whether the gateway may write a message of this size for itself, and leave room for small ones.
    pub fn has_room(&self, pool: Pool, bytes: usize) -> bool {
        self.used(pool) + bytes + self.slack(pool) / 8 <= self.limit(pool)
    }

    pub fn nothing(&self, pool: Pool) -> Charge {
        Charge::nothing(self.account(pool))
    }

    pub fn share(&self, share: Share) -> usize {
        self.account(Pool::Record).share(share)
    }

    /// Whether the records, with this many bytes more, stay within the share.
    pub fn fits(&self, bytes: usize, share: Share) -> bool {
        self.account(Pool::Record).fits(bytes, share)
    }

    /// Charges for a record, unless the pool is full.
    pub fn record(&self, bytes: usize) -> Option<Charge> {
        self.fits(bytes, Share::CALLS).then(|| {
            let mut charge = self.nothing(Pool::Record);
            charge.set(bytes);
            charge
        })
    }

    /// Charges for a record that may wait for long, and so must leave room for calls.
    pub fn waiting_record(&self, bytes: usize) -> Option<Charge> {
        if self.fits(bytes, Share::WAITING) { self.record(bytes) } else { None }
    }
}

/// Bytes taken from a pool, refunded on drop.
pub struct Charge {
    pub(super) account: Rc<Account>,
    bytes: usize,
}

impl Charge {
    pub(super) fn nothing(account: &Rc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pool(&self) -> Pool {
        self.account.pool
    }

    pub fn pool_limit(&self) -> usize {
        self.account.limit
    }

    /// Always succeeds: it is for memory that was allowed for when its input was read.
    pub fn set(&mut self, bytes: usize) {
        self.account.recharge(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// For records only. Messages are admitted by their inbox.
    #[must_use]
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let fits = self.account.fits(bytes, Share::CALLS);
        if fits {
            self.set(self.bytes + bytes);
        }
        fits
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
