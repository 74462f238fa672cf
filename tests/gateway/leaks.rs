//! A stateless request leaves no process, zombie, descriptor or memory behind, however it ends.

use crate::support::*;

/// What curl sends, with no handshake first.
fn curl(gateway: &Gateway) -> Request {
    gateway.post(r#"{"jsonrpc":"2.0","id":"1","method":"tools/list","params":{}}"#).header("Accept", "*/*")
}

#[test]
fn a_hundred_requests_leave_nothing_and_memory_stays_flat() {
    let gateway = Setup::stateless("").start();
    let heap_after = |requests: usize| {
        for _ in 0..requests {
            let reply = curl(&gateway).reply();
            assert_eq!(reply["id"], "1");
            assert!(tool_names(&reply).contains(&"echo"));
        }
        gateway.assert_nothing_left();
        (gateway.process.heap_bytes(), gateway.metric("buffer_bytes"))
    };
    let (warm, later) = (heap_after(100), heap_after(200));
    assert_eq!(gateway.journal.starts(), 300);
    assert!(later.0 <= warm.0 + 256 * KIB, "grew from {} to {} bytes", warm.0, later.0);
    assert_eq!(later.1, warm.1, "bytes charged to the budget");
}

#[test]
fn children_that_never_exit_by_themselves_are_stopped() {
    let gateway = Setup::stateless("").on("eof", json!([{"await": "never"}])).start();
    for _ in 0..100 {
        assert!(tool_names(&curl(&gateway).reply()).contains(&"echo"));
    }
    gateway.assert_nothing_left();
}

#[test]
fn clients_that_hang_up_mid_call_leave_nothing() {
    let gateway = Setup::stateless("").on("eof", json!([{"await": "never"}])).start();
    let accepts = ["*/*", "text/event-stream"].into_iter().cycle().take(30);
    let calls: Vec<_> = accepts.map(|accept| gateway.post(held(1, "never")).header("Accept", accept).begin()).collect();
    gateway.journal.wait_for(30, "tools/call");
    assert_eq!(gateway.process.children().len(), 30);
    drop(calls);
    gateway.assert_nothing_left();
}

#[test]
fn clients_that_hang_up_at_any_byte_leave_nothing() {
    let gateway = Setup::stateless("").start();
    let bytes = curl(&gateway).bytes();
    for length in (0..bytes.len()).chain([bytes.len(); 50]) {
        gateway.connect().write(&bytes[..length]);
    }
    assert_eq!(curl(&gateway).reply()["id"], "1");
    gateway.assert_nothing_left();
}

#[test]
fn a_client_that_hangs_up_during_the_handshake_leaves_nothing() {
    let gateway = Setup::stateless("").on("initialize", json!([{"await": "never"}])).start();
    let call = curl(&gateway).begin();
    gateway.journal.wait_for(1, "initialize");
    drop(call);
    gateway.assert_nothing_left();
}

#[test]
fn refused_requests_start_no_child() {
    for setup in [Setup::stateless(""), Setup::stateful("")] {
        let gateway = setup.start();
        let hello = || gateway.post(initialize(LATEST, json!({})));
        assert_eq!(hello().header("Accept", "text/html").status(), 406);
        assert_eq!(hello().header("Content-Type", "text/plain").status(), 415);
        assert_eq!(hello().header("Origin", "https://elsewhere.example").status(), 403);
        assert_eq!(hello().body("{").status(), 400);
        assert_eq!(gateway.metric("children_started_total"), 0);
        gateway.assert_nothing_left();
    }
}

#[test]
fn failed_handshakes_leave_nothing() {
    for failure in [json!([{"fail": -32603}]), json!([{"exit": 3}])] {
        let gateway = Setup::stateless("").on("initialize", failure).start();
        for _ in 0..5 {
            let reply = curl(&gateway).reply();
            assert_eq!(reply["id"], "1");
            assert_error(&reply, -32603, "");
        }
        gateway.assert_nothing_left();
    }
}

#[test]
fn a_connection_that_stays_open_does_not_keep_its_child() {
    let gateway = Setup::stateless("").start();
    let mut response = curl(&gateway).send();
    assert_eq!(response.message()["id"], "1");
    gateway.wait_for_children(0);
    assert!(response.into_connection().is_quiet());
}

#[test]
fn helpers_that_exit_early_leave_no_zombies() {
    let gateway = Setup::stateless("--maxChildren 8").on("start", json!([{"spawn": "brief"}, {"sleep": 30}])).start();
    at_once(50, |index| assert_eq!(echoed(&gateway.post(echo(1, &index.to_string())).reply()), index.to_string()));
    assert_eq!(gateway.journal.pids("descendant").len(), 50);
    gateway.assert_nothing_left();
}
