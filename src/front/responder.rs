//! Writes response heads, and responses that are complete at once.

use super::context::FrontContext;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::config::access::{Access, Cors};
use crate::config::identity::Identity;
use crate::config::settings::http::EndpointRules;
use crate::mcp::names::SessionName;
use crate::observe::trace_context::Parent;
use crate::rpc::fault::Fault;
use std::rc::Rc;

/// The whole response has been written.
pub struct Answered;

/// Why a request is not let in.
pub enum NotAdmitted {
    Fault(Fault),
    /// Its token cannot be judged until the provider's keys have been fetched.
    AwaitsKeys,
}

/// How long the JWT lasts with which a stream was opened.
pub struct TokenLease {
    pub end: Time,
    pub caller: Rc<Identity>,
}

impl NotAdmitted {
    pub fn lacks_keys() -> Fault {
        Fault::http(503, "The token cannot be checked, as the provider's keys cannot be fetched (--oauthIssuer)")
    }
}

impl From<Fault> for NotAdmitted {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What the request decided about its response.
#[derive(Default)]
pub struct Responder {
    pub lease: Option<Box<TokenLease>>,
    pub is_http_1_1: bool,
    pub keeps_alive: bool,
    is_head: bool,
    /// Those of the entry whose URL this is.
    pub rules: Option<Rc<EndpointRules>>,
    pub allowed_origin: Option<Box<str>>,
    /// Set for a page to which `--cors` does not apply.
    pub allows_any_origin: Option<bool>,
    /// The value of `WWW-Authenticate`.
    pub challenge: Option<Box<str>>,
    pub session: Option<SessionName>,
    /// Some clients end their whole session at any HTTP error, so there a call's failure goes with status 200.
    pub is_in_session: bool,
    /// The seconds that a caller past its rate must wait.
    pub retry_after: u8,
    /// Read only when there is a collector.
    pub trace_header: Option<Box<Parent>>,
}

const BEARER: &str = r#"Bearer realm="tidegate""#;
/// What a web page may read beside the body.
const EXPOSED_HEADERS: &str = "Mcp-Session-Id, WWW-Authenticate, Retry-After";

/// The status line of any response but a 200, and the headers that this status always has.
fn status_lines(status: u16) -> &'static str {
    match status {
        101 => "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n",
        201 => "HTTP/1.1 201 Created\r\n",
        202 => "HTTP/1.1 202 Accepted\r\n",
        204 => "HTTP/1.1 204 No Content\r\n",
        303 => "HTTP/1.1 303 See Other\r\n",
        400 => "HTTP/1.1 400 Bad Request\r\n",
        401 => "HTTP/1.1 401 Unauthorized\r\n",
        403 => "HTTP/1.1 403 Forbidden\r\n",
        404 => "HTTP/1.1 404 Not Found\r\n",
        405 => "HTTP/1.1 405 Method Not Allowed\r\n",
        406 => "HTTP/1.1 406 Not Acceptable\r\n",
        408 => "HTTP/1.1 408 Request Timeout\r\n",
        410 => "HTTP/1.1 410 Gone\r\n",
        413 => "HTTP/1.1 413 Content Too Large\r\n",
        415 => "HTTP/1.1 415 Unsupported Media Type\r\n",
        426 => {
            "HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        }
        429 => "HTTP/1.1 429 Too Many Requests\r\n",
        431 => "HTTP/1.1 431 Request Header Fields Too Large\r\n",
        503 => "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n",
        _ => "HTTP/1.1 500 Internal Server Error\r\n",
    }
}

impl Responder {
    pub fn new(is_http_1_1: bool, keeps_alive: bool, is_head: bool) -> Self {
        Self { is_http_1_1, keeps_alive, is_head, ..Self::default() }
    }

    pub fn set_challenge(&mut self, error: Option<&str>, parameters: &str) {
        let error = error.map(|error| format!(", error=\"{error}\"")).unwrap_or_default();
        self.challenge = Some(format!("{BEARER}{error}{parameters}").into());
    }

    pub fn cors<'a>(&'a self, access: &'a Access) -> &'a Cors {
        self.rules.as_ref().and_then(|rules| rules.cors.as_ref()).unwrap_or(&access.cors)
    }

    pub fn stays_open(&self, context: &FrontContext) -> bool {
        self.keeps_alive && !context.hub.is_draining()
    }

