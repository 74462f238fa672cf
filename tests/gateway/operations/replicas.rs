//! `--instanceId`, and what another replica makes of a client.

use super::servers::{complaint, description};
use crate::eras::modern::{modern, post, retry};
use crate::support::client::open_sse;
use crate::support::*;

#[test]
fn every_kind_of_session_id_has_the_prefix() {
    for policy in ["", "--stateful"] {
        let gateway = Setup::new("--outputTransport all --instanceId pod-1").flags(policy).start();
        let session = Session::open(&gateway);
        assert!(session.id.starts_with("pod-1."), "{}", session.id);
        assert_eq!(echoed(&session.call(echo(1, "hi"))), "hi");
        assert_contains(&open_sse(&gateway, "/sse").1, "sessionId=pod-1.");
    }
}

#[test]
fn another_replica_serves_a_stateless_client_and_knows_its_capabilities() {
    let [first, second] = ["--instanceId a", "--instanceId b"].map(|flags| Setup::stateless(flags).start());
    let moved = second.post("").header("Mcp-Session-Id", Session::open(&first).id);
    assert_eq!(description(&moved, &[])["handshake"]["capabilities"], answers_questions());
}

#[test]
fn another_replica_refuses_a_session_and_a_parked_call_and_runs_nothing() {
    let [first, second] = ["--instanceId a", "--instanceId b"].map(|flags| Setup::stateful(flags).start());
    second.post(echo(1, "")).header("Mcp-Session-Id", Session::open(&first).id).send().assert_refused(404, -32001, "");
    let request = modern(run(1, "", json!([{"ask": SAMPLING}])));
    let again = retry(&request, &post(&first, &request).reply(), "yes");
    assert_error(&post(&second, &again).send().message(), -32602, "requestState");
    assert_eq!(second.journal.received("tools/call").len(), 0);
}

#[test]
fn an_id_that_a_header_could_not_carry_is_refused() {
    for id in ["a b", "a\r\nX: y", "a.b"] {
        assert_contains(&complaint(Setup::stateful("--instanceId").arguments([id])), "--instanceId");
    }
}
