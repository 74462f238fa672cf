//! The Streamable HTTP endpoint, for clients of either era.

use super::context::Context;
use super::head::Head;
use super::responder::Responder;
use super::response::{Form, Response, Served};
use crate::base::budget::Pool;
use crate::base::text::{Frame, Text};
use crate::codec::http_head::{self, is_media_type, is_same};
use crate::hub::ports::{Caller, Carrier, Sender, ServerId, SessionId};
use crate::hub::{Resumption, Transport};
use crate::mcp::code::SESSION_NOT_FOUND;
use crate::mcp::headers::{Mirrored, PARAM_PREFIX};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::names::{EventId, Secret, SessionName};
use crate::mcp::version::{Era, MODERN, Version};
use crate::rpc::envelope::{self, Envelope, Kind};
use crate::rpc::fault::Fault;
use crate::rpc::json;
use crate::rpc::syntax::Outline;
use compact_str::CompactString;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Post,
    Get,
    Delete,
    Other,
}

pub struct Headers {
    verb: Verb,
    takes_json: bool,
    names_events: bool,
    takes_events: bool,
    /// The inner `None` is an id that this gateway cannot have made.
    session: Option<Option<SessionName>>,
    last_event: Option<EventId>,
    mirrored: Mirrored,
}

pub fn check_content(head: &Head) -> Result<(), Fault> {
    if !http_head::values(head.headers, "content-type")
        .next()
        .is_some_and(|value| is_media_type(value, "application/json"))
    {
        return Err(Fault::http(415, "Unsupported Media Type: Content-Type must be application/json"));
    }
    if http_head::list(head.headers, "content-encoding")
        .any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
    {
        return Err(Fault::http(
            415,
            "Unsupported Media Type: a body with a Content-Encoding, such as gzip, is not accepted",
        ));
    }
    Ok(())
}

/// Whether a member of `Accept` names this media type, and not in order to decline it.
#[inline(always)]
fn accepts(range: &[u8], media_type: &str) -> bool {
    is_media_type(range, media_type) && (range.len() == media_type.len() || !is_declined(&range[media_type.len()..]))
}

fn is_declined(parameters: &[u8]) -> bool {
    let weight =
        parameters.split(|&byte| byte == b';').skip(1).find_map(|parameter| parameter.trim_ascii().strip_prefix(b"q="));
    weight.is_some_and(|weight| weight.iter().all(|byte| matches!(byte, b'0' | b'.')))
}

fn session_named(value: &[u8]) -> Option<SessionName> {
    // Most ids are a bare secret, which needs no search.
    Secret::from_ascii(value).map(SessionName::Stored).or_else(|| {
        // A proxy may join a repeated header.
        SessionName::parse(str::from_utf8(value).ok()?.rsplit(',').next()?.trim_ascii())
    })
}

impl Headers {
    pub fn new(head: &Head) -> Result<Self, Fault> {
        let verb = match head.method {
            "POST" => check_content(head).map(|()| Verb::Post)?,
            "GET" => Verb::Get,
            "DELETE" => Verb::Delete,
            _ => Verb::Other,
        };
        let (mut has_ranges, mut takes_json, mut names_events, mut takes_any) = (false, false, false, false);
        for range in http_head::list(head.headers, "accept").filter(|range| !range.is_empty()) {
            has_ranges = true;
            match range.first().map(u8::to_ascii_lowercase) {
                Some(b'a') => takes_json |= accepts(range, "application/json") || accepts(range, "application/*"),
                Some(b't') => names_events |= accepts(range, "text/event-stream") || accepts(range, "text/*"),
                Some(_) | None => takes_any |= accepts(range, "*/*"),
            }
        }
        takes_any |= !has_ranges;
        let (mut session, mut mirrored) = (None, Mirrored::default());
        for header in head
            .headers
            .iter()
            .filter(|header| matches!(header.name.as_bytes(), [b'm' | b'M', b'c' | b'C', b'p' | b'P', b'-', ..]))
        {
            let name = header.name.as_bytes();
            if is_same(name, "mcp-session-id") {
                if !header.value.is_empty() {
                    session = Some(session_named(header.value));
                }
                continue;
            }
            let value = str::from_utf8(header.value).unwrap_or("\u{fffd}");
            // A repeated header counts as the list of its values, which then matches nothing.
            let add = |slot: &mut Option<CompactString>| match slot {
                Some(earlier) if *earlier != value => earlier.extend([", ", value]),
                _ => *slot = Some(value.into()),
            };
            if is_same(name, "mcp-protocol-version") && !value.is_empty() {
                add(&mut mirrored.version);
            } else if is_same(name, "mcp-method") {
                add(&mut mirrored.method);
            } else if is_same(name, "mcp-name") {
                add(&mut mirrored.name);
            } else if let Some((_, name)) =
                header.name.split_at_checked(PARAM_PREFIX.len()).filter(|it| it.0.eq_ignore_ascii_case(PARAM_PREFIX))
            {
                mirrored.params.push((name.into(), value.into()));
            }
        }
        let last_event = head.text("last-event-id").and_then(EventId::parse);
        Ok(Self {
            verb,
            takes_json: takes_json || takes_any,
            names_events,
            takes_events: names_events || takes_any,
            session,
            last_event,
            mirrored,
        })
    }

