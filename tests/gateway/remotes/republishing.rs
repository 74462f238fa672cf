//! A remote behind the listening fronts.

use super::host::{assert_failed, bridge};
use super::mock::*;
use crate::eras::modern::*;
use crate::support::*;

const LISTENING: &str = "--host 127.0.0.1 --port 0 --metricsEndpoint /metrics --outputTransport all";

fn republish(flag: &str, url: &str, flags: &str) -> Gateway {
    bridge(LISTENING).flags(flags).arguments([flag, url]).start()
}

#[test]
fn either_transport_is_served_on_every_front_under_every_policy() {
    let remote = Setup::new("--outputTransport all --stateful").start();
    for (flag, path) in [("--streamableHttp", "/mcp"), ("--sse", "/sse")] {
        for policy in ["", "--stateful", "--shared"] {
            let gateway = republish(flag, &format!("http://{}{path}", remote.address), policy);
            for front in [Front::Streamable, Front::Sse, Front::WebSocket] {
                println!("{flag} {policy} {front:?}");
                let mut client = Client::open(&gateway, front);
                client.send(run(1, "asker", json!([{"ask": SAMPLING}])));
                let question = client.receive();
                client.send(answer(&question, "yes"));
                assert_eq!(answer_texts(&client.receive()), ["yes"]);
            }
        }
    }
}

#[test]
fn an_old_sse_server_asks_a_modern_client() {
    let remote = Setup::new("--stateful").start();
    let gateway = republish("--sse", &format!("http://{}/sse", remote.address), "");
    let request = modern(run(1, "asker", json!([{"ask": ELICITATION}])));
    let asked = post(&gateway, &request).reply();
    assert_eq!(answer_texts(&post(&gateway, &retry(&request, &asked, "yes")).reply()), ["yes"]);
    assert_eq!(remote.journal.received("tools/call").len(), 1);
    remote.wait_for_metric("sessions", 0);
}

#[test]
fn each_session_has_its_own_remote_session_which_ends_with_it() {
    let remote = Setup::stateful("").start();
    let gateway = republish("--streamableHttp", &format!("http://{}/mcp", remote.address), "--stateful");
    let sessions = [Session::open(&gateway), Session::open(&gateway)];
    let pids = sessions.each_ref().map(|session| content(&session.call(describe()))["pid"].clone());
    assert_ne!(pids[0], pids[1]);
    assert_eq!(remote.metric("sessions"), 2);
    sessions.iter().for_each(Session::delete);
    remote.wait_for_metric("sessions", 0);
    gateway.wait_for_metric("links", 0);
}

#[test]
fn stateless_calls_leave_no_session_at_the_remote() {
    let remote = Setup::stateful("").start();
    let gateway = republish("--streamableHttp", &format!("http://{}/mcp", remote.address), "");
    at_once(8, |index| assert_eq!(echoed(&gateway.post(echo(1, &index.to_string())).reply()), index.to_string()));
    remote.wait_for_metric("sessions", 0);
    gateway.wait_for_metric("links", 0);
}

#[test]
fn credentials_cross_the_gateway_in_neither_direction() {
    let mock = Mock::start(Speaks::Legacy);
    let gateway = mock.bridge(LISTENING).flags("--header 'X-Key: for-remote' --authToken for-gateway").start();
    let response = gateway.post(echo(1, "hi")).header("Authorization", "Bearer for-gateway").send();
    assert_lacks(&format!("{:?}", response.headers), "for-remote");
    assert_eq!(echoed(&response.reply()), "hi");
    assert_eq!(mock.received("tools/call")[0].header("X-Key"), Some("for-remote"));
    assert_lacks(&format!("{:?}", mock.requests()), "for-gateway");
}

#[test]
fn a_remote_that_is_down_fails_the_call_and_not_the_gateway() {
    let port = ClosedPort::reserve();
    for policy in ["", "--stateful", "--shared"] {
        let gateway = republish("--streamableHttp", &format!("http://{}/mcp", port.address), policy);
        assert_failed(&gateway.post(initialize(LATEST, json!({}))).send().message(), "refused");
        gateway.assert_no_client_left();
    }
}
