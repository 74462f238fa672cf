use super::{assert_attempts, has_sandbox};
use crate::support::setup::fixture_path;
use crate::support::*;
use std::fs;

fn entry(mut keys: Value) -> Value {
    keys["command"] = fixture_path().into();
    keys
}

fn serving(file: Value) -> Setup {
    let setup = Setup::new("--config servers.json").without_command().file("servers.json", &file.to_string());
    setup.launched_by("mkdir -p data/private data/fixed; touch data/a data/private/b data/fixed/c; exec \"$@\"")
}

fn call_of<'a>(gateway: &'a Gateway, server: &'a str) -> impl Fn(Value) -> Value + 'a {
    move |request| {
        let post = gateway.request("POST", &format!("/{server}/mcp"));
        post.header("Accept", "application/json, text/event-stream").json(request).reply()
    }
}

#[test]
fn each_entry_has_its_own_sandbox_and_none_reads_the_servers_file_or_an_env_file() {
    if !has_sandbox() {
        return;
    }
    let confined = entry(json!({"sandbox": true, "allowRead": ["."], "allowNet": "none"}));
    let file = json!({"mcpServers": {"confined": confined, "free": entry(json!({"envFile": "vars"}))}});
    let gateway = serving(file).file("vars", "KEY=1").start();
    for (server, is_free) in [("confined", false), ("free", true)] {
        let attempts = [
            ("read", "data/a", true),
            ("read", "servers.json", is_free),
            ("read", "vars", is_free),
            ("listen", "127.0.0.1:0", is_free),
        ];
        assert_attempts(call_of(&gateway, server), &attempts);
    }
}

#[test]
fn the_rules_of_vs_code_hold_and_a_list_of_domains_closes_the_network() {
    if !has_sandbox() {
        return;
    }
    let rules = json!({
        "filesystem": {"allowWrite": ["${workspaceFolder}/data"], "denyWrite": ["data/fixed"]},
        "network": {"allowedDomains": ["api.example.com"]},
    });
    let servers = json!({"a": entry(json!({"sandboxEnabled": true, "sandbox": rules}))});
    let gateway =
        serving(json!({"servers": servers, "sandbox": {"filesystem": {"denyRead": ["data/private/*"]}}})).start();
    gateway.wait_for_log("it gets no network, since the sandbox cannot go by domain");
    let attempts = [
        ("write", "data/a", true),
        ("read", "data/fixed/c", true),
        ("write", "data/fixed/c", false),
        ("read", "data/private/b", false),
        ("listen", "127.0.0.1:0", false),
    ];
    assert_attempts(call_of(&gateway, "a"), &attempts);
}

#[test]
fn an_entry_that_would_run_without_its_confinement_is_not_served() {
    let servers = json!({
        "a": entry(json!({"allowNet": "none"})),
        "b": entry(json!({"sandBox": true})),
        "c": entry(json!({"childUser": "no such user"})),
        "d": entry(json!({})),
    });
    let gateway = serving(json!({"mcpServers": servers})).start();
    for (name, reason) in
        [("a", "\"allowNet\" would confine"), ("b", "\"sandBox\" would confine"), ("c", "\"childUser\"")]
    {
        assert_contains(&gateway.log(), &format!("server \"{name}\" cannot be served: {reason}"));
    }
}

#[test]
fn a_reload_applies_a_new_limit() {
    let file = |memory: &str| json!({"mcpServers": {"a": entry(json!({"shared": true, "childMemory": memory}))}});
    let gateway = serving(file("1GiB")).start();
    let greedy = |last: Value| call_of(&gateway, "a")(run(1, "done", json!([{"hold_memory": 40 * MIB}, last])));
    assert_eq!(content(&greedy(json!({"sleep": 100})))["tag"], "done");
    fs::write(gateway.path("servers.json"), file("32MiB").to_string()).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
    assert_error(&greedy(json!({"await": "never"})), -32603, "--childMemory is 32 MiB");
}

#[test]
fn the_check_says_what_each_server_may_touch_and_what_enforces_it() {
    if !has_sandbox() {
        return;
    }
    let keys =
        json!({"sandbox": true, "allowWrite": "data", "allowNet": [443], "childMemory": "64MiB", "childProcesses": 9});
    let mut gateway =
        serving(json!({"mcpServers": {"a": entry(keys), "b": entry(json!({}))}})).flags("--check").spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
    for part in [
        "Confinement of a\n  memory: 64 MiB, by sampling\n  processes: 9, by sampling\n  reads, by Landlock: /",
        &format!(" {}\n  never reads: {}", gateway.path("data").display(), gateway.path("servers.json").display()),
        "network: TCP to ports [443], by Landlock, and UDP",
        "Confinement of b\n  files and network: all that its user may use",
        "\na: ok",
    ] {
        assert_contains(&gateway.stdout(), part);
    }
}
