//! A legacy client in front of a modern server.

use super::modern::*;
use crate::support::*;

fn start(flags: &str) -> (Gateway, Session) {
    let gateway = Setup::stateful(flags).command(MODERN_FIXTURE).start();
    let session = Session::open(&gateway);
    (gateway, session)
}

fn last_call(gateway: &Gateway) -> Value {
    gateway.journal.received("tools/call").pop().expect("a call")
}

#[test]
fn initialize_is_answered_from_discovery_at_the_clients_version() {
    let (gateway, session) = start("");
    assert_eq!(session.server["serverInfo"], json!({"name": "modern-fixture", "version": "2"}));
    assert_eq!(session.server["instructions"], "Be brief.");
    assert_eq!(session.server["capabilities"]["tools"], json!({"listChanged": true}));
    for version in ["2024-11-05", WITH_BATCHES, "2025-06-18"] {
        assert_eq!(Session::open_with(&gateway, version, json!({})).server["protocolVersion"], version);
    }
    assert_eq!(gateway.post(initialize("2023-01-01", json!({}))).reply()["result"]["protocolVersion"], LATEST);
}

#[test]
fn initialize_is_not_answered_from_an_earlier_discovery_for_a_command_that_no_longer_runs() {
    let link = format!("ln -s '{}' server; exec \"$@\"", setup::fixture_path());
    let gateway = Setup::stateful("").launched_by(&link).command("./server --modern").start();
    Session::open(&gateway);
    std::fs::remove_file(gateway.path("server")).unwrap();
    assert_error(&gateway.post(initialize(LATEST, json!({}))).reply(), -32603, "could not be started (code 127)");
}

#[test]
fn a_server_without_a_name_is_given_one() {
    let nameless = replying(json!({"result": {"supportedVersions": [MODERN], "capabilities": {}}}));
    let gateway = Setup::stateful("").command(MODERN_FIXTURE).on("server/discover", nameless).start();
    let info = &Session::open(&gateway).server["serverInfo"];
    assert!(info["name"].is_string() && info["version"].is_string(), "{info}");
}

