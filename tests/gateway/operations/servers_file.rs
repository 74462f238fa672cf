//! Many servers from one file, under one set of limits.

use super::servers::*;
use crate::support::client::{open_sse, open_websocket};
use crate::support::setup::fixture_path;
use crate::support::*;

#[test]
fn each_server_has_its_own_paths_and_starts_on_first_use() {
    let entry = |number: usize| (format!("s{number}"), entry_with("args", json!([number])));
    let gateway = serving((0..20).map(entry).collect()).start();
    assert_eq!((gateway.metric("children"), gateway.journal.starts()), (0, 0));
    assert_eq!(description(&post_to(&gateway, "s7", ""), &[])["argv"], json!(["7"]));

    let (mut stream, endpoint) = open_sse(&gateway, "/s8/sse");
    assert!(endpoint.starts_with("/s8/message?"), "{endpoint}");
    gateway.request("POST", &endpoint).json(describe()).send().expect_status(202);
    assert_eq!(content(&stream.message())["argv"], json!(["8"]));

    let mut socket = open_websocket(&gateway, "/s9/message");
    socket.send(describe().to_string().into()).unwrap();
    assert_eq!(content(&parse(socket.read().unwrap().to_text().unwrap()))["argv"], json!(["9"]));
    for path in ["/s20/mcp", "/s1/s2/mcp"] {
        assert_eq!(gateway.request("POST", path).json(describe()).status(), 404, "{path}");
    }
    assert_eq!(gateway.journal.starts(), 3);
}

#[test]
fn a_name_may_need_escaping_in_a_url() {
    let gateway = serving(json!({"my notes": fixture_entry(), "github.com/ada/notes": fixture_entry()})).start();
    for name in ["my%20notes", "github.com/ada/notes"] {
        assert_eq!(echoed(&post_to(&gateway, name, echo(1, name)).reply()), name);
    }
}

#[test]
fn an_entry_chooses_its_mode_and_timeouts_and_keeps_its_sessions_to_itself() {
    let gateway = serving(json!({
        "kept": entry_with("stateful", true),
        "also-kept": entry_with("stateful", true),
        "shared": entry_with("shared", true),
        "hasty": entry_with("requestTimeout", "200ms"),
    }))
    .start();
    for post in [open_session(post_to(&gateway, "kept", "")), post_to(&gateway, "shared", "")] {
        assert_eq!(description(&post, &[])["pid"], description(&post, &[])["pid"]);
    }
    assert_error(&post_to(&gateway, "hasty", held(1, "never")).send().message(), -32603, "--requestTimeout");

    let response = post_to(&gateway, "kept", initialize(LATEST, json!({}))).send();
    let id = response.header("Mcp-Session-Id").unwrap();
    assert_eq!(post_to(&gateway, "also-kept", describe()).header("Mcp-Session-Id", id).status(), 404);
}

#[test]
fn a_broken_or_stuck_server_does_not_hold_up_the_rest() {
    let stuck = entry_with("args", json!(["--on", "start", r#"[{"await":"never"}]"#]));
    let gateway = serving(json!({"missing": {"command": "./absent"}, "stuck": stuck, "good": fixture_entry()})).start();
    let _waiting = post_to(&gateway, "stuck", echo(1, "")).begin();
    gateway.wait_for_children(1);
    assert_error(&post_to(&gateway, "missing", echo(1, "")).send().message(), -32603, "");
    assert_eq!(echoed(&post_to(&gateway, "good", echo(1, "fine")).reply()), "fine");
}

#[test]
fn the_limit_on_children_covers_all_servers() {
    let gateway = serving(json!({"a": fixture_entry(), "b": fixture_entry()})).flags("--maxChildren 1").start();
    let first = post_to(&gateway, "a", held(1, "first")).begin();
    gateway.journal.wait_for_call("first");
    let second = post_to(&gateway, "b", echo(1, "second")).begin();
    gateway.wait_for_metric("queued_calls", 1);
    gateway.open_gate("first");
    assert_eq!(content(&first.response().reply())["tag"], "first");
    assert_eq!(echoed(&second.response().reply()), "second");
}

#[test]
fn the_environment_is_inherited_then_overlaid_by_the_env_file_and_the_entry() {
    let env = json!({"THIRD": "entry", "REMOVED": null, "NUMBER": 2, "ONCE": "${TEMPLATE}", "PLAIN": "$FIRST; `x`"});
    let entry = json!({"command": fixture_path(), "cwd": "/", "envFile": "vars", "env": env});
    let setup = serving(json!({"a": entry})).file("vars", "SECOND=file\nTHIRD=file\n").variable("TEMPLATE", "${FIRST}");
    let inherited = ["FIRST", "SECOND", "THIRD", "REMOVED"];
    let gateway = inherited.iter().fold(setup, |setup, name| setup.variable(name, "inherited")).start();
    let expected = json!({
        "FIRST": "inherited", "SECOND": "file", "THIRD": "entry", "REMOVED": null,
        "NUMBER": "2", "ONCE": "${FIRST}", "PLAIN": "$FIRST; `x`",
    });
    let names: Vec<&str> = expected.as_object().unwrap().keys().map(String::as_str).collect();
    let found = description(&post_to(&gateway, "a", ""), &names);
    assert_eq!((&found["variables"], &found["directory"]), (&expected, &json!("/")));
}

#[test]
fn an_env_file_with_lone_carriage_returns_loads_like_a_clean_one() {
    for end in ["\n", "\r"] {
        let text = ["# A comment", "FIRST=one", "SECOND=two", ""].join(end);
        let gateway = serving(json!({"a": entry_with("envFile", "vars")})).file("vars", &text).start();
        let found = description(&post_to(&gateway, "a", ""), &["FIRST", "SECOND"]);
        assert_eq!(found["variables"], json!({"FIRST": "one", "SECOND": "two"}), "{end:?}");
    }
}
