//! What the gateway does for a child where Landlock has no rule.

use super::{assert_attempts, has_sandbox, refusal};
use crate::support::*;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};

#[test]
fn a_file_that_cannot_be_written_keeps_its_mode_owner_times_and_attributes() {
    if !has_sandbox() {
        return;
    }
    let script = "mkdir -p shown open/keys; touch beside shown/a open/a; echo a-long-token >open/keys/token; \
                  ln -s ../beside open/link; exec \"$@\"";
    let flags = "--sandbox --allowRead shown --allowWrite open --authTokenFile open/keys/token";
    let gateway = Setup::stateless(flags).launched_by(script).start();
    let call = |request| gateway.post(request).header("X-API-Key", "a-long-token").reply();
    let closed = ["beside", "shown/a", "open/link", "open/../beside", "open/keys", "open/keys/token"];
    let state = |path| fs::metadata(gateway.path(path)).map(|it| (it.mode(), it.mtime(), it.ctime_nsec())).unwrap();
    let before = closed.map(state);
    for action in ["mode", "owner", "times", "attribute", "mode_by_descriptor", "mode_by_proc"] {
        let allowed = [("write", "~/own", true), (action, "~/own", true), (action, "open/a", true)];
        assert_attempts(call, &[&allowed[..], &closed.map(|path| (action, path, false))].concat());
    }
    assert_attempts(
        call,
        &[("owner", "/dev/null", false), ("give_away", "open/a", false), ("flags", "shown/a", false)],
    );
    assert_eq!(closed.map(state), before);
    assert_eq!((state("open/a").0 & 0o777, state("open/a").1), (0o751, 1_000_000));
}

#[test]
fn a_child_signals_its_own_tree_and_nothing_else() {
    if !has_sandbox() {
        return;
    }
    let gateway = Setup::stateful("--sandbox").start();
    let first = Session::open(&gateway);
    let second = Session::open(&gateway);
    let own = content(&first.call(describe()))["pid"].to_string();
    let sibling = content(&second.call(describe()))["pid"].to_string();
    first.call(run(1, "", json!([{"spawn": "daemon"}])));
    let is_daemon = |pid: &String| ![&own, &sibling].contains(&pid);
    let daemon = gateway.process.descendants().iter().map(|it| it.pid.to_string()).find(is_daemon).unwrap();
    let test = std::process::id().to_string();
    for (pid, is_own) in [(&own, true), (&daemon, true), (&sibling, false), (&test, false)] {
        assert_attempts(|request| first.call(request), &[("signal", pid, is_own)]);
    }
    let attempts =
        [("signal_group", &*own, true), ("signal_group", &sibling, false), ("signal_by_pidfd", &sibling, false)];
    assert_attempts(|request| first.call(request), &attempts);
}

#[test]
fn a_child_has_unix_sockets_in_its_own_folder_and_reaches_no_others() {
    if !has_sandbox() {
        return;
    }
    let name = format!("tidegate-test-{}", std::process::id());
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for flags in ["", "--allowNet 443", "--allowNet none"] {
        let gateway = Setup::stateless("--sandbox").flags(flags).start();
        let others = gateway.path("socket").display().to_string();
        let _others = UnixListener::bind(&others).unwrap();
        let attempts = [
            ("serve_unix", "~/socket", true),
            ("serve_unix", "beside", false),
            ("unix", &others, false),
            ("link_home", &others, true),
            ("unix", "~/link", false),
            ("abstract", &name, false),
        ];
        assert_attempts(|request| gateway.post(request).reply(), &attempts);
    }
}

#[test]
fn a_connection_that_takes_time_holds_up_only_the_thread_that_asked_for_it() {
    if !has_sandbox() {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // While its one place is taken, the kernel passes over other attempts.
    rustix::net::listen(&listener, 0).unwrap();
    let gateway = Setup::stateless(&format!("--sandbox --allowNet {}", address.port())).start();
    for way in ["tcp", "tcp_without_blocking"] {
        let _first = TcpStream::connect(address).unwrap();
        std::thread::scope(|scope| {
            let waiting =
                scope.spawn(|| assert_attempts(|it| gateway.post(it).reply(), &[(way, &address.to_string(), true)]));
            gateway.wait_for_children(1);
            assert_attempts(|request| gateway.post(request).reply(), &[("write", "~/a", true), ("mode", "~/a", true)]);
            assert!(!waiting.is_finished());
            listener.accept().unwrap();
        });
        listener.accept().unwrap();
        gateway.assert_nothing_left();
    }
}

#[test]
fn a_system_that_lets_the_gateway_answer_no_calls_is_an_error_that_names_the_promise() {
    if !has_sandbox() {
        return;
    }
    // Only one filter of a process can have a listener, and a sandbox's own has one.
    let inner = |flags: &str| {
        let command = format!("{} --demo --sandbox {flags} --check >&2", setup::BINARY);
        let flags = format!("--sandbox --allowRead {} --check", setup::BINARY);
        refusal(Setup::bare().command(&command).flags(&flags).flags("--logLevel debug"))
    };
    assert_contains(&inner("--sandboxWaive signals ports"), "to accept that, give --sandboxWaive modes");
    assert_contains(&inner("--sandboxWaive signals modes --allowNet a.test"), "cannot keep a child to a list of hosts");
}

#[test]
fn a_waiver_gives_up_its_promise_only_where_that_cannot_be_kept() {
    if !has_sandbox() {
        return;
    }
    let without_proc = "exec unshare --map-root-user --mount sh -c 'mount -t tmpfs none /proc; exec \"$@\"' sh \"$@\"";
    for (launcher, is_waived) in [("exec \"$@\"", false), (without_proc, true)] {
        let setup = || Setup::stateless("--sandbox --sandboxWaive signals ports modes").launched_by(launcher);
        let gateway = setup().file("beside", "").start();
        let attempts = [("mode", "beside", is_waived), ("read", "beside", false), ("serve_unix", "~/a", !is_waived)];
        assert_attempts(|request| gateway.post(request).reply(), &attempts);
        let mut check = setup().flags("--check").spawn();
        assert_eq!(check.wait_for_exit().code(), Some(0));
        let is_listed = check.stdout().lines().any(|line| line.starts_with("  waived:") && line.ends_with(" modes"));
        assert_eq!(is_listed, is_waived);
    }
}
