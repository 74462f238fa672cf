//! Paths to routes. As in supergateway, letter case and one trailing slash do not matter.

use super::admin::AdminPage;
use super::head::RequestHead;
use super::mcp_headers::{McpHeaders, check_content};
use super::response::Report;
use super::{oauth, websocket};
use crate::codec::fields::{Field, is_same};
use crate::codec::http_head;
use crate::config::model::{Config, Output};
use crate::config::settings::http::{HttpConfig, Mount};
use crate::hub::Hub;
use crate::hub::ports::{Caller, ServerId};
use crate::rpc::fault::Fault;
use compact_str::{CompactString, format_compact};
use fluent_uri::pct_enc::{EStr, encoder};
use std::borrow::Cow;

pub enum RequestRoute {
    Streamable(ServerId),
    /// With the path that its messages go to.
    SseStream(ServerId, CompactString),
    /// With the session id from the query.
    SseMessage(ServerId, CompactString),
    WebSocket(ServerId, Box<websocket::Upgrade>),
    Admin(AdminPage),
    OAuth(Box<oauth::OAuthRoute>),
}

impl RequestRoute {
    /// The largest body, which is small where anyone may send one.
    pub fn max_body(&self, max_message: usize) -> usize {
        if matches!(self, Self::OAuth(_)) { max_message.min(crate::limits::FORM_BYTES) } else { max_message }
    }
}

fn reads(head: &RequestHead, path: Option<&String>) -> bool {
    matches!((head.method, path), ("GET" | "HEAD", Some(path)) if head.path.eq_ignore_ascii_case(path))
}

fn reads_any(head: &RequestHead, paths: &[String]) -> bool {
    paths.iter().any(|path| reads(head, Some(path)))
}

/// Probes and preflights, which carry no token and may name any host.
pub fn public_route(hub: &Hub, head: &RequestHead) -> Option<RequestRoute> {
    let page = if head.method == "OPTIONS" {
        AdminPage::Options(head.text("access-control-request-headers").unwrap_or_default().into())
    } else if let Some(page) = health_page(hub, head) {
        page
    } else {
        reads(head, hub.config.http.ready_path.as_ref()).then_some(AdminPage::Readiness)?
    };
    Some(RequestRoute::Admin(page))
}

fn health_page(hub: &Hub, head: &RequestHead) -> Option<AdminPage> {
    let http = &hub.config.http;
    let (checks_servers, name) = match http.mounts.iter().find(|mount| reads_any(head, &mount.health_paths)) {
        Some(mount) => (mount.checks_server, Some(&*mount.server)),
        None => reads_any(head, &http.health_paths).then_some((http.checks_servers, None))?,
    };
    let checked = checks_servers.then(|| hub.servers().named(name)).flatten();
    Some(checked.map_or(AdminPage::Health, |server| AdminPage::Report(Report::Health(server))))
}

/// One kind of endpoint: its usual path, and the one that an entry has chosen.
type EndpointKind<'a> = (&'a str, fn(&Mount) -> &str);

/// Those of Streamable HTTP, of the SSE stream, and of messages.
fn kinds(http: &HttpConfig) -> [EndpointKind<'_>; 3] {
    [
        (&http.streamable_path, |mount| &mount.streamable_path),
        (&http.sse_path, |mount| &mount.sse_path),
        (&http.message_path, |mount| &mount.message_path),
    ]
}

fn name_of(hub: &Hub, server: ServerId) -> &str {
    hub.servers().find(server).map_or("", |server| &server.config().name)
}

/// The server that has the request's path among its URLs, and its name.
pub fn addressee<'a>(hub: &'a Hub, head: &RequestHead) -> Option<(ServerId, &'a str)> {
    let http = &hub.config.http;
    let server = match http.mounts.iter().find(|mount| reads_any(head, &mount.health_paths)) {
        Some(mount) => hub.servers().named(Some(&mount.server))?,
        None => kinds(http).into_iter().find_map(|kind| mounted(hub, head.path, kind))?,
    };
    Some((server, name_of(hub, server)))
}

/// The part of the path before `endpoint`.
fn mount_in<'a>(path: &'a str, endpoint: &str) -> Option<&'a str> {
    let (mount, end) = path.split_at_checked(path.len().checked_sub(endpoint.len())?)?;
    is_same(end.as_bytes(), endpoint).then_some(mount)
}

fn chosen_mount<'a>(hub: &'a Hub, path: &str, (_, own): EndpointKind) -> Option<&'a Mount> {
    hub.config.http.mounts.iter().find(|mount| is_same(path.as_bytes(), own(mount)))
}