    fn is_modern(&self) -> bool {
        self.mirrored.version.as_deref() == Some(MODERN)
    }
}

pub fn serve(
    context: &mut Context,
    responder: &mut Responder,
    server: ServerId,
    caller: Caller,
    headers: Headers,
    body: Frame,
) -> Result<Served, Fault> {
    let has_sessions = context.hub.is_stateful(server) && !headers.is_modern();
    let mut sender = Sender::new(server, caller);
    sender.trace_header = responder.trace_header.as_deref().copied();
    let mut endpoint = Endpoint { context, responder, sender, headers };
    match (endpoint.headers.verb, has_sessions) {
        (Verb::Post, _) => {
            let mut outline = Outline::default();
            let text = json::validate_outlining(body, &endpoint.context.hub.budget, Pool::Request, &mut outline)
                .map_err(|invalid| Fault::parse(&invalid.reason))?;
            Ok(endpoint.post(&text, &outline).unwrap_or_else(|fault| endpoint.refuse(&text, fault)))
        }
        (Verb::Get, true) => endpoint.get(),
        (Verb::Delete, true) => {
            let session = endpoint.find_session()?;
            endpoint.context.hub.end_session(session, &Fault::failed("The session was deleted"));
            Ok(endpoint.responder.empty(endpoint.context, 200).into())
        }
        (_, true) => Ok(endpoint.responder.method_not_allowed(endpoint.context, "GET, POST, DELETE").into()),
        (_, false) => Ok(endpoint.responder.method_not_allowed(endpoint.context, "POST").into()),
    }
}

struct Endpoint<'a, 'b> {
    context: &'a mut Context<'b>,
    responder: &'a mut Responder,
    sender: Sender,
    headers: Headers,
}

impl Endpoint<'_, '_> {
    fn refuse(&mut self, text: &str, mut fault: Fault) -> Served {
        // With an id, some clients take this for the failure of one call, and never start a new session.
        let id = envelope::readable_id(text).filter(|_| fault.code != SESSION_NOT_FOUND);
        let is_request = id.is_some() && json::get(text, "method").is_some();
        if fault.status == 503 && is_request && self.responder.is_in_session {
            fault.status = 200;
        }
        self.responder.fault(self.context, &fault, id).into()
    }

    fn find_session(&mut self) -> Result<SessionId, Fault> {
        let name = self.headers.session.clone().ok_or_else(|| {
            Fault::http(400, "Bad Request: the Mcp-Session-Id header is missing; send initialize first")
        })?;
        let found = if let Some(SessionName::Stored(secret)) = name {
            self.context.hub.find_session(secret, &self.sender, false)
        } else {
            None
        };
        let session = found.ok_or_else(|| Fault::new(404, SESSION_NOT_FOUND, "Session not found"))?;
        (self.sender.session, self.responder.session) = (Some(session), name);
        self.responder.is_in_session = true;
        self.read_version().map(|()| session)
    }

    fn read_version(&mut self) -> Result<(), Fault> {
        let Some(stated) = &self.headers.mirrored.version else { return Ok(()) };
        self.sender.version = Version::parse(stated);
        if self.sender.version.is_some()
            || self.sender.session.is_some_and(|session| self.context.hub.has_agreed_on(session, stated))
        {
            return Ok(());
        }
        Err(Fault::http(
            400,
            format!("Bad Request: unsupported protocol version (supported: {}, {MODERN})", Version::list()),
        ))
    }

    /// Finds out who sent a legacy message that is not `initialize`.
    fn identify(&mut self) -> Result<(), Fault> {
        let (hub, server) = (&self.context.hub, self.sender.server);
        // The merged endpoint serves a client without a session too, as its stateless entries would.
        if hub.is_stateful(server) && (self.headers.session.is_some() || !hub.is_merged(server)) {
            return self.find_session().map(drop);
        }
        if let Some(Some(SessionName::Visitor(visitor))) = self.headers.session.take() {
            self.sender.visitor = Some(visitor);
            // Another replica can serve this client, and a 503 is what sends it there.
            self.responder.is_in_session = !self.context.hub.is_draining();
        }
        self.read_version()
    }

    fn get(&mut self) -> Result<Served, Fault> {
        let session = self.find_session()?;
        if !self.headers.takes_events {
            return Err(Fault::http(406, "Not Acceptable: a GET must accept text/event-stream"));
        }
        Ok(match self.context.hub.resume(self.context.conn, session, self.headers.last_event)? {
            Resumption::Live(exchange) => Served::Pending(Response::new(Some(exchange), Form::Standing, true)),
            Resumption::Replayed => Served::Pending(Response::new(None, Form::Standing, true)),
            Resumption::Finished => self.responder.empty(self.context, 204).into(),
        })
    }

