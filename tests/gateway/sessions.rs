//! Stateful sessions end by DELETE, expiry or their child's exit, and leave nothing.

use crate::support::*;

#[test]
fn initialize_reaches_a_child_of_its_own_unchanged() {
    let gateway = Setup::stateful("").start();
    let capabilities = json!({"roots": {"listChanged": true}, "experimental": {"x": 1}});
    let (first, second) = (Session::open_with(&gateway, "2025-06-18", capabilities.clone()), Session::open(&gateway));
    assert_ne!(first.id, second.id);
    let seen = first.call(describe());
    assert_eq!(content(&seen)["handshake"], initialize("2025-06-18", capabilities)["params"]);
    assert_eq!(content(&first.call(describe()))["pid"], content(&seen)["pid"]);
    assert_ne!(content(&second.call(describe()))["pid"], content(&seen)["pid"]);
    assert_eq!(gateway.journal.received("notifications/initialized").len(), 2);
}

#[test]
fn later_streams_repeat_the_session_id() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    assert_eq!(session.post(list_tools(1)).send().header("Mcp-Session-Id"), Some(session.id.as_str()));
    assert_eq!(session.listen().header("Mcp-Session-Id"), Some(session.id.as_str()));
}

#[test]
fn a_missing_id_gets_400_and_an_unknown_one_404() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    for request in [session.post(list_tools(1)), session.request("GET"), session.request("DELETE")] {
        request.clone().without("Mcp-Session-Id").send().assert_refused(400, -32000, "");
        for unknown in ["made-up", "00000000-0000-4000-8000-000000000000", &session.id[1..]] {
            request.clone().header("Mcp-Session-Id", unknown).send().assert_refused(404, -32001, "Session not found");
        }
    }
    assert_eq!(echoed(&session.call(echo(1, "unharmed"))), "unharmed");
    assert_eq!(gateway.journal.starts(), 1);
}

#[test]
fn delete_ends_the_session_its_stream_and_its_calls() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let (mut stream, call) = (session.listen(), session.post(held(7, "never")).begin());
    gateway.journal.wait_for_call("never");
    session.delete();
    let reply = call.response().reply();
    assert_eq!(reply["id"], 7);
    assert_error(&reply, -32603, "");
    assert!(stream.messages().is_empty());
    for request in [session.post(echo(1, "")), session.request("GET"), session.request("DELETE")] {
        request.send().assert_refused(404, -32001, "Session not found");
    }
    drop(stream);
    gateway.assert_nothing_left();
}

#[test]
fn a_second_initialize_is_refused_and_spares_the_child() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    session.post(initialize(LATEST, json!({}))).send().assert_refused(400, -32600, "");
    assert_eq!(echoed(&session.call(echo(1, "alive"))), "alive");
}

#[test]
fn a_failed_initialize_gives_no_session_however_late_it_fails() {
    for failure in [json!({"fail": -32602}), json!({"exit": 1})] {
        for delay in [0, 150] {
            let gateway = Setup::stateful("").on("initialize", json!([{"sleep": delay}, failure])).start();
            let response = gateway.post(initialize(LATEST, json!({}))).send();
            assert_eq!(response.header("Mcp-Session-Id"), None);
            assert_error(&response.reply(), failure["fail"].as_i64().unwrap_or(-32603), "");
            gateway.assert_nothing_left();
        }
    }
}

#[test]
fn a_client_that_leaves_during_initialize_leaves_no_session() {
    let gateway = Setup::stateful("").on("initialize", json!([{"await": "never"}])).start();
    let hello = gateway.post(initialize(LATEST, json!({}))).begin();
    gateway.journal.wait_for(1, "initialize");
    drop(hello);
    gateway.assert_nothing_left();
}

#[test]
fn abandoned_sessions_expire_and_memory_stays_flat() {
    let gateway = Setup::stateful("--sessionTimeout 100").start();
    let heap_after = |sessions: usize| {
        for _ in 0..sessions {
            assert!(gateway.post(initialize(LATEST, json!({}))).reply()["result"].is_object());
        }
        gateway.assert_nothing_left();
        gateway.process.heap_bytes()
    };
    let (warm, later) = (heap_after(100), heap_after(200));
    assert!(later <= warm + 512 * KIB, "grew from {warm} to {later} bytes");
}

