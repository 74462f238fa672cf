//! A bridge logs in when a server asks for that, with one tab.

use super::site::query;
use super::user::*;
use crate::remotes::host::{Host, assert_failed};
use crate::support::*;

#[test]
fn the_first_start_logs_in_and_the_next_is_silent_and_no_log_has_a_secret() {
    let user = User::new();
    let (mut gateway, mut host) = user.open_with_login(user.setup("--logLevel debug"));
    host.assert_served();
    assert_eq!(gateway.process.listening_port(), None);
    gateway.stop(Signal::TERM);
    assert_contains(&gateway.log(), &user.tab(1));
    assert_lacks(&gateway.log(), "secret-");

    user.site.state().visits.clear();
    Host::open(user.setup("")).1.assert_served();
    let visits = user.site.state().visits.clone();
    assert!(visits.iter().all(|visit| visit.path == "/mcp" && visit.authorization.is_some()), "{visits:?}");
}

#[test]
fn a_stray_request_does_not_end_the_login_and_a_refusal_does() {
    let user = User::new();
    let (_gateway, mut host) = Host::start(user.setup(""));
    host.send(hello());
    let asked = query(&user.tab(1));
    let back = &asked["redirect_uri"];
    let address = back.trim_start_matches("http://").trim_end_matches("/callback").parse().unwrap();
    let _silent: Vec<Connection> = (0..20).map(|_| Connection::open(address)).collect();
    for stray in ["", "?code=x", "?code=x&state=wrong", "?error=access_denied&state="] {
        assert_eq!(visit(&format!("{back}{stray}")), 404);
    }
    assert_eq!(visit(&format!("{back}?error=access_denied&state={}", asked["state"])), 400);
    assert_failed(&host.receive(), "access_denied");
    assert!(user.site.visits("/token").is_empty());
}

#[test]
fn a_bridge_that_is_started_again_finishes_the_login_in_the_old_tab() {
    let user = User::new();
    let (mut first, mut host) = Host::start(user.setup(""));
    host.send(hello());
    user.tab(1);
    first.stop(Signal::KILL);
    let (second, mut host) = Host::start(user.setup(""));
    host.send(hello());
    second.wait_for_log("To log in");
    user.consent(1);
    expect_welcome(&mut host);
    assert_eq!((user.tabs().len(), user.site.visits("/register").len()), (1, 1));
}

#[test]
fn five_processes_share_one_tab() {
    let user = User::new();
    let mut bridges: Vec<_> = (0..5).map(|_| Host::start(user.setup(""))).collect();
    bridges.iter_mut().for_each(|(_, host)| host.send(hello()));
    bridges.iter().for_each(|(gateway, _)| gateway.wait_for_log("/authorize?"));
    user.consent(1);
    bridges.iter_mut().for_each(|(_, host)| expect_welcome(host));
    assert_eq!((user.tabs().len(), user.site.visits("/token").len()), (1, 1));
}

#[test]
fn a_call_that_needs_more_scope_asks_for_the_union() {
    let user = User::logged_in();
    user.site.state().call_scope = Some("write");
    let (_gateway, mut host) = Host::open(user.setup(""));
    host.send(echo(1, "more"));
    assert_eq!(query(&user.tab(2))["scope"], "read write");
    user.consent(2);
    assert_eq!(echoed(&host.receive()), "more");
}

#[test]
fn a_server_that_takes_no_token_gets_one_login_and_not_a_loop() {
    let user = User::new();
    user.site.state().refuses_every_token = true;
    let (_gateway, mut host) = Host::start(user.setup(""));
    host.send(hello());
    user.consent(1);
    assert_failed(&host.receive(), "was not accepted");
    assert_eq!(user.tabs().len(), 1);
}

#[test]
fn a_static_credential_starts_no_flow() {
    let user = User::new();
    for flags in ["--oauth2Bearer wrong", "--header 'authorization: Bearer wrong'"] {
        assert_failed(&Host::start(user.setup(flags)).1.call(hello()), "HTTP 401");
    }
    assert!(user.site.state().visits.iter().all(|visit| visit.path == "/mcp"));
}

#[test]
fn the_browser_outlives_the_bridge() {
    let user = User::new();
    let browser = "sh -c 'echo $$ > browser; exec sleep 20'";
    let (mut gateway, mut host) = Host::start(user.setup("").variable("BROWSER", browser));
    host.send(hello());
    let pid = wait_for("the browser", || std::fs::read_to_string(gateway.path("browser")).ok()?.trim().parse().ok());
    let browser = Process::find(pid).unwrap();
    gateway.stop(Signal::TERM);
    let_time_pass(100);
    assert!(browser.is_running());
    browser.signal(Signal::KILL);
}
