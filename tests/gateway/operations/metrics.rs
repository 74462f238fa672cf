//! The figures at `--metricsEndpoint` follow what happens.

use super::servers::*;
use crate::support::*;

fn calls(outcome: &str) -> String {
    format!(r#"calls_total{{server="default",outcome="{outcome}"}}"#)
}

fn series(gateway: &Gateway) -> Vec<String> {
    let page = gateway.get("/metrics").send().text();
    page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect()
}

#[test]
fn calls_are_counted_by_outcome_and_timed() {
    let gateway = Setup::stateless("--denyTools hidden --requestTimeout 2s").start();
    let timed_out = gateway.post(held(1, "timed-out")).begin();
    for request in
        [echo(1, ""), call(1, "absent", json!({})), call(1, "hidden", json!({})), run(1, "", json!([{"exit": 1}]))]
    {
        gateway.post(request).send().text();
    }
    let left = gateway.post(held(1, "left")).begin();
    gateway.journal.wait_for_call("left");
    drop(left);
    timed_out.response().text();
    for outcome in ["ok", "error", "refused", "failed", "cancelled", "timeout"] {
        gateway.wait_for_metric(&calls(outcome), 1);
    }
    let bucket =
        |bound: &str| gateway.metric(&format!(r#"call_duration_seconds_bucket{{server="default",le="{bound}"}}"#));
    assert_eq!(bucket("+Inf"), gateway.metric(r#"call_duration_seconds_count{server="default"}"#));
    assert!(bucket("+Inf") >= 5 && bucket("1") < bucket("+Inf"));
}

#[test]
fn gauges_rise_and_fall_with_a_session() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let _call = session.post(run(1, "", json!([{"hold_memory": 16 * MIB}, {"ask": SAMPLING}]))).begin();
    for (name, value) in
        [("sessions", 1), ("children", 1), ("calls_open", 1), ("questions_open", 1), ("connections", 2)]
    {
        gateway.wait_for_metric(name, value);
    }
    assert!(gateway.metric("buffer_bytes") > 0);
    wait_until("the child's memory to show", || gateway.metric("child_memory_bytes") >= 16 * MIB as u64);
    session.delete();
    for name in ["sessions", "children", "calls_open", "questions_open", "child_memory_bytes"] {
        gateway.wait_for_metric(name, 0);
    }
}

#[test]
fn restarts_and_strays_are_counted() {
    let mut gateway = Setup::stateless("--shared").start();
    gateway.post(run(1, "", json!([{"spawn": "daemon"}]))).reply();
    gateway.watch_descendants();
    gateway.post(run(1, "", json!([{"exit": 1}]))).send().text();
    gateway.wait_for_metric("restarts_total", 1);
    gateway.wait_for_metric("strays_killed_total", 1);
}

#[test]
fn a_client_cannot_add_a_series() {
    let gateway = Setup::stateless("--shared").start();
    let before = series(&gateway);
    assert!(before.iter().all(|name| name.starts_with("tidegate_")), "{before:?}");
    gateway.post(call(1, "novel\"} 1\n", json!({}))).reply();
    gateway.post(request(1, "novel/method", json!({}))).reply();
    gateway.get("/novel/path").send().expect_status(404);
    assert_eq!(series(&gateway), before);
}

#[test]
fn a_servers_name_is_escaped() {
    let gateway = serving(json!({"a\"b\\c\nd": fixture_entry()})).start();
    assert_eq!(gateway.metric(r#"calls_total{server="a\"b\\c\nd",outcome="ok"}"#), 0);
}
