//! Every request gets a reply, a refused one is tried again, and one that may have run is not.

use super::host::{Host, assert_failed, bridge};
use super::mock::*;
use crate::eras::modern::modern;
use crate::support::*;

type Mishap = fn(Exchange);

fn manual_calls(mock: &Mock) -> usize {
    mock.requests().into_iter().filter(is_manual).count()
}

#[test]
fn a_forgotten_session_is_made_again_with_the_same_handshake() {
    for speaks in [Speaks::Legacy, Speaks::Sse] {
        let mock = Mock::start(speaks);
        let (_gateway, mut host) = Host::open(mock.bridge(""));
        for _ in 0..2 {
            host.assert_served();
            mock.forget_session();
        }
        host.assert_served();
        let hellos = mock.received("initialize");
        assert_eq!((hellos.len(), mock.received("notifications/initialized").len()), (3, 3), "{speaks:?}");
        assert_eq!(hellos[2].body["params"], hellos[0].body["params"]);
        assert_eq!(hellos[2].header("Mcp-Session-Id"), None);
    }
}

#[test]
fn calls_that_are_refused_together_share_one_new_handshake() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    (0..5).for_each(|id| host.send(manual(id, &id.to_string())));
    let open: Vec<Exchange> = (0..5).map(|_| mock.next_claimed()).collect();
    mock.claim(|_| false);
    mock.forget_session();
    open.into_iter().for_each(Exchange::serve);
    let mut texts: Vec<String> = (0..5).map(|_| echoed(&host.receive()).to_owned()).collect();
    texts.sort();
    assert_eq!(texts, ["0", "1", "2", "3", "4"]);
    assert_eq!((mock.received("initialize").len(), manual_calls(&mock)), (2, 10));
}

#[test]
fn the_log_level_and_subscriptions_are_restored_in_the_new_session() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let settings = [("logging/setLevel", json!({"level": "error"})), ("resources/subscribe", json!({"uri": "a://b"}))];
    for (method, params) in &settings {
        host.call(request(1, method, params.clone()));
    }
    mock.forget_session();
    host.assert_served();
    for (method, params) in settings {
        let again = &mock.wait_for(2, method)[1];
        assert_eq!((&again.body["params"], again.header("Mcp-Session-Id")), (&params, Some("session-2")));
    }
}

#[test]
fn a_call_that_is_refused_twice_fails() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, ""));
    (0..2).for_each(|_| mock.next_claimed().respond(404, "", ""));
    assert_failed(&host.receive(), "");
    host.assert_served();
    assert_eq!(manual_calls(&mock), 2);
}

#[test]
fn a_call_that_may_have_run_fails_and_is_never_sent_again() {
    let mishaps: [(Mishap, &str); 7] = [
        (|exchange| exchange.cut(), ""),
        (|exchange| exchange.open_stream().cut(), ""),
        (|exchange| exchange.open_stream().stream(""), "without a reply"),
        (|exchange| exchange.respond(500, "", "Oops"), "HTTP 500"),
        (|exchange| exchange.respond(502, "", "<html>Bad Gateway</html>"), "HTTP 502"),
        (|exchange| exchange.respond(200, "", "{not json"), ""),
        (|exchange| exchange.write("SSH-2.0-OpenSSH\r\n\r\n"), ""),
    ];
    for speaks in [Speaks::Legacy, Speaks::Modern] {
        let mock = Mock::start(speaks);
        let (_gateway, mut host) = Host::open(mock.bridge(""));
        for (count, (mishap, cause)) in (1..).zip(mishaps) {
            println!("{speaks:?}, mishap {count}");
            host.send(manual(count, ""));
            mishap(mock.next_claimed());
            let reply = host.receive();
            assert_failed(&reply, cause);
            host.assert_served();
            assert_eq!((&reply["id"], manual_calls(&mock)), (&json!(count), count));
        }
    }
}

