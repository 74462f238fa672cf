//! Clients' connections: reading into their fronts, writing out of them, and closing.

use super::conn::Conn;
use super::duplex::Duplex;
use super::ids::Peer;
use super::os::{Handle, Os, Subject, Token};
use super::parts::{LoopAlarm, Reactor};
use crate::base::Time;
use crate::base::arena::Key;
use crate::base::budget::Pool;
use crate::base::inbox::Inbox;
use crate::config::one_off::ToolCommand;
use crate::front::command::CommandFront;
use crate::front::stdio::Stdio;
use crate::front::{Appetite, Front, FrontContext};
use crate::hub::ports::{ConnId, Order};
use crate::limits;
use crate::rpc::fault::Fault;
use std::io;

impl<O: Os> Reactor<O> {
    /// `open` gives the handles of stdin and stdout.
    pub fn serve_stdio(&mut self, open: impl FnOnce(&mut O, Token) -> io::Result<(Handle, Handle)>) -> io::Result<()> {
        let id = self.conns.next_id();
        let (input, output) = open(&mut self.io.os, Token(Subject::Conn, id.index()))?;
        let front = Front::Stdio(Stdio::open(&mut self.hub, id).ok_or(io::ErrorKind::OutOfMemory)?);
        let mut conn = Conn::new(&self.io.budget, input, output, front);
        conn.duplex.is_readable = true;
        conn.duplex.is_drained_by_short_read = false;
        self.conns.insert(conn);
        self.mark_ready(Peer::Conn(id));
        Ok(())
    }

    /// `--list` or `--call`, which reads nothing and exits when it has written its result.
    pub fn run_command(
        &mut self,
        open: impl FnOnce(&mut O, Token) -> io::Result<(Handle, Handle)>,
        command: &ToolCommand,
        is_for_terminal: bool,
    ) -> io::Result<()> {
        let front = CommandFront::open(&mut self.hub, self.conns.next_id(), command, is_for_terminal);
        self.print_with(open, Front::Command(front.ok_or(io::ErrorKind::OutOfMemory)?)).map(drop)
    }

    /// `--check` or `--repin`, likewise.
    pub fn run_check(
        &mut self,
        open: impl FnOnce(&mut O, Token) -> io::Result<(Handle, Handle)>,
        confinement: &[String],
    ) -> io::Result<()> {
        let repins = self.io.config.oversight.repin.is_some();
        let id =
            self.print_with(open, if repins { Front::Repin(Box::default()) } else { Front::Check(Box::default()) })?;
        self.with_front(id, |front, context| match front {
            Front::Check(check) => check.begin(context, confinement),
            Front::Repin(repin) => repin.begin(context),
            _ => {}
        });
        Ok(())
    }

    fn print_with(
        &mut self,
        open: impl FnOnce(&mut O, Token) -> io::Result<(Handle, Handle)>,
        front: Front,
    ) -> io::Result<ConnId> {
        let (input, output) = open(&mut self.io.os, Token(Subject::Conn, self.conns.next_id().index()))?;
        let mut conn = Conn::new(&self.io.budget, input, output, front);
        conn.duplex.close_input(&mut self.io.os);
        Ok(self.conns.insert(conn))
    }

