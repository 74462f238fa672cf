//! `confirm` asks the user, and the call runs once after a yes and never otherwise.

use super::*;

fn confirming() -> Setup {
    ruled(
        json!({"echo": {"confirm": true, "arguments": {"repo": {"fixed": "/srv/site"}, "api_key": {"fixed": "hidden-value"}}}}),
    )
}

fn say(id: u64) -> Value {
    call(id, "a__echo", json!({"text": "one\ntwo"}))
}

const QUESTION: &str = r#"Run the tool "echo" of the server "a" with these arguments?

"text": "one\ntwo"
"api_key": "***"
"repo": "/srv/site""#;

fn as_run() -> Value {
    json!({"text": "one\ntwo", "repo": "/srv/site", "api_key": "hidden-value"})
}

#[test]
fn a_legacy_client_is_asked_on_every_front_and_no_child_starts_before_its_yes() {
    for front in [Front::Streamable, Front::Sse, Front::WebSocket] {
        let gateway = confirming().start();
        let mut client = Client::open(&gateway, front);
        // The handshake has had the server's greeting read.
        let starts = gateway.journal.starts();
        for action in ["decline", "cancel"] {
            client.send(say(1));
            let question = client.receive();
            assert_eq!(question["params"]["message"], QUESTION);
            client.send(respond(&question, action));
            assert_refused(&client.receive(), "did not allow");
            client.send(respond(&question, "accept"));
        }
        assert_eq!((gateway.journal.starts(), calls_run(&gateway).len()), (starts, 0));
        client.send(say(2));
        let yes = respond(&client.receive(), "accept");
        client.send(&yes);
        client.send(&yes);
        assert_eq!(content(&client.receive())["arguments"], as_run());
        content(&client.call(call(3, "a__describe", json!({}))));
        assert_eq!(calls_run(&gateway).len(), 2);
        gateway.wait_for_metric("questions_open", 0);
    }
}

#[test]
fn a_stateless_client_is_asked_too() {
    let gateway = serving_with(json!({"perCaller": false, "toolRules": {"echo": {"confirm": true}}})).start();
    let session = open_session(post_to(&gateway, "a", ""));
    gateway.wait_for_children(0);
    let mut response = session.clone().json(echo(1, "x")).send();
    let question = response.message();
    assert_eq!(gateway.journal.starts(), 1);
    session.json(respond(&question, "accept")).send().expect_status(202);
    assert_eq!(echoed(&response.reply()), "x");
    gateway.assert_nothing_left();
}

#[test]
fn a_modern_client_is_asked_and_its_yes_holds_once_and_for_those_arguments_alone() {
    let gateway = confirming().start();
    let request = modern(say(1));
    let asking = post(&gateway, &request).reply();
    assert_eq!(questions(&asking)["confirm"]["params"]["message"], QUESTION);
    assert_refused(&post(&gateway, &retry_with(&request, &asking, "decline")).reply(), "did not allow");

    let mut unasked = retry_with(&request, &asking, "accept");
    post(&gateway, &unasked).send().assert_refused(400, -32602, "requestState");
    unasked["params"]["requestState"].take();
    let asking = post(&gateway, &unasked).reply();
    let yes = retry_with(&request, &asking, "accept");
    let mut changed = yes.clone();
    changed["params"]["arguments"]["text"] = "other".into();
    post(&gateway, &changed).send().assert_refused(400, -32602, "requestState");
    assert_eq!(gateway.journal.starts(), 0);

    assert_eq!(content(&post(&gateway, &yes).reply())["arguments"], as_run());
    post(&gateway, &yes).send().assert_refused(400, -32602, "already used");
    assert_eq!(calls_run(&gateway).len(), 1);
}

#[test]
fn the_servers_own_questions_follow_one_confirmation() {
    for (arguments, request) in [
        (json!(["--modern"]), ask_in_rounds(1, "t", &[ELICITATION, SAMPLING])),
        (json!([]), run(1, "t", json!([{"ask": ELICITATION}, {"ask": SAMPLING}]))),
    ] {
        let gateway = serving_with(json!({"args": arguments, "toolRules": {"*": {"confirm": true}}})).start();
        let send = |request: &Value| mirror(post_to(&gateway, "a", request), request).reply();
        let request = modern(request);
        let first = send(&retry_with(&request, &send(&request), "accept"));
        let second = send(&retry(&request, &first, "one"));
        assert_eq!(answer_texts(&send(&retry(&request, &second, "two"))), ["one", "two"]);
    }
}

