//! Follows a link from its start through its handshake, and lets go what has waited for that.

use super::links::{Progress, Survey, Waiting};
use super::records::LinkPool;
use crate::base::bug::{Checked, required};
use crate::base::text::{Shared, Text};
use crate::hub::context::Context;
use crate::hub::events::{Event, Loss, Schemas, Step};
use crate::hub::facts::{Outcome, Role, ToolUse};
use crate::hub::ports::{Command, Failure, LinkId, Passed, ToolCount};
use crate::limits;
use crate::mcp::incoming::Incoming;
use crate::mcp::version::Era;
use crate::rpc::envelope::{Envelope, Kind};
use crate::rpc::fault::Fault;

impl LinkPool {
    pub fn handle_started(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        self.counts.starts += 1;
        let link = self.links.get_mut(id)?;
        link.note_run();
        cx.emit(Event::LinkStarted(id, link.held_calls().collect()));
        self.greet(cx, id)
    }

    /// Begins the handshake, if the link waits for one.
    pub fn greet(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let progress = self.links.greet(cx, id)?;
        let link = self.links.get(id)?;
        if link.is_starting() && !link.has_spoken() {
            self.servers.get_mut(link.server())?.silent_since.get_or_insert(cx.now);
        }
        self.follow(cx, id, progress)
    }

    pub fn survey(&mut self, cx: &mut Context, id: LinkId, survey: Box<Survey>) -> Checked {
        let link = self.links.get_mut(id)?;
        link.greet_soon(cx);
        link.activity.surveyed_at = cx.now;
        let progress = link.survey(cx, survey)?;
        self.follow(cx, id, progress)
    }

    /// `tool` gives the server's own name for what a call runs.
    pub fn note_tool_call<T: AsRef<str>>(&mut self, id: LinkId, tool: impl FnOnce() -> Option<T>) -> Checked {
        let link = self.links.get_mut(id)?;
        // A modern remote keeps nothing for one conversation.
        let may_keep_state = !link.config().is_remote() || link.era() == Era::Legacy;
        if link.usage() != ToolUse::Stateful && link.role().is_lasting() && may_keep_state {
            let tools = &self.servers.get(link.server())?.read_only_tools;
            let is_read_only = tool().is_some_and(|name| tools.contains(name.as_ref()));
            link.activity.usage = if is_read_only { ToolUse::ReadOnly } else { ToolUse::Stateful };
        }
        Ok(())
    }

    /// Returns whether the message is to be heard.
    pub fn note_message(&mut self, cx: &mut Context, id: LinkId, message: &Envelope) -> Checked<bool> {
        let link = self.links.get_mut(id)?;
        if !link.is_heard() {
            return Ok(false);
        }
        log::debug!("Server {} sent {}", link.config().name, message.text);
        if link.role() == Role::Survey && message.kind == Kind::Request && message.method != "ping" {
            link.lease.was_left_unanswered = true;
        }
        if link.note_message() {
            let server = link.server();
            if message.error.is_some() {
                self.links.forget_eras(server);
            }
            self.note_working(cx, id)?;
        }
        Ok(true)
    }

    /// A reply that belongs to no call.
    pub fn handle_own_reply(&mut self, cx: &mut Context, id: LinkId, upstream: u64, reply: &Envelope) -> Checked {
        let progress = self.links.handle_own_reply(cx, id, upstream, reply)?;
        self.follow(cx, id, progress)
    }

    /// A request that belongs to no call will get no reply.
    pub fn handle_own_failure(&mut self, cx: &mut Context, id: LinkId, upstream: u64, failure: &Failure) -> Checked {
        let progress = self.links.handle_own_failure(cx, id, upstream, failure)?;
        self.follow(cx, id, progress)
    }

    pub fn handle_timeout(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get(id)?;
        if !link.has_back() {
            self.counts.restarts += 1;
            self.queue(cx, id)
        } else if link.is_idle() {
            self.greet(cx, id)
        } else if !link.is_ready() {
            let progress = self.links.handle_handshake_timeout(cx, id)?;
            self.follow(cx, id, progress)
        } else if link.role() == Role::Trial && cx.config.oversight.repin.is_some() && !link.is_listing_tools() {
            self.list_on_trial(cx, id)
        } else if link.role() == Role::Trial {
            self.fail(cx, id, if cx.config.check { "it did not list its tools in time" } else { "it answers no ping" })
        } else {
            cx.emit(Event::WatchesLapsed(id));
            Ok(())
        }
    }

