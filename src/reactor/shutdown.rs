//! Signals, reloading, and the way out: drain, end every record, and exit when no process is left.

use super::os::{Os, PARENT_ENDED};
use super::parts::{LoopAlarm, Reactor, ShutdownPhase};
use super::tls::TlsSettings;
use crate::base::Time;
use crate::config::identity::Identity;
use crate::config::model::Config;
use crate::limits;
use crate::rpc::fault::Fault;
use std::io::ErrorKind;
use std::rc::Rc;

impl<O: Os> Reactor<O> {
    pub(super) fn handle_signals(&mut self) {
        while let Some(signal) = self.io.os.take_signal() {
            let is_running = matches!(self.shutdown.phase, ShutdownPhase::Running);
            let is_one_off = self.io.config.is_one_off();
            match signal {
                libc::SIGCHLD => {}
                libc::SIGHUP if self.io.config.is_reloadable() && !is_one_off => {
                    self.reopen_audit_file();
                    if is_running {
                        self.reload().unwrap_or_else(|error| log::error!("The configuration stays as it was: {error}"));
                    }
                }
                PARENT_ENDED if !is_running => {}
                // A second signal does not wait for calls.
                _ if is_running => self.begin_shutdown(is_one_off.into(), self.drain_timeout()),
                _ => self.begin_shutdown(0, Time::ZERO),
            }
        }
    }

    fn drain_timeout(&self) -> Time {
        self.io.config.limits.drain_timeout.unwrap_or(limits::DRAIN_TIMEOUT)
    }

    fn reload(&mut self) -> Result<(), String> {
        let mut config = self.io.config.reloaded()?;
        if !config.is_from_file {
            config.servers.clone_from(&self.io.config.servers);
        }
        // A file that is missing for a moment must not end a server's sessions.
        let is_served = |name: &str| self.io.config.servers.iter().any(|server| server.name == name);
        if let Some(entry) = config.unserved.iter().find(|entry| is_served(&entry.name)) {
            return Err(entry.to_string());
        }
        let pins = self.read_pins(&config)?;
        self.io.tls = TlsSettings::new(&config)?;
        config.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        config.unserved.iter().for_each(|entry| log::error!("{entry}"));
        log::info!("Reloaded the configuration: {} servers", config.servers.len());
        self.refuse_revoked_uploads(&config);
        self.io.os.learn_again(&config);
        self.io.config = Rc::new(config);
        self.hub.handle_config(self.io.config.clone());
        pins.into_iter().for_each(|pins| self.hub.handle_pins(pins));
        self.load_catalog();
        self.obey();
        Ok(())
    }

    /// The hub has not seen these requests yet, and would serve them with the rights from before.
    fn refuse_revoked_uploads(&mut self, config: &Config) {
        let is_revoked = |old: &Rc<Identity>| {
            config.access.renew(old, &self.io.config.access, false).is_none_or(|new| new.rights != old.rights)
        };
        let revoked = self.conns.iter().filter(|(_, conn)| conn.front.uploader().is_some_and(is_revoked));
        let fault = Fault::http(503, "The caller's rights changed during the request");
        for id in revoked.map(|(id, _)| id).collect::<Vec<_>>() {
            self.with_front(id, |front, context| front.refuse(context, &fault));
        }
    }

    pub(super) fn read_lifeline(&mut self) {
        let Some(stdin) = self.shutdown.lifeline else { return };
        // More input brings another event, so one turn need not take it all.
        for _ in 0..limits::WRITES_A_TURN {
            match self.io.os.read(stdin, &mut self.scratch) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => {
                    log::info!("Stdin has closed");
                    self.shutdown.lifeline.take().into_iter().for_each(|stdin| self.io.os.close(stdin));
                    return self.begin_shutdown(0, self.drain_timeout());
                }
            }
        }
    }

    /// The first reason to exit gives the code.
    pub(super) fn begin_shutdown(&mut self, code: u8, patience: Time) {
        let until = match self.shutdown.phase {
            ShutdownPhase::Running => {
                if !self.io.config.is_one_off() {
                    log::info!("Shutting down");
                }
                self.shutdown.code = code;
                // New connections then wait in systemd's queue for the next gateway, in place of getting a 503.
                if self.io.config.http.passed_sockets > 0 {
                    self.stop_accepting();
                }
                self.hub.start_draining();
                self.supervisor.begin_shutdown();
                self.io.now + patience
            }
            ShutdownPhase::Draining { until } => until.min(self.io.now + patience),
            ShutdownPhase::Closing { .. } => return,
        };
        self.shutdown.phase = ShutdownPhase::Draining { until };
        self.timers.set(&mut self.shutdown.timer, LoopAlarm::Shutdown, until);
    }

    pub(super) fn continue_shutdown(&mut self, is_log_flushed: bool) -> Option<u8> {
        let now = self.io.now;
        match self.shutdown.phase {
            ShutdownPhase::Running => {}
            ShutdownPhase::Draining { until } if now < until && self.hub.has_open_calls() => {}
            ShutdownPhase::Draining { .. } => {
                self.shutdown.phase = ShutdownPhase::Closing { since: now };
                self.stop_accepting();
                self.close_catalog();
                self.hub.end_everything();
                self.obey();
                self.supervisor.end_strays(&mut self.io);
                self.timers.set(&mut self.shutdown.timer, LoopAlarm::Shutdown, now);
            }
            ShutdownPhase::Closing { since } => {
                // A process that KILL does not end, such as one stuck on a disk, is not waited for.
                let is_overdue = now >= since + self.io.config.limits.kill_timeout + limits::FAREWELL;
                let is_moving =
                    |blocked: Option<Time>| blocked.is_none_or(|blocked| now < blocked.max(since) + limits::FAREWELL);
                for id in self
                    .conns
                    .ids_where(|conn| is_overdue || !conn.duplex.has_output() || !is_moving(conn.duplex.blocked_since))
                {
                    self.close_conn(id);
                }
                let has_backs = self.backs.iter().next().is_some();
                if !has_backs && !self.logins.is_spending() {
                    self.client
                        .upstreams()
                        .ids_where(|_| true)
                        .into_iter()
                        .for_each(|id| drop(self.client.close(id, &mut self.io)));
                }
                let is_done = self.conns.is_empty()
                    && !has_backs
                    && !self.supervisor.has_strays()
                    && (now >= since + limits::FAREWELL
                        || self.hub.tracer.as_ref().is_none_or(|tracer| !tracer.is_busy()))
                    && self.hub.audit_trail().is_none_or(|trail| trail.is_empty())
                    && !self.logins.is_spending();
                if is_overdue || (is_done && (is_log_flushed || now >= since + limits::TERM_DELAY)) {
                    self.timers.clear(&mut self.shutdown.timer);
                    let has_failed = !self.close_audit_file() || self.shutdown.has_failed;
                    return Some(self.shutdown.code.max(has_failed.into()));
                }
                self.timers.set(&mut self.shutdown.timer, LoopAlarm::Shutdown, now + limits::RECHECK);
            }
        }
        None
    }
}
