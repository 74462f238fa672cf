//! Takes new connections, for as long as there is room for them.

use super::conns::Conn;
use super::os::{Os, Role, Token};
use super::tls::Tls;
use super::{Alarm, Peer, Reactor};
use crate::base::Time;
use crate::base::arena::Key;
use crate::base::budget::{Budget, Pool};
use crate::base::timers::Timer;
use crate::config::model::Config;
use crate::front::Front;
use crate::front::http::Http;
use crate::hub::ports::ConnId;
use crate::limits::{self, Share};
use std::io::ErrorKind;

/// Kept for the log, the poll, files in /proc and a starting child's ends of its pipes.
const SPARE_DESCRIPTORS: usize = 24;
/// Three pipes, a pidfd, and the two ends of its tether.
const CHILD_DESCRIPTORS: usize = 6;

pub(super) struct Listener {
    /// It stays ready while it is paused, because no new event comes for a connection that already waits.
    pub is_ready: bool,
    pub is_paused: bool,
    pub max_connections: usize,
    /// The room that a new connection needs in order to work.
    conn_bytes: usize,
    pub evictions: u64,
    trimmed_at: Time,
    timer: Timer,
}

impl Listener {
    pub fn new(config: &Config, budget: &Budget, file_limit: usize) -> Self {
        let for_children = config.limits.children.saturating_mul(CHILD_DESCRIPTORS).min(file_limit / 2);
        let by_files = file_limit.saturating_sub(for_children + SPARE_DESCRIPTORS).max(1);
        let (share, idle_bytes, conn_bytes) = match config.http.tls {
            Some(_) => (Share::TLS_CONNECTIONS, Conn::BYTES + Tls::IDLE_BYTES, Conn::BYTES + limits::TLS_BYTES),
            None => (Share::CONNECTIONS, Conn::BYTES, Conn::BYTES),
        };
        let by_memory = budget.share(share) / idle_bytes;
        let max_connections = config.limits.connections.unwrap_or(by_files).min(by_memory);
        Self {
            is_ready: false,
            is_paused: false,
            max_connections,
            conn_bytes,
            evictions: 0,
            trimmed_at: Time::ZERO,
            timer: Timer::default(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.is_ready && !self.is_paused
    }
}

impl<O: Os> Reactor<O> {
    pub(super) fn accept(&mut self) {
        for _ in 0..limits::ACCEPTS_A_TURN {
            if !self.listener.has_work() {
                return;
            }
            // One is closed only after another has really come.
            let (wanted, limit) =
                (self.budget.used(Pool::Record) + self.listener.conn_bytes, self.budget.limit(Pool::Record));
            let is_full = self.conns.len() >= self.listener.max_connections || wanted > limit;
            let victim = if is_full { self.longest_idle() } else { None };
            if is_full && victim.is_none() {
                return self.pause_accepting();
            }
            match self.os.accept(Token(Role::Conn, self.conns.next_id().index())) {
                Ok(handle) => {
                    let mut conn = Conn::new(&self.budget, handle, handle, Front::Http(Http::new(self.hub.now)));
                    // Its first request is often there already.
                    conn.duplex.is_readable = true;
                    conn.idle_since = self.hub.now;
                    let id = self.conns.insert(conn);
                    victim.into_iter().for_each(|victim| self.evict(victim));
                    match self.tls.accept(&self.budget).transpose() {
                        Ok(tls) => self
                            .conns
                            .get_mut(id)
                            .into_iter()
                            .zip(tls)
                            .for_each(|(conn, tls)| conn.duplex.tls = Some(tls)),
                        Err(_) => self.close_conn(id),
                    }
                    self.mark_ready(Peer::Conn(id));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.listener.is_ready = false,
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => {
                    log::debug!("Cannot accept a connection now: {error}");
                    if !self.evict_idle_conn() {
                        self.pause_accepting();
                    }
                }
            }
        }
    }

    /// Idle connections are the cheapest records to lose, so they go well before a session has to.
    pub(super) fn trim_idle_conns(&mut self) {
        let is_crowded = |reactor: &Self| !reactor.budget.fits(0, Share::UNCROWDED);
        if is_crowded(self) && self.listener.trimmed_at + limits::TRIM_INTERVAL <= self.hub.now {
            self.listener.trimmed_at = self.hub.now;
            for _ in 0..limits::ACCEPTS_A_TURN {
                let has_excess = is_crowded(self) && self.conns_bytes() > self.budget.share(Share::TRIMMED_CONNECTIONS);
                if !has_excess || !self.evict_idle_conn() {
                    break;
                }
            }
        }
    }

    fn conns_bytes(&self) -> usize {
        // Either every connection has TLS, or none has.
        let tls = self.conns.iter().map_while(|(_, conn)| conn.duplex.tls.as_ref());
        self.conns.len() * Conn::BYTES + tls.map(|tls| tls.charged_bytes()).sum::<usize>()
    }

    fn pause_accepting(&mut self) {
        self.listener.is_paused = true;
        self.timers.set(&mut self.listener.timer, Alarm::Accept, self.hub.now + limits::RECHECK);
    }

    /// A connection that has only just come, or only just been answered, may have a request on the way.
    fn longest_idle(&self) -> Option<ConnId> {
        let is_idle = |conn: &Conn| conn.is_idle() && conn.idle_since + limits::RECHECK <= self.hub.now;
        self.conns
            .iter()
            .filter(|(_, conn)| is_idle(conn))
            .min_by_key(|&(id, conn)| (conn.idle_since, id))
            .map(|(id, _)| id)
    }

    fn evict(&mut self, id: ConnId) {
        self.listener.evictions += 1;
        self.close_conn(id);
    }

    /// Frees a descriptor. Returns whether there was one to free.
    pub(super) fn evict_idle_conn(&mut self) -> bool {
        self.longest_idle().map(|id| self.evict(id)).is_some()
    }

    pub(super) fn stop_accepting(&mut self) {
        self.os.close_listener();
        self.listener.is_ready = false;
        self.timers.clear(&mut self.listener.timer);
    }
}
