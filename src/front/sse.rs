//! The HTTP+SSE transport of 2024-11-05: one stream down, and a POST for each message up.

use super::channel::Channel;
use super::context::FrontContext;
use super::responder::Responder;
use super::response::{OpenResponse, ReplyFormat, RouteResult};
use crate::base::budget::Pool;
use crate::base::text::{Frame, clip};
use crate::hub::ports::{Caller, Sender, ServerId};
use crate::hub::{Exchange, Transport};
use crate::limits::LABEL_BYTES;
use crate::mcp::incoming::Incoming;
use crate::mcp::names::SessionName;
use crate::rpc::fault::Fault;

pub fn open(
    context: &mut FrontContext,
    responder: &Responder,
    server: ServerId,
    caller: Caller,
    messages: &str,
) -> Result<RouteResult, Fault> {
    let channel = Channel::open(context.hub, server, caller, Transport::Sse(context.conn))?;
    let own_prefix = responder.rules.as_ref().and_then(|rules| rules.endpoint_prefix.as_ref());
    let prefix = own_prefix.unwrap_or(&context.hub.config.http.endpoint_prefix);
    let path = format!("{prefix}{}", if messages.is_empty() { "/" } else { messages });
    Ok(RouteResult::Pending(OpenResponse::new(
        Some(Exchange { stream: channel.stream, priming: None }),
        ReplyFormat::Channel(path.into()),
        true,
    )))
}

pub fn post(
    context: &mut FrontContext,
    responder: &Responder,
    server: ServerId,
    caller: Caller,
    id: &str,
    body: Frame,
) -> Result<RouteResult, Fault> {
    let mut sender = Sender::new(server, caller);
    sender.trace_header.clone_from(&responder.trace_header);
    if let Some(SessionName::Stored(key, None)) = SessionName::parse(id) {
        sender.session = context.hub.find_session(&key, &sender, true);
    }
    let stream = sender.session.and_then(|session| context.hub.session(session).map(|session| session.main_stream()));
    // 503 is what supergateway answers here, and it has no callers to keep apart.
    let status = if context.hub.config.access.knows_callers() { 404 } else { 503 };
    let stream = stream.ok_or_else(|| {
        Fault::http(status, format!("No active SSE connection for session {}", clip(id, LABEL_BYTES)))
    })?;
    let text = body.validate(&context.hub.budget, Pool::Request).map_err(|invalid| Fault::parse(&invalid.reason))?;
    Channel { sender, stream }.submit(context.hub, &text, &Incoming::scan(&text)?)?;
    Ok(responder.text(context, 202, "text/plain; charset=utf-8", "Accepted").into())
}
