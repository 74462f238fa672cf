//! How a conversation moves on: its handshake, replies to the gateway's own requests, timeouts, and its end.

use super::handshake::{Approach, Handshake, Move};
use super::link::{Link, OwnRequest, Phase, Progress, Waiting};
use super::registry::Links;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::{Time, earliest};
use crate::config::model::Source;
use crate::hub::context::Context;
use crate::hub::facts::Role;
use crate::hub::ports::{Failure, LinkId, Purpose};
use crate::limits;
use crate::mcp::handshake::{self, Greeting, Hello, OWN_META};
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::{Fault, METHOD_NOT_FOUND};

/// What a link was doing when its back ended.
pub enum BackEnd {
    /// It had been told to.
    Stopped {
        has_served: bool,
    },
    /// It may have died of `server/discover`, and the next child is spared that.
    DiedOfProbe,
    /// It had refused `initialize`, which tells a client more than its exit does.
    Refused(Fault),
    NeverWorked,
    /// `has_proved_itself` says that it served a call or lasted a while. Some servers exit right after a handshake.
    Died {
        has_proved_itself: bool,
    },
}

impl Links {
    /// Begins the handshake, if the link has a back that waits for one and knows what to say.
    pub fn greet(&mut self, cx: &mut Context, id: LinkId) -> Checked<Progress> {
        if !self.get(id)?.is_idle() {
            return Ok(Progress::Nothing);
        }
        let (link, knowledge) = self.with_knowledge(id)?;
        let Some(hello) = &link.hello else { return Ok(Progress::Nothing) };
        let is_trial = link.role() == Role::Trial;
        let timeout = earliest(link.config().policy.request_timeout, is_trial.then_some(limits::TRIAL_TIMEOUT));
        let approach = Approach {
            client_era: hello.era(),
            remote: if let Source::Remote(remote) = &link.config().source { Some(remote.transport) } else { None },
            is_composed: matches!(hello, Hello::Composed(_)),
            is_private: link.variables().is_some(),
            is_trial,
            has_exited_on_probe: link.has_exited_on_probe,
            deadline: timeout.map(|timeout| cx.now + timeout),
        };
        let (handshake, step) = Handshake::begin(approach, &knowledge.eras);
        // A child that may never run can be asked, but must not be answered for.
        if matches!(step, Move::Done(_)) && !link.has_run() {
            return Ok(Progress::Nothing);
        }
        required(link.back.as_mut())?.phase = Phase::Handshake(Box::new(handshake));
        link.make_move(cx, step)
    }

    /// A reply that belongs to no call.
    pub fn handle_own_reply(
        &mut self,
        cx: &mut Context,
        id: LinkId,
        upstream: u64,
        reply: &Envelope,
    ) -> Checked<Progress> {
        let (link, knowledge) = self.with_knowledge(id)?;
        if let Some(handshake) = link.handshake() {
            let step = handshake.handle_reply(cx.now, &cx.budget, &mut knowledge.eras, upstream, reply);
            return step.map_or(Ok(Progress::Nothing), |step| link.make_move(cx, step));
        }
        match link.take_own_request(upstream) {
            Some(OwnRequest::Survey(survey)) => return link.take_survey_reply(cx, survey, Ok(reply)),
            Some(OwnRequest::ListTools(listing)) => {
                return Ok(link.take_tools_page(cx, knowledge, listing, Some(reply)));
            }
            Some(OwnRequest::Ping) => {
                // A server that has no `ping` has answered all the same.
                let is_well = reply.error.is_none() || reply.error_code() == Some(METHOD_NOT_FOUND);
                return Ok(Progress::Pinged { is_well });
            }
            Some(OwnRequest::ListenToLists | OwnRequest::ListenToResource(_)) if reply.error.is_none() => {
                link.try_again_later(cx)
            }
            Some(OwnRequest::ListenToLists | OwnRequest::ListenToResource(_)) | None => {}
        }
        Ok(Progress::Nothing)
    }

    /// A request that belongs to no call will get no reply.
    pub fn handle_own_failure(
        &mut self,
        cx: &mut Context,
        id: LinkId,
        upstream: u64,
        failure: &Failure,
    ) -> Checked<Progress> {
        if !self.get(id)?.owed().any(|owed| owed == upstream) {
            return Ok(Progress::Nothing);
        }
        let (link, knowledge) = self.with_knowledge(id)?;
        if let Some(handshake) = link.handshake() {
            let fault = Fault::http(200, failure.description.clone());
            let step = handshake.handle_failure(cx.now, &mut knowledge.eras, upstream, failure.status, fault);
            return link.make_move(cx, step);
        }
        match required(link.take_own_request(upstream))? {
            OwnRequest::Survey(survey) => return link.take_survey_reply(cx, survey, Err(&failure.description)),
            OwnRequest::ListTools(listing) => return Ok(link.take_tools_page(cx, knowledge, listing, None)),
            OwnRequest::Ping => return Ok(Progress::Pinged { is_well: false }),
            OwnRequest::ListenToLists | OwnRequest::ListenToResource(_) => link.try_again_later(cx),
        }
        Ok(Progress::Nothing)
    }