    fn form(&self, era: Era, method: Method) -> Result<(Form, Carrier), Fault> {
        let Headers { takes_json, names_events, takes_events, .. } = self.headers;
        let conn = self.context.conn;
        let streams =
            (names_events && !self.context.hub.config.http.json_response) || (method == Method::Listen && takes_events);
        match (streams, era) {
            (true, Era::Modern) if takes_json => Ok((Form::Either, Carrier::Events(conn))),
            (true, _) => Ok((Form::Events, Carrier::Events(conn))),
            (false, _) if takes_json || names_events => Ok((Form::Json, Carrier::Json(conn))),
            (false, _) => Err(Fault::http(406, "Not Acceptable: accept application/json or text/event-stream")),
        }
    }

    fn post(&mut self, text: &Text, outline: &Outline) -> Result<Served, Fault> {
        if let Some(members) = envelope::batch(text) {
            return self.post_batch(text, &members?);
        }
        let message = Incoming::new(Envelope::read(text, outline)?)?;
        let is_modern = message.era() == Era::Modern || self.headers.is_modern();
        match (message.envelope.kind, is_modern) {
            (Kind::Response, true) => {
                return Err(Fault::invalid_request("in this revision a client sends no responses"));
            }
            (Kind::Notification, true) => {}
            (Kind::Request, true) => {
                self.headers.mirrored.check(&message)?;
                self.sender.param_headers = Some(std::mem::take(&mut self.headers.mirrored.params));
            }
            (Kind::Request, false) if message.is_initialize() => return self.initialize(text, &message),
            (_, false) => self.identify()?,
        }
        if message.envelope.kind == Kind::Request {
            return self.request(text, &message);
        }
        self.context.hub.handle_notice(&self.sender, text, &message)?;
        Ok(self.responder.empty(self.context, 202).into())
    }

    fn post_batch(&mut self, text: &Text, members: &[&str]) -> Result<Served, Fault> {
        if self.headers.is_modern() {
            return Err(Fault::invalid_request("this revision has no batches"));
        }
        if members.iter().any(|member| Incoming::scan(member).is_ok_and(|member| member.is_initialize())) {
            return Err(Fault::invalid_request("initialize cannot be part of a batch"));
        }
        self.identify()?;
        let (form, carrier) = self.form(Era::Legacy, Method::Other)?;
        Ok(match self.context.hub.handle_batch(&mut self.sender, carrier, text, members)? {
            Some(exchange) => Served::Pending(Response::new(Some(exchange), form, true)),
            None => self.responder.empty(self.context, 202).into(),
        })
    }

    fn initialize(&mut self, text: &Text, request: &Incoming) -> Result<Served, Fault> {
        if !self.context.hub.is_stateful(self.sender.server) {
            return self.request(text, request);
        }
        if self.headers.session.is_some() {
            self.find_session()?;
            return Err(Fault::invalid_request("the session is initialized already"));
        }
        // Nothing is started for a request that will be refused.
        self.form(Era::Legacy, request.method)?;
        let session = self.context.hub.open_session(&self.sender, Transport::Streamable)?;
        self.sender.session = Some(session);
        self.request(text, request).inspect_err(|fault| self.context.hub.end_session(session, fault))
    }

    fn request(&mut self, text: &Text, request: &Incoming) -> Result<Served, Fault> {
        let (form, carrier) = self.form(request.era(), request.method)?;
        let exchange = self.context.hub.open_exchange(carrier, self.sender.session, None)?;
        self.context.hub.handle_request(&mut self.sender, exchange.stream, text, request);
        Ok(Served::Pending(Response::new(Some(exchange), form, request.era() == Era::Legacy)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: &str, value: &str) -> Headers {
        let headers = [httparse::Header { name, value: value.as_bytes() }];
        Headers::new(&Head { method: "GET", path: "/mcp", has_trailing_slash: false, query: "", headers: &headers })
            .unwrap()
    }

    #[test]
    fn events_are_sent_only_to_a_client_that_names_them() {
        let cases = [
            ("*/*", true, false),
            ("", true, false),
            ("text/*", false, true),
            ("application/json, text/event-stream;q=0", true, false),
        ];
        for (accept, takes_json, names_events) in cases {
            let headers = headers("Accept", accept);
            assert_eq!((headers.takes_json, headers.names_events), (takes_json, names_events), "{accept}");
        }
    }

    #[test]
    fn what_proxies_do_to_headers_is_undone() {
        let id = "00000000-0000-0000-0000-000000000000";
        assert_eq!(headers("Mcp-Session-Id", &format!("{id}, {id}")).session, Some(SessionName::parse(id)));
        assert_eq!(headers("MCP-Protocol-Version", "").mirrored.version, None);
    }
}
