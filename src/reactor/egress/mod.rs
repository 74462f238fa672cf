//! The proxy through which a sandboxed child reaches its list of hosts. The warden makes every connection of such a
//! child, and each ends here, at a **door** on loopback. The address that the child asked for says what it wants:
//!
//! - `PROXY_ADDRESS`, which its variables name: an HTTP proxy (`heads`).
//! - Port 53: the address of a name (`names`). It gets a stand-in.
//! - A stand-in, or an address on its list: that host, in any protocol. So a program that ignores proxies works too.

mod heads;
mod names;
mod permit;
mod relay;
mod tunnel;

pub use permit::Permit;

use super::watching::{Watched, Watching};
use crate::base::Time;
use crate::base::arena::{Arena, Key, keys};
use crate::base::budget::Budget;
use crate::base::timers::Timers;
use crate::config::remote::UrlOrigin;
use crate::config::sandbox::hosts::PROXY_ADDRESS;
use crate::fetch::names::NameCache;
use crate::limits::{self, Share};
use crate::sys::{lookup, socket};
use mio::net::{TcpListener, TcpStream};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use tunnel::{Tunnel, TunnelNeed, TunnelStage};

const DNS_PORT: u16 = 53;

keys!(TunnelId, TunnelLookupId);

struct TunnelLookup {
    host: String,
    answer: File,
    asker: Rc<Permit>,
}

pub struct HostProxy {
    door: Option<TcpListener>,
    /// The tunnels that have yet to come through the door, by where they come from. Nobody else is let in.
    expected: BTreeMap<SocketAddr, TunnelId>,
    tunnels: Arena<TunnelId, Tunnel>,
    most_tunnels: usize,
    timers: Timers<TunnelId>,
    /// Those that can go on without an event.
    restless: Vec<TunnelId>,
    lookups: Arena<TunnelLookupId, TunnelLookup>,
    names: NameCache,
    names_learned: usize,
    scratch: Box<[u8]>,
}

impl HostProxy {
    pub fn new(most_tunnels: usize, budget: &Budget) -> Self {
        Self {
            door: None,
            expected: BTreeMap::new(),
            tunnels: Arena::default(),
            most_tunnels: most_tunnels.min(budget.share(Share::TUNNELS) / Tunnel::BYTES),
            timers: Timers::default(),
            restless: Vec::new(),
            lookups: Arena::default(),
            names: NameCache::default(),
            names_learned: 0,
            scratch: vec![0; limits::READ_BYTES].into(),
        }
    }

    /// Returns the socket that a child gets for a connection to `address`.
    pub fn connect(&mut self, permit: &Rc<Permit>, address: SocketAddr, watching: &Watching) -> io::Result<TcpStream> {
        let ip = address.ip().to_canonical();
        let port = address.port();
        let stage = match permit.name_of(ip) {
            None if SocketAddr::new(ip, port) == PROXY_ADDRESS => TunnelStage::Asking,
            None if port == DNS_PORT => TunnelStage::Naming,
            name => {
                let host = name.unwrap_or_else(|| ip.to_string());
                let leave = permit.judge(&host, port).map_err(|_| io::Error::from_raw_os_error(libc::EACCES))?;
                TunnelStage::Leaving(UrlOrigin { is_tls: true, host, port }, leave)
            }
        };
        let has_room = permit.tunnels.get() < limits::TUNNELS_A_TREE && self.tunnels.len() < self.most_tunnels;
        let charge = watching.budget.waiting_record(Tunnel::BYTES).filter(|_| has_room);
        let Some(charge) = charge else {
            permit.log_refusal("another host", "the proxy has no room for more connections");
            return Err(io::Error::from_raw_os_error(libc::ENOBUFS));
        };
        let loopback = Ipv4Addr::LOCALHOST;
        let door: IpAddr = if address.is_ipv6() { loopback.to_ipv6_mapped().into() } else { loopback.into() };
        let socket = TcpStream::connect(SocketAddr::new(door, self.open_door(watching)?))?;
        let id = self.tunnels.next_id();
        self.expected.insert((loopback, socket.local_addr()?.port()).into(), id);
        self.tunnels.insert(Tunnel::new(id.index(), permit.clone(), stage, charge, watching.now));
        self.restless.push(id);
        Ok(socket)
    }

    /// Returns its port.
    fn open_door(&mut self, watching: &Watching) -> io::Result<u16> {
        let door = match &mut self.door {
            Some(door) => door,
            none => {
                let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
                watching.watch(&door, Watched::Door, 0)?;
                none.insert(door)
            }
        };
        Ok(door.local_addr()?.port())
    }

    /// Returns whether there is more to do for that record.
    pub fn serve(&mut self, kind: Watched, index: usize, watching: &Watching) -> bool {
        match kind {
            Watched::Door => return (0..limits::RULINGS_A_TURN).all(|_| self.let_in(watching)),
            Watched::Lookup => self.finish_lookup(index, watching),
            Watched::Tunnel => self.restless.extend(self.tunnels.at_index(index).map(|(id, _)| id)),
            Watched::Ward | Watched::Connect => {}
        }
        false
    }

