//! Decides who may call: the web origin, the host name and the token.

use super::request::Head;
use super::responder::Responder;
use crate::codec::http_head;
use crate::config::access::{self, Access, Cors};
use crate::hub::ports::Caller;
use crate::rpc::fault::Fault;
use std::ffi::CString;
use std::net::IpAddr;
use subtle::{Choice, ConstantTimeEq};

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
            let is_listed =
                exact.iter().any(|it| it.eq_ignore_ascii_case(origin)) || patterns.iter().any(|it| it.is_match(origin));
            responder.allowed_origin = is_listed.then(|| origin.into());
            is_listed
        }
    };
    // Desktop applications send origins of their own, which no web page can forge.
    let is_web = web.is_some() || origin == "null";
    if is_allowed || !is_web { Ok(()) } else { Err(Fault::http(403, "This Origin is not allowed (--cors)")) }
}

pub fn check_host(access: &Access, host: Option<&str>) -> Result<(), Fault> {
    let is_match = |allowed: &String| {
        host.is_some_and(|host| [host, without_port(host)].iter().any(|it| it.eq_ignore_ascii_case(allowed)))
    };
    let is_allowed = access.allowed_hosts.as_ref().is_none_or(|hosts| hosts.iter().any(is_match));
    if is_allowed { Ok(()) } else { Err(Fault::http(403, "This Host is not allowed (--allowedHosts)")) }
}

pub fn identify(access: &Access, head: &Head) -> Result<Caller, Fault> {
    let mut caller = Caller::default();
    if !access.tokens.is_empty() {
        let authorization = head.text("authorization").and_then(|value| value.split_once(' '));
        let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let mut offered =
            [bearer, head.text("x-api-key")].into_iter().flatten().map(|token| access::digest(token.trim().as_bytes()));
        let known = offered
            .find(|offered| access.tokens.iter().fold(Choice::from(0), |any, token| any | token.ct_eq(offered)).into());
        caller.token = known.ok_or_else(|| {
            Fault::http(401, "Send a valid token, as Authorization: Bearer or X-API-Key (--authToken)")
        })?;
    }
    let entries = access.header_to_env.iter().filter_map(|(header, variable)| {
        CString::new([variable.as_bytes(), b"=", http_head::values(head.headers, header).next()?].concat()).ok()
    });
    let entries: Vec<CString> = entries.collect();
    caller.variables = (!entries.is_empty()).then(|| entries.into());
    Ok(caller)
}
