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
fn walk_tree(leader: i32, mut visit: impl FnMut(i32)) {
    let mut unvisited = vec![leader];
    for _ in 0..TREE_PROCESSES {
        let Some(pid) = unvisited.pop() else { break };
        visit(pid);
        for thread in numbered_entries(&format!("/proc/{pid}/task")).into_iter().flatten() {
            unvisited.extend(children(pid, thread).unwrap_or_default());
        }
    }
}

/// The resident size of a process and its descendants. Pages that they share count once for each.
pub fn tree_resident_bytes(leader: i32) -> u64 {
    let mut pages = 0;
    walk_tree(leader, |pid| {
        let sizes = read(&format!("/proc/{pid}/statm")).unwrap_or_default();
        pages += sizes.split(' ').nth(1).and_then(|resident| resident.parse::<u64>().ok()).unwrap_or(0);
    });
    pages * super::process::page_bytes()
}

/// The number on the line of `text` that starts with the word `name`.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '\t'])))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The memory of one process that the kernel cannot simply drop, as it can the pages of a file.
pub fn held_bytes(pid: i32) -> u64 {
    let status = read(&format!("/proc/{pid}/status")).unwrap_or_default();
    ["RssAnon:", "RssShmem:", "VmSwap:"].iter().filter_map(|name| figure(&status, name)).sum::<u64>() * 1024
}

/// Makes a tree the first to go when memory runs out. What it starts from now on inherits that.
pub fn raise_oom_score(leader: i32) {
    walk_tree(leader, |pid| drop(fs::write(format!("/proc/{pid}/oom_score_adj"), "1000")));
}