    pub(super) fn with_front(&mut self, id: ConnId, step: impl FnOnce(&mut Front, &mut FrontContext)) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        let Duplex { inbox, outbox, .. } = &mut conn.duplex;
        step(
            &mut conn.front,
            &mut FrontContext {
                hub: &mut self.hub,
                conn: id,
                outbox,
                inbox,
                date: &self.date.1,
                gate: &mut self.logins.gate,
            },
        );
        if conn.duplex.has_output() || conn.front.appetite() == Appetite::Closing {
            self.io.mark_dirty(Peer::Conn(id), &mut conn.duplex);
        }
        self.arm_conn(id);
    }

    pub(super) fn arm_conn(&mut self, id: ConnId) {
        if let Some(conn) = self.conns.get_mut(id)
            && let Some(due) = conn.deadline()
        {
            self.timers.advance(&mut conn.timer, LoopAlarm::Conn(id), due);
        }
    }

    pub(super) fn serve_conn(&mut self, id: ConnId, scratch: &mut [u8]) {
        let has_appetite = |conn: &&mut Conn| conn.pipelined.is_some() && conn.has_appetite(&self.io.budget);
        if let Some(mut pipelined) = self.conns.get_mut(id).filter(has_appetite).and_then(|conn| conn.pipelined.take())
        {
            self.feed(id, &pipelined.take());
        }
        if !self.read_conn(id, scratch) {
            return self.arm_conn(id);
        }
        if (1..limits::READS_A_TURN).all(|_| self.is_readable(id) && self.read_conn(id, scratch)) {
            self.mark_ready(Peer::Conn(id));
        }
    }

    fn is_readable(&self, id: ConnId) -> bool {
        self.conns.get(id).is_some_and(|conn| conn.duplex.is_readable)
    }

    /// Returns whether there may be more to read. Whatever it has read has armed the timer.
    fn read_conn(&mut self, id: ConnId, scratch: &mut [u8]) -> bool {
        let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.duplex.is_readable && conn.duplex.input.is_some())
        else {
            return false;
        };
        let is_discarded = conn.front.appetite() == Appetite::Closing;
        let has_appetite = conn.pipelined.is_none() && conn.has_appetite(&self.io.budget);
        let allowance =
            if is_discarded { scratch.len() } else { if has_appetite { conn.allowance(&self.io.budget) } else { 0 } };
        let is_unbacked = allowance == 0 && has_appetite && conn.may_try_anyway(&self.io.budget);
        let allowance = if is_unbacked { limits::HEAD_BYTES } else { allowance };
        if allowance == 0 {
            // A half-close looks just like a close, so a client that still waits for something is taken to have gone.
            let appetite = conn.front.appetite();
            let is_owed_output =
                (appetite == Appetite::Idle && conn.duplex.has_output()) || appetite == Appetite::Reporting;
            if conn.duplex.has_hung_up && !conn.is_stdio() && !is_owed_output {
                self.close_conn(id);
            } else if has_appetite {
                self.starve(Peer::Conn(id));
            }
            return false;
        }
        let outcome = conn.duplex.read(&mut self.io.os, &mut scratch[..allowance], self.io.now);
        if conn.duplex.tls.is_some() && conn.duplex.has_output() {
            self.mark_dirty(Peer::Conn(id));
        }
        match outcome {
            Ok(None) => return false,
            Ok(Some(0)) => {
                self.arm_conn(id);
                self.handle_end_of_input(id);
            }
            Ok(Some(_)) if is_discarded => self.arm_conn(id),
            Ok(Some(count)) => {
                self.feed(id, &scratch[..count]);
                if is_unbacked {
                    self.refuse_leftovers(id);
                }
            }
            Err(_) if self.conns.get(id).is_some_and(Conn::is_stdio) => self.handle_end_of_input(id),
            Err(error) => {
                log::debug!("A client's connection failed: {error}");
                self.close_conn(id);
            }
        }
        true
    }

    fn feed(&mut self, id: ConnId, mut input: &[u8]) {
        while !input.is_empty() {
            let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.front.appetite() != Appetite::Closing) else {
                return;
            };
            if !conn.has_appetite(&self.io.budget) {
                conn.pipelined.insert(Box::new(Inbox::new(&self.io.budget, Pool::Request))).push(input);
                return;
            }
            conn.idle_since = self.io.now;
            self.with_front(id, |front, context| front.handle_input(context, &mut input));
            self.follow_input(id);
            self.fetch_for_gate();
        }
    }

    pub(super) fn follow_input(&mut self, id: ConnId) {
        self.obey();
        if self.conns.get(id).is_some_and(|conn| conn.front.appetite() == Appetite::Reporting) {
            self.scrapes.push_back((id, self.io.now));
        }
    }

    fn refuse_leftovers(&mut self, id: ConnId) {
        match self.conns.get(id) {
            Some(conn) if conn.pipelined.is_some() => self.close_conn(id),
            Some(conn) if !conn.duplex.inbox.is_empty() => {
                self.with_front(id, |front, context| front.refuse(context, &Fault::out_of_memory()))
            }
            Some(_) | None => {}
        }
    }

    fn handle_end_of_input(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        conn.duplex.close_input(&mut self.io.os);
        if conn.is_stdio() {
            self.feed(id, b"\n");
            log::info!("Stdin has closed");
            self.begin_shutdown(0, self.io.config.limits.drain_timeout.unwrap_or(limits::STDIO_DRAIN_TIMEOUT));
        } else if !conn.duplex.has_output() || !matches!(conn.front.appetite(), Appetite::Idle | Appetite::Closing) {
            self.close_conn(id);
        }
    }

    pub(super) fn obey_order(&mut self, id: ConnId, order: &Order) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        let backlog = conn.duplex.outbox.len();
        let is_delivery = matches!(order, Order::Send(_));
        // No client may be more than the largest message behind, which only a shared child can make it.
        if is_delivery && backlog > self.io.budget.max_message() + limits::BACKLOG_BYTES && !conn.is_stdio() {
            log::warn!("Dropping a client that is more than --maxMessage behind");
            return self.close_conn(id);
        }
        conn.idle_since = self.io.now;
        if let (Front::Check(check), Order::Tried(trial)) = (&mut conn.front, order) {
            check.program = trial.server.launch().and_then(|launch| self.io.os.learned_program(launch));
        }
        self.with_front(id, |front, context| front.handle_order(context, order));
        let Some(conn) = self.conns.get_mut(id) else { return };
        let has_input = conn.pipelined.is_some() || conn.duplex.is_readable;
        let is_behind = conn.duplex.outbox.len() > limits::BACKLOG_BYTES;
        match self.source.filter(|_| is_behind) {
            Some(link) if self.hub.is_shared(link) => drop(conn.behind_shared_since.get_or_insert(self.io.now)),
            Some(link) => {
                if !conn.paused_links.contains(&link) {
                    conn.paused_links.push(link);
                }
                self.backs.set_paused_by(link, Some(id));
            }
            None => {}
        }
        if has_input {
            self.mark_ready(Peer::Conn(id));
        }
    }

    pub(super) fn flush_conn(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        let Ok(has_more) = conn.duplex.flush(&mut self.io.os, self.io.now) else { return self.close_conn(id) };
        let has_caught_up = conn.duplex.outbox.len() <= limits::BACKLOG_BYTES;
        conn.behind_shared_since.take_if(|_| has_caught_up);
        let has_paused_links = !conn.paused_links.is_empty();
        let has_input = (conn.pipelined.is_some() || conn.duplex.is_readable) && conn.has_appetite(&self.io.budget);
        let is_over = conn.front.appetite() == Appetite::Closing || (conn.duplex.input.is_none() && !conn.is_stdio());
        let is_finished = is_over && !conn.duplex.has_output() && conn.linger_until.is_none();
        let is_blocked = conn.duplex.blocked_since.is_some();
        if has_caught_up && has_paused_links {
            std::mem::take(&mut conn.paused_links).into_iter().for_each(|link| self.resume_back(link));
        }
        if has_more {
            self.mark_dirty(Peer::Conn(id));
        }
        if has_input {
            self.mark_ready(Peer::Conn(id));
        }
        if is_finished {
            self.linger(id);
        }
        if is_finished || is_blocked {
            self.arm_conn(id);
        }
    }

    fn linger(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        if let Some(tls) = &mut conn.duplex.tls {
            tls.say_goodbye();
            match conn.duplex.flush(&mut self.io.os, self.io.now) {
                // The socket is full, and the next flush leads here again.
                Ok(_) if conn.duplex.has_output() => return,
                Ok(_) => {}
                Err(_) => return self.close_conn(id),
            }
        }
        let Some(handle) = conn.duplex.input.filter(|_| !conn.is_stdio()) else { return self.close_conn(id) };
        self.io.os.shut_down_writing(handle);
        conn.linger_until = Some(self.io.now + limits::LINGER);
        conn.pipelined = None;
        conn.duplex.starved_since = None;
        self.mark_ready(Peer::Conn(id));
    }

    pub(super) fn handle_conn_timeout(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get(id) else { return };
        let now = self.io.now;
        if conn.deadline().is_none_or(|due| due > now) {
            self.arm_conn(id);
        } else if conn.front.deadline().is_some_and(|due| due <= now) && conn.duplex.starved_since.is_none() {
            self.with_front(id, Front::handle_timeout);
        } else {
            self.close_conn(id);
        }
    }

    pub(super) fn close_conn(&mut self, id: ConnId) {
        let Some(mut conn) = self.conns.remove(id) else { return };
        self.timers.clear(&mut conn.timer);
        let has_written_all = !conn.duplex.has_output();
        conn.duplex.close(&mut self.io.os);
        conn.front.handle_closed(&mut self.hub, id);
        self.listener.is_paused = false;
        if conn.is_stdio() {
            self.begin_shutdown(0, Time::ZERO);
        }
        if let Some(has_succeeded) = conn.front.has_succeeded() {
            self.shutdown.code = u8::from(!(has_succeeded && has_written_all));
        }
        conn.paused_links.into_iter().for_each(|link| self.resume_back(link));
    }
}
