//! The real system, on one mio poll.

use super::launcher::{Launched, Launcher};
use super::os::{Handle, Os, PARENT_ENDED, Readiness, Spawned, Subject, Token};
use super::sockets::{Address, NewConnection, Sockets};
use super::watching::Watching;
use crate::base::budget::Budget;
use crate::base::logging::Sink;
use crate::base::{Time, earliest};
use crate::config::command::Launch;
use crate::config::model::{Config, Output};
use crate::limits;
use crate::sys::census::Count;
use crate::sys::container::{Container, Room};
use crate::sys::pipes::{self, Widening};
use crate::sys::procfs::{self, Ancestry};
use crate::sys::sharing::{Sharing, TreeSize};
use crate::sys::signals::Signals;
use crate::sys::stdio::Inherited;
use crate::sys::{chore, lookup, process, secrecy, signals, socket, warm};
use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll};
use slab::Slab;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Instant, SystemTime};

/// The process of `--exitWithProcess` has ended.
const WATCHED_PROCESS: Token = Token(Subject::Processes, 1);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

enum Endpoint {
    Socket(TcpStream),
    Unix(UnixStream),
    Listener(TcpListener),
    Pipe(File),
    /// A child's stdin. It is registered only once it has been full, and holds its token until then.
    Stdin(File, Option<Token>),
    Stdout(File, Option<Widening>),
    Inherited(Inherited),
}

impl Endpoint {
    fn fd(&self) -> RawFd {
        match self {
            Self::Socket(socket) => socket.as_raw_fd(),
            Self::Unix(socket) => socket.as_raw_fd(),
            Self::Listener(listener) => listener.as_raw_fd(),
            Self::Pipe(pipe) | Self::Stdin(pipe, _) | Self::Stdout(pipe, _) => pipe.as_raw_fd(),
            Self::Inherited(stream) => stream.as_raw_fd(),
        }
    }
}

pub struct Linux {
    poll: Poll,
    events: Events,
    started: Instant,
    signals: Signals,
    sockets: Sockets,
    endpoints: Slab<Endpoint>,
    log_sinks: Vec<(Sink, Inherited)>,
    pub launcher: Launcher,
    budget: Option<Budget>,
    sharing: Sharing,
    /// When the allocator gives back its idle warm mappings.
    release_due: Option<Instant>,
    has_procfs: bool,
    ignores_hangup: bool,
    /// The process that the gateway exits with.
    parent: Option<u32>,
    has_lost_watched_process: bool,
}

impl Linux {
    pub fn new(config: &Config) -> io::Result<Self> {
        // With a servers file HUP only reloads, which is wanted under nohup too.
        let ignores_hangup = signals::is_hangup_ignored() && (config.check || !config.is_reloadable());
        let mut linux = Self {
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            started: Instant::now(),
            signals: Signals::block()?,
            sockets: Sockets::default(),
            endpoints: Slab::new(),
            log_sinks: Vec::new(),
            launcher: Launcher::new(config),
            budget: None,
            sharing: Sharing::default(),
            release_due: None,
            has_procfs: procfs::is_usable(),
            ignores_hangup,
            parent: None,
            has_lost_watched_process: false,
        };
        secrecy::set_dumpable(config.switches.debuggable);
        process::become_subreaper();
        linux.learn_again(config);
        linux.register(linux.signals.0.as_raw_fd(), Token(Subject::Processes, 0), Interest::READABLE)?;
        for (sink, stream) in [
            (Sink::Stdout, Inherited::open(io::stdout().as_fd(), true)?),
            (Sink::Stderr, Inherited::open(io::stderr().as_fd(), true)?),
        ] {
            linux.log_sinks.push((sink, stream));
        }
        Ok(linux)
    }

    pub fn exit_with(&mut self, parent: u32) {
        // A parent in another PID namespace has the number 0 whether it lives or not, so the signal has to be believed.
        if parent == 0 {
            return process::signal_when_orphaned(libc::SIGTERM);
        }
        self.parent = Some(parent);
        // This one only makes the loop look, as it must now too: the parent may have ended already.
        process::signal_when_orphaned(libc::SIGCHLD);
        process::kill(std::process::id() as i32, libc::SIGCHLD);
    }

    pub fn exit_with_process(&mut self, pid: i32) -> io::Result<()> {
        self.add(Endpoint::Pipe(process::open_pidfd(pid)?), WATCHED_PROCESS, Interest::READABLE).map(drop)
    }

