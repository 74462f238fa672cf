//! However the gateway is stopped, its children go with it.

use crate::process_trees::{assert_all_end, grow_tree};
use crate::support::*;
use std::io;
use std::net::TcpStream;

fn ends_every_tree_and_exits_0(signal: Signal) {
    // The tests themselves may be running under nohup.
    let setup = Setup::stateful("--killTimeout 600").launched_by(r#"exec env --default-signal=HUP "$@""#);
    let mut gateway = setup.stubborn().start();
    let (first, second) = (Session::open(&gateway), Session::open(&gateway));
    assert_eq!([grow_tree(&first), grow_tree(&second)].concat().len(), 6);
    let (_stream, _idle, tree) = (first.listen(), gateway.connect(), gateway.watch_descendants());
    assert_eq!(gateway.stop(signal).code(), Some(0));
    assert_eq!(tree.into_iter().filter(|process| process.exists()).collect::<Vec<_>>(), []);
}

#[test]
fn term_ends_every_tree() {
    ends_every_tree_and_exits_0(Signal::TERM);
}

#[test]
fn int_ends_every_tree() {
    ends_every_tree_and_exits_0(Signal::INT);
}

#[test]
fn hup_ends_every_tree() {
    ends_every_tree_and_exits_0(Signal::HUP);
}

#[test]
fn kill_takes_every_childs_group() {
    let mut gateway = Setup::stateful("--killTimeout 100").stubborn().start();
    let [first, second, passing] = [(); 3].map(|()| Session::open(&gateway));
    // The last child is held by the pipe that this one leaves behind.
    passing.delete();
    gateway.wait_for_children(2);
    for session in [first, second, Session::open(&gateway)] {
        session.call(run(1, "", json!([{"spawn": "plain"}])));
    }
    let tree = gateway.watch_descendants();
    assert_eq!(tree.len(), 6);
    gateway.stop(Signal::KILL);
    assert_all_end(&tree);
}

#[test]
fn under_nohup_hup_does_not_stop_the_gateway_but_still_reloads() {
    let nohup = r#"exec nohup "$@""#;
    let gateway = Setup::stateless("").launched_by(nohup).start();
    gateway.process.signal(Signal::HUP);
    (0..2).for_each(|id| assert_eq!(echoed(&gateway.post(echo(id, "alive")).reply()), "alive"));
    assert_lacks(&gateway.log(), "Shutting down");

    let setup = Setup::new("--config servers.json").without_command().file("servers.json", r#"{"servers": {}}"#);
    let gateway = setup.launched_by(nohup).start();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
}

#[test]
fn the_end_of_the_parents_thread_is_not_the_end_of_the_parent() {
    let gateway = std::thread::spawn(|| Setup::stateless("--exitWithParent").start()).join().unwrap();
    let_time_pass(100);
    assert_eq!(echoed(&gateway.post(echo(1, "alive")).reply()), "alive");
}

#[test]
fn a_call_in_flight_may_finish_while_new_connections_are_refused() {
    let mut gateway = Setup::stateless("--drainTimeout 1h").start();
    let call = gateway.post(held(1, "slow")).begin();
    gateway.journal.wait_for_call("slow");
    gateway.process.signal(Signal::TERM);
    wait_until("new work to be refused", || {
        let Ok(socket) = TcpStream::connect(gateway.address) else { return true };
        let response = Connection::new(socket).try_write(gateway.post(list_tools(1)).bytes());
        response.and_then(Connection::try_response).is_ok_and(|response| response.status == 503)
    });
    gateway.open_gate("slow");
    assert_eq!(content(&call.response().reply())["tag"], "slow");
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
}

#[test]
fn a_call_that_outlasts_the_drain_gets_an_error_on_every_front() {
    let mut gateway = Setup::new("--outputTransport all --drainTimeout 100").start();
    let mut clients = [Front::Streamable, Front::Sse, Front::WebSocket].map(|front| Client::open(&gateway, front));
    clients.iter_mut().for_each(|client| client.send(held("mine", "never")));
    gateway.journal.wait_for(3, "tools/call");
    gateway.process.signal(Signal::TERM);
    for mut client in clients {
        let reply = client.receive();
        assert_eq!(reply["id"], "mine");
        assert_error(&reply, -32603, "");
    }
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
}

#[test]
fn the_end_of_a_stdin_pipe_stops_the_gateway() {
    let (reader, writer) = io::pipe().unwrap();
    let mut gateway = Setup::stateful("").stdin(reader).start();
    let tree = grow_tree(&Session::open(&gateway));
    gateway.watch_descendants();
    drop(writer);
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
    assert_all_end(&tree);
}

#[test]
fn a_closed_stdin_is_not_a_request_to_stop() {
    let gateway = Setup::stateless("").launched_by(r#"exec "$@" <&-"#).start();
    assert_eq!(echoed(&gateway.post(echo(1, "alive")).reply()), "alive");
}

#[test]
fn the_gateway_exits_with_its_parent_only_when_asked_to() {
    for (flags, follows) in [("--exitWithParent", true), ("", false)] {
        let mut launcher = Setup::stateful(flags).launched_by(r#""$@" & wait"#).start();
        let session = Session::open(&launcher);
        let tree = launcher.watch_descendants();
        assert_eq!(tree.len(), 2, "the gateway and its child");
        launcher.stop(Signal::KILL);
        if follows {
            assert_all_end(&tree);
        } else {
            let_time_pass(200);
            assert_eq!(echoed(&session.call(echo(1, "alive"))), "alive");
        }
    }
}

#[test]
fn an_idle_gateway_has_one_thread_that_never_wakes() {
    let gateway = Setup::stateless("").start();
    assert_eq!(echoed(&gateway.post(echo(1, "once")).reply()), "once");
    gateway.assert_nothing_left();
    assert_eq!(gateway.process.status("Threads"), "1");
    wait_until("a stretch without work", || {
        let activity = || (gateway.process.status("voluntary_ctxt_switches"), gateway.process.cpu_milliseconds());
        let before = activity();
        let_time_pass(300);
        activity() == before
    });
}