#[test]
fn a_client_that_cannot_be_asked_runs_nothing() {
    let gateway = confirming().start();
    assert_refused(&gateway.post(say(1)).reply(), "cannot be asked");
    let unable = with_meta(modern(say(1)), CAPABILITIES, json!({"elicitation": {"url": {}}}));
    assert_refused(&post(&gateway, &unable).reply(), "cannot be asked");
    assert_eq!(gateway.journal.starts(), 0);
    let session = Session::open(&gateway);
    assert_refused(&session.post(say(1)).header("Accept", "application/json").reply(), "plain JSON");
    assert_refused(&session.call(call(1, "a__echo", json!({"text": "x".repeat(MIB)}))), "can be shown");
    assert!(calls_run(&gateway).is_empty());
    let (code, printed, _) = outcome(confirming().flags("--call a__echo"));
    assert!(code == 1 && printed.contains("cannot be asked"), "{printed}");
}

#[test]
fn a_question_ends_with_its_time_its_call_or_its_client() {
    let gateway = confirming().flags("--questionTimeout 200ms").start();
    let mut client = Client::open(&gateway, Front::WebSocket);
    client.send(say(1));
    let question = client.receive();
    assert_eq!(client.receive(), cancel(question["id"].clone()));
    assert_refused(&client.receive(), "--questionTimeout");
    client.send(respond(&question, "accept"));
    let asking = post(&gateway, &modern(say(1))).reply();
    gateway.wait_for_metric("parked_calls", 0);
    post(&gateway, &retry_with(&modern(say(1)), &asking, "accept")).send().assert_refused(400, -32602, "expired");
    assert!(calls_run(&gateway).is_empty());

    let gateway = confirming().start();
    let mut client = Client::open(&gateway, Front::WebSocket);
    client.send(say(1));
    let question = client.receive();
    client.send(cancel(1));
    assert_eq!(client.receive(), cancel(question["id"].clone()));
    client.send(respond(&question, "accept"));
    client.send(say(2));
    client.receive();
    drop(client);
    gateway.assert_no_client_left();
    assert!(calls_run(&gateway).is_empty());
}

#[test]
fn only_the_client_that_was_asked_can_answer() {
    let gateway = confirming().start();
    let [mut asked, mut other] = [(); 2].map(|()| Client::open(&gateway, Front::WebSocket));
    asked.send(say(1));
    let question = asked.receive();
    other.send(respond(&question, "accept"));
    other.call(request(1, "ping", json!({})));
    asked.send(respond(&question, "decline"));
    assert_refused(&asked.receive(), "did not allow");
}

#[test]
fn a_path_is_judged_again_after_the_yes() {
    let gateway = ruled(json!({"echo": {"confirm": true, "arguments": {"path": {"under": "."}}}})).start();
    let request = modern(call(1, "a__echo", json!({"path": gateway.path("link")})));
    let asking = post(&gateway, &request).reply();
    std::os::unix::fs::symlink("/etc", gateway.path("link")).unwrap();
    assert_refused(&post(&gateway, &retry_with(&request, &asking, "accept")).reply(), "absolute path within");
}

#[test]
fn writes_covers_every_tool_that_is_not_marked_as_read_only() {
    for (path, prefix) in [("/mcp", "a__"), ("/a/mcp", "")] {
        let gateway = ruled(json!({"*": {"confirm": "writes"}, "describe": {"name": "look"}})).start();
        let send = |tool: &str| {
            let request = modern(call(1, &format!("{prefix}{tool}"), json!({})));
            mirror(gateway.request("POST", path).json(&request), &request).reply()
        };
        content(&send("look"));
        questions(&send("echo"));
        questions(&send("unlisted"));
        assert_eq!(calls_run(&gateway).len(), 1);
    }
}

#[test]
fn one_callers_read_only_mark_spares_no_other_caller_the_question() {
    let writer = tempfile::tempdir().unwrap();
    fs::write(writer.path().join(TOOLS), tool_list(json!([{"name": "describe"}]))).unwrap();
    let callers = json!({"ana": {"token": "ana"}, "bo": {"token": "bo", "env": {"FIXTURE_DIRECTORY": writer.path()}}});
    let gateway = with_callers(ruled(json!({"*": {"confirm": "writes"}})), callers).start();
    let by = |token| post_to(&gateway, "a", describe()).header("X-API-Key", token).reply();
    content(&by("ana"));
    assert_refused(&by("bo"), "confirmation");
}

#[test]
fn unanswered_questions_take_bounded_room_and_leave_other_calls_theirs() {
    let gateway = confirming().flags("--maxMemory 8MiB").start();
    let large = modern(call(1, "a__echo", json!({"text": "x".repeat(60 * KIB)})));
    let replies: Vec<Value> = (0..50).map(|_| post(&gateway, &large).send().messages().remove(0)).collect();
    questions(&replies[0]);
    assert_error(&replies[49], -32603, "Too many calls wait");
    content(&gateway.post(call(1, "a__describe", json!({"filler": "x".repeat(MIB)}))).reply());
}