    pub fn file_limit(&self) -> usize {
        usize::try_from(self.launcher.file_limit.rlim_max).unwrap_or(usize::MAX)
    }

    pub fn listen(&mut self, sockets: Sockets) -> io::Result<Vec<Address>> {
        sockets.descriptors().try_for_each(|fd| self.register(fd, Token(Subject::Listener, 0), Interest::READABLE))?;
        self.sockets = sockets;
        self.sockets.addresses()
    }

    /// Stdin and stdout, for the conn in this slot.
    pub fn open_stdio(&mut self, token: Token) -> io::Result<(Handle, Handle)> {
        let stdin = Inherited::open(io::stdin().as_fd(), false)?;
        let stdout = Inherited::open(io::stdout().as_fd(), true)?;
        Ok((
            self.add(Endpoint::Inherited(stdin), token, Interest::READABLE)?,
            self.add(Endpoint::Inherited(stdout), token, Interest::WRITABLE)?,
        ))
    }

    /// Stdin, if a launcher holds its other end.
    pub fn open_lifeline(&mut self) -> Option<Handle> {
        let stdin = Inherited::open(io::stdin().as_fd(), false).ok().filter(|stdin| stdin.is_pipe_or_socket)?;
        self.add(Endpoint::Inherited(stdin), Token(Subject::Lifeline, 0), Interest::READABLE).ok()
    }

    /// Stdin, for what the user pastes.
    pub fn open_terminal(&mut self) -> Option<Handle> {
        let stdin = Inherited::open(io::stdin().as_fd(), false).ok()?;
        self.add(Endpoint::Inherited(stdin), Token(Subject::Login, 0), Interest::READABLE).ok()
    }

    fn register(&self, fd: RawFd, token: Token, interest: Interest) -> io::Result<()> {
        match self.poll.registry().register(&mut SourceFd(&fd), mio::Token(token.number()), interest) {
            // Files cannot be polled, and are always ready.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => Ok(()),
            outcome => outcome,
        }
    }

    fn add(&mut self, endpoint: Endpoint, token: Token, interest: Interest) -> io::Result<Handle> {
        self.register(endpoint.fd(), token, interest)?;
        Ok(Handle(self.endpoints.insert(endpoint) as u32))
    }

    fn endpoint(&mut self, handle: Handle) -> io::Result<&mut Endpoint> {
        self.endpoints.get_mut(handle.0 as usize).ok_or(io::ErrorKind::NotConnected.into())
    }

    fn highest_fd(&self) -> i32 {
        self.endpoints.iter().map(|(_, endpoint)| endpoint.fd()).max().unwrap_or(0).max(32)
    }

    /// Does the work that only the real system has. Returns how long it is until there is more.
    fn do_chores(&mut self) -> Option<Time> {
        if self.release_due.is_none() && warm::has_idle() {
            self.release_due = Some(Instant::now() + limits::SPARE_MEMORY_AGE);
        }
        let due = self.launcher.lessons.next_due().into_iter().chain(self.release_due).min()?;
        let now = Instant::now();
        if due <= now {
            self.release_due.take_if(|due| *due <= now).inspect(|_| warm::release_idle());
            self.launcher.continue_learning(now);
        }
        Some(due.saturating_duration_since(now))
    }

    fn serve_warden(&mut self, events: &mut Vec<Readiness>) {
        let (Some(warden), Some(budget)) = (&mut self.launcher.warden, &self.budget) else { return };
        events.extract_if(.., |event| event.token.0 == Subject::Warden).for_each(|event| warden.note(event.token.1));
        let now = self.started.elapsed();
        warden.serve(&mut Watching {
            registry: self.poll.registry(),
            now,
            budget,
            helpers: &mut self.launcher.helpers,
        });
        self.launcher.warden.take_if(|warden| warden.is_idle());
    }

