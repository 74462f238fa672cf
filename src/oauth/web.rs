//! The requests of a login, and the checks on every URL and text that a server or a provider supplies.

use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::clip;
use crate::config::oauth::OAuthConfig;
use crate::config::remote::{Origin, RemoteConfig, Transport, Url, parse_url};
use crate::fetch::fetched::Fetched;
use crate::fetch::request::Request;
use crate::limits;
use serde_json::Value;
use std::net::IpAddr;
use std::rc::Rc;

pub type Form<'a> = Vec<(&'a str, &'a str)>;

/// The server that is logged in to, and the way to its provider.
pub struct Web {
    pub remote: Rc<RemoteConfig>,
    pub config: Rc<OAuthConfig>,
    pub budget: Budget,
}

fn is_loopback(origin: &Origin) -> bool {
    origin.host == "localhost" || origin.host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical().is_loopback())
}

pub fn url_of(origin: &Origin, target: &str) -> String {
    format!("{}://{}{target}", if origin.is_tls { "https" } else { "http" }, origin.authority())
}

/// Without the query, and without a slash at the end.
pub fn path_of(target: &str) -> &str {
    target.split('?').next().unwrap_or_default().trim_end_matches('/')
}

/// Leaves out the fields that are empty.
pub fn encode(form: &[(&str, &str)]) -> String {
    let fields = form.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// A stranger's text, made fit for a log or a terminal.
pub fn printable(text: &str) -> String {
    clip(text, 200).replace(|c: char| !c.is_ascii_graphic(), " ")
}

/// The body, if it is a JSON object.
pub fn document(fetched: &Fetched) -> Option<Value> {
    serde_json::from_slice(&fetched.body).ok().filter(Value::is_object)
}

/// A member that is a string, neither empty nor too long.
pub fn text<'a>(document: &'a Value, name: &str) -> Option<&'a str> {
    document[name].as_str().filter(|text| (1..=limits::LOGIN_FIELD_BYTES).contains(&text.len()))
}

pub fn lists(document: &Value, name: &str, member: &str) -> bool {
    document[name].as_array().is_some_and(|members| members.iter().any(|it| it == member))
}

/// Some providers send a number as a string.
pub fn seconds(document: &Value, name: &str) -> Option<u64> {
    document[name].as_f64().or_else(|| document[name].as_str()?.parse().ok()).map(|seconds| seconds as u64)
}

/// Each scope once, in order, without those that RFC 6749 does not allow.
pub fn join_scopes<'a>(lists: impl IntoIterator<Item = &'a str>) -> String {
    let is_valid = |scope: &str| scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    let mut joined = String::new();
    for scope in lists.into_iter().flat_map(str::split_whitespace) {
        if joined.len() + scope.len() > limits::LOGIN_FIELD_BYTES {
            break;
        }
        if is_valid(scope) && !has_scope(&joined, scope) {
            joined.extend([if joined.is_empty() { "" } else { " " }, scope]);
        }
    }
    joined
}

pub fn has_scope(list: &str, scope: &str) -> bool {
    list.split(' ').any(|it| it == scope)
}

impl Web {
    pub fn server_url(&self) -> String {
        url_of(&self.remote.origin, &self.remote.target)
    }

    pub fn check_server(&self) -> Result<(), String> {
        match self.remote.origin.is_tls || is_loopback(&self.remote.origin) {
            true => Ok(()),
            false => Err("OAuth needs an https URL, except on loopback".into()),
        }
    }

    /// Only a server on this machine may point to this machine, and only there may TLS be left out.
    pub fn parse(&self, url: &str) -> Result<Url, String> {
        let refuse = |reason: &str| format!("the URL \"{}\" {reason}", printable(url));
        let parsed = parse_url(url).ok().filter(|it| it.authorization.is_none());
        let parsed = parsed.filter(|_| url.len() <= limits::LOGIN_FIELD_BYTES);
        let parsed = parsed.ok_or_else(|| refuse("is not a plain http or https URL"))?;
        if parsed.origin.is_local() && !self.remote.origin.is_local() {
            return Err(refuse("is on this machine, and the server is not"));
        }
        if !parsed.origin.is_tls && !is_loopback(&parsed.origin) {
            return Err(refuse("is not https"));
        }
        Ok(parsed)
    }

    /// The URL as it will be used, with all that is unusual escaped.
    pub fn checked(&self, url: &str) -> Result<String, String> {
        self.parse(url).map(|url| url_of(&url.origin, &url.target))
    }

    pub fn get(&self, url: &str) -> Result<Request, String> {
        let Url { origin, target, .. } = self.parse(url)?;
        Ok(Request {
            route: self.config.proxies.route(origin)?,
            method: "GET",
            target,
            headers: "Accept: application/json\r\n".into(),
            body: None,
            is_repeatable: true,
            expects_events: false,
            timeout: Some(limits::RESPONSE_TIMEOUT),
            max_body: Some(limits::SMALL_BODY_BYTES),
        })
    }

    /// The connection is not kept, as the next request is far off and must not meet one that is just closing.
    pub fn post(&self, url: &str, media_type: &str, body: &str) -> Result<Request, String> {
        let mut request = self.get(url)?;
        request.headers.extend(["Connection: close\r\nContent-Type: ", media_type, "\r\n"]);
        let body = Message::format(&self.budget, Pool::Request, format_args!("{body}"));
        let timeout = Some(limits::TOKEN_TIMEOUT);
        Ok(Request { method: "POST", body: Some(Rc::new(body)), is_repeatable: false, timeout, ..request })
    }

    /// A harmless request without a token, to hear the server's challenge.
    pub fn probe(&self) -> Result<Request, String> {
        let mut request = match self.remote.transport {
            Transport::Sse => self.get(&self.server_url())?,
            Transport::Streamable | Transport::Detect => {
                self.post(&self.server_url(), "application/json", r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#)?
            }
        };
        request.headers = request.headers.replacen("application/json", "application/json, text/event-stream", 1);
        request.headers.push_str(&self.remote.read_credentials()?.lines);
        Ok(request)
    }
}
