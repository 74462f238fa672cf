//! `--readyEndpoint` says whether a call could be served, and `--healthEndpoint` only that the gateway runs.

use super::servers::*;
use crate::remotes::mock::{Mock, Speaks};
use crate::support::*;

const PROBES: &str = "--readyEndpoint /ready --healthEndpoint /up";

#[track_caller]
fn wait_for_readiness(gateway: &Gateway, status: u16) {
    wait_until_equal("readiness", status, || gateway.get("/ready").status());
    assert_eq!(gateway.get("/up").status(), 200);
}

#[test]
fn a_server_that_cannot_start_is_not_ready_until_it_can_and_no_call_is_needed_to_see_it() {
    for policy in ["", "--shared", "--stateful", "--spares 1"] {
        println!("with {policy:?}");
        let gateway = Setup::stateless(PROBES).flags(policy).command("[ -e mended ] && exec {fixture}").start();
        assert_eq!(gateway.get("/ready").status(), 503);
        wait_until("the cause", || gateway.get("/ready").send().text().contains("cannot start"));
        gateway.open_gate("mended");
        wait_for_readiness(&gateway, 200);
    }
}

#[test]
fn a_server_that_breaks_later_turns_the_gateway_unready() {
    let gateway = Setup::stateless(PROBES).on("start", json!([{"when": {"gate": "broken", "steps": [{"exit": 3}]}}]));
    let gateway = gateway.start();
    wait_for_readiness(&gateway, 200);
    gateway.open_gate("broken");
    assert_error(&gateway.post(echo(1, "")).send().message(), -32603, "");
    wait_for_readiness(&gateway, 503);
}

#[test]
fn neither_probes_nor_a_crash_in_a_call_disturb_a_working_server() {
    let gateway = Setup::stateless(PROBES).start();
    wait_for_readiness(&gateway, 200);
    assert_error(&gateway.post(run(1, "", json!([{"exit": 1}]))).send().message(), -32603, "");
    let starts = gateway.journal.starts();
    (0..20).for_each(|_| assert_eq!(gateway.get("/ready").status(), 200));
    gateway.assert_nothing_left();
    assert_eq!(gateway.journal.starts(), starts);
}

#[test]
fn a_probe_starts_no_server_of_a_file() {
    let gateway = serving(json!({"a": fixture_entry()})).flags(PROBES).start();
    assert_eq!(gateway.get("/ready").status(), 200);
    assert_eq!(gateway.metric("children_started_total"), 0);
}

#[test]
fn a_remote_that_is_down_is_not_ready_until_it_is_back() {
    let mock = Mock::start(Speaks::Legacy);
    mock.refuse_all(Some(502));
    let gateway = mock.bridge(PROBES).flags("--outputTransport streamableHttp --host 127.0.0.1 --port 0").start();
    assert_error(&gateway.post(echo(1, "")).send().message(), -32000, "502");
    wait_for_readiness(&gateway, 503);
    mock.refuse_all(None);
    wait_for_readiness(&gateway, 200);
}
