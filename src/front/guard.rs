//! Decides who may call: the web origin, the host name and the token.

use super::head::Head;
use super::responder::Responder;
use crate::codec::http_head;
use crate::config::access::{Access, Cors};
use crate::config::identity::digest;
use crate::hub::ports::Caller;
use crate::rpc::fault::Fault;
use std::ffi::CString;
use std::net::IpAddr;

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host)
}

fn is_loopback(authority: &str) -> bool {
    let host = without_port(authority).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Also tells the responder which origin to allow.
pub fn check_origin(access: &Access, head: &Head, responder: &mut Responder) -> Result<(), Fault> {
    let Some(origin) = http_head::values(head.headers, "origin").next() else { return Ok(()) };
    let origin = str::from_utf8(origin).ok().filter(|origin| origin.len() <= 300).unwrap_or("null");
    let web = origin
        .split_once("://")
        .filter(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)));
    let is_allowed = match &access.cors {
        Cors::Any => true,
        Cors::Off => web.is_some_and(|(_, authority)| is_loopback(authority)),
        Cors::Listed { exact, patterns } => {
            exact.iter().any(|it| it.eq_ignore_ascii_case(origin)) || patterns.iter().any(|it| it.is_match(origin))
        }
    };
    responder.allowed_origin = is_allowed.then(|| origin.into());
    // Desktop applications send origins of their own, which no web page can forge.
    let is_web = web.is_some() || origin == "null";
    if is_allowed || !is_web { Ok(()) } else { Err(Fault::http(403, "This Origin is not allowed (--cors)")) }
}

pub fn check_host(access: &Access, host: Option<&[u8]>) -> Result<(), Fault> {
    let Some(hosts) = &access.allowed_hosts else { return Ok(()) };
    let host = host.and_then(|host| str::from_utf8(host).ok());
    let is_match = |allowed: &String| {
        host.is_some_and(|host| [host, without_port(host)].iter().any(|it| it.eq_ignore_ascii_case(allowed)))
    };
    if hosts.iter().any(is_match) { Ok(()) } else { Err(Fault::http(403, "This Host is not allowed (--allowedHosts)")) }
}

/// Also tells the responder whether a token was offered.
pub fn identify(access: &Access, head: &Head, responder: &mut Responder) -> Result<Caller, Fault> {
    let mut identity = None;
    if access.demands_token() {
        let authorization = head.text("authorization").and_then(|value| value.split_once(' '));
        let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let tokens = [bearer, head.text("x-api-key")];
        responder.was_offered_token = tokens.iter().any(Option::is_some);
        identity = tokens.into_iter().flatten().find_map(|token| access.holder_of(&digest(token.trim().as_bytes())));
        if identity.is_none() {
            return Err(Fault::http(401, "Send a valid token, as Authorization: Bearer or X-API-Key (--authToken)"));
        }
    }
    let entries = access.header_to_env.iter().filter_map(|(header, variable)| {
        CString::new([variable.as_bytes(), b"=", http_head::values(head.headers, header).next()?].concat()).ok()
    });
    Ok(Caller::new(identity.cloned(), entries.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::Config;

    fn with_head<T>(name: &str, value: &str, step: impl FnOnce(&Head, &mut Responder) -> T) -> (T, Responder) {
        let (headers, mut responder) = ([httparse::Header { name, value: value.as_bytes() }], Responder::default());
        (
            step(
                &Head { method: "POST", path: "/mcp", has_trailing_slash: false, query: "", headers: &headers },
                &mut responder,
            ),
            responder,
        )
    }

    #[test]
    fn without_cors_only_a_loopback_page_is_allowed_and_told_so() {
        let access = Config::for_test("--demo").access;
        let cases = [
            ("http://localhost:6274", true, true),
            ("vscode-file://app", true, false),
            ("http://localhost.example", false, false),
        ];
        for (origin, is_served, is_named) in cases {
            let (outcome, responder) =
                with_head("Origin", origin, |head, responder| check_origin(&access, head, responder));
            assert_eq!((outcome.is_ok(), responder.allowed_origin.is_some()), (is_served, is_named), "{origin}");
        }
    }

    #[test]
    fn a_host_is_allowed_with_any_port_and_in_any_case() {
        let access = Config::for_test("--demo --allowedHosts mcp.example").access;
        let hosts = [Some("MCP.example:8443"), Some("mcp.example.other"), None];
        assert_eq!(hosts.map(|host| check_host(&access, host.map(str::as_bytes)).is_ok()), [true, false, false]);
    }
}