/// The server whose endpoint of this kind the path names.
fn mounted(hub: &Hub, path: &str, kind: EndpointKind) -> Option<ServerId> {
    if let Some(mount) = chosen_mount(hub, path, kind) {
        return hub.servers().named(Some(&mount.server));
    }
    match mount_in(path, kind.0)? {
        "" => hub.servers().named(None),
        _ if !hub.config.is_from_file => None,
        mount => hub.servers().named(Some(&name_in(mount)?)),
    }
}

fn name_in(mount: &str) -> Option<Cow<'_, str>> {
    EStr::<encoder::Path>::new(mount.strip_prefix('/')?)?.decode().to_string().ok()
}

/// For a path of an entry that is off, if the caller would have the right to use it.
fn switched_off(config: &Config, path: &str, caller: &Caller) -> Option<Fault> {
    let http = &config.http;
    let mut mounts =
        [&http.streamable_path, &http.sse_path, &http.message_path].into_iter().filter_map(|it| mount_in(path, it));
    let name = mounts.find_map(name_in)?;
    let entry = config.entries_off().find(|it| it.name.eq_ignore_ascii_case(&name) && caller.may_use(&it.name))?;
    Some(Fault::http(404, caller.why_off(entry)))
}

/// Fills in new `headers` for a request to the Streamable HTTP endpoint.
pub fn route(hub: &Hub, head: &RequestHead, caller: &Caller, headers: &mut McpHeaders) -> Result<RequestRoute, Fault> {
    let http = &hub.config.http;
    let output = hub.config.output;
    let [streamable, stream, messages] = kinds(http);
    let find = |transport: Output, kind: EndpointKind| {
        let server = output.serves(transport).then(|| mounted(hub, head.path, kind))??;
        (http.endpoint_rules.is_empty() || http.output_of(name_of(hub, server)).serves(transport)).then_some(server)
    };
    if output.serves(Output::WebSocket) && head.fields.lists(Field::Upgrade, "websocket") {
        let found = find(Output::WebSocket, messages).filter(|_| !head.has_trailing_slash);
        let server = found.ok_or_else(|| Fault::http(400, "WebSocket is served at --messagePath only"))?;
        return Ok(RequestRoute::WebSocket(server, Box::new(websocket::Upgrade::new(head)?)));
    }
    if let Some(server) = find(Output::Streamable, streamable) {
        return headers.read(head).map(|()| RequestRoute::Streamable(server));
    }
    if let Some(server) = find(Output::Sse, stream).filter(|_| head.method == "GET") {
        let path = match chosen_mount(hub, head.path, stream) {
            Some(mount) => mount.message_path.as_str().into(),
            None => format_compact!("{}{}", mount_in(head.path, stream.0).unwrap_or_default(), http.message_path),
        };
        return Ok(RequestRoute::SseStream(server, path));
    }
    if let Some(server) = find(Output::Sse, messages).filter(|_| head.method == "POST") {
        let session =
            head.query.split('&').find_map(|pair| pair.strip_prefix("sessionId=")).filter(|id| !id.is_empty());
        let session = session.ok_or_else(|| Fault::http(400, "Missing sessionId parameter"))?;
        check_content(head).map_err(|fault| fault.with_status(400))?;
        return Ok(RequestRoute::SseMessage(server, session.into()));
    }
    let refusal = || switched_off(&hub.config, head.path, caller).unwrap_or_else(|| not_found(hub, head, caller));
    let reports = [(Report::Metrics, &http.metrics_path), (Report::Status, &http.status_path)];
    let (report, _) = reports.into_iter().find(|(_, path)| reads(head, path.as_ref())).ok_or_else(refusal)?;
    Ok(RequestRoute::Admin(AdminPage::Report(report)))
}

/// Whether a browser asks for the status. Its page holds no data, and asks for the token itself.
pub fn wants_status_page(config: &Config, head: &RequestHead) -> bool {
    reads(head, config.http.status_path.as_ref())
        && head.fields.list(Field::Accept).any(|range| http_head::is_media_type(range, "text/html"))
}

fn not_found(hub: &Hub, head: &RequestHead, caller: &Caller) -> Fault {
    let config = &hub.config;
    let http = &config.http;
    let named = addressee(hub, head).filter(|(server, _)| hub.servers().is_open_to(caller, *server));
    let output = named.map_or(http.usual_output, |(_, name)| http.output_of(name));
    let mount = if config.is_from_file { "[/NAME]" } else { "" };
    let endpoints = [
        (Output::Streamable, "POST", &http.streamable_path),
        (Output::Sse, "GET", &http.sse_path),
        (Output::WebSocket, "WebSocket", &http.message_path),
    ];
    let served = endpoints.into_iter().filter(|(transport, ..)| output.serves(*transport));
    let served: Vec<String> = served.map(|(_, how, path)| format!("{how} {mount}{path}")).collect();
    Fault::http(404, format!("Not found. This --outputTransport serves {}", served.join(", ")))
}
