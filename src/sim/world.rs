//! The simulated machine: a clock, bounded pipes with edge-triggered readiness, and processes.

use crate::base::Time;
use crate::reactor::os::{Readiness, Subject, Token};
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    capacity: usize,
    is_reader_gone: bool,
    is_writer_gone: bool,
    is_reset: bool,
    has_blocked_writer: bool,
    reader: Option<(usize, Token)>,
    writer: Option<(usize, Token)>,
}

/// One side of a socket, or of a pipe.
#[derive(Clone, Copy, Default)]
pub struct End {
    pub incoming: Option<usize>,
    pub outgoing: Option<usize>,
}

/// What the system keeps for one gateway.
#[derive(Default)]
pub struct Node {
    pub handles: Slab<End>,
    pub events: Vec<Readiness>,
    pub backlog: VecDeque<End>,
    pub is_listening: bool,
    pub signals: VecDeque<i32>,
}

/// What the server in a process will do wrong.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub deaf_until: Time,
    pub ignores_eof: bool,
    pub prints_banner: bool,
}

#[derive(Default)]
pub struct Process {
    pub node: usize,
    /// `None` is the gateway.
    pub parent: Option<i32>,
    pub status: Option<ExitStatus>,
    /// A server has these until it exits. A daemon has none.
    pub pipes: Option<[End; 3]>,
    pub habits: Habits,
    /// The value of the one variable that a caller gave it.
    pub owner: Option<String>,
    /// Its last argument, which is its entry's name.
    pub name: CString,
    /// Why its exec failed.
    pub start_errno: Option<i32>,
    ignores_term: bool,
}

impl Process {
    pub fn start(world: &mut World, node: usize, pipes: [End; 3], variables: &[CString]) -> i32 {
        world.last_pid += 2;
        let pid = world.last_pid;
        let deaf_until = if world.fault(10) { world.soon(3000) } else { world.soon(5) };
        let ignores_eof = world.fault(4);
        let ignores_term = world.fault(4);
        let prints_banner = world.fault(5);
        if prints_banner {
            world.write(pipes[2], b"a warning without a line break").ok();
        }
        if world.fault(5) {
            let daemon = Self { node, parent: Some(pid), ignores_term: world.fault(2), ..Self::default() };
            world.processes.insert(pid + 1, daemon);
        }
        let habits = Habits { deaf_until, ignores_eof, prints_banner };
        let owner = variables.first().map(|entry| entry.to_str().unwrap().replace("OWNER=", ""));
        world.processes.insert(
            pid,
            Self { node, pipes: Some(pipes), habits, owner, start_errno: None, ignores_term, ..Self::default() },
        );
        pid
    }

    pub fn signal(world: &mut World, pid: i32, signal: i32) {
        if signal == libc::SIGKILL || (signal == libc::SIGTERM && !world.processes[&pid].ignores_term) {
            Self::exit(world, pid, signal);
        }
    }

    pub fn exit(world: &mut World, pid: i32, status: i32) {
        let process = world.processes.get_mut(&pid).unwrap();
        process.status.get_or_insert(ExitStatus::from_raw(status));
        let node = process.node;
        process.pipes.take().into_iter().flatten().for_each(|end| world.close(end));
        world.processes.values_mut().for_each(|other| other.parent = other.parent.filter(|&parent| parent != pid));
        world.nodes[node].signals.push_back(libc::SIGCHLD);
        world.raise(Some((node, Token(Subject::Processes, 0))), true, false);
    }
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Time,
    /// Without faults, every call must succeed.
    pub has_faults: bool,
    pub is_server_modern: bool,
    /// Servers list their tools on two pages, and may fail between them.
    pub has_paged_lists: bool,
    /// Of a tool in those lists.
    pub description_bytes: usize,
    /// All clients are one caller, and share its child, so one may get the question of another.
    pub asks_any_client: bool,
    pub nodes: [Node; 2],
    pub processes: BTreeMap<i32, Process>,
    pub last_pid: i32,
    /// The calls that a server has run, none of which may run again.
    pub marks_run: BTreeSet<String>,
    /// `None` if no call needs a confirmation.
    pub marks_confirmed: Option<BTreeSet<String>>,
    /// Counts every transfer, so that the clock moves only when nothing else can.
    pub activity: u64,
    pipes: Vec<Pipe>,
}

impl World {
    pub fn new(random: fastrand::Rng, has_faults: bool, is_server_modern: bool) -> Self {
        Self {
            random,
            now: Time::ZERO,
            has_faults,
            is_server_modern,
            has_paged_lists: false,
            description_bytes: 0,
            asks_any_client: false,
            nodes: Default::default(),
            processes: Default::default(),
            last_pid: 100,
            marks_run: BTreeSet::new(),
            marks_confirmed: None,
            activity: 0,
            pipes: Vec::new(),
        }
    }

