//! A file that is open only as a place. What is judged and what is changed are then the same, whatever gets renamed.

use super::check;
use std::ffi::{CString, c_int};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum SocketKind {
    Tcp { is_v6: bool },
    Udp { is_v6: bool },
    Unix,
    Netlink,
    Other,
}

pub struct Pinned(pub File);

impl Pinned {
    pub(super) fn open(folder: c_int, path: &Path, flags: c_int, resolve: u64) -> io::Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        let how = [(libc::O_PATH | libc::O_CLOEXEC | flags) as u64, 0, resolve];
        // SAFETY: the call reads the name and that many bytes, and returns a new descriptor that nothing else owns.
        unsafe {
            let fd = libc::syscall(libc::SYS_openat2, folder, name.as_ptr(), how.as_ptr(), size_of_val(&how));
            Ok(Self(File::from_raw_fd(check(fd)? as c_int)))
        }
    }

    /// Fails if the path leads through a symbolic link.
    pub fn without_links(path: &Path) -> io::Result<Self> {
        Self::open(libc::AT_FDCWD, path, 0, libc::RESOLVE_NO_SYMLINKS)
    }

    /// A name that leads to this very file.
    pub fn alias(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn real_path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.alias())
    }

    pub(super) fn socket_kind(&self) -> io::Result<SocketKind> {
        let alias = CString::new(self.alias().into_os_string().into_vec())?;
        let mut name = [0_u8; 32];
        // SAFETY: the call reads both strings, and writes at most that many bytes.
        let length = unsafe {
            libc::getxattr(alias.as_ptr(), c"system.sockprotoname".as_ptr(), name.as_mut_ptr().cast(), name.len())
        };
        let length = check(length).map_err(|_| io::Error::from_raw_os_error(libc::ENOTSOCK))?;
        Ok(match &name[..length as usize] {
            b"TCP\0" => SocketKind::Tcp { is_v6: false },
            b"TCPv6\0" => SocketKind::Tcp { is_v6: true },
            b"UDP\0" => SocketKind::Udp { is_v6: false },
            b"UDPv6\0" => SocketKind::Udp { is_v6: true },
            b"UNIX\0" | b"UNIX-STREAM\0" => SocketKind::Unix,
            b"NETLINK\0" => SocketKind::Netlink,
            _ => SocketKind::Other,
        })
    }
}
