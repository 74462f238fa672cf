//! The memory and the descriptors of a thread that waits for a ruling on its system call.

use super::notices::{CallChannel, SystemCall};
use super::pinned::{Pinned, SocketKind};
use super::{check, process, procfs};
use std::ffi::{OsStr, OsString, c_int};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq)]
pub enum AskedAddress {
    Internet(SocketAddr),
    Path(PathBuf),
    /// It asks that a socket be disconnected.
    Unspecified,
    Other,
}

impl AskedAddress {
    fn parse(bytes: &[u8]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
            bytes.get(at..)?.first_chunk().copied()
        }
        let port = || field(bytes, 2).map(u16::from_be_bytes);
        Some(match u16::from_ne_bytes(field(bytes, 0)?).into() {
            libc::AF_UNSPEC => Self::Unspecified,
            libc::AF_INET => Self::Internet((Ipv4Addr::from(field::<4>(bytes, 4)?), port()?).into()),
            libc::AF_INET6 => {
                let scope = field(bytes, 24).map_or(0, u32::from_ne_bytes);
                Self::Internet(SocketAddrV6::new(Ipv6Addr::from(field::<16>(bytes, 8)?), port()?, 0, scope).into())
            }
            libc::AF_UNIX => match bytes[2..].split(|&byte| byte == 0).next()? {
                [] => Self::Other,
                path => Self::Path(OsStr::from_bytes(path).into()),
            },
            _ => Self::Other,
        })
    }
}

pub struct WaitingThread<'a> {
    pub channel: &'a CallChannel,
    pub call: SystemCall,
}

impl WaitingThread<'_> {
    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.call.thread).into()
    }

    /// Stops where its memory does.
    fn read_up_to(&self, argument: usize, most: usize) -> io::Result<Vec<u8>> {
        let memory = File::open(self.in_proc("mem"))?;
        if !self.channel.is_waiting(self.call.id) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        let mut bytes = vec![0; most];
        let count = memory.read_at(&mut bytes, self.call.arguments[argument]).unwrap_or(0);
        bytes.truncate(count);
        Ok(bytes)
    }

    /// What an argument points to.
    pub fn bytes(&self, argument: usize, length: usize) -> io::Result<Vec<u8>> {
        let bytes = self.read_up_to(argument, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
    }

    pub fn text(&self, argument: usize) -> io::Result<OsString> {
        let mut bytes = self.read_up_to(argument, libc::PATH_MAX as usize)?;
        let errno = if bytes.len() == libc::PATH_MAX as usize { libc::ENAMETOOLONG } else { libc::EFAULT };
        bytes.truncate(memchr::memchr(0, &bytes).ok_or(io::Error::from_raw_os_error(errno))?);
        Ok(OsString::from_vec(bytes))
    }

    /// Of `bind` or `connect`.
    fn address_bytes(&self) -> io::Result<Vec<u8>> {
        self.bytes(1, usize::try_from(self.call.int(2)).unwrap_or(0).min(size_of::<libc::sockaddr_storage>()))
    }

    pub fn address(&self) -> io::Result<AskedAddress> {
        AskedAddress::parse(&self.address_bytes()?).ok_or(io::Error::from_raw_os_error(libc::EINVAL))
    }

    /// What one of its descriptors, or `AT_FDCWD`, stands for.
    pub fn descriptor(&self, fd: c_int) -> io::Result<Pinned> {
        let link = if fd == libc::AT_FDCWD { self.in_proc("cwd") } else { self.in_proc(&format!("fd/{fd}")) };
        Pinned::open(libc::AT_FDCWD, &link, 0, 0).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::from_raw_os_error(libc::EBADF),
            _ => error,
        })
    }

    /// The file that the thread would find. The links in /proc would lead to the gateway's files, and are not followed,
    /// but for the one form in which C libraries name a descriptor.
    pub fn find(&self, folder: c_int, path: &Path, follows_link: bool) -> io::Result<Pinned> {
        let own_fd = path.strip_prefix("/proc/self/fd").ok().and_then(|rest| rest.to_str()?.parse::<u16>().ok());
        if let Some(fd) = own_fd.filter(|_| follows_link) {
            return self.descriptor(fd.into());
        }
        let folder = path.is_relative().then(|| self.descriptor(folder)).transpose()?;
        let folder = folder.as_ref().map_or(libc::AT_FDCWD, |folder| folder.0.as_raw_fd());
        Pinned::open(folder, path, if follows_link { 0 } else { libc::O_NOFOLLOW }, libc::RESOLVE_NO_MAGICLINKS)
    }

    /// Of the descriptor in its first argument.
    pub fn socket_kind(&self) -> io::Result<SocketKind> {
        self.descriptor(self.call.int(0))?.socket_kind()
    }

    /// Makes its `connect` on its very socket, if that is for UDP and so cannot block. `None` where the gateway may not
    /// borrow a descriptor, as in a container.
    pub fn connect_own_datagram_socket(&self) -> Option<io::Result<()>> {
        let pid = procfs::figure(&fs::read_to_string(self.in_proc("status")).ok()?, "Tgid:")?;
        let process = process::open_pidfd(pid as i32).ok()?;
        // SAFETY: the call takes no pointers, and returns a new descriptor that nothing else owns.
        let socket = Pinned(unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), self.call.int(0), 0);
            File::from_raw_fd(check(fd).ok()? as c_int)
        });
        // Another thread may have put a different socket there.
        matches!(socket.socket_kind(), Ok(SocketKind::Udp { .. })).then_some(())?;
        let address = self.address_bytes().ok()?;
        // SAFETY: the call reads that many bytes.
        let outcome = unsafe { libc::connect(socket.0.as_raw_fd(), address.as_ptr().cast(), address.len() as _) };
        Some(check(outcome).map(drop))
    }

    /// Those of `open`, for the descriptor in its first argument.
    pub fn descriptor_flags(&self) -> io::Result<c_int> {
        let details = fs::read_to_string(self.in_proc(&format!("fdinfo/{}", self.call.int(0))))?;
        let flags = details.lines().find_map(|line| c_int::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.ok_or(io::Error::from_raw_os_error(libc::EBADF))
    }

    /// Puts `socket` in the place of the descriptor in its first argument.
    pub fn replace_socket(&self, socket: &impl AsRawFd, flags: c_int) -> io::Result<()> {
        self.give(socket, Some(self.call.int(0)), flags).map(drop)
    }

    /// Returns the descriptor's number there. `flags` are those of `open`.
    pub fn give(&self, file: &impl AsRawFd, place: Option<c_int>, flags: c_int) -> io::Result<c_int> {
        // SAFETY: the call takes no pointers.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags & (libc::O_NONBLOCK | libc::O_APPEND)) })?;
        self.channel.hand(self.call.id, file.as_raw_fd(), place, flags & libc::O_CLOEXEC != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_by_its_family_and_a_short_one_is_none() {
        let parse = |family: c_int, rest: &[u8]| AskedAddress::parse(&[&(family as u16).to_ne_bytes(), rest].concat());
        let address = "1.2.3.4:443".parse().unwrap();
        assert_eq!(parse(libc::AF_INET, &[1, 187, 1, 2, 3, 4]), Some(AskedAddress::Internet(address)));
        assert_eq!(parse(libc::AF_UNIX, b"/a\0junk"), Some(AskedAddress::Path("/a".into())));
        assert_eq!(parse(libc::AF_UNIX, b"\0abstract"), Some(AskedAddress::Other));
        assert_eq!([parse(libc::AF_INET6, &[0; 21]), AskedAddress::parse(&[2])], [None, None]);
    }
}
