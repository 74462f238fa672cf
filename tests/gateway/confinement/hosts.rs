//! `--allowNet` with hosts. Every host here is a mock, in a network that the test has to itself.

use super::{assert_attempts, has_sandbox, in_own_network};
use crate::support::setup::fixture_path;
use crate::support::*;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const NETWORK: &str = "ip address add 11.0.0.1/32 dev lo; ip address add 10.0.0.1/32 dev lo
    printf '%s\\n' '11.0.0.1 open.test a.wild.test wild.test closed.test mixed.test' \
        '10.0.0.1 private.test mixed.test mirror.test' '127.0.0.1 loop.test' >/etc/hosts
    echo '0 0' >/proc/sys/net/ipv4/ping_group_range
    echo 'multi on' >/etc/host.conf";

/// It notes the head of each request. It answers that with 200, and then sends back whatever comes.
struct MockHost(Arc<Mutex<Vec<String>>>);

impl MockHost {
    fn at(address: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let heads = Arc::new(Mutex::new(Vec::new()));
        let noted = heads.clone();
        let serve = move |mut socket: TcpStream| {
            socket.set_nodelay(true)?;
            let mut input = BufReader::new(socket.try_clone()?);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && input.read_line(&mut head)? > 0 {}
            noted.lock().unwrap().push(head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            io::copy(&mut input, &mut socket)
        };
        thread::spawn(move || {
            for (socket, serve) in listener.incoming().flatten().zip(std::iter::repeat(serve)) {
                thread::spawn(move || serve(socket));
            }
        });
        Self(heads)
    }

    fn heads(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

fn has_own_hosts() -> bool {
    has_sandbox() && in_own_network(NETWORK)
}

#[test]
fn a_child_reaches_the_hosts_on_its_list_by_every_way_and_no_other_by_any() {
    if !has_own_hosts() {
        return;
    }
    let public = MockHost::at("11.0.0.1:80");
    let on_other_port = MockHost::at("11.0.0.1:81");
    let gateway = Setup::stateless("--sandbox --allowNet open.test:80 *.wild.test").start();
    for way in ["direct", "tunnel", "plain"] {
        let attempts = [
            (way, "open.test:80", true),
            (way, "A.Wild.test:80", true),
            (way, "open.test:81", false),
            (way, "wild.test:80", false),
            (way, "closed.test:80", false),
            (way, "11.0.0.1:80", false),
        ];
        assert_attempts(|request| gateway.post(request).reply(), &attempts);
    }
    let attempts = [
        ("tcp", &*gateway.address.to_string(), false),
        ("tcp", "[::ffff:11.0.0.1]:80", false),
        ("udp", "11.0.0.1:53", false),
        ("multipath", "11.0.0.1:80", false),
        ("fast_open", "11.0.0.1:80", false),
        ("listen", "127.0.0.1:0", false),
        ("listen_unbound", "", false),
        ("netlink", "", true),
        ("linger", "", false),
        ("ping", "", false),
        ("read", "/etc/hosts", false),
        ("serve_unix", "~/socket", true),
    ];
    assert_attempts(|request| gateway.post(request).reply(), &attempts);
    assert_eq!((public.heads().len(), on_other_port.heads().len()), (6, 0));
    for place in ["closed.test", "closed.test, port 80", "open.test, port 81", "11.0.0.1, port 80"] {
        gateway.wait_for_log(&format!(" may not reach {place}: allowNet does not open it"));
    }
    gateway.assert_nothing_left();
}

#[test]
fn a_name_opens_no_private_address_and_an_address_on_the_list_does() {
    if !has_own_hosts() {
        return;
    }
    let hosts = ["10.0.0.1:80", "127.0.0.1:80", "11.0.0.1:80", "10.0.0.1:81", "127.0.0.1:82"].map(MockHost::at);
    let addresses = "10.0.0.1:81 127.0.0.1:82 127.0.0.1:8000";
    let gateway = Setup::stateless(&format!("--sandbox --allowNet *.test {addresses} --port 8000")).start();
    for way in ["direct", "tunnel", "plain"] {
        let attempts = [
            (way, "private.test:80", false),
            (way, "loop.test:80", false),
            (way, "localhost:80", false),
            (way, "127.0.0.1:8000", false),
            (way, "mixed.test:80", true),
            (way, "10.0.0.1:81", true),
            (way, "private.test:81", true),
            (way, "localhost:82", true),
            (way, "localhost:8000", false),
        ];
        assert_attempts(|request| gateway.post(request).reply(), &attempts);
    }
    assert_eq!(hosts.map(|host| host.heads().len()), [0, 0, 3, 6, 3]);
    gateway.wait_for_log("may not reach private.test: its address is not public");
}

#[test]
fn a_tunnel_carries_much_both_ways_and_a_tree_has_a_bounded_number() {
    if !has_own_hosts() {
        return;
    }
    let _host = MockHost::at("11.0.0.1:80");
    let gateway = Setup::stateful("--sandbox --allowNet 11.0.0.1 open.test").start();
    let greedy = Session::open(&gateway);
    assert_attempts(|request| greedy.call(request), &[("bulk", "open.test:80", true), ("hoard", "11.0.0.1:80", false)]);
    gateway.wait_for_log("the proxy has no room for more connections");
    let descriptors = gateway.process.descriptors().len();
    assert!((400..600).contains(&descriptors), "{descriptors}");
    let other = Session::open(&gateway);
    assert_attempts(|request| other.call(request), &[("tunnel", "open.test:80", true)]);
    [greedy, other].iter().for_each(Session::delete);
    gateway.assert_nothing_left();
}

#[test]
fn a_plain_answer_says_that_its_connection_carries_no_other() {
    if !has_own_hosts() {
        return;
    }
    let _host = MockHost::at("11.0.0.1:80");
    let gateway = Setup::stateless("--sandbox --allowNet open.test").start();
    assert_attempts(|request| gateway.post(request).reply(), &[("told_to_close", "open.test:80", true)]);
}

#[test]
fn long_heads_of_open_tunnels_leave_other_clients_their_memory() {
    if !has_own_hosts() {
        return;
    }
    let _host = MockHost::at("11.0.0.1:80");
    let gateway = Setup::stateful("--sandbox --allowNet open.test --maxMemory 16MiB").start();
    let greedy = Session::open(&gateway);
    assert_attempts(|request| greedy.call(request), &[("long_heads", "open.test:80", true)]);
    let other = Session::open(&gateway);
    assert_attempts(|request| other.call(request), &[("tunnel", "open.test:80", true)]);
}

#[test]
fn a_tunnel_that_is_not_read_holds_at_most_a_mebibyte_in_the_kernel() {
    if !has_own_hosts() {
        return;
    }
    let _host = MockHost::at("11.0.0.1:80");
    let gateway = Setup::stateful("--sandbox --allowNet open.test").start();
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("unread", "open.test:80", true)]);
    let descriptors = format!("{:?}", gateway.process.descriptors());
    let sockets = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let queues =
        rows.filter(|row| descriptors.contains(&format!("socket:[{}]", row[9]))).flat_map(|row| row[4].split(':'));
    let held: usize = queues.map(|bytes| usize::from_str_radix(bytes, 16).unwrap()).sum();
    assert!((256 << 10..4 << 20).contains(&held), "{held}");
}

#[test]
fn the_gateways_own_proxy_is_used_and_a_child_does_not_learn_its_password() {
    if !has_own_hosts() {
        return;
    }
    let proxy = MockHost::at("10.0.0.1:3128");
    let exempt = MockHost::at("11.0.0.1:80");
    let setup = Setup::stateless("--sandbox --passEnv HTTPS_PROXY --allowNet *.test").variable("NO_PROXY", "wild.test");
    let url = "http://me:word@private.test:3128";
    let gateway = setup.variable("HTTPS_PROXY", url).variable("HTTP_PROXY", url).start();
    let attempts = [
        ("tcp_through_proxy", "open.test:443", true),
        ("plain", "open.test:80", true),
        ("tunnel", "private.test:80", false),
        ("tunnel", "wild.test:80", true),
    ];
    assert_attempts(|request| gateway.post(request).reply(), &attempts);
    let heads = proxy.heads();
    let first_lines: Vec<&str> = heads.iter().filter_map(|head| head.lines().next()).collect();
    assert_eq!(first_lines, ["CONNECT open.test:443 HTTP/1.1", "GET http://open.test/ HTTP/1.1"]);
    heads.iter().for_each(|head| assert_contains(head, "Proxy-Authorization: Basic bWU6d29yZA=="));
    assert_eq!(exempt.heads().len(), 1);
    let expected =
        json!({"HTTPS_PROXY": "http://198.18.0.1:3128", "NODE_USE_ENV_PROXY": "1", "npm_config_no_proxy": "*"});
    let names: Vec<&String> = expected.as_object().unwrap().keys().collect();
    assert_eq!(content(&gateway.post(call(1, "describe", json!({"variables": names}))).reply())["variables"], expected);
}

#[test]
fn a_registry_is_open_until_the_server_has_spoken() {
    if !has_own_hosts() {
        return;
    }
    let mirror = MockHost::at("10.0.0.1:80");
    let setup =
        Setup::stateful("--sandbox --allowNet registry").command("npm_config_registry=http://mirror.test ./bunx");
    let fetch = json!([{"attempt": ["tunnel", "mirror.test:80"]}, {"attempt": ["tunnel", "open.test:80"]}]);
    let launcher = format!("#!/bin/sh\nexec ./fixture --on start '{fetch}'");
    let script = format!("cp '{}' .; chmod +x bunx; exec \"$@\" --allowRead fixture", fixture_path());
    let gateway = setup.file("bunx", &launcher).launched_by(&script).start();
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("tunnel", "mirror.test:80", false)]);
    assert_eq!(mirror.heads().len(), 1);
    gateway.wait_for_log("may not reach open.test");
}

