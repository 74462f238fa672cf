//! What real servers, and the proxies in front of them, do beside the specification.

use super::host::{Host, assert_failed};
use super::mock::*;
use crate::support::*;

fn gzip(text: &str) -> Vec<u8> {
    let deflated = miniz_oxide::deflate::compress_to_vec(text.as_bytes(), 1);
    [&b"\x1F\x8B\x08\0\0\0\0\0\0\x03"[..], &deflated, &[0; 8]].concat()
}

fn respond_gzipped(exchange: &Exchange, kind: &str, body: &[u8]) {
    let length = body.len();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Encoding: gzip\r\nContent-Length: {length}");
    exchange.write([head.as_bytes(), b"\r\n\r\n", body].concat());
}

fn error_for(exchange: &Exchange, code: i32, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": exchange.request.body["id"], "error": {"code": code, "message": message}})
        .to_string()
}

#[test]
fn compression_is_declined_and_undone_within_the_limits() {
    let (mock, text) = (Mock::start(Speaks::Legacy), "x".repeat(300 * KIB));
    let (_gateway, mut host) = Host::open(mock.bridge("--maxMemory 4MiB --maxMessage 1MiB"));
    for kind in ["application/json", "text/event-stream"] {
        host.send(manual(1, &text));
        let exchange = mock.next_claimed();
        assert_eq!(exchange.request.header("Accept-Encoding"), Some("identity"));
        let reply = exchange.echo_reply();
        let body = if kind == "application/json" { reply.to_string() } else { event(&reply) };
        respond_gzipped(&exchange, kind, &gzip(&body));
        assert!(echoed(&host.receive()) == text);
    }
    host.send(manual(2, ""));
    respond_gzipped(&mock.next_claimed(), "application/json", &gzip(&text).repeat(100));
    assert_failed(&host.receive(), "--maxMessage");
    host.assert_served();
}

#[test]
fn a_compressed_stream_larger_than_the_memory_arrives_whole() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge("--maxMemory 4MiB --maxMessage 1MiB"));
    host.send(manual(1, "last"));
    let exchange = mock.next_claimed();
    let log = notification("notifications/message", json!({"level": "info", "data": "x".repeat(100 * KIB)}));
    let body = [gzip(&event(&log)).repeat(50), gzip(&event(&exchange.echo_reply()))].concat();
    respond_gzipped(&exchange, "text/event-stream", &body);
    (0..50).for_each(|_| assert!(host.receive() == log));
    assert_eq!(echoed(&host.receive()), "last");
}

#[test]
fn a_load_balancers_cookie_joins_the_operators() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge("--header 'Cookie: login=mine'"));
    host.send(manual(1, ""));
    let exchange = mock.next_claimed();
    exchange.respond(200, "Set-Cookie: pin=b; Path=/\r\nSet-Cookie: zone=2\r\n", &exchange.echo_reply().to_string());
    host.receive();
    host.assert_served();
    assert_eq!(mock.received("tools/call")[1].header("Cookie"), Some("login=mine; pin=b; zone=2"));
}

#[test]
fn an_error_for_the_calls_id_is_its_reply_and_the_call_runs_once() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge("--headerFile headers").file("headers", "X-Key: a-key\n"));
    let cases = [(400, -32602, "No such session id"), (404, -32601, "Method not found"), (503, 5, "Busy")];
    for (status, code, message) in cases {
        host.send(manual(1, ""));
        let exchange = mock.next_claimed();
        exchange.respond(status, "", &error_for(&exchange, code, message));
        assert_eq!(host.receive()["error"], json!({"code": code, "message": message}));
    }
    host.send(manual(1, ""));
    let exchange = mock.next_claimed();
    exchange.respond(401, "", &error_for(&exchange, 1, "The tool's own login failed"));
    assert_failed(&host.receive(), "HTTP 401");
    host.assert_served();
    assert_eq!((mock.received("tools/call").len(), mock.received("initialize").len()), (5, 1));
}

#[test]
fn a_restarted_server_is_noticed_however_it_says_so() {
    let mock = Mock::start(Speaks::Legacy);
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    host.send(manual(1, "again"));
    let error = json!({"code": -32000, "message": "Bad Request: Server not initialized"});
    mock.next_claimed().respond(400, "", &json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string());
    mock.next_claimed().serve();
    assert_eq!(echoed(&host.receive()), "again");

    host.send(manual(2, ""));
    let exchange = mock.next_claimed();
    mock.forget_session();
    exchange.respond(422, "", &error_for(&exchange, 1, "Initialize first"));
    assert_eq!(host.receive()["error"]["message"], "Initialize first");
    host.assert_served();
    assert_eq!((mock.received("tools/call").len(), mock.received("initialize").len()), (4, 3));
}

#[test]
fn a_reply_may_come_on_the_standing_stream_or_lack_its_id() {
    let mock = Mock::start(Speaks::Legacy);
    mock.claim(|request| request.is("GET") || is_manual(request));
    let (_gateway, mut host) = Host::open(mock.bridge(""));
    let stream = mock.next_claimed().open_stream();
    host.send(manual(1, "elsewhere"));
    let exchange = mock.next_claimed();
    exchange.respond(202, "", "Accepted");
    host.assert_served();
    stream.stream(&event(&exchange.echo_reply()));
    assert_eq!(echoed(&host.receive()), "elsewhere");

    host.send(manual(2, ""));
    let error = json!({"code": -32602, "message": "Bad arguments"});
    mock.next_claimed().respond(200, "", &json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string());
    assert_eq!(host.receive(), json!({"jsonrpc": "2.0", "id": 2, "error": error}));
}

#[test]
fn a_handshake_outlives_a_kept_connection_that_closes_under_it() {
    let mock = Mock::start(Speaks::Legacy);
    mock.claim(|request| request.is("initialize"));
    let (_gateway, mut host) = Host::start(mock.bridge(""));
    host.send(initialize(LATEST, json!({})));
    // The probe has used this connection.
    mock.next_claimed().cut();
    mock.next_claimed().serve();
    assert_eq!(host.receive()["result"]["protocolVersion"], LATEST);
}
