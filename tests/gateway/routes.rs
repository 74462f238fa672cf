//! Paths, health, response headers, CORS and the Origin check.

use crate::support::*;

const APP: &str = "https://app.example";
const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";

fn upgrade(gateway: &Gateway) -> Request {
    crate::websocket_front::upgrade(gateway, "/message")
}

fn preflight(gateway: &Gateway, path: &str, origin: &str) -> Response {
    let request = gateway.request("OPTIONS", path).header("Origin", origin);
    let request = request.header("Access-Control-Request-Method", "POST");
    request.header("Access-Control-Request-Headers", "content-type,mcp-session-id,mcp-protocol-version").send()
}

#[test]
fn routes_ignore_case_and_one_trailing_slash() {
    let gateway = Setup::stateless("--healthEndpoint /healthz").start();
    for path in ["/mcp", "/MCP", "/mcp/"] {
        assert_eq!(echoed(&gateway.request("POST", path).json(echo(1, path)).reply()), path);
    }
    assert_eq!(gateway.get("/Healthz/").status(), 200);
    for (method, path) in [("POST", "/mcp//"), ("POST", "/mcpx"), ("POST", "/"), ("GET", "/sse"), ("POST", "/healthz")]
    {
        assert_eq!(gateway.request(method, path).json(list_tools(1)).status(), 404, "{method} {path}");
    }
    // Not supergateway's 404, which on this path tells a client that its session is gone.
    assert_eq!(gateway.request("PUT", "/mcp").json(list_tools(1)).status(), 405);
}

#[test]
fn paths_can_be_moved() {
    let flags = "--outputTransport all --streamableHttpPath /a/rpc --ssePath /events --messagePath /inbox";
    let gateway = Setup::new(flags).start();
    assert_eq!(echoed(&gateway.request("POST", "/a/rpc").json(echo(1, "moved")).reply()), "moved");
    assert!(client::open_sse(&gateway, "/events").1.starts_with("/inbox?sessionId="));
    client::open_websocket(&gateway, "/inbox");
    assert_eq!((gateway.post(list_tools(1)).status(), gateway.get("/sse").status()), (404, 404));
}

#[test]
fn health_paths_exist_only_when_asked_for() {
    assert_eq!(Setup::stateless("").start().get("/healthz").status(), 404);
    for output in ["streamableHttp", "sse", "ws"] {
        let gateway = Setup::new("--healthEndpoint /a /b --healthEndpoint /c --outputTransport").flags(output).start();
        for path in ["/a", "/b", "/c"] {
            let mut response = gateway.get(path).send().expect_status(200);
            assert!(response.has_type("text/html"), "{:?}", response.headers);
            assert_eq!(response.text(), "ok");
        }
    }
}

#[test]
fn readiness_tells_the_truth_where_health_is_only_liveness() {
    let setup = Setup::stateless("--healthEndpoint /healthz --readyEndpoint /readyz");
    let gateway = setup.command("/no/such/server").start();
    assert_error(&gateway.post(list_tools(1)).reply(), -32603, "MCP server process failed");
    assert_eq!(gateway.get("/healthz").status(), 200);
    wait_until_equal("readiness", 503, || gateway.get("/readyz").status());
}

#[test]
fn header_flags_reach_every_response() {
    let setup = Setup::new("--outputTransport all --healthEndpoint /healthz");
    let gateway = setup.flags("--header 'X-Link: first' ' x-link :  http://a:1 ' no-colon --header 'X-Empty:'").start();
    let (stream, endpoint) = client::open_sse(&gateway, "/sse");
    let requests = [
        gateway.get("/healthz"),
        gateway.get("/nowhere"),
        gateway.post(list_tools(1)),
        gateway.post(list_tools(1)).header("Accept", "*/*"),
        gateway.post(initialized()),
        gateway.post("{"),
        gateway.request("POST", &endpoint).json(initialized()),
        upgrade(&gateway),
    ];
    for response in requests.iter().map(Request::send).chain([stream]) {
        let links: Vec<_> = response.headers.iter().filter(|it| it.0 == "x-link").map(|it| &it.1).collect();
        assert_eq!(links, ["http://a:1"], "on a {}", response.status);
        assert_eq!(response.header("X-Empty"), None);
    }
    assert_contains(&gateway.stderr(), "--header");
}

