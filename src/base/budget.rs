//! The one budget that `--maxMemory` sets. Requests, replies and records have separate pools, so waiting
//! requests can never starve the replies that would release them.

use crate::limits::{self, Share};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Request,
    Reply,
    Record,
}

#[derive(Default)]
pub(super) struct Account {
    pub limit: usize,
    pub used: Cell<usize>,
    /// The part of `used` in unfinished messages, apart from the one that holds the reserve.
    pub partial: Cell<usize>,
    pub reserve_taken: Cell<bool>,
}

struct Ledger {
    accounts: [Account; 3],
    max_message: usize,
    /// Empty allocations by power of two, which spare an ordinary call the allocator.
    shelves: RefCell<[Vec<Vec<u8>>; SHELVES]>,
    spare: RefCell<Vec<u8>>,
}

const SMALLEST_SHELVED: usize = 128;
pub(super) const LARGEST_SHELVED: usize = SMALLEST_SHELVED << (SHELVES - 1);
const SHELVES: usize = 8;
const SHELF_BYTES: usize = 32 * limits::KIB;

#[derive(Clone)]
pub struct Budget(Rc<Ledger>);

impl Budget {
    pub fn new(max_memory: usize, max_message: usize) -> Self {
        let records = (max_memory / 6).min(limits::MAX_RECORD_POOL);
        let each_way = (max_memory - records) / 2;
        let accounts = [each_way, each_way, records].map(|limit| Account { limit, ..Account::default() });
        Self(Rc::new(Ledger { accounts, max_message, shelves: RefCell::default(), spare: RefCell::default() }))
    }

    pub(super) fn account(&self, pool: Pool) -> &Account {
        &self.0.accounts[pool as usize]
    }

    pub(super) fn spare(&self) -> &RefCell<Vec<u8>> {
        &self.0.spare
    }

    pub fn max_message(&self) -> usize {
        self.0.max_message
    }

    pub fn used(&self, pool: Pool) -> usize {
        self.account(pool).used.get()
    }

    pub fn limit(&self, pool: Pool) -> usize {
        self.account(pool).limit
    }

    pub fn total_used(&self) -> usize {
        self.0.accounts.iter().map(|account| account.used.get()).sum()
    }

    /// What a pool of messages holds beside the largest message and the read that completes it.
    pub fn slack(&self, pool: Pool) -> usize {
        self.limit(pool) - self.max_message() - limits::READ_BYTES
    }

    /// Whether only the part of the pool that is kept for small messages, which let calls finish, is left.
    pub fn is_tight(&self, pool: Pool) -> bool {
        self.used(pool) + self.slack(pool) / 8 > self.limit(pool)
    }

    /// What the gateway writes for itself is charged without asking. Nothing more is read while that is owed.
    pub fn is_overdrawn(&self, pool: Pool) -> bool {
        self.used(pool) > self.limit(pool)
    }

    pub fn nothing(&self, pool: Pool) -> Charge {
        Charge { budget: self.clone(), pool, bytes: 0 }
    }

    pub fn share(&self, Share(sixteenths): Share) -> usize {
        self.limit(Pool::Record) / 16 * sixteenths
    }

    /// Whether the records, with this many bytes more, stay within the share.
    pub fn fits(&self, bytes: usize, share: Share) -> bool {
        self.used(Pool::Record) + bytes <= self.share(share)
    }

    /// Charges for a record, unless the pool is full.
    #[inline]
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

    /// An empty allocation of a power of two up to `LARGEST_SHELVED`.
    #[inline]
    pub(super) fn unshelve(&self, bytes: usize) -> Vec<u8> {
        let shelf = shelf(bytes);
        self.0.shelves.borrow_mut()[shelf].pop().unwrap_or_else(|| Vec::with_capacity(SMALLEST_SHELVED << shelf))
    }

    /// Takes the allocation, and keeps it if there is a place for it.
    pub(super) fn shelve(&self, allocation: &mut Vec<u8>) {
        let (capacity, mut allocation) = (allocation.capacity(), std::mem::take(allocation));
        let (index, mut shelves) = (shelf(capacity), self.0.shelves.borrow_mut());
        if let Some(shelf) = shelves.get_mut(index)
            && capacity == SMALLEST_SHELVED << index
            && shelf.len() * capacity < SHELF_BYTES
        {
            allocation.clear();
            shelf.push(allocation);
        }
    }
}

/// The first whose allocations have room for this many bytes.
#[inline(always)]
fn shelf(bytes: usize) -> usize {
    ((bytes.saturating_sub(1) | (SMALLEST_SHELVED - 1)).ilog2() + 1 - SMALLEST_SHELVED.ilog2()) as usize
}

/// Bytes taken from a pool, refunded on drop.
pub struct Charge {
    pub(super) budget: Budget,
    pub(super) pool: Pool,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Always succeeds: it is for memory that was allowed for when its input was read.
    pub fn set(&mut self, bytes: usize) {
        let used = &self.budget.account(self.pool).used;
        used.set(used.get() - self.bytes + bytes);
        self.bytes = bytes;
    }

    /// For records only. Messages are admitted by their inbox.
    #[must_use]
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let fits = self.budget.fits(bytes, Share::CALLS);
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