#[test]
fn the_domains_of_vs_code_mean_what_they_say() {
    if !has_own_hosts() {
        return;
    }
    let _host = MockHost::at("11.0.0.1:80");
    let entry =
        |network: Value| json!({"command": fixture_path(), "sandboxEnabled": true, "sandbox": {"network": network}});
    let servers = json!({
        "some": entry(json!({"allowedDomains": ["*.test"], "deniedDomains": ["wild.test"]})),
        "all": entry(json!({"allowedDomains": ["*"]})),
        "few": entry(json!({})),
    });
    let everywhere = json!({"network": {"allowedDomains": ["open.test"], "deniedDomains": ["closed.test"]}});
    let file = json!({"servers": servers, "sandbox": everywhere}).to_string();
    let gateway = Setup::new("--config servers.json").without_command().file("servers.json", &file).start();
    for (server, reaches) in [("some", [true, false]), ("all", [true, true]), ("few", [false, false])] {
        let attempts = [
            ("tunnel", "open.test:80", true),
            ("tunnel", "a.wild.test:80", reaches[0]),
            ("tunnel", "wild.test:80", reaches[1]),
            ("tunnel", "closed.test:80", false),
        ];
        assert_attempts(super::entries::call_of(&gateway, server), &attempts);
        gateway.wait_for_log(&format!("Server {server} may not reach closed.test"));
    }
}

