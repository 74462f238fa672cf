//! The container's memory limit.

use std::fs;
use std::path::{Path, PathBuf};

pub fn memory_limit(root: &Path) -> Option<u64> {
    tightest(root).map(|(limit, _)| limit)
}

/// The tightest limit on this process's cgroup or an ancestor, in v2 or v1, as seen under `root`, and its folder.
/// A container often sees its own cgroup at the top, whatever path /proc gives, so the top counts too.
pub fn tightest(root: &Path) -> Option<(u64, PathBuf)> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or("0::/\n0:memory:/".into());
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| {
            let folder = root.join(mount).join(group);
            Some((fs::read_to_string(folder.join(file)).ok()?.trim().parse::<u64>().ok()?, folder))
        };
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), content).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn v2_takes_the_tightest_ancestor() {
        let files = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "268435456\n"),
            ("sys/fs/cgroup/memory.max", "536870912\n"),
        ];
        assert_eq!(limit_with(&files), Some(256 << 20));
    }

    #[test]
    fn v1_finds_a_container_mounted_at_the_top() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "134217728\n"),
        ];
        assert_eq!(limit_with(&files), Some(128 << 20));
    }

    #[test]
    fn no_limit_and_no_files_give_none() {
        assert_eq!(limit_with(&[("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "max\n")]), None);
        assert_eq!(limit_with(&[]), None);
    }
}
