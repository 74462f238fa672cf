//! What real clients, and the proxies before them, need of a response, and get wrong in a request.

use crate::support::*;

#[test]
fn overload_is_an_error_of_one_call_for_a_client_that_has_a_session_id() {
    let gateway = Setup::stateless("--maxChildren 1 --queueTimeout 1s").start();
    let session = Session::open(&gateway);
    let _holder = gateway.post(held(0, "holder")).begin();
    gateway.journal.wait_for_call("holder");
    let (with_id, without) = (session.post(list_tools(1)).begin(), gateway.post(list_tools(1)).begin());
    assert_error(&with_id.response().expect_status(200).reply(), -32603, "--maxChildren");
    without.response().assert_refused(503, -32603, "--maxChildren");
}

#[test]
fn a_lost_session_is_not_reported_as_the_reply_to_a_call() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    session.delete();
    assert_eq!(session.post(list_tools(7)).send().assert_refused(404, -32001, "").get("id"), None);
}

#[test]
fn no_unicode_line_separator_is_written_raw_where_lines_frame_messages() {
    let text = "a\u{85}b\u{2028}c\u{a0}";
    let event = Setup::stateless("").start().post(echo(1, text)).send().message_text();
    assert_contains(&event, "a\\u0085b\\u2028c\u{a0}");

    let (input, mut requests) = std::io::pipe().unwrap();
    let gateway = Setup::bare().command("{fixture}").flags("--outputTransport stdio").stdin(input).spawn();
    std::io::Write::write_all(&mut requests, format!("{}\n", echo(1, text)).as_bytes()).unwrap();
    gateway.wait_for_log("a\\u0085b\\u2028c\u{a0}");
}

#[test]
fn a_loopback_page_may_read_its_responses_without_the_cors_flag() {
    let (gateway, origin) = (Setup::stateful("").start(), "http://localhost:6274");
    let preflight = gateway.request("OPTIONS", "/mcp").header("Access-Control-Request-Headers", "content-type");
    let response = preflight.clone().header("Origin", origin).send().expect_status(204);
    assert_eq!(response.header("Access-Control-Allow-Origin"), Some(origin));
    assert_eq!(response.header("Access-Control-Allow-Headers"), Some("content-type"));
    assert_eq!(preflight.header("Origin", "https://app.example").send().header("Access-Control-Allow-Origin"), None);

    let response = gateway.post(initialize(LATEST, json!({}))).header("Origin", origin).send();
    assert_eq!(response.header("Access-Control-Allow-Origin"), Some(origin));
    assert_contains(response.header("Access-Control-Expose-Headers").unwrap(), "Mcp-Session-Id");
}

#[test]
fn a_refusal_has_the_headers_that_its_status_calls_for() {
    let gateway = Setup::new("--outputTransport all --authToken sesame").start();
    let challenge = |request: Request| request.send().expect_status(401).header("WWW-Authenticate").unwrap().to_owned();
    assert_lacks(&challenge(gateway.post(list_tools(1))), "error=");
    assert_contains(
        &challenge(gateway.post(list_tools(1)).header("Authorization", "Bearer x")),
        r#"error="invalid_token""#,
    );

    let upgrade = crate::websocket_front::upgrade(&gateway, "/message").header("X-API-Key", "sesame");
    assert_eq!(
        upgrade.header("Sec-WebSocket-Version", 8).send().expect_status(426).header("Upgrade"),
        Some("websocket")
    );
}

#[test]
fn null_members_that_a_strict_server_would_drop_a_message_for_are_removed() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    session.tell(json!({"jsonrpc": "2.0", "id": null, "method": "notifications/roots/list_changed", "params": null}));
    assert!(session.call(request(1, "tools/list", Value::Null))["result"]["tools"].is_array());
    assert_eq!(gateway.journal.received("notifications/roots/list_changed").len(), 1);
    assert_lacks(&gateway.journal.text(), "null");
}
