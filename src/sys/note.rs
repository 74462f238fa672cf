//! A file that exists only in memory, and that processes share by its descriptor.

use super::check;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

/// Where a child finds the note that it was handed.
pub(super) const HANDED_FD: i32 = 3;
const LONGEST_NOTE: u64 = 4 << 20;

pub struct Note(pub File);

impl Note {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call reads the name, and returns a new descriptor that nothing else owns.
        unsafe { check(libc::memfd_create(c"note".as_ptr(), libc::MFD_CLOEXEC)).map(|fd| Self(File::from_raw_fd(fd))) }
    }

    /// For the start of a process, before it has opened anything. What it runs does not inherit the note.
    pub fn handed() -> io::Result<Self> {
        // SAFETY: the call shows that the descriptor is open, and nothing in this process owns it yet.
        unsafe {
            check(libc::fcntl(HANDED_FD, libc::F_SETFD, libc::FD_CLOEXEC))?;
            Ok(Self(File::from_raw_fd(HANDED_FD)))
        }
    }

    /// Waits until no other process has it. The lock ends with the process, or at its exec.
    pub fn lock(&self) -> io::Result<()> {
        self.ask_for_lock(libc::F_SETLKW).map(drop)
    }

    pub fn is_locked_by(&self, pid: i32) -> bool {
        self.ask_for_lock(libc::F_GETLK).is_ok_and(|holder| holder.l_pid == pid)
    }

    fn ask_for_lock(&self, command: libc::c_int) -> io::Result<libc::flock> {
        // SAFETY: zeros are a valid record, which stands for the whole file, and the call touches only that.
        unsafe {
            let mut whole: libc::flock = std::mem::zeroed();
            whole.l_type = libc::F_WRLCK as libc::c_short;
            check(libc::fcntl(self.0.as_raw_fd(), command, &raw mut whole)).map(|_| whole)
        }
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let length = Some(self.0.metadata().ok()?.len()).filter(|&length| length <= LONGEST_NOTE)?;
        let mut bytes = vec![0; length as usize];
        self.0.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
    }

    pub fn write(&self, text: &str) -> io::Result<()> {
        self.0.set_len(0)?;
        self.0.write_all_at(text.as_bytes(), 0)
    }
}
