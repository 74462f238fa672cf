//! One connection of a child, from its arrival to its end: its request, the host's addresses, each of those in turn,
//! another proxy's tunnel, and then the relay. `near` leads to the child, and `far` to the host.

use super::heads::{self, PlainRequest};
use super::names;
use super::permit::Permit;
use super::relay::{Relay, unless_blocked};
use crate::base::Time;
use crate::base::budget::Charge;
use crate::base::timers::Timer;
use crate::config::remote::{Route, UrlOrigin};
use crate::config::sandbox::hosts::HostLeave;
use crate::fetch::names::may_be_public;
use crate::fetch::request::tunnel_request;
use crate::limits::{self, Share};
use crate::reactor::watching::{Watched, Watching};
use crate::sys::socket;
use mio::net::TcpStream;
use std::io::{self, Read};
use std::net::IpAddr;
use std::rc::Rc;

const FORBIDDEN: &str = "403 Forbidden";

/// How a child has asked for a connection, and so how it is answered.
pub enum Manner {
    /// It believes that it has reached the host.
    Direct,
    Connect,
    Plain(PlainRequest),
}

/// Where a tunnel is going.
pub struct Trip {
    route: Rc<Route>,
    manner: Manner,
    /// The host's addresses have yet to be seen to be public, or on the list.
    needs_vetting: bool,
    untried: Vec<IpAddr>,
}

pub enum TunnelStage {
    /// The child is asking for names.
    Naming,
    /// Its HTTP request is not whole yet.
    Asking,
    /// It is on its way to an open host.
    Leaving(UrlOrigin, HostLeave),
    Resolving(Trip),
    Connecting(Trip),
    /// Another proxy has been asked for a tunnel.
    Greeting(Trip),
    Relaying,
}

#[derive(PartialEq)]
pub enum TunnelNeed {
    Event,
    AnotherTurn,
    /// Those of `wanted_host`.
    Addresses,
    Closing,
}

pub struct Tunnel {
    pub permit: Rc<Permit>,
    /// `None` until the proxy has accepted it.
    pub near: Option<TcpStream>,
    pub is_to_registry: bool,
    pub due: Option<Time>,
    pub timer: Timer,
    index: usize,
    stage: TunnelStage,
    far: Option<TcpStream>,
    up: Relay,
    down: Relay,
    charge: Charge,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.permit.tunnels.update(|count| count - 1);
    }
}

impl Tunnel {
    pub const BYTES: usize = size_of::<Self>() + limits::TUNNEL_BYTES;

    pub fn new(index: usize, permit: Rc<Permit>, stage: TunnelStage, charge: Charge, now: Time) -> Self {
        permit.tunnels.update(|count| count + 1);
        Self {
            permit,
            near: None,
            is_to_registry: matches!(stage, TunnelStage::Leaving(_, HostLeave::Registry)),
            due: Some(now + limits::HEAD_TIMEOUT),
            timer: Timer::default(),
            index,
            stage,
            far: None,
            up: Relay::default(),
            down: Relay::default(),
            charge,
        }
    }

    pub fn wanted_host(&self) -> Option<&str> {
        let TunnelStage::Resolving(trip) = &self.stage else { return None };
        Some(if trip.needs_vetting { &trip.route.origin.host } else { &trip.route.first_hop().host })
    }

    /// Does what can be done without waiting.
    pub fn advance(&mut self, scratch: &mut [u8], watching: &Watching) -> TunnelNeed {
        while self.near.is_some() {
            // Each step leaves the next stage behind, or else the tunnel is relaying.
            let step = match std::mem::replace(&mut self.stage, TunnelStage::Relaying) {
                TunnelStage::Naming => self.answer_query(scratch, watching).map(Some),
                TunnelStage::Asking => self.read_request(scratch, watching),
                TunnelStage::Leaving(origin, leave) => Ok(self.set_out(origin, leave, Manner::Direct, watching.now)),
                TunnelStage::Resolving(trip) => Ok(self.wait_in(TunnelStage::Resolving(trip), TunnelNeed::Addresses)),
                TunnelStage::Connecting(trip) => Ok(self.check_connection(trip, watching)),
                TunnelStage::Greeting(trip) => Ok(self.read_greeting(trip, scratch, watching.now)),
                TunnelStage::Relaying => self.relay(scratch, watching.now).map(Some),
            };
            if let Some(need) = step.unwrap_or(Some(TunnelNeed::Closing)) {
                return need;
            }
        }
        TunnelNeed::Event
    }

    fn wait_in(&mut self, stage: TunnelStage, need: TunnelNeed) -> Option<TunnelNeed> {
        self.stage = stage;
        Some(need)
    }

    fn answer_query(&mut self, scratch: &mut [u8], watching: &Watching) -> io::Result<TunnelNeed> {
        self.stage = TunnelStage::Naming;
        let mut near = self.near.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        if !self.down.send_preface(near)? {
            return Ok(TunnelNeed::Event);
        }
        let input = peek(near, &mut scratch[..limits::QUERY_BYTES])?;
        let Some(query) = names::first_query(input) else { return Ok(TunnelNeed::Event) };
        self.down.preface = names::answer(query, &self.permit, watching.budget).ok_or(io::ErrorKind::InvalidData)?;
        self.due = Some(watching.now + limits::HEAD_TIMEOUT);
        let length = 2 + query.len();
        near.read_exact(&mut scratch[..length]).map(|()| TunnelNeed::AnotherTurn)
    }

