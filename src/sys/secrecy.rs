//! Keeps the gateway's secrets from its children, which run as the same user, and out of the process list.

use std::ffi::{CStr, c_char};
use std::ops::Range;

unsafe extern "C" {
    /// The first argument, where the kernel put it. The others follow it without a gap.
    static program_invocation_name: *mut c_char;
    static environ: *const *mut c_char;
}

/// A process that is not dumpable leaves no core file, and only a privileged one can trace it or read its memory,
/// environment and descriptors in /proc. A child becomes dumpable again at its exec.
pub fn set_dumpable(is_dumpable: bool) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, libc::c_ulong::from(is_dumpable)) };
}

pub fn keep_from_children(fd: i32) {
    // SAFETY: the call takes no pointers, and the flag matters only at an exec.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Overwrites parts of the arguments, which anyone can read in /proc. Each is given by the number of its argument,
/// from 0 for the one after the program, and its bytes there.
pub fn wipe_arguments(parts: &[(usize, Range<usize>)]) {
    // SAFETY: the walk covers as many terminated strings as the process has arguments, and writes within them. They
    // are writable, and nothing borrows them.
    unsafe {
        let mut word = program_invocation_name;
        for number in 0..std::env::args_os().len().saturating_sub(1) {
            word = word.add(libc::strlen(word) + 1);
            let bytes = std::slice::from_raw_parts_mut(word.cast::<u8>(), libc::strlen(word));
            for (_, range) in parts.iter().filter(|(argument, _)| *argument == number) {
                bytes.get_mut(range.clone()).unwrap_or_default().fill(b'*');
            }
        }
    }
}

/// Overwrites the value of each variable whose name has this prefix, which a child with root's powers could read.
pub fn wipe_variables(prefix: &str) {
    // SAFETY: `environ` is a terminated list of terminated, writable strings, and there is no other thread.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            let bytes = CStr::from_ptr(*entry).to_bytes();
            if let Some(equals) = memchr::memchr(b'=', bytes).filter(|_| bytes.starts_with(prefix.as_bytes())) {
                let value_length = bytes.len() - equals - 1;
                (*entry).add(equals + 1).write_bytes(b'*', value_length);
            }
            entry = entry.add(1);
        }
    }
}
