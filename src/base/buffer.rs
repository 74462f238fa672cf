//! Bytes that are charged for their capacity before it is allocated. An empty buffer holds nothing.

use super::budget::{Budget, Charge, LARGEST_SHELVED, Pool};
use std::ops::{Deref, DerefMut};
use std::{fmt, mem};

pub struct Buffer {
    bytes: Vec<u8>,
    pub(super) charge: Charge,
}

impl Buffer {
    pub fn new(budget: &Budget, pool: Pool) -> Self {
        Self { bytes: Vec::new(), charge: budget.nothing(pool) }
    }

    pub fn capacity(&self) -> usize {
        self.charge.bytes()
    }

    /// The capacity that would hold `more` bytes.
    pub(super) fn capacity_for(&self, more: usize) -> usize {
        match self.len() + more {
            needed if needed <= self.capacity() => self.capacity(),
            needed if needed <= LARGEST_SHELVED => needed.next_power_of_two(),
            needed => needed,
        }
    }

    pub fn grow_to(&mut self, capacity: usize) {
        if capacity <= self.capacity() {
            return;
        }
        if capacity <= LARGEST_SHELVED {
            let mut larger = self.charge.budget.unshelve(capacity);
            self.charge.set(larger.capacity());
            larger.extend_from_slice(&self.bytes);
            self.charge.budget.shelve(mem::replace(&mut self.bytes, larger));
        } else {
            self.charge.set(capacity);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let needed = self.len() + bytes.len();
        if needed > self.capacity() {
            self.grow_to(if needed <= LARGEST_SHELVED { needed } else { needed + self.len() / 4 });
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    /// Moves the contents out, and leaves an empty buffer of the same pool.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(&self.charge.budget, self.charge.pool))
    }

    pub(super) fn into_parts(mut self) -> (Vec<u8>, Charge) {
        if self.capacity() > LARGEST_SHELVED {
            self.bytes.shrink_to_fit();
        }
        let mut charge = self.charge.budget.nothing(self.charge.pool);
        charge.set(self.bytes.capacity());
        (mem::take(&mut self.bytes), charge)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.capacity() > 0 {
            self.charge.budget.shelve(mem::take(&mut self.bytes));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
