//! `--check` starts each server once and reports on it.

use super::servers::*;
use crate::eras::modern::MODERN;
use crate::remotes::mock::{ClosedPort, Mock, Speaks};
use crate::support::*;

#[track_caller]
fn check(setup: Setup, code: i32) -> Gateway {
    let mut gateway = setup.flags("--check").spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(code));
    gateway
}

#[track_caller]
fn assert_reported(gateway: &Gateway, name: &str, parts: &[&str]) {
    let report = gateway.stdout();
    let Some(line) = report.lines().find(|line| line.starts_with(&format!("{name}:"))) else { panic!("{report}") };
    parts.iter().for_each(|part| assert_contains(line, part));
}

#[test]
fn each_server_is_reported_with_its_era_tools_and_cost() {
    let remote = Mock::start(Speaks::Sse);
    let servers = json!({
        "old": fixture_entry(),
        "new": entry_with("args", json!(["--modern"])),
        "far": {"type": "sse", "url": remote.url()},
        "off": entry_with("disabled", true),
    });
    let gateway = check(serving(servers).flags("--maxChildren 3"), 0);
    assert_reported(&gateway, "old", &["ok", "legacy", LATEST, "4 tools", " ms", "MiB", "3 fit"]);
    assert_reported(&gateway, "new", &["ok", "modern", MODERN, "5 tools"]);
    assert_reported(&gateway, "far", &["ok", "legacy", "1 tool"]);
    assert_eq!((gateway.stdout().lines().count(), gateway.journal.starts()), (3, 2));
    assert_eq!(gateway.journal.pids("eof").len(), 2);
}

#[test]
fn one_failure_fails_the_check_and_the_rest_are_still_tried() {
    let port = ClosedPort::reserve();
    let servers = json!({
        "absent": {"command": "./absent"},
        "crashing": entry_with("args", json!(["--on", "start", r#"[{"exit":42}]"#])),
        "down": {"url": format!("http://{}/mcp", port.address)},
        "working": fixture_entry(),
    });
    let gateway = check(serving(servers), 1);
    assert_reported(&gateway, "absent", &["failed"]);
    assert_reported(&gateway, "crashing", &["failed", "42"]);
    assert_reported(&gateway, "down", &["failed", "refused"]);
    assert_reported(&gateway, "working", &["ok"]);
}

#[test]
fn no_spare_is_started() {
    let slow = entry_with("args", json!(["--on", "start", r#"[{"sleep":200}]"#]));
    let gateway = check(serving(json!({"first": slow, "second": slow})).flags("--spares 2"), 0);
    assert_eq!(gateway.journal.starts(), 2);
}

#[test]
fn the_number_that_fit_follows_the_memory_limit() {
    let setup = Setup::new("--maxChildMemory 100MiB").on("start", json!([{"hold_memory": 32 * MIB}]));
    assert_reported(&check(setup, 0), "default", &["ok", " 2 fit"]);
}

#[test]
fn a_check_needs_no_port_so_it_can_run_beside_the_gateway() {
    let running = Setup::stateless("").start();
    let setup =
        Setup::bare().command("{fixture}").flags(&format!("--host 127.0.0.1 --port {}", running.address.port()));
    assert_reported(&check(setup, 0), "default", &["ok"]);
}

#[test]
fn a_filter_that_matches_no_tool_is_warned_of() {
    let gateway = check(Setup::bare().flags("--demo --denyTools ADD ech*"), 0);
    assert_reported(&gateway, "default", &["3 tools"]);
    assert_contains(&gateway.stderr(), "pattern ADD matches");
    assert_lacks(&gateway.stderr(), "ech*");
}
