//! Work that would block, done in a short-lived copy of the gateway, because the gateway has one thread.

use super::check;
use std::io;

/// Returns the copy's pid. It has no descriptor but `kept`, and exits with 0 or the system's number for its error.
pub fn start(highest_fd: i32, kept: Option<i32>, work: &dyn Fn() -> io::Result<()>) -> io::Result<i32> {
    // SAFETY: the gateway has one thread, so the copy may do anything that the original could.
    let pid = check(unsafe { libc::fork() })?;
    if pid > 0 {
        return Ok(pid);
    }
    let highest_fd = highest_fd.max(kept.unwrap_or(0));
    // SAFETY: the copy never returns to the owners of these descriptors. Holding them would hide from
    // clients and children that the gateway has closed its ends.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        for fd in (0..=highest_fd).filter(|&fd| Some(fd) != kept) {
            libc::close(fd);
        }
        // Only a sandbox adds descriptors above those, and a kernel that has one has this call.
        libc::syscall(libc::SYS_close_range, highest_fd + 1, u32::MAX, 0);
    }
    let code = work().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0);
    // SAFETY: ends the copy without running the original's destructors.
    unsafe { libc::_exit(code) }
}
