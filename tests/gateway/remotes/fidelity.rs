//! What the host says reaches the remote, and what the remote says reaches the host.

use super::host::{Host, bridge};
use super::mock::*;
use crate::eras::modern::*;
use crate::support::*;

/// A second gateway as the remote, reached by each of its transports.
fn through_each_transport(scenario: impl Fn(&Gateway, &mut Host)) {
    for (flag, path) in [("--streamableHttp", "/mcp"), ("--sse", "/sse")] {
        println!("with {flag}");
        let remote = Setup::new("--outputTransport all --stateful").start();
        let (_gateway, mut host) = Host::open(bridge(&format!("{flag} http://{}{path}", remote.address)));
        scenario(&remote, &mut host);
    }
}

#[test]
fn progress_logs_and_questions_pass() {
    through_each_transport(|_, host| {
        let steps = json!([{"progress": 1}, {"log": "working"}, {"ask": ELICITATION}]);
        host.send(with_progress(run("job", "job", steps), "token"));
        assert_eq!(host.receive()["params"]["progressToken"], "token");
        assert_eq!(host.receive()["params"]["data"], "working");
        let question = host.receive();
        assert_eq!(question["method"], ELICITATION);
        host.send(answer(&question, "yes"));
        let reply = host.receive();
        assert_eq!((&reply["id"], answer_texts(&reply)[0]), (&json!("job"), "yes"));
    });
}

#[test]
fn a_cancel_stops_only_its_own_call_while_others_overtake() {
    through_each_transport(|remote, host| {
        host.send(held("kept", "kept"));
        host.send(held(1, "cancelled"));
        let upstream_id = remote.journal.wait_for_call("cancelled")["id"].take();
        host.send(cancel(1));
        assert_eq!(remote.journal.wait_for(1, "notifications/cancelled")[0]["params"]["requestId"], upstream_id);
        remote.open_gate("cancelled");
        host.assert_served();
        remote.open_gate("kept");
        assert_eq!(host.receive()["id"], "kept");
    });
}

#[test]
fn errors_unknown_fields_and_large_messages_pass() {
    through_each_transport(|_, host| {
        let error = json!({"code": 1234, "message": "Out of stock", "data": {"left": 0}});
        let reply = host.call(run(1, "", replying(json!({"error": error, "vendor": true}))));
        assert_eq!(reply, json!({"jsonrpc": "2.0", "id": 1, "error": error, "vendor": true}));
        assert_eq!(host.call(large_reply(2, 2 * MIB))["result"]["filler"].as_str().unwrap().len(), 2 * MIB);
        let text = "é".repeat(256 * KIB);
        assert!(echoed(&host.call(echo(3, &text))) == text);
    });
}

#[test]
fn the_hosts_own_handshake_passes_untouched_ahead_of_its_other_messages() {
    for speaks in [Speaks::Legacy, Speaks::Sse] {
        let mock = Mock::start(speaks);
        let (_gateway, mut host) = Host::start(mock.bridge(""));
        let_time_pass(100);
        assert_eq!(mock.connections(), 0);
        let mut hello = initialize("2024-11-05", json!({"roots": {"listChanged": true}, "vendor": {}}));
        hello["params"]["unknown"] = 1.into();
        host.send(format!("{hello}\n{}\n{}", initialized(), echo(1, "eager")));
        assert_eq!(host.receive()["result"]["protocolVersion"], "2024-11-05");
        assert_eq!(echoed(&host.receive()), "eager");
        let mut posts = mock.received("POST");
        posts.retain(|post| !post.is("server/discover"));
        let methods: Vec<&Value> = posts.iter().map(|post| &post.body["method"]).collect();
        assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"]);
        assert_eq!(posts[0].body["params"], hello["params"]);
    }
}

#[test]
fn a_remote_of_both_eras_keeps_a_legacy_hosts_session() {
    through_each_transport(|_, host| {
        let (first, second) = (host.call(describe()), host.call(describe()));
        assert_eq!(content(&first)["handshake"], initialize(LATEST, answers_questions())["params"]);
        assert_eq!(content(&first)["pid"], content(&second)["pid"]);
    });
}

#[test]
fn a_host_that_skips_the_handshake_is_given_one() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::start(mock.bridge(""));
    host.assert_served();
    assert_eq!(mock.received("initialize")[0].body["params"]["protocolVersion"], LATEST);
    assert_eq!(mock.received("notifications/initialized").len(), 1);
}

