//! Old kernels and container sandboxes refuse `pidfd_open`. Children are then followed by SIGCHLD alone.

use crate::process_trees::{assert_all_end, grow_tree};
use crate::support::filter::start_refusing;
use crate::support::*;

fn start_refusing_pidfds(setup: Setup, errno: i32) -> Gateway {
    start_refusing(setup, libc::SYS_pidfd_open, errno)
}

fn pidfds(gateway: &Gateway) -> usize {
    gateway.process.descriptors().iter().filter(|target| target.contains("pidfd")).count()
}

#[test]
fn the_filter_is_what_takes_pidfds_away() {
    let kernel_allows = rustix::process::pidfd_open(rustix::process::getpid(), rustix::process::PidfdFlags::empty());
    let (free, filtered) = (Setup::stateful("").start(), start_refusing_pidfds(Setup::stateful(""), libc::ENOSYS));
    let _sessions = (Session::open(&free), Session::open(&filtered));
    // Only a child that lasts gets one.
    let_time_pass(100);
    wait_until_equal("pidfds", (usize::from(kernel_allows.is_ok()), 0), || (pidfds(&free), pidfds(&filtered)));
}

#[test]
fn exits_that_share_one_signal_are_all_noticed() {
    for errno in [libc::ENOSYS, libc::EPERM] {
        let gateway = start_refusing_pidfds(Setup::stateless(""), errno);
        let steps = json!([{"spawn": "plain"}, {"mark": "ready"}, {"await": "never"}]);
        let calls: Vec<_> = (0..10).map(|id| gateway.post(run(id, "", steps.clone())).begin()).collect();
        wait_until_equal("children that are ready", 10, || gateway.journal.pids("mark").len());
        let children = gateway.process.children();
        gateway.process.signal(Signal::STOP);
        children.iter().for_each(|child| child.signal(Signal::KILL));
        assert_all_end(&children);
        gateway.process.signal(Signal::CONT);
        calls.into_iter().for_each(|call| assert_error(&call.response().reply(), -32603, "MCP server process failed"));
        gateway.assert_nothing_left();
    }
}

#[test]
fn stubborn_trees_go_on_delete_and_at_shutdown() {
    let mut gateway = start_refusing_pidfds(Setup::stateful("--killTimeout 600").stubborn(), libc::EPERM);
    let (first, second) = (Session::open(&gateway), Session::open(&gateway));
    let (first_tree, second_tree) = (grow_tree(&first), grow_tree(&second));
    gateway.watch_descendants();
    first.delete();
    assert_all_end(&first_tree);
    assert_eq!(gateway.stop(Signal::TERM).code(), Some(0));
    assert!(second_tree.iter().all(|process| !process.exists()));
}
