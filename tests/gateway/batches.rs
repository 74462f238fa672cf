//! Arrays of messages, which revisions up to 2025-03-26 allow.

use crate::support::*;

fn in_every_mode(check: impl Fn(&Gateway, &Session)) {
    for flags in ["", "--stateful", "--shared"] {
        let gateway = Setup::stateless(flags).start();
        check(&gateway, &Session::open_with(&gateway, WITH_BATCHES, answers_questions()));
    }
}

/// The replies, whether they came as an array or one by one, sorted by id.
fn replies(response: Response) -> Vec<Value> {
    let messages = response.expect_status(200).messages().into_iter();
    let mut replies: Vec<_> = messages.flat_map(|it| it.as_array().cloned().unwrap_or_else(|| vec![it])).collect();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    replies
}

fn mixed_batch() -> Value {
    json!([run(1, "slow", json!([{"sleep": 30}])), notification("notifications/vendor", json!({})), echo(2, "quick")])
}

#[test]
fn replies_share_one_stream() {
    in_every_mode(|gateway, session| {
        let response = session.post(mixed_batch()).send();
        assert!(response.has_type("text/event-stream"));
        let replies = replies(response);
        assert_eq!(replies.len(), 2);
        assert_eq!((&content(&replies[0])["tag"], echoed(&replies[1])), (&json!("slow"), "quick"));
        assert!(gateway.journal.messages().iter().all(Value::is_object), "a child never sees an array");
    });
}

#[test]
fn plain_json_is_one_array_even_for_one_request() {
    in_every_mode(|_, session| {
        for (batch, count) in [(mixed_batch(), 2), (json!([list_tools(1)]), 1)] {
            let reply = session.post(batch).header("Accept", "application/json").reply();
            assert_eq!(reply.as_array().map(Vec::len), Some(count), "{reply}");
        }
    });
}

#[test]
fn a_batch_without_requests_gets_202() {
    in_every_mode(|_, session| session.tell(json!([notification("notifications/vendor", json!({})), cancel(9)])));
}

#[test]
fn empty_oversized_and_initializing_batches_are_refused() {
    in_every_mode(|gateway, session| {
        let oversized: Value = (0..101).map(list_tools).collect();
        for batch in [json!([]), oversized, json!([initialize(WITH_BATCHES, json!({})), list_tools(1)])] {
            session.post(batch).send().assert_refused(400, -32600, "");
        }
        assert_eq!(gateway.journal.received("tools/list").len(), 0);
    });
}

#[test]
fn later_revisions_refuse_batches() {
    for flags in ["", "--stateful"] {
        let gateway = Setup::stateless(flags).start();
        for version in ["2025-06-18", LATEST] {
            let session = Session::open_with(&gateway, version, answers_questions());
            session.post(mixed_batch()).send().assert_refused(400, -32600, "atch");
        }
    }
}

#[test]
fn a_full_stateless_batch_is_answered_whole_under_a_small_child_limit() {
    let gateway = Setup::stateless("--maxChildren 2").start();
    let batch: Value = (0..100).map(|index| echo(index, &index.to_string())).collect();
    let replies = replies(gateway.post(batch).send());
    let texts: Vec<usize> = replies.iter().map(|reply| echoed(reply).parse().unwrap()).collect();
    assert_eq!(texts, Vec::from_iter(0..100));
    gateway.assert_nothing_left();
}

#[test]
fn a_client_that_abandons_a_batch_leaves_nothing() {
    let gateway = Setup::stateless("").start();
    let batch = gateway.post(json!([held(1, "first"), held(2, "second")])).begin();
    gateway.journal.wait_for(2, "tools/call");
    drop(batch);
    gateway.assert_nothing_left();
}

#[test]
fn a_crash_fails_every_member() {
    let gateway = Setup::stateful("").start();
    let session = Session::open_with(&gateway, WITH_BATCHES, json!({}));
    let replies = replies(session.post(json!([held(1, "never"), run(2, "", json!([{"exit": 1}]))])).send());
    assert_eq!(replies.len(), 2);
    replies.iter().for_each(|reply| assert_error(reply, -32603, "MCP server process failed"));
}

#[test]
fn an_array_from_a_child_is_split() {
    let gateway = Setup::stateless("").start();
    let log = notification("notifications/message", json!({"level": "info", "data": "first"}));
    let line = format!("[{log}, {{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{{}}}}]\n");
    let mut stream = gateway.post(run("mine", "", json!([{"write": line}, {"no_reply": true}]))).send();
    assert_eq!(stream.messages(), [log, json!({"jsonrpc": "2.0", "id": "mine", "result": {}})]);
}
