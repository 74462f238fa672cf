//! Whether the gateway is in a container, and how much memory that has left.

use super::procfs::figure;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// What Docker, Podman and Kubernetes leave in a container.
const MARKS: [&str; 3] = [".dockerenv", "run/.containerenv", "var/run/secrets/kubernetes.io"];

pub fn is_inside<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> bool {
    std::process::id() == 1 || has_marks(Path::new("/"), variable)
}

fn has_marks<'a>(root: &Path, variable: impl Fn(&str) -> Option<&'a str>) -> bool {
    let is_marked = MARKS.iter().any(|mark| root.join(mark).exists())
        || variable("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
        || matches!(variable("container"), Some("podman" | "docker"));
    // Toolbx and Distrobox are a person's shell, on the host's own network.
    is_marked && !root.join("run/.toolboxenv").exists() && variable("DISTROBOX_ENTER_PATH").is_none()
}

/// The files and the figures of one version of cgroups.
struct Names {
    limit: &'static str,
    usage: &'static str,
    reclaimable: &'static [&'static str],
}

const VERSIONS: [Names; 2] = [
    Names {
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
    Names {
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    pub left: u64,
    pub limit: u64,
}

/// Its files stay open, so that it works when descriptors have run out too.
pub struct Container {
    limit: File,
    usage: File,
    statistics: File,
    reclaimable: &'static [&'static str],
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = file.read_at(buffer, 0).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}

impl Container {
    pub fn open(cgroup: &Path) -> Option<Self> {
        let open = |name: &str| File::open(cgroup.join(name)).ok();
        VERSIONS.iter().find_map(|names| {
            let limit = open(names.limit)?;
            let usage = open(names.usage)?;
            let statistics = open("memory.stat")?;
            Some(Self { limit, usage, statistics, reclaimable: names.reclaimable })
        })
    }

    /// The limit is read each time, since a running container can be resized.
    pub fn room(&self) -> Option<Room> {
        let mut buffer = [0; 4096];
        let mut number = |file| read(file, &mut buffer)?.trim().parse::<u64>().ok();
        let limit = number(&self.limit)?;
        let mut used = number(&self.usage)?;
        // The statistics cost far more to read, and matter only near the limit.
        if used > limit / 2 {
            let statistics = read(&self.statistics, &mut buffer)?;
            used = used.saturating_sub(self.reclaimable.iter().filter_map(|name| figure(statistics, name)).sum());
        }
        Some(Room { left: limit.saturating_sub(used), limit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(files: [(&str, &str); 3]) -> Option<Room> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        Container::open(folder.path())?.room()
    }

    #[test]
    fn a_container_is_known_by_a_file_or_a_variable() {
        let is_marked = |files: &[&str], set: &str| {
            let root = tempfile::tempdir().unwrap();
            files.iter().for_each(|file| std::fs::create_dir_all(root.path().join(file)).unwrap());
            has_marks(root.path(), |name| set.strip_prefix(name)?.strip_prefix('='))
        };
        assert!(is_marked(&[".dockerenv"], "") && is_marked(&["run/.containerenv"], ""));
        assert!(is_marked(&[], "KUBERNETES_SERVICE_HOST=api") && is_marked(&[], "container=podman"));
        assert!(!is_marked(&[], "") && !is_marked(&[], "container=flatpak"));
        assert!(!is_marked(&["run/.containerenv", "run/.toolboxenv"], ""));
    }

    #[test]
    fn page_cache_is_room_and_shared_memory_is_not() {
        let v2 = "anon 100\nfile 800\nshmem 300\ninactive_file 400\nactive_file 100\nslab_reclaimable 20\n";
        let v2 = [("memory.max", "1000\n"), ("memory.current", "990\n"), ("memory.stat", v2)];
        assert_eq!(room(v2), Some(Room { left: 530, limit: 1000 }));
        let v1 = "active_file 1\ntotal_inactive_file 400\ntotal_active_file 100\n";
        let v1 = [("memory.limit_in_bytes", "1000\n"), ("memory.usage_in_bytes", "990\n"), ("memory.stat", v1)];
        assert_eq!(room(v1), Some(Room { left: 510, limit: 1000 }));
        assert_eq!(room([("memory.max", "max\n"), ("memory.current", "990\n"), ("memory.stat", "")]), None);
    }
}
