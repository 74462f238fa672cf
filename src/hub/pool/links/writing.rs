//! What is written to a server beside calls: notifications, answers, cancels, and the gateway's own requests.

use super::link::{BackLife, Link, OwnRequest, Phase, Waiting};
use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::Text;
use crate::hub::context::Context;
use crate::hub::facts::Role;
use crate::hub::ports::{Command, Flow, Post, Purpose};
use crate::json;
use crate::limits;
use crate::mcp::handshake::{self, Hello, MetaWith, OWN_META};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::level::Level;
use crate::mcp::version::{Era, MODERN};
use crate::rpc::fault::Fault;

impl Link {
    pub(super) fn send(&self, cx: &mut Context, message: Message, purpose: Purpose, mirrored: &str) {
        let post = self.config().is_remote().then(|| self.post(purpose, mirrored));
        cx.command(self.id, Command::Send(message, post));
    }

    fn post(&self, purpose: Purpose, mirrored: &str) -> Box<Post> {
        let is_modern_request = !mirrored.is_empty();
        let version = match (purpose, self.greeting()) {
            _ if is_modern_request => MODERN,
            (Purpose::Handshake(_), _) | (_, None) => "",
            (_, Some(greeting)) => greeting.version(),
        };
        let headers = match version {
            "" => String::new(),
            _ => format!("MCP-Protocol-Version: {version}\r\n{mirrored}"),
        };
        Box::new(Post { purpose, is_modern_request, headers })
    }

    /// Sends a notification or a response, if the server is there to take it.
    pub fn tell(&self, cx: &mut Context, message: Message) {
        if matches!(self.phase(), Some(Phase::Handshake(_) | Phase::Ready { .. })) {
            self.send(cx, message, Purpose::Notice, "");
        }
    }

    /// Answers a server's request on the gateway's own account. A server that asks without reading could fill the
    /// pool with these, so it gets only so many.
    pub fn answer_for_gateway(&mut self, cx: &mut Context, answer: Message) {
        let Some(back) = &mut self.back else { return };
        back.unread_refusal_bytes = back.unread_refusal_bytes.saturating_add(answer.len());
        let is_half_full = cx.budget.used(Pool::Request) > cx.budget.limit(Pool::Request) / 2;
        let is_flooding =
            back.unread_refusal_bytes > limits::UNREAD_REFUSAL_BYTES && (back.flow != Flow::Clear || is_half_full);
        if !is_flooding && !cx.budget.is_overdrawn(Pool::Request) {
            self.tell(cx, answer);
        }
    }

    /// Passes on a client's notification, or holds it until the handshake is over.
    pub fn forward_notice(&mut self, cx: &mut Context, text: &Text, notice: &Incoming) -> Result<(), Fault> {
        if !self.writes_at_once() {
            self.check_room(&cx.budget, notice.envelope.text.len())?;
        }
        if !self.is_ready() {
            if self.waiting.len() - self.held_calls().count() >= limits::BATCH_MEMBERS {
                return Err(Fault::busy("The server has not finished starting"));
            }
            self.waiting.push_back(Waiting::Notice(cx.keep(text, notice.envelope.text, Pool::Request)));
            return Ok(());
        }
        let method = &*notice.envelope.method;
        let is_clients_conversation = self.era() == Era::Legacy && matches!(self.hello, Some(Hello::Verbatim(_)));
        let needs_clients_handshake = matches!(
            method,
            "notifications/initialized" | "notifications/roots/list_changed" | "notifications/progress"
        );
        let could_touch_others = notice.method != Method::Other || method.starts_with("notifications/tasks/");
        if (needs_clients_handshake && !is_clients_conversation) || (self.role().is_common() && could_touch_others) {
            return Ok(());
        }
        let purpose = if method == "notifications/initialized" { Purpose::Initialized } else { Purpose::Notice };
        let message = cx.edited(text, notice.envelope.text, Pool::Request)?;
        self.send(cx, message, purpose, "");
        Ok(())
    }

