//! Signalling and reaping children, and the gateway's own process settings.

use super::check;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// A negative `pid` names a group. The caller must hold the process, or the group's leader, unreaped.
pub fn kill(pid: i32, signal: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(pid, signal) };
}

/// A descriptor that becomes readable when the process exits. Old kernels and seccomp filters refuse it.
pub fn open_pidfd(pid: i32) -> io::Result<File> {
    // SAFETY: the call takes no pointers, and returns a new descriptor that nothing else owns.
    unsafe { check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|fd| File::from_raw_fd(fd as c_int)) }
}

/// Of a process or a thread.
pub fn session_of(pid: i32) -> Option<i32> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::getsid(pid) }).ok()
}

pub fn group_of(pid: i32) -> Option<i32> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::getpgid(pid) }).ok()
}

pub fn has_members(group: i32) -> bool {
    // SAFETY: the call takes no pointers, and sends nothing.
    check(unsafe { libc::kill(-group, 0) }).err().is_none_or(|error| error.raw_os_error() != Some(libc::ESRCH))
}

/// A child that has exited. It stays a zombie, so its pid cannot be reused until `reap`.
pub fn peek_exited() -> Option<i32> {
    // SAFETY: waitid fills the zeroed record, whose pid stays 0 when no child has exited.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &raw mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        info.si_pid()
    };
    (pid > 0).then_some(pid)
}

/// Blocks, and leaves the process unreaped. Without pidfds it does not wait.
pub fn wait_for_exit(pid: i32, most: Duration) {
    let Ok(process) = open_pidfd(pid) else { return };
    let mut wanted = libc::pollfd { fd: process.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the call reads and writes one record.
    unsafe { libc::poll(&raw mut wanted, 1, most.as_millis() as c_int) };
}

pub fn reap(pid: i32) -> ExitStatus {
    let mut status = 0;
    // SAFETY: waitpid writes one int.
    unsafe { libc::waitpid(pid, &raw mut status, 0) };
    ExitStatus::from_raw(status)
}

pub fn become_subreaper() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
}

/// The signal comes whenever the thread that is the gateway's parent ends, even if its process lives on.
pub fn signal_when_orphaned(signal: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) };
}

/// Raises the limit on open files to its ceiling. Returns the limit as it was, which children get back.
pub fn raise_file_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: each call reads or writes one rlimit.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
    limit
}

pub fn page_bytes() -> u64 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn machine_memory_bytes() -> u64 {
    // SAFETY: the call takes no pointers.
    page_bytes() * unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 }
}

/// The clock by which /proc dates processes, in its ticks of 10 ms.
pub fn ticks_since_boot() -> u64 {
    // SAFETY: clock_gettime fills the zeroed record.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_millis() as u64 / 10
}

/// Unmaps the gateway's own code, most of which has run for the last time. What runs again comes back from the page cache.
pub fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let start = (&raw const __executable_start).cast_mut();
    let length = (&raw const etext).addr() - start.addr();
    // SAFETY: the linker's two marks enclose only pages of the binary that are never written.
    unsafe { libc::madvise(start.cast(), length, libc::MADV_DONTNEED) };
}
