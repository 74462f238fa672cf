//! The keys by which an entry says how its own URLs answer.

use super::servers::*;
use crate::remotes::host::{Host, bridge};
use crate::remotes::mock::{Mock, Speaks};
use crate::support::*;

const APP: &str = "https://app.example";
const OTHER: &str = "https://other.example";

fn first_event(gateway: &Gateway, path: &str) -> String {
    gateway.get(path).send().expect_status(200).data_event().data.unwrap()
}

/// The status of a page's call, and the origin that its browser is told to allow.
fn from_page(request: Request, origin: &str) -> (u16, Option<String>) {
    let response = request.header("Origin", origin).send();
    (response.status, response.header("Access-Control-Allow-Origin").map(str::to_owned))
}

#[test]
fn an_entry_has_the_transport_that_it_names_and_no_other() {
    let group = json!({"outputTransport": "streamableHttp", "mcpServers": {"one": fixture_entry()}});
    let entries = json!({"usual": fixture_entry(), "own": entry_with("outputTransport", "streamableHttp"), "g": group});
    let file = json!({"outputTransport": "sse", "mcpServers": entries});
    let gateway = serving_text(&file.to_string()).flags("--statusEndpoint /status").start();
    let call_status = |name| post_to(&gateway, name, echo(1, "")).status();
    assert_eq!(["own", "g", "g.one", "usual"].map(call_status), [200, 200, 200, 404]);
    assert_eq!(gateway.post(list_tools(1)).status(), 404);
    assert!(first_event(&gateway, "/usual/sse").starts_with("/usual/message?"));
    assert_contains(&gateway.get("/own/sse").send().expect_status(404).text(), "POST [/NAME]/mcp");
    let status = parse(&gateway.get("/status").send().text());
    let own = status["servers"].as_array().unwrap().iter().find(|row| row["name"] == "own").unwrap();
    assert_eq!([&status["endpoint"]["path"], &own["endpoint"]["path"]], ["/sse", "/mcp"]);
}

#[test]
fn a_files_only_entry_is_served_on_stdio_under_its_own_names() {
    let remote = Mock::start(Speaks::Legacy);
    let entry = json!({"url": remote.url(), "type": "streamableHttp", "outputTransport": "stdio"});
    let group = json!({"outputTransport": "stdio", "mcpServers": {"one": fixture_entry()}});
    for entry in [entry, group] {
        let (_gateway, mut host) =
            Host::open(bridge("--config f.json").file("f.json", &file_text(json!({"a": entry}))));
        assert!(tool_names(&host.call(list_tools(1))).contains(&"echo"));
    }
}

#[test]
fn an_entry_that_asks_for_stdio_or_has_a_bad_key_stays_off_the_port() {
    let group = json!({"cors": ["/(/"], "mcpServers": {"one": fixture_entry()}});
    let asking = |transport| entry_with("outputTransport", transport);
    let entries = json!({"a": asking("stdio"), "b": asking("http"), "g": group, "up": fixture_entry()});
    let gateway = serving(entries).start();
    let call_status = |name| post_to(&gateway, name, echo(1, "")).status();
    assert_eq!(["a", "b", "g", "g.one", "up"].map(call_status), [404, 404, 404, 404, 200]);
    gateway.wait_for_log(r#"server "a" cannot be served: it asks for stdio"#);
    gateway.wait_for_log(r#""outputTransport" must be one of"#);
}

#[test]
fn an_entrys_base_url_is_in_its_endpoint_event_and_its_host_is_accepted() {
    let entries = json!({"own": entry_with("baseUrl", "https://pub.example/pre/"), "usual": fixture_entry()});
    let gateway = serving(entries).flags("--baseUrl /top").start();
    assert!(first_event(&gateway, "/own/sse").starts_with("/pre/own/message?"));
    assert!(first_event(&gateway, "/usual/sse").starts_with("/top/usual/message?"));
    let status_at = |host| post_to(&gateway, "own", echo(1, "")).header("Host", host).status();
    assert_eq!(["pub.example", "other.example"].map(status_at), [200, 403]);
}

#[test]
fn an_entrys_cors_holds_at_its_urls_and_at_every_endpoint_that_has_it() {
    let entries = json!({
        "own": entry_with("cors", json!([APP])),
        "usual": fixture_entry(),
        "with": {"mcpServers": ["own"]},
        "without": {"mcpServers": ["usual"]},
    });
    let gateway = serving_text(&json!({"cors": [OTHER], "mcpServers": entries}).to_string()).start();
    let at = |name: &str, origin| from_page(post_to(&gateway, name, list_tools(1)), origin);
    assert_eq!(at("own", APP), (200, Some(APP.into())));
    assert_eq!(at("without", OTHER), (200, Some(OTHER.into())));
    for (name, origin) in [("own", OTHER), ("with", OTHER), ("usual", APP), ("with", APP)] {
        assert_eq!(at(name, origin), (403, None), "{origin} at {name}");
    }
    assert_eq!([APP, OTHER].map(|origin| from_page(gateway.post(list_tools(1)), origin).0), [403; 2]);
    assert_eq!(from_page(gateway.request("OPTIONS", "/own/mcp"), APP), (204, Some(APP.into())));
}

#[test]
fn a_file_admits_every_page_only_behind_a_token() {
    let in_entry = json!({"mcpServers": {"a": entry_with("cors", true)}});
    for file in [in_entry, json!({"cors": true, "mcpServers": {"a": fixture_entry()}})] {
        let open = serving_text(&file.to_string()).start();
        assert_eq!(from_page(post_to(&open, "a", echo(1, "")), APP), (403, None));
        open.wait_for_log("give --cors if that is meant");
        let locked = serving_text(&file.to_string()).flags("--authToken a-token").start();
        let call = post_to(&locked, "a", echo(1, "")).header("X-API-Key", "a-token");
        assert_eq!(from_page(call, APP), (200, Some("*".into())));
    }
}

#[test]
fn a_files_headers_are_on_responses_unless_they_may_be_secrets() {
    let own = json!({"X-Own": "1", "X-Flag": "file", "Authorization": "Bearer s3cret", "X-Tenant": "${TENANT}"});
    let entries = json!({"own": entry_with("headers", own), "usual": fixture_entry()});
    let file = json!({"headers": {"X-Top": "1"}, "mcpServers": entries});
    let gateway = serving_text(&file.to_string()).flags("--header X-Flag:flag").variable("TENANT", "s3cret").start();
    let headers_at = |name: &str| {
        let response = post_to(&gateway, name, echo(1, "")).send();
        let names = ["X-Own", "X-Top", "X-Flag", "Authorization", "X-Tenant"];
        names.map(|name| response.header(name).unwrap_or_default().to_owned())
    };
    assert_eq!(headers_at("own"), ["1", "", "flag", "", ""]);
    assert_eq!(headers_at("usual"), ["", "1", "flag", "", ""]);
    gateway.wait_for_log("the header Authorization is not put on responses");
    assert_lacks(&gateway.log(), "s3cret");
}

#[test]
fn headers_that_go_to_a_remote_are_on_no_response() {
    let remote = Mock::start(Speaks::Legacy);
    let entries = json!({"far": {"url": remote.url()}, "near": fixture_entry()});
    let gateway = serving_text(&json!({"headers": {"X-Top": "1"}, "mcpServers": entries}).to_string()).start();
    for name in ["far", "near"] {
        assert_eq!(post_to(&gateway, name, list_tools(1)).send().expect_status(200).header("X-Top"), None);
    }
}
