//! What happens when a back ends, or becomes useless, without having been asked to.

use super::links::BackEnd;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::config::model::Output;
use crate::hub::context::{Alarm, Context};
use crate::hub::events::{Event, Loss, Schemas};
use crate::hub::facts::{Restart, Role, ToolUse};
use crate::hub::ports::{Action, Caller, Ending, LinkId};
use crate::limits;
use crate::rpc::fault::Fault;

const CRASH: Restart = Restart("after a crash");

fn process_failed(cause: &str) -> Loss {
    Loss::failed(Fault::failed(format!("MCP server process failed: {cause}")))
}

impl LinkPool {
    /// The link's server is about to lose its state, or just has.
    pub(super) fn note_restart(&mut self, cx: &Context, id: LinkId, restart: Restart) -> Checked {
        let link = self.links.get_mut(id)?;
        if std::mem::take(&mut link.activity.usage) == ToolUse::Unused {
            return Ok(());
        }
        let server = &link.config().name;
        for &session in link.sessions() {
            self.restarts.note_for_session(&cx.budget, session, server, restart);
        }
        if link.role().is_common() {
            let everyone = || Caller { identity: None, variables: link.variables().clone() };
            self.restarts.note_for_caller(
                server,
                link.role(),
                &link.owner().cloned().unwrap_or_else(everyone),
                restart,
            );
        }
        Ok(())
    }

    /// The server has done something after which it cannot be used.
    pub fn fail(&mut self, cx: &mut Context, id: LinkId, reason: &str) -> Checked {
        let link = self.links.get(id)?;
        if link.is_stopping() {
            return Ok(());
        }
        log::warn!("Stopping server {}: {reason}", link.config().name);
        cx.emit(Event::Trouble(id, reason.into()));
        let is_sessions_child = link.role().is_session() && !link.config().is_remote();
        self.note_restart(cx, id, CRASH)?;
        if is_sessions_child {
            return self.stop_and_orphan(cx, id, process_failed(reason), Some(1));
        }
        self.abandon_back(cx, id, process_failed(reason))
    }

    /// A call on the link was given up without a reply. If that is because its child hangs, it answers no ping either.
    pub fn doubt(&mut self, cx: &mut Context, id: LinkId, patience: Time) -> Checked {
        let link = self.links.get_mut(id)?;
        let is_lasting_child = link.role().is_lasting() && !link.config().is_remote();
        if is_lasting_child && link.is_ready() && !std::mem::replace(&mut link.activity.is_in_doubt, true) {
            link.ping(cx);
            cx.timers.set(&mut link.activity.ping_timer, Alarm::Ping(id), cx.now + patience);
        }
        Ok(())
    }

    pub fn handle_ping_timeout(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        // One that waits for a client's answer may read nothing else.
        if !std::mem::take(&mut link.activity.is_in_doubt) || !link.is_ready() || link.questions.any() {
            return Ok(());
        }
        let reason = "it answers neither a call nor a ping";
        log::warn!("Replacing server {}: {reason}", link.config().name);
        cx.emit(Event::Trouble(id, reason.into()));
        let is_shared = link.role() == Role::Shared;
        self.note_restart(cx, id, Restart("because it had stopped answering"))?;
        let loss = process_failed(reason);
        if is_shared { self.abandon_back(cx, id, loss) } else { self.stop_and_orphan(cx, id, loss, None) }
    }

    /// Fails what waits for a back that is of no use. A shared child is replaced, and a remote is tried again.
    pub(super) fn abandon_back(&mut self, cx: &mut Context, id: LinkId, loss: Loss) -> Checked {
        let link = self.links.get_mut(id)?;
        let is_remote = link.config().is_remote();
        match link.role() {
            Role::Shared | Role::Session(_) if is_remote => link.forget_conversation(cx)?,
            // One that has never worked may have failed for its first client's handshake.
            Role::Caller if is_remote && link.greeting().is_some() => link.forget_conversation(cx)?,
            Role::Shared => self.stop_back(cx, id)?,
            Role::Caller => return self.stop_and_orphan(cx, id, loss, None),
            Role::Session(_) | Role::Request | Role::Spare | Role::Trial | Role::Survey | Role::Retired => {
                self.fail_check(cx, id, &loss.fault.message)?;
                return self.stop_as(cx, id, loss);
            }
        }
        self.report_loss(cx, id, loss)
    }

