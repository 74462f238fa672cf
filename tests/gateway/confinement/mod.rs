//! Limits on each child, the sandbox, and `--childUser`. `make check-confinement` has the cases that need a cgroup.

mod entries;
mod hosts;
mod leftovers;
mod sandbox;
mod starting;
mod users;
mod warden;
mod watchdog;

use crate::support::*;
use std::process::Command;

/// The output of a gateway that must refuse to start.
#[track_caller]
fn refusal(setup: Setup) -> String {
    let mut gateway = setup.spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(1));
    gateway.log()
}

/// Whether this kernel can give a sandbox. Where it cannot, the gateway must say so and must not start.
fn has_sandbox() -> bool {
    let mut gateway = Setup::bare().flags("--demo --sandbox --check").spawn();
    let code = gateway.wait_for_exit().code();
    if code != Some(0) {
        assert_eq!(code, Some(1));
        let complaint = gateway.stderr();
        assert!(["--sandbox needs Landlock", "--sandboxWaive"].iter().any(|it| complaint.contains(it)), "{complaint}");
    }
    code == Some(0)
}

/// Runs the calling test again with a network and an /etc of its own, which `script` fills. Returns whether this is that
/// second run, which alone goes on.
fn in_own_network(script: &str) -> bool {
    const MARK: &str = "IN_OWN_NETWORK";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let script = format!(
        "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; mount -t tmpfs none /etc; echo 'hosts: files dns' >/etc/nsswitch.conf
        {script}
        exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "sh", "-ec", &script, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().expect("these tests need unshare");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("test result: ok. 1 passed"), "this test needs ip and a user namespace, and said: {text}");
    false
}

/// Has the fixture try each action on its target, and checks whether it may.
#[track_caller]
fn assert_attempts(call: impl Fn(Value) -> Value, attempts: &[(&str, &str, bool)]) {
    let steps = attempts.iter().map(|(action, target, _)| json!({"attempt": [action, target]})).collect();
    let reply = call(run(1, "", steps));
    for (index, (action, target, is_allowed)) in attempts.iter().enumerate() {
        let expected = if *is_allowed { "ok" } else { "PermissionDenied" };
        assert_eq!(content(&reply)["answers"][index], expected, "{action} {target}");
    }
}
