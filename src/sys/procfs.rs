//! What /proc says about process trees.

use std::fs::{self, File};
use std::io::{self, Read};

/// Bounds the walk of a tree that forks faster than it can be read.
const TREE_PROCESSES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Ancestry {
    pub parent: i32,
    pub session: i32,
    pub started_ticks: u64,
}

fn read(path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    // `take` spares the calls that ask for a size, which /proc does not know.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn numbered_entries(directory: &str) -> io::Result<impl Iterator<Item = i32> + use<>> {
    Ok(fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// Whether /proc is mounted and numbers processes as we do, which it does not from another PID namespace.
pub fn is_usable() -> bool {
    fs::read_link("/proc/self").is_ok_and(|target| target.as_os_str() == std::process::id().to_string().as_str())
}

pub fn ancestry(pid: i32) -> Option<Ancestry> {
    let stat = read(&format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold spaces and brackets.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    Some(Ancestry {
        parent: fields.get(1)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        started_ticks: fields.get(19)?.parse().ok()?,
    })
}

/// The children of one thread. A process's first thread has the number of the process.
pub fn children(pid: i32, thread: i32) -> io::Result<Vec<i32>> {
    match read(&format!("/proc/{pid}/task/{thread}/children")) {
        Ok(list) => Ok(list.split_whitespace().filter_map(|child| child.parse().ok()).collect()),
        // Some kernels are built without that file.
        Err(error) if error.kind() == io::ErrorKind::NotFound && thread == pid => {
            Ok(numbered_entries("/proc")?.filter(|&other| ancestry(other).is_some_and(|it| it.parent == pid)).collect())
        }
        Err(error) => Err(error),
    }
}

/// Visits a process and its descendants, each before its children are listed.
pub fn walk_tree(leader: i32, mut visit: impl FnMut(i32)) {
    let mut unvisited = vec![leader];
    for _ in 0..TREE_PROCESSES {
        let Some(pid) = unvisited.pop() else { break };
        visit(pid);
        for thread in numbered_entries(&format!("/proc/{pid}/task")).into_iter().flatten() {
            unvisited.extend(children(pid, thread).unwrap_or_default());
        }
    }
}

fn resident_pages(pid: i32) -> Option<u64> {
    read(&format!("/proc/{pid}/statm")).ok()?.split(' ').nth(1)?.parse().ok()
}

/// The memory of one process, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    /// What the kernel cannot simply drop.
    pub held: u64,
    /// The resident pages of files.
    pub mapped: u64,
    /// The size of its program's code, which tells programs apart at no further cost.
    pub program: u64,
}

/// Of a process and each of its descendants.
pub fn footprints(leader: i32) -> Vec<Footprint> {
    let mut tree = Vec::new();
    let status = StatusFigures::read(&format!("/proc/{leader}"));
    tree.extend(footprint(leader, &status));
    // Most servers have no child, and one that has a single thread needs no list of them to show that.
    if status.threads == 1 && children(leader, leader).is_ok_and(|children| children.is_empty()) {
        return tree;
    }
    walk_tree(leader, |pid| {
        if pid != leader {
            tree.extend(footprint(pid, &StatusFigures::read(&format!("/proc/{pid}"))));
        }
    });
    tree
}

/// How much of a tree's `held_bytes` is counted more than once, since a fork leaves pages to both processes. The kernel
/// walks their page tables for this.
pub fn bytes_counted_twice(leader: i32) -> u64 {
    let mut kibibytes = 0;
    walk_tree(leader, |pid| {
        let rollup = read(&format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        let sizes = figure(&rollup, "Anonymous:").zip(figure(&rollup, "Pss_Anon:"));
        kibibytes += sizes.map_or(0, |(whole, share)| whole.saturating_sub(share));
    });
    kibibytes * 1024
}

/// The number on the line of `text` that starts with the word `name`.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '\t'])))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The figures of a process's status that tell its size, in KiB, and its threads.
#[derive(Default)]
struct StatusFigures {
    resident: Option<u64>,
    anonymous: u64,
    files: u64,
    /// Shared memory, swap and huge pages.
    other: u64,
    code: u64,
    threads: u64,
}

impl StatusFigures {
    /// One pass, which ends at the last line that matters.
    fn parse(status: &str) -> Self {
        let mut figures = Self::default();
        for (name, rest) in status.lines().filter_map(|line| line.split_once(':')) {
            let number = || rest.trim_ascii().trim_end_matches(" kB").parse().unwrap_or(0);
            match name {
                "VmRSS" => figures.resident = Some(number()),
                "RssAnon" => figures.anonymous = number(),
                "RssFile" => figures.files = number(),
                "RssShmem" | "VmSwap" | "HugetlbPages" => figures.other += number(),
                "VmExe" => figures.code = number(),
                "Threads" => return Self { threads: number(), ..figures },
                _ => {}
            }
        }
        figures
    }

    fn read(folder: &str) -> Self {
        Self::parse(&read(&format!("{folder}/status")).unwrap_or_default())
    }

    /// `None` if they tell nothing of memory. gVisor has only the sum, which includes mapped files.
    fn footprint(&self) -> Option<Footprint> {
        let (own, mapped) = if self.anonymous > 0 { (self.anonymous, self.files) } else { (self.resident?, 0) };
        Some(Footprint { held: (own + self.other) * 1024, mapped: mapped * 1024, program: self.code * 1024 })
    }
}

/// `None` for a process that has ended, or that cannot be read.
fn footprint(pid: i32, status: &StatusFigures) -> Option<Footprint> {
    let of_thread = |thread: i32| StatusFigures::read(&format!("/proc/{pid}/task/{thread}")).footprint();
    // Once a process's first thread has ended, only the others show its memory.
    let in_threads = || numbered_entries(&format!("/proc/{pid}/task")).ok()?.find_map(of_thread);
    let in_pages =
        || Some(Footprint { held: resident_pages(pid)? * super::process::page_bytes(), mapped: 0, program: 0 });
    status.footprint().or_else(in_threads).or_else(in_pages)
}

pub fn held_bytes(pid: i32) -> Option<u64> {
    footprint(pid, &StatusFigures::read(&format!("/proc/{pid}"))).map(|footprint| footprint.held)
}

/// For a child that has not been reaped. With `hidepid`, /proc hides one that has made itself untraceable.
pub fn is_hidden(child: i32) -> bool {
    let is_refusal =
        |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
    read(&format!("/proc/{child}/status")).is_err_and(is_refusal)
}

/// Makes a tree the first to go when memory runs out. What it starts from now on inherits that.
pub fn raise_oom_score(leader: i32) {
    walk_tree(leader, |pid| drop(fs::write(format!("/proc/{pid}/oom_score_adj"), "1000")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_without_the_parts_counts_the_whole() {
        let linux = "VmRSS:\t900 kB\nRssAnon:\t100 kB\nRssFile:\t780 kB\nRssShmem:\t20 kB\nVmSwap:\t3 kB\nHugetlbPages:\t2048 kB\n";
        let statuses = [linux, "VmSize:\t5000 kB\nVmRSS:\t900 kB\n", "State:\tZ (zombie)\n"];
        let sizes = |status| StatusFigures::parse(status).footprint().map(|it| (it.held / 1024, it.mapped / 1024));
        assert_eq!(statuses.map(sizes), [Some((2171, 780)), Some((900, 0)), None]);
    }
}
