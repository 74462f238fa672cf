//! Reads a request's head. Whatever can be refused without its body is refused here.

use super::context::Context;
use super::guard;
use super::head::Head;
use super::responder::Responder;
use super::router::{self, Route};
use crate::base::budget::Charge;
use crate::codec::body::{Body, Framing};
use crate::codec::http_head;
use crate::hub::ports::Caller;
use crate::limits;
use crate::rpc::fault::Fault;
use std::mem::MaybeUninit;

pub struct Request {
    pub route: Route,
    pub caller: Caller,
    /// For what was copied out of the head, while the body is on its way.
    _charge: Option<Charge>,
}

pub struct Accepted {
    pub request: Request,
    pub body: Body,
    pub expects_continue: bool,
}

pub struct Refusal {
    pub fault: Fault,
    /// The body, if it is small enough to skip so that the connection can go on.
    pub unread: Option<Body>,
}

fn malformed(status: u16, reason: impl std::fmt::Display) -> Refusal {
    Refusal { fault: Fault::http(status, format!("The HTTP request is malformed: {reason}")), unread: None }
}

impl Request {
    pub fn parse(context: &mut Context, bytes: &[u8], responder: &mut Responder) -> Result<Accepted, Refusal> {
        let mut space = [const { MaybeUninit::uninit() }; limits::HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        match parsed.parse_with_uninit_headers(bytes, &mut space) {
            Ok(httparse::Status::Complete(_)) => {}
            Ok(httparse::Status::Partial) => return Err(malformed(400, "its head is incomplete")),
            Err(httparse::Error::TooManyHeaders) => {
                return Err(malformed(431, format_args!("it has more than {} headers", limits::HEADERS)));
            }
            Err(error) => return Err(malformed(400, error)),
        }
        let (method, target, headers) =
            (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default(), &*parsed.headers);
        let is_http_1_1 = parsed.version == Some(1);
        *responder = Responder::new(is_http_1_1, http_head::keeps_alive(headers, is_http_1_1), method == "HEAD");
        let framing = http_head::framing(headers, is_http_1_1)
            .map_err(|reason| malformed(400, reason))?
            .unwrap_or(Framing::Length(0));
        if !(usize::from(is_http_1_1)..=1).contains(&http_head::values(headers, "host").count()) {
            return Err(malformed(400, "it needs exactly one Host header"));
        }
        // A proxy may send the whole URL.
        let absolute = (!target.starts_with('/')).then(|| target.split_once("://")).flatten().map(|(_, rest)| rest);
        let (authority, target) = absolute.map_or((None, target), |rest| {
            let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Some(authority), target)
        });
        let (full_path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = full_path.strip_suffix('/').unwrap_or(full_path);
        let head = Head { method, path, has_trailing_slash: !path.is_empty() && path != full_path, query, headers };

        let (body, expects_continue) =
            (Body::new(framing), is_http_1_1 && http_head::lists(headers, "expect", "100-continue"));
        let request =
            Self::admit(context, &head, authority.or(head.text("host")), responder).and_then(|(route, caller)| {
                let limit = context.inbox.max_message();
                if body.announced() > limit as u64 {
                    return Err(Fault::too_large(413, "The request", limit));
                }
                let charge = (!body.is_done())
                    .then(|| context.hub.budget.record(2 * bytes.len()).ok_or_else(Fault::out_of_memory))
                    .transpose()?;
                Ok(Self { route, caller, _charge: charge })
            });
        match request {
            Ok(request) => Ok(Accepted { request, body, expects_continue }),
            Err(fault) => {
                let is_small = matches!(framing, Framing::Length(length) if length <= limits::READ_BYTES as u64)
                    && !expects_continue;
                Err(Refusal { fault, unread: is_small.then_some(body) })
            }
        }
    }

    fn admit(
        context: &Context,
        head: &Head,
        host: Option<&str>,
        responder: &mut Responder,
    ) -> Result<(Route, Caller), Fault> {
        let access = &context.hub.config.access;
        let origin = guard::check_origin(access, head, responder);
        if let Some(route) = router::public_route(&context.hub.config, head) {
            // A preflight is answered for any origin, and its answer tells the browser.
            return origin
                .or_else(|fault| if head.method == "OPTIONS" { Ok(()) } else { Err(fault) })
                .map(|()| (route, Caller::default()));
        }
        origin?;
        guard::check_host(access, host)?;
        let caller = guard::identify(access, head, responder)?;
        Ok((router::route(context.hub, head)?, caller))
    }
}
