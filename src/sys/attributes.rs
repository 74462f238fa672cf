//! The system calls that change a file's mode, owner, times or extended attributes, none of which Landlock governs.

use super::check;
use super::pinned::Pinned;
use super::waiter::WaitingThread;
use std::ffi::{CString, c_int, c_long};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// As much as the kernel takes.
const VALUE_BYTES: usize = 64 * 1024;
const WORD: usize = size_of::<c_long>();

/// How a call's first arguments name the file.
#[derive(Clone, Copy)]
enum FileArguments {
    Path,
    /// A path whose last link is not followed.
    Link,
    Descriptor,
    /// A folder and a path in it, and the argument that holds the flags.
    InFolder(Option<usize>),
}

/// What the arguments after those say.
#[derive(Clone, Copy)]
enum Layout {
    Mode,
    Owner,
    /// Two times, each of seconds and perhaps a fraction in units of this many nanoseconds. Every number has `width` bytes.
    Times {
        width: usize,
        unit: Option<c_long>,
    },
    SetExtended,
    RemoveExtended,
}

#[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
const MICROSECONDS: Layout = Layout::Times { width: WORD, unit: Some(1000) };

const CALLS: &[(c_long, FileArguments, Layout)] = &[
    (libc::SYS_fchmod, FileArguments::Descriptor, Layout::Mode),
    (libc::SYS_fchmodat, FileArguments::InFolder(None), Layout::Mode),
    (libc::SYS_fchownat, FileArguments::InFolder(Some(4)), Layout::Owner),
    (libc::SYS_utimensat, FileArguments::InFolder(Some(3)), Layout::Times { width: WORD, unit: Some(1) }),
    (libc::SYS_setxattr, FileArguments::Path, Layout::SetExtended),
    (libc::SYS_lsetxattr, FileArguments::Link, Layout::SetExtended),
    (libc::SYS_fsetxattr, FileArguments::Descriptor, Layout::SetExtended),
    (libc::SYS_removexattr, FileArguments::Path, Layout::RemoveExtended),
    (libc::SYS_lremovexattr, FileArguments::Link, Layout::RemoveExtended),
    (libc::SYS_fremovexattr, FileArguments::Descriptor, Layout::RemoveExtended),
    #[cfg(not(target_arch = "arm"))]
    (libc::SYS_fchown, FileArguments::Descriptor, Layout::Owner),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_chmod, FileArguments::Path, Layout::Mode),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_utimes, FileArguments::Path, MICROSECONDS),
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    (libc::SYS_futimesat, FileArguments::InFolder(None), MICROSECONDS),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, FileArguments::Path, Layout::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, FileArguments::Link, Layout::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, FileArguments::Path, Layout::Times { width: WORD, unit: None }),
    #[cfg(target_arch = "arm")]
    (libc::SYS_chown32, FileArguments::Path, Layout::Owner),
    #[cfg(target_arch = "arm")]
    (libc::SYS_lchown32, FileArguments::Link, Layout::Owner),
    #[cfg(target_arch = "arm")]
    (libc::SYS_fchown32, FileArguments::Descriptor, Layout::Owner),
    // utimensat_time64
    #[cfg(target_arch = "arm")]
    (412, FileArguments::InFolder(Some(3)), Layout::Times { width: 8, unit: Some(1) }),
];

/// Calls to the same ends, which a sandbox says are missing. C libraries then use those above. The first four are
/// fchmodat2, setxattrat, removexattrat and file_setattr.
pub(super) const MISSING_CALLS: &[c_long] = &[
    452,
    463,
    466,
    469,
    #[cfg(target_arch = "arm")]
    libc::SYS_chown,
    #[cfg(target_arch = "arm")]
    libc::SYS_lchown,
    #[cfg(target_arch = "arm")]
    libc::SYS_fchown,
];

pub(super) fn calls() -> impl Iterator<Item = c_long> {
    CALLS.iter().map(|(number, ..)| *number)
}

enum Attribute {
    Mode(libc::mode_t),
    Owner(u32, u32),
    /// `None` is now.
    Times(Option<[libc::timespec; 2]>),
    Extended {
        name: CString,
        value: Vec<u8>,
        flags: c_int,
    },
    NoExtended(CString),
}

pub struct AttributeChange {
    pub file: Pinned,
    attribute: Attribute,
}

