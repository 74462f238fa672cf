//! Signals as input to the loop. Blocked signals reach a signalfd even in PID 1, which drops unhandled ones.

use super::check;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

pub struct Signals(pub File);

/// Whether the launcher, such as nohup, has asked that HUP be ignored. `Signals::block` forgets it.
pub fn is_hangup_ignored() -> bool {
    // SAFETY: sigaction fills the zeroed record and changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// A write past `ulimit -f` then fails like one to a full disk, and does not end the gateway.
pub fn survive_file_size_limit() {
    // SAFETY: the set is initialised before use, and no handler is installed.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGXFSZ);
        libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

/// A TERM that comes during `work` takes effect after it.
pub fn with_term_put_off<T>(work: impl FnOnce() -> T) -> T {
    let change = |how| {
        // SAFETY: the set is initialised before use, and no handler is installed.
        unsafe {
            let mut set: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&raw mut set, libc::SIGTERM);
            libc::sigprocmask(how, &raw const set, std::ptr::null_mut());
        }
    };
    change(libc::SIG_BLOCK);
    let outcome = work();
    change(libc::SIG_UNBLOCK);
    outcome
}

impl Signals {
    pub fn block() -> io::Result<Self> {
        // SAFETY: the set is initialised before use, no handler is installed, and the new descriptor is ours alone.
        unsafe {
            let mut set: libc::sigset_t = std::mem::zeroed();
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGCHLD] {
                libc::sigaddset(&raw mut set, signal);
            }
            check(libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut()))?;
            // Children inherit what our launcher ignored, and with SIGCHLD ignored they would vanish unreaped.
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGCHLD, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            let fd = check(libc::signalfd(-1, &raw const set, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    pub fn take(&mut self) -> Option<i32> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        self.0.read_exact(&mut record).ok()?;
        record.first_chunk().copied().map(i32::from_ne_bytes)
    }
}
