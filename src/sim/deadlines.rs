//! The deadlines that are too long to wait for on a real clock. Each is checked from both sides.

use super::scenario::Scenario;
use super::wire::{Arrival, Wire, WireFormat, render};
use crate::base::Time;
use crate::base::budget::Pool;
use crate::mcp::{meta, version::MODERN};
use serde_json::{Value, json};

const SECOND: Time = Time::from_secs(1);

fn send(scenario: &Scenario, method: &str, headers: &str, body: &str) -> Wire {
    let mut wire = Wire::new(scenario.world.borrow_mut().connect(0).unwrap(), WireFormat::Http);
    let head = format!(
        "{method} /mcp HTTP/1.1\r\nHost: sim\r\nAccept: application/json, text/event-stream\r\n{headers}\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    wire.sending.push((head + body).as_bytes());
    while !wire.sending.is_empty() {
        wire.sending.flush(&mut scenario.world.borrow_mut(), wire.end);
    }
    wire
}

fn post(scenario: &Scenario, headers: &str, method: &str, params: Value) -> Wire {
    send(scenario, "POST", headers, &render(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})))
}

fn initialize(scenario: &Scenario) -> Wire {
    let info = json!({"name": "sim", "version": "1"});
    post(scenario, "", "initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}))
}

fn echo(scenario: &Scenario, mark: &str, reply_bytes: usize) -> Wire {
    let arguments = json!({"kind": "Echo", "mark": mark, "reply_bytes": reply_bytes});
    post(scenario, "", "tools/call", json!({"name": "work", "arguments": arguments}))
}

/// Everything that can be read while the clock stands still.
fn read(scenario: &mut Scenario, wire: &mut Wire) -> Vec<Arrival> {
    let mut arrivals = Vec::new();
    loop {
        arrivals.extend(wire.receive(&mut scenario.world.borrow_mut()));
        scenario.wait(Time::ZERO);
        if scenario.world.borrow().unread_bytes(wire.end) == 0 {
            return arrivals;
        }
    }
}

fn status(arrivals: &[Arrival]) -> Option<u16> {
    arrivals.iter().find_map(|it| if let Arrival::Head { status, .. } = it { Some(*status) } else { None })
}

fn has_result(arrivals: &[Arrival]) -> bool {
    arrivals.iter().any(|it| matches!(it, Arrival::Message(message) if message["result"].is_object()))
}

fn has_ended(arrivals: &[Arrival]) -> bool {
    matches!(arrivals.last(), Some(Arrival::End { .. }))
}

#[test]
fn an_idle_connection_stays_for_620_seconds() {
    let mut scenario = Scenario::quiet("");
    let mut wire = echo(&scenario, "a", 0);
    scenario.wait(SECOND);
    assert!(has_result(&read(&mut scenario, &mut wire)));
    scenario.wait(618 * SECOND);
    assert!(!has_ended(&read(&mut scenario, &mut wire)));
    scenario.wait(2 * SECOND);
    assert!(has_ended(&read(&mut scenario, &mut wire)));
}

#[test]
fn a_silent_connection_that_waited_for_memory_also_stays_for_620_seconds() {
    for pool in [Pool::Request, Pool::Reply] {
        let mut scenario = Scenario::quiet("");
        let shortage = scenario.overdraw(pool);
        let mut wire = Wire::new(scenario.world.borrow_mut().connect(0).unwrap(), WireFormat::Http);
        scenario.wait(SECOND);
        drop(shortage);
        scenario.wait(618 * SECOND);
        assert!(!has_ended(&read(&mut scenario, &mut wire)), "{pool:?}");
        scenario.wait(2 * SECOND);
        assert!(has_ended(&read(&mut scenario, &mut wire)), "{pool:?}");
    }
}

#[test]
fn a_client_that_reads_nothing_is_dropped_after_60_seconds() {
    for (pause, is_served) in [(59, true), (61, false)] {
        let mut scenario = Scenario::quiet("");
        let mut wire = echo(&scenario, "a", 100_000);
        scenario.wait(pause * SECOND);
        assert_eq!(has_result(&read(&mut scenario, &mut wire)), is_served, "after {pause} s");
    }
}

/// The holder has the only place. A newcomer waits 20 s for its turn, and is then refused.
fn assert_evicted_after_5_minutes(scenario: &mut Scenario, holder: &mut Wire) -> Vec<Arrival> {
    scenario.wait(275 * SECOND);
    let mut early = initialize(scenario);
    scenario.wait(21 * SECOND);
    assert_eq!(status(&read(scenario, &mut early)), Some(503));
    let held = read(scenario, holder);
    assert_eq!((status(&held), has_ended(&held)), (Some(200), false));

    let mut late = initialize(scenario);
    scenario.wait(6 * SECOND);
    assert!(has_result(&read(scenario, &mut late)));
    let last = read(scenario, holder);
    assert!(has_ended(&last));
    last
}

#[test]
fn a_session_that_only_holds_a_stream_makes_room_after_5_minutes() {
    let mut scenario = Scenario::quiet("--stateful --maxSessions 1");
    let mut hello = initialize(&scenario);
    scenario.wait(SECOND);
    let Some(Arrival::Head { session: Some(id), .. }) = read(&mut scenario, &mut hello).into_iter().next() else {
        panic!("no session")
    };
    let mut stream = send(&scenario, "GET", &format!("Mcp-Session-Id: {id}\r\n"), "");
    assert_evicted_after_5_minutes(&mut scenario, &mut stream);
}

#[test]
fn a_listen_that_holds_a_child_gets_its_result_after_5_minutes() {
    let mut scenario = Scenario::quiet("--maxChildren 1");
    let headers = format!("MCP-Protocol-Version: {MODERN}\r\nMcp-Method: subscriptions/listen\r\n");
    let meta = json!({meta::VERSION: MODERN, meta::CAPABILITIES: {}});
    let params = json!({"notifications": {"toolsListChanged": true}, "_meta": meta});
    let mut listen = post(&scenario, &headers, "subscriptions/listen", params);
    assert!(has_result(&assert_evicted_after_5_minutes(&mut scenario, &mut listen)));
}

#[test]
fn automatic_spares_come_with_traffic_and_go_after_a_quiet_minute() {
    let mut scenario = Scenario::quiet("--spares auto");
    let children_after = |scenario: &mut Scenario, seconds| {
        scenario.wait(seconds * SECOND);
        scenario.world.borrow().processes.len()
    };
    assert_eq!(children_after(&mut scenario, 1), 0);
    let _burst = ["a", "b", "c"].map(|mark| echo(&scenario, mark, 0));
    assert_eq!([59, 2].map(|seconds| children_after(&mut scenario, seconds)), [3, 0]);
}

#[test]
fn a_child_that_answers_no_ping_after_a_timeout_is_replaced_and_one_that_does_is_kept() {
    for (kind, is_replaced) in [("Freeze", true), ("Hang", false)] {
        let mut scenario = Scenario::quiet("--perCaller");
        let _stuck =
            post(&scenario, "", "tools/call", json!({"name": "work", "arguments": {"kind": kind, "mark": "a"}}));
        let mut children_after = |seconds| {
            scenario.wait(seconds * SECOND);
            scenario.world.borrow().processes.len()
        };
        assert_eq!([49, 7].map(&mut children_after), [1, usize::from(!is_replaced)]);
        let mut next = echo(&scenario, "b", 0);
        scenario.wait(SECOND);
        let is_told =
            |it: &Arrival| matches!(it, Arrival::Message(reply) if reply.to_string().contains("stopped answering"));
        assert_eq!(read(&mut scenario, &mut next).iter().any(is_told), is_replaced);
    }
}

#[test]
fn a_child_that_a_client_has_given_up_on_has_2_minutes_for_a_ping() {
    let mut scenario = Scenario::quiet("--shared");
    let stuck =
        post(&scenario, "", "tools/call", json!({"name": "work", "arguments": {"kind": "Freeze", "mark": "a"}}));
    scenario.wait(31 * SECOND);
    scenario.world.borrow_mut().close(stuck.end);
    let first = *scenario.world.borrow().processes.keys().next().unwrap();
    let lives = [119, 7].map(|seconds| {
        scenario.wait(seconds * SECOND);
        scenario.world.borrow().processes.contains_key(&first)
    });
    assert_eq!(lives, [true, false]);
}

#[test]
fn a_child_that_was_started_to_list_stays_for_10_seconds() {
    let mut scenario = Scenario::quiet("--cacheLists 1h");
    // The simulated container is short of memory for a moment before that.
    scenario.wait(2 * SECOND);
    let _list = post(&scenario, "", "tools/list", json!({}));
    let children = [9, 2].map(|seconds| {
        scenario.wait(seconds * SECOND);
        scenario.world.borrow().processes.len()
    });
    assert_eq!(children, [1, 0]);
}