    fn watch_child(&mut self, child: Launched, slot: usize) -> io::Result<Spawned> {
        let [stdin, stdout, stderr] = child.streams;
        self.register(stdout.as_raw_fd(), Token(Subject::Child, slot), Interest::READABLE)?;
        self.register(stderr.as_raw_fd(), Token(Subject::ChildStderr, slot), Interest::READABLE)?;

        let endpoints = [
            Endpoint::Stdin(stdin, Some(Token(Subject::Child, slot))),
            Endpoint::Stdout(stdout, None),
            Endpoint::Pipe(stderr),
        ];
        let [stdin, stdout, stderr] = endpoints.map(|endpoint| Handle(self.endpoints.insert(endpoint) as u32));
        self.launcher.warden.iter_mut().for_each(|warden| warden.await_output(child.pid, stdout));
        Ok(Spawned {
            pid: child.pid,
            stdin,
            stdout,
            stderr,
            kernel_bounds_memory: child.kernel_bounds_memory,
            is_learned: child.is_learned,
        })
    }
}

impl Os for Linux {
    fn poll(&mut self, events: &mut Vec<Readiness>, timeout: Option<Time>) {
        let timeout = earliest(timeout, self.do_chores());
        let warden_due = self.launcher.warden.as_ref().and_then(|warden| warden.next_due());
        let timeout = earliest(timeout, warden_due.map(|due| due.saturating_sub(self.now())));
        // The only possible error is an interruption, which is a turn without events.
        self.poll.poll(&mut self.events, timeout).ok();
        events.extend(self.events.iter().map(|event| Readiness {
            token: Token::from_number(event.token().0),
            is_readable: event.is_readable() || event.is_read_closed() || event.is_error(),
            is_writable: event.is_writable() || event.is_write_closed() || event.is_error(),
            has_hung_up: event.is_read_closed(),
        }));
        self.has_lost_watched_process |= events.iter().any(|event| event.token == WATCHED_PROCESS);
        self.serve_warden(events);
    }

    fn share_budget(&mut self, budget: &Budget) {
        self.budget = Some(budget.clone());
    }

    fn now(&self) -> Time {
        self.started.elapsed()
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }

    fn flush_log(&mut self) -> bool {
        let mut is_flushed = true;
        for index in 0..self.log_sinks.len() {
            let (sink, stream) = &mut self.log_sinks[index];
            let fd = stream.as_raw_fd();
            if !sink.flush_with(|bytes| stream.write(&[IoSlice::new(bytes)])) {
                // Only a sink that has blocked is watched. After the first time it is registered already.
                self.register(fd, Token(Subject::Log, 0), Interest::WRITABLE).ok();
                is_flushed = false;
            }
        }
        is_flushed
    }

    fn accept(&mut self, token: Token) -> io::Result<Handle> {
        match self.sockets.accept()? {
            NewConnection::Tcp(socket) => self.add(Endpoint::Socket(socket), token, BOTH),
            NewConnection::Unix(socket) => self.add(Endpoint::Unix(socket), token, BOTH),
        }
    }

    fn close_listener(&mut self) {
        // systemd holds duplicates, which would keep the events coming.
        for fd in self.sockets.descriptors() {
            self.poll.registry().deregister(&mut SourceFd(&fd)).ok();
        }
        self.sockets = Sockets::default();
    }

    fn connect_to_socket(&mut self, path: &Path, token: Token) -> io::Result<Handle> {
        self.add(Endpoint::Unix(UnixStream::connect(path)?), token, BOTH)
    }

    fn connect(&mut self, address: SocketAddr, token: Token) -> io::Result<Handle> {
        let socket = TcpStream::connect(address)?;
        socket::tune(&socket);
        self.add(Endpoint::Socket(socket), token, BOTH)
    }

    fn is_connected(&mut self, handle: Handle) -> io::Result<bool> {
        let Endpoint::Socket(socket) = self.endpoint(handle)? else { return Ok(true) };
        socket.take_error()?.map_or(Ok(socket.peer_addr().is_ok()), Err)
    }

    fn read(&mut self, handle: Handle, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match self.endpoint(handle)? {
            Endpoint::Socket(socket) => socket.read(buffer),
            Endpoint::Unix(socket) => socket.read(buffer),
            Endpoint::Listener(_) => Err(io::ErrorKind::NotConnected.into()),
            Endpoint::Pipe(pipe) | Endpoint::Stdin(pipe, _) | Endpoint::Stdout(pipe, None) => pipe.read(buffer),
            Endpoint::Stdout(pipe, Some(widening)) => widening.read(pipe, buffer),
            Endpoint::Inherited(stream) => stream.read(buffer),
        };
        if let Some(warden) = self.launcher.warden.as_mut().filter(|_| outcome.is_ok()) {
            warden.note_output(handle);
        }
        outcome
    }

