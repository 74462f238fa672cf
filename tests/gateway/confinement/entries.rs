use super::{assert_attempts, has_sandbox, refusal};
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

pub fn call_of<'a>(gateway: &'a Gateway, server: &'a str) -> impl Fn(Value) -> Value + 'a {
    move |request| {
        let post = gateway.request("POST", &format!("/{server}/mcp"));
        post.header("Accept", "application/json, text/event-stream").json(request).reply()
    }
}

#[test]
fn each_entry_has_its_own_sandbox_and_none_reads_the_servers_file_or_a_file_of_secrets() {
    if !has_sandbox() {
        return;
    }
    let confined = entry(json!({"sandbox": true, "allowRead": ["."], "allowNet": "none"}));
    let free = entry(json!({"envFile": "vars", "env": {"TOKEN": "${file:token}"}}));
    let off = entry(json!({"disabled": true, "envFile": "unused"}));
    let file = json!({"mcpServers": {"confined": confined, "free": free, "off": off}});
    let gateway = serving(file).file("vars", "KEY=1").file("token", "secret").file("unused", "KEY=2").start();
    for (server, is_free) in [("confined", false), ("free", true)] {
        let attempts = [
            ("read", "data/a", true),
            ("read", "servers.json", is_free),
            ("read", "vars", is_free),
            ("read", "token", is_free),
            ("read", "unused", is_free),
            ("listen", "127.0.0.1:0", is_free),
        ];
        assert_attempts(call_of(&gateway, server), &attempts);
    }
}

#[test]
fn an_entry_adds_to_the_paths_of_the_flags_replaces_their_network_and_cannot_switch_the_sandbox_off() {
    if !has_sandbox() {
        return;
    }
    let keys = json!({"sandbox": false, "allowRead": ["data/private"], "allowNet": "none"});
    let setup = serving(json!({"mcpServers": {"a": entry(keys)}}));
    let gateway = setup.flags("--sandbox --allowRead data/fixed --allowNet 443").start();
    gateway.wait_for_log("an entry cannot switch --sandbox off");
    let attempts = [
        ("read", "data/private/b", true),
        ("read", "data/fixed/c", true),
        ("read", "data/a", false),
        ("netlink", "", false),
    ];
    assert_attempts(call_of(&gateway, "a"), &attempts);
}

#[test]
fn the_rules_of_vs_code_hold() {
    if !has_sandbox() {
        return;
    }
    let rules = json!({
        "filesystem": {"allowWrite": ["${workspaceFolder}/data", "*.json"], "denyWrite": ["data/fixed"]},
        "network": {"allowedDomains": ["api.example.com"]},
    });
    let servers = json!({"a": entry(json!({"sandboxEnabled": true, "sandbox": rules}))});
    let gateway = serving(
        json!({"servers": servers, "sandbox": {"filesystem": {"denyRead": ["data/private/{b,c}", "data/none/*"]}}}),
    )
    .start();
    gateway.wait_for_log("\"denyRead\" has a pattern, so it covers all of");
    gateway.wait_for_log("*.json is not writable: it is a pattern");
    let attempts = [
        ("write", "data/a", true),
        ("read", "data/fixed/c", true),
        ("write", "data/fixed/c", false),
        ("read", "data/private/b", false),
        ("list", "data/private", true),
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
    "e": entry(json!({"sandbox": true, "allowNetwork": "none"})),
    "f": entry(json!({"childMem": "64MiB"})),
    "g": entry(json!({"sandboxed": true})),
    "h": entry(json!({"sandbox": {"enabled": true}})),
    "i": entry(json!({"sandbox": true, "denyRead": ["data"]})),
    "j": entry(json!({"childMemory": 256})),
    });
    let gateway = serving(json!({"mcpServers": servers})).start();
    for (name, reason) in [
        ("a", "\"allowNet\" would confine"),
        ("b", "\"sandBox\" would confine"),
        ("c", "\"childUser\""),
        ("e", "\"allowNetwork\" would confine"),
        ("f", "\"childMem\" would confine"),
        ("g", "\"sandboxed\" would confine"),
        ("h", "\"sandbox.enabled\" would confine"),
        ("i", "\"denyRead\" would confine"),
        ("j", "--childMemory is 256 bytes"),
    ] {
        assert_contains(&gateway.log(), &format!("server \"{name}\" cannot be served: {reason}"));
    }
}