    fn read_request(&mut self, scratch: &mut [u8], watching: &Watching) -> io::Result<Option<TunnelNeed>> {
        let now = watching.now;
        let mut near = self.near.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let request = match heads::parse(peek(near, &mut scratch[..limits::HEAD_BYTES])?) {
            Ok(Some(request)) => request,
            Ok(None) => return Ok(self.wait_in(TunnelStage::Asking, TunnelNeed::Event)),
            Err(reason) => {
                log::warn!("Server {} has sent the proxy a bad request: {reason}", self.permit.rules.server);
                return Ok(self.turn_back(&Manner::Connect, "400 Bad Request", reason, now));
            }
        };
        near.read_exact(&mut scratch[..request.head_bytes])?;
        // A plain request's head is kept until it has been sent, and the tunnel's own charge covers a usual one.
        let excess = request.plain.as_ref().map_or(0, |_| request.head_bytes.saturating_sub(limits::TUNNEL_BYTES));
        let has_room = excess == 0 || watching.budget.fits(excess, Share::UNRATIONED);
        let manner = request.plain.map_or(Manner::Connect, Manner::Plain);
        Ok(match self.permit.judge(&request.origin.host, request.origin.port) {
            Ok(_) if !(has_room && self.charge.try_add(excess)) => {
                self.turn_back(&manner, "503 Service Unavailable", "the gateway has no memory for it", now)
            }
            Ok(leave) => self.set_out(request.origin, leave, manner, now),
            Err(reason) => self.turn_back(&manner, FORBIDDEN, reason, now),
        })
    }

    fn set_out(&mut self, origin: UrlOrigin, leave: HostLeave, manner: Manner, now: Time) -> Option<TunnelNeed> {
        self.is_to_registry = leave == HostLeave::Registry;
        // Another proxy gets a request only if its end is known. It would serve whatever came after that, to any host.
        let is_tls = !matches!(&manner, Manner::Plain(request) if request.body_bytes.is_some());
        let route = match self.permit.rules.proxies.route(UrlOrigin { is_tls, ..origin.clone() }) {
            Ok(route) => route,
            Err(cause) => return self.fail(&origin, &manner, &cause, now),
        };
        self.due = Some(now + limits::LOOKUP_TIMEOUT);
        let needs_vetting = leave == HostLeave::Name;
        self.stage = TunnelStage::Resolving(Trip { route, manner, needs_vetting, untried: Vec::new() });
        None
    }

    /// The addresses that are judged are those that are connected to. `cause` says why there is none.
    pub fn take_addresses(&mut self, addresses: &[IpAddr], cause: &str, watching: &Watching) {
        let stage = std::mem::replace(&mut self.stage, TunnelStage::Relaying);
        let TunnelStage::Resolving(mut trip) = stage else { return self.stage = stage };
        trip.untried = addresses.to_vec();
        if std::mem::take(&mut trip.needs_vetting) {
            let UrlOrigin { host, port, .. } = &trip.route.origin;
            trip.untried.retain(|&address| self.permit.may_lead_to(address, *port));
            let is_private = match trip.route.proxy {
                // That proxy chooses among the addresses, and may know names that this machine does not.
                Some(_) => trip.untried.len() < addresses.len() || !may_be_public(host),
                None => trip.untried.is_empty() && !addresses.is_empty(),
            };
            if is_private {
                let reason = "its address is not public, and only an address in allowNet opens such a one";
                self.permit.log_refusal(host, reason);
                self.turn_back(&trip.manner, FORBIDDEN, reason, watching.now);
                return;
            }
            if trip.route.proxy.is_some() {
                return self.stage = TunnelStage::Resolving(trip);
            }
        }
        self.connect_next(trip, cause, watching);
    }

    fn connect_next(&mut self, mut trip: Trip, cause: &str, watching: &Watching) -> Option<TunnelNeed> {
        self.far = None;
        if trip.untried.is_empty() {
            return self.fail(&trip.route.origin, &trip.manner, cause, watching.now);
        }
        let far = TcpStream::connect((trip.untried.remove(0), trip.route.first_hop().port).into());
        match far.and_then(|far| watching.watch(&far, Watched::Tunnel, self.index).map(|()| far)) {
            Ok(far) => self.far = Some(far),
            Err(error) => return self.connect_next(trip, &error.to_string(), watching),
        }
        // One dead address must not use up the patience for all of them.
        self.due = Some(watching.now + limits::CONNECT_TIMEOUT / if trip.untried.is_empty() { 1 } else { 4 });
        self.stage = TunnelStage::Connecting(trip);
        None
    }

