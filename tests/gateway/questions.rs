//! A server can ask a stateless client for sampling, elicitation and roots.

use crate::support::*;

fn asking(tag: &str, method: &str) -> Value {
    run(1, tag, json!([{"ask": method}]))
}

/// What the child got back for its first question.
#[track_caller]
pub fn first_answer(reply: &Value) -> &Value {
    &content(reply)["answers"][0]
}

#[test]
fn each_kind_of_question_travels_on_the_calls_stream() {
    let gateway = Setup::stateless("").start();
    let session = Session::open_with(&gateway, LATEST, json!({"sampling": {}, "elicitation": {}, "roots": {}}));
    let methods = [SAMPLING, ELICITATION, "roots/list"];
    let mut stream = session.post(run(1, "curious", methods.iter().map(|it| json!({"ask": it})).collect())).send();
    for method in methods {
        let question = stream.message();
        assert_eq!((&question["method"], &question["params"]), (&json!(method), &json!({"message": "curious"})));
        session.tell(answer(&question, method));
    }
    let expected = (0..).zip(methods).map(|(id, it)| json!({"jsonrpc": "2.0", "id": id, "result": {"text": it}}));
    assert_eq!(content(&stream.reply())["answers"], expected.collect::<Value>());
    gateway.assert_nothing_left();
}

#[test]
fn clients_asked_at_once_never_get_each_others_question_or_answer() {
    let gateway = Setup::stateless("").start();
    let ask = |index: usize| {
        let session = Session::open(&gateway);
        let mut stream = session.post(asking(&index.to_string(), ELICITATION)).send();
        let question = stream.message();
        assert_eq!(question["params"]["message"], index.to_string());
        assert!(question["id"].as_str().is_some_and(|id| id.len() >= 22), "guessable: {}", question["id"]);
        (session, stream, question)
    };
    for (index, (session, stream, question)) in at_once(12, ask).into_iter().enumerate().rev() {
        session.tell(answer(&question, &index.to_string()));
        assert_eq!(first_answer(&stream.reply())["result"]["text"], index.to_string());
    }
    gateway.assert_nothing_left();
}

#[test]
fn a_client_that_made_no_handshake_is_still_asked() {
    let gateway = Setup::stateless("").start();
    let mut stream = gateway.post(asking("", SAMPLING)).send();
    assert_eq!(gateway.post(answer(&stream.message(), "by id alone")).status(), 202);
    assert_eq!(first_answer(&stream.reply())["result"]["text"], "by id alone");
}

#[test]
fn guessed_and_repeated_answers_reach_no_child() {
    let gateway = Setup::stateless("").start();
    let session = Session::open(&gateway);
    let mut stream = session.post(run(1, "", json!([{"ask": SAMPLING}, {"await": "done"}]))).send();
    let question = stream.message();
    for guess in [json!(0), json!(1), json!("0"), json!(question["id"].as_str().unwrap()[1..])] {
        session.tell(answer(&json!({"id": guess}), "unwanted"));
    }
    session.tell(answer(&question, "real"));
    session.tell(answer(&question, "unwanted"));
    gateway.open_gate("done");
    assert_eq!(first_answer(&stream.reply())["result"]["text"], "real");
    gateway.assert_nothing_left();
    assert_lacks(&gateway.journal.text(), "unwanted");
}

#[test]
fn a_clients_error_reaches_the_child() {
    let gateway = Setup::stateless("").start();
    let session = Session::open(&gateway);
    let mut stream = session.post(asking("", SAMPLING)).send();
    session.tell(json!({"jsonrpc": "2.0", "id": stream.message()["id"], "error": {"code": -1, "message": "declined"}}));
    assert_error(first_answer(&stream.reply()), -1, "declined");
}

#[test]
fn a_question_that_cannot_be_delivered_is_refused_at_once() {
    let gateway = Setup::stateless("").start();
    let session = Session::open_with(&gateway, LATEST, json!({"elicitation": {}}));
    assert_error(first_answer(&session.call(asking("", SAMPLING))), -32601, "");
    let without_stream = session.post(asking("", ELICITATION)).header("Accept", "application/json");
    assert_error(first_answer(&without_stream.reply()), -32601, "plain JSON");
}

#[test]
fn a_servers_ping_is_answered_by_the_gateway() {
    let gateway = Setup::stateless("").start();
    for accept in ["text/event-stream", "application/json"] {
        let reply = gateway.post(asking("", "ping")).header("Accept", accept).reply();
        assert_eq!(first_answer(&reply), &json!({"jsonrpc": "2.0", "id": 0, "result": {}}));
    }
}

#[test]
fn an_unanswered_question_fails_after_its_timeout() {
    for flags in ["", "--stateful", "--shared"] {
        let gateway = Setup::stateless("--questionTimeout 100").flags(flags).start();
        let session = Session::open(&gateway);
        let messages = session.post(asking("", SAMPLING)).send().messages();
        assert_eq!(messages[0]["method"], SAMPLING);
        assert_error(first_answer(messages.last().unwrap()), -32603, "--questionTimeout");
        assert_eq!(gateway.metric("questions_open"), 0);
        session.tell(answer(&messages[0], "too late"));
    }
}

#[test]
fn a_server_that_withdraws_a_question_names_it_by_the_clients_id() {
    let gateway = Setup::stateless("").start();
    let withdrawal = json!({"notify": {"method": "notifications/cancelled", "params": {"requestId": 0}}});
    let steps = json!([{"ask_without_waiting": ELICITATION}, withdrawal, {"await": "never"}]);
    let mut stream = Session::open(&gateway).post(run(1, "", steps)).send();
    let question = stream.message();
    assert_eq!(stream.message(), cancel(question["id"].clone()));
    assert_eq!(gateway.metric("questions_open"), 0);
}

#[test]
fn a_client_that_leaves_while_asked_leaves_nothing() {
    let gateway = Setup::stateless("").start();
    let mut stream = Session::open(&gateway).post(asking("", SAMPLING)).send();
    assert_eq!(stream.message()["method"], SAMPLING);
    assert_eq!(gateway.metric("questions_open"), 1);
    drop(stream);
    gateway.assert_nothing_left();
}

#[test]
fn open_questions_are_capped() {
    let gateway = Setup::stateless("").start();
    let flood = json!([{"repeat": {"times": 300, "steps": [{"ask_without_waiting": SAMPLING}]}}, {"await": "never"}]);
    let _stream = Session::open(&gateway).post(run(1, "", flood)).send();
    let refusals = || gateway.journal.messages().iter().filter(|message| message["error"].is_object()).count();
    wait_until_equal("refused questions", 300 - 256, refusals);
    assert_eq!(gateway.metric("questions_open"), 256);
}

#[test]
fn an_answer_needs_no_free_child_slot() {
    let gateway = Setup::stateless("--maxChildren 1").start();
    let session = Session::open(&gateway);
    let mut stream = session.post(asking("", SAMPLING)).send();
    let (question, queued) = (stream.message(), session.post(echo(2, "next")).begin());
    gateway.wait_for_metric("queued_calls", 1);
    session.tell(answer(&question, "through"));
    assert_eq!(first_answer(&stream.reply())["result"]["text"], "through");
    assert_eq!(echoed(&queued.response().reply()), "next");
}
