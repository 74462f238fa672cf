//! List changes and resource updates, between clients and servers of either era.

use super::modern::*;
use crate::support::*;

const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";

/// Returns the stream and the filter that was acknowledged.
#[track_caller]
fn subscribe(gateway: &Gateway, id: &str, filter: Value) -> (Response, Value) {
    let mut stream = post(gateway, &listen(id, filter)).send().expect_status(200);
    let mut first = stream.message();
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged", "in {first}");
    assert_eq!(first["params"]["_meta"][SUBSCRIPTION], id);
    (stream, first["params"]["notifications"].take())
}

fn emitting(method: &str, params: Value) -> Value {
    run("emit", "", json!([{"notify": {"method": method, "params": params}}]))
}

fn announcing(method: &str, params: Value) -> Value {
    call("announce", "announce", notification(method, params))
}

#[track_caller]
fn assert_next(stream: &mut Response, method: &str, subscription: &str) -> Value {
    let mut message = stream.message();
    assert_eq!(message["method"], method, "in {message}");
    assert_eq!(message["params"]["_meta"][SUBSCRIPTION], subscription);
    message["params"].take()
}

#[test]
fn a_list_change_from_any_child_reaches_the_listeners_that_asked() {
    for flags in ["", "--shared", "--stateful"] {
        let gateway = Setup::stateless(flags).start();
        let (mut tools, granted) =
            subscribe(&gateway, "t", json!({"toolsListChanged": true, "promptsListChanged": true}));
        assert_eq!(granted, json!({"toolsListChanged": true}));
        let (mut resources, _) = subscribe(&gateway, "r", json!({"resourcesListChanged": true}));
        for (method, params) in [
            ("notifications/message", json!({"level": "error", "data": "private"})),
            (TOOLS_CHANGED, json!({})),
            (RESOURCES_CHANGED, json!({})),
        ] {
            post(&gateway, &modern(emitting(method, params))).reply();
        }
        assert_next(&mut tools, TOOLS_CHANGED, "t");
        assert_next(&mut resources, RESOURCES_CHANGED, "r");
        drop((tools, resources));
        gateway.assert_no_client_left();
    }
}

#[test]
fn a_list_change_at_a_childs_start_is_dropped() {
    let at_start = json!([{"notify": {"method": TOOLS_CHANGED}}]);
    let gateway = Setup::stateless("").on("initialize", at_start.clone()).on("tools/list", at_start).start();
    let (mut stream, _) = subscribe(&gateway, "s", json!({"toolsListChanged": true, "resourcesListChanged": true}));
    post(&gateway, &modern(list_tools(1))).reply();
    post(&gateway, &modern(emitting(RESOURCES_CHANGED, json!({})))).reply();
    assert_next(&mut stream, RESOURCES_CHANGED, "s");
}

#[test]
fn a_legacy_server_is_subscribed_from_the_first_listener_to_the_last() {
    let gateway = Setup::stateless("--shared").start();
    let (mut first, _) = subscribe(&gateway, "first", json!({"resourceSubscriptions": ["note://a"]}));
    let (mut second, _) = subscribe(&gateway, "second", json!({"resourceSubscriptions": ["note://a", "note://b"]}));
    for uri in ["note://b", "note://a"] {
        post(&gateway, &modern(emitting(RESOURCE_UPDATED, json!({"uri": uri})))).reply();
        assert_eq!(assert_next(&mut second, RESOURCE_UPDATED, "second")["uri"], uri);
    }
    assert_eq!(assert_next(&mut first, RESOURCE_UPDATED, "first")["uri"], "note://a");
    assert_eq!(gateway.journal.received("resources/subscribe").len(), 2);
    drop(second);
    assert_eq!(gateway.journal.wait_for(1, "resources/unsubscribe")[0]["params"]["uri"], "note://b");
    drop(first);
    assert_eq!(gateway.journal.wait_for(2, "resources/unsubscribe")[1]["params"]["uri"], "note://a");
}

#[test]
fn a_subscription_outlives_the_request_timeout_and_ends_with_a_result_at_shutdown() {
    for command in ["{fixture}", MODERN_FIXTURE] {
        let mut gateway = Setup::stateless("--requestTimeout 1500ms --drainTimeout 1h").command(command).start();
        let (stream, _) = subscribe(&gateway, "s", json!({"toolsListChanged": true}));
        let_time_pass(1700);
        assert!(gateway.stop(Signal::TERM).success());
        let end = stream.reply();
        assert_eq!((&end["id"], &end["result"]["resultType"]), (&json!("s"), &json!("complete")), "in {end}");
        assert_eq!(end["result"]["_meta"][SUBSCRIPTION], "s");
    }
}

