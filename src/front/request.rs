//! Reads a request's head. Whatever can be refused without its body is refused here.

use super::admin::AdminPage;
use super::context::FrontContext;
use super::head::RequestHead;
use super::mcp_headers::McpHeaders;
use super::responder::{NotAdmitted, Responder};
use super::response::Report;
use super::router::{self, RequestRoute};
use super::{guard, oauth};
use crate::base::budget::Charge;
use crate::codec::body::{Body, Framing};
use crate::codec::fields::{Field, HeaderFields};
use crate::codec::http_head;
use crate::hub::ports::Caller;
use crate::limits;
use crate::observe::trace_context::{Parent, TRACEPARENT, TRACESTATE, TraceContext, join_states};
use crate::rpc::fault::Fault;
use std::mem::MaybeUninit;

pub struct AdmittedRequest {
    pub route: RequestRoute,
    pub caller: Caller,
    /// For what was copied out of the head, while the body is on its way.
    _charge: Option<Charge>,
}

pub struct Accepted {
    pub request: AdmittedRequest,
    pub body: Body,
    pub expects_continue: bool,
}

/// What reading a head fills in. These are large, and so are not moved from step to step.
pub struct HeadFindings<'a> {
    pub responder: &'a mut Responder,
    pub headers: &'a mut McpHeaders,
}

pub enum RefusedHead {
    Final {
        fault: Fault,
        /// The body, if it is small enough to skip so that the connection can go on.
        unread: Option<Body>,
    },
    AwaitsKeys(Box<HeldHead>),
}

/// A head that is to be read again later.
pub struct HeldHead {
    pub bytes: Vec<u8>,
    _charge: Charge,
}

fn malformed(status: u16, reason: impl std::fmt::Display) -> RefusedHead {
    RefusedHead::Final { fault: Fault::http(status, format!("The HTTP request is malformed: {reason}")), unread: None }
}

/// Two parents that differ are none.
fn trace_parent(head: &RequestHead) -> Option<Box<Parent>> {
    let first = head.text(TRACEPARENT)?;
    let is_alone = http_head::list(head.fields.all, TRACEPARENT).all(|other| other == first.as_bytes());
    let context = TraceContext::parse(first).filter(|_| is_alone)?;
    let states = http_head::values(head.fields.all, TRACESTATE).filter_map(|value| str::from_utf8(value).ok());
    Some(Box::new(Parent { context, state: join_states(states) }))
}

/// Where a head's headers go.
type Space<'a> = [MaybeUninit<httparse::Header<'a>>; limits::HEADERS];

/// A head whose syntax is right.
struct Parsed<'h, 'a> {
    request: httparse::Request<'h, 'a>,
    bytes: &'a [u8],
}

impl<'h, 'a> Parsed<'h, 'a> {
    /// The head that `bytes` begin with, if all of it is there.
    fn new(bytes: &'a [u8], space: &'h mut Space<'a>) -> Result<Option<Self>, RefusedHead> {
        let mut request = httparse::Request::new(&mut []);
        match request.parse_with_uninit_headers(&bytes[..bytes.len().min(limits::HEAD_BYTES)], space) {
            Ok(httparse::Status::Complete(len)) => Ok(Some(Self { request, bytes: &bytes[..len] })),
            Ok(httparse::Status::Partial) => Ok(None),
            Err(httparse::Error::TooManyHeaders) => {
                Err(malformed(431, format_args!("it has more than {} headers", limits::HEADERS)))
            }
            Err(error) => Err(malformed(400, error)),
        }
    }
}

impl AdmittedRequest {
    pub fn parse(
        context: &mut FrontContext,
        bytes: &[u8],
        findings: &mut HeadFindings,
    ) -> Result<Accepted, RefusedHead> {
        let mut space = [const { MaybeUninit::uninit() }; _];
        let parsed = Parsed::new(bytes, &mut space)?.ok_or_else(|| malformed(400, "its head is incomplete"))?;
        Self::accept(context, &parsed, 0, findings)
    }

    /// Takes a head that has come whole, as most do, without a search for its end first.
    pub fn parse_if_whole(
        context: &mut FrontContext,
        input: &mut &[u8],
        findings: &mut HeadFindings,
    ) -> Option<Result<Accepted, RefusedHead>> {
        let mut space = [const { MaybeUninit::uninit() }; _];
        let Ok(Some(parsed)) = &Parsed::new(input, &mut space) else { return None };
        *input = &input[parsed.bytes.len()..];
        Some(Self::accept(context, parsed, input.len(), findings))
    }

