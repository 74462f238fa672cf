//! One child for all clients: each gets its own messages, and nothing is guessed or broadcast.

use crate::questions::first_answer;
use crate::support::*;

fn shared(flags: &str) -> Setup {
    Setup::new("--outputTransport all --shared").flags(flags)
}

fn two_clients(gateway: &Gateway) -> (Client, Client) {
    (Client::open(gateway, Front::Sse), Client::open(gateway, Front::WebSocket))
}

fn subscription(method: &str, uri: &str) -> Value {
    request("subscription", &format!("resources/{method}"), json!({"uri": uri}))
}

fn update(uri: &str) -> Value {
    run("update", "", json!([{"notify": {"method": "notifications/resources/updated", "params": {"uri": uri}}}]))
}

#[test]
fn clients_that_arrive_together_share_one_handshake_at_their_own_versions() {
    let gateway = shared("").on("initialize", json!([{"sleep": 100}])).start();
    let versions = ["2024-11-05", "2025-03-26", "2025-06-18", LATEST];
    at_once(12, |index| {
        let mut client = Client::connect(&gateway, [Front::Streamable, Front::Sse, Front::WebSocket][index % 3]);
        let result = client.shake_hands(versions[index % 4], json!({}));
        assert_eq!(result["protocolVersion"], versions[index % 4]);
        assert_eq!(result["serverInfo"]["name"], "fixture");
        client.assert_nothing_received();
    });
    let hellos = gateway.journal.received("initialize");
    assert_eq!((gateway.journal.starts(), hellos.len()), (1, 1));
    assert_eq!(hellos[0]["params"]["capabilities"], answers_questions());
    assert_eq!(gateway.journal.received("notifications/initialized").len(), 1);
}

#[test]
fn two_hundred_clients_with_the_same_ids_each_get_their_own() {
    let gateway = shared("").start();
    let fronts = [Front::Streamable, Front::Sse, Front::WebSocket].into_iter().cycle();
    let mut clients: Vec<_> = fronts.take(200).map(|front| Client::open(&gateway, front)).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        client.send(with_progress(run(1, &index.to_string(), json!([{"await": "go"}, {"progress": 1}])), 1));
    }
    gateway.wait_for_metric("calls_open", 200);
    gateway.open_gate("go");
    for (index, mut client) in clients.into_iter().enumerate() {
        let tag = index.to_string();
        assert_eq!(client.receive()["params"], json!({"progressToken": 1, "progress": 1, "message": tag}));
        let reply = client.receive();
        assert_eq!((&reply["id"], &content(&reply)["tag"]), (&json!(1), &json!(tag)));
        client.assert_nothing_received();
    }
    assert_eq!(gateway.journal.starts(), 1);
    gateway.assert_no_client_left();
}

#[test]
fn list_changes_go_to_every_client() {
    let gateway = shared("--stateful").start();
    let ((mut sse, mut websocket), mut stream) = (two_clients(&gateway), Session::open(&gateway).listen());
    sse.send(run(1, "", json!([{"notify": {"method": "notifications/tools/list_changed"}}])));
    for message in [sse.receive(), websocket.receive(), stream.message()] {
        assert_eq!(message["method"], "notifications/tools/list_changed");
    }
}

#[test]
fn resource_updates_go_to_subscribers_and_subscriptions_are_counted() {
    let gateway = shared("").start();
    let ((mut first, mut second), mut outsider) = (two_clients(&gateway), Client::open(&gateway, Front::Sse));
    for client in [&mut first, &mut second] {
        assert_eq!(client.call(subscription("subscribe", "file:///a"))["result"], json!({}));
    }
    outsider.call(subscription("unsubscribe", "file:///a"));
    outsider.call(update("file:///other"));
    outsider.call(update("file:///a"));
    for client in [&mut first, &mut second] {
        assert_eq!(client.receive()["params"]["uri"], "file:///a");
    }
    assert_eq!(first.call(subscription("unsubscribe", "file:///a"))["result"], json!({}));
    first.call(update("file:///a"));
    assert_eq!(second.receive()["params"]["uri"], "file:///a");
    assert_eq!(gateway.journal.received("resources/unsubscribe").len(), 0);
    drop(second);
    assert_eq!(gateway.journal.wait_for(1, "resources/unsubscribe")[0]["params"]["uri"], "file:///a");
}

