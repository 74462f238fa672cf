//! The system calls that a sandbox's filter passes to the gateway. The thread that made one waits for the verdict.

use super::{check, chore, process, procfs, raw, rights};
use std::ffi::{c_int, c_long};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

#[derive(Clone, Copy)]
pub struct SystemCall {
    pub id: u64,
    pub thread: i32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl SystemCall {
    /// The low half, which is all that the kernel reads of an int.
    pub fn int(&self, index: usize) -> c_int {
        self.arguments[index] as c_int
    }
}

#[derive(Debug, PartialEq)]
pub enum Ruling {
    /// The kernel makes the call, and reads its memory and descriptors anew. Another thread may have changed those, so
    /// this is safe only where Landlock still judges the call, or where its numbers alone were judged.
    Proceed,
    Return(c_int),
    Fail(i32),
}

pub enum Heard {
    Call(SystemCall),
    Nothing,
    /// No process is left under the filter.
    End,
}

pub struct CallChannel(OwnedFd);

impl AsRawFd for CallChannel {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Whether a filter can pass calls to this process, and this process may read the memory that they point to.
pub fn are_available() -> bool {
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may_read = match yama.trim() {
        "2" => rights::may_trace_anyone(),
        scope => scope != "3",
    };
    // SAFETY: the call takes no pointers.
    let is_filtered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } != 0;
    // Of the filters on one process, only one can have a channel.
    let is_free = || chore::start(2, None, &open_channel).is_ok_and(|pid| process::reap(pid).success());
    may_read && procfs::is_usable() && (!is_filtered || is_free())
}

fn open_channel() -> io::Result<()> {
    let mut allow = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as usize;
    // SAFETY: the second call reads the program.
    let outcome = unsafe {
        raw::call(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as usize, 1]).ok();
        raw::call(libc::SYS_seccomp, [libc::SECCOMP_SET_MODE_FILTER as usize, flags, &raw const program as usize])
    };
    outcome.map(drop).map_err(io::Error::from_raw_os_error)
}

/// What carries one descriptor over a Unix socket.
#[repr(C)]
struct RightsMessage {
    length: usize,
    level: c_int,
    kind: c_int,
    fd: c_int,
}

/// Lends `transfer` a message of one byte with this envelope.
fn with_message<T>(envelope: &mut RightsMessage, transfer: impl FnOnce(*mut libc::msghdr) -> T) -> T {
    let mut byte = 0_u8;
    let mut content = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are a valid message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = &raw mut content;
    message.msg_iovlen = 1;
    message.msg_control = std::ptr::from_mut(envelope).cast();
    message.msg_controllen = size_of::<RightsMessage>() as _;
    transfer(&raw mut message)
}

/// A new child sends the gateway its channel. This touches only the stack.
pub(super) fn send_channel(socket: usize, channel: usize) -> Result<usize, i32> {
    let length = std::mem::offset_of!(RightsMessage, fd) + size_of::<c_int>();
    let mut envelope = RightsMessage { length, level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS, fd: channel as c_int };
    // SAFETY: the call reads the message.
    with_message(&mut envelope, |message| unsafe { raw::call(libc::SYS_sendmsg, [socket, message as usize]) })
}

impl CallChannel {
    pub fn receive(socket: &UnixStream) -> io::Result<Self> {
        let mut envelope = RightsMessage { length: 0, level: 0, kind: 0, fd: -1 };
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        // SAFETY: the call writes within the message.
        check(with_message(&mut envelope, |message| unsafe { libc::recvmsg(socket.as_raw_fd(), message, flags) }))?;
        if envelope.kind != libc::SCM_RIGHTS || envelope.fd < 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(envelope.fd) }))
    }

    pub fn next(&self) -> Heard {
        loop {
            let mut watched = libc::pollfd { fd: self.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: each call writes one record of its kind, for which zeros are valid.
            let notice = unsafe {
                // Taking a call would wait for one, whatever the descriptor's flags.
                libc::poll(&raw mut watched, 1, 0);
                if watched.revents & libc::POLLIN == 0 {
                    return if watched.revents & libc::POLLHUP == 0 { Heard::Nothing } else { Heard::End };
                }
                let mut notice: libc::seccomp_notif = std::mem::zeroed();
                check(libc::ioctl(self.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice)).map(|_| notice)
            };
            match notice {
                Ok(libc::seccomp_notif { id, pid, data, .. }) => {
                    let number = data.nr.into();
                    return Heard::Call(SystemCall { id, thread: pid as i32, number, arguments: data.args });
                }
                // A signal has just interrupted it.
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => {}
                Err(_) => return Heard::End,
            }
        }
    }

    /// While a thread waits, its number cannot have gone to another.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the call reads the id.
        unsafe { libc::ioctl(self.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    pub fn answer(&self, id: u64, ruling: &Ruling) {
        let mut answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match *ruling {
            Ruling::Proceed => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ruling::Return(value) => answer.val = value.into(),
            Ruling::Fail(errno) => answer.error = -errno,
        }
        // SAFETY: the call reads the answer. It fails only if nobody waits for that.
        unsafe { libc::ioctl(self.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }

    /// Gives the waiting thread a copy of a descriptor, in the place of one of its own or else under a new number.
    pub fn hand(&self, id: u64, fd: RawFd, place: Option<c_int>, closes_at_exec: bool) -> io::Result<c_int> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: if place.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: fd as u32,
            newfd: place.unwrap_or(0) as u32,
            newfd_flags: if closes_at_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the call reads the request.
        check(unsafe { libc::ioctl(self.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) })
    }
}
