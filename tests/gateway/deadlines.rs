//! Calls and unfinished requests have deadlines. Idle connections outlast a proxy's.

use crate::support::*;

#[test]
fn a_call_without_progress_is_cancelled_and_fails() {
    let gateway = Setup::stateful("--requestTimeout 1s").start();
    let session = Session::open(&gateway);
    let reply = session.call(held("mine", "never"));
    assert_eq!(reply["id"], "mine");
    assert_error(&reply, -32603, "--requestTimeout");
    let cancels = gateway.journal.wait_for(1, "notifications/cancelled");
    assert_eq!(cancels[0]["params"]["requestId"], gateway.journal.wait_for_call("never")["id"]);
    assert_eq!(echoed(&session.call(echo(1, "alive"))), "alive");
}

#[test]
fn a_handshake_that_never_ends_times_out_and_leaves_nothing() {
    for setup in [Setup::stateless("--requestTimeout 100"), Setup::stateful("--requestTimeout 100")] {
        let gateway = setup.on("initialize", json!([{"no_reply": true}])).start();
        assert_error(&gateway.post(initialize(LATEST, json!({}))).reply(), -32603, "--requestTimeout");
        gateway.assert_nothing_left();
    }
}

#[test]
fn progress_restarts_the_timeout_and_zero_means_none() {
    for (timeout, times) in [("1s", 30), ("0", 2)] {
        let gateway = Setup::stateless("--requestTimeout").flags(timeout).start();
        let steps = json!([{"repeat": {"times": times, "steps": [{"progress": 1}, {"sleep": 50}]}}]);
        let messages = gateway.post(with_progress(run(1, "steady", steps), 1)).send().messages();
        assert_eq!(content(messages.last().unwrap())["tag"], "steady");
    }
}

/// One test, so that its parts wait out their fixed deadlines together.
#[test]
fn a_trickled_head_and_a_stalled_body_are_cut_off_while_an_idle_connection_stays() {
    let gateway = Setup::stateless("--healthEndpoint /up").start();
    let mut first = gateway.get("/up").send();
    assert_eq!(first.text(), "ok");
    let stalled = gateway.connect().write(gateway.post(list_tools(1)).head() + "{");
    let mut trickler = Some(gateway.connect().write("POST /mcp HTTP/1.1\r\nCookie: "));
    wait_until("the trickled head to be cut off", || {
        trickler = trickler.take().filter(Connection::is_quiet).and_then(|it| it.try_write("x").ok());
        trickler.is_none()
    });
    stalled.socket().set_read_timeout(Some(3 * PATIENCE)).unwrap();
    assert_eq!(stalled.response().status, 408);
    assert_eq!(first.into_connection().write(gateway.get("/up").bytes()).response().text(), "ok");
}
