//! Renames and hard links. The first version of Landlock refuses each one that leads from one folder to another.

use super::check;
use super::pinned::Pinned;
use super::waiter::WaitingThread;
use std::ffi::{CString, c_int, c_long};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
enum MoveArguments {
    Paths,
    /// Each path follows the folder in which it starts.
    InFolders,
    InFoldersWithFlags,
}

/// Each with its arguments, and the call that the gateway makes for it.
const CALLS: &[(c_long, MoveArguments, c_long)] = &[
    (libc::SYS_renameat2, MoveArguments::InFoldersWithFlags, libc::SYS_renameat2),
    (libc::SYS_linkat, MoveArguments::InFoldersWithFlags, libc::SYS_linkat),
    (RENAMEAT, MoveArguments::InFolders, libc::SYS_renameat2),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_rename, MoveArguments::Paths, libc::SYS_renameat2),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_link, MoveArguments::Paths, libc::SYS_linkat),
];
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;
#[cfg(not(target_arch = "aarch64"))]
const RENAMEAT: c_long = libc::SYS_renameat;

pub fn calls() -> impl Iterator<Item = c_long> {
    CALLS.iter().map(|(number, ..)| *number)
}

/// The folder of a path, and the name in it. `None` if the path ends in no name.
fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let last = path.iter().rposition(|&byte| byte != b'/')?;
    let (folder, name) = path.split_at(memchr::memrchr(b'/', &path[..last]).map_or(0, |slash| slash + 1));
    let is_name = !matches!(&path[folder.len()..=last], b"." | b"..");
    is_name.then_some((if folder.is_empty() { b"." } else { folder }, name))
}

pub struct FolderEntry {
    pub folder: Pinned,
    name: CString,
}

impl FolderEntry {
    fn named_by(thread: &WaitingThread, start: c_int, argument: usize) -> Option<Self> {
        let path = thread.text(argument).ok()?;
        let (folder, name) = split(path.as_bytes())?;
        let folder = thread.find(start, Path::new(std::ffi::OsStr::from_bytes(folder)), true).ok()?;
        Some(Self { folder, name: CString::new(name).ok()? })
    }
}

pub struct FileMove {
    pub from: FolderEntry,
    pub to: FolderEntry,
    call: c_long,
    flags: c_int,
}

impl FileMove {
    /// `None` for one that would follow a symbolic link or make a device, and for one that cannot succeed.
    pub fn asked_by(thread: &WaitingThread) -> Option<Self> {
        let &(_, arguments, call) = CALLS.iter().find(|(number, ..)| *number == thread.call.number)?;
        let flags = if arguments == MoveArguments::InFoldersWithFlags { thread.call.int(4) } else { 0 };
        let known = if call == libc::SYS_linkat { 0 } else { libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE };
        // A slash after a name makes `linkat` follow it.
        let entry = |index: usize| {
            let entry = match arguments {
                MoveArguments::Paths => FolderEntry::named_by(thread, libc::AT_FDCWD, index),
                _ => FolderEntry::named_by(thread, thread.call.int(2 * index), 2 * index + 1),
            };
            entry.filter(|entry| call != libc::SYS_linkat || !entry.name.as_bytes().ends_with(b"/"))
        };
        (flags & !(known as c_int) == 0).then_some(())?;
        Some(Self { from: entry(0)?, to: entry(1)?, call, flags })
    }

    pub fn make(&self) -> io::Result<()> {
        let [from, to] = [&self.from, &self.to].map(|entry| entry.folder.0.as_raw_fd());
        // SAFETY: the call reads the two names.
        let outcome =
            unsafe { libc::syscall(self.call, from, self.from.name.as_ptr(), to, self.to.name.as_ptr(), self.flags) };
        check(outcome).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_holds_no_step_to_another_folder() {
        for (path, folder, name) in [("a", ".", "a"), ("/a", "/", "a"), ("../a//b//", "../a//", "b//")] {
            assert_eq!(split(path.as_bytes()), Some((folder.as_bytes(), name.as_bytes())));
        }
        assert!(["", "/", "a/..", "a/./", ".."].iter().all(|path| split(path.as_bytes()).is_none()));
    }
}
