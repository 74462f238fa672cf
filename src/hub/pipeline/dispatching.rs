//! Gets a call its link, holds it until that is ready, and sends its request.

use super::parts::Pipeline;
use crate::base::bug::{Checked, required};
use crate::base::message::Message;
use crate::base::text::Text;
use crate::hub::calls::SessionFacts;
use crate::hub::events::{Schemas, Step};
use crate::hub::facts::Role;
use crate::hub::ports::{CallId, LinkId};
use crate::mcp::for_modern_client::{self, unknown_state};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;

impl Pipeline<'_> {
    pub fn dispatch(&mut self, id: CallId, text: &Text, request: &Incoming, schemas: Schemas) -> Result<Step, Fault> {
        let link_id = self.bind(id, request)?;
        let call = self.calls.get_mut(id)?;
        let link = self.pool.links.get(link_id)?;
        let is_remote = link.config().is_remote();
        let lacks_schemas =
            call.needs_schemas(is_remote && link.era() == Era::Modern) && self.pool.links.schemas(link).is_none();
        if lacks_schemas && schemas == Schemas::PastLimit && call.has_param_headers() {
            return Err(Fault::failed("The server's list of tools is too large to check Mcp-Param headers against"));
        }
        let needs_listing = lacks_schemas || link.awaits_pins(self.cx, call.method());
        let must_wait = !link.is_ready() || (needs_listing && schemas == Schemas::Unasked);
        if call.kept_request().is_none() && (must_wait || is_remote || !link.writes_at_once()) {
            link.check_room(&self.cx.budget, request.envelope.text.len())?;
        }
        if must_wait {
            self.hold(id, link_id, text, request)?;
            return Ok(Step::Rest);
        }
        call.note_end_of_wait(self.cx.now, link.started());
        self.plan(id, link_id, request)
    }

    fn bind(&mut self, id: CallId, request: &Incoming) -> Result<LinkId, Fault> {
        let call = self.calls.get_mut(id)?;
        if let Some(link) = call.link() {
            return Ok(link);
        }
        let need = call.need(call.server(), request);
        let link = self
            .pool
            .acquire(self.cx, &need, |cx: &_, role, server: &_| call.opening_hello(cx, request, role, server))?;
        call.bind(link);
        Ok(link)
    }

    fn hold(&mut self, id: CallId, link_id: LinkId, text: &Text, request: &Incoming) -> Checked {
        self.calls.get_mut(id)?.hold(self.cx, text, request);
        let link = self.pool.links.get_mut(link_id)?;
        link.hold_call(id, request.is_initialize());
        if link.is_ready() {
            link.list_tools(self.cx);
        }
        self.begin_wait(id, link_id)?;
        self.pool.greet(self.cx, link_id)
    }

    /// Once its server runs, a call can no longer be refused for want of a turn.
    fn begin_wait(&mut self, id: CallId, link: LinkId) -> Checked {
        let call = self.calls.get_mut(id)?;
        let link = self.pool.links.get(link)?;
        if link.has_run() && call.can_begin_response_early() {
            self.clients.accept(self.cx, required(call.stream())?)?;
        }
        call.set_deadline(self.cx, link.patience(self.cx));
        Ok(())
    }

    /// The link's back is running, and the time of its calls counts from now.
    pub fn handle_start(&mut self, link: LinkId, held: Vec<CallId>) -> Checked {
        for id in held {
            self.calls.get_mut(id)?.restart_clock(self.cx.now);
            self.begin_wait(id, link)?;
        }
        Ok(())
    }

    /// Whether the server gets the request, or the gateway has to stand in between the eras.
    fn plan(&mut self, id: CallId, link: LinkId, request: &Incoming) -> Result<Step, Fault> {
        let call = self.calls.get(id)?;
        let to = self.pool.links.get(link)?.destination()?;
        let not_found = || Err(Fault::method_not_found(404, &request.envelope.method));
        Ok(match (call.method(), call.era(), to.era()) {
            (Method::Initialize, ..) => Step::Greet { greeting: to.greeting.clone(), tenure: to.role.tenure() },
            (Method::Discover, Era::Modern, Era::Legacy) if call.would_miss_its_session(to.config) => {
                return not_found();
            }
            (Method::Discover, Era::Modern, Era::Legacy) => {
                call.succeed(self.cx, |cx, out| {
                    for_modern_client::push_discover_result(out, &mut cx.splice, to.greeting, false)
                });
                Step::Rest
            }
            (Method::Ping, Era::Legacy, Era::Modern) => {
                call.succeed_with(self.cx, "{}");
                Step::Rest
            }
            (Method::SetLevel, ..) => Step::SetLevel,
            (Method::Subscribe, ..) => Step::Subscribe,
            (Method::Unsubscribe, ..) => Step::Unsubscribe,
            (Method::Listen, Era::Modern, _) => Step::Listen,
            (Method::Tasks | Method::Listen | Method::Discover, client, server) if client != server => {
                return not_found();
            }
            (_, Era::Modern, Era::Legacy) if request.request_state.is_some() => return Err(unknown_state()),
            _ => Step::Forward(None),
        })
    }

    /// `retry` is the members that a later round adds to the parameters.
    pub fn forward(
        &mut self,
        id: CallId,
        text: &Text,
        request: &Incoming,
        retry: Option<Message>,
    ) -> Result<Step, Fault> {
        let call = self.calls.get(id)?;
        let link_id = required(call.link())?;
        if call.method() == Method::CallTool && retry.is_none() && !self.passes_link(id, link_id, request)? {
            return Ok(Step::Rest);
        }
        let call = self.calls.get(id)?;
        let link = self.pool.links.get(link_id)?;
        let rules = self.pool.links.schemas(link).map(|schemas| &schemas.headers);
        let header_lines = call.header_lines(link.destination()?, request, rules)?;
        self.prepare_link(id, link_id)?;

        let call = self.calls.get(id)?;
        if call.method() == Method::CallTool {
            self.pool.note_tool_call(link_id, || call.own_tool(request))?;
        }
        let link = self.pool.links.get_mut(link_id)?;
        link.note_served(call.caller());
        if call.era() == Era::Modern && (request.request_state.is_some() || request.input_responses.is_some()) {
            link.note_retry();
        }
        let to = link.destination()?;
        let mut session_facts = None;
        if let (Era::Legacy, Era::Modern, Some(session)) = (call.era(), to.era(), call.session()) {
            let profile = self.clients.profile_mut(session)?;
            let identity = profile.identity(self.cx, to.takes_roots())?;
            session_facts = Some(SessionFacts { identity, log_level: profile.log_level() });
        }
        call.translate(self.cx, to, request, session_facts, retry);
        let message = self.calls.write_request(self.cx, id, to, text, request, link.next_id())?;
        link.send_call(self.cx, id, message, &header_lines)?;
        let call = self.calls.get_mut(id)?;
        call.set_deadline(self.cx, link.patience(self.cx));
        self.clients.accept(self.cx, required(call.stream())?)?;
        Ok(Step::Rest)
    }

    /// Asks the server beforehand for the notifications that this call's client is to get.
    fn prepare_link(&mut self, id: CallId, link_id: LinkId) -> Checked {
        let call = self.calls.get(id)?;
        let link = self.pool.links.get_mut(link_id)?;
        if link.era() == Era::Legacy {
            if call.speaker().log_level.is_some() {
                link.make_verbose(self.cx);
            }
            // A session's own server has been told already, and any other may not have been.
            if let Some(session) = call.session()
                && let Some(level) = self.clients.session(session)?.profile().log_level()
                && (link.role().is_common() || link.role() == Role::Request)
            {
                link.apply_log_level(self.cx, level);
            }
            return Ok(());
        }
        let is_child = !link.config().is_remote();
        let hears_on_own_stream =
            call.era() == Era::Legacy && is_child && self.clients.can_stream(required(call.stream())?);
        let may_change_lists = !call.method().is_listing() && call.method() != Method::Listen;
        let endpoints = self.pool.servers.merged();
        let has_listeners = endpoints.chain([call.server()]).any(|it| self.calls.has_listeners(it));
        let is_catalogued = is_child && self.pool.servers.get(call.server())?.startup_changes().is_some();
        if may_change_lists && (hears_on_own_stream || has_listeners || is_catalogued) {
            link.listen_to_lists(self.cx);
        }
        Ok(())
    }
}
