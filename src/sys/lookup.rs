//! Name lookup in a short-lived process, because getaddrinfo blocks and the gateway has one thread.

use super::{check, pipes};
use std::fs::File;
use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::os::fd::AsRawFd;

/// Starts a lookup. The pipe gives the addresses, or the reason why there are none, in one write.
pub fn start(host: &str, highest_fd: i32) -> io::Result<(i32, File)> {
    let (answer, mut writer) = pipes::pipe()?;
    pipes::set_nonblocking(&answer)?;
    // SAFETY: the gateway has one thread, so the copy may do anything that the original could.
    let pid = check(unsafe { libc::fork() })?;
    if pid > 0 {
        return Ok((pid, answer));
    }
    // SAFETY: the copy never returns to the owners of these descriptors. Holding them would hide from
    // clients and children that the gateway has closed its ends.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        for fd in (0..=highest_fd).filter(|&fd| fd != writer.as_raw_fd()) {
            libc::close(fd);
        }
    }
    let text = match (host, 0).to_socket_addrs() {
        Ok(addresses) => addresses.take(32).map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" "),
        Err(error) => error.to_string(),
    };
    writer.write_all(text.as_bytes()).ok();
    // SAFETY: ends the copy without running the original's destructors.
    unsafe { libc::_exit(0) }
}
