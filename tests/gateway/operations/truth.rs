//! What the status, the log and a client's errors say when something is wrong.

use super::servers::*;
use crate::eras::modern::*;
use crate::remotes::mock::ClosedPort;
use crate::support::*;

fn row(gateway: &Gateway, name: &str) -> Value {
    let status = parse(&gateway.get("/status").send().text());
    status["servers"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}

#[test]
fn every_entry_is_shown_with_why_it_does_not_run() {
    let entries = json!({
        "unset": entry_with("env", json!({"K": "${NOT_SET}"})),
        "resting": entry_with("disabled", true),
        "builtin": {"type": "sdk"},
        "mute": {"command": "sleep", "args": ["600"]},
    });
    let gateway = serving(entries).flags("--statusEndpoint /status").start();
    for (name, reason) in [("unset", "NOT_SET"), ("resting", "switches it off"), ("builtin", "part of its client")] {
        let row = row(&gateway, name);
        assert!(row["state"] == "off" && row["reason"].as_str().unwrap().contains(reason), "{row}");
    }
    let _waiting = post_to(&gateway, "mute", echo(1, "")).begin();
    wait_until_equal("the state", json!("hanging"), || row(&gateway, "mute")["state"].take());
}

#[test]
fn an_error_names_the_server_and_tells_each_caller_what_it_may_know() {
    let closed = ClosedPort::reserve();
    let callers = json!({"callers": {
        "ops": {"token": "ops-token", "status": true},
        "ana": {"token": "ana-token"},
        "bo": {"token": "bo-token", "servers": ["crashing"]},
    }});
    let entries = json!({
        "unset": entry_with("env", json!({"K": "${NOT_SET}"})),
        "crashing": {"command": "sh", "args": ["-c", "exit 3"]},
        "far": {"url": format!("http://{}/mcp", closed.address)},
    });
    let gateway = serving(entries).flags("--callers callers.json").file("callers.json", &callers.to_string()).start();
    let said = |caller: &str, server: &str| {
        let requests =
            [post_to(&gateway, server, echo(1, "")), gateway.post(call(1, &format!("{server}__echo"), json!({})))];
        requests.map(|request| request.header("X-API-Key", format!("{caller}-token")).send().text())
    };
    let address = closed.address.to_string();
    for (caller, server, told, withheld) in [
        ("bo", "crashing", "Server crashing: MCP server process failed: exited with code 3", "token"),
        ("ops", "unset", "NOT_SET", "token"),
        ("ana", "unset", "Server unset is off", "NOT_SET"),
        ("bo", "unset", "error", "is off"),
        ("ops", "far", &address, "token"),
        ("ana", "far", "Server far: The remote server failed: the connection was refused", &address),
    ] {
        for text in said(caller, server) {
            assert_contains(&text, told);
            assert_lacks(&text, withheld);
        }
    }
}

#[test]
fn a_tools_failure_is_counted_as_that_and_a_probe_is_no_error() {
    let script = r#"while read -r line; do
        id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
        case $line in
            *'"initialize"'*) answer='"result":{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{}}' ;;
            *tools/call*) answer='"result":{"content":[],"isError":true}' ;;
            *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
        esac
        [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
    done"#;
    let gateway = Setup::stateful("--statusEndpoint /status").command(script).start();
    let session = Session::open(&gateway);
    session.call(echo(1, ""));
    session.call(request(2, "prompts/list", json!({})));
    post(&gateway, &modern(request(3, "server/discover", json!({})))).send().text();
    gateway.wait_for_log("outcome=tool_error");
    let row = row(&gateway, "default");
    assert_eq!((&row["errors"], &row["toolErrors"]), (&json!(0), &json!(1)));
    assert_eq!(gateway.metric(r#"calls_total{server="default",outcome="unsupported"}"#), 2);
    assert_eq!(gateway.stderr(), "");
}

#[test]
fn a_server_that_waits_for_room_is_shown_as_queued_with_the_limit() {
    let entries = json!({"busy": fixture_entry(), "next": fixture_entry()});
    let gateway = serving(entries).flags("--statusEndpoint /status --maxChildren 1").start();
    let first = post_to(&gateway, "busy", call(1, "run", json!({"steps": [{"await": "go"}]}))).begin();
    gateway.journal.wait_for(1, "tools/call");
    let second = post_to(&gateway, "next", echo(1, "at last")).begin();
    wait_until_equal("the state", json!("queued"), || row(&gateway, "next")["state"].take());
    assert_contains(row(&gateway, "next")["reason"].as_str().unwrap(), "--maxChildren");
    assert_eq!(parse(&gateway.get("/status").send().text())["calls"][1]["state"], "queued");
    gateway.open_gate("go");
    first.response().reply();
    assert_eq!(echoed(&second.response().reply()), "at last");
    assert_eq!(row(&gateway, "next")["state"], "running");
}

#[test]
fn a_401_names_the_flag_that_demands_the_token() {
    let callers = json!({"callers": {"ana": {"token": "ana-token"}}}).to_string();
    for flags in ["--callers callers.json", "--authToken a-token"] {
        let gateway = Setup::stateless(flags).file("callers.json", &callers).start();
        let flag = flags.split(' ').next().unwrap();
        assert_contains(&gateway.post(echo(1, "")).send().expect_status(401).text(), &format!("({flag})"));
    }
}
