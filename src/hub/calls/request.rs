//! How a request must be written for its server.

use super::call::{Call, Sending, Stage};
use super::registry::Calls;
use super::ruled::Consent;
use crate::base::budget::Pool;
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::facts::{Destination, Role};
use crate::hub::ports::CallId;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::hide_tasks;
use crate::mcp::header_rules::{self, HeaderRules};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::level::Level;
use crate::mcp::rules::schemas;
use crate::mcp::version::Era;
use crate::mcp::{for_legacy_client, for_modern_client, merged};
use crate::rpc::fault::Fault;

/// What a legacy session adds to each request for a modern server.
pub struct SessionFacts {
    /// `None` before any `initialize`.
    pub identity: Option<Shared>,
    pub log_level: Option<Level>,
}

impl Call {
    /// A modern client over HTTP has no session, so a legacy server would forget it after every call. If its probe
    /// is refused, it falls back to `initialize`.
    pub fn would_miss_its_session(&self, server: &ServerConfig) -> bool {
        server.policy.mode.is_per_session()
            && self.method == Method::Discover
            && self.era() == Era::Modern
            && self.session().is_none()
    }

    /// Whether the call cannot be checked, or written, without its tool's schema.
    pub fn needs_schemas(&self, is_modern_remote: bool) -> bool {
        self.method == Method::CallTool && (self.param_headers.is_some() || is_modern_remote || self.is_bounded)
    }

    pub fn has_param_headers(&self) -> bool {
        self.method == Method::CallTool && self.param_headers.as_ref().is_some_and(|headers| !headers.is_empty())
    }

    /// Checks the client's `Mcp-Param-*` headers. Returns the header lines for a modern remote, or none for others.
    pub fn header_lines(
        &self,
        to: Destination,
        request: &Incoming,
        rules: Option<&HeaderRules>,
    ) -> Result<String, Fault> {
        if let (Method::CallTool, Some(rules), Some(given)) = (self.method, rules, &self.param_headers) {
            rules.check(&self.own_tool(request).unwrap_or_default(), request.arguments.unwrap_or_default(), given)?;
        }
        if to.era() == Era::Legacy || !to.config.is_remote() {
            return Ok(String::new());
        }
        let given = self.param_headers.clone().unwrap_or_default();
        match self.own_name() {
            Some(name) => header_rules::mirrored_lines(
                &Incoming { name: Some(name), ..Incoming::scan(request.envelope.text)? },
                self.fixed_arguments(),
                rules,
                &given,
            ),
            None => header_rules::mirrored_lines(request, self.fixed_arguments(), rules, &given),
        }
    }

    /// Notes the edits that the server's era calls for. `retry` is the members that a later round adds.
    pub fn translate(
        &self,
        cx: &mut Context,
        to: Destination,
        request: &Incoming,
        session: Option<SessionFacts>,
        retry: Option<Message>,
    ) {
        let splice = &mut cx.splice;
        let params = request.envelope.params.unwrap_or_default();
        match (self.era(), to.era()) {
            (Era::Legacy, Era::Legacy) if request.task.is_some() && to.role.hides_tasks() => {
                splice.remove(params, &["task"]);
            }
            (Era::Legacy, Era::Legacy) => {}
            (Era::Modern, Era::Legacy) => for_modern_client::edit_request(splice, request),
            (Era::Modern, Era::Modern) => {
                if let Some(capabilities) =
                    request.capabilities.filter(|it| to.role.hides_tasks() && it.contains("tasks"))
                {
                    hide_tasks(splice, capabilities, &[]);
                }
                if let Some(retry) = retry {
                    let mut tail = splice.remove(params, &["requestState"]);
                    if retry.len() > 0 {
                        splice.append_message(&mut tail, retry);
                    }
                }
            }
            (Era::Legacy, Era::Modern) => {
                // A stateless client's level cannot be recalled, and legacy servers log unasked.
                let level = session.as_ref().map_or(Some(Level::INFO), |session| session.log_level);
                if let Some(identity) = session.and_then(|session| session.identity) {
                    return for_legacy_client::edit_request(splice, request, &identity, level, retry);
                }
                let abilities = self.speaker.abilities.unwrap_or_default().for_handshake(to.takes_roots());
                let identity = for_legacy_client::stateless_identity(abilities, &self.speaker.extras);
                for_legacy_client::edit_request(splice, request, &identity, level, retry);
            }
        }
    }

    /// The server owes a reply under this id from now on.
    pub fn note_sent(&mut self, cx: &Context, to: Destination, text: &Text, request: &Incoming, upstream: u64) {
        self.last_progress = cx.now;
        if let Stage::Listening { upstream: listen_id, .. } = &mut self.stage {
            return *listen_id = Some(upstream);
        }
        let has_rounds = (self.era(), to.era()) == (Era::Legacy, Era::Modern) && self.method.may_need_input();
        let is_needed_later = to.config.is_remote() || has_rounds || self.method == Method::Subscribe;
        let request = is_needed_later.then(|| self.keep_request(cx, text, request));
        self.stage = Stage::Sent(Sending { upstream, request, missing: Abilities::NONE });
    }
}

impl Calls {
    /// Finishes the request that `translate` began, under the id that the link will expect.
    pub fn write_request(
        &mut self,
        cx: &mut Context,
        id: CallId,
        to: Destination,
        text: &Text,
        request: &Incoming,
        upstream: u64,
    ) -> Result<Message, Fault> {
        let call = self.calls.require_mut(id)?;
        if let Some(token) = request.progress_token {
            cx.splice.replace_with_number(token, upstream);
        }
        if let Some(own_name) = call.own_name()
            && let Some(merged_name) = merged::name_in(request)
        {
            cx.splice.replace(merged_name, own_name);
        }
        if !call.fixed_arguments().is_empty() {
            schemas::set_arguments(&mut cx.splice, request, call.fixed_arguments());
        }
        let message = cx.edited_under(itoa::Buffer::new().format(upstream), text, &request.envelope, Pool::Request)?;
        let may_be_parked = to.era() == Era::Legacy || to.role == Role::Request || call.consent() == Consent::Given;
        if call.era() == Era::Modern && call.method.may_need_input() && may_be_parked {
            call.past.digest = for_modern_client::digest(request, &self.digest_key);
        }
        call.note_sent(cx, to, text, request, upstream);
        Ok(message)
    }
}