#[test]
fn a_kept_connection_that_the_remote_closed_costs_no_call() {
    let mock = Mock::start(Speaks::Modern);
    let (gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, ""));
    let exchange = mock.next_claimed();
    exchange.respond(200, "", &exchange.echo_reply().to_string());
    host.receive();
    let before = gateway.process.descriptors().len();
    exchange.cut();
    wait_until("the gateway to close its end", || gateway.process.descriptors().len() < before);
    host.assert_served();
}

#[test]
fn a_broken_sse_stream_fails_open_calls_and_the_handshake_is_repeated() {
    let mock = Mock::start(Speaks::Sse);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, ""));
    mock.next_claimed().respond(202, "", "");
    mock.cut_sse_stream();
    assert_failed(&host.receive(), "");
    host.assert_served();
    assert_eq!((mock.received("initialize").len(), manual_calls(&mock)), (2, 1));
}

#[test]
fn a_refused_connection_is_named_to_every_request() {
    let port = ClosedPort::reserve();
    for flag in ["--streamableHttp", "--sse"] {
        let (_gateway, mut host) = Host::start(bridge(&format!("{flag} http://{}/mcp", port.address)));
        for request in [initialize(LATEST, json!({})), echo(1, "")] {
            assert_failed(&host.call(request), "refused");
        }
        assert_contains(&host.call(modern(echo(2, "")))["error"].to_string(), "refused");
    }
}

#[test]
fn a_failed_name_lookup_is_named() {
    // No query can hold a label this long, so none leaves the machine.
    let (_gateway, mut host) = Host::start(bridge(&format!("--streamableHttp http://{}.invalid/", "a".repeat(70))));
    assert_failed(&host.call(initialize(LATEST, json!({}))), "name lookup");
}

#[test]
fn a_refused_handshake_names_the_status_and_may_be_tried_again() {
    for (speaks, status) in [(Speaks::Legacy, 401), (Speaks::Legacy, 503), (Speaks::Sse, 401), (Speaks::Sse, 404)] {
        println!("{speaks:?}, {status}");
        let mock = Mock::start(speaks);
        mock.refuse_all(Some(status));
        let (_gateway, mut host) = Host::start(mock.bridge(""));
        assert_failed(&host.call(initialize(LATEST, json!({}))), &format!("HTTP {status}"));
        mock.refuse_all(None);
        host.shake_hands();
        host.assert_served();
    }
}

#[test]
fn an_outage_during_a_session_ends_with_the_outage() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.assert_served();
    mock.refuse_all(Some(404));
    assert_failed(&host.call(echo(1, "")), "HTTP 404");
    mock.forget_session();
    mock.refuse_all(None);
    host.assert_served();
}

#[test]
fn a_silent_or_oversized_response_fails_only_its_call() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge("--maxMessage 64KiB --requestTimeout 2s"));
    host.send(manual(1, ""));
    mock.next_claimed().open_stream().stream(&format!("data: {}", "x".repeat(128 * KIB)));
    assert_failed(&host.receive(), "--maxMessage");
    assert_error(&host.call(manual(2, "")), -32603, "--requestTimeout");
    host.assert_served();
}

#[test]
fn cancelling_a_call_does_not_drop_a_subscription_that_is_being_restored() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.call(request(1, "resources/subscribe", json!({"uri": "a://b"})));
    mock.claim(|request| request.is("resources/subscribe"));
    mock.forget_session();
    host.send(echo(2, "renews the session"));
    let restoring = mock.next_claimed().open_stream();
    assert_eq!(host.receive()["id"], 2);
    mock.claim(is_manual);
    host.send(manual(3, ""));
    let cancelled = mock.next_claimed().open_stream();
    host.send(cancel(3));
    wait_until("the cancelled call's stream to close", || cancelled.is_closed());
    for _ in 0..3 {
        assert!(!restoring.is_closed());
        // Only a write after the reset has come back fails.
        let_time_pass(50);
    }
}
