//! A pipe or device in place of a file is read once, at start, and never makes the loop wait.

use super::servers::*;
use crate::remotes::mock::{Mock, Speaks};
use crate::support::*;
use std::fs;
use std::process::Command;

/// Turns each of these files into a named pipe that gives its text once.
fn through_pipes(setup: Setup, names: &str) -> Setup {
    let each = "mv $name $name.text; mkfifo $name; (cat $name.text >$name &)";
    setup.launched_by(&format!(r#"for name in {names}; do {each}; done; exec "$@""#))
}

#[test]
fn a_reload_uses_what_each_pipe_gave_at_start() {
    let mut entry = entry_with("envFile", "vars");
    entry["env"] = json!({"SECOND": "${file:key}"});
    let setup = serving(json!({"a": entry, "b": entry})).flags("--authTokenFile tokens");
    let setup = setup.file("tokens", "open-sesame").file("vars", "FIRST=one").file("key", "two");
    let gateway = through_pipes(setup, &format!("{FILE} tokens vars key")).start();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
    let post = post_to(&gateway, "b", describe());
    assert_eq!(post.clone().status(), 401);
    let found = description(&post.header("X-API-Key", "open-sesame"), &["FIRST", "SECOND"]);
    assert_eq!(found["variables"], json!({"FIRST": "one", "SECOND": "two"}));
}

#[test]
fn a_header_file_may_be_a_pipe() {
    let remote = Mock::start(Speaks::Legacy);
    let setup = listening().flags("--outputTransport streamableHttp --headerFile headers --streamableHttp");
    let gateway = through_pipes(setup.flags(&remote.url()).file("headers", "X-Key: piped"), "headers").start();
    assert_eq!(echoed(&gateway.post(echo(1, "through")).reply()), "through");
    assert!(remote.requests().iter().all(|request| request.header("X-Key") == Some("piped")));
}

#[test]
fn the_end_of_a_stdin_that_gave_the_token_is_no_request_to_stop() {
    let gateway = Setup::stateless("--authTokenFile /dev/stdin").launched_by(r#"echo word | "$@""#).start();
    for id in 0..2 {
        assert_eq!(echoed(&gateway.post(echo(id, "alive")).header("X-API-Key", "word").reply()), "alive");
    }
}

#[test]
fn a_pipe_that_takes_a_files_place_is_refused() {
    let gateway = serving(json!({"a": fixture_entry()})).start();
    fs::remove_file(gateway.path(FILE)).unwrap();
    assert!(Command::new("mkfifo").arg(gateway.path(FILE)).status().unwrap().success());
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("not a regular file");
    assert_eq!(echoed(&post_to(&gateway, "a", echo(1, "still")).reply()), "still");
}

#[test]
fn a_file_without_an_end_is_refused() {
    assert_contains(&complaint(listening().flags("--config /dev/zero")), "larger than 64 MiB");
}
