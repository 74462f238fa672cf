//! The HTTP+SSE transport of 2024-11-05, which is the default.

use crate::support::client::open_sse;
use crate::support::*;

#[test]
fn the_stream_opens_with_an_endpoint_whatever_the_accept() {
    let gateway = Setup::new("").start();
    for request in [gateway.get("/sse"), gateway.get("/sse").header("Accept", "application/json")] {
        let mut stream = request.send().expect_status(200);
        assert!(stream.has_type("text/event-stream"));
        assert_eq!(stream.header("Cache-Control"), Some("no-cache, no-transform"));
        assert_eq!(stream.header("X-Accel-Buffering"), Some("no"));
        let event = stream.data_event();
        assert_eq!(event.name.as_deref(), Some("endpoint"));
        let id = event.data.as_deref().unwrap().strip_prefix("/message?sessionId=").unwrap();
        assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12], "{id} is not a UUID");
    }
}

#[test]
fn a_post_is_accepted_and_answered_on_the_stream_without_an_event_id() {
    let gateway = Setup::new("").start();
    let (mut stream, endpoint) = open_sse(&gateway, "/sse");
    for target in [endpoint.clone(), endpoint.replace("/message?", "/message/?"), endpoint.replace('?', "?a=b&")] {
        let response = gateway.request("POST", &target).json(echo(1, &target)).send();
        assert_eq!(response.expect_status(202).text(), "Accepted");
        let event = stream.data_event();
        assert_eq!((event.name.as_deref(), event.id), (Some("message"), None));
        assert_eq!(echoed(&parse(&event.data.unwrap())), target);
    }
}

#[test]
fn the_endpoint_takes_its_prefix_from_the_base_url() {
    for (flags, prefix) in [
        ("--baseUrl https://h:444/pre", "/pre/message?"),
        ("--base-url https://h:444/pre/", "/pre/message?"),
        ("--baseUrl https://h/", "/message?"),
        ("--baseUrl https://h:444/pre/ --absoluteEndpoint", "https://h:444/pre/message?"),
    ] {
        let gateway = Setup::new(flags).start();
        let (_stream, endpoint) = open_sse(&gateway, "/sse");
        let query = endpoint.strip_prefix(prefix).unwrap_or_else(|| panic!("{flags} gave {endpoint}"));
        assert_eq!(gateway.request("POST", &format!("/message?{query}")).json(initialized()).status(), 202);
        assert_eq!(gateway.get("/pre/sse").status(), 404);
    }
}

#[test]
fn a_post_needs_a_live_session() {
    let gateway = Setup::new("").start();
    let (stream, endpoint) = open_sse(&gateway, "/sse");
    for request in [gateway.request("POST", "/message").json(list_tools(1)), gateway.request("POST", "/message")] {
        assert_contains(&request.send().expect_status(400).text(), "Missing sessionId parameter");
    }
    drop(stream);
    gateway.wait_for_metric("sessions", 0);
    for target in [endpoint.as_str(), "/message?sessionId=made-up"] {
        let response = gateway.request("POST", target).json(list_tools(1)).send();
        assert_contains(&response.expect_status(503).text(), "No active SSE connection for session");
    }
}

#[test]
fn a_bad_post_is_refused_and_the_session_lives_on() {
    let gateway = Setup::new("--maxMessage 64KiB").start();
    let (mut stream, endpoint) = open_sse(&gateway, "/sse");
    let post = || gateway.request("POST", &endpoint);
    assert_eq!(post().json("{").status(), 400);
    assert_eq!(post().json("[]").status(), 400);
    assert_eq!(post().json(list_tools(1)).header("Content-Type", "text/plain").status(), 400);
    assert_eq!(post().json(echo(1, &"x".repeat(64 * KIB))).status(), 413);
    assert_eq!(post().json(echo(2, "alive")).status(), 202);
    assert_eq!(echoed(&stream.message()), "alive");
}

#[test]
fn a_quiet_stream_carries_comments_and_does_not_expire() {
    let gateway = Setup::new("--stateful --keepAlive 50 --sessionTimeout 100").start();
    let (mut stream, endpoint) = open_sse(&gateway, "/sse");
    for _ in 0..6 {
        let event = stream.event();
        assert!(event.comment.is_some() && event.data.is_none() && event.name.is_none(), "{event:?}");
    }
    assert_eq!(gateway.request("POST", &endpoint).json(initialize(LATEST, json!({}))).status(), 202);
    assert_eq!(stream.message()["result"]["protocolVersion"], LATEST);
}

#[test]
fn the_child_lives_on_for_the_next_client() {
    let gateway = Setup::new("").start();
    gateway.wait_for_children(1);
    let pid = || content(&Client::open(&gateway, Front::Sse).call(describe()))["pid"].clone();
    let first = pid();
    gateway.assert_no_client_left();
    assert_eq!(pid(), first);
}

#[test]
fn messages_right_behind_initialize_wait_for_the_handshake() {
    for front in [Front::Sse, Front::WebSocket] {
        let gateway = Setup::new("--outputTransport all").on("initialize", json!([{"sleep": 50}])).start();
        let mut client = Client::connect(&gateway, front);
        [initialize(LATEST, json!({})), initialized(), echo(1, "eager")].into_iter().for_each(|it| client.send(it));
        assert_eq!(client.receive()["id"], "hello");
        assert_eq!(echoed(&client.receive()), "eager");
        let methods: Vec<_> = gateway.journal.messages().into_iter().map(|mut it| it["method"].take()).collect();
        assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"]);
    }
}

#[test]
fn a_session_id_of_one_transport_is_unknown_to_the_other() {
    let gateway = Setup::new("--outputTransport all --stateful").start();
    let ((_stream, endpoint), session) = (open_sse(&gateway, "/sse"), Session::open(&gateway));
    let sse_id = endpoint.split_once('=').unwrap().1;
    assert_eq!(session.request("DELETE").header("Mcp-Session-Id", sse_id).status(), 404);
    assert_eq!(
        gateway.request("POST", &format!("/message?sessionId={}", session.id)).json(list_tools(1)).status(),
        503
    );
}