#[test]
fn calls_share_connections_and_carry_the_session_and_version() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    (0..20).for_each(|_| host.assert_served());
    assert!(mock.connections() <= 4, "{} connections", mock.connections());
    assert_eq!(mock.wait_for(1, "GET").len(), 1, "405 means that there is no stream");
    for request in mock.requests().iter().filter(|it| !it.is("initialize") && !it.is("server/discover")) {
        assert_eq!(request.header("Mcp-Session-Id"), Some("session-1"));
        assert_eq!(request.header("MCP-Protocol-Version"), Some(LATEST));
    }
}

#[test]
fn calls_run_at_once_and_return_in_any_order() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    (0..20).for_each(|id| host.send(manual(id, &id.to_string())));
    let open: Vec<Exchange> = (0..20).map(|_| mock.next_claimed()).collect();
    for exchange in open.into_iter().rev() {
        exchange.serve();
        let reply = host.receive();
        assert_eq!(echoed(&reply), reply["id"].to_string());
    }
}

#[test]
fn every_spelling_of_a_response_is_understood() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let stream = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\nConnection: close\r\n\r\n";
    for response in [
        format!("{stream}data:{{REST\n\n"),
        format!("{stream}event:  message \ndata: {{REST"),
        format!("{stream}\u{feff}data: {{REST\r\n\r\n"),
        format!("{stream}: comment\r\revent: ping\rdata: x\r\rdata: {{\rdata: REST\r\r"),
        format!("HTTP/1.1 103 Early Hints\r\n\r\n{stream}id: 1\ndata:\n\ndata: {{REST\n\n"),
        "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{\r\n  REST\n".into(),
    ] {
        println!("{response:?}");
        host.send(manual(1, "understood"));
        let exchange = mock.next_claimed();
        exchange.write(response.replace("REST", &exchange.echo_reply().to_string()[1..]));
        exchange.cut();
        assert_eq!(echoed(&host.receive()), "understood");
    }
}

#[test]
fn a_modern_host_reaches_a_remote_of_any_kind() {
    for speaks in [Speaks::Legacy, Speaks::Modern, Speaks::Sse] {
        let mock = Mock::start(speaks);
        let (_gateway, mut host) = Host::start(mock.bridge(""));
        assert!(host.call(discover())["result"]["capabilities"]["tools"].is_object(), "{speaks:?}");
        let reply = host.call(modern(echo(1, "hi")));
        assert_eq!((echoed(&reply), &reply["result"]["resultType"]), ("hi", &json!("complete")));
        assert_eq!(mock.received("initialize").len(), usize::from(speaks != Speaks::Modern));
    }
}

#[test]
fn marked_arguments_become_headers_for_a_modern_remote() {
    let mock = Mock::start(Speaks::Modern);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    for (region, header) in [
        (json!("west"), Some("west")),
        (json!("Zürich"), Some("=?base64?WsO8cmljaA==?=")),
        (json!("a\r\nX: 1"), Some("=?base64?YQ0KWDogMQ==?=")),
        (json!(null), None),
    ] {
        let reply = host.call(call(1, "echo", json!({"region": region})));
        assert_eq!((&content(&reply)["arguments"]["region"], reply["result"].get("resultType")), (&region, None));
        assert_eq!(mock.received("tools/call").pop().unwrap().header("Mcp-Param-Region"), header);
    }
}

#[test]
fn a_modern_remote_is_cancelled_by_closing_the_stream() {
    let mock = Mock::start(Speaks::Modern);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, ""));
    let stream = mock.next_claimed().open_stream();
    host.send(cancel(1));
    wait_until("the stream to close", || stream.is_closed());
    host.assert_served();
}

#[test]
fn a_modern_remote_asks_a_legacy_host() {
    let mock = Mock::start(Speaks::Modern);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, "asked"));
    let first = mock.next_claimed();
    let asked = json!({"name": {"method": ELICITATION, "params": {}}});
    let result = json!({"resultType": "input_required", "inputRequests": asked, "requestState": "opaque"});
    first.respond(200, "", &json!({"jsonrpc": "2.0", "id": first.request.body["id"], "result": result}).to_string());
    let question = host.receive();
    host.send(answer(&question, "Ada"));
    let second = mock.next_claimed();
    assert_eq!(second.request.body["params"]["inputResponses"], json!({"name": {"text": "Ada"}}));
    assert_eq!(second.request.body["params"]["requestState"], "opaque");
    second.serve();
    assert_eq!(echoed(&host.receive()), "asked");
}