    /// Tells the server to stop working on a request, in the client's own `words` if there are any.
    pub fn cancel(&self, cx: &mut Context, upstream: u64, words: Option<Message>) {
        if !self.is_ready() {
            return;
        }
        // A modern remote learns it from the closed stream.
        if !self.config().is_remote() || self.era() == Era::Legacy {
            let bare = format_args!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{upstream}}}}}"#
            );
            let message = words.unwrap_or_else(|| cx.format(Pool::Request, bare));
            self.tell(cx, message);
        }
        if self.config().is_remote() {
            cx.command(self.id, Command::Abandon);
        }
    }

    /// A request in the link's era, with the header lines that it needs. `params` is an object's members, as JSON.
    pub(super) fn compose(&self, budget: &Budget, method: &str, params: &str, meta: MetaWith) -> (Message, String) {
        let id = self.next_id();
        match self.era() {
            Era::Legacy => (handshake::request(budget, id, method, format_args!("{params}")), String::new()),
            Era::Modern => {
                let comma = if params.is_empty() { "" } else { "," };
                let request = handshake::request(budget, id, method, format_args!("{params}{comma}{meta}"));
                (request, format!("Mcp-Method: {method}\r\n"))
            }
        }
    }

    /// For a list, which a modern server may fit to the capabilities in the request.
    pub(super) fn ask_as_its_client(&mut self, cx: &mut Context, kind: OwnRequest, method: &str, params: &str) {
        let capabilities = self.hello.as_ref().map_or("{}".into(), Hello::capabilities);
        let (message, mirrored) = self.compose(&cx.budget, method, params, MetaWith(&capabilities));
        self.send_own(cx, Some(kind), message, &mirrored);
    }

    /// Without `kind` the reply is ignored. A link that is not ready sends nothing, and catches up when it is.
    pub(super) fn request(&mut self, cx: &mut Context, kind: Option<OwnRequest>, method: &str, params: &str) {
        let (message, mirrored) = self.compose(&cx.budget, method, params, OWN_META);
        self.send_own(cx, kind, message, &mirrored);
    }

    pub(super) fn send_own(&mut self, cx: &mut Context, kind: Option<OwnRequest>, message: Message, mirrored: &str) {
        let upstream = self.next_id();
        let purpose = if kind.is_some() { Purpose::Request(upstream) } else { Purpose::Notice };
        let Some(own_requests) = self.own_requests_mut() else { return };
        own_requests.extend(kind.map(|kind| (upstream, kind)));
        self.ledger.next_id();
        self.send(cx, message, purpose, mirrored);
    }

    /// Asks for any sign of life. The modern era has no `ping`.
    pub fn ping(&mut self, cx: &mut Context) {
        let kind = (self.role() == Role::Trial).then_some(OwnRequest::Ping);
        self.request(cx, kind, if self.era() == Era::Modern { "server/discover" } else { "ping" }, "");
    }

    /// Has a legacy server send what one client wants. A modern one is told with each request.
    pub fn apply_log_level(&mut self, cx: &mut Context, level: Level) {
        if self.role().is_common() {
            self.make_verbose(cx);
        } else if self.era() == Era::Legacy {
            self.request_log_level(cx, level);
        }
    }

    fn request_log_level(&mut self, cx: &mut Context, level: Level) {
        self.request(cx, None, "logging/setLevel", &format!(r#""level":"{}""#, level.as_str()));
    }

    /// A legacy server has one level for everyone, so it is set to send all, and each client's is applied here.
    pub fn make_verbose(&mut self, cx: &mut Context) {
        let Some(BackLife { phase: Phase::Ready { is_verbose, .. }, greeting: Some(greeting), .. }) = &mut self.back
        else {
            return;
        };
        let is_new = greeting.era == Era::Legacy && !std::mem::replace(is_verbose, true);
        if is_new && json::get(greeting.capabilities(), "logging").is_some() {
            self.request_log_level(cx, Level::DEBUG);
        }
    }
}
