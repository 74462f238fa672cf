//! Decides who may call: the web origin, the host name and the token.

use super::context::FrontContext;
use super::head::RequestHead;
use super::responder::{NotAdmitted, Responder};
use super::{oauth, router};
use crate::codec::fields::Field;
use crate::codec::http_head;
use crate::config::access::{Access, Cors, Hosts};
use crate::config::identity::{Identity, digest};
use crate::config::remote::is_localhost;
use crate::hub::Hub;
use crate::hub::ports::Caller;
use crate::rpc::fault::Fault;
use std::ffi::CString;
use std::net::IpAddr;
use std::rc::Rc;

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host)
}

fn is_loopback(authority: &str) -> bool {
    let host = without_port(authority).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical().is_loopback())
}

/// The `Origin` of a request.
struct WebOrigin<'a>(&'a str);

impl<'a> WebOrigin<'a> {
    fn of(head: &RequestHead<'a>) -> Option<Self> {
        let origin = http_head::once(head.fields.first(Field::Origin)?);
        Some(Self(str::from_utf8(origin).ok().filter(|origin| origin.len() <= 300).unwrap_or("null")))
    }

    fn web_authority(&self) -> Option<&str> {
        let (scheme, authority) = self.0.split_once("://")?;
        ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)).then_some(authority)
    }

    /// Desktop applications send origins of their own, which no page can forge.
    fn is_page(&self) -> bool {
        self.web_authority().is_some() || !self.0.contains("://") || self.0.to_ascii_lowercase().starts_with("file:")
    }

    fn is_allowed_by(&self, cors: &Cors) -> bool {
        match cors {
            Cors::Any => true,
            Cors::Off => self.web_authority().is_some_and(is_loopback),
            Cors::Listed { exact, patterns } => {
                exact.iter().any(|it| it.eq_ignore_ascii_case(self.0)) || patterns.iter().any(|it| it.is_match(self.0))
            }
        }
    }
}

/// Gives the responder the rules of the entry that the path names. A page that an entry refuses must not reach it
/// through a merged endpoint either.
pub fn take_entry_rules(hub: &Hub, head: &RequestHead, responder: &mut Responder) -> Result<(), Fault> {
    let Some((endpoint, name)) = router::addressee(hub, head) else { return Ok(()) };
    let rules = &hub.config.http.endpoint_rules;
    responder.rules = rules.get(name).cloned();
    let Some(page) = WebOrigin::of(head).filter(WebOrigin::is_page) else { return Ok(()) };
    let included = rules.iter().filter(|(name, _)| hub.servers().includes(endpoint, name));
    if included.filter_map(|(_, rules)| rules.cors.as_ref()).all(|cors| page.is_allowed_by(cors)) {
        return Ok(());
    }
    responder.allows_any_origin = Some(false);
    Err(Fault::http(403, "This Origin is not allowed by the \"cors\" of one of this endpoint's servers"))
}

/// Also tells the responder which origin to allow.
pub fn check_origin(access: &Access, head: &RequestHead, responder: &mut Responder) -> Result<(), Fault> {
    WebOrigin::of(head).map_or(Ok(()), |origin| judge_origin(access, &origin, responder))
}

fn judge_origin(access: &Access, origin: &WebOrigin, responder: &mut Responder) -> Result<(), Fault> {
    let cors = responder.cors(access);
    let is_allowed = origin.is_allowed_by(cors);
    let is_served = is_allowed || (!origin.is_page() && matches!(cors, Cors::Off));
    responder.allowed_origin = is_allowed.then(|| origin.0.into());
    if is_served { Ok(()) } else { Err(Fault::http(403, "This Origin is not allowed (--cors)")) }
}

pub fn check_host(access: &Access, host: Option<&[u8]>) -> Result<(), Fault> {
    let text = || host.and_then(|host| str::from_utf8(host).ok()).unwrap_or_default();
    let is_allowed = match &access.hosts {
        Hosts::Any => true,
        // Every browser sends a `Host`.
        Hosts::Loopback { more } => host.is_none() || is_own_name(text(), more),
        Hosts::Listed(hosts) => {
            hosts.iter().any(|allowed| [text(), without_port(text())].iter().any(|it| it.eq_ignore_ascii_case(allowed)))
        }
    };
    if is_allowed { Ok(()) } else { Err(Fault::http(403, "This Host is not allowed (--allowedHosts, --allowHost)")) }
}

fn is_own_name(authority: &str, more: &[String]) -> bool {
    let bare = |authority: &str| without_port(authority).trim_matches(['[', ']', '.']).to_lowercase();
    is_loopback(authority) || {
        let host = bare(authority);
        is_localhost(&host) || host == "0.0.0.0" || more.iter().any(|name| bare(name) == host)
    }
}

