//! Finds the addresses of a host, in a process of its own so that the loop never waits.

use crate::base::timers::{Timer, Timers};
use crate::fetch::names::NameCache;
use crate::limits;
use crate::reactor::io::Io;
use crate::reactor::os::{Handle, Os};
use crate::sys::lookup;
use std::collections::BTreeMap;
use std::net::IpAddr;

struct Lookup {
    host: String,
    answer: Handle,
    timer: Timer,
}

pub struct Resolved {
    pub host: String,
    pub addresses: Vec<IpAddr>,
    /// What to report if there is no address.
    pub cause: String,
}

#[derive(Default)]
pub struct Lookups {
    by_pid: BTreeMap<i32, Lookup>,
    known: NameCache,
    /// When the process with this pid is given up on.
    pub timers: Timers<i32>,
}

impl Lookups {
    /// `None` if a lookup is under way.
    pub fn addresses(&mut self, host: &str, io: &mut Io<impl Os>) -> Result<Option<Vec<IpAddr>>, String> {
        let known = self.known.addresses(host, io.now);
        if known.is_none() && !self.by_pid.values().any(|lookup| lookup.host == host) {
            let started = io.os.start_lookup(host);
            let (pid, answer) = started.map_err(|error| format!("the name lookup could not start: {error}"))?;
            let mut timer = Timer::default();
            self.timers.set(&mut timer, pid, io.now + limits::LOOKUP_TIMEOUT);
            self.by_pid.insert(pid, Lookup { host: host.into(), answer, timer });
        }
        Ok(known)
    }

    /// A process has been reaped, which may have been a lookup.
    pub fn finish(&mut self, pid: i32, scratch: &mut [u8], io: &mut Io<impl Os>) -> Option<Resolved> {
        let Lookup { host, answer, mut timer } = self.by_pid.remove(&pid)?;
        self.timers.clear(&mut timer);
        let count = io.os.read(answer, scratch).unwrap_or(0);
        io.os.close(answer);
        let text = String::from_utf8_lossy(&scratch[..count]);
        let addresses = lookup::addresses_in(&text);
        self.known.learn(&host, &addresses, io.now);
        let cause =
            format!("the name lookup of {host} failed: {}", if count == 0 { "no answer in time" } else { &text });
        Some(Resolved { host, addresses, cause })
    }
}
