//! The folders that children leave: homes and caches.

use super::entries::call_of;
use super::has_sandbox;
use crate::support::setup::fixture_path;
use crate::support::*;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

fn variable(reply: &Value, name: &str) -> PathBuf {
    content(reply)["variables"][name].as_str().unwrap().into()
}

#[test]
fn the_home_that_a_killed_gateway_leaves_goes_at_the_next_start_and_a_living_ones_stays() {
    if !has_sandbox() {
        return;
    }
    let temporary = tempfile::tempdir().unwrap();
    let start = || {
        let gateway = Setup::stateful("--sandbox").variable("TMPDIR", temporary.path().to_str().unwrap()).start();
        let home = variable(&Session::open(&gateway).call(call(1, "describe", json!({"variables": ["HOME"]}))), "HOME");
        fs::write(home.join("file"), "").unwrap();
        (gateway, home)
    };
    let (_living, kept) = start();
    let (killed, left) = start();
    drop(killed);
    assert!(left.exists());
    let _next = start();
    wait_until_equal("homes", 2, || fs::read_dir(temporary.path()).unwrap().count());
    assert!(kept.join("file").exists() && !left.exists());
}

/// Servers files and a cache folder that several gateways share.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for name in ["bunx", "node"] {
            symlink(fixture_path(), machine.0.path().join(name)).unwrap();
        }
        machine
    }

    /// An entry is sandboxed and fetched, unless its name begins with `node`.
    fn write(&self, file: &str, names: &[&str], off: &str) {
        let entry = |name: &&str| {
            let is_node = name.starts_with("node");
            let command = self.0.path().join(if is_node { "node" } else { "bunx" });
            (name.to_string(), json!({"command": command, "sandbox": !is_node, "disabled": *name == off}))
        };
        let servers: serde_json::Map<_, _> = names.iter().map(entry).collect();
        fs::write(self.0.path().join(file), json!({"mcpServers": servers}).to_string()).unwrap();
    }

    fn serve(&self, file: &str) -> Gateway {
        let setup = Setup::new(&format!("--no-listAtStart --config {}", self.0.path().join(file).display()));
        setup.without_command().variable("XDG_CACHE_HOME", self.0.path().to_str().unwrap()).start()
    }

    fn let_a_month_pass(&self) {
        for claim in fs::read_dir(self.0.path().join("tidegate/claims-1")).unwrap() {
            let long_ago = SystemTime::now() - Duration::from_secs(31 * 24 * 3600);
            File::open(claim.unwrap().path()).unwrap().set_modified(long_ago).unwrap();
        }
    }
}

/// Starts the server, and leaves a file in its cache.
fn cache_of(gateway: &Gateway, server: &str) -> PathBuf {
    let name = if server.starts_with("node") { "NODE_COMPILE_CACHE" } else { "XDG_CACHE_HOME" };
    let inside = variable(&call_of(gateway, server)(call(1, "describe", json!({"variables": [name]}))), name);
    fs::write(inside.with_file_name("file"), "").unwrap();
    inside.parent().map(Path::to_owned).unwrap()
}

#[test]
fn a_cache_goes_with_its_entry_unless_another_file_has_that_entry_too() {
    if !has_sandbox() {
        return;
    }
    let machine = Machine::new();
    let names = ["gone", "node-gone", "off", "shared"];
    machine.write("first.json", &names, "");
    machine.write("second.json", &["shared"], "");
    let shared = cache_of(&machine.serve("second.json"), "shared");
    let gateway = machine.serve("first.json");
    let caches = names.map(|name| cache_of(&gateway, name));
    assert_eq!(caches[3], shared);

    machine.write("first.json", &["off", "new"], "off");
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_children(0);
    wait_until_equal("caches", [false, false, true, true], || caches.each_ref().map(|it| it.join("file").exists()));

    machine.write("second.json", &["new"], "");
    let _second = machine.serve("second.json");
    let count = || {
        fs::read_dir(shared.parent().unwrap()).unwrap().flatten().filter(|it| it.path().join("file").exists()).count()
    };
    wait_until_equal("caches", 1, count);
    assert!(caches[2].exists());
}

#[test]
fn compiled_code_goes_after_a_month_without_a_child_and_what_a_server_may_have_stored_stays() {
    if !has_sandbox() {
        return;
    }
    let machine = Machine::new();
    machine.write("idle.json", &["fetched", "node-idle"], "");
    machine.write("busy.json", &["node-busy"], "");
    machine.write("other.json", &["other"], "");
    let idle = machine.serve("idle.json");
    let busy = machine.serve("busy.json");
    let caches = [cache_of(&idle, "fetched"), cache_of(&idle, "node-idle"), cache_of(&busy, "node-busy")];
    drop(idle);
    machine.let_a_month_pass();
    let _other = machine.serve("other.json");
    assert_eq!(caches.map(|cache| cache.exists()), [true, false, true]);
}
