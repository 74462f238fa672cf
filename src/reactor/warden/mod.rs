//! Keeps the promises of a sandbox that Landlock cannot. A child's filter passes certain system calls here, and the
//! thread that made one waits for the ruling. A **ward** is all the processes under one such filter.
//!
//! Whatever a call points to can change while it waits. So where the ruling depends on that, the gateway makes the call
//! itself, from its own copy and with the child's rights. `files`, `signals` and `sockets` hold the rules.

pub mod charter;
mod files;
mod signals;
mod sockets;

use super::egress::{HostProxy, Permit};
use super::os::Handle;
use super::watching::{Watched, Watching};
use crate::base::Time;
use crate::base::arena::{Arena, Key, keys};
use crate::base::budget::Charge;
use crate::limits;
use crate::sys::notices::{CallChannel, Heard, Ruling, SystemCall};
use crate::sys::waiter::WaitingThread;
use crate::sys::{moves, seccomp};
use charter::Charter;
use mio::net::TcpStream;
use sockets::Connecting;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

keys!(WardId, ConnectId);

enum WardLine {
    /// The child sends its channel over this, just before its exec.
    Awaited(UnixStream),
    Open(CallChannel),
}

struct Ward {
    line: WardLine,
    charter: Charter,
    /// The child, until it is reaped. Its descendants may go on.
    leader: Option<i32>,
    waiting_connects: usize,
}

/// A blocking `connect`, whose thread waits until the socket that it has been given is connected.
struct WaitingConnect {
    ward: WardId,
    call: u64,
    socket: TcpStream,
    _charge: Charge,
}

pub struct Warden {
    wards: Arena<WardId, Ward>,
    connects: Arena<ConnectId, WaitingConnect>,
    /// Only while some ward has a list of hosts.
    proxy: Option<Box<HostProxy>>,
    most_tunnels: usize,
    ready: BTreeSet<(Watched, usize)>,
    /// The children that may still be fetching their server, by their stdout.
    silent: BTreeMap<u32, Rc<Permit>>,
}

fn failure(error: &io::Error) -> Ruling {
    Ruling::Fail(error.raw_os_error().unwrap_or(libc::EINVAL))
}

impl Warden {
    pub fn new(file_limit: usize) -> Self {
        Self {
            wards: Arena::default(),
            connects: Arena::default(),
            proxy: None,
            most_tunnels: limits::TUNNELS.min(file_limit / 8),
            ready: BTreeSet::new(),
            silent: BTreeMap::new(),
        }
    }

    pub fn admit(&mut self, leader: i32, socket: UnixStream, charter: Charter) {
        let ward = Ward { line: WardLine::Awaited(socket), charter, leader: Some(leader), waiting_connects: 0 };
        self.ready.insert((Watched::Ward, self.wards.insert(ward).index()));
    }

    /// A child's first output shows that its launcher is done.
    pub fn await_output(&mut self, leader: i32, stdout: Handle) {
        let ward = self.wards.values_mut().find(|ward| ward.leader == Some(leader));
        self.silent.extend(ward.and_then(|ward| Some((stdout.0, ward.charter.permit.clone()?))));
    }

    pub fn note_output(&mut self, stdout: Handle) {
        if let Some(permit) = self.silent.remove(&stdout.0) {
            permit.end_fetching();
            self.proxy.iter_mut().for_each(|proxy| proxy.close_registries(&permit));
        }
    }