    fn follow(&mut self, cx: &mut Context, id: LinkId, progress: Progress) -> Checked {
        match progress {
            Progress::Nothing => Ok(()),
            Progress::Ready => self.handle_ready(cx, id),
            Progress::HandshakeFailed { fault, is_broken } => self.handle_failed_handshake(cx, id, fault, is_broken),
            Progress::Pinged { is_well } => self.finish_checkup(cx, id, is_well),
            Progress::ToolsListed(count) if self.links.has_role(id, Role::Trial) => self.pass_check(cx, id, *count),
            Progress::ToolsListed(count) if count.is_cut_short => self.release_waiting(cx, id, Schemas::PastLimit),
            Progress::ToolsListed(_) => self.release_waiting(cx, id, Schemas::Asked),
            Progress::Surveyed(offer, findings) => {
                cx.emit(Event::Surveyed(id, offer, findings));
                self.finish_survey(cx, id)
            }
        }
    }

    fn handle_ready(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        self.admission.note_handshake(cx.now, true);
        cx.needs_admission |= self.has_queued_links();
        if self.links.get(id)?.has_spoken() {
            self.note_working(cx, id)?;
        }
        let link = self.links.get_mut(id)?;
        match link.role() {
            Role::Trial if cx.config.oversight.repin.is_some() => {
                link.set_timer(cx, cx.now + limits::REPIN_WAIT);
                Ok(())
            }
            Role::Trial if cx.config.check || link.is_unpinned(cx) => self.list_on_trial(cx, id),
            Role::Trial => self.ping_or_stop(cx, id),
            _ => {
                self.note_use(cx, id)?;
                cx.emit(Event::LinkReady(id));
                self.release_waiting(cx, id, Schemas::Unasked)
            }
        }
    }

    /// The server has shown that it can start.
    fn note_working(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let server = self.links.get(id)?.server();
        self.servers.get_mut(server)?.note_start();
        if self.sizes().is_child(id) && self.sizes().wants_sample(cx.now, server) {
            cx.command(id, Command::Measure);
        }
        Ok(())
    }

    fn handle_failed_handshake(&mut self, cx: &mut Context, id: LinkId, fault: Fault, is_broken: bool) -> Checked {
        log::warn!("The handshake with server {} failed: {}", self.links.get(id)?.config().name, fault.message);
        cx.emit(Event::Trouble(id, fault.message.to_string()));
        self.admission.note_handshake(cx.now, false);
        if is_broken {
            self.note_broken(cx, id)?;
        }
        let outcome = if is_broken { Outcome::Failed } else { Outcome::Error };
        self.abandon_back(cx, id, Loss { outcome, ..Loss::failed(fault) })
    }

    fn list_on_trial(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        link.set_timer(cx, cx.now + limits::TRIAL_TIMEOUT);
        link.list_tools(cx);
        Ok(())
    }

    fn pass_check(&mut self, cx: &mut Context, id: LinkId, tools: ToolCount) -> Checked {
        if !cx.config.check {
            return self.ping_or_stop(cx, id);
        }
        let link = self.links.get_mut(id)?;
        let version = required(link.greeting())?.version().to_owned();
        let start = cx.now - required(link.started())?;
        link.verdict = Some(Box::new(Ok(Passed { era: link.era(), version, start, tools, bytes: None })));
        cx.command(id, Command::Measure);
        self.stop(cx, id)
    }

    pub(super) fn release_waiting(&mut self, cx: &mut Context, id: LinkId, schemas: Schemas) -> Checked {
        for waiting in self.links.get_mut(id)?.take_waiting() {
            match waiting {
                Waiting::Call { id: call, .. } => cx.emit(Event::Continue(call, Step::Dispatch(schemas))),
                Waiting::Notice(text) => cx.emit(Event::HeldNotice(id, text)),
                Waiting::Survey(survey) => {
                    let progress = self.links.get_mut(id)?.survey(cx, survey)?;
                    self.follow(cx, id, progress)?;
                }
            }
        }
        Ok(())
    }

    pub fn forward_held_notice(&mut self, cx: &mut Context, id: LinkId, text: Shared) -> Checked {
        let text = Text::Shared(text);
        let link = self.links.get_mut(id)?;
        if let Err(fault) = Incoming::scan(&text).and_then(|notice| link.forward_notice(cx, &text, &notice)) {
            log::warn!("Dropping a client's notification: {}", fault.message);
        }
        Ok(())
    }
}
