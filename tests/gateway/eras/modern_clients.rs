//! A modern client in front of a legacy server.

use super::modern::*;
use crate::support::*;

fn log_step(level: &str) -> Value {
    json!({"notify": {"method": "notifications/message", "params": {"level": level, "data": level}}})
}

#[test]
fn discovery_is_answered_from_the_handshake() {
    let gateway = Setup::stateless("").start();
    let result = post(&gateway, &discover()).reply()["result"].take();
    assert!(result["supportedVersions"].as_array().unwrap().contains(&json!(MODERN)));
    assert_eq!(result["_meta"][SERVER_INFO], json!({"name": "fixture", "version": "1"}));
    assert_eq!(result["capabilities"]["tools"], json!({"listChanged": true}));
    assert_eq!((&result["ttlMs"], &result["cacheScope"]), (&json!(0), &json!("private")));
    gateway.assert_nothing_left();
}

#[test]
fn the_handshake_declares_what_the_request_does_and_roots_only_on_request() {
    for (flags, roots) in [("", Value::Null), ("--declareRoots", json!({}))] {
        let gateway = Setup::stateless(flags).start();
        let request = with_meta(modern(describe()), CAPABILITIES, json!({"sampling": {}, "roots": {}}));
        let reply = post(&gateway, &request).reply();
        let declared = &content(&reply)["handshake"]["capabilities"];
        assert!(declared["sampling"].is_object() && declared["elicitation"].is_null(), "{declared}");
        assert_eq!(declared["roots"], roots);
        assert_eq!(gateway.journal.received("notifications/initialized").len(), 1);
    }
}

#[test]
fn tasks_are_hidden() {
    let gateway = Setup::stateless("").start();
    assert_eq!(post(&gateway, &discover()).reply()["result"]["capabilities"].get("tasks"), None);
    assert_eq!(tool_names(&post(&gateway, &modern(list_tools(1))).reply()), ["echo", "run", "describe"]);
    post(&gateway, &modern(request(2, "tasks/list", json!({})))).send().assert_refused(404, -32601, "");
}

#[test]
fn logs_go_only_to_a_request_that_asked_and_at_its_level() {
    for flags in ["", "--shared"] {
        let gateway = Setup::stateless(flags).start();
        let noisy = modern(run(1, "job", json!([log_step("debug"), log_step("warning"), log_step("error")])));
        let levels = |request: &Value| -> Vec<Value> {
            let messages = post(&gateway, request).send().messages();
            messages.iter().filter_map(|message| message["params"].get("level").cloned()).collect()
        };
        assert_eq!(levels(&with_meta(noisy.clone(), LOG_LEVEL, "warning")), ["warning", "error"]);
        assert_eq!(levels(&with_meta(noisy.clone(), LOG_LEVEL, "debug")), ["debug", "warning", "error"]);
        assert!(levels(&noisy).is_empty());
        assert_eq!(gateway.journal.received("logging/setLevel")[0]["params"]["level"], "debug");
        assert_lacks(&gateway.journal.received("tools/call")[0].to_string(), LOG_LEVEL);
    }
}

#[test]
fn with_two_calls_on_a_shared_child_neither_sees_a_question_or_log() {
    let gateway = Setup::stateless("--shared").start();
    let bystander = post(&gateway, &with_meta(modern(held(1, "bystander")), LOG_LEVEL, "debug")).begin();
    gateway.journal.wait_for_call("bystander");
    let asker = with_meta(modern(run(1, "asker", json!([{"log": "private"}, {"ask": SAMPLING}]))), LOG_LEVEL, "debug");
    assert_error(&content(&post(&gateway, &asker).reply())["answers"][0], -32601, "");
    gateway.open_gate("bystander");
    assert_eq!(content(&bystander.response().reply())["tag"], "bystander");
}

#[test]
fn the_servers_ping_is_answered_without_the_client() {
    let gateway = Setup::stateless("").start();
    let reply = post(&gateway, &modern(run(1, "", json!([{"ask": "ping"}])))).reply();
    assert_eq!(content(&reply)["answers"][0]["result"], json!({}));
}

#[test]
fn an_undeclared_question_is_refused_and_named_if_the_call_then_fails() {
    let gateway = Setup::stateless("").start();
    let unable = |steps: Value| post(&gateway, &with_meta(modern(run(1, "", steps)), CAPABILITIES, json!({})));
    assert_error(&content(&unable(json!([{"ask": SAMPLING}])).reply())["answers"][0], -32601, "");
    let refusal = unable(json!([{"ask": SAMPLING}, {"fail": -32603}])).send().assert_refused(400, -32021, "");
    assert_eq!(refusal["error"]["data"]["requiredCapabilities"], json!({"sampling": {}}));
}

#[test]
fn a_question_during_a_list_is_refused() {
    let gateway = Setup::stateless("--shared").on("tools/list", json!([{"ask_without_waiting": ELICITATION}])).start();
    assert!(tool_names(&post(&gateway, &modern(list_tools(1))).reply()).contains(&"echo"));
    wait_until("the refusal", || gateway.journal.messages().iter().any(|it| it["error"]["code"] == -32601));
}

#[test]
fn a_missing_resource_gets_the_modern_code() {
    let missing = replying(json!({"error": {"code": -32002, "message": "No such note", "data": {"uri": "note://a"}}}));
    let gateway = Setup::stateless("").on("resources/read", missing).start();
    let reply = post(&gateway, &modern(request(1, "resources/read", json!({"uri": "note://a"})))).reply();
    assert_eq!(reply["error"], json!({"code": -32602, "message": "No such note", "data": {"uri": "note://a"}}));
}

#[test]
fn a_demand_for_a_url_elicitation_becomes_input_required() {
    let gateway = Setup::stateless("").start();
    let wanted = json!({"mode": "url", "url": "http://127.0.0.1/login", "message": "Log in"});
    let mut legacy = wanted.clone();
    legacy["elicitationId"] = "e1".into();
    let demand = replying(json!({"error": {"code": -32042, "message": "", "data": {"elicitations": [legacy]}}}));
    let request = modern(run(1, "", demand));
    post(&gateway, &request).send().assert_refused(400, -32021, "");
    let reply = post(&gateway, &with_meta(request, CAPABILITIES, json!({"elicitation": {"url": {}}}))).reply();
    assert_eq!(questions(&reply).values().collect::<Vec<_>>(), [&json!({"method": ELICITATION, "params": wanted})]);
    gateway.assert_nothing_left();
}

#[test]
fn a_reply_inside_an_array_is_translated() {
    let gateway = Setup::stateless("").start();
    let steps = json!([{"write": "[{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{}}]\n"}, {"no_reply": true}]);
    assert_eq!(post(&gateway, &modern(run(1, "", steps))).reply()["result"]["resultType"], "complete");
}

#[test]
fn between_modern_ends_the_result_passes_byte_for_byte() {
    const RESULT: &str = r#"{"z":9007199254740993, "resultType":"vendor/novel","structuredContent":[1.0]}"#;
    let gateway = Setup::stateless("").command(MODERN_FIXTURE).start();
    let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{RESULT}}}"#);
    let request = modern(run("x", "", json!([{"write": format!("{line}\n")}, {"no_reply": true}])));
    assert_eq!(post(&gateway, &request).send().message_text(), line.replace("$ID", r#""x""#));
    assert_eq!(gateway.journal.received("tools/call")[0]["params"], request["params"]);
}