fn invalid(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn file_of(thread: &WaitingThread, arguments: FileArguments, layout: Layout) -> io::Result<Pinned> {
    let call = &thread.call;
    let by_path = |follows_link| thread.find(libc::AT_FDCWD, Path::new(&thread.text(0)?), follows_link);
    match arguments {
        FileArguments::Path => by_path(true),
        FileArguments::Link => by_path(false),
        FileArguments::Descriptor if call.int(0) < 0 => Err(invalid(libc::EBADF)),
        FileArguments::Descriptor => thread.descriptor(call.int(0)),
        FileArguments::InFolder(_) if call.arguments[1] == 0 && matches!(layout, Layout::Times { .. }) => {
            file_of(thread, FileArguments::Descriptor, layout)
        }
        FileArguments::InFolder(flags) => {
            let flags = flags.map_or(0, |index| call.int(index));
            match thread.text(1)? {
                path if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 => thread.descriptor(call.int(0)),
                path => thread.find(call.int(0), Path::new(&path), flags & libc::AT_SYMLINK_NOFOLLOW == 0),
            }
        }
    }
}

fn time_in(bytes: &[u8], width: usize, unit: Option<c_long>) -> libc::timespec {
    let mut numbers = bytes.chunks(width).map(|number| match *number {
        [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
        _ => number.try_into().map_or(0, i64::from_ne_bytes),
    });
    // SAFETY: zeros are a valid time.
    let mut time: libc::timespec = unsafe { std::mem::zeroed() };
    time.tv_sec = numbers.next().unwrap_or(0) as _;
    time.tv_nsec = (numbers.next().unwrap_or(0) as c_long).saturating_mul(unit.unwrap_or(0));
    time
}

impl AttributeChange {
    /// Fails with ENOSYS for any other call.
    pub fn asked_by(thread: &WaitingThread) -> io::Result<Self> {
        let call = &thread.call;
        let &(_, arguments, layout) = CALLS.iter().find(|it| it.0 == call.number).ok_or(invalid(libc::ENOSYS))?;
        let first = if matches!(arguments, FileArguments::InFolder(_)) { 2 } else { 1 };
        let name = || Ok::<_, io::Error>(CString::new(thread.text(first)?.into_vec())?);
        let attribute = match layout {
            Layout::Mode => Attribute::Mode(call.int(first) as libc::mode_t),
            Layout::Owner => Attribute::Owner(call.int(first) as u32, call.int(first + 1) as u32),
            Layout::Times { .. } if call.arguments[first] == 0 => Attribute::Times(None),
            Layout::Times { width, unit } => {
                let each = if unit.is_some() { 2 * width } else { width };
                let bytes = thread.bytes(first, 2 * each)?;
                Attribute::Times(Some([&bytes[..each], &bytes[each..]].map(|time| time_in(time, width, unit))))
            }
            Layout::SetExtended if call.arguments[3] > VALUE_BYTES as u64 => return Err(invalid(libc::E2BIG)),
            Layout::SetExtended => {
                let value = thread.bytes(2, call.arguments[3] as usize)?;
                Attribute::Extended { name: name()?, value, flags: call.int(4) }
            }
            Layout::RemoveExtended => Attribute::NoExtended(name()?),
        };
        Ok(Self { file: file_of(thread, arguments, layout)?, attribute })
    }

    pub fn make(&self) -> io::Result<()> {
        let alias = CString::new(self.file.alias().into_os_string().into_vec())?;
        let path = alias.as_ptr();
        // SAFETY: each call reads its strings, and two times or that many bytes.
        let outcome = unsafe {
            match &self.attribute {
                Attribute::Mode(mode) => libc::chmod(path, *mode),
                Attribute::Owner(uid, gid) => libc::chown(path, *uid, *gid),
                Attribute::Times(times) => {
                    libc::utimensat(libc::AT_FDCWD, path, times.as_ref().map_or(std::ptr::null(), |it| it.as_ptr()), 0)
                }
                Attribute::Extended { name, value, flags } => {
                    libc::setxattr(path, name.as_ptr(), value.as_ptr().cast(), value.len(), *flags)
                }
                Attribute::NoExtended(name) => libc::removexattr(path, name.as_ptr()),
            }
        };
        check(outcome).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_each_of_its_forms() {
        let narrow = [7_i32.to_ne_bytes(), 5_i32.to_ne_bytes()].concat();
        let wide = [7_i64.to_ne_bytes(), 5_i64.to_ne_bytes()].concat();
        let times = [time_in(&narrow, 4, Some(1000)), time_in(&wide, 8, Some(1)), time_in(&wide[..8], 8, None)];
        assert_eq!(times.map(|time| (time.tv_sec, time.tv_nsec)), [(7, 5000), (7, 5), (7, 0)]);
    }
}
