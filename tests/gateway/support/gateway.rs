//! A running gateway. Dropping it ends every process that it started.

use super::journal::Journal;
use super::{Connection, Process, Request, Signal, poll, wait_for, wait_until_equal};
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::{fs, thread};
use tempfile::TempDir;

pub struct Gateway {
    child: Child,
    directory: TempDir,
    /// Processes that may have left the tree by the time of the clean-up.
    watched: Vec<Process>,
    descriptors_at_start: usize,
    pub process: Process,
    pub address: SocketAddr,
    pub journal: Journal,
}

impl Gateway {
    pub(super) fn new(child: Child, directory: TempDir) -> Self {
        Self {
            process: Process::find(child.id()).expect("an unreaped child is in /proc"),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            journal: Journal(directory.path().join("journal")),
            watched: Vec::new(),
            descriptors_at_start: 0,
            child,
            directory,
        }
    }

    #[track_caller]
    pub(super) fn wait_until_listening(&mut self) {
        let port = wait_for("the gateway to listen", || {
            let (is_running, stdout) = (self.process.is_running(), self.stdout());
            let Some((_, rest)) = stdout.split_once("Listening on port ") else {
                assert!(is_running, "the gateway exited at start");
                return None;
            };
            rest.split_once(|c: char| !c.is_ascii_digit())?.0.parse().ok()
        });
        self.address.set_port(port);
        self.descriptors_at_start = self.process.descriptors().len();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn log(&self) -> String {
        self.stdout() + &self.stderr()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_for(&format!("{part:?} in the log"), || self.log().find(part));
    }

    /// Lets the fixture past its `await` steps of this name.
    pub fn open_gate(&self, gate: &str) {
        fs::write(self.path(gate), "").unwrap();
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address)
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::new(self.address, method, target)
    }

    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    /// A Streamable HTTP POST with the headers that the SDKs send.
    pub fn post(&self, message: impl Display) -> Request {
        self.request("POST", "/mcp").header("Accept", "application/json, text/event-stream").json(message)
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let page = self.get("/metrics").send().expect_status(200).text();
        let prefix = format!("tidegate_{name} ");
        page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).expect("the metric exists")
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: u64) {
        wait_until_equal(name, value, || self.metric(name));
    }

    /// Zombies count.
    #[track_caller]
    pub fn wait_for_children(&self, count: usize) {
        wait_until_equal("child processes", count, || self.process.children().len());
    }

    /// Waits until no record of any client remains. Children may.
    #[track_caller]
    pub fn assert_no_client_left(&self) {
        for name in ["sessions", "calls_open", "questions_open", "queued_calls"] {
            self.wait_for_metric(name, 0);
        }
        // The one that asks.
        self.wait_for_metric("connections", 1);
    }

    /// Waits until processes, zombies, descriptors and records are back where they began.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        wait_until_equal("descendants", Vec::new(), || self.process.descendants());
        self.assert_no_client_left();
        self.wait_for_metric("links", 0);
        self.wait_for_metric("children", 0);
        let is_back = poll(|| (self.process.descriptors().len() <= self.descriptors_at_start).then_some(()));
        assert!(is_back.is_some(), "began with {}, has {:?}", self.descriptors_at_start, self.process.descriptors());
    }

    /// The present descendants, which the clean-up then ends even if the gateway has lost them.
    pub fn watch_descendants(&mut self) -> Vec<Process> {
        let descendants = self.process.descendants();
        self.watched.extend(&descendants);
        descendants
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the gateway to exit", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.watch_descendants();
        self.process.signal(signal);
        self.wait_for_exit()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if self.process.exists() {
            // Stopped first, so that it starts nothing between the listing and the kill.
            self.process.signal(Signal::STOP);
            self.watch_descendants();
        }
        self.watched.iter().for_each(|process| process.signal(Signal::KILL));
        self.child.kill().ok();
        self.child.wait().ok();
        let log = self.log();
        if thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            lines[lines.len().saturating_sub(20)..].iter().for_each(|line| eprintln!("{line:.300}"));
        } else if let Some(at) = log.find("panicked at") {
            panic!("the gateway or the fixture {:.1000}", &log[at..]);
        }
    }
}
