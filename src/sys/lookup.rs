//! Name lookup in a short-lived process, because getaddrinfo blocks and the gateway has one thread.

use super::{chore, pipes};
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;

/// Starts a lookup. The pipe gives the addresses, or the reason why there are none, in one write.
pub fn start(host: &str, highest_fd: i32) -> io::Result<(i32, File)> {
    let (answer, writer) = pipes::pipe()?;
    pipes::set_nonblocking(&answer)?;
    let pid = chore::start(highest_fd, Some(writer.as_raw_fd()), &|| {
        let text = match (host, 0).to_socket_addrs() {
            Ok(addresses) => addresses.take(32).map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        };
        (&writer).write_all(text.as_bytes())
    })?;
    Ok((pid, answer))
}

/// There are none if the answer is a reason.
pub fn addresses_in(answer: &str) -> Vec<IpAddr> {
    answer.split(' ').map_while(|word| word.parse().ok()).collect()
}
