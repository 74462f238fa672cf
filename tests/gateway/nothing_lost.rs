//! What passes through arrives whole, at its own client and no other, or fails with an error.

use crate::eras::modern::*;
use crate::questions::first_answer;
use crate::remotes::mock::{Mock, Speaks};
use crate::support::*;

#[test]
fn with_sessions_a_probe_is_refused_so_that_its_client_falls_back_to_one() {
    let gateway = Setup::stateful("").start();
    for _ in 0..2 {
        post(&gateway, &discover()).send().assert_refused(404, -32601, "server/discover");
    }
    assert_eq!(gateway.journal.starts(), 1);
    let session = Session::open(&gateway);
    assert_eq!(session.call(describe()), session.call(describe()));
}

#[test]
fn a_question_and_a_reply_arrive_behind_any_number_of_notifications_on_their_line() {
    let log = notification("notifications/message", json!({"level": "info", "data": 1}));
    let question = request("q", ELICITATION, json!({}));
    let burst = json!({"repeat": {"times": 20_000, "steps": [{"write": format!("{log},")}]}});
    let end = format!("{question},{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{{}}}}]\n");
    let gateway = Setup::stateful("--maxMemory 8MiB").start();
    let steps = json!([{"write": "["}, burst, {"write": end}, {"no_reply": true}]);
    let messages = Session::open(&gateway).post(run(1, "", steps)).send().messages();
    let [logs @ .., question, reply] = &messages[..] else { panic!("too few messages") };
    assert_eq!((&question["method"], &reply["result"]), (&json!(ELICITATION), &json!({})));
    assert_eq!(logs.len() as u64 + gateway.metric("notifications_dropped_total"), 20_000);
}

#[test]
fn a_task_reports_under_its_whole_token() {
    let (gateway, token) = (Setup::stateful("").start(), "t".repeat(500));
    let session = Session::open(&gateway);
    let mut stream = session.listen();
    let created = "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{}}\n";
    let mut task = with_progress(run(1, "", json!([{"write": created}, {"progress": 1}, {"no_reply": true}])), &*token);
    task["params"]["task"] = json!({});
    session.call(task);
    assert_eq!(stream.message()["params"]["progressToken"], token);
}

#[test]
fn extensions_and_experimental_capabilities_reach_the_server_without_a_session() {
    let expected = json!({"extensions": {"example/ui": {"types": ["html"]}}, "experimental": {"x": {}}});
    let mut declared = expected.clone();
    declared["extensions"]["io.modelcontextprotocol/tasks"] = json!({});
    for flags in ["", "--spares 1"] {
        let gateway = Setup::stateless(flags).start();
        let from_modern = post(&gateway, &with_meta(modern(describe()), CAPABILITIES, declared.clone())).reply();
        let from_legacy = Session::open_with(&gateway, LATEST, declared.clone()).call(describe());
        for reply in [from_modern, from_legacy] {
            assert_eq!(content(&reply)["handshake"]["capabilities"], expected, "{flags}");
        }
    }
    let gateway = Setup::stateless("").command(MODERN_FIXTURE).start();
    Session::open_with(&gateway, LATEST, declared).call(echo(1, ""));
    assert_eq!(gateway.journal.received("tools/call")[0]["params"]["_meta"][CAPABILITIES], expected);
}

#[test]
fn a_remote_gets_the_name_of_a_task_and_headers_that_the_gateway_does_not_know() {
    let mock = Mock::start(Speaks::Modern);
    let gateway = mock.bridge("--host 127.0.0.1 --port 0 --outputTransport all").start();
    post(&gateway, &modern(echo(1, ""))).header("Mcp-Param-Tenant", "7").reply();
    assert_eq!(mock.received("tools/call")[0].header("Mcp-Param-Tenant"), Some("7"));

    let mut client = Client::connect(&gateway, Front::WebSocket);
    client.send(modern(request(2, "tasks/get", json!({"taskId": "t-1"}))));
    assert_eq!(mock.wait_for(1, "tasks/get")[0].header("Mcp-Name"), Some("t-1"));
}

#[test]
fn a_message_that_needs_too_many_removals_is_refused_and_not_passed_half_edited() {
    let steps = json!([
        {"write": "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{\"capabilities\":{"},
        {"repeat": {"times": 9000, "steps": [{"write": r#""tasks":{},"a":{},"#}]}},
        {"write": "\"b\":{}}}}\n"},
        {"no_reply": true},
    ]);
    let gateway = Setup::stateless("").on("initialize", steps).start();
    assert_error(&gateway.post(initialize(LATEST, json!({}))).reply(), -32603, "8192 edits");
}

#[test]
fn once_a_shared_child_has_served_two_tokens_its_logs_and_questions_go_to_nobody() {
    let gateway = Setup::stateless("--shared --authToken ana ben").start();
    let call_as = |token: &str, request: Value| gateway.post(request).header("X-API-Key", token);
    let reply = "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{}}\n";
    let late = json!([{"write": reply}, {"await": "late"}, {"log": "ana's"}, {"ask": SAMPLING}, {"mark": "done"}, {"no_reply": true}]);
    call_as("ana", run(1, "", late)).reply();
    let bystander = call_as("ben", held(1, "slow")).begin();
    gateway.journal.wait_for_call("slow");
    gateway.open_gate("late");
    wait_until("the question to be refused", || gateway.journal.has_mark("done"));
    gateway.open_gate("slow");
    assert_eq!(bystander.response().messages().len(), 1);
    assert_error(first_answer(&call_as("ben", run(2, "", json!([{"ask": SAMPLING}]))).reply()), -32601, "");
}