    pub fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.u32(..one_in) == 0
    }

    pub fn soon(&mut self, at_most_ms: u64) -> Time {
        self.now + Time::from_millis(self.random.u64(..=at_most_ms))
    }

    /// The reading end and the writing end.
    pub fn pipe(&mut self) -> (End, End) {
        let capacity = [1000, 8192, 65536, 65536][self.random.usize(..4)];
        self.pipes.push(Pipe { capacity, ..Pipe::default() });
        let pipe = Some(self.pipes.len() - 1);
        (End { incoming: pipe, outgoing: None }, End { incoming: None, outgoing: pipe })
    }

    pub fn connect(&mut self, node: usize) -> io::Result<End> {
        if !self.nodes[node].is_listening {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let ((server_in, client_out), (client_in, server_out)) = (self.pipe(), self.pipe());
        self.nodes[node].backlog.push_back(End { incoming: server_in.incoming, outgoing: server_out.outgoing });
        self.raise(Some((node, Token(Subject::Listener, 0))), true, false);
        Ok(End { incoming: client_in.incoming, outgoing: client_out.outgoing })
    }

    pub fn raise(&mut self, watcher: Option<(usize, Token)>, is_readable: bool, has_hung_up: bool) {
        if let Some((node, token)) = watcher {
            self.nodes[node].events.push(Readiness { token, is_readable, is_writable: !is_readable, has_hung_up });
        }
        self.activity += 1;
    }

    /// As epoll does, it reports what is ready already.
    pub fn watch(&mut self, end: End, watcher: Option<(usize, Token)>) {
        if let Some(pipe) = end.incoming.map(|pipe| &mut self.pipes[pipe]) {
            pipe.reader = watcher;
            let has_bytes = !pipe.bytes.is_empty();
            let is_writer_gone = pipe.is_writer_gone;
            self.raise(watcher.filter(|_| has_bytes || is_writer_gone), true, is_writer_gone);
        }
        if let Some(pipe) = end.outgoing {
            self.pipes[pipe].writer = watcher;
            self.raise(watcher, false, false);
        }
    }

    /// A closed descriptor has no more events, which must not reach the next record in its slot.
    pub fn forget_events(&mut self, node: usize, end: End) {
        let reader = end.incoming.and_then(|pipe| self.pipes[pipe].reader).map(|it| it.1);
        let writer = end.outgoing.and_then(|pipe| self.pipes[pipe].writer).map(|it| it.1);
        self.nodes[node].events.retain(|event| Some(event.token) != if event.is_readable { reader } else { writer });
    }

    /// Often less than was asked for.
    fn portion(&mut self, available: usize) -> usize {
        if self.random.u8(..5) == 0 { self.random.usize(1..=available) } else { available }
    }

    pub fn unread_bytes(&self, end: End) -> usize {
        end.incoming.map_or(0, |pipe| self.pipes[pipe].bytes.len())
    }

    pub fn read(&mut self, end: End, buffer: &mut [u8]) -> io::Result<usize> {
        let index = end.incoming.expect("the end can be read");
        match &self.pipes[index] {
            pipe if pipe.is_reset => return Err(ErrorKind::ConnectionReset.into()),
            pipe if pipe.bytes.is_empty() => {
                return if pipe.is_writer_gone { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) };
            }
            _ => {}
        }
        let count = self.portion(self.pipes[index].bytes.len().min(buffer.len()));
        let pipe = &mut self.pipes[index];
        io::Read::read_exact(&mut pipe.bytes, &mut buffer[..count])?;
        // What a short read left behind counts as having come just after it.
        let reader = pipe.reader.filter(|_| count < buffer.len() && !pipe.bytes.is_empty());
        let writer = pipe.writer.filter(|_| std::mem::take(&mut pipe.has_blocked_writer));
        let is_writer_gone = pipe.is_writer_gone;
        self.raise(reader, true, is_writer_gone);
        self.raise(writer, false, false);
        Ok(count)
    }

    pub fn write(&mut self, end: End, bytes: &[u8]) -> io::Result<usize> {
        let index = end.outgoing.expect("the end can be written");
        let pipe = &mut self.pipes[index];
        if pipe.is_reader_gone || pipe.is_writer_gone {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let room = pipe.capacity - pipe.bytes.len();
        if room == 0 {
            pipe.has_blocked_writer = true;
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = self.portion(room.min(bytes.len()));
        self.pipes[index].bytes.extend(&bytes[..count]);
        self.raise(self.pipes[index].reader, true, false);
        Ok(count)
    }

    pub fn shut_down_writing(&mut self, end: End) {
        if let Some(pipe) = end.outgoing {
            self.pipes[pipe].is_writer_gone = true;
            self.raise(self.pipes[pipe].reader, true, true);
        }
    }

    pub fn close(&mut self, end: End) {
        self.watch(end, None);
        self.shut_down_writing(end);
        if let Some(pipe) = end.incoming {
            self.pipes[pipe].is_reader_gone = true;
            self.pipes[pipe].bytes = VecDeque::new();
            self.raise(self.pipes[pipe].writer, false, false);
        }
    }

    pub fn reset(&mut self, end: End) {
        end.outgoing.into_iter().for_each(|pipe| self.pipes[pipe].is_reset = true);
        self.close(end);
    }
}
