//! One HTTP/1.1 connection: a head, a body, a response, and then the next.

use super::context::{Appetite, FrontContext};
use super::mcp_headers::McpHeaders;
use super::request::{Accepted, AdmittedRequest, HeadFindings, HeldHead, RefusedHead};
use super::responder::{NotAdmitted, Responder};
use super::response::{OpenResponse, Report, RouteResult};
use super::router::RequestRoute;
use super::websocket::WebSocket;
use super::{admin, oauth, sse, streamable};
use crate::base::Time;
use crate::base::text::Frame;
use crate::codec::body::Body;
use crate::codec::http_head;
use crate::config::identity::Identity;
use crate::hub::ports::{Order, StreamId};
use crate::limits;
use crate::rpc::fault::Fault;
use std::rc::Rc;

/// As for a `Front`.
#[repr(usize)]
enum HttpPhase {
    Idle,
    Head,
    AwaitingKeys(Box<HeldHead>),
    Body(Box<Upload>),
    /// The small body of a request that has been answered already.
    Skipping(Body),
    Responding(OpenResponse),
    Reporting(Report),
    Closing,
}

struct Upload {
    request: AdmittedRequest,
    headers: McpHeaders,
    body: Body,
}

pub struct Http {
    phase: HttpPhase,
    responder: Responder,
    pub deadline: Option<Time>,
}

impl Http {
    pub fn new(now: Time) -> Self {
        Self { phase: HttpPhase::Idle, responder: Responder::default(), deadline: Some(now + limits::IDLE_CONNECTION) }
    }

    pub(super) fn appetite(&self) -> Appetite {
        match &self.phase {
            HttpPhase::Idle => Appetite::Idle,
            HttpPhase::Head => Appetite::Head,
            HttpPhase::Skipping(_) => Appetite::Reading(0),
            HttpPhase::Body(upload) => Appetite::Reading(upload.body.announced()),
            HttpPhase::AwaitingKeys(_) | HttpPhase::Responding(_) => Appetite::Responding,
            HttpPhase::Reporting(_) => Appetite::Reporting,
            HttpPhase::Closing => Appetite::Closing,
        }
    }

    pub(super) fn stream(&self) -> Option<StreamId> {
        if let HttpPhase::Responding(response) = &self.phase { response.stream } else { None }
    }

    pub(super) fn uploader(&self) -> Option<&Rc<Identity>> {
        if let HttpPhase::Body(upload) = &self.phase { upload.request.caller.identity.as_ref() } else { None }
    }

    pub(super) fn awaits_keys(&self) -> bool {
        matches!(self.phase, HttpPhase::AwaitingKeys(_))
    }

    pub(super) fn handle_keys(&mut self, context: &mut FrontContext) -> Option<Box<WebSocket>> {
        let HttpPhase::AwaitingKeys(head) = &mut self.phase else { return None };
        let head = std::mem::take(&mut head.bytes);
        self.phase = HttpPhase::Closing;
        self.handle_gathered_head(context, &head, &mut &[][..])
    }

    /// Returns the WebSocket that the connection has become, if it has.
    pub(super) fn handle_input(&mut self, context: &mut FrontContext, input: &mut &[u8]) -> Option<Box<WebSocket>> {
        let mut headers = McpHeaders::default();
        if matches!(self.phase, HttpPhase::Idle)
            && let Some(outcome) = AdmittedRequest::parse_if_whole(
                context,
                input,
                &mut HeadFindings { responder: &mut self.responder, headers: &mut headers },
            )
        {
            self.phase = HttpPhase::Closing;
            return self.handle_head(context, outcome, &mut headers, input);
        }
        self.continue_request(context, input)
    }

