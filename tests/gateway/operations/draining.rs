//! On TERM, open calls get `--drainTimeout` to finish.

use crate::eras::modern::{answer_texts, modern, post, retry};
use crate::support::*;

fn begin_draining(gateway: &Gateway) {
    gateway.process.signal(Signal::TERM);
    gateway.wait_for_log("Shutting down");
}

#[test]
fn calls_on_every_front_finish_while_the_gateway_says_that_it_is_not_ready() {
    let mut gateway =
        Setup::new("--outputTransport all --drainTimeout 1h --readyEndpoint /ready --healthEndpoint /up").start();
    let mut clients = [Front::Streamable, Front::Sse, Front::WebSocket].map(|front| Client::open(&gateway, front));
    clients.iter_mut().for_each(|client| client.send(held(1, "open")));
    gateway.journal.wait_for(3, "tools/call");
    let children = gateway.watch_descendants();
    begin_draining(&gateway);
    assert_eq!((gateway.get("/ready").status(), gateway.get("/up").status()), (503, 200));
    gateway.open_gate("open");
    clients.iter_mut().for_each(|client| assert_eq!(content(&client.receive())["tag"], "open"));
    assert!(gateway.wait_for_exit().success());
    assert!(children.iter().all(|child| !child.is_running()));
}

#[test]
fn a_queued_call_is_served_and_a_new_one_is_turned_away_without_running() {
    let mut gateway = Setup::stateless("--drainTimeout 1h --maxChildren 1").start();
    let _running = gateway.post(held(1, "running")).begin();
    gateway.journal.wait_for_call("running");
    let queued = gateway.post(echo(2, "queued")).begin();
    gateway.wait_for_metric("queued_calls", 1);
    begin_draining(&gateway);
    gateway.post(echo(3, "late")).send().assert_refused(503, -32603, "shutting down");
    gateway.open_gate("running");
    assert_eq!(echoed(&queued.response().reply()), "queued");
    assert!(gateway.wait_for_exit().success());
    assert_lacks(&gateway.journal.text(), "late");
}

#[test]
fn a_question_can_still_be_answered() {
    let mut gateway = Setup::stateless("--drainTimeout 1h").start();
    let (mut client, asking) = (Client::open(&gateway, Front::Streamable), run(1, "", json!([{"ask": SAMPLING}])));
    client.send(&asking);
    let (question, asking) = (client.receive(), modern(asking));
    let asked = post(&gateway, &asking).reply();
    begin_draining(&gateway);
    assert_eq!(answer_texts(&post(&gateway, &retry(&asking, &asked, "modern")).reply()), ["modern"]);
    client.send(answer(&question, "legacy"));
    assert_eq!(answer_texts(&client.receive()), ["legacy"]);
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn a_call_that_outlasts_the_time_or_a_second_signal_gets_an_error() {
    for (time, signals_again) in [("200ms", false), ("1h", true)] {
        let mut gateway = Setup::stateless("--drainTimeout").flags(time).start();
        let call = gateway.post(held(1, "never")).begin();
        gateway.journal.wait_for_call("never");
        begin_draining(&gateway);
        if signals_again {
            gateway.process.signal(Signal::TERM);
        }
        assert_error(&call.response().message(), -32603, "");
        assert!(gateway.wait_for_exit().success());
    }
}

#[test]
fn idle_sessions_and_streams_are_not_waited_for() {
    let mut gateway = Setup::stateful("--drainTimeout 1h").start();
    let mut stream = Session::open(&gateway).listen();
    assert!(gateway.stop(Signal::TERM).success());
    assert!(stream.messages().is_empty());
}
