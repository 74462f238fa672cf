//! Remotes over HTTPS, with a second gateway as the server.

use super::host::{Host, assert_failed, bridge};
use super::mock::*;
use super::proxies::with_proxy_variables;
use crate::support::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

const HANDSHAKE_RECORD: u8 = 0x16;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("Test authority {}", fastrand::u64(..)));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Makes the gateway listen with a certificate for `name`.
    pub fn certify(&self, setup: Setup, name: &str, expiry_year: i32) -> Setup {
        let (mut params, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = date_time_ymd(expiry_year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).unwrap();
        let setup = setup.file("cert.pem", &certificate.pem()).file("key.pem", &key.serialize_pem());
        setup.flags("--tlsCert cert.pem --tlsKey key.pem")
    }

    pub fn serve(&self, flags: &str) -> Gateway {
        self.certify(Setup::stateful(flags), "127.0.0.1", 2999).start()
    }

    pub fn trusting_bridge(&self, remote: &Gateway) -> Setup {
        bridge_to(remote).flags("--caFile ca.pem").file("ca.pem", &self.pem())
    }
}

fn bridge_to(remote: &Gateway) -> Setup {
    bridge(&format!("--streamableHttp https://{}/mcp", remote.address))
}

#[test]
fn a_private_authority_is_trusted_by_flag_or_variable() {
    let authority = Authority::generate();
    let remote = authority.serve("");
    let bundle = Authority::generate().pem() + &authority.pem().replace('\n', "\r\n");
    let by_variable = bridge_to(&remote).variable("SSL_CERT_FILE", "bundle.pem").file("bundle.pem", &bundle);
    for setup in [authority.trusting_bridge(&remote), by_variable] {
        let (_gateway, mut host) = Host::open(setup);
        let text = "x".repeat(MIB);
        assert!(echoed(&host.call(echo(1, &text))) == text);
    }
}

#[test]
fn a_host_name_is_checked_against_the_certificate() {
    let authority = Authority::generate();
    let remote = authority.certify(Setup::new(""), "localhost", 2999).start();
    let setup = bridge(&format!("--sse https://localhost:{}/sse --caFile ca.pem", remote.address.port()));
    let (_gateway, mut host) = Host::open(setup.file("ca.pem", &authority.pem()));
    host.assert_served();
}

#[test]
fn each_bad_certificate_is_refused_with_its_cause() {
    let (trusted, unknown) = (Authority::generate(), Authority::generate());
    for (issuer, name, expiry_year, cause) in [
        (&trusted, "other.test", 2999, "host name"),
        (&trusted, "127.0.0.1", 2001, "expired"),
        (&unknown, "127.0.0.1", 2999, "--caFile"),
    ] {
        let remote = issuer.certify(Setup::stateful(""), name, expiry_year).start();
        let (_gateway, mut host) = Host::start(trusted.trusting_bridge(&remote));
        let reply = host.call(initialize(LATEST, json!({})));
        assert_failed(&reply, "certificate");
        assert_failed(&reply, cause);
        assert_eq!(remote.journal.starts(), 0);
    }
}

#[test]
fn a_remote_without_tls_is_not_spoken_to_in_the_clear() {
    let (sender, first_bytes) = mpsc::channel();
    let remote = Listener::start(move |mut socket| {
        let mut first = [0];
        socket.read_exact(&mut first).ok();
        sender.send(first[0]).ok();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n").ok();
        io::copy(&mut socket, &mut io::sink()).ok();
    });
    let (_gateway, mut host) = Host::start(bridge(&format!("--streamableHttp https://{}/mcp", remote.address)));
    assert_failed(&host.call(initialize(LATEST, json!({}))), "TLS");
    assert_eq!(first_bytes.try_iter().collect::<BTreeSet<u8>>(), [HANDSHAKE_RECORD].into());
}

#[test]
#[allow(deprecated, reason = "ring is the only provider that is built")]
fn a_connection_to_a_remote_is_closed_properly() {
    let (authority, key) = (Authority::generate(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority.0).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.into()], key.serialize_der().try_into().unwrap());
    let (config, (sender, endings)) = (Arc::new(config.unwrap()), mpsc::channel());
    let remote = Listener::start(move |socket| {
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut reader = BufReader::new(rustls::StreamOwned::new(connection, socket));
        Seen::read(&mut reader);
        reader.get_mut().write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").ok();
        sender.send(io::read_to_string(reader)).ok();
    });
    let setup = bridge(&format!("--sse https://{}/sse --caFile ca.pem", remote.address));
    let (_gateway, mut host) = Host::start(setup.file("ca.pem", &authority.pem()));
    assert_failed(&host.call(initialize(LATEST, json!({}))), "HTTP 403");
    host.close_input();
    endings.recv_timeout(PATIENCE).unwrap().expect("the gateway sends close_notify");
}

#[test]
fn a_ca_file_without_a_certificate_stops_the_start() {
    let remote = Authority::generate().serve("");
    let mut gateway = bridge_to(&remote).flags("--caFile ca.pem").file("ca.pem", "not a certificate").spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(1));
    assert_contains(&gateway.stderr(), "ca.pem");
}

#[test]
fn a_proxy_tunnels_https_and_sees_no_credential() {
    let authority = Authority::generate();
    let remote = authority.certify(Setup::stateful("--authToken secret-token"), "remote.test", 2999).start();
    let (address, (sender, requests)) = (remote.address, mpsc::channel());
    let proxy = Listener::start(move |mut client| {
        let mut reader = BufReader::new(client.try_clone().unwrap());
        let (Some(request), Ok(mut server)) = (Seen::read(&mut reader), TcpStream::connect(address)) else { return };
        sender.send(request).ok();
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").ok();
        let mut from_server = server.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut from_server, &mut client));
        io::copy(&mut reader, &mut server).ok();
        server.shutdown(Shutdown::Both).ok();
    });
    let variables = [("HTTPS_PROXY", &*format!("http://user:word@{}", proxy.address))];
    let setup = bridge("--streamableHttp https://remote.test/mcp --oauth2Bearer secret-token --caFile ca.pem");
    let setup = setup.flags(&format!("--header Host:{address}")).file("ca.pem", &authority.pem());
    let (_gateway, mut host) = Host::open(with_proxy_variables(setup, &variables));
    host.assert_served();
    let request = requests.try_recv().expect("the proxy was used");
    assert_eq!((&*request.method, &*request.target), ("CONNECT", "remote.test:443"));
    assert_eq!(request.header("Proxy-Authorization"), Some("Basic dXNlcjp3b3Jk"));
    assert_eq!(request.header("Authorization"), None);
}

#[test]
fn a_proxy_that_refuses_the_tunnel_is_named() {
    let (setup, proxy) = (bridge("--streamableHttp https://remote.test/mcp"), Mock::start(Speaks::Legacy));
    proxy.refuse_all(Some(407));
    let (_gateway, mut host) = Host::start(with_proxy_variables(setup, &[("HTTPS_PROXY", &proxy.url())]));
    let reply = host.call(initialize(LATEST, json!({})));
    assert_failed(&reply, "proxy");
    assert_failed(&reply, "407");
}