    fn continue_request(&mut self, context: &mut FrontContext, input: &mut &[u8]) -> Option<Box<WebSocket>> {
        match std::mem::replace(&mut self.phase, HttpPhase::Closing) {
            phase @ (HttpPhase::Idle | HttpPhase::Head) => match http_head::decode(context.inbox, input) {
                Ok(Some(head)) => return self.handle_gathered_head(context, &head, input),
                Ok(None) if context.inbox.is_empty() => self.phase = phase,
                // A TLS client would otherwise wait out the deadline for a head.
                Ok(None) if !context.inbox[0].is_ascii_alphabetic() => {
                    self.refuse_and_close(context, &Fault::http(400, "The request is not plain HTTP"))
                }
                Ok(None) => {
                    if matches!(phase, HttpPhase::Idle) {
                        self.responder = Responder::default();
                        self.deadline = Some(context.hub.now + limits::HEAD_TIMEOUT);
                    }
                    self.phase = HttpPhase::Head;
                }
                Err(_) => self.refuse_and_close(
                    context,
                    &Fault::http(431, format!("The head is larger than {} bytes", limits::HEAD_BYTES)),
                ),
            },
            HttpPhase::Body(mut upload) => {
                match self.read_body(context, &upload.request.route, &mut upload.body, input) {
                    Ok(Some(body)) => self.serve(context, &mut upload.request, &mut upload.headers, body),
                    Ok(None) => self.phase = HttpPhase::Body(upload),
                    Err(fault) => self.refuse_and_close(context, &fault),
                }
            }
            HttpPhase::Skipping(body) => self.skip(context, body, input),
            phase @ (HttpPhase::AwaitingKeys(_)
            | HttpPhase::Responding(_)
            | HttpPhase::Reporting(_)
            | HttpPhase::Closing) => self.phase = phase,
        }
        None
    }

    fn handle_gathered_head(
        &mut self,
        context: &mut FrontContext,
        head: &[u8],
        input: &mut &[u8],
    ) -> Option<Box<WebSocket>> {
        let mut headers = McpHeaders::default();
        let outcome = AdmittedRequest::parse(
            context,
            head,
            &mut HeadFindings { responder: &mut self.responder, headers: &mut headers },
        );
        self.handle_head(context, outcome, &mut headers, input)
    }

    fn handle_head(
        &mut self,
        context: &mut FrontContext,
        outcome: Result<Accepted, RefusedHead>,
        headers: &mut McpHeaders,
        input: &mut &[u8],
    ) -> Option<Box<WebSocket>> {
        self.deadline = Some(context.hub.now + limits::BODY_TIMEOUT);
        let Accepted { mut request, mut body, expects_continue } = match outcome {
            Ok(accepted) => accepted,
            Err(RefusedHead::AwaitsKeys(head)) => {
                self.phase = HttpPhase::AwaitingKeys(head);
                self.deadline = Some(context.hub.now + limits::KEYS_WAIT);
                return None;
            }
            Err(RefusedHead::Final { fault, unread }) => {
                self.responder.keeps_alive &= unread.is_some();
                self.responder.fault(context, &fault, None);
                match unread {
                    Some(body) => self.skip(context, body, input),
                    None => self.finish(context),
                }
                return None;
            }
        };
        if let RequestRoute::WebSocket(server, upgrade) = request.route {
            let opened =
                WebSocket::open(context, server, request.caller, *upgrade, std::mem::take(&mut self.responder));
            return opened.map_err(|fault| self.refuse_and_close(context, &fault)).ok();
        }
        match self.read_body(context, &request.route, &mut body, input) {
            Ok(Some(content)) => self.serve(context, &mut request, headers, content),
            Ok(None) => {
                if expects_continue {
                    context.outbox.push("HTTP/1.1 100 Continue\r\n\r\n");
                }
                self.phase = HttpPhase::Body(Box::new(Upload { request, headers: std::mem::take(headers), body }));
            }
            Err(fault) => self.refuse_and_close(context, &fault),
        }
        None
    }

