//! Without sessions, the gateway makes a handshake with a fresh child for each request.

use crate::support::*;

fn handshake(request: Request) -> Value {
    content(&request.reply())["handshake"].clone()
}

#[test]
fn each_request_gets_a_fresh_child_and_a_hidden_handshake() {
    let gateway = Setup::stateless("").start();
    let (first, second) = (gateway.post(describe()).reply(), gateway.post(describe()).reply());
    assert_ne!(content(&first)["pid"], content(&second)["pid"]);
    let told = &content(&first)["handshake"];
    assert_eq!((&told["clientInfo"]["name"], &told["capabilities"]), (&json!("tidegate"), &json!({})));
    let methods: Vec<_> = gateway.journal.messages().into_iter().map(|mut message| message["method"].take()).collect();
    assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"].repeat(2));
}

#[test]
fn the_child_is_told_the_version_of_the_header_or_else_of_the_flag() {
    for (flags, fallback) in [("", "2024-11-05"), ("--protocolVersion 2025-03-26", "2025-03-26")] {
        let gateway = Setup::stateless(flags).start();
        assert_eq!(handshake(gateway.post(describe()))["protocolVersion"], fallback);
        let versioned = gateway.post(describe()).header("MCP-Protocol-Version", "2025-06-18");
        assert_eq!(handshake(versioned)["protocolVersion"], "2025-06-18");
    }
}

#[test]
fn notifications_and_stray_answers_start_no_child() {
    let gateway = Setup::stateless("").start();
    for message in [initialized(), cancel(1), answer(&json!({"id": "unknown"}), "")] {
        assert_eq!(gateway.post(message).send().expect_status(202).text(), "");
    }
    assert_eq!(gateway.metric("children_started_total"), 0);
}

#[test]
fn get_and_delete_get_405_with_or_without_an_id() {
    let gateway = Setup::stateless("").start();
    let session = Session::open(&gateway);
    for method in ["GET", "DELETE"] {
        for response in [session.request(method).send(), gateway.request(method, "/mcp").send()] {
            assert_contains(response.header("Allow").unwrap(), "POST");
            response.assert_refused(405, -32000, "Method not allowed.");
        }
    }
    assert_eq!(echoed(&session.call(echo(1, "after DELETE"))), "after DELETE");
}

#[test]
fn only_a_client_that_can_be_asked_gets_an_id_and_an_unreadable_one_is_ignored() {
    let gateway = Setup::stateless("").start();
    let response = gateway.post(initialize(LATEST, json!({"experimental": {}}))).send();
    assert_eq!(response.header("Mcp-Session-Id"), None);
    assert_eq!(response.reply()["result"]["serverInfo"]["name"], "fixture");
    assert_eq!(gateway.journal.received("initialize")[0]["params"]["clientInfo"]["name"], "tests");
    assert_eq!(handshake(gateway.post(describe()).header("Mcp-Session-Id", "made-up"))["capabilities"], json!({}));
}

#[test]
fn the_id_carries_version_and_capabilities_to_any_replica() {
    let (issuer, replica) = (Setup::stateless("").start(), Setup::stateless("").start());
    let open = || Session::open_with(&issuer, "2025-06-18", json!({"elicitation": {}}));
    let session = open();
    assert_ne!(session.id, open().id);
    issuer.assert_nothing_left();
    let told = handshake(replica.post(describe()).header("Mcp-Session-Id", &session.id));
    assert_eq!((&told["protocolVersion"], &told["capabilities"]), (&json!("2025-06-18"), &json!({"elicitation": {}})));
}

#[test]
fn roots_are_declared_only_on_request() {
    for (flags, is_declared) in
        [("", false), ("--declareRoots", true), ("--shared", false), ("--shared --declareRoots", true)]
    {
        let gateway = Setup::stateless(flags).start();
        Session::open_with(&gateway, LATEST, json!({"roots": {"listChanged": true}, "sampling": {}})).call(describe());
        for hello in gateway.journal.wait_for(1, "initialize") {
            assert_eq!(hello["params"]["capabilities"]["roots"].is_object(), is_declared, "{flags}");
        }
    }
}

#[test]
fn a_cancel_acts_only_on_a_call_with_the_same_nonce() {
    let gateway = Setup::stateless("").start();
    let (owner, other) = (Session::open(&gateway), Session::open(&gateway));
    let calls = [owner.post(held(1, "go")).begin(), gateway.post(held(1, "go")).begin()];
    gateway.journal.wait_for(2, "tools/call");
    other.tell(cancel(1));
    owner.tell(cancel(2));
    assert_eq!(gateway.post(cancel(1)).status(), 202);
    gateway.open_gate("go");
    for call in calls {
        assert_eq!(content(&call.response().reply())["tag"], "go");
    }
}

#[test]
fn list_changes_at_start_up_are_dropped_and_those_of_a_call_are_not() {
    let change = json!([{"notify": {"method": "notifications/tools/list_changed"}}]);
    let gateway = Setup::stateless("").on("initialize", change.clone()).on("tools/list", change.clone()).start();
    assert!(gateway.post(initialize(LATEST, json!({}))).reply()["result"].is_object());
    assert!(tool_names(&gateway.post(list_tools(1)).reply()).contains(&"echo"));
    let mut stream = gateway.post(run(1, "changer", change)).send();
    assert_eq!(stream.message()["method"], "notifications/tools/list_changed");
    assert_eq!(content(&stream.reply())["tag"], "changer");
}
