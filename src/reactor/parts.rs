//! What the loop holds, and how it finds a peer in whichever part owns it.

use super::backs::{Backs, Owner};
use super::client::HttpClient;
use super::conn::Conn;
use super::duplex::Duplex;
use super::header_commands::HeaderCommands;
use super::ids::{Peer, UpstreamId};
use super::io::Io;
use super::listener::Listener;
use super::logins::Logins;
use super::os::{Handle, Readiness};
use super::supervisor::Supervisor;
use crate::base::Time;
use crate::base::arena::Arena;
use crate::base::timers::{Timer, Timers};
use crate::config::fingerprint::Fingerprint;
use crate::hub::Hub;
use crate::hub::ports::{ConnId, LinkId, ServerId};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub(super) enum LoopAlarm {
    Conn(ConnId),
    Remote(LinkId),
    Accept,
    Pressure,
    SpareMemory,
    Catalog,
    Audit,
    Shutdown,
}

#[derive(Default)]
pub(super) struct Pressure {
    /// Peers that have input and no memory for it, in the order in which they came to wait.
    pub starved: VecDeque<Peer>,
    pub timer: Timer,
    pub spare_timer: Timer,
}

#[derive(Clone, Copy, Default)]
pub(super) enum ShutdownPhase {
    #[default]
    Running,
    /// Open calls may finish.
    Draining { until: Time },
    /// Children are exiting, and last replies are leaving.
    Closing { since: Time },
}

#[derive(Default)]
pub(super) struct Shutdown {
    pub phase: ShutdownPhase,
    pub code: u8,
    /// A file that the gateway had to write has not been written.
    pub has_failed: bool,
    pub lifeline: Option<Handle>,
    pub timer: Timer,
}

/// Where one server's lists are kept, and under which name.
pub(super) struct Shelf {
    pub file: PathBuf,
    /// Of its code as it was when its lists were loaded, since those may be older than an edit.
    pub stamp: u64,
    pub fingerprint: Fingerprint,
}

#[derive(Default)]
pub(super) struct SavedCatalog {
    pub shelves: BTreeMap<ServerId, Shelf>,
    pub servers_by_file: BTreeMap<PathBuf, Vec<ServerId>>,
    /// The files that have been written since the timer was set, and those that wait for it.
    pub just_written: BTreeSet<PathBuf>,
    pub unwritten: BTreeSet<PathBuf>,
    pub timer: Timer,
}

#[derive(Default)]
pub(super) struct AuditOutput {
    pub file: Option<File>,
    pub timer: Timer,
}

#[derive(Default)]
pub(super) struct Accounts {
    pub next_look: Time,
    /// A digest of what `--headerFile` has held since the lists were read.
    pub headers: u64,
}

pub struct Reactor<O> {
    pub io: Io<O>,
    /// When there is work even without an event.
    pub next_turn: Option<Time>,
    pub(super) hub: Hub,
    pub(super) supervisor: Supervisor,
    pub(super) client: HttpClient<Owner>,
    pub(super) logins: Logins,
    pub(super) header_commands: HeaderCommands,
    pub(super) conns: Arena<ConnId, Conn>,
    pub(super) backs: Backs,
    pub(super) listener: Listener,
    pub(super) accounts: Accounts,
    pub(super) catalog: SavedCatalog,
    pub(super) audit: AuditOutput,
    pub(super) pressure: Pressure,
    pub(super) shutdown: Shutdown,
    pub(super) timers: Timers<LoopAlarm>,
    pub(super) events: Vec<Readiness>,
    /// Remotes that may have a request to make.
    pub(super) restless: VecDeque<LinkId>,
    /// Connections that wait for metrics or the status, each with the time at which it asked.
    pub(super) scrapes: VecDeque<(ConnId, Time)>,
    /// The health requests that wait for servers to start.
    pub(super) checkups: Vec<ConnId>,
    /// The link whose output is being delivered.
    pub(super) source: Option<LinkId>,
    /// For how many turns the hub's timers have waited for replies that have arrived.
    pub(super) turns_of_reading: u32,
    /// Where every read lands.
    pub(super) scratch: Box<[u8]>,
    pub(super) date: (u64, String),
}

impl<O> Reactor<O> {
    fn duplex_and_io(&mut self, peer: Peer) -> Option<(&mut Duplex, &mut Io<O>)> {
        let duplex = match peer {
            Peer::Conn(id) => &mut self.conns.get_mut(id)?.duplex,
            Peer::Child(id) => &mut self.supervisor.child(id)?.duplex,
            Peer::Upstream(id) => &mut self.client.upstream(id)?.duplex,
        };
        Some((duplex, &mut self.io))
    }

    pub(super) fn duplex(&mut self, peer: Peer) -> Option<&mut Duplex> {
        self.duplex_and_io(peer).map(|(duplex, _)| duplex)
    }

    pub(super) fn mark_ready(&mut self, peer: Peer) {
        self.duplex_and_io(peer).into_iter().for_each(|(duplex, io)| io.mark_ready(peer, duplex));
    }

    pub(super) fn mark_dirty(&mut self, peer: Peer) {
        self.duplex_and_io(peer).into_iter().for_each(|(duplex, io)| io.mark_dirty(peer, duplex));
    }

    pub(super) fn upstreams_of(&self, link: LinkId) -> Vec<UpstreamId> {
        self.client.upstreams().ids_where(|upstream| upstream.owner().and_then(Owner::link) == Some(link))
    }

    pub(super) fn resume_back(&mut self, link: LinkId) {
        self.backs.set_paused_by(link, None);
        let peers: Vec<Peer> = match self.backs.child(link) {
            Some(child) => vec![Peer::Child(child)],
            None => self.upstreams_of(link).into_iter().map(Peer::Upstream).collect(),
        };
        for peer in peers {
            let Some((duplex, io)) = self.duplex_and_io(peer) else { continue };
            // The pause was not its doing.
            duplex.read_progress = io.now;
            io.mark_ready(peer, duplex);
        }
    }
}