#[test]
fn closing_a_subscription_frees_its_child() {
    for command in ["{fixture}", MODERN_FIXTURE] {
        let gateway = Setup::stateless("").command(command).start();
        drop(subscribe(&gateway, "s", json!({"toolsListChanged": true, "resourceSubscriptions": ["note://a"]})));
        gateway.assert_nothing_left();
    }
}

#[test]
fn listeners_with_one_id_on_a_shared_modern_child_stay_apart() {
    let gateway = Setup::stateless("--shared").command(MODERN_FIXTURE).start();
    let uris = ["note://a", "note://b"];
    let mut streams = uris.map(|uri| subscribe(&gateway, "same", json!({"resourceSubscriptions": [uri]})).0);
    for (uri, stream) in uris.iter().zip(&mut streams) {
        post(&gateway, &modern(announcing(RESOURCE_UPDATED, json!({"uri": uri})))).reply();
        assert_eq!(assert_next(stream, RESOURCE_UPDATED, "same")["uri"], *uri);
    }
    post(&gateway, &modern(call(1, "end-subscriptions", json!({})))).reply();
    for stream in streams {
        assert_eq!(stream.reply()["result"]["_meta"][SUBSCRIPTION], "same");
    }
}

#[test]
fn a_legacy_session_hears_a_modern_servers_list_changes_untagged() {
    for flags in ["", "--shared"] {
        let gateway = Setup::stateful(flags).command(MODERN_FIXTURE).start();
        let session = Session::open(&gateway);
        let mut stream = session.listen();
        let filter = &gateway.journal.wait_for(1, "subscriptions/listen")[0]["params"]["notifications"];
        assert_eq!(*filter, json!({"toolsListChanged": true, "resourcesListChanged": true}));
        session.call(announcing(TOOLS_CHANGED, json!({})));
        assert_eq!(stream.message(), notification(TOOLS_CHANGED, json!({})));
    }
}

#[test]
fn a_legacy_subscription_becomes_a_listen_that_unsubscribing_cancels() {
    let gateway = Setup::stateful("").command(MODERN_FIXTURE).start();
    let (session, note) = (Session::open(&gateway), json!({"uri": "note://a"}));
    let mut stream = session.listen();
    assert_eq!(session.call(request(1, "resources/subscribe", note.clone()))["result"], json!({}));
    session.call(announcing(RESOURCE_UPDATED, note.clone()));
    assert_eq!(stream.message(), notification(RESOURCE_UPDATED, note.clone()));

    assert_eq!(session.call(request(2, "resources/unsubscribe", note.clone()))["result"], json!({}));
    let listens = gateway.journal.received("subscriptions/listen");
    let listen = listens.iter().find(|listen| listen.to_string().contains("note://a")).unwrap();
    assert_eq!(gateway.journal.wait_for(1, "notifications/cancelled")[0]["params"]["requestId"], listen["id"]);
    session.call(announcing(RESOURCE_UPDATED, note));
    session.call(announcing(TOOLS_CHANGED, json!({})));
    assert_eq!(stream.message()["method"], TOOLS_CHANGED);
}

#[test]
fn the_gateway_listens_again_when_the_server_ends_a_subscription_or_restarts() {
    let gateway = Setup::stateful("--shared").command(MODERN_FIXTURE).start();
    let (session, note) = (Session::open(&gateway), json!({"uri": "note://a"}));
    let mut stream = session.listen();
    session.call(request(1, "resources/subscribe", note.clone()));
    let ending = |by_cancel: bool| call(2, "end-subscriptions", json!({"byCancel": by_cancel}));
    for (round, disruption) in (2..).zip([ending(false), ending(true), run(2, "", json!([{"exit": 1}]))]) {
        session.call(disruption);
        gateway.journal.wait_for(2 * round, "subscriptions/listen");
        session.call(announcing(RESOURCE_UPDATED, note.clone()));
        // A gap in a subscription may be reported as a change of every list.
        let mut messages = std::iter::repeat_with(|| stream.message());
        let update = messages.find(|message| !message["method"].as_str().unwrap().ends_with("list_changed"));
        assert_eq!(update.unwrap(), notification(RESOURCE_UPDATED, note.clone()));
    }
}
