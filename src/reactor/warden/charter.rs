//! What one ward may do.

use crate::config::sandbox::RESOLVER_FILE;
use crate::reactor::egress::Permit;
use crate::sys::rights;
use crate::sys::seccomp::Duties;
use crate::sys::users::User;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// A device and an inode.
pub type FileIdentity = (u64, u64);

pub fn resolver_file() -> Option<FileIdentity> {
    std::fs::metadata(RESOLVER_FILE).ok().map(|file| (file.dev(), file.ino()))
}

#[derive(Default)]
pub struct Charter {
    pub duties: Duties,
    pub user: Option<User>,
    /// Its `HOME`.
    pub folder: PathBuf,
    /// What it may write to, but for the `protected` paths.
    pub granted: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    /// Its folder and its caches.
    pub own: Vec<PathBuf>,
    /// The one for which Landlock has a rule.
    pub resolver: Option<FileIdentity>,
    /// The TCP ports that it may connect to, if not all.
    pub ports: Option<Vec<u16>>,
    pub closed_port: Option<u16>,
    /// If it has a list of hosts.
    pub permit: Option<Rc<Permit>>,
}

impl Charter {
    pub fn as_child<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        rights::as_child(self.user.as_ref(), work)
    }

    /// As with Landlock, a folder on the way to a protected path is protected too.
    pub fn may_change(&self, real: &Path) -> bool {
        let is_in = |places: &[PathBuf]| places.iter().any(|place| real.starts_with(place));
        let leads_to_protected = self.protected.iter().any(|path| path.starts_with(real));
        is_in(&self.own) || (is_in(&self.granted) && !is_in(&self.protected) && !leads_to_protected)
    }

    pub fn may_connect_to(&self, port: u16) -> bool {
        self.closed_port != Some(port) && self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_written_can_be_changed() {
        let charter = Charter {
            granted: vec!["/data".into()],
            protected: vec!["/data/keys/token".into()],
            own: vec!["/tmp/own".into()],
            ..Charter::default()
        };
        let may_change = |path| charter.may_change(Path::new(path));
        assert!(["/data/a", "/data/keys/other", "/tmp/own", "/tmp/own/gone (deleted)"].into_iter().all(may_change));
        assert!(!["/data", "/data/keys", "/data/keys/token", "/data2", "/tmp", "pipe:[1]"].into_iter().any(may_change));
    }
}
