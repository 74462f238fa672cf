//! Takes a call as far as it can go: to wait for its session or its link, to an answer here, or to its server.

use super::Hub;
use super::lookups::destination;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::Text;
use crate::hub::calls::Plan;
use crate::hub::facts::{Outcome, Role};
use crate::hub::links::{Progress, ToolSurvey, Waiting};
use crate::hub::ports::{CallId, Command, LinkId, Order};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::extras::Extras;
use crate::mcp::for_modern_client;
use crate::mcp::incoming::Incoming;
use crate::mcp::names::{SessionName, Visitor};
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;

/// Whether the tools have just been listed for the calls that waited.
#[derive(Clone, Copy, PartialEq)]
enum Schemas {
    Unasked,
    /// Those calls go on even if the server gave no list, and the next one asks again.
    Asked,
    PastLimit,
}

impl Hub {
    pub(super) fn route(&mut self, id: CallId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        self.route_with(id, text, request, Schemas::Unasked)
    }

    pub(super) fn route_again(&mut self, id: CallId) -> Checked {
        self.with_request(id, |hub, text, request| hub.route(id, text, request))
    }

    fn route_with(&mut self, id: CallId, text: &Text, request: &Incoming, schemas: Schemas) -> Result<(), Fault> {
        let call = self.calls.get_mut(id)?;
        if let Some(session) = call.session()
            && self.clients.session(session)?.is_queued()
        {
            call.hold(&self.cx, text, request);
            return if self.budget.is_tight(Pool::Request) { Err(Fault::out_of_memory()) } else { Ok(()) };
        }
        let link_id = self.lease(id, request)?;
        let (call, link) = (self.calls.get(id)?, self.links.get(link_id)?);
        let is_remote = link.config().is_remote();
        let lacks_schemas =
            call.needs_schemas(is_remote && link.era() == Era::Modern) && self.links.header_rules(link).is_none();
        if lacks_schemas && schemas == Schemas::PastLimit && call.has_param_headers() {
            return Err(Fault::failed("The server's list of tools is too large to check Mcp-Param headers against"));
        }
        let must_wait = !link.is_ready() || (lacks_schemas && schemas == Schemas::Unasked);
        if call.kept_request().is_none() && (must_wait || is_remote || !link.writes_at_once()) {
            link.check_room(&self.budget, request.envelope.text.len())?;
        }
        if must_wait { Ok(self.hold(id, link_id, text, request)?) } else { self.dispatch(id, link_id, text, request) }
    }

    fn hold(&mut self, id: CallId, link_id: LinkId, text: &Text, request: &Incoming) -> Checked {
        let (call, link) = (self.calls.get_mut(id)?, self.links.get_mut(link_id)?);
        call.hold(&self.cx, text, request);
        link.hold_call(id, request.is_initialize());
        if link.is_ready() {
            link.list_tools(&mut self.cx, Vec::new());
        }
        if link.has_back() && call.can_begin_response_early() {
            self.accept(id)?;
        }
        self.set_deadline(id)?;
        self.greet(link_id)
    }

    fn dispatch(&mut self, id: CallId, link: LinkId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        let to = destination(self.links.get(link)?, &self.leases, link)?;
        match self.calls.get(id)?.plan(to, request)? {
            Plan::Forward => self.forward(id, text, request, None),
            Plan::AnswerInitialize => self.answer_initialize(id, link, request),
            Plan::AnswerDiscover => {
                let greeting = to.greeting.clone();
                self.succeed(id, |cx, message| {
                    for_modern_client::push_discover_result(message, &mut cx.splice, &greeting)
                })
            }
            Plan::AnswerEmpty => Ok(self.succeed_with(id, "{}")?),
            Plan::SetLevel => self.set_level(id, link, text, request),
            Plan::Subscribe => self.subscribe(id, link, text, request),
            Plan::Unsubscribe => self.unsubscribe(id, link, text, request),
            Plan::Listen => self.listen(id, link, text, request),
        }
    }

    fn answer_initialize(&mut self, id: CallId, link: LinkId, request: &Incoming) -> Result<(), Fault> {
        let (greeting, is_owner) =
            (required(self.links.get(link)?.greeting())?.clone(), self.leases.role(link)?.is_session());
        let call = self.calls.get(id)?;
        let (asked, stream) = (call.speaker().version, required(call.stream())?);
        let version = greeting.agreed_version(asked, is_owner);
        let name = if let Some(session) = call.session() {
            if self.clients.session(session)?.is_on_probation() {
                if !self.evict_for_session(session)? {
                    return Err(Fault::busy("No session could make way for this one (--maxSessions)"));
                }
                self.clients.admit(&mut self.cx, session)?;
            }
            self.clients.profile_mut(session)?.agree_on(version);
            self.links.get_mut(link)?.listen_to_lists(&mut self.cx);
            Some(SessionName::Stored(self.clients.session(session)?.secret()))
        } else {
            let (abilities, extras) = (call.speaker().abilities.unwrap_or_default(), call.speaker().extras(request));
            // Only a client with capabilities needs an id, for them to reach the next child.
            let needs_id = abilities != Abilities::NONE || extras != Extras::default();
            needs_id.then(|| SessionName::Visitor(Visitor { version, abilities, extras, nonce: self.cx.secret() }))
        };
        if let Some(name) = name {
            self.clients.order(&mut self.cx, stream, Order::Identify(name))?;
        }
        self.succeed(id, |cx, message| greeting.push_initialize_result(message, &mut cx.splice, asked, is_owner))
    }