    /// Returns whether anyone was at the door.
    fn let_in(&mut self, watching: &Watching) -> bool {
        let Some(Ok((near, source))) = self.door.as_ref().map(TcpListener::accept) else { return false };
        if let Some(id) = self.expected.remove(&source)
            && let Some(tunnel) = self.tunnels.get_mut(id)
            && watching.watch(&near, Watched::Tunnel, id.index()).is_ok()
        {
            socket::tune_for_child(&near);
            socket::bound_buffers(&near, limits::TUNNEL_CHILD_WINDOW);
            tunnel.near = Some(near);
            self.restless.push(id);
        }
        true
    }

    pub fn next_due(&self) -> Option<Time> {
        if self.restless.is_empty() { self.timers.next_due() } else { Some(Time::ZERO) }
    }

    /// The end of a turn, in which each tunnel that can go on gets its share.
    pub fn finish_turn(&mut self, watching: &mut Watching) {
        while let Some(id) = self.timers.pop_due(watching.now) {
            if self.tunnels.get_mut(id).is_some_and(|tunnel| tunnel.handle_timeout(watching)) {
                self.restless.push(id);
            } else {
                self.close(id);
            }
        }
        let mut restless = std::mem::take(&mut self.restless);
        restless.sort_unstable();
        restless.dedup();
        restless.into_iter().for_each(|id| self.advance(id, watching));
    }

    fn advance(&mut self, id: TunnelId, watching: &mut Watching) {
        let Some(tunnel) = self.tunnels.get_mut(id) else { return };
        let need = tunnel.advance(&mut self.scratch, watching);
        self.timers.set(&mut tunnel.timer, id, tunnel.due);
        match need {
            TunnelNeed::Event => {}
            TunnelNeed::AnotherTurn => self.restless.push(id),
            TunnelNeed::Addresses => self.look_up(id, watching),
            TunnelNeed::Closing => self.close(id),
        }
    }

    /// Where there is no room for another lookup, the tunnel tries again when one has ended.
    fn look_up(&mut self, id: TunnelId, watching: &mut Watching) {
        let Some(tunnel) = self.tunnels.get_mut(id) else { return };
        let Some(host) = tunnel.wanted_host().map(str::to_owned) else { return };
        if let Some(addresses) = self.names.addresses(&host, watching.now) {
            tunnel.take_addresses(&addresses, "it has no address", watching);
            return self.restless.push(id);
        }
        let own = self.lookups.iter().filter(|(_, lookup)| Rc::ptr_eq(&lookup.asker, &tunnel.permit)).count();
        let has_room = own < limits::TUNNEL_LOOKUPS_A_TREE && self.lookups.len() < limits::TUNNEL_LOOKUPS;
        if !has_room || self.lookups.iter().any(|(_, lookup)| lookup.host == host) {
            return;
        }
        let started = lookup::start(&host, 0).and_then(|(pid, answer)| {
            watching.helpers.push(pid);
            watching.watch(&answer, Watched::Lookup, self.lookups.next_id().index()).map(|()| answer)
        });
        match started {
            Ok(answer) => drop(self.lookups.insert(TunnelLookup { host, answer, asker: tunnel.permit.clone() })),
            Err(error) => {
                tunnel.take_addresses(&[], &format!("the name lookup could not start: {error}"), watching);
                self.restless.push(id);
            }
        }
    }

    fn finish_lookup(&mut self, index: usize, watching: &Watching) {
        let Some((id, lookup)) = self.lookups.at_index(index) else { return };
        let Some(count) = relay::unless_blocked(lookup.answer.read(&mut self.scratch)).unwrap_or(Some(0)) else {
            return;
        };
        let Some(TunnelLookup { host, .. }) = self.lookups.remove(id) else { return };
        let text = String::from_utf8_lossy(&self.scratch[..count]);
        let addresses = lookup::addresses_in(&text);
        self.names_learned += 1;
        if self.names_learned.is_multiple_of(limits::TUNNEL_NAMES) {
            self.names = NameCache::default();
        }
        self.names.learn(&host, &addresses, watching.now);
        for id in self.tunnels.ids_where(|tunnel| tunnel.wanted_host().is_some()) {
            if let Some(tunnel) = self.tunnels.get_mut(id).filter(|tunnel| tunnel.wanted_host() == Some(&host)) {
                tunnel.take_addresses(&addresses, &format!("the name lookup failed: {text}"), watching);
            }
            self.restless.push(id);
        }
    }

    fn close(&mut self, id: TunnelId) {
        let Some(mut tunnel) = self.tunnels.remove(id) else { return };
        self.timers.clear(&mut tunnel.timer);
        if tunnel.near.is_none() {
            self.expected.retain(|_, other| *other != id);
        }
    }

    pub fn close_all(&mut self, permit: &Rc<Permit>) {
        self.tunnels.ids_where(|tunnel| Rc::ptr_eq(&tunnel.permit, permit)).into_iter().for_each(|id| self.close(id));
    }

    pub fn close_registries(&mut self, permit: &Rc<Permit>) {
        let is_over = |tunnel: &Tunnel| tunnel.is_to_registry && Rc::ptr_eq(&tunnel.permit, permit);
        self.tunnels.ids_where(is_over).into_iter().for_each(|id| self.close(id));
    }
}