#[test]
fn a_client_that_vanishes_mid_call_loses_its_session() {
    let gateway = Setup::stateful("--sessionTimeout 1s").start();
    let session = Session::open(&gateway);
    let chatter = json!([{"repeat": {"times": 1000, "steps": [{"progress": 1}, {"sleep": 50}]}}]);
    let connections = (session.listen(), session.post(with_progress(run(1, "chatty", chatter), 1)).begin());
    gateway.journal.wait_for_call("chatty");
    drop(connections);
    gateway.assert_nothing_left();
    session.post(echo(2, "")).send().assert_refused(404, -32001, "Session not found");
}

#[test]
fn an_open_stream_or_call_holds_off_expiry() {
    let gateway = Setup::stateful("--sessionTimeout 1s").start();
    let listener = Session::open(&gateway);
    let stream = listener.listen();
    let caller = Session::open(&gateway);
    let call = caller.post(held(1, "slow")).begin();
    let younger = Session::open(&gateway);
    gateway.wait_for_metric("sessions", 2);
    assert_eq!(younger.post(echo(1, "")).status(), 404);
    gateway.open_gate("slow");
    assert_eq!(content(&call.response().reply())["tag"], "slow");
    assert_eq!(echoed(&listener.call(echo(1, "alive"))), "alive");
    drop(stream);
    gateway.assert_nothing_left();
}

#[test]
fn each_request_restarts_the_idle_time() {
    let gateway = Setup::stateful("--sessionTimeout 1s").start();
    let (busy, _younger) = (Session::open(&gateway), Session::open(&gateway));
    wait_until("the idle session to expire", || {
        let sessions = gateway.metric("sessions");
        assert_eq!(echoed(&busy.call(echo(1, "alive"))), "alive");
        sessions == 1
    });
}

#[test]
fn a_child_that_exits_ends_only_its_own_session() {
    let gateway = Setup::stateful("").start();
    let (doomed, bystander) = (Session::open(&gateway), Session::open(&gateway));
    let mut stream = doomed.listen();
    Process::reported(&content(&doomed.call(describe()))["pid"]).signal(Signal::KILL);
    assert!(stream.messages().is_empty());
    doomed.post(echo(1, "")).send().assert_refused(404, -32001, "Session not found");
    assert_eq!(echoed(&bystander.call(echo(1, "alive"))), "alive");
    bystander.delete();
    drop(stream);
    gateway.assert_nothing_left();
}

#[test]
fn a_second_get_replaces_the_first_and_each_message_is_sent_once() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let (mut old, mut new) = (session.listen(), session.listen());
    assert!(old.messages().is_empty());
    let update = json!({"notify": {"method": "notifications/tools/list_changed"}});
    let mut seen = session.post(run(1, "changer", json!([update]))).send().messages();
    assert_eq!(content(&seen.pop().unwrap())["tag"], "changer");
    session.delete();
    seen.extend(new.messages());
    assert_eq!(seen, [notification("notifications/tools/list_changed", json!({}))]);
}

#[test]
fn unsolicited_messages_and_questions_take_the_get_stream() {
    let steps = json!([{"await": "listening"}, {"log": "unsolicited"}, {"ask_without_waiting": "roots/list"}]);
    let gateway = Setup::stateful("").on("notifications/initialized", steps).start();
    let session = Session::open_with(&gateway, LATEST, json!({"roots": {}}));
    let mut stream = session.listen();
    assert!(stream.has_type("text/event-stream"));
    gateway.open_gate("listening");
    assert_eq!(stream.message()["params"]["data"], "unsolicited");
    let question = stream.message();
    assert_eq!(question["method"], "roots/list");
    session.tell(answer(&question, "my roots"));
    let expected = json!({"jsonrpc": "2.0", "id": 0, "result": {"text": "my roots"}});
    wait_until("the answer to reach the child", || gateway.journal.messages().contains(&expected));
}

#[test]
fn a_get_that_cannot_take_a_stream_gets_406() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    session.request("GET").header("Accept", "application/json").send().assert_refused(406, -32000, "");
}

#[test]
fn tasks_pass_only_where_the_child_belongs_to_one_session() {
    for (flags, has_tasks) in [("--stateful", true), ("", false), ("--shared", false), ("--shared --stateful", false)] {
        let gateway = Setup::stateless(flags).start();
        let session = Session::open(&gateway);
        assert_eq!(session.server["capabilities"]["tasks"].is_object(), has_tasks, "{flags}");
        assert_eq!(tool_names(&session.call(list_tools(1))).contains(&"task-only"), has_tasks, "{flags}");
        let reply = session.call(request(2, "tasks/list", json!({})));
        assert_eq!(reply["error"]["code"] == -32601, !has_tasks, "{flags}: {reply}");
    }
}
