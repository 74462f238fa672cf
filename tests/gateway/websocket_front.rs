//! RFC 6455, against tungstenite and against frames that it would refuse to write.

use crate::support::client::open_websocket;
use crate::support::*;
use std::io::Write;
use std::net::TcpStream;
use tungstenite::protocol::CloseFrame;
use tungstenite::{Message, WebSocket};

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const CLOSE: u8 = 8;
const PING: u8 = 9;

fn gateway(flags: &str) -> Gateway {
    Setup::new("--outputTransport ws --keepAlive 0").flags(flags).start()
}

/// With the key of the RFC's own example.
pub fn upgrade(gateway: &Gateway, target: &str) -> Request {
    let request = gateway.get(target).header("Connection", "keep-alive, Upgrade").header("Upgrade", "WebSocket");
    request.header("Sec-WebSocket-Version", 13).header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [0x12, 0x34, 0x56, 0x78];
    let length = match u16::try_from(payload.len()).unwrap() {
        short @ ..126 => vec![0x80 | short as u8],
        long => [&[0x80 | 126][..], &long.to_be_bytes()].concat(),
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte].into_iter().chain(length).chain(mask).chain(masked).collect()
}

#[track_caller]
fn receive(socket: &mut WebSocket<TcpStream>) -> Value {
    match socket.read().expect("a frame") {
        Message::Text(text) => parse(&text),
        other => panic!("expected text, got {other:?}"),
    }
}

#[track_caller]
fn close_code(socket: &mut WebSocket<TcpStream>) -> u16 {
    match socket.read().expect("a close frame") {
        Message::Close(Some(frame)) => frame.code.into(),
        other => panic!("expected a close frame with a code, got {other:?}"),
    }
}

#[test]
fn the_upgrade_echoes_the_first_subprotocol_and_declines_compression() {
    let gateway = gateway("");
    let plain = upgrade(&gateway, "/message?token=1").send().expect_status(101);
    assert_eq!(plain.header("Sec-WebSocket-Accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    assert_eq!(plain.header("Sec-WebSocket-Protocol"), None);
    let offer = upgrade(&gateway, "/message").header("Sec-WebSocket-Protocol", "mcp, other");
    let response = offer.header("Sec-WebSocket-Extensions", "permessage-deflate").send().expect_status(101);
    assert_eq!(response.header("Sec-WebSocket-Protocol"), Some("mcp"));
    assert_eq!(response.header("Sec-WebSocket-Extensions"), None);
}

#[test]
fn only_a_proper_upgrade_on_the_exact_path_is_taken() {
    let gateway = gateway("");
    assert_eq!(upgrade(&gateway, "/other").status(), 400);
    assert_eq!(upgrade(&gateway, "/message/").status(), 400);
    assert_eq!(upgrade(&gateway, "/message").without("Sec-WebSocket-Key").status(), 400);
    assert_eq!(gateway.get("/message").status(), 404);
    let old = upgrade(&gateway, "/message").header("Sec-WebSocket-Version", 8).send();
    assert!(matches!(old.status, 400 | 426));
    assert_eq!(old.header("Sec-WebSocket-Version"), Some("13"));
}

#[test]
fn text_or_binary_of_every_length_goes_in_and_text_comes_out() {
    let gateway = gateway("");
    let mut socket = open_websocket(&gateway, "/message");
    for length in (0..40).chain(65_400..65_470).chain([MIB]) {
        let text = "x".repeat(length);
        let request = echo(1, &text).to_string();
        socket.send(if length % 2 == 0 { Message::text(request) } else { Message::binary(request) }).unwrap();
        assert!(echoed(&receive(&mut socket)) == text, "at {length}");
    }
}

#[test]
fn fragments_may_split_a_character_and_have_pings_between_them() {
    let gateway = gateway("");
    let mut socket = open_websocket(&gateway, "/message");
    let request = echo(1, "🌊").to_string();
    let (first, rest) = request.as_bytes().split_at(request.find('🌊').unwrap() + 2);
    let frames = [
        frame(TEXT, first),
        frame(FINAL | PING, b"between"),
        frame(CONTINUATION, b""),
        frame(FINAL | CONTINUATION, rest),
    ];
    for byte in frames.concat() {
        socket.get_mut().write_all(&[byte]).unwrap();
    }
    assert_eq!(socket.read().unwrap(), Message::Pong("between".into()));
    assert_eq!(echoed(&receive(&mut socket)), "🌊");
}

#[test]
fn a_frame_sent_along_with_the_upgrade_is_not_lost() {
    let gateway = gateway("");
    let bytes = [upgrade(&gateway, "/message").bytes(), frame(FINAL | TEXT, echo(1, "eager").to_string().as_bytes())];
    let connection = gateway.connect().write(bytes.concat());
    gateway.journal.wait_for(1, "tools/call");
    assert_eq!(connection.response().status, 101);
}

#[test]
fn bad_json_leaves_the_socket_open() {
    let gateway = gateway("");
    let mut socket = open_websocket(&gateway, "/message");
    for text in ["{oops".into(), String::new(), echo(1, "alive").to_string()] {
        socket.send(Message::text(text)).unwrap();
    }
    let reply = std::iter::repeat_with(|| receive(&mut socket)).find(|message| message["error"]["code"] != -32700);
    assert_eq!(echoed(&reply.unwrap()), "alive");
}

#[test]
fn a_close_is_echoed_and_ends_the_connections_child() {
    let gateway = gateway("--stateful");
    let mut socket = open_websocket(&gateway, "/message");
    socket.send(Message::text(initialize(LATEST, json!({})).to_string())).unwrap();
    assert_eq!(receive(&mut socket)["id"], "hello");
    socket.close(Some(CloseFrame { code: 1000.into(), reason: "done".into() })).unwrap();
    assert_eq!(close_code(&mut socket), 1000);
    assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)));
    drop(socket);
    gateway.assert_nothing_left();
}