    fn check_connection(&mut self, trip: Trip, watching: &Watching) -> Option<TunnelNeed> {
        let far = self.far.as_ref()?;
        if let Ok(Some(error)) | Err(error) = far.take_error() {
            return self.connect_next(trip, &error.to_string(), watching);
        }
        if far.peer_addr().is_err() {
            return self.wait_in(TunnelStage::Connecting(trip), TunnelNeed::Event);
        }
        socket::tune(far);
        socket::bound_buffers(far, limits::TUNNEL_HOST_WINDOW);
        if trip.route.proxy.is_none() {
            self.is_to_registry &= !far.peer_addr().is_ok_and(|at| self.permit.is_on_list(&trip.route.origin.host, at));
        }
        let Some(request) = tunnel_request(&trip.route) else { return self.begin_relaying(&trip) };
        self.up.preface = request.into_bytes();
        self.due = Some(watching.now + limits::CONNECT_TIMEOUT);
        self.stage = TunnelStage::Greeting(trip);
        None
    }

    fn read_greeting(&mut self, trip: Trip, scratch: &mut [u8], now: Time) -> Option<TunnelNeed> {
        let mut far = self.far.as_ref()?;
        let input = self.up.send_preface(far).and_then(|_| peek(far, &mut scratch[..limits::HEAD_BYTES]));
        match input.map_err(|error| format!("the proxy failed: {error}")).and_then(heads::tunnel_answer) {
            Ok(Some(length)) if far.read_exact(&mut scratch[..length]).is_ok() => self.begin_relaying(&trip),
            Ok(_) => self.wait_in(TunnelStage::Greeting(trip), TunnelNeed::Event),
            Err(cause) => self.fail(&trip.route.origin, &trip.manner, &cause, now),
        }
    }

    fn begin_relaying(&mut self, Trip { route, manner, .. }: &Trip) -> Option<TunnelNeed> {
        self.due = None;
        match manner {
            Manner::Direct => {}
            Manner::Connect => self.down.preface = b"HTTP/1.1 200 Connection established\r\n\r\n".into(),
            Manner::Plain(request) => {
                let proxy = route.proxy.as_ref().filter(|_| !route.origin.is_tls);
                self.up.preface = request.head(&UrlOrigin { is_tls: false, ..route.origin.clone() }, proxy);
                self.up.allowance = request.body_bytes;
                // A host may close without saying so, and the child's next request would then be lost.
                self.down.second_line = (!request.is_upgrade).then_some(b"Connection: close\r\n");
            }
        }
        None
    }

    fn relay(&mut self, scratch: &mut [u8], now: Time) -> io::Result<TunnelNeed> {
        // A host that refuses a large body closes early, and its reason can still be read.
        let has_more_up = self.up.pump(self.near.as_ref(), self.far.as_ref(), scratch).unwrap_or_else(|_| {
            self.up.drop_the_rest();
            true
        });
        if self.up.preface.is_empty() {
            self.charge.set(Self::BYTES);
        }
        let has_more_down = self.down.pump(self.far.as_ref(), self.near.as_ref(), scratch)?;
        if self.up.has_ended || self.down.has_ended {
            self.due = Some(now + limits::HALF_CLOSED_TUNNEL);
        }
        Ok(match (self.up.has_ended && self.down.has_ended, has_more_up || has_more_down) {
            (true, _) => TunnelNeed::Closing,
            (false, true) => TunnelNeed::AnotherTurn,
            (false, false) => TunnelNeed::Event,
        })
    }

    fn fail(&mut self, origin: &UrlOrigin, manner: &Manner, cause: &str, now: Time) -> Option<TunnelNeed> {
        log::warn!("Server {} could not reach {}: {cause}", self.permit.rules.server, origin.host_and_port());
        self.turn_back(manner, "502 Bad Gateway", cause, now)
    }

    /// The child's input is read to its end, since closing on it would destroy the answer.
    fn turn_back(&mut self, manner: &Manner, status: &str, reason: &str, now: Time) -> Option<TunnelNeed> {
        self.far = None;
        self.up.drop_the_rest();
        self.due = Some(now + limits::HALF_CLOSED_TUNNEL);
        if !matches!(manner, Manner::Direct) {
            self.down.preface = heads::refusal(status, reason);
        }
        None
    }

    /// Returns whether the tunnel goes on.
    pub fn handle_timeout(&mut self, watching: &Watching) -> bool {
        match std::mem::replace(&mut self.stage, TunnelStage::Relaying) {
            TunnelStage::Connecting(trip) => self.connect_next(trip, "the connection timed out", watching),
            TunnelStage::Resolving(trip) | TunnelStage::Greeting(trip) => {
                self.fail(&trip.route.origin, &trip.manner, "there was no answer in time", watching.now)
            }
            TunnelStage::Naming | TunnelStage::Asking | TunnelStage::Leaving(..) | TunnelStage::Relaying => {
                return false;
            }
        };
        true
    }
}

/// What has come so far, which stays in the socket. Its end is an error.
fn peek<'a>(socket: &TcpStream, scratch: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match unless_blocked(socket.peek(scratch))? {
        Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(&scratch[..count.unwrap_or(0)]),
    }
}
