//! HTTP/1.1 as real clients and proxies speak it (RFC 9112).

use crate::support::*;
use std::net::Ipv6Addr;

fn gateway() -> Gateway {
    Setup::stateless("--healthEndpoint /healthz").start()
}

/// The head of a POST with these framing headers.
fn head(version: &str, framing: &str) -> String {
    format!("POST /mcp HTTP/{version}\r\nHost: localhost\r\nContent-Type: application/json\r\n{framing}\r\n\r\n")
}

#[test]
fn one_connection_carries_plain_streamed_and_refused_requests() {
    let gateway = gateway();
    let mut connection = gateway.connect();
    for accept in ["application/json", "text/event-stream", "*/*"] {
        let mut response = connection.write(gateway.post(echo(1, accept)).header("Accept", accept).bytes()).response();
        assert_eq!(echoed(&response.messages()[0]), accept);
        for (request, status) in [(gateway.post(initialized()), 202), (gateway.post("{"), 400), (gateway.get("/"), 404)]
        {
            response = response.into_connection().write(request.bytes()).response().expect_status(status);
            response.text();
        }
        connection = response.into_connection();
    }
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let gateway = gateway();
    let requests = (0..4).map(|index| gateway.post(run(index, "", json!([{"sleep": 60 - 20 * index}]))).bytes());
    let mut connection = gateway.connect().write(requests.collect::<Vec<_>>().join(&b"\r\n"[..]));
    for index in 0..4 {
        let mut response = connection.response();
        assert_eq!(response.messages()[0]["id"], index);
        connection = response.into_connection();
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let gateway = gateway();
    let mut connection = gateway.connect();
    for byte in gateway.post(echo(1, "ünï🌊")).bytes() {
        connection = connection.write([byte]);
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    assert_eq!(echoed(&connection.response().reply()), "ünï🌊");
}

#[test]
fn a_chunked_body_may_have_extensions_and_trailers() {
    let gateway = gateway();
    let body = echo(1, "in pieces").to_string();
    let (first, rest) = body.split_at(26);
    let chunks = format!("1A;name=value\r\n{first}\r\n00{:x}\r\n{rest}\r\n0\r\nChecksum: 1\r\n\r\n", rest.len());
    let mut response = gateway.connect().write(head("1.1", "transfer-encoding: Chunked") + &chunks).response();
    assert_eq!(echoed(&response.message()), "in pieces");
    assert_eq!(response.into_connection().write(gateway.get("/healthz").bytes()).response().text(), "ok");
}

#[test]
fn expect_continue_is_answered_before_the_body() {
    let gateway = gateway();
    let body = echo(1, "invited").to_string();
    let request = gateway.post(&body).header("Expect", "100-continue");
    let interim = gateway.connect().write(request.head()).response().expect_status(100);
    assert_eq!(echoed(&interim.into_connection().write(body).response().reply()), "invited");
    let too_large = request.header("Content-Length", 1 << 30);
    gateway.connect().write(too_large.head()).response().assert_refused(413, -32600, "--maxMessage");
}

#[test]
fn ambiguous_framing_gets_400_and_nothing_behind_it_is_served() {
    let gateway = gateway();
    let body = list_tools(1).to_string();
    let (length, chunked) = (body.len(), format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()));
    let cases = [
        head("1.1", &format!("Content-Length: {length}\r\nContent-Length: 0")) + &body,
        head("1.1", &format!("Content-Length: +{length}")) + &body,
        head("1.1", "Content-Length: -1"),
        head("1.1", "Content-Length: 0x10"),
        head("1.1", &format!("Content-Length : {length}")) + &body,
        head("1.1", &format!("Folded: a\r\n b\r\nContent-Length: {length}")) + &body,
        head("1.1", &format!("Content-Length: {length}\r\nTransfer-Encoding: chunked")) + &chunked,
        head("1.1", "Transfer-Encoding: chunked, identity") + &chunked,
        head("1.1", "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked") + &chunked,
        head("1.0", "Transfer-Encoding: chunked") + &chunked,
        head("1.1", "Transfer-Encoding: chunked") + "\r\n" + &chunked,
        head("1.1", "Transfer-Encoding: chunked") + "zz\r\n",
        head("1.1", "Transfer-Encoding: chunked") + "10000000000000000\r\n",
        head("1.1", "Transfer-Encoding: chunked") + &chunked.replacen("\r\n", "\n", 1),
        head("1.1", "Transfer-Encoding: chunked") + "1\r\n{}\r\n0\r\n\r\n",
        "GET /healthz HTTP/1.1\r\n\r\n".into(),
        "GET /healthz HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n".into(),
        "not http at all\r\n\r\n".into(),
    ];
    for case in cases {
        let output = gateway.connect().write(format!("{case}{}", gateway.get("/healthz").head())).read_until_closed();
        assert!(output.starts_with("HTTP/1.1 400 "), "{case:?} got {output:?}");
        assert_eq!(output.matches("\r\n\r\n").count(), 1, "{case:?} got {output:?}");
    }
    assert_eq!(gateway.journal.starts(), 0);
    gateway.assert_nothing_left();
}

#[test]
fn the_body_of_a_refused_request_is_never_read_as_a_request() {
    let gateway = gateway();
    let inner = gateway.get("/healthz").head();
    let last = gateway.get("/nowhere").header("Connection", "close").bytes();
    for outer in [gateway.request("POST", "/nowhere"), gateway.request("POST", "/mcp"), gateway.get("/mcp")] {
        let output = gateway.connect().write([outer.body(inner.clone()).bytes(), last.clone()].concat());
        let output = output.read_until_closed();
        assert!(output.starts_with("HTTP/1.1 4"), "{output}");
        assert_lacks(&output, "HTTP/1.1 200");
    }
}

#[test]
fn an_oversized_head_gets_431() {
    let gateway = gateway();
    assert_eq!(gateway.get("/healthz").header("Cookie", "x".repeat(24 * KIB)).status(), 200);
    assert_eq!(gateway.get("/healthz").header("Cookie", "x".repeat(40 * KIB)).status(), 431);
    let with_headers =
        |count| (0..count).fold(gateway.get("/healthz"), |it, index| it.header(&format!("X-{index}"), 1));
    assert_eq!(with_headers(99).status(), 200);
    assert_eq!(with_headers(100).status(), 431);
}

#[test]
fn http_1_0_gets_an_unchunked_stream_that_ends_with_the_connection() {
    let gateway = gateway();
    let body = with_progress(run(1, "old", json!([{"progress": 1}, {"sleep": 50}])), 1).to_string();
    let request = head("1.0", &format!("Accept: text/event-stream\r\nContent-Length: {}", body.len())) + &body;
    let mut response = gateway.connect().write(request).response();
    assert_eq!(response.header("Transfer-Encoding"), None);
    assert_eq!(response.message()["method"], "notifications/progress");
    assert_eq!(content(&response.reply())["tag"], "old");
}

#[test]
fn the_connection_header_is_obeyed() {
    let gateway = gateway();
    let output = gateway.post(echo(1, "last")).header("Connection", "close").begin().read_until_closed();
    assert_contains(&output, "last");
    assert!(gateway.connect().write("GET /healthz HTTP/1.0\r\n\r\n").read_until_closed().ends_with("\r\n\r\nok"));
    let mut connection = gateway.connect();
    for _ in 0..2 {
        let mut response = connection.write("GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").response();
        assert_eq!(response.header("Connection"), Some("keep-alive"));
        assert_eq!(response.text(), "ok");
        connection = response.into_connection();
    }
}

#[test]
fn a_response_to_head_has_no_body() {
    let gateway = gateway();
    for (path, status) in [("/healthz", 200), ("/nowhere", 404), ("/metrics", 200)] {
        let response = gateway.request("HEAD", path).send().expect_status(status);
        assert_eq!(response.into_connection().write(gateway.get("/healthz").bytes()).response().text(), "ok");
    }
}

#[test]
fn a_proxy_may_use_the_absolute_form_and_a_query() {
    let gateway = gateway();
    for target in [format!("http://{}/mcp", gateway.address), "/mcp?tenant=a/b".into()] {
        assert_eq!(echoed(&gateway.request("POST", &target).json(echo(1, "routed")).reply()), "routed");
    }
}

#[test]
fn an_offer_of_http_2_is_ignored() {
    let gateway = gateway();
    let request =
        gateway.post(echo(1, "java")).header("Connection", "Upgrade, HTTP2-Settings").header("Upgrade", "h2c");
    assert_eq!(echoed(&request.header("HTTP2-Settings", "AAMAAABk").reply()), "java");
}

#[test]
fn responses_are_dated() {
    let response = gateway().get("/healthz").send();
    assert!(httpdate::parse_http_date(response.header("Date").unwrap()).is_ok());
}

#[test]
fn by_default_it_listens_on_both_address_families() {
    let gateway = Setup::bare().command("{fixture}").flags("--port 0 --healthEndpoint /healthz").start();
    assert_eq!(gateway.get("/healthz").status(), 200);
    assert_contains(&gateway.stderr(), "--authToken");
    // A host without IPv6 must still be served on IPv4, as it was above.
    let host_has_ipv6 = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let over_ipv6 = std::net::TcpStream::connect((Ipv6Addr::LOCALHOST, gateway.address.port()));
    let status =
        over_ipv6.map(|socket| Connection::new(socket).write(gateway.get("/healthz").bytes()).response().status);
    assert_eq!(status.ok(), host_has_ipv6.then_some(200));
}

#[test]
fn mangled_requests_harm_nothing() {
    let gateway = gateway();
    let (original, mut random) = (gateway.post(echo(1, "x")).bytes(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..original.len())] = random.choice(*b"\0\r\n :\"\\{[9\xff").unwrap();
        }
        let connection = gateway.connect().write(bytes);
        connection.socket().shutdown(std::net::Shutdown::Write).ok();
        let output = connection.read_until_closed();
        assert!(output.is_empty() || output.starts_with("HTTP/1.1 "), "{output}");
    }
    assert_eq!(echoed(&gateway.post(echo(1, "alive")).reply()), "alive");
    gateway.assert_nothing_left();
}
