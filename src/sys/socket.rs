//! TCP sockets with the options that the gateway depends on.

use super::check;
use crate::limits;
use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// Otherwise the kernel holds megabytes for each stalled reader, outside the budget.
const UNSENT_BYTES: c_int = 128 * 1024;

fn set(socket: &impl AsRawFd, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
    let length = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the option reads one int.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const value).cast(), length) }).map(drop)
}

/// Accepted sockets inherit these from their listener. A sandbox may lack some, and does without.
pub fn tune(socket: &impl AsRawFd) {
    let seconds = limits::KEEP_ALIVE.as_secs() as c_int;
    for (level, option, value) in [
        (libc::IPPROTO_TCP, libc::TCP_NODELAY, 1),
        (libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, UNSENT_BYTES),
        // These find a peer that vanished without closing.
        (libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT, limits::WRITE_TIMEOUT.as_millis() as c_int),
        (libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1),
        (libc::IPPROTO_TCP, libc::TCP_KEEPIDLE, 2 * seconds),
        (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, seconds),
    ] {
        set(socket, level, option, value).ok();
    }
}

/// For a socket that a child will own, and would often have given these options.
pub fn tune_for_child(socket: &impl AsRawFd) {
    set(socket, libc::IPPROTO_TCP, libc::TCP_NODELAY, 1).ok();
    set(socket, libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1).ok();
}

/// For a socket whose input may wait for long, and would grow to megabytes meanwhile.
pub fn bound_buffers(socket: &impl AsRawFd, unread_bytes: usize) {
    set(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, UNSENT_BYTES).ok();
    set(socket, libc::SOL_SOCKET, libc::SO_RCVBUF, unread_bytes as c_int).ok();
}

/// A name lookup then hears at once that its server cannot be reached.
pub fn report_datagram_errors(socket: &impl AsRawFd) {
    set(socket, libc::IPPROTO_IP, libc::IP_RECVERR, 1).ok();
    set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, 1).ok();
}

/// How much of what was written the peer's system has not acknowledged.
pub fn unacknowledged_bytes(socket: &impl AsRawFd) -> usize {
    let mut count: c_int = 0;
    // SAFETY: the request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    count.try_into().unwrap_or(0)
}

/// Listens on `address`. The unspecified IPv6 address takes IPv4 too, whatever the system's default.
pub fn listen(address: SocketAddr) -> io::Result<mio::net::TcpListener> {
    let listener = match address {
        SocketAddr::V6(address) if address.ip().is_unspecified() => bind_both_families(address.port())?,
        _ => mio::net::TcpListener::bind(address)?,
    };
    tune(&listener);
    // SAFETY: the call takes no pointers. The kernel lowers the backlog to its own ceiling.
    check(unsafe { libc::listen(listener.as_raw_fd(), 65535) })?;
    Ok(listener)
}

fn bind_both_families(port: u16) -> io::Result<mio::net::TcpListener> {
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the new descriptor is ours alone, and bind reads one whole sockaddr_in6.
    unsafe {
        let socket = OwnedFd::from_raw_fd(check(libc::socket(libc::AF_INET6, kind, 0))?);
        set(&socket, libc::SOL_SOCKET, libc::SO_REUSEADDR, 1)?;
        set(&socket, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY, 0)?;
        let mut address: libc::sockaddr_in6 = std::mem::zeroed();
        address.sin6_family = libc::AF_INET6 as libc::sa_family_t;
        address.sin6_port = port.to_be();
        check(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as libc::socklen_t))?;
        Ok(mio::net::TcpListener::from_std(socket.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_request_is_unacknowledged_only_if_the_peer_closed_before_it_came() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for (closes_first, expected) in [(true, 7), (false, 0)] {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let server = Some(listener.accept().unwrap().0).filter(|_| !closes_first);
            client.write_all(b"request").unwrap();
            server.into_iter().for_each(|mut server| server.read_exact(&mut [0; 7]).unwrap());
            assert_eq!((client.read(&mut [0]).unwrap(), unacknowledged_bytes(&client)), (0, expected));
        }
    }
}