#[test]
fn a_message_outside_any_call_goes_to_the_only_client() {
    let steps = json!([{"await": "attached"}, {"log": "for you"}, {"ask_without_waiting": ELICITATION}]);
    let gateway = shared("").start();
    let mut client = Client::open(&gateway, Front::Sse);
    let reply = "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{}}\n";
    client.call(run(1, "", json!([{"write": reply}, {"repeat": {"times": 1, "steps": steps}}, {"no_reply": true}])));
    gateway.open_gate("attached");
    assert_eq!(client.receive()["params"]["data"], "for you");
    assert_eq!(client.receive()["method"], ELICITATION);
}

#[test]
fn questions_and_logs_go_to_the_only_client_with_calls_open() {
    let gateway = shared("").start();
    let (mut bystander, mut caller) = two_clients(&gateway);
    caller.send(run(1, "", json!([{"log": "mine"}, {"ask": ELICITATION}])));
    assert_eq!(caller.receive()["params"]["data"], "mine");
    let question = caller.receive();
    bystander.send(answer(&question, "from the bystander"));
    caller.send(answer(&question, "from the caller"));
    assert_eq!(first_answer(&caller.receive())["result"]["text"], "from the caller");
    bystander.assert_nothing_received();
}

#[test]
fn with_two_callers_a_question_is_refused_and_a_log_message_withheld() {
    let gateway = shared("").start();
    let (mut first, mut second) = two_clients(&gateway);
    first.send(held(1, "slow"));
    gateway.journal.wait_for_call("slow");
    let reply = second.call(run(1, "", json!([{"log": "whose"}, {"ask": ELICITATION}])));
    assert_error(first_answer(&reply), -32601, "");
    first.assert_nothing_received();
    gateway.wait_for_log("notifications/message");
}

#[test]
fn the_question_of_a_call_whose_client_left_or_cancelled_goes_to_nobody_else() {
    for leaves in [true, false] {
        let gateway = shared("").start();
        let (mut asker, mut other) = two_clients(&gateway);
        asker.send(run(1, "private", json!([{"await": "gone"}, {"log": "private"}, {"ask": ELICITATION}])));
        gateway.journal.wait_for_call("private");
        if leaves {
            drop(asker)
        } else {
            asker.send(cancel(1))
        }
        gateway.journal.wait_for(1, "notifications/cancelled");
        other.send(held(1, "slow"));
        gateway.journal.wait_for_call("slow");
        gateway.open_gate("gone");
        wait_until("a refusal", || gateway.journal.messages().iter().any(|it| it["error"]["code"] == -32601));
        other.assert_nothing_received();
    }
}

#[test]
fn an_abandoned_call_stops_counting_after_the_question_timeout() {
    let gateway = shared("--questionTimeout 200").start();
    let (mut leaver, mut stayer) = two_clients(&gateway);
    leaver.send(held(1, "never"));
    gateway.journal.wait_for_call("never");
    drop(leaver);
    wait_until("log messages to be delivered again", || {
        stayer.send(run(1, "", json!([{"log": "mine"}])));
        stayer.receive()["method"] == "notifications/message"
    });
}

#[test]
fn a_client_without_the_capability_is_not_asked() {
    let gateway = shared("").start();
    let mut client = Client::connect(&gateway, Front::WebSocket);
    client.shake_hands(LATEST, json!({}));
    assert_error(first_answer(&client.call(run(1, "", json!([{"ask": SAMPLING}])))), -32601, "");
}

#[test]
fn a_crash_fails_all_open_calls_and_the_handshake_and_subscriptions_are_replayed() {
    let gateway = shared("").start();
    let (mut first, mut second) = two_clients(&gateway);
    first.call(subscription("subscribe", "file:///a"));
    first.send(held(1, "never"));
    gateway.journal.wait_for_call("never");
    assert_error(&second.call(run(1, "", json!([{"exit": 3}]))), -32603, "MCP server process failed");
    assert_error(&first.receive(), -32603, "MCP server process failed");
    gateway.journal.wait_for(2, "resources/subscribe");
    assert_eq!(gateway.journal.received("initialize").len(), 2);
    second.send(update("file:///a"));
    let mut messages = std::iter::repeat_with(|| first.receive());
    assert!(messages.any(|message| message["params"]["uri"] == "file:///a"));
}

