//! The stdio front on every kind of descriptor, and its end.

use super::host::Host;
use super::mock::*;
use crate::support::*;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

#[test]
fn one_socket_may_be_both_stdin_and_stdout() {
    let mock = Mock::start(Speaks::Legacy);
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut host = Host::new(ours.try_clone().unwrap(), ours.try_clone().unwrap());
    let stdin = OwnedFd::from(theirs.try_clone().unwrap());
    let mut gateway = Host::spawn(mock.bridge("--logLevel debug"), stdin, OwnedFd::from(theirs));
    host.shake_hands();
    host.send(echo(1, "last"));
    ours.shutdown(Shutdown::Write).unwrap();
    assert_eq!(echoed(&host.receive()), "last");
    assert!(gateway.wait_for_exit().success());
    host.assert_output_ends();
}

#[test]
fn files_may_be_stdin_and_stdout() {
    let (mock, text) = (Mock::start(Speaks::Legacy), "x".repeat(200 * KIB));
    let script = format!("{}\r\n\r\n{}\n{}", initialize(LATEST, json!({})), initialized(), echo(1, &text));
    let setup = mock.bridge("--logLevel debug").file("script", &script);
    let mut gateway = setup.launched_by(r#"exec "$@" <script"#).spawn();
    assert!(gateway.wait_for_exit().success());
    let replies: Vec<Value> = gateway.stdout().lines().map(parse).collect();
    assert_eq!((replies.len(), &replies[0]["id"]), (2, &json!("hello")));
    assert!(echoed(&replies[1]) == text);
}

#[test]
fn a_terminal_may_be_stdin_and_stdout() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    const END_OF_INPUT: &[u8] = b"\x04";
    let (mock, flags) = (Mock::start(Speaks::Legacy), OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let mut gateway = Host::spawn(mock.bridge(""), terminal(), terminal());
    let mut host = Host::new(keyboard.try_clone().unwrap(), keyboard.try_clone().unwrap());
    host.send(echo(1, "typed"));
    assert_eq!(host.receive(), echo(1, "typed"), "a terminal shows what is typed");
    assert_eq!(echoed(&host.receive()), "typed");
    keyboard.write_all(END_OF_INPUT).unwrap();
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn an_empty_stdin_contacts_nobody() {
    let mock = Mock::start(Speaks::Legacy);
    let mut gateway = mock.bridge("").spawn();
    assert!(gateway.wait_for_exit().success());
    assert_eq!((&*gateway.stdout(), mock.connections()), ("", 0));
}

#[test]
fn a_bad_line_is_answered_and_the_next_is_served() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge("--maxMessage 64KiB"));
    host.send("{oops");
    assert_error(&host.receive(), -32700, "");
    host.send(echo(1, &"x".repeat(200 * KIB)));
    assert_contains(&host.receive()["error"].to_string(), "--maxMessage");
    host.assert_served();
}

#[test]
fn at_the_end_of_stdin_replies_are_delivered_and_then_the_session_is_deleted() {
    let mock = Mock::start(Speaks::Legacy);
    mock.claim(|request| is_manual(request) || request.is("GET"));
    let (mut gateway, mut host) = Host::open(mock.bridge("--drainTimeout 1h"));
    let _standing = mock.next_claimed().open_stream();
    (0..3).for_each(|id| host.send(manual(id, "pending")));
    host.close_input();
    for _ in 0..3 {
        let exchange = mock.next_claimed();
        assert_eq!(mock.received("DELETE").len(), 0);
        exchange.serve();
        assert_eq!(echoed(&host.receive()), "pending");
    }
    assert!(gateway.wait_for_exit().success());
    assert_eq!(mock.received("DELETE")[0].header("Mcp-Session-Id"), Some("session-1"));
    host.assert_output_ends();
}

#[test]
fn a_remote_that_answers_nothing_cannot_keep_the_bridge_up() {
    let mock = Mock::start(Speaks::Legacy);
    let (mut gateway, mut host) = Host::open(mock.bridge("--drainTimeout 200ms"));
    host.assert_served();
    mock.claim(|_| true);
    host.send(echo(1, ""));
    host.close_input();
    assert_error(&host.receive(), -32603, "");
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn a_signal_deletes_the_session() {
    let mock = Mock::start(Speaks::Legacy);
    let (mut gateway, mut host) = Host::open(mock.bridge(""));
    host.assert_served();
    assert!(gateway.stop(Signal::TERM).success());
    assert_eq!(mock.received("DELETE").len(), 1);
}

#[test]
fn a_closed_stdout_ends_the_bridge() {
    let mock = Mock::start(Speaks::Legacy);
    let ((stdin, mut input), (_, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    writeln!(input, "{}", initialize(LATEST, json!({}))).unwrap();
    assert!(Host::spawn(mock.bridge(""), stdin, stdout).wait_for_exit().code().is_some(), "ended by a signal");
}

#[test]
fn a_local_servers_chatter_stays_off_stdout_and_it_ends_with_stdin() {
    let setup = Setup::new("--outputTransport stdio").on("start", json!([{"write": "banner\n"}, {"stderr": "up\n"}]));
    let (mut gateway, mut host) = Host::open(setup);
    let server = Process::reported(&content(&host.call(describe()))["pid"]);
    host.close_input();
    assert!(gateway.wait_for_exit().success());
    host.assert_output_ends();
    assert!(!server.is_running());
    assert_contains(&gateway.stderr(), "banner");
}