    /// `following` is how many bytes have come behind the head.
    fn accept(
        context: &mut FrontContext,
        parsed: &Parsed,
        following: usize,
        findings: &mut HeadFindings,
    ) -> Result<Accepted, RefusedHead> {
        let Parsed { request: parsed, bytes } = parsed;
        let method = parsed.method.unwrap_or_default();
        let target = parsed.path.unwrap_or_default();
        let fields = &HeaderFields::new(parsed.headers);
        let is_http_1_1 = parsed.version == Some(1);
        *findings.responder =
            Responder::new(is_http_1_1, http_head::keeps_alive(fields, is_http_1_1), method == "HEAD");
        let framing = http_head::framing(fields, is_http_1_1)
            .map_err(|reason| malformed(400, reason))?
            .unwrap_or(Framing::Length(0));
        let host = fields.only(Field::Host);
        if host.is_none() && (is_http_1_1 || fields.has(Field::Host)) {
            return Err(malformed(400, "it needs exactly one Host header"));
        }
        // A proxy may send the whole URL.
        let absolute = (!target.starts_with('/')).then(|| target.split_once("://")).flatten().map(|(_, rest)| rest);
        let (authority, target) = absolute.map_or((None, target), |rest| {
            let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Some(authority), target)
        });
        let (full_path, query) =
            target.bytes().position(|byte| byte == b'?').map_or((target, ""), |at| (&target[..at], &target[at + 1..]));
        let path = if let [.., b'/'] = full_path.as_bytes() { &full_path[..full_path.len() - 1] } else { full_path };
        let head = RequestHead {
            method,
            path,
            has_trailing_slash: !path.is_empty() && path.len() < full_path.len(),
            query,
            fields,
        };

        let body = Body::new(framing);
        let expects_continue = is_http_1_1 && fields.lists(Field::Expect, "100-continue");
        let request =
            Self::admit(context, &head, authority.map(str::as_bytes).or(host), findings).and_then(|(route, caller)| {
                let limit = route.max_body(context.inbox.max_message());
                if body.announced() > limit as u64 {
                    return Err(Fault::too_large(413, "The request", limit).into());
                }
                let is_whole = matches!(framing, Framing::Length(length) if length <= following as u64);
                let charge = (!is_whole)
                    .then(|| context.hub.budget.record(2 * bytes.len()).ok_or_else(Fault::out_of_memory))
                    .transpose()?;
                Ok(Self { route, caller, _charge: charge })
            });
        let fault = match request {
            Ok(request) => return Ok(Accepted { request, body, expects_continue }),
            Err(NotAdmitted::Fault(fault)) => fault,
            Err(NotAdmitted::AwaitsKeys) => match context.hub.budget.waiting_record(bytes.len()) {
                Some(_charge) => {
                    return Err(RefusedHead::AwaitsKeys(Box::new(HeldHead { bytes: bytes.to_vec(), _charge })));
                }
                None => Fault::out_of_memory(),
            },
        };
        let is_small =
            matches!(framing, Framing::Length(length) if length <= limits::READ_BYTES as u64) && !expects_continue;
        Err(RefusedHead::Final { fault, unread: is_small.then_some(body) })
    }

    fn admit(
        context: &mut FrontContext,
        head: &RequestHead,
        host: Option<&[u8]>,
        findings: &mut HeadFindings,
    ) -> Result<(RequestRoute, Caller), NotAdmitted> {
        let access = &context.hub.config.access;
        let responder = &mut *findings.responder;
        let mut origin = Ok(());
        if !context.hub.config.http.endpoint_rules.is_empty() {
            origin = guard::take_entry_rules(context.hub, head, responder);
        }
        let origin = origin.and_then(|()| guard::check_origin(access, head, responder));
        if access.oauth.is_some()
            && let Some(visit) = oauth::visit(&context.hub.config, head, responder)
        {
            guard::check_host(access, host)?;
            oauth::check_ready(context, &visit)?;
            return Ok((RequestRoute::OAuth(visit), Caller::default()));
        }
        if let Some(route) = router::public_route(context.hub, head) {
            // A preflight is answered for any origin, and its answer tells the browser.
            return origin
                .or_else(|fault| if head.method == "OPTIONS" { Ok(()) } else { Err(fault.into()) })
                .map(|()| (route, Caller::default()));
        }
        origin?;
        guard::check_host(access, host)?;
        let (route, caller) = if router::wants_status_page(&context.hub.config, head) {
            (RequestRoute::Admin(AdminPage::Report(Report::StatusPage)), Caller::default())
        } else {
            let caller = guard::identify(context, head, responder)?;
            (router::route(context.hub, head, &caller, findings.headers)?, caller)
        };
        if let RequestRoute::Admin(AdminPage::Report(report)) = route {
            guard::check_status_right(&caller)?;
            if report != Report::Metrics && !context.hub.config.access.demands_token() {
                guard::check_local(head, host)?;
            }
        } else if context.hub.tracer.is_some() {
            responder.trace_header = trace_parent(head);
        }
        Ok((route, caller))
    }
}
