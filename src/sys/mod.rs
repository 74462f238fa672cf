//! System calls and instructions that the standard library and mio lack. The only unsafe code is here.
#![allow(unsafe_code)]

pub mod activation;
pub mod allocator;
pub mod attributes;
pub mod census;
pub mod cgroups;
pub mod chore;
pub mod container;
pub mod folders;
pub mod landlock;
pub mod lookup;
pub mod moves;
pub mod note;
pub mod notices;
pub mod paths;
pub mod pinned;
pub mod pipes;
pub mod process;
pub mod procfs;
mod raw;
pub mod rights;
pub mod seccomp;
pub mod secrecy;
pub mod sharing;
pub mod signals;
pub mod socket;
pub mod spawn;
mod stack;
pub mod stdio;
#[cfg(test)]
pub mod tally;
pub mod tether;
pub mod text;
pub mod users;
pub mod vectors;
pub mod waiter;
pub mod warm;

use std::io;

/// Turns the -1 of a failed call into its error.
fn check<T: Copy + PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