    pub(super) fn greet(&mut self, id: LinkId) -> Checked {
        let progress = self.links.greet(&mut self.cx, id, self.leases.has_role(id, Role::Trial))?;
        self.follow(id, progress)
    }

    /// Tells the other parts what has become of a conversation.
    pub(super) fn follow(&mut self, id: LinkId, progress: Progress) -> Checked {
        match progress {
            Progress::Nothing => Ok(()),
            Progress::Ready => self.handle_ready(id),
            Progress::HandshakeFailed { fault, is_broken } => self.handle_failed_handshake(id, &fault, is_broken),
            Progress::ToolsListed(survey) if self.leases.has_role(id, Role::Trial) => self.pass_check(id, survey),
            Progress::ToolsListed(survey) if survey.is_cut_short => self.release_waiting(id, Schemas::PastLimit),
            Progress::ToolsListed(_) => self.release_waiting(id, Schemas::Asked),
        }
    }

    fn handle_ready(&mut self, id: LinkId) -> Checked {
        self.admission.note_handshake(self.now, true);
        self.needs_admission |= self.admission.has_queued_links();
        if self.links.get(id)?.has_spoken() {
            self.note_working(id)?;
        }
        if self.leases.role(id)? != Role::Trial {
            self.restore_settings(id)?;
            return self.route_waiting(id);
        }
        if !self.config.check {
            return self.stop_link(id);
        }
        let link = self.links.get_mut(id)?;
        link.set_timer(&mut self.cx, self.now + limits::TRIAL_TIMEOUT);
        link.list_tools(&mut self.cx, link.config().policy.tools.patterns());
        Ok(())
    }

    /// The server has shown that it can start.
    pub(super) fn note_working(&mut self, id: LinkId) -> Checked {
        let (server, sizes) = (self.links.get(id)?.server(), self.admission.sizes());
        self.servers.get_mut(server)?.note_start();
        if sizes.is_child(id) && sizes.wants_sample(self.now, server) {
            self.cx.command(id, Command::Measure);
        }
        Ok(())
    }

    /// A start with one caller's variables says nothing about the server's health.
    pub(super) fn note_broken(&mut self, id: LinkId) -> Checked {
        let link = self.links.get(id)?;
        if link.variables().is_none() {
            self.servers.get_mut(link.server())?.note_failed_start(self.now);
        }
        self.links.forget_eras(link.server());
        Ok(())
    }

    fn handle_failed_handshake(&mut self, id: LinkId, fault: &Fault, is_broken: bool) -> Checked {
        log::warn!("The handshake with server {} failed: {}", self.links.get(id)?.config().name, fault.message);
        self.admission.note_handshake(self.now, false);
        if is_broken {
            self.note_broken(id)?;
        }
        self.abandon_back(id, fault, if is_broken { Outcome::Failed } else { Outcome::Error })
    }

    fn pass_check(&mut self, id: LinkId, survey: ToolSurvey) -> Checked {
        let link = self.links.get(id)?;
        for pattern in survey.unmatched {
            log::warn!("Server {} has no tool that the filter's pattern {} matches", link.config().name, pattern.text);
        }
        let (era, version) =
            (if link.era() == Era::Modern { "modern" } else { "legacy" }, required(link.greeting())?.version());
        let (tools, plural) = (survey.offered, if survey.offered == 1 { "" } else { "s" });
        let start = (self.now - required(link.started())?).as_millis();
        let findings = format!("{era} era ({version}), {tools} tool{plural}, started in {start} ms");
        self.servers.get_mut(link.server())?.pass_check(&findings);
        self.cx.command(id, Command::Measure);
        self.stop_link(id)
    }

    pub(super) fn route_waiting(&mut self, id: LinkId) -> Checked {
        self.release_waiting(id, Schemas::Unasked)
    }

    fn release_waiting(&mut self, id: LinkId, schemas: Schemas) -> Checked {
        for waiting in self.links.get_mut(id)?.take_waiting() {
            match waiting {
                // The failure of one may have ended the next.
                Waiting::Call { id: call, .. } if !self.calls.is_open(call) => {}
                Waiting::Call { id: call, .. } => {
                    self.with_request(call, |hub, text, request| hub.route_with(call, text, request, schemas))?;
                }
                Waiting::Notice(text) => {
                    let (text, is_shared) = (Text::Shared(text), self.leases.has_role(id, Role::Shared));
                    let link = self.links.get_mut(id)?;
                    let sent =
                        Incoming::scan(&text).and_then(|it| link.forward_notice(&mut self.cx, &text, &it, is_shared));
                    sent.unwrap_or_else(|fault| log::warn!("Dropping a client's notification: {}", fault.message));
                }
            }
        }
        Ok(())
    }
}