    /// Writes the headers that every response has. The caller ends the head.
    pub fn begin(&self, context: &mut FrontContext, status: u16) {
        let stays_open = self.stays_open(context);
        let outbox = &mut *context.outbox;
        let config = &context.hub.config;
        outbox.reserve(512);
        if status == 200 {
            outbox.push(b"HTTP/1.1 200 OK\r\nDate: ");
        } else {
            outbox.push_format(format_args!("{}Date: ", status_lines(status)));
        }
        outbox.push(context.date);
        outbox.push(b"\r\n");
        let own_headers = self.rules.as_ref().and_then(|rules| rules.response_headers.as_ref());
        let headers = own_headers.unwrap_or(&config.http.response_headers);
        if !headers.is_empty() {
            outbox.push(headers);
        }
        match (stays_open, self.is_http_1_1) {
            _ if status == 101 => {}
            (false, _) => outbox.push("Connection: close\r\n"),
            (true, false) => outbox.push("Connection: keep-alive\r\n"),
            (true, true) => {}
        }
        if status == 429 {
            outbox.push_format(format_args!("Retry-After: {}\r\n", self.retry_after));
        }
        if let Some(challenge) = self.challenge.as_deref().or((status == 401).then_some(BEARER)) {
            outbox.push_format(format_args!("WWW-Authenticate: {challenge}\r\n"));
        }
        let allowed = match self.cors(&config.access) {
            _ if self.allows_any_origin.is_some() => (self.allows_any_origin == Some(true)).then_some("*"),
            Cors::Off if self.allowed_origin.is_none() => None,
            Cors::Any => Some("*"),
            Cors::Off | Cors::Listed { .. } => {
                outbox.push("Vary: Origin\r\n");
                self.allowed_origin.as_deref()
            }
        };
        if let Some(origin) = allowed {
            outbox.push_format(format_args!(
                "Access-Control-Allow-Origin: {origin}\r\nAccess-Control-Expose-Headers: {EXPOSED_HEADERS}\r\n"
            ));
        }
        if let Some(session) = &self.session {
            outbox.push_format(format_args!("Mcp-Session-Id: {}{session}\r\n", config.http.session_prefix));
        }
    }

    /// For a body of this length.
    pub fn end_head(context: &mut FrontContext, length: usize) {
        context.outbox.push(b"Content-Length: ");
        context.outbox.push_number(length);
        context.outbox.push(b"\r\n\r\n");
    }

    pub fn empty(&self, context: &mut FrontContext, status: u16) -> Answered {
        self.begin(context, status);
        context.outbox.push(if status == 204 { "\r\n" } else { "Content-Length: 0\r\n\r\n" });
        Answered
    }

    pub fn text(&self, context: &mut FrontContext, status: u16, content_type: &str, body: &str) -> Answered {
        self.begin(context, status);
        self.end_with_text(context, content_type, body)
    }

    pub fn end_with_text(&self, context: &mut FrontContext, content_type: &str, body: &str) -> Answered {
        context.outbox.push_format(format_args!("Content-Type: {content_type}\r\n"));
        Self::end_head(context, body.len());
        context.outbox.push(if self.is_head { "" } else { body });
        Answered
    }

    pub fn json(&self, context: &mut FrontContext, status: u16, body: &Message) -> Answered {
        self.begin(context, status);
        self.end_with_json(context, body)
    }

    fn end_with_json(&self, context: &mut FrontContext, body: &Message) -> Answered {
        context.outbox.push(b"Content-Type: application/json\r\n");
        Self::end_head(context, body.len());
        if !self.is_head {
            context.outbox.push_message(body);
        }
        Answered
    }

    pub fn fault(&self, context: &mut FrontContext, fault: &Fault, id: Option<&str>) -> Answered {
        log::debug!("Refusing a request with {}: {}", fault.status, fault.message);
        self.json(context, fault.status, &fault.response(id, &context.hub.budget, Pool::Reply))
    }

    pub fn method_not_allowed(&self, context: &mut FrontContext, allowed: &str) -> Answered {
        self.begin(context, 405);
        context.outbox.push_format(format_args!("Allow: {allowed}\r\n"));
        self.end_with_json(
            context,
            &Fault::http(405, "Method not allowed.").response(None, &context.hub.budget, Pool::Reply),
        )
    }
}
