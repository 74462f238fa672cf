//! Processes, descriptors and memory as the kernel counts them.

use rustix::process::{Pid, Signal, kill_process};
use std::fs;

/// A pid with its start time, so that a reused pid is never taken for the same process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

struct Stat {
    process: Process,
    state: char,
    parent: u32,
    cpu_ticks: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Stat {
        process: Process { pid, started: number(19)? },
        state: fields[0].chars().next()?,
        parent: number(1)? as u32,
        cpu_ticks: number(11)? + number(12)?,
    })
}

fn every_stat() -> Vec<Stat> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?)).collect()
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        stat(pid).map(|stat| stat.process)
    }

    /// The live process whose pid a server reported.
    #[track_caller]
    pub fn reported(pid: &serde_json::Value) -> Self {
        Self::find(pid.as_u64().expect("a pid") as u32).expect("the process is alive")
    }

    fn stat(self) -> Option<Stat> {
        stat(self.pid).filter(|stat| stat.process == self)
    }

    /// True of a zombie too.
    pub fn exists(self) -> bool {
        self.stat().is_some()
    }

    pub fn is_running(self) -> bool {
        self.stat().is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    pub fn signal(self, signal: Signal) {
        if self.exists() {
            kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal).ok();
        }
    }

    /// Zombies included. The second look makes sure that they all existed at one moment.
    pub fn children(self) -> Vec<Self> {
        let children = every_stat().into_iter().filter(|stat| stat.parent == self.pid);
        children.map(|stat| stat.process).filter(|child| child.exists()).collect()
    }

    /// Zombies included.
    pub fn descendants(self) -> Vec<Self> {
        let (all, mut found, mut next) = (every_stat(), vec![self], 0);
        while let Some(&parent) = found.get(next) {
            found.extend(all.iter().filter(|stat| stat.parent == parent.pid).map(|stat| stat.process));
            next += 1;
        }
        found.split_off(1)
    }

    /// What each open descriptor refers to.
    pub fn descriptors(self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().flatten();
        entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string())).collect()
    }

    /// The IPv4 port that the process listens on, for when it does not say.
    pub fn listening_port(self) -> Option<u16> {
        const LISTENING: &str = "0A";
        let descriptors = self.descriptors();
        self.read("net/tcp").lines().find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let is_ours = fields[3] == LISTENING && descriptors.contains(&format!("socket:[{}]", fields[9]));
            u16::from_str_radix(fields[1].split_once(':')?.1, 16).ok().filter(|_| is_ours)
        })
    }

    pub fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap()
    }

    pub fn status(self, field: &str) -> String {
        let status = self.read("status");
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
    }

    fn status_bytes(self, field: &str) -> usize {
        self.status(field).trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    /// Resident memory without the program's own code, which is large in a debug build and paged in by degrees.
    pub fn heap_bytes(self) -> usize {
        self.status_bytes("RssAnon")
    }

    pub fn peak_heap_bytes(self) -> usize {
        self.status_bytes("VmHWM").saturating_sub(self.status_bytes("RssFile"))
    }

    pub fn cpu_milliseconds(self) -> u64 {
        self.stat().expect("the process is alive").cpu_ticks * 10
    }
}
