use super::{assert_attempts, has_sandbox, refusal};
use crate::support::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, thread};

fn variable(session: &Session, name: &str) -> Value {
    content(&session.call(call(1, "describe", json!({"variables": [name]}))))["variables"][name].clone()
}

#[test]
fn a_child_gets_the_system_and_what_is_allowed_and_nothing_else() {
    if !has_sandbox() {
        return;
    }
    let setup = Setup::stateful("--sandbox --allowRead shown --allowWrite open").file("beside", "");
    let gateway = setup.launched_by("mkdir shown open; touch shown/a; ln -s ../beside open/link; exec \"$@\"").start();
    let session = Session::open(&gateway);
    let attempts = [
        ("read", "/etc/passwd", true),
        ("list", "/usr/bin", true),
        ("write", "/dev/null", true),
        ("read", "shown/a", true),
        ("write", "open/new", true),
        ("write", "~/own", true),
        ("write", "shown/a", false),
        ("remove", "shown/a", false),
        ("empty", "shown/a", false),
        ("write", "new", false),
        ("read", "beside", false),
        ("read", "open/link", false),
        ("list", "/tmp", false),
        ("list", "/etc", false),
        ("list", ".", false),
        ("list", "/dev", false),
        ("read", "/proc/1/cmdline", true),
    ];
    assert_attempts(|request| session.call(request), &attempts);
}

#[test]
fn a_rule_holds_for_the_file_that_was_there_when_the_child_started() {
    if !has_sandbox() {
        return;
    }
    let gateway = Setup::stateful("--sandbox --allowRead shown").file("shown", "").file("new", "").start();
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("read", "shown", true)]);
    fs::rename(gateway.path("new"), gateway.path("shown")).unwrap();
    assert_attempts(|request| session.call(request), &[("read", "shown", false)]);
    let later = Session::open(&gateway);
    assert_attempts(|request| later.call(request), &[("read", "shown", true)]);
}

#[test]
fn the_stored_logins_the_catalog_and_the_caches_stay_closed_in_a_home_that_is_allowed() {
    if !has_sandbox() {
        return;
    }
    let script = "mkdir -p tidegate cache/tidegate/catalog cache/tidegate/0123; touch tidegate/tokens cache/other \
                  cache/tidegate/catalog/lists cache/tidegate/0123/code; exec \"$@\"";
    let gateway = Setup::stateless("--sandbox --allowWrite .").launched_by(script).start();
    let attempts = [
        ("write", "cache/other", true),
        ("read", "tidegate/tokens", false),
        ("read", "cache/tidegate/catalog/lists", false),
        ("write", "cache/tidegate/0123/code", false),
        ("mode", "cache/tidegate/0123", false),
        ("write", "cache/new", false),
    ];
    assert_attempts(|request| gateway.post(request).reply(), &attempts);
}

#[test]
fn the_gateways_files_stay_closed_inside_a_folder_that_is_allowed() {
    if !has_sandbox() {
        return;
    }
    let script = "mkdir -p data/keys/1; touch data/a data/keys/b; echo a-long-token >data/keys/1/token; \
                  ln -s 1/token data/keys/token; exec \"$@\"";
    let gateway =
        Setup::stateless("--sandbox --allowWrite data --authTokenFile data/keys/token").launched_by(script).start();
    gateway.wait_for_log("which the sandbox protects");
    let attempts = [
        ("write", "data/a", true),
        ("read", "data/keys/b", true),
        ("read", "data/keys/token", false),
        ("write", "data/keys/1/token", false),
        ("remove", "data/keys/token", false),
    ];
    assert_attempts(|request| gateway.post(request).header("X-API-Key", "a-long-token").reply(), &attempts);
}

#[test]
fn a_link_on_the_way_to_the_gateways_files_cannot_be_replaced() {
    if !has_sandbox() {
        return;
    }
    let script = "mkdir data keys; echo a-long-token >keys/token; ln -s ../keys data/keys; exec \"$@\"";
    let gateway =
        Setup::stateless("--sandbox --allowWrite data --authTokenFile data/keys/token").launched_by(script).start();
    let attempts = [("remove", "data/keys", false), ("read", "data/keys/token", false)];
    assert_attempts(|request| gateway.post(request).header("X-API-Key", "a-long-token").reply(), &attempts);
}

