//! A call that needs input waits, with its child, for the modern client's retry.

use super::modern::*;
use crate::support::*;

const ALICE: &str = "token-of-alice";

fn asking(tag: &str) -> Value {
    modern(run(1, tag, json!([{"ask": ELICITATION}])))
}

/// A gateway, and a call that asks one question, for a server of each era.
fn with_either_server(flags: &str) -> impl Iterator<Item = (Gateway, Value)> {
    let servers = [("{fixture}", asking("job")), (MODERN_FIXTURE, modern(ask_in_rounds(1, "job", &[ELICITATION])))];
    servers.into_iter().map(move |(command, request)| (Setup::stateless(flags).command(command).start(), request))
}

#[track_caller]
fn assert_unknown_state(request: &Request) {
    assert_error(&request.send().message(), -32602, "");
}

#[test]
fn the_retry_resumes_the_same_child_which_then_ends() {
    for (gateway, request) in with_either_server("") {
        let asked = post(&gateway, &request).reply();
        assert!(asked["result"].get("ttlMs").is_none());
        assert_eq!((gateway.metric("parked_calls"), gateway.metric("children")), (1, 1));
        let reply = post(&gateway, &retry(&request, &asked, "yes")).reply();
        assert_eq!((&reply["id"], answer_texts(&reply)), (&json!("retry-yes"), vec!["yes"]));
        gateway.assert_nothing_left();
        assert_eq!((gateway.metric("parked_calls"), gateway.journal.starts()), (0, 1));
        assert_eq!(gateway.journal.received("notifications/cancelled").len(), 0);
    }
}

#[test]
fn a_state_works_once_and_is_new_each_round() {
    let gateway = Setup::stateless("").start();
    let request = modern(run(1, "job", json!([{"ask": ELICITATION}, {"ask": ELICITATION}])));
    let first = post(&gateway, &request).reply();
    let first_retry = post(&gateway, &retry(&request, &first, "one"));
    let second = first_retry.reply();
    assert_ne!(first["result"]["requestState"], second["result"]["requestState"]);
    assert!(second["result"]["requestState"].as_str().unwrap().len() >= 22, "128 bits need that many characters");
    assert_unknown_state(&first_retry);
    let second_retry = post(&gateway, &retry(&request, &second, "two"));
    assert_eq!(answer_texts(&second_retry.reply()), ["one", "two"]);
    assert_unknown_state(&second_retry);
    assert_eq!(gateway.journal.received("tools/call").len(), 1);
}

#[test]
fn of_retries_that_race_one_wins() {
    let gateway = Setup::stateless("").start();
    let again = retry(&asking("job"), &post(&gateway, &asking("job")).reply(), "yes");
    let replies = at_once(4, |_| post(&gateway, &again).send().message());
    assert_eq!(replies.iter().filter(|reply| reply["result"]["resultType"] == "complete").count(), 1);
    assert_eq!(replies.iter().filter(|reply| reply["error"]["code"] == -32602).count(), 3);
    assert_eq!(gateway.journal.received("tools/call").len(), 1);
}

#[test]
fn a_state_is_bound_to_its_caller_and_parameters_and_survives_a_wrong_try() {
    for (gateway, request) in with_either_server("--authToken token-of-alice token-of-bob") {
        let post_as = |token: &str, message: &Value| post(&gateway, message).header("X-API-Key", token);
        let good = retry(&request, &post_as(ALICE, &request).reply(), "yes");
        assert_unknown_state(&post_as("token-of-bob", &good));
        for (pointer, other) in [
            ("/params/arguments/tag", "another"),
            ("/params/name", "echo"),
            ("/method", "prompts/get"),
            ("/params/inputResponses", "not an object"),
        ] {
            let mut bad = good.clone();
            *bad.pointer_mut(pointer).unwrap() = other.into();
            assert_unknown_state(&post_as(ALICE, &bad));
        }
        assert_eq!(answer_texts(&post_as(ALICE, &good).reply()), ["yes"]);
    }
}

