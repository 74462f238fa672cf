//! A broken stream of a session goes on from `Last-Event-ID`, out of a bounded log.

use crate::support::*;

fn resume(session: &Session, last_event_id: &str) -> Response {
    session.request("GET").header("Accept", "text/event-stream").header("Last-Event-ID", last_event_id).send()
}

/// Starts a call that reports progress, waits at the gate `tag` and then does `rest`. Returns the last event id.
fn start_call(session: &Session, tag: &str, rest: Value) -> (Response, String) {
    let steps = json!([{"progress": 1}, {"await": tag}, {"repeat": {"times": 1, "steps": rest}}]);
    let mut stream = session.post(with_progress(run(tag, tag, steps), tag)).send();
    let id = stream.data_event().id.expect("an event id");
    (stream, id)
}

fn break_stream(gateway: &Gateway, stream: Response) {
    drop(stream);
    gateway.wait_for_metric("connections", 1);
}

#[test]
fn only_a_real_session_has_event_ids_and_only_the_latest_revision_is_primed() {
    for (flags, version, has_ids, is_primed) in [
        ("--stateful", LATEST, true, true),
        ("--stateful", "2025-06-18", true, false),
        ("--stateful --shared", LATEST, true, true),
        ("", LATEST, false, false),
    ] {
        let gateway = Setup::stateless(flags).start();
        let session = Session::open_with(&gateway, version, answers_questions());
        let mut stream = session.post(with_progress(run(1, "", json!([{"sleep": 60}, {"progress": 1}])), 1)).send();
        let events = std::iter::from_fn(|| stream.try_event().unwrap());
        let events: Vec<_> = events.filter(|event| event.data.is_some()).collect();
        assert_eq!(events.len(), 2 + usize::from(is_primed), "{flags} {version}: {events:?}");
        assert_eq!(events[0].data.as_deref() == Some(""), is_primed);
        assert!(events.iter().all(|event| event.id.is_some() == has_ids), "{flags} {version}: {events:?}");
    }
}

#[test]
fn a_disconnect_is_not_a_cancel_and_what_was_missed_is_replayed() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let (stream, last) = start_call(&session, "job", json!([{"progress": 2}, {"progress": 3}]));
    break_stream(&gateway, stream);
    gateway.open_gate("job");
    gateway.wait_for_metric("calls_open", 0);
    let mut resumed = resume(&session, &last).expect_status(200);
    assert_eq!([2, 3].map(|_| resumed.message()["params"]["progress"].take()), [2, 3]);
    assert_eq!(content(&resumed.reply())["tag"], "job");
    assert_eq!(gateway.journal.received("notifications/cancelled").len(), 0);
}

#[test]
fn a_call_can_be_resumed_from_its_priming_event() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let mut stream = session.post(held(1, "job")).send();
    let priming = std::iter::repeat_with(|| stream.event()).find_map(|event| event.id).unwrap();
    break_stream(&gateway, stream);
    let resumed = resume(&session, &priming);
    gateway.open_gate("job");
    assert_eq!(content(&resumed.reply())["tag"], "job");
}

#[test]
fn a_resuming_get_replaces_only_the_stream_that_it_names() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let plain = session.listen();
    let ((mut old, last), (other, other_last)) =
        (start_call(&session, "first", json!([])), start_call(&session, "second", json!([])));
    assert_ne!(last, other_last);
    let resumed = resume(&session, &last);
    assert!(!matches!(old.try_data_event(), Ok(Some(_))));
    drop(old);
    gateway.wait_for_metric("connections", 4);
    gateway.open_gate("second");
    assert_eq!(content(&other.reply())["tag"], "second");
    gateway.open_gate("first");
    assert_eq!(content(&resumed.reply())["tag"], "first");
    session.delete();
    assert_eq!({ plain }.messages(), [] as [Value; 0]);
}

#[test]
fn resuming_a_finished_stream_gets_204() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let last = session.post(echo(1, "done")).send().data_event().id.unwrap();
    assert_eq!(resume(&session, &last).status, 204);
}

#[test]
fn a_reply_that_was_written_but_never_read_can_be_fetched_again() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let (stream, last) = start_call(&session, "job", json!([]));
    gateway.open_gate("job");
    gateway.wait_for_metric("calls_open", 0);
    break_stream(&gateway, stream);
    assert_eq!(content(&resume(&session, &last).reply())["tag"], "job");
}

#[test]
fn the_get_stream_resumes_and_nothing_is_lost_while_it_is_closed() {
    let steps = json!([{"log": "one"}, {"await": "closed"}, {"log": "two"}, {"log": "three"}, {"mark": "sent"}]);
    let gateway = Setup::stateful("").on("notifications/initialized", steps).start();
    let session = Session::open(&gateway);
    let mut stream = session.listen();
    let first = stream.data_event();
    assert_contains(&first.data.unwrap(), "one");
    break_stream(&gateway, stream);
    gateway.open_gate("closed");
    wait_until("the messages to be sent", || gateway.journal.has_mark("sent"));
    let mut resumed = resume(&session, &first.id.unwrap());
    assert_eq!([2, 3].map(|_| resumed.message()["params"]["data"].take()), ["two", "three"]);
}

#[test]
fn an_event_id_gives_nothing_of_another_session() {
    let gateway = Setup::stateful("").start();
    let (owner, other) = (Session::open(&gateway), Session::open(&gateway));
    let (stream, last) = start_call(&owner, "private", json!([]));
    let responses = [last.as_str(), "nonsense", "99999999999999999999999-1"].map(|id| resume(&other, id));
    gateway.open_gate("private");
    assert_eq!(content(&stream.reply())["tag"], "private");
    other.delete();
    for mut response in responses {
        assert!(response.status < 500);
        assert_lacks(&response.text(), "private");
    }
}

#[test]
fn the_log_is_bounded_and_keeps_the_reply() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let progress = json!({"repeat": {"times": 2000, "steps": [{"progress": 2}]}});
    let (stream, last) = start_call(&session, "job", json!([progress, log_flood(400, 16 * KIB)]));
    break_stream(&gateway, stream);
    gateway.open_gate("job");
    gateway.wait_for_metric("calls_open", 0);
    assert!(gateway.metric("buffer_bytes") < 2 * MIB as u64);
    let messages = resume(&session, &last).expect_status(200).messages();
    assert!(messages.len() <= 256, "{} events were kept", messages.len());
    assert_eq!(content(messages.last().unwrap())["tag"], "job");
}

#[test]
fn a_missed_reply_larger_than_the_log_is_delivered_or_fails_but_is_not_lost() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let (stream, last) = start_call(&session, "job", large_reply(0, 2 * MIB)["params"]["arguments"]["steps"].take());
    break_stream(&gateway, stream);
    gateway.open_gate("job");
    gateway.wait_for_metric("calls_open", 0);
    let reply = resume(&session, &last).reply();
    assert_eq!(reply["id"], "job");
    assert!(reply["error"].is_object() || reply["result"]["filler"].as_str().unwrap().len() == 2 * MIB);
}
