//! SIGHUP reads the servers file again.

use super::servers::*;
use crate::support::*;
use std::fs;
use tungstenite::client::IntoClientRequest;

fn rewrite(gateway: &Gateway, text: &str) {
    fs::write(gateway.path(FILE), text).unwrap();
    gateway.process.signal(Signal::HUP);
}

#[track_caller]
fn reload(gateway: &Gateway, text: &str) {
    let reloads = || gateway.log().matches("Reloaded").count();
    let before = reloads();
    rewrite(gateway, text);
    wait_until_equal("reloads", before + 1, reloads);
}

#[test]
fn unchanged_servers_keep_their_sessions_and_the_others_follow_the_file() {
    let servers = json!({"same": fixture_entry(), "changed": fixture_entry(), "removed": fixture_entry()});
    let gateway = serving(servers).flags("--stateful").start();
    let [same, changed, removed] = ["same", "changed", "removed"].map(|name| open_session(post_to(&gateway, name, "")));
    let pid = description(&same, &[])["pid"].take();
    let running = same.clone().json(held(1, "running")).begin();
    gateway.journal.wait_for_call("running");

    let servers =
        json!({"added": fixture_entry(), "same": fixture_entry(), "changed": entry_with("args", json!(["new"]))});
    reload(&gateway, &format!("// Saved again\r\n{:#}", json!({"mcpServers": servers})));
    gateway.open_gate("running");
    assert_eq!(content(&running.response().reply())["pid"], pid);
    assert_eq!(description(&same, &[])["pid"], pid);
    assert_eq!([changed, removed].map(|session| session.json(describe()).status()), [404, 404]);
    gateway.wait_for_children(1);
    for (name, argv) in [("changed", json!(["new"])), ("added", json!([]))] {
        assert_eq!(description(&open_session(post_to(&gateway, name, "")), &[])["argv"], argv);
    }
}

#[test]
fn a_bad_file_leaves_the_old_one_in_force_until_it_is_mended() {
    let gateway = serving(json!({"a": fixture_entry()})).flags("--stateful").start();
    let session = open_session(post_to(&gateway, "a", ""));
    for (text, cause) in [("{\n\"mcpServers\": ]".into(), "line 2"), (file_text(json!({"b": {}})), "server \"b\"")] {
        rewrite(&gateway, &text);
        gateway.wait_for_log(cause);
        assert_eq!(echoed(&session.clone().json(echo(1, "still")).reply()), "still");
    }
    reload(&gateway, &file_text(json!({"b": fixture_entry()})));
    assert_eq!(description(&open_session(post_to(&gateway, "b", "")), &[])["argv"], json!([]));
}

#[test]
fn a_call_to_a_removed_server_gets_a_reply_and_nothing_is_left() {
    let gateway = serving(json!({"a": entry_with("spares", 1), "b": entry_with("shared", true)})).start();
    let calls =
        ["a", "b"].map(|name| (post_to(&gateway, name, held(1, name)).begin(), gateway.journal.wait_for_call(name)));
    reload(&gateway, &file_text(json!({})));
    for (name, (call, _)) in ["a", "b"].into_iter().zip(calls) {
        gateway.open_gate(name);
        assert_eq!(call.response().message()["id"], 1);
    }
    gateway.assert_nothing_left();
}

#[test]
fn a_new_tool_filter_and_a_changed_env_file_take_effect() {
    let mut entry = entry_with("envFile", "vars");
    let gateway = serving(json!({"a": entry})).flags("--shared").file("vars", "KEY=old").start();
    let post = post_to(&gateway, "a", run(1, "", json!([])));
    assert_eq!(description(&post, &["KEY"])["variables"]["KEY"], "old");
    fs::write(gateway.path("vars"), "KEY=new").unwrap();
    reload(&gateway, &file_text(json!({"a": entry})));
    assert_eq!(description(&post, &["KEY"])["variables"]["KEY"], "new");
    entry["denyTools"] = json!(["run"]);
    reload(&gateway, &file_text(json!({"a": entry})));
    assert_error(&post.reply(), -32602, "not available");
}

#[test]
fn the_token_file_is_read_again_too() {
    let gateway = serving(json!({"a": fixture_entry()})).flags("--authTokenFile tokens").file("tokens", "old").start();
    fs::write(gateway.path("tokens"), "new").unwrap();
    reload(&gateway, &file_text(json!({"a": fixture_entry()})));
    let status = |token: &str| post_to(&gateway, "a", echo(1, "")).header("X-API-Key", token).status();
    assert_eq!((status("old"), status("new")), (401, 200));
}

#[test]
fn without_a_file_the_signal_stops_the_gateway() {
    assert!(Setup::stateless("").start().stop(Signal::HUP).success());
}

#[test]
fn a_revoked_token_loses_what_it_had_open_and_the_others_keep_theirs() {
    let setup = serving(json!({"a": fixture_entry()})).flags("--stateful --authTokenFile tokens");
    let gateway = setup.file("tokens", "revoked\nkept\n").start();
    let [mut revoked_socket, mut kept_socket] = ["revoked", "kept"].map(|token| {
        let mut upgrade = format!("ws://{}/a/message", gateway.address).into_client_request().unwrap();
        upgrade.headers_mut().insert("X-API-Key", token.parse().unwrap());
        tungstenite::client(upgrade, gateway.connect().socket().try_clone().unwrap()).unwrap().0
    });
    let [revoked, kept] =
        ["revoked", "kept"].map(|token| open_session(post_to(&gateway, "a", "").header("X-API-Key", token)));
    let mut stream = gateway.get("/a/sse").header("X-API-Key", "revoked").send().expect_status(200);
    stream.data_event();
    let running = revoked.json(held(1, "never")).begin();
    gateway.journal.wait_for_call("never");

    fs::write(gateway.path("tokens"), "kept\n").unwrap();
    reload(&gateway, &file_text(json!({"a": fixture_entry()})));
    revoked_socket.send(echo(1, "too late").to_string().into()).ok();
    let last = revoked_socket.read();
    assert!(last.as_ref().map_or(true, tungstenite::Message::is_close), "{last:?}");
    assert_error(&running.response().message(), -32603, "token");
    assert!(stream.messages().is_empty());
    kept_socket.send(echo(1, "kept").to_string().into()).unwrap();
    assert_eq!(echoed(&parse(kept_socket.read().unwrap().to_text().unwrap())), "kept");
    assert_eq!(echoed(&kept.json(echo(1, "kept")).reply()), "kept");
    assert_lacks(&gateway.journal.text(), "too late");
}