#[test]
fn a_retry_may_spell_the_same_parameters_differently() {
    let gateway = Setup::stateless("").start();
    let again = retry(&asking("job"), &post(&gateway, &asking("job")).reply(), "yes");
    let respelt = format!(r#"{{ "tag" : "job", "steps" : [ {{"ask": "{ELICITATION}"}} ] }}"#);
    let body = again.to_string().replace(&again["params"]["arguments"].to_string(), &respelt);
    assert_contains(&body, &respelt);
    assert_eq!(answer_texts(&post(&gateway, &again).json(body).reply()), ["yes"]);
}

#[test]
fn a_made_up_state_never_runs_a_legacy_tool() {
    let gateway = Setup::stateless("").start();
    let mut request = asking("job");
    request["params"]["requestState"] = "0123456789abcdef0123456789abcdef".into();
    assert_unknown_state(&post(&gateway, &request));
    assert_eq!(gateway.journal.received("tools/call").len(), 0);
}

#[test]
fn an_abandoned_call_expires_and_frees_its_child() {
    for (gateway, request) in with_either_server("--questionTimeout 200ms") {
        let asked = post(&gateway, &request).reply();
        gateway.wait_for_metric("parked_calls", 0);
        gateway.assert_nothing_left();
        assert_unknown_state(&post(&gateway, &retry(&request, &asked, "late")));
    }
}

#[test]
fn at_expiry_the_server_gets_an_error_and_a_cancel() {
    let gateway = Setup::stateless("--shared --questionTimeout 200ms").start();
    assert_eq!(questions(&post(&gateway, &asking("job")).reply()).len(), 1);
    let cancel = &gateway.journal.wait_for(1, "notifications/cancelled")[0];
    assert_eq!(cancel["params"]["requestId"], gateway.journal.wait_for_call("job")["id"]);
    wait_until("the error", || gateway.journal.messages().iter().any(|it| it["id"] == 0 && it["error"].is_object()));
}

#[test]
fn a_parked_call_counts_against_the_limit_on_children() {
    let gateway = Setup::stateless("--maxChildren 1").start();
    let asked = post(&gateway, &asking("job")).reply();
    let waiting = post(&gateway, &modern(echo(2, "queued"))).begin();
    gateway.wait_for_metric("queued_calls", 1);
    assert_eq!(answer_texts(&post(&gateway, &retry(&asking("job"), &asked, "yes")).reply()), ["yes"]);
    assert_eq!(echoed(&waiting.response().reply()), "queued");
}

#[test]
fn a_missing_answer_is_asked_for_again_and_an_unknown_one_ignored() {
    let gateway = Setup::stateless("").start();
    let asked = post(&gateway, &asking("job")).reply();
    let mut unhelpful = retry(&asking("job"), &asked, "");
    unhelpful["params"]["inputResponses"] = json!({"unasked": {"text": "no"}});
    let asked_again = post(&gateway, &unhelpful).reply();
    assert_eq!(questions(&asked_again), questions(&asked));
    assert_eq!(answer_texts(&post(&gateway, &retry(&asking("job"), &asked_again, "yes")).reply()), ["yes"]);
}

#[test]
fn what_the_server_sends_between_rounds_reaches_the_retry_under_its_token() {
    let gateway = Setup::stateless("").start();
    let steps = json!([{"ask_without_waiting": ELICITATION}, {"await": "parked"}, {"progress": 1}, {"mark": "sent"}]);
    let request = modern(with_progress(run(1, "job", steps), "first"));
    let asked = post(&gateway, &request).reply();
    gateway.open_gate("parked");
    wait_until("the progress", || gateway.journal.has_mark("sent"));
    let again = with_meta(retry(&request, &asked, "yes"), "progressToken", "second");
    let mut response = post(&gateway, &again).send();
    assert_eq!(response.message()["params"]["progressToken"], "second");
    assert_eq!(content(&response.reply())["tag"], "job");
}

#[test]
fn parked_calls_of_many_clients_keep_their_own_questions_and_answers() {
    let gateway = Setup::stateless("").start();
    let tags = ["a", "b", "c", "d", "e", "f"];
    let asked = at_once(tags.len(), |index| post(&gateway, &asking(tags[index])).reply());
    at_once(tags.len(), |index| {
        let tag = tags[index];
        assert_eq!(questions(&asked[index]).values().next().unwrap()["params"]["message"], tag);
        let mut again = retry(&asking(tag), &asked[index], tag);
        let foreign_key = questions(&asked[(index + 1) % tags.len()]).keys().next().unwrap();
        again["params"]["inputResponses"].as_object_mut().unwrap().entry(foreign_key).or_insert(json!({"text": "x"}));
        assert_eq!(answer_texts(&post(&gateway, &again).reply()), [tag]);
    });
    gateway.assert_nothing_left();
}

#[test]
fn a_child_that_dies_while_parked_fails_the_retry_and_does_not_run_again() {
    let gateway = Setup::stateless("").start();
    let asked = post(&gateway, &asking("job")).reply();
    gateway.process.children()[0].signal(Signal::KILL);
    gateway.wait_for_metric("children", 0);
    let reply = post(&gateway, &retry(&asking("job"), &asked, "yes")).send().message();
    assert!(matches!(reply["error"]["code"].as_i64(), Some(-32602 | -32603)), "{reply}");
    assert_eq!(gateway.journal.received("tools/call").len(), 1);
    gateway.assert_nothing_left();
}

#[test]
fn closing_the_retry_cancels_the_call() {
    let gateway = Setup::stateless("").start();
    let request = modern(run(1, "job", json!([{"ask": ELICITATION}, {"mark": "answered"}, {"await": "never"}])));
    let connection = post(&gateway, &retry(&request, &post(&gateway, &request).reply(), "yes")).begin();
    wait_until("the answer", || gateway.journal.has_mark("answered"));
    drop(connection);
    gateway.journal.wait_for(1, "notifications/cancelled");
    gateway.assert_nothing_left();
}

#[test]
fn a_shared_modern_child_keeps_its_own_state() {
    let gateway = Setup::stateless("--shared").command(MODERN_FIXTURE).start();
    let request = modern(ask_in_rounds(1, "job", &[SAMPLING]));
    let asked = post(&gateway, &request).reply();
    assert_eq!(asked["result"]["requestState"], format!("{} []", gateway.journal.pids("start")[0]));
    assert_eq!(gateway.metric("parked_calls"), 0);
}
