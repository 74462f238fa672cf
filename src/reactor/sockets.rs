//! The real sockets that clients connect to: a port, a Unix socket, or whatever systemd has passed.

use crate::config::model::Config;
use crate::sys::activation::{self, Listening};
use crate::sys::socket;
use mio::net::{TcpListener, TcpStream, UnixStream};
use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub enum NewConnection {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// The file of `--socket`, which goes with its listener unless another gateway has replaced it.
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|it| it.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}

#[derive(Default)]
pub struct Sockets {
    _file: Option<SocketFile>,
    listeners: Vec<Listening>,
}

/// Without a `host` it takes every address of both families, or of IPv4 where there is no IPv6.
fn bind_port(host: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    socket::listen((host.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port).into()).or_else(|error| {
        let lacks_ipv6 =
            host.is_none() && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL));
        if lacks_ipv6 { socket::listen((Ipv4Addr::UNSPECIFIED, port).into()) } else { Err(error) }
    })
}

/// Without a token, the file's mode is all that keeps other users out.
fn bind_file(path: &Path, demands_token: bool) -> io::Result<(Listening, SocketFile)> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    // A gateway that was killed has left it behind.
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = activation::bind(path, if demands_token { 0o666 } else { 0o600 })?;
    Ok((Listening::Unix(listener), SocketFile { path: path.into(), inode: fs::symlink_metadata(path)?.ino() }))
}

impl Sockets {
    pub fn open(config: &Config) -> Result<Self, String> {
        let http = &config.http;
        if http.passed_sockets > 0 {
            let listeners = activation::take_passed(http.passed_sockets);
            let listeners = listeners.map_err(|error| format!("cannot use the sockets of LISTEN_FDS: {error}"))?;
            return Ok(Self { _file: None, listeners });
        }
        let mut sockets = Self::default();
        if let Some(port) = http.port {
            let listener = bind_port(http.host, port);
            let listener =
                listener.map_err(|error| format!("cannot listen on port {port} (--port, --host): {error}"))?;
            sockets.listeners.push(Listening::Tcp(listener));
        }
        if let Some(path) = &http.socket {
            let bound = bind_file(path, config.access.demands_token());
            let (listener, file) =
                bound.map_err(|it| format!("cannot listen on {} (--socket): {it}", path.display()))?;
            sockets.listeners.push(listener);
            sockets._file = Some(file);
        }
        Ok(sockets)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.listeners.iter().map(|listener| match listener {
            Listening::Tcp(listener) => listener.as_raw_fd(),
            Listening::Unix(listener) => listener.as_raw_fd(),
        })
    }

    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        let address = |listener: &Listening| match listener {
            Listening::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            Listening::Unix(listener) => {
                Ok(Address::Unix(listener.local_addr()?.as_pathname().unwrap_or(Path::new("(abstract)")).into()))
            }
        };
        self.listeners.iter().map(address).collect()
    }

    /// The listeners take turns, so that a busy one does not starve another.
    pub fn accept(&mut self) -> io::Result<NewConnection> {
        for _ in 0..self.listeners.len() {
            self.listeners.rotate_left(1);
            let outcome = match &self.listeners[0] {
                Listening::Tcp(listener) => listener.accept().map(|(stream, _)| NewConnection::Tcp(stream)),
                Listening::Unix(listener) => listener.accept().map(|(stream, _)| NewConnection::Unix(stream)),
            };
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return outcome;
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }
}
