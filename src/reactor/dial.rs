//! Connects to a remote: name lookup, each address in turn, a proxy's tunnel, and TLS.

use super::duplex::Duplex;
use super::os::{Handle, Os, Role, Token};
use super::upstreams::State;
use super::{Alarm, Peer, Reactor, UpstreamId};
use crate::base::Time;
use crate::base::arena::Key;
use crate::base::budget::Pool;
use crate::base::timers::Timer;
use crate::config::remote::{Origin, RemoteConfig};
use crate::fetch::response::Response;
use crate::limits;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

struct Lookup {
    host: String,
    answer: Handle,
    timer: Timer,
}

/// Only configured hosts are ever looked up, which bounds both maps.
#[derive(Default)]
pub(super) struct Lookups {
    by_pid: BTreeMap<i32, Lookup>,
    known: BTreeMap<String, (Time, Vec<IpAddr>)>,
}

impl Lookups {
    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.by_pid.keys().copied()
    }
}

/// Where the TCP connection goes.
fn first_hop(config: &RemoteConfig) -> &Origin {
    config.proxy.as_ref().map_or(&config.origin, |proxy| &proxy.origin)
}

impl<O: Os> Reactor<O> {
    pub(super) fn dial(&mut self, id: UpstreamId) {
        let Some(host) = self.upstreams.get(id).map(|upstream| first_hop(&upstream.config).host.clone()) else {
            return;
        };
        let known = self.lookups.known.get(&host).filter(|(since, _)| self.hub.now < *since + limits::LOOKUP_AGE);
        let addresses = match (host.parse(), known) {
            (Ok(address), _) => vec![address],
            // An empty root has no /etc/hosts.
            _ if host == "localhost" || host.ends_with(".localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            (_, Some((_, addresses))) => addresses.clone(),
            (_, None) => return self.look_up(id, host),
        };
        self.connect(id, addresses, "it has no address");
    }

    fn look_up(&mut self, id: UpstreamId, host: String) {
        if self.lookups.by_pid.values().any(|lookup| lookup.host == host) {
            return;
        }
        match self.os.start_lookup(&host) {
            Ok((pid, answer)) => {
                let mut timer = Timer::default();
                self.timers.set(&mut timer, Alarm::Lookup(pid), self.hub.now + limits::LOOKUP_TIMEOUT);
                self.lookups.by_pid.insert(pid, Lookup { host, answer, timer });
            }
            Err(error) => self.fail_upstream(id, format!("the name lookup could not start: {error}")),
        }
    }

    /// A process has been reaped, which may have been a lookup.
    pub(super) fn finish_lookup(&mut self, pid: i32) {
        let Some(Lookup { host, answer, mut timer }) = self.lookups.by_pid.remove(&pid) else { return };
        self.timers.clear(&mut timer);
        let count = self.os.read(answer, &mut self.scratch).unwrap_or(0);
        self.os.close(answer);
        let text = String::from_utf8_lossy(&self.scratch[..count]).into_owned();
        let addresses: Vec<IpAddr> = text.split(' ').map_while(|word| word.parse().ok()).collect();
        if !addresses.is_empty() {
            self.lookups.known.insert(host.clone(), (self.hub.now, addresses.clone()));
        }
        let cause =
            format!("the name lookup of {host} failed: {}", if text.is_empty() { "no answer in time" } else { &text });
        for id in self.upstreams.ids_where(|upstream| {
            matches!(upstream.state, State::Resolving) && first_hop(&upstream.config).host == host
        }) {
            self.connect(id, addresses.clone(), &cause);
        }
    }

    /// Tries the first of `addresses`. `cause` is the failure to report if there is none.
    pub(super) fn connect(&mut self, id: UpstreamId, mut addresses: Vec<IpAddr>, cause: &str) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        upstream.duplex.close(&mut self.os);
        if addresses.is_empty() {
            return self.fail_upstream(id, cause.to_owned());
        }
        let address = addresses.remove(0);
        match self.os.connect((address, first_hop(&upstream.config).port).into(), Token(Role::Upstream, id.index())) {
            Ok(handle) => {
                let (is_queued, is_dirty) = (upstream.duplex.is_queued, upstream.duplex.is_dirty);
                upstream.duplex = Duplex::new(&self.budget, Pool::Reply, Some(handle), Some(handle));
                (upstream.duplex.is_queued, upstream.duplex.is_dirty, upstream.duplex.is_writable) =
                    (is_queued, is_dirty, false);
                // One dead address must not use up the patience for all of them.
                let patience = if addresses.is_empty() { limits::CONNECT_TIMEOUT } else { limits::CONNECT_TIMEOUT / 4 };
                upstream.state = State::Connecting(addresses);
                self.timers.set(&mut upstream.timer, Alarm::Peer(Peer::Upstream(id)), self.hub.now + patience);
            }
            Err(error) => self.connect_next(id, addresses, &error),
        }
    }

