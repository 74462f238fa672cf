//! `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.

use super::host::{Host, assert_failed};
use super::mock::*;
use crate::support::*;

/// Sets these variables, and empties the others that the machine may have.
pub fn with_proxy_variables(setup: Setup, variables: &[(&str, &str)]) -> Setup {
    let names = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"];
    names.map(|name| (name, "")).iter().chain(variables).fold(setup, |setup, (name, value)| setup.variable(name, value))
}

#[test]
fn a_proxy_gets_the_whole_url_and_its_own_credentials() {
    for name in ["HTTP_PROXY", "http_proxy"] {
        let (remote, proxy) = (Mock::start(Speaks::Legacy), Mock::start(Speaks::Legacy));
        let url = format!("http://user:secret%21@{}", proxy.address());
        let (gateway, mut host) = Host::open(with_proxy_variables(remote.bridge("--logLevel debug"), &[(name, &url)]));
        host.assert_served();
        for request in proxy.requests() {
            assert_eq!(request.target, remote.url());
            assert_eq!(request.header("Host"), Some(&*remote.address().to_string()));
            assert_eq!(request.header("Proxy-Authorization"), Some("Basic dXNlcjpzZWNyZXQh"));
        }
        assert_eq!(remote.connections(), 0);
        assert_lacks(&gateway.log(), "secret");
    }
}

#[test]
fn no_proxy_exempts_the_hosts_that_it_names_and_no_others() {
    for (exemptions, is_exempt) in [
        ("*", true),
        ("example.test, 127.0.0.1", true),
        ("127.0.0.0/8", true),
        ("27.0.0.1", false),
        ("127.0.0.1:1", false),
        ("10.0.0.0/8,.example.test", false),
    ] {
        let (remote, proxy) = (Mock::start(Speaks::Legacy), Mock::start(Speaks::Legacy));
        let variables = [("HTTP_PROXY", &*proxy.address().to_string()), ("NO_PROXY", exemptions)];
        Host::open(with_proxy_variables(remote.bridge(""), &variables));
        assert_eq!((remote.connections() > 0, proxy.connections() > 0), (is_exempt, !is_exempt), "{exemptions}");
    }
}

#[test]
fn plain_http_does_not_use_the_proxy_for_https() {
    let (remote, proxy) = (Mock::start(Speaks::Legacy), Mock::start(Speaks::Legacy));
    Host::open(with_proxy_variables(remote.bridge(""), &[("HTTPS_PROXY", &proxy.url())]));
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_proxy_that_is_down_is_named_and_not_bypassed() {
    let (remote, port) = (Mock::start(Speaks::Legacy), ClosedPort::reserve());
    let variables = [("HTTP_PROXY", &*port.address.to_string())];
    let (_gateway, mut host) = Host::start(with_proxy_variables(remote.bridge(""), &variables));
    assert_failed(&host.call(initialize(LATEST, json!({}))), &format!("proxy {}", port.address));
    assert_eq!(remote.connections(), 0);
}
