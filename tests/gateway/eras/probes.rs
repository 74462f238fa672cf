//! Finding a server's era costs the client nothing, and is done once.

use super::modern::*;
use crate::support::*;

/// Returns the number of probes that three calls cost.
fn serve_three_calls(gateway: &Gateway) -> usize {
    for text in ["first", "second", "third"] {
        assert_eq!(echoed(&post(gateway, &modern(echo(1, text))).reply()), text);
    }
    assert_eq!(gateway.journal.received("tools/call").len(), 3);
    gateway.assert_no_client_left();
    gateway.journal.received("server/discover").len()
}

fn assert_probe_is_survived(reaction: Value) {
    // A child that is started ahead may be greeted before any probe, or during another child's.
    for (flags, expected) in [("", 1..=1), ("--shared", 0..=1), ("--spares 1", 0..=2)] {
        let probes = serve_three_calls(&Setup::stateless(flags).on("server/discover", reaction.clone()).start());
        assert!(expected.contains(&probes), "{probes} probes with {flags:?}");
    }
}

#[test]
fn a_server_that_answers_the_probe_with_any_error_is_legacy() {
    for code in [-32601, -32602, -32000] {
        assert_probe_is_survived(json!([{"fail": code}]));
    }
}

#[test]
fn a_server_that_ignores_the_probe_is_legacy() {
    assert_probe_is_survived(json!([{"no_reply": true}]));
}

#[test]
fn a_server_that_exits_on_the_probe_is_started_again() {
    assert_probe_is_survived(json!([{"exit": 1}]));
}

#[test]
fn a_server_that_answers_the_probe_with_an_empty_result_is_legacy() {
    assert_probe_is_survived(replying(json!({"result": {}})));
}

#[test]
fn a_modern_server_is_probed_once_and_before_anything_else() {
    let gateway = Setup::stateless("").command(MODERN_FIXTURE).start();
    assert_eq!(serve_three_calls(&gateway), 1);
    assert_eq!(gateway.journal.messages()[0]["method"], "server/discover");
}

#[test]
fn a_modern_server_that_starts_slowly_is_not_taken_for_a_legacy_one() {
    let gateway = Setup::stateless("").command(MODERN_FIXTURE).on("start", json!([{"sleep": 1500}])).start();
    assert_eq!(echoed(&post(&gateway, &modern(echo(1, "patient"))).reply()), "patient");
}

#[test]
fn a_legacy_client_costs_a_legacy_server_no_probe() {
    let gateway = Setup::stateless("").start();
    Client::open(&gateway, Front::Streamable).assert_nothing_received();
    assert_eq!(gateway.journal.received("server/discover").len(), 0);
}

#[test]
fn a_modern_server_refuses_initialize_only_once() {
    for code in [-32601, -32022] {
        let gateway = Setup::stateless("").command(MODERN_FIXTURE).on("initialize", json!([{"fail": code}])).start();
        for _ in 0..2 {
            Client::open(&gateway, Front::Streamable).assert_nothing_received();
        }
        assert_eq!(gateway.journal.received("initialize").len(), 1);
    }
}

#[test]
fn a_server_of_an_unknown_revision_is_not_sent_initialize() {
    let refusal = json!({"error": {"code": -32022, "message": "", "data": {"supported": ["2099-01-01"]}}});
    let gateway = Setup::stateless("").on("server/discover", replying(refusal)).start();
    assert_error(&post(&gateway, &modern(echo(1, ""))).send().message(), -32603, "revision");
    assert_eq!(gateway.journal.received("initialize").len(), 0);
    gateway.assert_nothing_left();
}

#[test]
fn a_remembered_era_is_forgotten_when_the_server_is_upgraded() {
    let command = "if [ -e upgraded ]; then exec {fixture} --modern; else exec {fixture}; fi";
    let gateway = Setup::stateless("").command(command).start();
    let server_name = || post(&gateway, &modern(echo(1, ""))).reply()["result"]["_meta"][SERVER_INFO]["name"].take();
    assert_eq!(server_name(), "fixture");
    gateway.open_gate("upgraded");
    assert_eq!(server_name(), "modern-fixture");
}

#[test]
fn a_remembered_era_is_forgotten_when_the_server_is_rolled_back() {
    let command = "if [ -e rolled-back ]; then exec {fixture}; else exec {fixture} --modern; fi";
    let gateway = Setup::stateless("").command(command).start();
    let server_name = || post(&gateway, &modern(echo(1, ""))).send().message()["result"]["_meta"][SERVER_INFO].take();
    assert_eq!(server_name()["name"], "modern-fixture");
    gateway.open_gate("rolled-back");
    // The call that meets the contradiction may fail.
    server_name();
    assert_eq!(server_name()["name"], "fixture");
}

#[test]
fn a_client_may_probe_and_then_fall_back_on_one_connection() {
    for flags in ["--outputTransport ws", "--outputTransport ws --stateful"] {
        let gateway = Setup::new(flags).on("server/discover", json!([{"exit": 1}])).start();
        let mut client = Client::connect(&gateway, Front::WebSocket);
        assert!(client.call(discover())["result"]["supportedVersions"].is_array());
        assert_eq!(client.shake_hands(LATEST, json!({}))["serverInfo"]["name"], "fixture");
        client.assert_nothing_received();
    }
}

#[test]
fn a_child_that_speaks_both_eras_is_used_in_each_clients_own() {
    for order in [[true, false, true], [false, true, false]] {
        let gateway = Setup::stateful("").command("{fixture} --both-eras").start();
        for (index, is_modern) in order.into_iter().enumerate() {
            let reply = if is_modern {
                post(&gateway, &modern(echo(1, "hi"))).reply()
            } else {
                Session::open(&gateway).call(echo(1, "hi"))
            };
            assert_eq!(echoed(&reply), "hi");
            let seen = &gateway.journal.received("tools/call")[index];
            assert_eq!(seen["params"]["_meta"][VERSION] == MODERN, is_modern, "call {index} of {order:?}: {seen}");
        }
    }
}