#[test]
fn the_proxy_serves_nobody_but_the_child_and_a_plain_request_brings_no_second_with_it() {
    if !has_own_hosts() {
        return;
    }
    let host = MockHost::at("11.0.0.1:80");
    let gateway = Setup::stateful("--sandbox --allowNet open.test --port 8000").start();
    let session = Session::open(&gateway);
    assert_attempts(|request| session.call(request), &[("two_requests", "open.test:80", false)]);
    let sockets = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
    let listening = sockets
        .lines()
        .filter(|line| line.contains(" 0A "))
        .filter_map(|line| line.split([' ', ':']).find(|it| it.len() == 4));
    let door = listening.map(|port| u16::from_str_radix(port, 16).unwrap()).find(|port| ![80, 8000].contains(port));
    let mut stranger = TcpStream::connect(("127.0.0.1", door.unwrap())).unwrap();
    stranger.write_all(b"CONNECT open.test:80 HTTP/1.1\r\n\r\n").ok();
    assert_eq!((stranger.read(&mut [0]).unwrap_or(0), host.heads().len()), (0, 1));
}

#[test]
fn a_child_reads_the_resolvers_file_after_it_has_been_replaced_and_nothing_beside_it() {
    if !has_sandbox() || !in_own_network("echo '# first' >/etc/resolv.conf; touch /etc/beside") {
        return;
    }
    let gateway = Setup::stateful("--sandbox").start();
    let session = Session::open(&gateway);
    for round in ["# second", "# third"] {
        std::fs::write("/etc/new", round).unwrap();
        std::fs::rename("/etc/new", "/etc/resolv.conf").unwrap();
        let attempts =
            [("read", "/etc/resolv.conf", true), ("write", "/etc/resolv.conf", false), ("read", "/etc/beside", false)];
        assert_attempts(|request| session.call(request), &attempts);
    }
}