#[test]
fn a_confinement_at_the_top_of_the_file_or_in_a_misspelt_flag_is_not_passed_over() {
    let with = |key: &str, value: Value| serving(json!({key: value, "mcpServers": {"a": entry(json!({}))}}));
    assert_contains(&refusal(with("childMemory", json!("64MiB"))), "confines nothing at the top of the file");
    assert_contains(&refusal(with("sandbox", json!(true))), "put it in each entry, or give --sandbox");
    for flags in ["--allowNetwork none", "--childMem 64MiB"] {
        assert_contains(&refusal(Setup::stateless(flags)), "would protect nothing");
    }
}

#[test]
fn a_link_that_a_server_could_have_made_widens_no_sandbox_at_a_reload() {
    if !has_sandbox() {
        return;
    }
    let servers = json!({
        "writer": entry(json!({"sandbox": true, "allowWrite": ["data"]})),
        "reader": entry(json!({"sandbox": true, "allowRead": ["data/out/"]})),
    });
    let setup = serving(json!({"mcpServers": servers}));
    let gateway = setup.launched_by("mkdir -p data/out closed; touch closed/a; exec \"$@\"").start();
    assert_attempts(call_of(&gateway, "reader"), &[("list", "data/out", true)]);
    fs::remove_dir(gateway.path("data/out")).unwrap();
    std::os::unix::fs::symlink("../closed", gateway.path("data/out")).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("server \"reader\" cannot be served: the sandbox does not follow the link");
}

#[test]
fn another_servers_new_env_file_restarts_no_sandboxed_server() {
    if !has_sandbox() {
        return;
    }
    let mut file = json!({"mcpServers": {"a": entry(json!({"sandbox": true, "shared": true}))}});
    let gateway = serving(file.clone()).file("vars", "KEY=1").start();
    let pid = || content(&call_of(&gateway, "a")(call(1, "describe", json!({}))))["pid"].as_u64().unwrap();
    let before = pid();
    file["mcpServers"]["b"] = entry(json!({"envFile": "vars"}));
    fs::write(gateway.path("servers.json"), file.to_string()).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
    assert_eq!(pid(), before);
}

#[test]
fn a_port_that_asks_for_no_token_stays_closed_when_it_is_allowed() {
    if !has_sandbox() {
        return;
    }
    let file = |port: u16| json!({"mcpServers": {"a": entry(json!({"sandbox": true, "allowNet": [port]}))}});
    let gateway = serving(file(443)).start();
    fs::write(gateway.path("servers.json"), file(gateway.address.port()).to_string()).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
    assert_attempts(call_of(&gateway, "a"), &[("tcp", &gateway.address.to_string(), false)]);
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
    let hosts = json!({"sandbox": true, "allowNet": "*.Example.com:443"});
    let mut gateway = serving(json!({"mcpServers": {"a": entry(keys), "b": entry(json!({})), "c": entry(hosts)}}))
        .flags("--check")
        .spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(0));
    for part in [
        "Confinement of a\n  memory: 64 MiB, by sampling\n  processes: 9, by sampling\n  reads, by Landlock: /",
        &format!(" {}\n  never reads: {}", gateway.path("data").display(), gateway.path("servers.json").display()),
        "network: TCP to ports [443], by ",
        "network: only TCP, by the gateway's proxy; to *.example.com:443\n",
        "Confinement of b\n  files and network: all that its user may use",
        "\na: ok",
    ] {
        assert_contains(&gateway.stdout(), part);
    }
}