    fn fail_check(&mut self, cx: &Context, id: LinkId, reason: &str) -> Checked {
        let link = self.links.get_mut(id)?;
        if cx.config.check && link.role() == Role::Trial {
            link.verdict = Some(Box::new(Err(reason.into())));
        }
        Ok(())
    }

    /// A start with one caller's variables says nothing about the server's health, and one that no client wanted must
    /// not take the gateway out of service.
    pub(super) fn note_broken(&mut self, cx: &Context, id: LinkId) -> Checked {
        let link = self.links.get(id)?;
        let server = link.server();
        if link.variables().is_none() && link.lease.purpose != Role::Survey {
            self.servers.get_mut(server)?.note_failed_start(cx.now);
        }
        self.links.forget_eras(server);
        Ok(())
    }

    /// A remote has forgotten the conversation. The next call, or a timer, begins another.
    pub fn lose_conversation(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        if !link.is_ready() {
            return Ok(());
        }
        log::warn!("Server {} has lost its session; making a new one", link.config().name);
        link.forget_conversation(cx)?;
        cx.emit(Event::ConversationLost(id));
        match link.role() {
            Role::Survey => return self.stop(cx, id),
            // A client with a conversation of its own gets what it would get from the remote itself.
            Role::Caller => self.note_restart(cx, id, Restart("because the remote server had ended its session"))?,
            _ => {}
        }
        self.release_waiting(cx, id, Schemas::Unasked)
    }

    /// The link's back has ended, whether or not it was told to.
    pub fn handle_down(&mut self, cx: &mut Context, id: LinkId, ending: &Ending) -> Checked {
        self.admission.sizes.remove_child(id);
        cx.needs_admission |= self.has_queued_links();
        let link = self.links.get_mut(id)?;
        let role = link.role();
        let mut loss = process_failed(&ending.description);
        let has_failed_to_start = match link.handle_down(cx)? {
            BackEnd::Stopped { .. } if role == Role::Retired => return self.remove_if_down(cx, id),
            BackEnd::Stopped { has_served } => return self.restart_shared(cx, id, ending, !has_served),
            BackEnd::DiedOfProbe => return self.queue(cx, id),
            BackEnd::Refused(refusal) => {
                loss.fault = refusal;
                false
            }
            BackEnd::NeverWorked => true,
            BackEnd::Died { has_proved_itself } => {
                !has_proved_itself && !matches!(role, Role::Request | Role::Session(_) | Role::Caller)
            }
        };
        log::error!("Server {} {}", link.config().name, ending.description);
        cx.emit(Event::Trouble(id, ending.description.clone()));
        if has_failed_to_start {
            self.admission.note_handshake(cx.now, false);
            self.note_broken(cx, id)?;
        }
        self.fail_check(cx, id, &ending.description)?;
        self.note_restart(cx, id, CRASH)?;
        if role != Role::Shared {
            return self.stop_and_orphan(cx, id, loss, role.is_session().then_some(ending.code));
        }
        self.report_loss(cx, id, loss)?;
        self.restart_shared(cx, id, ending, has_failed_to_start)
    }

    fn restart_shared(&mut self, cx: &mut Context, id: LinkId, ending: &Ending, has_failed_to_start: bool) -> Checked {
        let link = self.links.get_mut(id)?;
        let failed_starts = if has_failed_to_start { link.lease.failed_starts + 1 } else { 0 };
        link.lease.failed_starts = failed_starts;
        // Supervisors restart supergateway when its one child has gone.
        let is_the_gateway = !cx.config.is_from_file && link.variables().is_none();
        let has_given_up =
            failed_starts >= limits::FAILED_STARTS && matches!(cx.config.output, Output::Sse | Output::WebSocket);
        if is_the_gateway && (has_given_up || !cx.config.switches.restart) {
            cx.act(Action::Exit(ending.code));
        } else if cx.config.switches.restart && !cx.is_draining && !link.is_unused() {
            link.set_timer(cx, cx.now + limits::back_off(failed_starts));
            return Ok(());
        }
        self.stop_and_orphan(cx, id, process_failed(&ending.description), Some(ending.code))
    }
}
