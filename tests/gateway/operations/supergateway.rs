//! The flags and keys that supergateway has gained since 4.0.0.

use super::servers::*;
use super::status::outcome;
use crate::eras::modern::*;
use crate::remotes::host::{Host, bridge};
use crate::remotes::mock::{Mock, Speaks};
use crate::support::setup::fixture_path;
use crate::support::*;

#[test]
fn a_prefix_is_on_every_tool_and_the_server_gets_its_own_name() {
    for command in ["{fixture}", MODERN_FIXTURE] {
        let gateway = Setup::stateless("--toolPrefix fs. --tools echo").command(command).start();
        assert_eq!(tool_names(&gateway.post(list_tools(1)).reply()), ["fs.echo"]);
        let request = call(1, "fs.echo", json!({"text": "own"}));
        assert_eq!(echoed(&gateway.post(&request).reply()), "own");
        assert_eq!(echoed(&post(&gateway, &modern(request)).reply()), "own");
        assert_error(&gateway.post(echo(1, "")).reply(), -32602, "Unknown tool");
        assert_error(&gateway.post(call(1, "fs.run", json!({}))).reply(), -32602, "not available");
    }
}

#[test]
fn an_allowed_host_is_added_to_the_others() {
    let gateway = Setup::stateless("--allowHost Box.local").start();
    let hosts = ["box.local:8000", "localhost", "other.local"];
    assert_eq!(hosts.map(|host| gateway.post(echo(1, "")).header("Host", host).status()), [200, 200, 403]);
}

#[test]
fn a_health_check_starts_the_server_once_and_fails_with_it() {
    let flags = "--healthEndpoint h --healthCheck server";
    let gateway = Setup::stateless(flags).start();
    assert_eq!(at_once(3, |_| gateway.get("/h").send().text()), ["ok"; 3]);
    assert_eq!((gateway.get("/h").status(), gateway.journal.starts()), (200, 1));
    for broken in ["exit 3", "exec sleep 600"] {
        assert_eq!(Setup::stateless(flags).command(broken).start().get("/h").status(), 503, "{broken}");
    }
}

#[test]
fn a_health_check_pings_the_server() {
    let with_ping =
        |steps: Value| Setup::stateless("--healthEndpoint h --healthCheck server").on("ping", steps).start();
    let cases = [(json!([]), 200), (json!([{"fail": -32601}]), 200), (json!([{"fail": -32603}]), 503)];
    for (steps, status) in cases.into_iter().chain([(json!([{"exit": 1}]), 503), (json!([{"no_reply": true}]), 503)]) {
        let gateway = with_ping(steps.clone());
        assert_eq!([(); 2].map(|()| gateway.get("/h").status()), [status; 2], "{steps}");
        assert_eq!(gateway.journal.received("ping").len(), 1);
    }
}

#[test]
fn a_bare_tools_flag_offers_none() {
    let gateway = Setup::stateless("--tools").start();
    assert!(tool_names(&gateway.post(list_tools(1)).reply()).is_empty());
    assert_error(&gateway.post(echo(1, "")).reply(), -32602, "not available");
    gateway.wait_for_log("--tools names no tool");
    assert_eq!(parse(&outcome(bridge("--printConfig --tools").command("a")).1)["tools"], json!([]));
}

#[test]
fn the_gateway_ends_with_a_process_that_is_not_its_parent() {
    let mut other = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let mut gateway = Setup::stateless(&format!("--exitWithProcess {}", other.id())).start();
    gateway.post(echo(1, "")).reply();
    other.kill().unwrap();
    assert!(gateway.wait_for_exit().success());
    other.wait().unwrap();
}

#[test]
fn a_files_keys_mean_what_the_flags_do_and_the_flags_win() {
    let remote = Mock::start(Speaks::Legacy);
    let file = json!({
        "port": 1, "logFormat": "json", "healthEndpoint": "up", "streamableHttpPath": "rpc", "oauth2Bearer": "top-token",
        "mcpServers": {
            "local": {
                "stdio": format!("exec {}", fixture_path()), "path": "/a/b", "toolPrefix": "x_", "tools": ["echo"],
                "ssePath": "/events", "healthEndpoint": "/well", "healthCheck": "server",
            },
            "far": {"url": remote.url()},
        },
    });
    let gateway = serving_text(&file.to_string()).start();
    assert!(gateway.stdout().starts_with('{'));
    assert_eq!(["/up", "/a/b/well"].map(|path| gateway.get(path).status()), [200; 2]);
    assert_eq!(tool_names(&gateway.request("POST", "/a/b/rpc").json(list_tools(1)).reply()), ["x_echo"]);
    assert!(gateway.get("/a/b/events").send().data_event().data.unwrap().starts_with("/a/b/message?"));
    remote.claim(|seen| seen.is("tools/call"));
    let _call = gateway.request("POST", "/far/rpc").json(echo(1, "")).begin();
    assert_eq!(remote.next_claimed().request.header("Authorization"), Some("Bearer top-token"));
}

#[test]
fn checking_a_file_starts_nothing_and_fails_for_an_entry_that_cannot_be_served() {
    let check = |entry: Value| outcome(serving(json!({"a": entry, "b": fixture_entry()})).flags("--checkConfig"));
    assert_eq!(check(fixture_entry()).0, 0);
    let (code, _, said) = check(entry_with("env", json!({"K": "${NOT_SET}"})));
    assert!(code == 1 && said.contains("NOT_SET"), "{said}");
}

#[test]
fn the_printed_file_has_no_secret_and_serves_as_the_flags_would() {
    let flags = "--printConfig --outputTransport stdio --tools echo --toolPrefix x_";
    let (_, file, _) = outcome(bridge(flags).command("{fixture}"));
    let (_gateway, mut host) = Host::open(bridge("--config printed.json").file("printed.json", &file));
    assert_eq!(tool_names(&host.call(list_tools(1))), ["x_echo"]);
    let secret =
        "--printConfig --sse http://localhost/sse?k=s3cret --header X-A:s3cret --oauth2Bearer s3cret --maxSessions 1";
    let (code, file, said) = outcome(bridge(secret));
    assert!(code == 0 && said.contains("--maxSessions") && file.contains("X-A") && !file.contains("s3cret"), "{file}");
}

#[test]
fn a_path_that_cannot_be_served_is_only_a_warning() {
    let at = |path: &str| entry_with("path", path);
    let gateway = serving(json!({"a": at("/x"), "b": at("/x"), "c": at("/My Files")})).start();
    gateway.wait_for_log(r#"server "b": ignoring its own paths, because "a" is served at /x/mcp"#);
    ["x", "b", "c"].iter().for_each(|name| assert_eq!(echoed(&post_to(&gateway, name, echo(1, "up")).reply()), "up"));
}