#[test]
fn the_program_that_path_names_is_run_behind_env_and_a_shell_too() {
    if !has_sandbox() {
        return;
    }
    let script = format!(
        "mkdir own; cp {} own/server; echo '#!/usr/bin/env -S A=1 relay' >script; printf '#!/bin/sh\\nexec {0}' >own/relay; \
         chmod +x script own/relay; PATH=$PWD/own:$PATH exec \"$@\"",
        crate::support::setup::fixture_path()
    );
    let allowed = format!("--allowRead {}", crate::support::setup::fixture_path());
    for (command, flags) in [("env A=1 server", ""), ("cd . && server", ""), ("./script", &*allowed)] {
        let gateway = Setup::stateless(&format!("--sandbox {flags}")).command(command).launched_by(&script).start();
        assert_attempts(|request| gateway.post(request).reply(), &[("list", "own", false)]);
    }
}

#[test]
fn a_token_from_a_descriptor_leaves_a_child_its_own_part_of_proc() {
    if !has_sandbox() {
        return;
    }
    let setup = Setup::stateless("--sandbox --authTokenFile /dev/fd/7").file("token", "a-long-token");
    let gateway = setup.launched_by("exec \"$@\" 7<token").start();
    let token = format!("/proc/{}/fd/7", gateway.process.pid);
    let attempts = [("read", "/proc/self/status", true), ("read", &token, false)];
    assert_attempts(|request| gateway.post(request).header("X-API-Key", "a-long-token").reply(), &attempts);
}

#[test]
fn a_link_in_the_place_of_an_allowed_folder_grants_nothing() {
    if !has_sandbox() {
        return;
    }
    let setup = Setup::stateless("--sandbox --allowWrite open").file("beside", "");
    let gateway = setup.launched_by("mkdir open; exec \"$@\"").start();
    fs::remove_dir(gateway.path("open")).unwrap();
    std::os::unix::fs::symlink(".", gateway.path("open")).unwrap();
    assert_attempts(|request| gateway.post(request).reply(), &[("read", "open/beside", false)]);
}

#[test]
fn a_child_cannot_reach_the_gateway_or_a_sibling_and_its_folder_goes_with_it() {
    if !has_sandbox() {
        return;
    }
    let gateway = Setup::stateful("--sandbox").launched_by("exec \"$@\" 7<stdout").start();
    let first = Session::open(&gateway);
    let second = Session::open(&gateway);
    let described = second.call(describe());
    let sibling = content(&described)["pid"].to_string();
    let parent = content(&described)["parent"].to_string();
    let folders = [&first, &second].map(|session| variable(session, "TMPDIR").as_str().unwrap().to_owned());
    for pid in [&parent, &sibling] {
        let environment = format!("/proc/{pid}/environ");
        let memory = format!("/proc/{pid}/mem");
        let attempts =
            [("signal", &**pid, false), ("limit", pid, false), ("read", &environment, false), ("read", &memory, false)];
        assert_attempts(|request| first.call(request), &attempts);
    }
    assert_attempts(|request| first.call(request), &[("write", "~/left", true), ("list", &folders[1], false)]);
    let child = Process::find(sibling.parse().unwrap()).unwrap();
    assert_contains(&child.read("status"), "NoNewPrivs:\t1");
    assert_contains(&child.read("status"), "CapPrm:\t0000000000000000");
    assert_eq!(child.descriptors().len(), 3);
    assert!(folders.iter().all(|folder| Path::new(folder).is_dir()));
    [first, second].iter().for_each(Session::delete);
    wait_until("the folders have gone", || !folders.iter().any(|folder| Path::new(folder).exists()));
    gateway.assert_nothing_left();
}

#[test]
fn the_environment_is_minimal() {
    if !has_sandbox() {
        return;
    }
    let setup = Setup::stateful("--sandbox --passEnv PASSED").command("OWN=3 {fixture}");
    let gateway = setup.variable("PASSED", "1").variable("API_KEY", "2").variable("LC_TIME", "C").start();
    let session = Session::open(&gateway);
    let seen = ["PASSED", "API_KEY", "OWN", "LC_TIME"].map(|name| variable(&session, name));
    assert_eq!(json!(seen), json!(["1", null, "3", "C"]));
    assert_eq!(variable(&session, "HOME"), variable(&session, "TMPDIR"));
}

#[test]
fn the_network_is_any_or_some_ports_or_none() {
    if !has_sandbox() {
        return;
    }
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [listed, other] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let socket_path = folder.path().join("socket").display().to_string();
    let _unix = UnixListener::bind(&socket_path).unwrap();
    for (flags, [to_listed, to_other, has_udp]) in [
        (String::new(), [true, true, true]),
        (format!("--allowNet {}", listed.port()), [true, false, true]),
        ("--allowNet none".into(), [false, false, false]),
    ] {
        let gateway = Setup::stateless("--sandbox").flags(&flags).start();
        let attempts = [
            ("tcp", &*listed.to_string(), to_listed),
            ("tcp", &other.to_string(), to_other),
            ("tcp_without_blocking", &listed.to_string(), to_listed),
            ("tcp_without_blocking", &other.to_string(), to_other),
            ("listen", "127.0.0.1:0", to_other),
            ("udp_connected", &udp.local_addr().unwrap().to_string(), has_udp),
            ("udp", &udp.local_addr().unwrap().to_string(), has_udp),
            ("netlink", "", has_udp),
            ("unix", &socket_path, false),
        ];
        assert_attempts(|request| gateway.post(request).reply(), &attempts);
    }
}

