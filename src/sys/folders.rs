//! The folders that a sandboxed child writes to.

use super::users::{self, User};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A descendant that outlives its child may still be adding files.
const REMOVALS: u32 = 20;
const REMOVAL_PAUSE: Duration = Duration::from_millis(500);

/// Fails if there is anything at that path already.
pub fn make_private(path: &Path, owner: Option<&User>) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    let given = owner.map_or(Ok(()), |user| std::os::unix::fs::lchown(path, Some(user.uid), Some(user.gid)));
    given.inspect_err(|_| drop(fs::remove_dir(path)))
}

/// A folder that is not empty could hold up the loop for any time, so a process removes those. Returns its pid.
pub fn remove(mut paths: Vec<PathBuf>) -> Option<i32> {
    paths.retain(|path| fs::remove_dir(path).is_err());
    if paths.is_empty() {
        return None;
    }
    // SAFETY: the gateway has one thread, so the copy may do anything that the original could.
    match unsafe { libc::fork() } {
        0 => {}
        -1 => return paths.iter().try_for_each(fs::remove_dir_all).ok().and(None),
        pid => return Some(pid),
    }
    // SAFETY: the copy never returns to the owners of these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    for attempt in 0..REMOVALS {
        paths.retain(|path| fs::remove_dir_all(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound));
        if paths.is_empty() {
            break;
        }
        // Root needs no permission, and must not follow a link that has just taken a folder's place.
        if users::own_uid() != 0 {
            paths.iter().for_each(|path| unlock(path));
        }
        std::thread::sleep(REMOVAL_PAUSE * attempt.min(1));
    }
    // SAFETY: ends the copy without running the original's destructors.
    unsafe { libc::_exit(0) }
}

/// Package managers leave folders that cannot be written to. The longest path bounds the depth.
fn unlock(folder: &Path) {
    fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).for_each(|entry| unlock(&entry.path()));
}