    fn write(&mut self, handle: Handle, slices: &[IoSlice]) -> io::Result<usize> {
        match (self.endpoint(handle)?, slices) {
            (Endpoint::Socket(socket), [only]) => socket.write(only),
            (Endpoint::Socket(socket), _) => socket.write_vectored(slices),
            (Endpoint::Unix(socket), _) => socket.write_vectored(slices),
            (Endpoint::Listener(_), _) => Err(io::ErrorKind::NotConnected.into()),
            (Endpoint::Pipe(pipe) | Endpoint::Stdin(pipe, None) | Endpoint::Stdout(pipe, _), _) => {
                pipe.write_vectored(slices)
            }
            (Endpoint::Stdin(pipe, token), _) => {
                let fd = pipe.as_raw_fd();
                let outcome = pipe.write_vectored(slices);
                if let Some(token) =
                    token.take_if(|_| outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock))
                {
                    self.register(fd, token, Interest::WRITABLE)?;
                }
                outcome
            }
            (Endpoint::Inherited(stream), _) => stream.write(slices),
        }
    }

    fn shut_down_writing(&mut self, handle: Handle) {
        match self.endpoint(handle) {
            Ok(Endpoint::Socket(socket)) => drop(socket.shutdown(Shutdown::Write)),
            Ok(Endpoint::Unix(socket)) => drop(socket.shutdown(Shutdown::Write)),
            Ok(_) | Err(_) => {}
        }
    }

    fn unacknowledged_bytes(&mut self, socket: Handle) -> usize {
        if let Ok(Endpoint::Socket(socket)) = self.endpoint(socket) { socket::unacknowledged_bytes(socket) } else { 0 }
    }

    fn is_from_loopback(&mut self, socket: Handle) -> bool {
        match self.endpoint(socket) {
            Ok(Endpoint::Socket(socket)) => socket.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback()),
            other => matches!(other, Ok(Endpoint::Unix(_))),
        }
    }

    fn unread_bytes(&mut self, pipe: Handle) -> usize {
        if let Ok(Endpoint::Pipe(pipe) | Endpoint::Stdin(pipe, _) | Endpoint::Stdout(pipe, _)) = self.endpoint(pipe) {
            pipes::unread_bytes(pipe)
        } else {
            0
        }
    }

    fn set_wide(&mut self, pipe: Handle, is_wide: bool) -> bool {
        let Ok(Endpoint::Stdout(pipe, widening)) = self.endpoint(pipe) else { return false };
        let outcome = if is_wide { Widening::begin(pipe).map(Some) } else { Widening::end(pipe).map(|()| None) };
        outcome.map(|new| *widening = new).is_ok()
    }

    fn close(&mut self, handle: Handle) {
        // A child that is between clone and exec still holds a duplicate, which would keep the events coming.
        if let Some(endpoint) = self.endpoints.try_remove(handle.0 as usize)
            && !matches!(endpoint, Endpoint::Stdin(_, Some(_)))
        {
            self.poll.registry().deregister(&mut SourceFd(&endpoint.fd())).ok();
        }
    }

    fn spawn(&mut self, launch: &Launch, variables: &[CString], subreaper: bool, slot: usize) -> io::Result<Spawned> {
        let child = self.launcher.launch(launch, variables, subreaper)?;
        let pid = child.pid;
        self.watch_child(child, slot).inspect_err(|_| self.launcher.kill_tree(pid))
    }

    fn finish_start(&mut self, pid: i32, launch: &Launch) -> Option<io::Result<()>> {
        self.launcher.finish_start(pid, launch)
    }

    fn watch_start(&mut self, pid: i32, slot: usize) {
        // If this fails, the child's timer fetches the news a little later.
        self.launcher
            .start_fd(pid)
            .and_then(|fd| self.register(fd, Token(Subject::ChildStart, slot), Interest::READABLE).ok());
    }

    fn learn_again(&mut self, config: &Config) {
        self.launcher.tidy_up(config);
        self.launcher.lessons.begin(config, !config.is_one_off() && config.output != Output::Stdio);
    }

    fn learned_program(&self, launch: &Launch) -> Option<String> {
        self.launcher.lessons.program(launch)
    }

    fn give_up_lesson(&mut self, pid: i32) -> bool {
        self.launcher.give_up_lesson(pid)
    }

    fn start_lookup(&mut self, host: &str) -> io::Result<(i32, Handle)> {
        let (pid, answer) = lookup::start(host, self.highest_fd())?;
        self.launcher.helpers.push(pid);
        Ok((pid, Handle(self.endpoints.insert(Endpoint::Pipe(answer)) as u32)))
    }

    fn start_chore(&mut self, work: &dyn Fn() -> io::Result<()>) -> io::Result<i32> {
        let pid = chore::start(self.highest_fd(), None, work)?;
        self.launcher.helpers.push(pid);
        Ok(pid)
    }

    fn start_helper(&mut self, launch: &Launch) -> io::Result<(i32, [Handle; 2])> {
        let Launched { pid, streams: [_, stdout, stderr], .. } = self.launcher.launch(launch, &[], false)?;
        self.launcher.helpers.push(pid);
        pipes::set_nonblocking(&stdout)?;
        Ok((pid, [stdout, stderr].map(|pipe| Handle(self.endpoints.insert(Endpoint::Pipe(pipe)) as u32))))
    }

    fn listen_for_browser(&mut self, address: SocketAddr) -> io::Result<(Handle, u16)> {
        let listener = socket::listen(address)?;
        let port = listener.local_addr()?.port();
        Ok((self.add(Endpoint::Listener(listener), Token(Subject::Login, 0), Interest::READABLE)?, port))
    }

    fn accept_browser(&mut self, listener: Handle) -> io::Result<Handle> {
        let Endpoint::Listener(listener) = self.endpoint(listener)? else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let (socket, _) = listener.accept()?;
        self.add(Endpoint::Socket(socket), Token(Subject::Login, 0), Interest::READABLE)
    }

    fn start_detached(&mut self, launch: &Launch) -> io::Result<()> {
        self.launcher.start_detached(launch)
    }

    fn take_signal(&mut self) -> Option<i32> {
        while let Some(signal) = self.signals.take() {
            if signal != libc::SIGHUP || !self.ignores_hangup {
                return Some(signal);
            }
        }
        if std::mem::take(&mut self.has_lost_watched_process) {
            return Some(PARENT_ENDED);
        }
        self.parent.take_if(|parent| *parent != parent_id()).map(|_| PARENT_ENDED)
    }

    fn kill(&mut self, pid: i32, signal: i32) {
        self.launcher.kill(pid, signal);
    }

    fn peek_exited(&mut self) -> Option<i32> {
        process::peek_exited()
    }

    fn reap(&mut self, pid: i32) -> ExitStatus {
        let status = process::reap(pid);
        self.launcher.forget(pid);
        self.sharing.forget(pid);
        status
    }

    fn own_children(&mut self) -> Option<Vec<i32>> {
        let pid = std::process::id() as i32;
        let mut children = self.has_procfs.then(|| procfs::children(pid, pid).ok())??;
        children.retain(|child| !self.launcher.helpers.contains(child));
        Some(children)
    }

    fn ancestry(&mut self, pid: i32) -> Option<Ancestry> {
        procfs::ancestry(pid)
    }

    fn ticks_since_boot(&self) -> u64 {
        process::ticks_since_boot()
    }

    fn watch_exit(&mut self, pid: i32) -> Option<Handle> {
        self.add(Endpoint::Pipe(process::open_pidfd(pid).ok()?), Token(Subject::Processes, 0), Interest::READABLE).ok()
    }

    fn raise_oom_score(&mut self, leader: i32) {
        if self.has_procfs {
            procfs::raise_oom_score(leader);
        }
    }

    fn count_trees(&mut self) -> Option<Count> {
        self.launcher.count_trees()
    }

    fn kill_tree(&mut self, leader: i32) {
        self.launcher.kill_tree(leader);
    }

    fn was_killed_for_memory(&self, leader: i32) -> bool {
        self.launcher.cgroup(leader).is_some_and(|cgroup| cgroup.has_met_its_limit())
    }

    fn has_container(&self) -> bool {
        self.launcher.container.is_some()
    }

    fn container_room(&self) -> Option<Room> {
        self.launcher.container.as_ref().and_then(Container::room)
    }

    fn tree_size(&mut self, leader: i32) -> TreeSize {
        let tree = if self.has_procfs { procfs::footprints(leader) } else { Vec::new() };
        self.sharing.measure(leader, tree)
    }

    fn bytes_counted_twice(&mut self, leader: i32) -> u64 {
        procfs::bytes_counted_twice(leader)
    }
}
