//! Everything that the loop asks of the system, so that the same loop can run on a simulated one.

use crate::base::Time;
use crate::base::budget::Budget;
use crate::config::command::Launch;
use crate::config::model::Config;
use crate::sys::census::Count;
use crate::sys::container::Room;
use crate::sys::procfs::Ancestry;
use crate::sys::sharing::TreeSize;
use std::ffi::CString;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;

/// What `take_signal` gives, once, when the process that started the gateway has ended. No signal has this number.
pub const PARENT_ENDED: i32 = 0;

/// An open socket or pipe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle(pub u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Listener,
    /// A signal has come, or a child has exited.
    Processes,
    Log,
    /// The stdin of a listening gateway, whose end is a request to stop.
    Lifeline,
    Conn,
    Child,
    ChildStderr,
    /// A new child has run its program, or has failed to.
    ChildStart,
    Upstream,
    /// The browser or the terminal, during a login.
    Login,
    /// What the real system does for sandboxed children. The loop never sees such an event.
    Warden,
}

const SUBJECTS: [Subject; 11] = [
    Subject::Listener,
    Subject::Processes,
    Subject::Log,
    Subject::Lifeline,
    Subject::Conn,
    Subject::Child,
    Subject::ChildStderr,
    Subject::ChildStart,
    Subject::Upstream,
    Subject::Login,
    Subject::Warden,
];

/// Names a record by its slot alone. A turn notes every event before it frees or makes any record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token(pub Subject, pub usize);

impl Token {
    pub fn number(self) -> usize {
        self.1 * SUBJECTS.len() + self.0 as usize
    }

    pub fn from_number(number: usize) -> Self {
        Self(SUBJECTS[number % SUBJECTS.len()], number / SUBJECTS.len())
    }
}

/// Edge-triggered.
pub struct Readiness {
    pub token: Token,
    pub is_readable: bool,
    pub is_writable: bool,
    pub has_hung_up: bool,
}

pub struct Spawned {
    pub pid: i32,
    pub stdin: Handle,
    pub stdout: Handle,
    pub stderr: Handle,
    pub kernel_bounds_memory: bool,
    /// It runs what its launcher would start, and not its command as written.
    pub is_learned: bool,
}

pub trait Os {
    fn poll(&mut self, events: &mut Vec<Readiness>, timeout: Option<Time>);
    /// For the records that the system keeps itself.
    fn share_budget(&mut self, _: &Budget) {}
    fn now(&self) -> Time;
    fn wall_clock(&self) -> SystemTime;
    /// Writes what it can of the log. Returns whether that was all.
    fn flush_log(&mut self) -> bool;

    fn accept(&mut self, token: Token) -> io::Result<Handle>;
    fn close_listener(&mut self);
    fn connect_to_socket(&mut self, path: &Path, token: Token) -> io::Result<Handle>;
    fn connect(&mut self, address: SocketAddr, token: Token) -> io::Result<Handle>;
    fn is_connected(&mut self, handle: Handle) -> io::Result<bool>;
    fn read(&mut self, handle: Handle, buffer: &mut [u8]) -> io::Result<usize>;
    fn write(&mut self, handle: Handle, slices: &[IoSlice]) -> io::Result<usize>;
    /// Of those written to a socket.
    fn unacknowledged_bytes(&mut self, socket: Handle) -> usize;
    fn is_from_loopback(&mut self, socket: Handle) -> bool;
    fn shut_down_writing(&mut self, handle: Handle);
    fn unread_bytes(&mut self, pipe: Handle) -> usize;
    /// Fits a child's stdout to a large message, or back. Returns whether the system has allowed it.
    fn set_wide(&mut self, pipe: Handle, is_wide: bool) -> bool;
    fn close(&mut self, handle: Handle);

    /// `slot` goes into the tokens of the child's pipes.
    fn spawn(&mut self, launch: &Launch, variables: &[CString], subreaper: bool, slot: usize) -> io::Result<Spawned>;
    /// Whether a new child could run its program, once that is known. It is said only once.
    fn finish_start(&mut self, pid: i32, launch: &Launch) -> Option<io::Result<()>>;
    /// Has an event tell when `finish_start` has news.
    fn watch_start(&mut self, pid: i32, slot: usize);
    /// Has every launcher asked anew what it would start.
    fn learn_again(&mut self, config: &Config);
    /// What children run in place of this launcher.
    fn learned_program(&self, launch: &Launch) -> Option<String>;
    /// A child has exited before it read anything. Returns whether to start it again, which is then as written.
    fn give_up_lesson(&mut self, pid: i32) -> bool;
    /// Starts a process that writes a host's addresses to the pipe, and exits.
    fn start_lookup(&mut self, host: &str) -> io::Result<(i32, Handle)>;
    /// Does `work` in a copy of the gateway, whose exit code is 0 or the system's number for its error.
    fn start_chore(&mut self, work: &dyn Fn() -> io::Result<()>) -> io::Result<i32>;
    /// Starts a program that is no server. Its stdout and stderr are for reading once it has exited.
    fn start_helper(&mut self, launch: &Launch) -> io::Result<(i32, [Handle; 2])>;
    /// Listens on loopback, and returns the port too.
    fn listen_for_browser(&mut self, address: SocketAddr) -> io::Result<(Handle, u16)>;
    fn accept_browser(&mut self, listener: Handle) -> io::Result<Handle>;
    /// Starts a program that may outlive the gateway, and shares no stream with it.
    fn start_detached(&mut self, launch: &Launch) -> io::Result<()>;
    fn take_signal(&mut self) -> Option<i32>;
    fn kill(&mut self, pid: i32, signal: i32);
    fn peek_exited(&mut self) -> Option<i32>;
    fn reap(&mut self, pid: i32) -> ExitStatus;
    /// `None` without /proc.
    fn own_children(&mut self) -> Option<Vec<i32>>;
    fn ancestry(&mut self, pid: i32) -> Option<Ancestry>;
    fn ticks_since_boot(&self) -> u64;
    /// Opens a pidfd. Without one, SIGCHLD leads to the same place.
    fn watch_exit(&mut self, pid: i32) -> Option<Handle>;
    fn raise_oom_score(&mut self, leader: i32);
    /// Does a slice of the work, and gives the count with the last.
    fn count_trees(&mut self) -> Option<Count>;
    fn kill_tree(&mut self, leader: i32);
    fn was_killed_for_memory(&self, leader: i32) -> bool;
    /// Whether the gateway is in a cgroup with a limit on memory.
    fn has_container(&self) -> bool;
    fn container_room(&self) -> Option<Room>;
    fn tree_size(&mut self, leader: i32) -> TreeSize;
    /// The part of a tree's `Usage` that its processes share with each other. It is dear to find.
    fn bytes_counted_twice(&mut self, leader: i32) -> u64;
}