#[test]
fn a_port_that_asks_for_no_token_is_closed_to_a_child_by_every_way() {
    if !has_sandbox() {
        return;
    }
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let gateway = Setup::stateless("--sandbox").start();
    let port = gateway.address.port();
    let own = format!("127.0.0.1:{port}");
    let attempts = [
        ("tcp", &*own, false),
        ("tcp", &format!("0.0.0.0:{port}"), false),
        ("tcp", &format!("[::ffff:127.0.0.1]:{port}"), false),
        ("multipath", &own, false),
        ("fast_open", &own, false),
        ("tcp", &other.local_addr().unwrap().to_string(), true),
        ("write", "~/file", true),
        ("move_down", "~/file", true),
    ];
    assert_attempts(|request| gateway.post(request).reply(), &attempts);
}

#[test]
fn a_port_that_asks_for_a_token_takes_nothing_from_a_childs_network() {
    if !has_sandbox() {
        return;
    }
    let gateway = Setup::stateless("--sandbox --authToken a-long-token").start();
    let attempts = [("tcp", &*gateway.address.to_string(), true)];
    assert_attempts(|request| gateway.post(request).header("X-API-Key", "a-long-token").reply(), &attempts);
}

#[test]
fn a_kernel_without_landlock_is_an_error_at_start() {
    for (errno, cause) in [(libc::ENOSYS, "this kernel lacks it"), (libc::EOPNOTSUPP, "it is switched off")] {
        let refused = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
        let action = SeccompAction::Errno(errno as u32);
        let filter =
            SeccompFilter::new(refused, SeccompAction::Allow, action, std::env::consts::ARCH.try_into().unwrap());
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        // The filter binds only this thread and what it starts.
        let start = move || {
            seccompiler::apply_filter(&program).expect("the kernel has seccomp");
            refusal(Setup::stateless("--sandbox"))
        };
        assert_contains(&thread::spawn(start).join().unwrap(), cause);
    }
}

#[test]
fn a_rule_that_would_do_nothing_is_an_error() {
    for (flags, complaint) in [
        ("--allowNet none", "--allowNet would confine nothing without --sandbox"),
        ("--sandbox --allowNet example.com 443", "for one port of a host, write HOST:PORT"),
        ("--sandbox --allowNet https://example.com", "is no host; write it as api.example.com"),
        ("--sandbox --sandboxWaive hosts", "--sandboxWaive must be signals, ports or modes"),
        ("--sandbox --allowRead", "--allowRead needs a path"),
        ("--sandbox --passEnv KEY=secret-word", "--passEnv KEY: give only a name"),
        ("--childMemory lots", "--childMemory must be a size"),
    ] {
        assert_contains(&refusal(Setup::stateless(flags)), complaint);
    }
    if has_sandbox() {
        assert_contains(&refusal(Setup::stateless("--sandbox --allowWrite missing")), "cannot allow missing");
    }
}

#[test]
fn a_child_gets_no_user_namespace_and_nothing_of_system_v() {
    if !has_sandbox() {
        return;
    }
    let tries = ["unshare --user true", "ipcmk --shmem 4096", "ipcmk --queue", "ipcmk --semaphore 1"];
    let command = format!("{}; echo tried >&2", tries.join("; "));
    let gateway = Setup::stateless("--sandbox").command(&command).start();
    gateway.post(list_tools(1)).reply();
    gateway.wait_for_log("stderr: tried");
    assert_contains(&gateway.log(), "unshare failed: Operation not permitted");
    assert!(gateway.log().matches("failed: Permission denied").count() >= 3, "{}", gateway.log());
}

#[test]
fn a_failure_names_the_sandbox_and_the_path_and_a_check_gives_the_line_that_opens_it() {
    if !has_sandbox() {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let setup = || Setup::stateless("--sandbox").command(&format!("cat {path}"));
    let expected = format!("exited with code 1 in its sandbox, after {path} was refused");
    assert_contains(&setup().start().post(list_tools(1)).reply().to_string(), &expected);
    let mut check = setup().flags("--check").spawn();
    check.wait_for_exit();
    assert_contains(&check.log(), &format!(r#""allowRead": ["{path}"],"#));
}
