//! Bytes that are charged for their capacity before it is allocated. An empty buffer holds nothing.

use super::budget::{Budget, Charge, LARGEST_SHELVED, Pool};
use crate::sys::bytes::{try_append, try_append_slice};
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

    #[inline]
    pub fn with_capacity(budget: &Budget, pool: Pool, capacity: usize) -> Self {
        let mut buffer = Self::new(budget, pool);
        buffer.allocate(capacity);
        buffer
    }

    /// For a buffer that holds nothing.
    fn allocate(&mut self, capacity: usize) {
        self.bytes = if capacity <= LARGEST_SHELVED {
            self.charge.budget.unshelve(capacity)
        } else {
            Vec::with_capacity(capacity)
        };
        self.charge.set(self.bytes.capacity());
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

    #[inline]
    pub fn grow_to(&mut self, capacity: usize) {
        match self.capacity() {
            old if capacity <= old => {}
            0 => self.allocate(capacity),
            _ => self.reallocate(capacity),
        }
    }

    fn reallocate(&mut self, capacity: usize) {
        if capacity <= LARGEST_SHELVED {
            let old = self.take();
            self.allocate(capacity);
            self.push(&old);
        } else {
            self.charge.set(capacity);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
    }

    /// Moves into an empty allocation that has room for the contents.
    pub(super) fn move_to(&mut self, allocation: Vec<u8>) {
        let old = self.take();
        self.charge.set(allocation.capacity());
        self.bytes = allocation;
        self.push(&old);
    }

    /// Pushes the bytes if that needs no growth.
    #[inline(always)]
    pub(super) fn try_push(&mut self, bytes: &[u8]) -> bool {
        try_append_slice(&mut self.bytes, bytes)
    }

    #[inline(always)]
    pub(super) fn try_push_array<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        try_append(&mut self.bytes, bytes)
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if !self.try_push(bytes) {
            self.grow_and_push(bytes);
        }
    }

    #[inline(never)]
    fn grow_and_push(&mut self, bytes: &[u8]) {
        let needed = self.len() + bytes.len();
        if needed > self.capacity() {
            self.grow_to(if needed <= LARGEST_SHELVED { needed } else { needed + self.len() / 4 });
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    /// Empties it, and gives its memory back.
    pub fn clear(&mut self) {
        self.charge.budget.shelve(&mut self.bytes);
        self.charge.set(0);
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
            self.charge.budget.shelve(&mut self.bytes);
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
