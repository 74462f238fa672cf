//! A message on its way out: bytes of its own, with shared slices of received text set in between.

use super::budget::{Budget, Pool};
use super::buffer::Buffer;
use super::text::{SHARED_BYTES, Shared, Text};
use std::fmt::{self, Write};

pub struct Message {
    own: Buffer,
    /// Each goes before the byte of `own` at its offset.
    shared: Vec<(usize, Shared)>,
}

pub enum Piece<'a> {
    Own(&'a [u8]),
    Shared(&'a Shared),
}

impl<'a> Piece<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(text) => text.as_bytes(),
        }
    }
}

impl Message {
    pub fn new(budget: &Budget, pool: Pool) -> Self {
        Self { own: Buffer::new(budget, pool), shared: Vec::new() }
    }

    #[inline]
    pub fn with_capacity(budget: &Budget, pool: Pool, bytes: usize) -> Self {
        Self { own: Buffer::with_capacity(budget, pool, bytes), shared: Vec::new() }
    }

    pub fn format(budget: &Budget, pool: Pool, text: fmt::Arguments) -> Self {
        let mut message = Self::new(budget, pool);
        message.push_format(text);
        message
    }

    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        self.own.grow_to(bytes);
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.own.push(text.as_bytes());
    }

    pub fn push_format(&mut self, text: fmt::Arguments) {
        self.own.write_fmt(text).ok();
    }

    pub fn push_shared(&mut self, text: Shared) {
        if text.len() < SHARED_BYTES { self.push(&text) } else { self.shared.push((self.own.len(), text)) }
    }

    /// Appends `part`, a slice of `source`.
    pub fn push_slice(&mut self, source: &Text, part: &str) {
        match source {
            Text::Shared(whole) => self.push_shared(whole.slice(part)),
            Text::Borrowed(_) => self.push(part),
        }
    }

    pub fn append(&mut self, other: &Self) {
        if !other.shared.is_empty() {
            self.shared.extend(other.shared.iter().map(|(offset, text)| (self.own.len() + offset, text.clone())));
        }
        self.own.push(&other.own);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shared.iter().fold(self.own.len(), |len, (_, text)| len + text.len())
    }

    /// An upper bound on the memory that this keeps alive.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.own.capacity() + if self.shared.is_empty() { 0 } else { self.held_by_sharing() }
    }

    #[cold]
    fn held_by_sharing(&self) -> usize {
        self.shared.iter().map(|(_, text)| text.held_bytes()).fold(self.len(), usize::max)
    }

    /// All of it, if it is in one piece.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.own)
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut start = 0;
        let rest = &self.own[self.shared.last().map_or(0, |(offset, _)| *offset)..];
        let pairs = self.shared.iter().flat_map(move |(offset, text)| {
            [Piece::Own(&self.own[std::mem::replace(&mut start, *offset)..*offset]), Piece::Shared(text)]
        });
        pairs.chain([Piece::Own(rest)])
    }
}

impl Clone for Message {
    fn clone(&self) -> Self {
        let mut copy = Self::new(&self.own.charge.budget, self.own.charge.pool);
        copy.reserve(self.own.len());
        copy.append(self);
        copy
    }
}

impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.pieces().try_for_each(|piece| out.write_str(&String::from_utf8_lossy(piece.bytes())))
    }
}
