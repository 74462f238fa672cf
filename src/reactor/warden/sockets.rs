//! The gateway makes the socket that a child may have, and puts it in the place of the child's own.
//!
//! A child's Unix socket is always connected or listening, so the kernel would connect it to nothing else. Its TCP
//! sockets are judged by Landlock, unless `connections` is a duty, and then no `connect` proceeds at all.

use super::charter::Charter;
use crate::reactor::egress::HostProxy;
use crate::reactor::watching::Watching;
use crate::sys::notices::Ruling;
use crate::sys::pinned::{Pinned, SocketKind};
use crate::sys::socket;
use crate::sys::waiter::{AskedAddress, WaitingThread};
use mio::net::{TcpStream, UnixStream};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::Path;

/// Marks a socket that the gateway has connected. To a socket this flag means nothing.
const CONNECTED: i32 = libc::O_APPEND;
const REFUSED: Ruling = Ruling::Fail(libc::EACCES);

pub enum Connecting {
    Settled(Ruling),
    /// The thread has the socket, and must wait until that is connected.
    Blocked(TcpStream),
}

/// One of a pair stands in for the socket, until the child binds or connects it.
pub fn make_unix(thread: &WaitingThread) -> io::Result<Ruling> {
    let (socket, _) = UnixStream::pair()?;
    thread.give(&socket, None, thread.call.int(1)).map(Ruling::Return)
}

fn in_own_folder(thread: &WaitingThread, path: &Path, charter: &Charter) -> io::Result<Pinned> {
    let place = thread.find(libc::AT_FDCWD, path, true)?;
    let is_own = place.real_path()?.starts_with(&charter.folder);
    if is_own { Ok(place) } else { Err(io::Error::from_raw_os_error(libc::EACCES)) }
}

/// A socket that is only bound reaches nobody, so the rest is left to Landlock and to `listen`.
pub fn bind(thread: &WaitingThread, charter: &Charter) -> io::Result<Ruling> {
    charter.as_child(|| match thread.socket_kind() {
        Ok(SocketKind::Unix) => {
            let AskedAddress::Path(path) = thread.address()? else { return Ok(REFUSED) };
            let path = Path::new(".").join(path);
            let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(REFUSED) };
            let folder = in_own_folder(thread, folder, charter)?;
            let listener = UnixListener::bind(folder.alias().join(name))?;
            thread.replace_socket(&listener, thread.descriptor_flags()?).map(|()| Ruling::Return(0))
        }
        Ok(SocketKind::Tcp { .. }) if charter.duties.listening => Ok(REFUSED),
        Ok(_) | Err(_) => Ok(Ruling::Proceed),
    })
}

/// A Unix socket has been listening since it was bound.
pub fn listen(thread: &WaitingThread, charter: &Charter) -> io::Result<Ruling> {
    let kind = charter.as_child(|| thread.socket_kind())?;
    Ok(if kind == SocketKind::Unix { Ruling::Return(0) } else { REFUSED })
}

pub fn connect(
    thread: &WaitingThread,
    charter: &Charter,
    proxy: Option<&mut HostProxy>,
    watching: &Watching,
) -> io::Result<Connecting> {
    charter.as_child(|| {
        let kind = thread.socket_kind();
        if !charter.duties.connections && !matches!(kind, Ok(SocketKind::Unix)) {
            return Ok(Connecting::Settled(Ruling::Proceed));
        }
        let kind = kind?;
        let flags = thread.descriptor_flags()?;
        let ruling = match (kind, thread.address()?) {
            (SocketKind::Unix, AskedAddress::Path(path)) => {
                let place = in_own_folder(thread, &path, charter)?;
                thread.replace_socket(&UnixStream::connect(place.alias())?, flags)?;
                Ruling::Return(0)
            }
            // Some programs ask again, to learn whether the first call has succeeded.
            (SocketKind::Tcp { .. }, _) if flags & CONNECTED != 0 && flags & libc::O_NONBLOCK != 0 => {
                Ruling::Fail(libc::EISCONN)
            }
            (SocketKind::Tcp { is_v6 }, AskedAddress::Internet(address)) if address.is_ipv6() == is_v6 => {
                let socket = match proxy.zip(charter.permit.as_ref()) {
                    Some((proxy, permit)) => proxy.connect(permit, address, watching)?,
                    None if charter.may_connect_to(address.port()) => TcpStream::connect(address)?,
                    None => return Ok(Connecting::Settled(REFUSED)),
                };
                return give_connection(thread, socket, flags);
            }
            (SocketKind::Udp { is_v6 }, address) => {
                // A program often binds and watches such a socket before it connects it.
                let replace = || thread.replace_socket(&datagram_socket(is_v6, &address)?, flags);
                thread.connect_own_datagram_socket().unwrap_or_else(replace)?;
                Ruling::Return(0)
            }
            // Such a socket speaks to the kernel already.
            (SocketKind::Netlink, _) => Ruling::Return(0),
            _ => REFUSED,
        };
        Ok(Connecting::Settled(ruling))
    })
}

fn give_connection(thread: &WaitingThread, socket: TcpStream, flags: i32) -> io::Result<Connecting> {
    socket.take_error()?.map_or(Ok(()), Err)?;
    socket::tune_for_child(&socket);
    thread.replace_socket(&socket, flags | CONNECTED)?;
    Ok(match socket.peer_addr() {
        Ok(_) => Connecting::Settled(Ruling::Return(0)),
        Err(_) if flags & libc::O_NONBLOCK != 0 => Connecting::Settled(Ruling::Fail(libc::EINPROGRESS)),
        Err(_) => Connecting::Blocked(socket),
    })
}

fn datagram_socket(is_v6: bool, address: &AskedAddress) -> io::Result<UdpSocket> {
    let any: IpAddr = if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
    socket::report_datagram_errors(&socket);
    match address {
        AskedAddress::Internet(address) => socket.connect(address).map(|()| socket),
        AskedAddress::Unspecified => Ok(socket),
        AskedAddress::Path(_) | AskedAddress::Other => Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT)),
    }
}