#[test]
fn protocol_errors_close_the_socket_with_their_code() {
    let gateway = gateway("--maxMessage 64KiB");
    let half = vec![b' '; 40 * KIB];
    for (name, bytes, code) in [
        ("no mask", vec![FINAL | TEXT, 2, b'{', b'}'], 1002),
        ("a reserved bit", frame(FINAL | 0x40 | TEXT, b"{}"), 1002),
        ("a reserved opcode", frame(FINAL | 3, b""), 1002),
        ("a continuation of nothing", frame(FINAL | CONTINUATION, b"{}"), 1002),
        ("a message inside another", [frame(TEXT, b"{"), frame(FINAL | TEXT, b"{}")].concat(), 1002),
        ("a fragmented ping", frame(PING, b""), 1002),
        ("a long ping", frame(FINAL | PING, &[0; 126]), 1002),
        ("half a close code", frame(FINAL | CLOSE, &[3]), 1002),
        ("a reserved close code", frame(FINAL | CLOSE, &1005_u16.to_be_bytes()), 1002),
        ("text that is not UTF-8", frame(FINAL | TEXT, b"\"\xff\""), 1007),
        ("a huge frame", [&[FINAL | TEXT, 0xff][..], &(1_u64 << 40).to_be_bytes(), &[0; 4]].concat(), 1009),
        ("fragments past the limit", [frame(TEXT, &half), frame(CONTINUATION, &half)].concat(), 1009),
    ] {
        let mut socket = open_websocket(&gateway, "/message");
        socket.get_mut().write_all(&bytes).unwrap();
        assert_eq!(close_code(&mut socket), code, "{name}");
    }
    gateway.assert_no_client_left();
}

#[test]
fn a_quiet_socket_is_pinged() {
    let gateway = gateway("--keepAlive 50");
    let mut socket = open_websocket(&gateway, "/message");
    for _ in 0..3 {
        assert!(socket.read().unwrap().is_ping());
    }
}

#[test]
fn a_childs_exit_gives_an_error_and_then_a_close_frame() {
    let gateway = gateway("--stateful");
    let mut socket = open_websocket(&gateway, "/message");
    socket.send(Message::text(initialize(LATEST, json!({})).to_string())).unwrap();
    assert_eq!(receive(&mut socket)["id"], "hello");
    socket.send(Message::text(run(1, "", json!([{"exit": 3}])).to_string())).unwrap();
    assert_error(&receive(&mut socket), -32603, "MCP server process failed");
    assert_eq!(close_code(&mut socket), 1011);
}

#[test]
fn shutdown_says_going_away() {
    let mut gateway = gateway("");
    let mut socket = open_websocket(&gateway, "/message");
    gateway.process.signal(Signal::TERM);
    assert_eq!(close_code(&mut socket), 1001);
    drop(socket);
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
}