    fn connect_next(&mut self, id: UpstreamId, addresses: Vec<IpAddr>, error: &std::io::Error) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let via = upstream
            .config
            .proxy
            .as_ref()
            .map(|proxy| format!(" to the proxy {}", proxy.origin.host_and_port()))
            .unwrap_or_default();
        // An address family that this host lacks says less than a refusal does.
        upstream.was_refused |= error.kind() == ErrorKind::ConnectionRefused;
        let cause = if upstream.was_refused {
            format!("the connection{via} was refused")
        } else {
            format!("the connection{via} failed: {error}")
        };
        self.connect(id, addresses, &cause);
    }

    /// `has_timed_out` gives up on the current address.
    pub(super) fn check_connection(&mut self, id: UpstreamId, has_timed_out: bool) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let (State::Connecting(addresses), Some(handle)) = (&mut upstream.state, upstream.duplex.input) else { return };
        match self
            .os
            .is_connected(handle)
            .and_then(|is_up| if is_up || !has_timed_out { Ok(is_up) } else { Err(ErrorKind::TimedOut.into()) })
        {
            Ok(false) => {}
            Ok(true) => {
                upstream.duplex.is_writable = true;
                self.timers.set(
                    &mut upstream.timer,
                    Alarm::Peer(Peer::Upstream(id)),
                    self.hub.now + limits::CONNECT_TIMEOUT,
                );
                let Some(proxy) = upstream.config.proxy.as_ref().filter(|_| upstream.config.origin.is_tls) else {
                    return self.secure(id);
                };
                let target = upstream.config.origin.host_and_port();
                upstream.duplex.outbox.push_format(format_args!(
                    "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
                    proxy.authorization
                ));
                upstream.state = State::Tunnelling(Box::<Response>::default());
                self.mark_dirty(Peer::Upstream(id));
            }
            Err(error) => {
                let addresses = std::mem::take(addresses);
                self.connect_next(id, addresses, &error);
            }
        }
    }

    pub(super) fn read_tunnel_reply(&mut self, id: UpstreamId, mut input: &[u8]) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let State::Tunnelling(response) = &mut upstream.state else { return };
        match response
            .decode(&mut upstream.duplex.inbox, &mut input, &mut &[][..])
            .map(|_| response.head.as_ref().map(|head| head.status))
        {
            Ok(None) => {}
            Ok(Some(200..300)) => self.secure(id),
            Ok(Some(status)) => self.fail_upstream(id, format!("the proxy refused a tunnel with HTTP {status}")),
            Err(cause) => self.fail_upstream(id, format!("the proxy failed: {cause}")),
        }
    }

    fn secure(&mut self, id: UpstreamId) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let origin = &upstream.config.origin;
        match origin.is_tls.then(|| self.tls.connect(&origin.host, &self.budget)).transpose() {
            Ok(tls) => {
                (upstream.duplex.tls, upstream.state) = (tls, State::Open);
                self.send_job(id);
            }
            Err(error) => self.fail_upstream(id, error.to_string()),
        }
    }
}
