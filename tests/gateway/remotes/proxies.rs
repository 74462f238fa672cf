//! `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.

use super::host::{Host, assert_failed, bridge};
use super::mock::*;
use crate::support::*;

/// Sets these variables, and empties the others that the machine may have.
pub fn with_proxy_variables(setup: Setup, variables: &[(&str, &str)]) -> Setup {
    let names =
        ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"];
    names.map(|name| (name, "")).iter().chain(variables).fold(setup, |setup, (name, value)| setup.variable(name, value))
}

/// Only the proxy ever sees this name.
const URL: &str = "http://remote.test/mcp?tools[]=a";

fn bridge_by_proxy(name: &str, proxy: &str) -> Setup {
    with_proxy_variables(bridge("--logLevel debug --streamableHttp").arguments([URL.to_owned()]), &[(name, proxy)])
}

#[test]
fn a_proxy_gets_the_whole_url_and_its_own_credentials() {
    for name in ["HTTP_PROXY", "http_proxy", "ALL_PROXY"] {
        let proxy = Mock::start(Speaks::Legacy);
        let (gateway, mut host) =
            Host::open(bridge_by_proxy(name, &format!("http://user:secret%21@{}", proxy.address())));
        host.assert_served();
        for request in proxy.requests() {
            assert_eq!((&*request.target, request.header("Host")), (URL, Some("remote.test")));
            assert_eq!(request.header("Proxy-Authorization"), Some("Basic dXNlcjpzZWNyZXQh"));
        }
        assert_lacks(&gateway.log(), "secret");
    }
}

#[test]
fn a_loopback_remote_is_reached_directly() {
    let (remote, proxy) = (Mock::start(Speaks::Legacy), Mock::start(Speaks::Legacy));
    Host::open(with_proxy_variables(remote.bridge(""), &[("HTTP_PROXY", &proxy.url()), ("ALL_PROXY", &proxy.url())]));
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_proxy_that_is_down_is_named_and_not_bypassed() {
    let port = ClosedPort::reserve();
    let (_gateway, mut host) = Host::start(bridge_by_proxy("HTTP_PROXY", &port.address.to_string()));
    assert_failed(&host.call(initialize(LATEST, json!({}))), &format!("proxy {}", port.address));
}
