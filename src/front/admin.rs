//! The routes that involve no server: health, readiness, metrics, the status and CORS preflight.

use super::context::FrontContext;
use super::responder::Responder;
use super::response::{Report, RouteResult};
use crate::config::access::Cors;
use compact_str::CompactString;

const METHODS: &str = "GET,HEAD,PUT,PATCH,POST,DELETE";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub enum AdminPage {
    Health,
    Readiness,
    Report(Report),
    /// With the headers that a preflight asks about.
    Options(CompactString),
}

pub fn serve(context: &mut FrontContext, responder: &Responder, page: &AdminPage) -> RouteResult {
    match page {
        AdminPage::Health => responder.text(context, 200, "text/html; charset=utf-8", "ok").into(),
        AdminPage::Readiness => match context.hub.handle_readiness_probe() {
            None => responder.text(context, 200, PLAIN_TEXT, "ok").into(),
            Some(reason) => responder.text(context, 503, PLAIN_TEXT, reason).into(),
        },
        AdminPage::Report(report) => RouteResult::Report(*report),
        AdminPage::Options(_)
            if matches!(responder.cors(&context.hub.config.access), Cors::Off)
                && responder.allowed_origin.is_none() =>
        {
            responder.begin(context, 200);
            context.outbox.push("Allow: GET,HEAD,POST,DELETE,OPTIONS\r\nContent-Length: 0\r\n\r\n");
            RouteResult::Answered
        }
        AdminPage::Options(asked) => {
            responder.begin(context, 204);
            context.outbox.push_format(format_args!("Access-Control-Allow-Methods: {METHODS}\r\n"));
            if !asked.is_empty() {
                context.outbox.push_format(format_args!(
                    "Access-Control-Allow-Headers: {asked}\r\nVary: Access-Control-Request-Headers\r\n"
                ));
            }
            context.outbox.push("\r\n");
            RouteResult::Answered
        }
    }
}
