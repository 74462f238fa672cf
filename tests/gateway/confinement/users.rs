use super::{assert_attempts, has_sandbox, refusal};
use crate::support::setup::fixture_path;
use crate::support::*;
use std::net::TcpListener;

/// The checkout may be closed to other users, so the child runs a copy of the fixture.
fn as_user(user: &str, flags: &str) -> Option<Gateway> {
    let setup = Setup::stateful(&format!("--childUser {user}")).flags(flags).command("./fixture").file("key", "");
    let setup =
        setup.launched_by(&format!("cp '{}' .; chmod 755 . fixture; chmod 600 key; exec \"$@\"", fixture_path()));
    if !rustix::process::geteuid().is_root() {
        assert_contains(&refusal(setup), "--childUser needs a gateway that runs as root");
        return None;
    }
    Some(setup.start())
}

#[test]
fn a_child_runs_as_the_user_and_still_dies_with_the_gateway() {
    let Some(mut gateway) = as_user("54321:54322", "") else { return };
    let session = Session::open(&gateway);
    let parent = content(&session.call(describe()))["parent"].to_string();
    let attempts = [("read", "key", false), ("signal", &parent, false), ("write", "/dev/stderr", true)];
    assert_attempts(|request| session.call(request), &attempts);
    let seen = session.call(call(1, "describe", json!({"variables": ["HOME", "USER", "LOGNAME"]})));
    assert_eq!(content(&seen)["variables"], json!({"HOME": "/", "USER": "54321", "LOGNAME": "54321"}));
    let children = gateway.watch_descendants();
    assert_contains(
        &children[0].read("status"),
        "Uid:\t54321\t54321\t54321\t54321\nGid:\t54322\t54322\t54322\t54322\n",
    );
    assert_contains(&children[0].read("status"), "Groups:\t \n");
    gateway.stop(Signal::KILL);
    crate::process_trees::assert_all_end(&children);
}

#[test]
fn the_user_owns_its_folder_in_the_sandbox() {
    let Some(gateway) = has_sandbox().then(|| as_user("54321:54322", "--sandbox")).flatten() else { return };
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("write", "~/own", true), ("list", "/tmp", false)]);
    let ids =
        || gateway.process.read("status").lines().filter(|line| line.starts_with(['U', 'G', 'C'])).collect::<String>();
    let before = ids();
    let attempts = [("mode", "~/own", true), ("give_away", "~/own", false), ("serve_unix", "~/socket", true)];
    assert_attempts(|request| session.call(request), &attempts);
    assert_eq!(ids(), before);
}

#[test]
fn the_sandbox_needs_neither_root_nor_the_capabilities_that_a_container_lacks() {
    if !has_sandbox() {
        return;
    }
    let is_root = rustix::process::geteuid().is_root();
    let launchers = [
        ("setpriv --reuid 54324 --regid 54324 --clear-groups", ""),
        ("setpriv --bounding-set -sys_ptrace,-sys_admin,-net_admin,-dac_read_search", "--childUser 54324"),
    ];
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = host.local_addr().unwrap().to_string();
    for (launcher, flags) in if is_root { &launchers[..] } else { &[("", "")] } {
        let setup =
            Setup::stateful(&format!("--sandbox --allowNet {host} {flags}")).command("./fixture").file("key", "");
        let owning = if is_root { "chown 54324 key" } else { "true" };
        let script = format!(
            "cp '{}' \"$1\" .; chmod 755 . fixture; {owning}; shift; exec {launcher} ./tidegate \"$@\"",
            fixture_path()
        );
        let gateway = setup.launched_by(&script).start();
        let session = Session::open(&gateway);
        let attempts = [
            ("tcp", &*host, true),
            ("write", "~/own", true),
            ("mode", "~/own", true),
            ("mode", "key", false),
            ("hide", "", true),
            ("mode", "key", false),
            ("tcp", &gateway.address.to_string(), false),
        ];
        assert_attempts(|request| session.call(request), &attempts);
    }
}

#[test]
fn a_child_that_its_user_has_no_room_for_waits_in_the_queue() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let Some(gateway) = as_user("54323:54323", "--keep --queueTimeout 700") else { return };
    let first = Session::open(&gateway);
    // The kernel enforces this only at the exec of the user's next process.
    let pid = content(&first.call(describe()))["parent"].as_i64().and_then(|pid| Pid::from_raw(pid as i32)).unwrap();
    prlimit(Some(pid), Resource::Nproc, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    gateway.post(initialize("2025-11-25", json!({}))).send().assert_refused(503, -32603, "--queueTimeout");
    first.delete();
    gateway.assert_nothing_left();
}

#[test]
fn an_unknown_user_is_an_error() {
    assert_contains(&refusal(Setup::stateless("--childUser no-such-user")), "--childUser must be a user's name");
}