#[test]
fn a_bearer_token_is_never_sent_to_callers_or_logged() {
    let flags = "--oauth2Bearer s3cret --header 'X-Api-Key: hush' --healthEndpoint /healthz --logLevel debug";
    let gateway = Setup::new(flags).start();
    for path in ["/healthz", "/sse"] {
        assert_lacks(&format!("{:?}", gateway.get(path).send().expect_status(200).headers), "s3cret");
    }
    gateway.wait_for_log("--authToken");
    assert_lacks(&gateway.log(), "s3cret");
    assert_lacks(&gateway.log(), "hush");
}

#[test]
fn bare_cors_or_a_star_allows_every_origin() {
    for flags in ["--cors", "--cors https://a.example '*'", "--cors=true"] {
        let gateway = Setup::stateless(flags).start();
        for (body, status) in [(list_tools(1).to_string(), 200), ("{".into(), 400)] {
            let response = gateway.post(body).header("Origin", APP).send().expect_status(status);
            assert_eq!(response.header(ALLOW_ORIGIN), Some("*"), "{flags}");
        }
    }
}

#[test]
fn listed_origins_are_echoed_and_others_refused() {
    let gateway = Setup::stateless(r"--cors https://a.example https://b.example --cors '/\.corp\.example$/'").start();
    let from = |origin: &str| gateway.post(initialized()).header("Origin", origin).send();
    for origin in ["https://a.example", "https://b.example", "http://x.corp.example"] {
        let response = from(origin).expect_status(202);
        assert_eq!(response.header(ALLOW_ORIGIN), Some(origin));
        assert_contains(response.header("Vary").unwrap(), "Origin");
    }
    for origin in ["https://a.example.other.example", "http://a.example", "https://corp.example", "null"] {
        assert_eq!(from(origin).expect_status(403).header(ALLOW_ORIGIN), None, "{origin}");
    }
}

#[test]
fn a_preflight_is_answered_on_any_path() {
    let gateway = Setup::stateful("--cors").flags(APP).start();
    for path in ["/mcp", "/anywhere"] {
        let response = preflight(&gateway, path, APP).expect_status(204);
        assert_eq!(response.header(ALLOW_ORIGIN), Some(APP));
        assert_eq!(response.header("Access-Control-Allow-Methods"), Some("GET,HEAD,PUT,PATCH,POST,DELETE"));
        let asked_for = "content-type,mcp-session-id,mcp-protocol-version";
        assert_eq!(response.header("Access-Control-Allow-Headers"), Some(asked_for));
        assert_eq!(response.header("Access-Control-Allow-Credentials"), None);
        assert_eq!(response.header("Access-Control-Max-Age"), None);
    }
    assert_eq!(preflight(&gateway, "/mcp", "https://other.example").expect_status(204).header(ALLOW_ORIGIN), None);
}

#[test]
fn a_page_can_read_its_session_id() {
    for setup in [Setup::stateful("--cors"), Setup::stateless("--cors")] {
        let gateway = setup.start();
        let response = gateway.post(initialize(LATEST, answers_questions())).header("Origin", APP).send();
        assert!(response.header("Mcp-Session-Id").is_some());
        assert_contains(response.header("Access-Control-Expose-Headers").unwrap(), "Mcp-Session-Id");
    }
}

#[test]
fn without_cors_options_lists_the_methods() {
    let response = Setup::stateful("").start().request("OPTIONS", "/mcp").send().expect_status(200);
    assert_contains(response.header("Allow").unwrap(), "POST");
    assert_eq!(response.header(ALLOW_ORIGIN), None);
}

#[test]
fn without_cors_only_loopback_pages_and_native_clients_get_in() {
    let gateway = Setup::new("--outputTransport all --cors --no-cors").start();
    for origin in [APP, "null", "http://localhost.example", "http://127.0.0.1.example:80"] {
        for request in [gateway.post(list_tools(1)), gateway.get("/sse"), upgrade(&gateway)] {
            assert_eq!(request.header("Origin", origin).status(), 403, "{origin}");
        }
    }
    assert_eq!(gateway.metric("children_started_total"), 0);
    for origin in ["http://localhost:6274", "https://127.0.0.1", "http://[::1]:3000", "vscode-file://vscode-app"] {
        assert_eq!(gateway.post(list_tools(1)).header("Origin", origin).status(), 200, "{origin}");
        assert_eq!(upgrade(&gateway).header("Origin", origin).status(), 101, "{origin}");
    }
}
