//! A large message is checked while it arrives, through a wider pipe. It must fare exactly as a small one does.

use crate::support::filter::start_refusing;
use crate::support::*;

/// About a megabyte of small members, escapes and characters of every length, so that reads end in all of them.
fn dense() -> Value {
    (0..12_000)
        .map(|row| json!({"row": row, "text": format!("é€😀\"\\\n{row}"), "more": [[-1.5e-3], {}, null]}))
        .collect()
}

#[test]
fn dense_json_passes_both_ways_and_a_line_separator_in_its_middle_is_escaped() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    for middle in ["plain", "\u{2028}"] {
        let arguments = json!({"a": dense(), "b": middle, "c": dense()});
        let body = session.post(call(1, "echo", arguments.clone())).send().text();
        assert!(!body.contains('\u{2028}'));
        let reply = parse(body.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap());
        assert!(content(&reply)["arguments"] == arguments);
    }
}

#[test]
fn a_flaw_in_the_middle_of_a_large_reply_fails_only_its_call() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    for (flaw, cause) in
        [(&b"\xFF"[..], "not UTF-8"), (b"\t", "control character"), (b"\\x", "escape"), (b"\"", "expected")]
    {
        let steps = json!([
            {"write": r#"{"jsonrpc":"2.0","id":$ID,"result":{"filler":""#}, {"write_filler": MIB}, {"write_bytes": flaw},
            {"write_filler": MIB}, {"write": "\"}}\n"}, {"no_reply": true},
        ]);
        assert_error(&session.call(run(1, "", steps)), -32603, cause);
    }
    assert_eq!(echoed(&session.call(echo(2, "still there"))), "still there");
}

#[test]
fn a_flaw_in_the_middle_of_a_large_request_is_refused() {
    let gateway = Setup::stateless("").start();
    let request = call(1, "echo", json!({"a": dense(), "b": "flaw", "c": dense()})).to_string();
    gateway.post(request.replace(r#""flaw""#, "01")).send().assert_refused(400, -32700, "invalid number");
}

#[test]
fn the_wider_pipe_and_the_spare_memory_are_given_back_while_the_child_lives() {
    for gateway in [Setup::stateful("").start(), start_refusing(Setup::stateful(""), libc::SYS_splice, libc::EPERM)] {
        let session = Session::open(&gateway);
        let pipes = || gateway.process.descriptors().iter().filter(|target| target.starts_with("pipe:")).count();
        let (pipes_before, heap_before) = (pipes(), gateway.process.heap_bytes());
        for bytes in [5 * MIB, 3 * MIB, 7 * MIB] {
            assert_eq!(session.call(large_reply(1, bytes))["result"]["filler"].as_str().map(str::len), Some(bytes));
        }
        // This takes the place of the reply that the session keeps for resuming.
        session.call(echo(2, ""));
        wait_until_equal("pipes", pipes_before, pipes);
        wait_until("memory to be returned", || gateway.process.heap_bytes() <= heap_before + MIB);
    }
}