#[test]
fn every_request_carries_the_sessions_identity_even_without_params() {
    let (gateway, session) = start("");
    assert!(tool_names(&session.call(r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#)).contains(&"ask"));
    let meta = &gateway.journal.received("tools/list")[0]["params"]["_meta"];
    let info = json!({"name": "tests", "version": "1"});
    assert_eq!(*meta, json!({VERSION: MODERN, CAPABILITIES: answers_questions(), CLIENT_INFO: info}));
}

#[test]
fn sessions_on_a_shared_child_keep_their_own_capabilities_and_level() {
    let (gateway, able) = start("--shared");
    let plain = Session::open_with(&gateway, LATEST, json!({}));
    assert_eq!(able.call(request(1, "logging/setLevel", json!({"level": "notice"})))["result"], json!({}));
    for (session, capabilities, level) in
        [(&able, answers_questions(), json!("notice")), (&plain, json!({}), json!(null))]
    {
        session.call(echo(2, ""));
        let meta = &last_call(&gateway)["params"]["_meta"];
        assert_eq!((&meta[CAPABILITIES], &meta[LOG_LEVEL]), (&capabilities, &level));
    }
}

#[test]
fn what_the_revision_removed_never_reaches_the_server() {
    let (gateway, session) = start("");
    assert_eq!(session.call(request(1, "ping", json!({})))["result"], json!({}));
    assert_eq!(session.call(request(2, "logging/setLevel", json!({"level": "info"})))["result"], json!({}));
    assert_error(&session.call(request(3, "tasks/list", json!({}))), -32601, "");
    session.tell(notification("notifications/roots/list_changed", json!({})));
    let mut as_task = run(4, "job", json!([{"log": "hello"}]));
    as_task["params"]["task"] = json!({"ttl": 1000});
    assert_eq!(session.post(as_task).send().messages()[0]["params"]["data"], "hello");
    for removed in ["\"ping", "logging/setLevel", "tasks/list", "roots/list_changed", "/initialized", "\"task\""] {
        assert_lacks(&gateway.journal.text(), removed);
    }
}

#[test]
fn output_that_a_legacy_client_would_reject_is_dropped() {
    let (_gateway, session) = start("");
    assert_lacks(&session.call(list_tools(1)).to_string(), "outputSchema");
    let result = json!({"resultType": "complete", "content": [], "structuredContent": [1], "_meta": {"vendor": 1}});
    let reply = session.call(run(2, "", replying(json!({"result": result}))));
    assert_eq!(reply["result"], json!({"content": [], "_meta": {"vendor": 1}}));
    assert_error(&session.call(run(3, "", replying(json!({"result": {"resultType": "novel"}})))), -32603, "");
}

#[test]
fn errors_get_legacy_codes_and_always_status_200() {
    let (_gateway, session) = start("");
    let missing = session.call(request(1, "resources/read", json!({"uri": "note://a"})));
    assert_eq!((&missing["error"]["code"], &missing["error"]["data"]["uri"]), (&json!(-32002), &json!("note://a")));
    for code in [-32021, -32601, -32602] {
        assert_error(&session.call(run(2, "", json!([{"fail": code}]))), code, "told to fail");
    }
}

#[test]
fn a_batch_is_split_and_answered_in_one_response() {
    let (gateway, _) = start("--jsonResponse");
    let session = Session::open_with(&gateway, WITH_BATCHES, json!({}));
    let replies = session.call(json!([echo(1, "one"), initialized(), echo(2, "two")]));
    let mut texts: Vec<&str> = replies.as_array().unwrap().iter().map(echoed).collect();
    texts.sort_unstable();
    assert_eq!(texts, ["one", "two"]);
}

#[test]
fn the_questions_of_a_round_are_answered_together_in_a_retry_with_a_new_id() {
    let (gateway, session) = start("");
    let round = json!({"first": {"method": SAMPLING, "params": {}}, "second": {"method": ELICITATION, "params": {}}});
    let mut response = session.post(call(1, "ask", json!({"rounds": [round]}))).send();
    for question in [response.message(), response.message()].iter().rev() {
        session.tell(answer(question, question["method"].as_str().unwrap()));
    }
    let expected = json!([{"first": {"text": SAMPLING}, "second": {"text": ELICITATION}}]);
    assert_eq!(content(&response.reply())["answers"], expected);
    let calls = gateway.journal.received("tools/call");
    assert_ne!(calls[0]["id"], calls[1]["id"]);
    assert_eq!(calls[0]["params"]["arguments"], calls[1]["params"]["arguments"]);
}

#[test]
fn progress_that_starts_again_in_a_retry_is_dropped() {
    let (_gateway, session) = start("");
    let arguments = json!({"rounds": [null], "steps": [{"progress": 1}, {"progress": 2}]});
    let messages = session.post(with_progress(call(1, "ask", arguments), "token")).send().messages();
    let steps: Vec<&Value> = messages.iter().map(|message| &message["params"]["progress"]).collect();
    assert_eq!(steps, [&json!(1), &json!(2), &Value::Null]);
    assert_eq!(content(&messages[2])["answers"], json!([null]));
}

#[test]
fn a_server_that_asks_for_ever_is_stopped() {
    let (_gateway, session) = start("");
    let mut response = session.post(ask_in_rounds(1, "", &[SAMPLING; 100])).send();
    let mut messages = std::iter::repeat_with(|| response.message());
    let reply =
        messages.find(|message| message.get("method").inspect(|_| session.tell(answer(message, "again"))).is_none());
    assert_error(&reply.unwrap(), -32603, "");
}

#[test]
fn an_error_in_place_of_an_answer_fails_the_call() {
    let (gateway, session) = start("");
    let mut response = session.post(ask_in_rounds(1, "", &[SAMPLING])).send();
    session.tell(json!({"jsonrpc": "2.0", "id": response.message()["id"], "error": {"code": -1, "message": "No"}}));
    let reply = response.reply();
    assert!(reply["id"] == 1 && reply["error"].is_object(), "{reply}");
    assert_eq!(gateway.journal.received("tools/call").len(), 1);
}

#[test]
fn a_cancel_withdraws_the_open_question_and_stops_the_rounds() {
    let (gateway, session) = start("");
    let mut response = session.post(ask_in_rounds(1, "", &[SAMPLING])).send();
    let question = response.message();
    session.tell(cancel(1));
    let withdrawal = response.message();
    assert_eq!(withdrawal["method"], "notifications/cancelled");
    assert_eq!(withdrawal["params"]["requestId"], question["id"]);
    session.post(answer(&question, "late")).send();
    assert_eq!(echoed(&session.call(echo(2, "next"))), "next");
    assert_eq!(gateway.journal.received("tools/call").len(), 2);
}

#[test]
fn a_disconnect_is_not_a_cancel() {
    let (gateway, session) = start("");
    let connection = session.post(held(1, "job")).begin();
    gateway.journal.wait_for_call("job");
    drop(connection);
    gateway.wait_for_metric("connections", 1);
    session.call(echo(2, ""));
    assert_eq!(gateway.journal.received("notifications/cancelled").len(), 0);
}

#[test]
fn an_unanswered_question_fails_the_call() {
    let (gateway, session) = start("--questionTimeout 200ms");
    let messages = session.post(ask_in_rounds(1, "", &[SAMPLING])).send().messages();
    assert_error(messages.last().unwrap(), -32603, "--questionTimeout");
    gateway.wait_for_metric("questions_open", 0);
}

#[test]
fn a_url_elicitation_is_given_an_id() {
    let (gateway, _) = start("");
    let session = Session::open_with(&gateway, LATEST, json!({"elicitation": {"url": {}}}));
    let params = json!({"mode": "url", "url": "http://127.0.0.1/login", "message": "Log in"});
    let rounds = json!([{"login": {"method": ELICITATION, "params": params}}]);
    let question = session.post(call(1, "ask", json!({"rounds": rounds}))).send().message();
    assert!(question["params"]["elicitationId"].is_string(), "{question}");
    assert_eq!(question["params"]["url"], params["url"]);
}

#[test]
fn another_session_cannot_answer_a_question() {
    let (gateway, owner) = start("--shared");
    let mut response = owner.post(ask_in_rounds(1, "", &[SAMPLING])).send();
    let question = response.message();
    Session::open(&gateway).post(answer(&question, "stranger")).send();
    owner.tell(answer(&question, "owner"));
    assert_eq!(answer_texts(&response.reply()), ["owner"]);
}