    fn read_body<'a>(
        &mut self,
        context: &mut FrontContext,
        route: &RequestRoute,
        body: &mut Body,
        input: &mut &'a [u8],
    ) -> Result<Option<Frame<'a>>, Fault> {
        loop {
            let part = body.decode(input).map_err(|_| Fault::http(400, "The chunked body is malformed"))?;
            let limit = route.max_body(context.inbox.max_message());
            if body.announced().saturating_add((context.inbox.len() + part.len()) as u64) > limit as u64 {
                return Err(Fault::too_large(413, "The request", limit));
            }
            if body.is_done() {
                return Ok(Some(context.inbox.finish(part)));
            }
            context.inbox.push(part);
            // Bytes buy time, so a slow upload can finish and a trickle cannot go on for ever.
            let bought = Time::from_micros((part.len() as u64 * 1_000_000) / limits::BODY_BYTES_A_SECOND as u64);
            self.deadline =
                self.deadline.map(|deadline| (deadline + bought).min(context.hub.now + limits::BODY_TIMEOUT));
            if input.is_empty() {
                return Ok(None);
            }
        }
    }

    fn skip(&mut self, context: &mut FrontContext, mut body: Body, input: &mut &[u8]) {
        body.decode(input).ok();
        if body.is_done() { self.finish(context) } else { self.phase = HttpPhase::Skipping(body) }
    }

    fn serve(
        &mut self,
        context: &mut FrontContext,
        request: &mut AdmittedRequest,
        headers: &mut McpHeaders,
        body: Frame,
    ) {
        let responder = &mut self.responder;
        let caller = std::mem::take(&mut request.caller);
        let served = match &request.route {
            RequestRoute::Streamable(server) => streamable::serve(context, responder, *server, caller, headers, body),
            RequestRoute::SseStream(server, messages) => sse::open(context, responder, *server, caller, messages),
            RequestRoute::SseMessage(server, query) => sse::post(context, responder, *server, caller, query, body),
            RequestRoute::Admin(page) => Ok(admin::serve(context, responder, page)),
            RequestRoute::OAuth(visit) => Ok(oauth::serve(context, responder, visit, &body)),
            RequestRoute::WebSocket(..) => Ok(RouteResult::Answered),
        };
        match served.unwrap_or_else(|fault| responder.fault(context, &fault, None).into()) {
            RouteResult::Answered => self.finish(context),
            RouteResult::Report(report) => self.phase = HttpPhase::Reporting(report),
            RouteResult::Pending(mut response) => {
                self.deadline = response.start(context, &mut self.responder);
                self.phase = HttpPhase::Responding(response);
            }
        }
    }

    pub fn awaited_report(&self) -> Option<Report> {
        if let HttpPhase::Reporting(report) = self.phase { Some(report) } else { None }
    }

    /// `headers` is whole lines.
    pub fn send_report(&mut self, context: &mut FrontContext, content_type: &str, headers: &str, body: &str) {
        self.responder.begin(context, 200);
        context.outbox.push(headers);
        self.responder.end_with_text(context, content_type, body);
        self.finish(context);
    }

    fn finish(&mut self, context: &FrontContext) {
        let stays_open = self.responder.stays_open(context);
        self.phase = if stays_open { HttpPhase::Idle } else { HttpPhase::Closing };
        self.deadline = stays_open.then_some(context.hub.now + limits::IDLE_CONNECTION);
        self.responder = Responder::default();
    }

    pub(super) fn refuse_and_close(&mut self, context: &mut FrontContext, fault: &Fault) {
        context.inbox.take();
        self.responder.keeps_alive = false;
        // A request whose body is being skipped has had its response.
        if !matches!(self.phase, HttpPhase::Skipping(_)) {
            self.responder.fault(context, fault, None);
        }
        self.finish(context);
    }

    pub(super) fn handle_order(&mut self, context: &mut FrontContext, order: &Order) {
        if let HttpPhase::Responding(response) = &mut self.phase
            && response.handle_order(context, &mut self.responder, order, &mut self.deadline)
        {
            self.finish(context);
        }
    }

    pub(super) fn token_end(&self) -> Option<Time> {
        self.responder.lease.as_ref().filter(|_| self.stream().is_some()).map(|lease| lease.end)
    }

    fn handle_token_end(&mut self, context: &mut FrontContext) {
        if self.responder.lease.as_mut().is_some_and(|lease| oauth::extend(context, lease)) {
            return;
        }
        self.responder.lease = None;
        self.responder.keeps_alive = false;
        self.stream().into_iter().for_each(|stream| context.hub.handle_detached(stream, context.conn));
        self.handle_order(context, &Order::Finish);
    }

    pub(super) fn handle_timeout(&mut self, context: &mut FrontContext) {
        if self.token_end().is_some_and(|end| end <= context.hub.now) {
            return self.handle_token_end(context);
        }
        match &mut self.phase {
            HttpPhase::Head | HttpPhase::Body(_) | HttpPhase::Skipping(_) => {
                self.refuse_and_close(context, &Fault::http(408, "The request came too slowly"))
            }
            HttpPhase::AwaitingKeys(_) => self.refuse_and_close(context, &NotAdmitted::lacks_keys()),
            HttpPhase::Responding(response) => self.deadline = response.keep_alive(context, &mut self.responder),
            HttpPhase::Idle | HttpPhase::Reporting(_) | HttpPhase::Closing => {
                self.phase = HttpPhase::Closing;
                self.deadline = None;
            }
        }
    }
}
