//! What every test needs: a gateway to run, clients to call it with, and /proc to count in.

pub mod client;
pub mod filter;
pub mod gateway;
pub mod http;
pub mod journal;
pub mod procfs;
pub mod rpc;
pub mod setup;
pub mod streamable;

pub use client::{Client, Front};
pub use gateway::Gateway;
pub use http::{Connection, Request, Response};
pub use procfs::Process;
pub use rpc::*;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use setup::Setup;
pub use streamable::Session;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Calls `probe` until it gives a value or `PATIENCE` runs out.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > PATIENCE {
            return found;
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else { panic!("gave up waiting for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_until_equal<T: PartialEq + Debug>(what: &str, expected: T, mut probe: impl FnMut() -> T) {
    if poll(|| (probe() == expected).then_some(())).is_none() {
        panic!("{what}: expected {expected:?}, still {:?}", probe());
    }
}

/// For showing that something does not happen, which no polling can.
pub fn let_time_pass(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

/// Runs `work` on `count` threads, and returns the results in order.
pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a worker failed")).collect()
    })
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.2000}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in {text:.2000}");
}