#[test]
fn five_failed_starts_end_an_sse_or_ws_gateway_with_the_childs_code() {
    let cases = [("sse", "{fixture}", 7), ("ws", "{fixture}", 7), ("sse", "/no/such/server", 127)];
    at_once(cases.len(), |index| {
        let (output, command, code) = cases[index];
        let setup = Setup::new("--outputTransport").flags(output).on("start", json!([{"exit": 7}])).command(command);
        let start = std::time::Instant::now();
        let mut gateway = setup.spawn();
        assert_eq!(gateway.wait_for_exit().code(), Some(code));
        assert_eq!(gateway.journal.starts(), if code == 7 { 5 } else { 0 });
        assert!(start.elapsed().as_millis() >= 1000, "it did not back off");
    });
}

#[test]
fn no_restart_exits_with_the_child_after_failing_its_calls() {
    for (output, front, is_killed) in [("sse", Front::Sse, false), ("ws", Front::WebSocket, true)] {
        let mut gateway = Setup::new("--no-restart --outputTransport").flags(output).start();
        let mut client = Client::open(&gateway, front);
        client.send(run(1, "last", json!([{"await": "exit"}, {"exit": 7}])));
        gateway.journal.wait_for_call("last");
        if is_killed {
            gateway.process.children()[0].signal(Signal::KILL)
        } else {
            gateway.open_gate("exit")
        }
        assert_error(&client.receive(), -32603, "MCP server process failed");
        drop(client);
        assert_eq!(gateway.wait_for_exit().code(), Some(if is_killed { 1 } else { 7 }));
    }
}

#[test]
fn over_streamable_http_the_gateway_stays_up_and_the_child_recovers() {
    let broken = json!([{"when": {"gate": "broken", "steps": [{"exit": 7}]}}]);
    let gateway = Setup::stateless("--shared").on("start", broken).start();
    gateway.post(list_tools(1)).reply();
    gateway.open_gate("broken");
    assert_error(&gateway.post(run(1, "", json!([{"exit": 7}]))).reply(), -32603, "MCP server process failed");
    wait_until("failed starts", || gateway.journal.starts() >= 3);
    std::fs::remove_file(gateway.path("broken")).unwrap();
    wait_until("recovery", || gateway.post(list_tools(1)).send().message()["result"].is_object());
}

#[test]
fn a_slow_client_is_dropped_and_never_pauses_the_others() {
    let gateway = shared("--maxMemory 8MiB").start();
    let (mut slow, mut other) = two_clients(&gateway);
    let tag = "x".repeat(60 * KIB);
    let flood = json!([{"repeat": {"times": 300, "steps": [{"progress": 1}]}}, {"mark": "finished"}]);
    slow.send(with_progress(run(1, &tag, flood), 1));
    wait_until("the flood to end", || {
        other.assert_nothing_received();
        gateway.journal.has_mark("finished")
    });
    gateway.wait_for_metric("sessions", 1);
    assert!(gateway.process.peak_heap_bytes() <= 12 * MIB);
}

#[test]
fn a_large_reply_does_not_count_as_a_slow_client() {
    let gateway = shared("").start();
    let (mut sse, mut websocket) = two_clients(&gateway);
    for client in [&mut sse, &mut websocket] {
        assert_eq!(client.call(large_reply(1, 8 * MIB))["result"]["filler"].as_str().map(str::len), Some(8 * MIB));
    }
}

#[test]
fn deleting_a_session_keeps_the_shared_child() {
    let gateway = Setup::stateful("--shared").start();
    let (leaver, stayer) = (Session::open(&gateway), Session::open(&gateway));
    let before = leaver.call(describe());
    leaver.delete();
    assert_eq!(leaver.post(describe()).status(), 404);
    assert_eq!(stayer.call(describe()), before);
}
