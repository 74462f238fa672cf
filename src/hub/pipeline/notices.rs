//! What a client sends that gets no reply: its way in, and cancels.

use super::parts::Pipeline;
use crate::base::budget::Pool;
use crate::base::bug::required;
use crate::base::text::{Text, clip};
use crate::hub::calls::Call;
use crate::hub::events::CallReply;
use crate::hub::facts::{Client, Outcome};
use crate::hub::ports::{CallId, Sender};
use crate::limits;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::lookalikes;
use crate::rpc::envelope::{Kind, same_id};
use crate::rpc::fault::Fault;

impl Pipeline<'_> {
    /// Returns whether the message still has to be passed on.
    pub fn admit_notice(&mut self, sender: &Sender, text: &Text, notice: &Incoming) -> Result<bool, Fault> {
        self.check_sender(sender)?;
        if notice.envelope.kind == Kind::Response {
            return Ok(true);
        }
        // Some servers run a request that has no id, which would then pass no filter and have no outcome.
        if notice.is_known_request() {
            let method = clip(&notice.envelope.method, limits::LABEL_BYTES);
            return Err(Fault::invalid_request(format!("{} is a request, and needs an id", method.escape_debug())));
        }
        lookalikes::check_plain(notice)?;
        match &*notice.envelope.method {
            "notifications/cancelled" => self.cancel(sender, text, notice).map(|()| false),
            method if method.starts_with("notifications/") => Ok(true),
            _ => self.check_rate(&sender.caller, None).map(|()| true),
        }
    }

    fn cancel(&mut self, sender: &Sender, text: &Text, cancel: &Incoming) -> Result<(), Fault> {
        let Some(request_id) = cancel.param("requestId") else { return Ok(()) };
        let is_meant = |call: &Call| {
            same_id(call.request_id(), request_id) && call.method() != Method::Initialize && !call.is_parked()
        };
        let meant: Vec<CallId> = match (sender.session, &sender.visitor) {
            (Some(session), _) => {
                let calls = self.clients.session(session)?.calls().iter().copied();
                calls.filter(|&call| self.calls.get(call).is_ok_and(is_meant)).collect()
            }
            (None, Some(visitor)) => self.calls.ids_where(|call| {
                call.client() == Client::Visitor(visitor.nonce) && *call.caller() == sender.caller && is_meant(call)
            }),
            // Without a session or a nonce it could be anyone's.
            (None, None) => return Ok(()),
        };
        let [id] = meant[..] else { return Ok(()) };
        self.cx.end_call(id, Outcome::Cancelled, CallReply::None);
        // The client's own words go to the server, in place of the bare cancel that the call's end would send.
        if let Some(upstream) = self.give_up_on_reply(id)? {
            self.cx.splice.replace_with_number(request_id, upstream);
            let words = self.cx.edited(text, cancel.envelope.text, Pool::Request)?;
            self.pool.links.get(required(self.calls.get(id)?.link())?)?.cancel(self.cx, upstream, Some(words));
        }
        Ok(())
    }
}
