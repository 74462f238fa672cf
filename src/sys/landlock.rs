//! Builds the ruleset with which a child gives up the files, ports and processes that it was not granted.

use super::check;
use super::pinned::Pinned;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};

/// The first version that lets a file move to another folder. It came with Linux 5.19.
pub const MOVES_VERSION: u32 = 2;
/// The first that governs truncating a file. It came with Linux 6.2.
pub const TRUNCATION_VERSION: u32 = 3;
/// The first that governs TCP ports, from Linux 6.7 on.
pub const PORTS_VERSION: u32 = 4;
/// The first that can keep a process from signalling others, from Linux 6.12 on.
pub const SIGNALS_VERSION: u32 = 6;
/// The first that governs connections to a Unix socket by its path.
pub const UNIX_SOCKETS_VERSION: u32 = 9;

const RUN_AND_READ_FILE: u64 = 1 | 1 << 2;
const LIST: u64 = 1 << 3;
const MAKE_DEVICES: u64 = 1 << 6 | 1 << 11;
const MOVE: u64 = 1 << 13;
const CONNECT_UNIX: u64 = 1 << 16;
/// The rights that a rule for a single file can have: the above, writing, truncating and ioctl.
const OF_FILES: u64 = RUN_AND_READ_FILE | 1 << 1 | 1 << 14 | 1 << 15 | CONNECT_UNIX;
const BIND_TCP: u64 = 1;
const CONNECT_TCP: u64 = 2;
const ABSTRACT_SOCKETS_AND_SIGNALS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathAccess {
    None,
    /// And run.
    Read,
    Write,
}

pub fn version() -> io::Result<u32> {
    // SAFETY: with this flag the call reads no memory.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) }).map(|it| it as u32)
}

/// All that this version knows.
fn file_rights(version: u32) -> u64 {
    let count = match version {
        ..=1 => 13,
        MOVES_VERSION => 14,
        TRUNCATION_VERSION..=4 => 15,
        5..UNIX_SOCKETS_VERSION => 16,
        UNIX_SOCKETS_VERSION.. => 17,
    };
    (1 << count) - 1
}

pub struct Ruleset {
    pub file: File,
    handled: u64,
}

impl Ruleset {
    /// With `ports`, TCP can connect only to those, and can bind to none. What this version lacks is left out, so the
    /// caller must have seen to that.
    pub fn new(version: u32, ports: Option<&[u16]>) -> io::Result<Self> {
        let ports = ports.filter(|_| version >= PORTS_VERSION);
        let ruleset = Self::create(
            file_rights(version),
            if ports.is_some() { BIND_TCP | CONNECT_TCP } else { 0 },
            if version >= SIGNALS_VERSION { ABSTRACT_SOCKETS_AND_SIGNALS } else { 0 },
        )?;
        ports.unwrap_or_default().iter().try_for_each(|&port| ruleset.allow_port(port))?;
        Ok(ruleset)
    }

    /// A second layer, which takes away only TCP connections to this port. Landlock can only grant, so it has a rule
    /// for every other.
    pub fn closing_port(closed: u16) -> io::Result<Self> {
        // Every layer forbids moves between folders unless it grants them.
        let ruleset = Self::create(MOVE, CONNECT_TCP, 0)?;
        ruleset.add_path(Path::new("/"), MOVE)?;
        (0..=u16::MAX).filter(|&port| port != closed).try_for_each(|port| ruleset.allow_port(port))?;
        Ok(ruleset)
    }

    fn create(handled: u64, network: u64, scopes: u64) -> io::Result<Self> {
        let subjects = [handled, network, scopes];
        // SAFETY: the call reads that many bytes, and returns a new descriptor that nothing else owns.
        let file = unsafe {
            let fd = libc::syscall(libc::SYS_landlock_create_ruleset, subjects.as_ptr(), size_of_val(&subjects), 0);
            File::from_raw_fd(check(fd)? as c_int)
        };
        Ok(Self { file, handled })
    }

    fn allow_port(&self, port: u16) -> io::Result<()> {
        self.add_rule(2, [CONNECT_TCP, port.into()])
    }

    /// A rule for a path has a 32-bit descriptor where that for a port has 64 bits, which is alike in little endian.
    fn add_rule(&self, kind: c_int, rule: [u64; 2]) -> io::Result<()> {
        // SAFETY: the call reads one rule, which is no longer than this.
        check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, self.file.as_raw_fd(), kind, rule.as_ptr(), 0) })
            .map(drop)
    }

    /// Grants `path` and all that is under it, but no more than each of `ceilings` leaves of its own path. Landlock
    /// has no rule that denies, so a folder that holds a ceiling is granted entry by entry.
    pub fn grant(&self, path: &Path, access: PathAccess, ceilings: &[(PathBuf, PathAccess)]) -> io::Result<()> {
        let least = |applies: &dyn Fn(&Path) -> bool| {
            ceilings.iter().filter(|(other, _)| applies(other)).map(|it| it.1).fold(access, PathAccess::min)
        };
        let here = least(&|other| path.starts_with(other));
        let throughout = here.min(least(&|other| other.starts_with(path)));
        if here == PathAccess::None {
            return Ok(());
        }
        self.add_path(
            path,
            match throughout {
                PathAccess::None => LIST,
                PathAccess::Read => LIST | RUN_AND_READ_FILE,
                PathAccess::Write => self.handled & !MAKE_DEVICES,
            },
        )?;
        if throughout < here {
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                self.grant(&entry.path(), here, ceilings)?;
            }
        }
        Ok(())
    }

    /// A path that has gone, or leads through a link, grants nothing. A child may have put that link there.
    fn add_path(&self, path: &Path, rights: u64) -> io::Result<()> {
        let Pinned(file) = match Pinned::without_links(path) {
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES)) =>
            {
                return Ok(());
            }
            opened => opened?,
        };
        match if file.metadata()?.is_dir() { rights } else { rights & OF_FILES } {
            0 => Ok(()),
            rights => self.add_rule(1, [rights, file.as_raw_fd() as u64]),
        }
    }
}
