//! A child that is missing, crashes or prints oddities costs only its own calls.

use crate::support::*;

/// A call that is answered with exactly this text, in which `$ID` is the id that the child saw.
fn replying(step: &str, text: &str) -> Value {
    run("mine", "", json!([{step: text}, {"no_reply": true}]))
}

#[test]
fn a_command_that_cannot_start_fails_each_call_under_its_id() {
    for command in ["/no/such/server", "no-such-server", "./not-executable", "true && no-such-server", "true"] {
        let gateway = Setup::stateless("").file("not-executable", "").command(command).start();
        for id in ["first", "second"] {
            let reply = gateway.post(list_tools(id)).reply();
            assert_eq!(reply["id"], id);
            assert_error(&reply, -32603, "MCP server process failed");
        }
        gateway.assert_nothing_left();
    }
}

#[test]
fn the_exit_status_goes_to_the_client_and_stderr_only_to_the_log() {
    let gateway = Setup::stateless("").on("start", json!([{"stderr": "bad password"}, {"exit": 42}])).start();
    let reply = gateway.post(list_tools(1)).reply();
    assert_error(&reply, -32603, "42");
    assert_lacks(&reply.to_string(), "bad password");
    gateway.wait_for_log("bad password");
}

#[test]
fn a_reply_written_just_before_the_exit_is_delivered() {
    let gateway = Setup::stateless("").start();
    for ending in ["\n", ""].repeat(10) {
        let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"last":"words"}}}}{ending}"#);
        let reply = gateway.post(run(1, "", json!([{"write": line}, {"exit": 0}]))).reply();
        assert_eq!(reply["result"]["last"], "words", "{ending:?}: {reply}");
    }
}

#[test]
fn a_child_that_closes_its_stdout_fails_its_call() {
    let gateway = Setup::stateless("").command("exec >&-; sleep 100").start();
    assert_error(&gateway.post(list_tools(1)).reply(), -32603, "MCP server process failed");
    gateway.assert_nothing_left();
}

#[test]
fn lines_that_are_not_messages_go_to_the_log() {
    let junk =
        json!([{"write": "hello\n\n[INFO] up\r\n{oops\n{\"level\":\"info\"}\n[]\n7\n"}, {"write_bytes": [255, 0, 10]}]);
    let gateway = Setup::stateless("").on("start", junk.clone()).start();
    assert_eq!(content(&gateway.post(run(1, "clean", junk)).reply())["tag"], "clean");
    gateway.wait_for_log("[INFO] up");
}

#[test]
fn replies_to_nothing_and_second_replies_are_dropped() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let mut stream = session.listen();
    let reply = |id: &str, text: &str| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{{\"n\":\"{text}\"}}}}\n");
    let lines = reply("987", "stray") + &reply("\"mine\"", "stray") + &reply("$ID", "first") + &reply("$ID", "second");
    assert_eq!(session.call(replying("write", &lines))["result"]["n"], "first");
    assert_eq!(echoed(&session.call(echo(2, "next"))), "next");
    session.delete();
    assert!(stream.messages().is_empty());
}

#[test]
fn a_reply_may_come_a_byte_at_a_time_and_end_in_crlf() {
    let gateway = Setup::stateless("").start();
    let line = "{\"jsonrpc\":\"2.0\",\r\"id\":$ID,\"result\":{\"text\":\"🌊é\"}}\r\n";
    let text = gateway.post(replying("trickle", line)).send().message_text();
    assert_lacks(&text, "\r");
    assert_eq!(parse(&text)["result"]["text"], "🌊é");
}

#[test]
fn unicode_line_separators_are_escaped_on_streams() {
    let gateway = Setup::stateless("").start();
    let text = gateway.post(echo(1, "a\u{2028}b\u{2029}c")).send().message_text();
    assert_contains(&text, r"a\u2028b\u2029c");
    assert_eq!(echoed(&parse(&text)), "a\u{2028}b\u{2029}c");
}

#[test]
fn a_child_that_turns_ids_into_strings_is_understood() {
    let gateway = Setup::stateless("").start();
    let reply = gateway.post(replying("write", "{\"jsonrpc\":\"2.0\",\"id\":\"$ID\",\"result\":{}}\n")).reply();
    assert_eq!(reply, json!({"jsonrpc": "2.0", "id": "mine", "result": {}}));
}

#[test]
fn a_stderr_flood_stalls_nothing_even_when_nobody_reads_the_log() {
    let (_unread, sink) = std::io::pipe().unwrap();
    let mut gateway = Setup::stateless("").stderr(sink).start();
    let lines = json!({"repeat": {"times": 3000, "steps": [{"stderr": "x".repeat(200) + "\n"}]}});
    for _ in 0..3 {
        let flood = run(1, "noisy", json!([{"stderr_filler": 2 * MIB}, lines]));
        assert_eq!(content(&gateway.post(flood).reply())["tag"], "noisy");
    }
    assert!(gateway.process.peak_heap_bytes() < 3 * MIB);
    assert_eq!(gateway.stop(Signal::TERM).code(), Some(0));
}

#[test]
fn a_closed_log_sink_harms_nothing() {
    let (reader, sink) = std::io::pipe().unwrap();
    let gateway = Setup::stateless("").on("start", json!([{"stderr": "noise\n"}])).stderr(sink).start();
    drop(reader);
    for text in ["first", "second"] {
        assert_eq!(echoed(&gateway.post(echo(1, text)).reply()), text);
    }
}

#[test]
fn a_child_that_writes_before_it_reads_does_not_deadlock() {
    let gateway =
        Setup::stateful("").on("notifications/vendor", json!([{"sleep": 50}, log_flood(64, 16 * KIB)])).start();
    let (session, text) = (Session::open(&gateway), "x".repeat(MIB));
    session.tell(notification("notifications/vendor", json!({})));
    let messages = session.post(echo(1, &text)).send().messages();
    assert!(echoed(messages.last().unwrap()) == text);
}

#[test]
fn a_reply_with_neither_result_nor_error_fails_its_call() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let reply = session.call(replying("write", "{\"jsonrpc\":\"2.0\",\"id\":$ID}\n"));
    assert_eq!(reply["id"], "mine");
    assert_error(&reply, -32603, "not a valid JSON-RPC response");
    assert_eq!(echoed(&session.call(echo(2, "next"))), "next");
}
