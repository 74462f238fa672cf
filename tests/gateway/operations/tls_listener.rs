//! `--tlsCert` and `--tlsKey`.

use super::servers::complaint;
use crate::remotes::host::Host;
use crate::remotes::tls::Authority;
use crate::support::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion, version};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

#[allow(deprecated, reason = "ring is the only provider that is built")]
fn connect(
    gateway: &Gateway,
    authority: &Authority,
    version: &'static SupportedProtocolVersion,
) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let client = ClientConnection::new(Arc::new(config.with_no_client_auth()), gateway.address.ip().into()).unwrap();
    StreamOwned::new(client, gateway.connect().socket().try_clone().unwrap())
}

#[test]
fn both_versions_carry_a_large_reply_and_close_properly() {
    let authority = Authority::generate();
    let gateway = authority.certify(Setup::stateless(""), "127.0.0.1", 2999).start();
    for version in [&version::TLS12, &version::TLS13] {
        let mut stream = connect(&gateway, &authority, version);
        let request = gateway.post(large_reply(1, 2 * MIB)).header("Accept", "application/json");
        stream.write_all(&request.header("Connection", "close").bytes()).unwrap();
        let response = io::read_to_string(stream).expect("the gateway sends close_notify");
        assert!(response.starts_with("HTTP/1.1 200") && response.contains(&"x".repeat(2 * MIB)));
    }
}

#[test]
fn a_kept_connection_is_closed_properly_at_shutdown() {
    let authority = Authority::generate();
    let mut gateway = authority.serve("");
    let mut stream = connect(&gateway, &authority, &version::TLS13);
    stream.write_all(&gateway.get("/metrics").bytes()).unwrap();
    stream.read_exact(&mut [0]).unwrap();
    gateway.stop(Signal::TERM);
    io::read_to_string(stream).expect("the gateway sends close_notify");
}

#[test]
fn websocket_is_served_over_tls() {
    let authority = Authority::generate();
    let gateway = authority.certify(Setup::new("--outputTransport ws"), "127.0.0.1", 2999).start();
    let stream = connect(&gateway, &authority, &version::TLS13);
    let (mut socket, _) = tungstenite::client(format!("wss://{}/message", gateway.address), stream).unwrap();
    socket.send(echo(1, "secure").to_string().into()).unwrap();
    assert_eq!(echoed(&parse(socket.read().unwrap().to_text().unwrap())), "secure");
}

#[test]
fn plain_http_and_a_stalled_handshake_get_nothing_and_harm_nobody() {
    let authority = Authority::generate();
    let gateway = authority.serve("");
    let _stalled = gateway.connect().write(b"\x16\x03\x01\x02\x00\x01");
    assert_lacks(&gateway.post(initialize(LATEST, json!({}))).begin().read_until_closed(), "jsonrpc");
    assert_eq!(gateway.journal.starts(), 0);
    let (_bridge, mut host) = Host::open(authority.trusting_bridge(&gateway));
    host.assert_served();
}

#[test]
fn a_missing_or_mismatched_key_stops_the_start() {
    let certified = || Authority::generate().certify(Setup::stateless(""), "127.0.0.1", 2999);
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    assert_contains(&complaint(Setup::stateless("--tlsCert cert.pem")), "--tlsKey");
    assert_contains(&complaint(certified().file("key.pem", &other_key)), "--tlsKey");
    assert_contains(&complaint(certified().file("key.pem", "")), "key.pem");
    assert_contains(&complaint(certified().file("cert.pem", &other_key)), "cert.pem");
}

#[test]
fn idle_connections_make_way_before_any_session_is_refused_or_evicted() {
    let authority = Authority::generate();
    let gateway = authority.certify(Setup::stateful("--shared --maxMemory 16MiB"), "127.0.0.1", 2999).start();
    let send = |request: Request| {
        let mut stream = connect(&gateway, &authority, &version::TLS13);
        stream.write_all(&request.header("Connection", "close").bytes()).unwrap();
        let response = io::read_to_string(stream).unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        response
    };
    let open_session = || assert_contains(&send(gateway.post(initialize(LATEST, json!({})))), "serverInfo");
    (0..40).for_each(|_| open_session());
    // More than the budget has room for.
    let _idle: Vec<_> = (0..330).map(|_| gateway.connect()).collect();
    // A connection that has only just been accepted is not yet idle.
    let_time_pass(500);
    open_session();
    assert_contains(&send(gateway.get("/metrics")), "\ntidegate_sessions 41\n");
}
