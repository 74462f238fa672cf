//! What the system lends the warden and its proxy for one step. Their events never reach the rest of the loop.

use super::os::{Subject, Token};
use crate::base::Time;
use crate::base::budget::Budget;
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use std::io;
use std::os::fd::AsRawFd;

/// The kind of record that an event is for. Each is served by trying, so an event for a slot's last owner does no harm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watched {
    Ward,
    Connect,
    Door,
    Tunnel,
    Lookup,
}

impl Watched {
    const ALL: [Self; 5] = [Self::Ward, Self::Connect, Self::Door, Self::Tunnel, Self::Lookup];

    /// The kind and the index that a token's slot stands for.
    pub fn in_slot(slot: usize) -> (Self, usize) {
        (Self::ALL[slot % Self::ALL.len()], slot / Self::ALL.len())
    }
}

pub struct Watching<'a> {
    pub registry: &'a Registry,
    pub now: Time,
    pub budget: &'a Budget,
    /// The processes that are no strays.
    pub helpers: &'a mut Vec<i32>,
}

impl Watching<'_> {
    pub fn watch(&self, file: &impl AsRawFd, kind: Watched, index: usize) -> io::Result<()> {
        let token = mio::Token(Token(Subject::Warden, index * Watched::ALL.len() + kind as usize).number());
        let interest = match kind {
            Watched::Ward | Watched::Door | Watched::Lookup => Interest::READABLE,
            Watched::Connect => Interest::WRITABLE,
            Watched::Tunnel => Interest::READABLE | Interest::WRITABLE,
        };
        self.registry.register(&mut SourceFd(&file.as_raw_fd()), token, interest)
    }

    /// Closing is not enough for a file that another process has too.
    pub fn unwatch(&self, file: &impl AsRawFd) {
        self.registry.deregister(&mut SourceFd(&file.as_raw_fd())).ok();
    }
}
