//! Children started ahead of need, each used once and replaced in the background.

use crate::support::*;

/// Waits until `count` children in all have been handshaken, and returns every pid so far.
fn wait_for_handshakes(gateway: &Gateway, count: usize) -> Vec<u32> {
    gateway.journal.wait_for(count, "notifications/initialized");
    gateway.journal.pids("start")
}

fn serving_pid(reply: &Value) -> u32 {
    content(reply)["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_stateless_call_takes_a_handshaken_spare_once() {
    let gateway = Setup::stateless("--spares 2").start();
    let mut used = Vec::new();
    for round in 0..4 {
        let ready = wait_for_handshakes(&gateway, 2 + round);
        let pid = serving_pid(&gateway.post(describe()).reply());
        assert!(ready.contains(&pid) && !used.contains(&pid), "{pid} among {ready:?}, after {used:?}");
        used.push(pid);
    }
    wait_for_handshakes(&gateway, 6);
    gateway.wait_for_children(2);
    assert_eq!(gateway.journal.starts(), 6);
}

#[test]
fn a_spare_serves_only_matching_terms_and_spares_follow_the_last_request() {
    let gateway = Setup::stateless("--spares 1").start();
    let first_spare = wait_for_handshakes(&gateway, 1)[0];
    let session = Session::open_with(&gateway, LATEST, json!({"sampling": {}}));
    let reply = session.call(describe());
    assert_ne!(serving_pid(&reply), first_spare);
    let told = &content(&reply)["handshake"];
    assert_eq!((&told["protocolVersion"], &told["capabilities"]), (&json!(LATEST), &json!({"sampling": {}})));
    wait_until("a spare on the new terms to serve", || {
        let_time_pass(100);
        gateway.journal.pids("start").contains(&serving_pid(&session.call(describe())))
    });
    assert_eq!(content(&gateway.post(describe()).reply())["handshake"]["capabilities"], json!({}));
}

#[test]
fn a_stateful_spare_gets_the_clients_own_initialize() {
    let gateway = Setup::stateful("--spares 1").start();
    let spare = wait_for("a spare", || gateway.journal.pids("start").pop());
    let reply = Session::open(&gateway).call(describe());
    assert_eq!(serving_pid(&reply), spare);
    assert_eq!(content(&reply)["handshake"], initialize(LATEST, answers_questions())["params"]);
    gateway.wait_for_children(2);
}

#[test]
fn spares_count_against_the_limit_and_make_way() {
    let gateway = Setup::stateless("--spares 5 --maxChildren 2").start();
    wait_for_handshakes(&gateway, 2);
    let_time_pass(200);
    assert_eq!(gateway.journal.starts(), 2);
    let calls = ["2025-06-18", LATEST].map(|it| gateway.post(held(1, "go")).header("MCP-Protocol-Version", it).begin());
    gateway.journal.wait_for(2, "tools/call");
    assert_eq!(gateway.process.children().len(), 2);
    gateway.open_gate("go");
    calls.into_iter().for_each(|call| assert_eq!(content(&call.response().reply())["tag"], "go"));
}

#[test]
fn a_spare_that_dies_is_replaced() {
    let gateway = Setup::stateless("--spares 1").start();
    let dead = wait_for_handshakes(&gateway, 1)[0];
    Process::find(dead).unwrap().signal(Signal::KILL);
    let replacement = wait_for_handshakes(&gateway, 2)[1];
    assert_eq!(serving_pid(&gateway.post(describe()).reply()), replacement);
}

#[test]
fn a_command_that_keeps_failing_does_not_spin() {
    let cases = [("", "start"), ("", "notifications/initialized"), ("--stateful", "start")];
    at_once(cases.len(), |index| {
        let start = std::time::Instant::now();
        let gateway =
            Setup::stateless("--spares 2").flags(cases[index].0).on(cases[index].1, json!([{"exit": 1}])).start();
        wait_until("a retry", || gateway.journal.starts() >= 2);
        let_time_pass(1000);
        let (starts, doublings) = (gateway.journal.starts(), (start.elapsed().as_millis() / 100).ilog2() as usize);
        assert!(starts <= 2 * (doublings + 2), "{:?}: {starts} starts in {:?}", cases[index], start.elapsed());
    });
}

#[test]
fn spares_go_at_shutdown() {
    let mut gateway = Setup::stateless("--spares 3").start();
    wait_for_handshakes(&gateway, 3);
    let spares = gateway.watch_descendants();
    assert_eq!(gateway.stop(Signal::TERM).code(), Some(0));
    assert_eq!(spares.iter().map(|spare| spare.exists()).collect::<Vec<_>>(), [false; 3]);
}

#[test]
fn automatic_spares_start_with_the_first_call_and_serve_the_next() {
    let gateway = Setup::stateless("--spares auto").start();
    assert_eq!(gateway.metric("children_started_total"), 0);
    gateway.post(describe()).reply();
    let ready = wait_for_handshakes(&gateway, 2);
    assert_eq!(serving_pid(&gateway.post(describe()).reply()), ready[1]);
}
