//! The folder that is a sandboxed child's `HOME`. The gateway holds a lock on it, so a folder without one has been left
//! by a gateway that was killed.

use super::entrance::cannot_make;
use crate::sys::folders;
use crate::sys::users::{self, User};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "tidegate-home-";

pub struct ChildHome {
    pub path: PathBuf,
    _lock: File,
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

impl ChildHome {
    pub fn new(temporary: &Path, user: Option<&User>) -> io::Result<Self> {
        let serial = getrandom::u64().map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
        let path = temporary.join(format!("{PREFIX}{serial:016x}"));
        folders::make_private(&path, user).map_err(|error| cannot_make(&path, error))?;
        let lock = open_folder(&path).and_then(|lock| {
            // Another gateway has taken it for one that was left, in the moment before the lock.
            let is_taken = matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)) || !path.exists();
            if is_taken { Err(io::ErrorKind::NotFound.into()) } else { Ok(lock) }
        });
        match lock {
            Ok(lock) => Ok(Self { path, _lock: lock }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(io::Error::from_raw_os_error(libc::EAGAIN)),
            Err(error) => {
                fs::remove_dir(&path).ok();
                Err(cannot_make(&path, error))
            }
        }
    }
}

/// Returns the folders that were left in `temporary`, under names that no gateway is about to use.
pub fn abandoned(temporary: &Path, user: Option<&User>) -> Vec<PathBuf> {
    let owner = user.map_or_else(users::own_uid, |user| user.uid);
    let is_home = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
    let set_aside = |path: PathBuf| {
        let folder = open_folder(&path).ok().filter(|it| it.metadata().is_ok_and(|it| it.uid() == owner))?;
        folder.try_lock().ok()?;
        let new_name = path.with_extension("gone");
        fs::rename(&path, &new_name).ok().map(|()| new_name)
    };
    let entries = fs::read_dir(temporary).into_iter().flatten().flatten();
    entries.filter(is_home).map(|entry| entry.path()).collect::<Vec<_>>().into_iter().filter_map(set_aside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_home_that_nobody_holds_is_abandoned() {
        let temporary = tempfile::tempdir().unwrap();
        let held = ChildHome::new(temporary.path(), None).unwrap();
        let left = temporary.path().join(format!("{PREFIX}0"));
        fs::create_dir(&left).unwrap();
        fs::create_dir(temporary.path().join("tidegate-other")).unwrap();
        std::os::unix::fs::symlink(&left, temporary.path().join(format!("{PREFIX}1"))).unwrap();
        assert_eq!(abandoned(temporary.path(), None), [left.with_extension("gone")]);
        assert!(held.path.is_dir());
    }
}
