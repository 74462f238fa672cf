//! A cgroup for each child, where the gateway has been given a cgroup v2 to divide as it likes.

use super::procfs::figure;
use super::users;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MOUNT: &str = "/sys/fs/cgroup";
/// A cgroup that hands controllers down may hold no process itself.
const OWN_LEAF: &str = "gateway";

fn set(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.as_bytes())
}

/// Root can write to every cgroup, but those of systemd are its own only if systemd has marked them so.
fn belongs_to_systemd(cgroup: &Path) -> bool {
    let Ok(path) = CString::new(cgroup.as_os_str().as_bytes()) else { return true };
    // SAFETY: the call reads two strings, and with a size of 0 writes nothing.
    let is_marked = unsafe { libc::getxattr(path.as_ptr(), c"trusted.delegate".as_ptr(), std::ptr::null_mut(), 0) > 0 };
    users::own_uid() == 0 && !is_marked && Path::new("/run/systemd/system").exists()
}

pub struct Delegation {
    pub path: PathBuf,
    made: u64,
    /// A cgroup can be removed only when its last process has gone.
    ended: Vec<PathBuf>,
}

pub struct Cgroup(PathBuf);

impl Delegation {
    /// `None` unless the gateway is alone in a cgroup that has the memory controller and that it may write to.
    pub fn take() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = Path::new(MOUNT).join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let members = fs::read_to_string(path.join("cgroup.procs")).ok()?;
        if members.trim() != std::process::id().to_string() || belongs_to_systemd(&path) {
            return None;
        }
        fs::create_dir(path.join(OWN_LEAF)).ok()?;
        let delegation = Self { path, made: 0, ended: Vec::new() };
        set(&delegation.path.join(OWN_LEAF), "cgroup.procs", "0").ok()?;
        set(&delegation.path, "cgroup.subtree_control", "+memory").ok()?;
        set(&delegation.path, "cgroup.subtree_control", "+pids").ok();
        Some(delegation)
    }

    /// Returns the file through which a process joins, too.
    pub fn make(&mut self, bytes: Option<u64>, threads: Option<usize>) -> io::Result<(Cgroup, File)> {
        self.made += 1;
        let path = self.path.join(format!("child-{}", self.made));
        fs::create_dir(&path)?;
        let prepare = || {
            if let Some(bytes) = bytes {
                set(&path, "memory.max", &bytes.to_string())?;
                set(&path, "memory.oom.group", "1")?;
                // A kernel without swap lacks the file.
                set(&path, "memory.swap.max", "0").ok();
            }
            // Sampling enforces the limit on processes. This only holds a tree until then.
            threads.map(|threads| set(&path, "pids.max", &threads.to_string()));
            File::options().write(true).open(path.join("cgroup.procs"))
        };
        let members = prepare().inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok((Cgroup(path), members))
    }

    /// Removes what can be removed by now.
    pub fn tidy(&mut self, ended: Option<Cgroup>) {
        self.ended.extend(ended.map(|cgroup| cgroup.0));
        self.ended.retain(|path| fs::remove_dir(path).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy));
    }
}

impl Drop for Delegation {
    /// Leaves the cgroup fit for the next process that is started in it.
    fn drop(&mut self) {
        self.tidy(None);
        set(&self.path, "cgroup.subtree_control", "-pids").ok();
        set(&self.path, "cgroup.subtree_control", "-memory").ok();
        set(&self.path, "cgroup.procs", "0").ok();
        fs::remove_dir(self.path.join(OWN_LEAF)).ok();
    }
}

impl Cgroup {
    pub fn kill(&self) {
        set(&self.0, "cgroup.kill", "1").ok();
    }

    /// Whether the kernel has killed in it for its own limit, and not for that of the container.
    pub fn has_met_its_limit(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        ["oom", "oom_kill"].iter().all(|name| figure(&events, name) > Some(0))
    }
}