    pub fn handle_handshake_timeout(&mut self, cx: &mut Context, id: LinkId) -> Checked<Progress> {
        let (link, knowledge) = self.with_knowledge(id)?;
        let step = required(link.handshake())?.handle_timeout(cx.now, &mut knowledge.eras);
        link.make_move(cx, step)
    }
}

impl Link {
    fn handshake(&mut self) -> Option<&mut Handshake> {
        if let Phase::Handshake(handshake) = &mut self.back.as_mut()?.phase { Some(handshake) } else { None }
    }

    fn make_move(&mut self, cx: &mut Context, step: Move) -> Checked<Progress> {
        match step {
            Move::Probe => {
                let id = self.ledger.next_id();
                required(self.handshake())?.note_probe_sent(id, cx.now);
                let probe = handshake::request(&cx.budget, id, "server/discover", format_args!("{OWN_META}"));
                self.send(cx, probe, Purpose::Handshake(id), "Mcp-Method: server/discover\r\n");
            }
            Move::Initialize => {
                let id = self.ledger.next_id();
                required(self.handshake())?.note_initialize_sent(id);
                match required(self.hello.as_ref())?.initialize(id, &mut cx.splice, &cx.budget) {
                    Ok(initialize) => self.send(cx, initialize, Purpose::Handshake(id), ""),
                    Err(fault) => return Ok(Progress::HandshakeFailed { fault, is_broken: false }),
                }
            }
            Move::Wait => {}
            Move::Done(greeting) => return self.finish_handshake(cx, greeting),
            Move::Failed { fault, is_broken } => return Ok(Progress::HandshakeFailed { fault, is_broken }),
        }
        let due = required(self.handshake())?.deadline();
        self.set_timer(cx, due);
        Ok(Progress::Nothing)
    }

    fn finish_handshake(&mut self, cx: &mut Context, greeting: Greeting) -> Checked<Progress> {
        // A client whose own `initialize` this was goes on to say `initialized` itself.
        let is_said_by_client = matches!(self.hello, Some(Hello::Verbatim(_)))
            && self.greeting().is_none()
            && self.waiting.iter().any(|waiting| matches!(waiting, Waiting::Call { is_initialize: true, .. }));
        let says_initialized = greeting.era == Era::Legacy && !is_said_by_client;
        let back = required(self.back.as_mut())?;
        back.phase = Phase::Ready { own_requests: Vec::new(), is_verbose: false };
        back.greeting = Some(greeting);
        self.doubt_pins();
        self.set_timer(cx, None);
        if says_initialized {
            let text = format_args!(r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#);
            let initialized = cx.format(Pool::Request, text);
            self.send(cx, initialized, Purpose::Initialized, "");
        }
        Ok(Progress::Ready)
    }

    /// Returns whether this is the first sign of life from a child that skipped its handshake, on the word of an
    /// earlier one.
    pub fn note_message(&mut self) -> bool {
        self.activity.is_in_doubt = false;
        let is_first = self.back.as_mut().is_some_and(|back| !std::mem::replace(&mut back.has_spoken, true));
        is_first && self.is_ready()
    }

    pub(super) fn try_again_later(&mut self, cx: &mut Context) {
        self.failures += 1;
        self.set_timer(cx, cx.now + limits::back_off(self.failures));
    }

    /// A remote has forgotten the conversation, or would not begin one. The next call tries again.
    pub fn forget_conversation(&mut self, cx: &mut Context) -> Checked {
        required(self.back.as_mut())?.phase = Phase::Idle;
        self.try_again_later(cx);
        // Notifications flow only in a session, so one that was had is sought again unasked.
        if self.greeting().is_none() {
            self.set_timer(cx, None);
        }
        Ok(())
    }

    /// The system had no room for the back, so there never was one.
    pub fn forget_back(&mut self, cx: &mut Context) {
        self.back = None;
        self.set_timer(cx, None);
    }

    pub fn handle_down(&mut self, cx: &mut Context) -> Checked<BackEnd> {
        let back = required(self.back.take())?;
        self.activity.is_in_doubt = false;
        self.set_timer(cx, None);
        let has_lasted = |started: Time| started + limits::STABLE_CHILD <= cx.now;
        Ok(match back.phase {
            Phase::Stopping => BackEnd::Stopped { has_served: back.has_served },
            _ if !back.has_run => BackEnd::NeverWorked,
            Phase::Handshake(handshake) if handshake.is_probing() && !self.has_exited_on_probe => {
                self.has_exited_on_probe = true;
                BackEnd::DiedOfProbe
            }
            Phase::Handshake(handshake) => handshake.refusal().cloned().map_or(BackEnd::NeverWorked, BackEnd::Refused),
            Phase::Ready { .. } if back.has_spoken => {
                BackEnd::Died { has_proved_itself: back.has_served || has_lasted(back.started) }
            }
            Phase::Ready { .. } | Phase::Idle => BackEnd::NeverWorked,
        })
    }
}
