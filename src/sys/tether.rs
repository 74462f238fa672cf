//! Has the kernel kill a child's whole group if the gateway dies, even by KILL. A parent-death signal reaches the
//! child alone.
//!
//! When one end of a pipe closes, the kernel signals the owner of the other, if that end is asynchronous. The
//! gateway holds both ends and arms both, so the order in which its death closes them does not matter.

use super::pipes;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The libc crate lacks it for some targets. It is the same on every architecture that Rust supports.
const F_SETSIG: i32 = 10;

pub struct Tether([File; 2]);

impl Tether {
    pub fn new() -> io::Result<Self> {
        let tether = Self(pipes::pipe()?.into());
        // A user's pipes share an allowance of pages, and this one never holds a byte.
        pipes::resize(&tether.0[0], 1).ok();
        for end in &tether.0 {
            control(end, F_SETSIG, libc::SIGKILL);
            control(end, libc::F_SETFL, libc::O_ASYNC);
        }
        Ok(tether)
    }

    /// The kernel remembers the group and not its number, so a later group of that number is safe.
    pub fn attach(&self, leader: i32) {
        self.0.iter().for_each(|end| control(end, libc::F_SETOWN, -leader));
    }

    /// A living gateway ends the group itself, and gives it time.
    pub fn detach(&self) {
        self.attach(0);
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.detach();
    }
}

fn control(end: &File, command: i32, value: i32) {
    // SAFETY: each of the commands used here takes an integer.
    unsafe { libc::fcntl(end.as_raw_fd(), command, value) };
}