    /// For every process that has been reaped.
    pub fn forget(&mut self, pid: i32) {
        let Some(ward) = self.wards.values_mut().find(|ward| ward.leader == Some(pid)) else { return };
        ward.leader = None;
        if let Some(permit) = &ward.charter.permit {
            permit.end_fetching();
            self.silent.retain(|_, other| !Rc::ptr_eq(other, permit));
            self.proxy.iter_mut().for_each(|proxy| proxy.close_registries(permit));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.wards.is_empty()
    }

    pub fn next_due(&self) -> Option<Time> {
        if self.ready.is_empty() { self.proxy.as_ref()?.next_due() } else { Some(Time::ZERO) }
    }

    pub fn note(&mut self, slot: usize) {
        self.ready.insert(Watched::in_slot(slot));
    }

    /// Gives each record that is ready its share of a turn.
    pub fn serve(&mut self, watching: &mut Watching) {
        for (kind, index) in std::mem::take(&mut self.ready) {
            let has_more = match kind {
                Watched::Ward => self.serve_ward(index, watching),
                Watched::Connect => {
                    self.finish_connect(index, watching);
                    false
                }
                Watched::Door | Watched::Tunnel | Watched::Lookup => {
                    self.proxy.as_mut().is_some_and(|proxy| proxy.serve(kind, index, watching))
                }
            };
            self.ready.extend(has_more.then_some((kind, index)));
        }
        self.proxy.iter_mut().for_each(|proxy| proxy.finish_turn(watching));
    }

    /// Returns whether more calls may be waiting.
    fn serve_ward(&mut self, index: usize, watching: &Watching) -> bool {
        for _ in 0..limits::RULINGS_A_TURN {
            let Some((id, ward)) = self.wards.at_index(index) else { return false };
            match ward.hear(index, watching) {
                Heard::Call(call) => self.rule(id, call, watching),
                Heard::Nothing => return false,
                Heard::End => self.dismiss(id, watching),
            }
        }
        true
    }

    fn rule(&mut self, id: WardId, call: SystemCall, watching: &Watching) {
        let Some(Ward { line: WardLine::Open(channel), charter, leader, .. }) = self.wards.get(id) else { return };
        let thread = WaitingThread { channel, call };
        let ruling = match call.number {
            libc::SYS_socket => sockets::make_unix(&thread),
            libc::SYS_bind => sockets::bind(&thread, charter),
            libc::SYS_listen => sockets::listen(&thread, charter),
            libc::SYS_connect => {
                if charter.permit.is_some() && self.proxy.is_none() {
                    self.proxy = Some(Box::new(HostProxy::new(self.most_tunnels, watching.budget)));
                }
                match sockets::connect(&thread, charter, self.proxy.as_deref_mut(), watching) {
                    Ok(Connecting::Blocked(socket)) => return self.await_connect(id, call.id, socket, watching),
                    Ok(Connecting::Settled(ruling)) => Ok(ruling),
                    Err(error) => Err(error),
                }
            }
            number if moves::calls().any(|other| other == number) => files::move_file(&thread, charter),
            number => match (seccomp::opening_flags_argument(number), seccomp::recipient_argument(number)) {
                (Some(flags), _) => Ok(files::open(&thread, flags, charter)),
                (_, Some(recipient)) => Ok(signals::judge(&call, call.int(recipient), *leader)),
                (None, None) => files::change_attribute(&thread, charter),
            },
        };
        channel.answer(call.id, &ruling.unwrap_or_else(|error| failure(&error)));
    }

    fn await_connect(&mut self, id: WardId, call: u64, socket: TcpStream, watching: &Watching) {
        let Some(Ward { line: WardLine::Open(channel), waiting_connects, .. }) = self.wards.get_mut(id) else { return };
        if *waiting_connects < limits::WAITING_CONNECTS
            && let Some(charge) = watching.budget.waiting_record(size_of::<WaitingConnect>())
            && watching.watch(&socket, Watched::Connect, self.connects.next_id().index()).is_ok()
        {
            *waiting_connects += 1;
            self.connects.insert(WaitingConnect { ward: id, call, socket, _charge: charge });
        } else {
            channel.answer(call, &Ruling::Fail(libc::ENOBUFS));
        }
    }

    fn finish_connect(&mut self, index: usize, watching: &Watching) {
        let Some((id, connect)) = self.connects.at_index(index) else { return };
        let ruling = match connect.socket.take_error() {
            Ok(None) if connect.socket.peer_addr().is_ok() => Ruling::Return(0),
            Ok(None) => return,
            Ok(Some(error)) | Err(error) => failure(&error),
        };
        self.end_connect(id, &ruling, watching);
    }

    fn end_connect(&mut self, id: ConnectId, ruling: &Ruling, watching: &Watching) {
        let Some(connect) = self.connects.remove(id) else { return };
        watching.unwatch(&connect.socket);
        if let Some(Ward { line: WardLine::Open(channel), waiting_connects, .. }) = self.wards.get_mut(connect.ward) {
            *waiting_connects -= 1;
            channel.answer(connect.call, ruling);
        }
    }

    fn dismiss(&mut self, id: WardId, watching: &Watching) {
        for connect in self.connects.ids_where(|connect| connect.ward == id) {
            self.end_connect(connect, &Ruling::Fail(libc::ECONNABORTED), watching);
        }
        let Some(Ward { charter: Charter { permit: Some(permit), .. }, .. }) = self.wards.remove(id) else { return };
        self.silent.retain(|_, other| !Rc::ptr_eq(other, &permit));
        self.proxy.iter_mut().for_each(|proxy| proxy.close_all(&permit));
        if self.wards.iter().all(|(_, ward)| ward.charter.permit.is_none()) {
            self.proxy = None;
        }
    }
}

impl Ward {
    fn hear(&mut self, index: usize, watching: &Watching) -> Heard {
        if let WardLine::Awaited(socket) = &self.line {
            // It may be watched already.
            watching.watch(socket, Watched::Ward, index).ok();
            let channel = CallChannel::receive(socket);
            if channel.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Heard::Nothing;
            }
            watching.unwatch(socket);
            // Without its channel, every call that the filter passes on fails.
            let channel = channel.and_then(|channel| watching.watch(&channel, Watched::Ward, index).map(|()| channel));
            let Ok(channel) = channel else { return Heard::End };
            self.line = WardLine::Open(channel);
        }
        match &self.line {
            WardLine::Open(channel) => channel.next(),
            WardLine::Awaited(_) => Heard::Nothing,
        }
    }
}
