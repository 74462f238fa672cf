//! A remote's broken streams are taken up again where they stopped.

use super::host::{Host, assert_failed};
use super::mock::*;
use crate::eras::modern::TOOLS_CHANGED;
use crate::support::*;
use std::time::{Duration, Instant};

/// Returns a call whose stream has brought one event with an id.
fn begin_call(mock: &Mock, host: &mut Host, fields: &str) -> Exchange {
    mock.claim(|request| is_manual(request) || request.header("Last-Event-ID").is_some());
    host.send(with_progress(manual(1, "resumed"), "token"));
    let stream = mock.next_claimed().open_stream();
    let token = &stream.request.body["params"]["_meta"]["progressToken"];
    let progress = notification("notifications/progress", json!({"progressToken": token, "progress": 1}));
    stream.stream(&format!("{fields}id: event-1\n{}", event(&progress)));
    assert_eq!(host.receive()["params"]["progressToken"], "token");
    stream
}

#[test]
fn a_calls_stream_is_resumed_after_its_last_whole_event() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let first = begin_call(&mock, &mut host, "");
    first.stream("id: event-2\ndata: {\"half");
    first.cut();
    let second = mock.next_claimed().open_stream();
    assert_eq!((&*second.request.method, second.request.header("Last-Event-ID")), ("GET", Some("event-1")));
    assert_eq!(second.request.header("Mcp-Session-Id"), Some("session-1"));
    second.stream(&event(&first.echo_reply()));
    assert_eq!(echoed(&host.receive()), "resumed");
    assert_eq!(mock.received("tools/call").len(), 1);
}

#[test]
fn the_remotes_retry_time_is_waited() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let first = begin_call(&mock, &mut host, "retry: 500\n");
    let ended = Instant::now();
    first.stream("");
    mock.next_claimed();
    assert!(ended.elapsed() >= Duration::from_millis(450), "after {:?}", ended.elapsed());
}

#[test]
fn a_call_fails_without_a_second_post_when_its_stream_cannot_be_resumed() {
    for status in [404, 405] {
        let mock = Mock::start(Speaks::Legacy);
        let (_gateway, mut host) = Host::open(mock.bridge(""));
        begin_call(&mock, &mut host, "").cut();
        mock.next_claimed().respond(status, "", "");
        assert_failed(&host.receive(), "");
        host.assert_served();
        assert_eq!(mock.requests().into_iter().filter(is_manual).count(), 1);
    }
}

#[test]
fn a_modern_stream_is_not_resumed() {
    let mock = Mock::start(Speaks::Modern);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    begin_call(&mock, &mut host, "").cut();
    assert_failed(&host.receive(), "");
    assert_eq!(mock.received("GET").len(), 0);
}

#[test]
fn the_standing_stream_is_reopened_after_a_break_and_an_outage() {
    let mock = Mock::start(Speaks::Legacy);
    mock.claim(|request| request.is("GET"));
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let first = mock.next_claimed().open_stream();
    first.stream(&format!("id: 7\n{}", event(&notification(TOOLS_CHANGED, json!({})))));
    assert_eq!(host.receive()["method"], TOOLS_CHANGED);
    first.cut();
    mock.next_claimed().respond(503, "", "");
    let second = mock.next_claimed().open_stream();
    assert_eq!(second.request.header("Last-Event-ID"), Some("7"));

    second.stream(&event(&request("theirs", SAMPLING, json!({}))));
    let question = host.receive();
    host.send(answer(&question, "yes"));
    let delivered = wait_for("the answer", || mock.requests().into_iter().find(|it| it.body["id"] == "theirs"));
    assert_eq!(delivered.body["result"]["text"], "yes");
}

#[test]
fn a_stream_that_keeps_ending_is_reopened_ever_more_slowly() {
    let mock = Mock::start(Speaks::Legacy);
    mock.claim(|request| request.is("GET"));
    let (_gateway, _host) = Host::open(mock.bridge(""));
    let began = Instant::now();
    (0..5).for_each(|_| mock.next_claimed().open_stream().stream(""));
    assert!(began.elapsed() >= Duration::from_secs(1), "five tries in {:?}", began.elapsed());
}

#[test]
fn a_call_is_resumed_for_as_long_as_the_remote_polls_with_new_ids() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let first = begin_call(&mock, &mut host, "retry: 20\n");
    first.stream("");
    for number in 1..=8 {
        let poll = mock.next_claimed().open_stream();
        assert_eq!(poll.request.header("Last-Event-ID"), Some(&*format!("event-{number}")));
        poll.stream(&format!("id: event-{}\nretry: 20\ndata: \n\n", number + 1));
        poll.stream("");
    }
    mock.next_claimed().open_stream().stream(&event(&first.echo_reply()));
    assert_eq!(echoed(&host.receive()), "resumed");
}

#[test]
fn the_standing_stream_is_reopened_after_a_refusal() {
    for status in [401, 408, 409, 429] {
        println!("{status}");
        let mock = Mock::start(Speaks::Legacy);
        mock.claim(|request| request.is("GET"));
        let (_gateway, mut host) = Host::open(mock.bridge(""));
        mock.next_claimed().open_stream().stream("");
        mock.next_claimed().respond(status, "", "Not now");
        mock.next_claimed().open_stream().stream(&event(&notification(TOOLS_CHANGED, json!({}))));
        assert_eq!(host.receive()["method"], TOOLS_CHANGED);
    }
}