/// The caller, and the token that proved it. A refusal's challenge goes to the responder.
fn authenticate<'a>(
    context: &mut FrontContext,
    head: &RequestHead<'a>,
    responder: &mut Responder,
) -> Result<(Rc<Identity>, &'a str), NotAdmitted> {
    let authorization = head.text("authorization").and_then(|value| value.split_once(' '));
    let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, it)| it.trim());
    let access = &context.hub.config.access;
    let key = head.text("x-api-key").map(str::trim);
    let has_oauth = access.oauth.is_some();
    let holder = |token: &'a str| Some((access.holder_of(&digest(token.as_bytes()))?.clone(), token));
    // The gate knows static tokens too, and spares a long JWT a second digest.
    if let Some(found) = bearer.filter(|_| !has_oauth).into_iter().chain(key).find_map(holder) {
        return Ok(found);
    }
    if let Some(token) = bearer.filter(|_| has_oauth) {
        return Ok((oauth::identify(context, head, token, responder)?, token));
    }
    let advice = match (has_oauth, access.has_callers_file()) {
        (true, _) => "Log in with OAuth, or send a valid token as Authorization: Bearer",
        (false, true) => "Send a caller's valid token, as Authorization: Bearer or X-API-Key (--callers)",
        (false, false) => "Send a valid token, as Authorization: Bearer or X-API-Key (--authToken)",
    };
    let parameters = if has_oauth { oauth::challenge(context, head) } else { String::new() };
    responder.set_challenge(bearer.or(key).map(|_| "invalid_token"), &parameters);
    Err(Fault::http(401, advice).into())
}

pub fn identify(
    context: &mut FrontContext,
    head: &RequestHead,
    responder: &mut Responder,
) -> Result<Caller, NotAdmitted> {
    let access = &context.hub.config.access;
    let tells_callers_apart = access.demands_token() || !access.header_to_env.is_empty();
    if tells_callers_apart { find_caller(context, head, responder) } else { Ok(Caller::default()) }
}

fn find_caller(
    context: &mut FrontContext,
    head: &RequestHead,
    responder: &mut Responder,
) -> Result<Caller, NotAdmitted> {
    let demands_token = context.hub.config.access.demands_token();
    let (identity, token) = demands_token.then(|| authenticate(context, head, responder)).transpose()?.unzip();
    let access = &context.hub.config.access;
    let mut entries = Vec::new();
    for (header, variable) in &access.header_to_env {
        let Some(value) = http_head::values(head.fields.all, header).next() else { continue };
        let is_token = |token: &str| value.split(|&byte| byte == b' ').any(|word| word == token.as_bytes());
        if access.knows_callers() && token.is_some_and(is_token) {
            return Err(Fault::http(400, format!("{header} goes to the server, so it must not hold your token")).into());
        }
        entries.extend(CString::new([variable.as_bytes(), b"=", value].concat()).ok());
    }
    Ok(Caller::new(identity, entries))
}

pub fn not_local() -> Fault {
    Fault::http(403, "Without a token (--authToken) the status is shown only on the gateway's own machine")
}

/// A request from loopback may still be a proxy's, or that of a web page from elsewhere.
pub fn check_local(head: &RequestHead, host: Option<&[u8]>) -> Result<(), Fault> {
    let is_forwarded = ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| head.text(name).is_some());
    let is_own_page =
        head.text("origin").is_none_or(|origin| origin.split_once("://").is_some_and(|it| is_loopback(it.1)));
    let names_loopback = host.and_then(|host| str::from_utf8(host).ok()).is_some_and(is_loopback);
    if names_loopback && is_own_page && !is_forwarded { Ok(()) } else { Err(not_local()) }
}

/// Metrics and the status name every server, whichever ones the caller may use.
pub fn check_status_right(caller: &Caller) -> Result<(), Fault> {
    match caller.may_see_status() {
        true => Ok(()),
        false => Err(Fault::http(403, "This caller's entry does not have \"status\": true (--callers)")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::fields::HeaderFields;
    use crate::config::model::Config;

    fn with_head<T>(name: &str, value: &str, step: impl FnOnce(&RequestHead, &mut Responder) -> T) -> (T, Responder) {
        let headers = [httparse::Header { name, value: value.as_bytes() }];
        let mut responder = Responder::default();
        (
            step(
                &RequestHead {
                    method: "POST",
                    path: "/mcp",
                    has_trailing_slash: false,
                    query: "",
                    fields: &HeaderFields::new(&headers),
                },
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
