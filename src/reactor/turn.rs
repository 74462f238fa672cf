//! One turn: poll, read the clock, note readiness, serve each ready peer up to its share, fire timers, admit what
//! waits, and then write to each peer once.

use super::client::HttpClient;
use super::ids::Peer;
use super::io::Io;
use super::listener::Listener;
use super::os::{Handle, Os, Readiness, Subject, Token};
use super::parts::{LoopAlarm, Reactor};
use super::supervisor::Supervisor;
use super::tls::TlsSettings;
use super::upstreams::expectation;
use crate::base::Time;
use crate::base::budget::Budget;
use crate::config::model::Config;
use crate::config::oauth::LoginCommand;
use crate::hub::Hub;
use crate::hub::ports::{Action, Command};
use crate::limits;
use crate::mcp::names::Secret;
use std::collections::VecDeque;
use std::rc::Rc;

impl<O: Os> Reactor<O> {
    pub fn new(
        os: O,
        config: Rc<Config>,
        file_limit: usize,
        random: Box<dyn FnMut() -> Secret>,
    ) -> Result<Self, String> {
        let budget = Budget::new(config.limits.memory, config.limits.message);
        let mut io = Io {
            os,
            now: Time::ZERO,
            tls: TlsSettings::new(&config)?,
            config,
            budget,
            ready: VecDeque::new(),
            dirty: VecDeque::new(),
        };
        io.os.share_budget(&io.budget);
        let mut reactor = Self {
            next_turn: Some(Time::ZERO),
            hub: Hub::new(io.config.clone(), io.budget.clone(), random),
            supervisor: Supervisor::new(&mut io),
            client: HttpClient::new(),
            logins: Default::default(),
            header_commands: Default::default(),
            conns: Default::default(),
            backs: Default::default(),
            listener: Listener::new(&io.config, &io.budget, file_limit),
            accounts: Default::default(),
            catalog: Default::default(),
            audit: Default::default(),
            pressure: Default::default(),
            shutdown: Default::default(),
            timers: Default::default(),
            events: Vec::new(),
            restless: VecDeque::new(),
            scrapes: VecDeque::new(),
            checkups: Vec::new(),
            source: None,
            turns_of_reading: 0,
            scratch: vec![0; limits::READ_BYTES].into(),
            date: (u64::MAX, String::new()),
            io,
        };
        reactor.set_epochs();
        reactor.start_audit()?;
        reactor.read_pins(&reactor.io.config)?.into_iter().for_each(|pins| reactor.hub.handle_pins(pins));
        reactor.follow_accounts();
        reactor.load_catalog();
        reactor.hub.start_servers();
        Ok(reactor)
    }

    /// Begins `--login` or `--logout`. The gateway exits when that is settled.
    pub fn run_login_command(&mut self, command: LoginCommand, terminal: Option<Handle>) {
        self.logins.run_command(command, terminal, &mut self.io);
    }

    pub fn watch_lifeline(&mut self, stdin: Option<Handle>) {
        self.shutdown.lifeline = stdin;
    }

    /// Returns the exit code, once there is nothing left to do.
    pub fn turn(&mut self) -> Option<u8> {
        self.io.os.poll(&mut self.events, self.next_turn.map(|due| due.saturating_sub(self.io.now)));
        self.read_clock();
        // The process may have been stopped, and what has come meanwhile was in time.
        if self.hub.has_due_timer() {
            self.io.os.poll(&mut self.events, Some(Time::ZERO));
        }

        let mut has_process_news = false;
        let mut has_lifeline_news = false;
        let mut has_login_news = false;
        while let Some(event) = self.events.pop() {
            has_process_news |= event.token.0 == Subject::Processes;
            has_lifeline_news |= event.token.0 == Subject::Lifeline;
            has_login_news |= event.token.0 == Subject::Login;
            self.note(&event);
        }
        self.trim_idle_conns();
        if !self.io.ready.is_empty() {
            self.follow_accounts();
        }
        for _ in 0..self.io.ready.len() {
            if let Some(peer) = self.io.ready.pop_front() {
                self.serve(peer);
            }
        }
        if has_process_news {
            self.handle_signals();
            self.follow_exits();
        }
        if has_lifeline_news {
            self.read_lifeline();
        }
        if has_login_news {
            self.logins.serve(&mut self.io);
        }
        self.obey();
        self.accept();
        self.fire_timers();
        self.continue_scrapes();
        self.continue_checkups();
        self.export_spans();
        self.settle();

        let is_log_flushed = self.io.os.flush_log();
        let exit_code = self.continue_shutdown(is_log_flushed);
        let queued = self.io.ready.len() + self.io.dirty.len() + self.restless.len() + self.scrapes.len();
        let has_work = queued > 0 || self.listener.has_work();
        let deadlines = [
            has_work.then_some(self.io.now),
            (!self.checkups.is_empty()).then(|| self.io.now + limits::RECHECK),
            self.timers.next_due(),
            self.supervisor.next_due(),
            self.client.next_due(),
            self.logins.next_due(),
            self.header_commands.next_due(),
            self.hub.poll_timeout(),
            self.hub.tracer.as_ref().and_then(|it| it.next_due()),
        ];
        self.next_turn = deadlines.into_iter().flatten().min();
        exit_code
    }

    fn read_clock(&mut self) {
        self.io.now = self.io.os.now();
        self.hub.handle_time(self.io.now);
        if self.date.0 != self.io.now.as_secs() {
            self.date = (self.io.now.as_secs(), httpdate::fmt_http_date(self.io.os.wall_clock()));
            self.set_epochs();
        }
    }

    fn note(&mut self, event: &Readiness) {
        let Token(subject, slot) = event.token;
        let peer = match subject {
            Subject::Listener => return self.listener.is_ready = true,
            Subject::Processes | Subject::Log | Subject::Lifeline | Subject::Login | Subject::Warden => return,
            Subject::Conn => self.conns.at_index(slot).map(|(id, _)| Peer::Conn(id)),
            Subject::Upstream => self.client.at_slot(slot).map(Peer::Upstream),
            Subject::Child | Subject::ChildStderr | Subject::ChildStart => {
                self.supervisor.at_slot(slot).map(|(id, child)| {
                    child.has_stderr_input |= subject == Subject::ChildStderr;
                    Peer::Child(id)
                })
            }
        };
        let Some((peer, duplex)) = peer.and_then(|peer| Some((peer, self.duplex(peer)?))) else { return };
        if !matches!(subject, Subject::ChildStderr | Subject::ChildStart) {
            duplex.note(event);
        }
        if event.is_writable && duplex.has_output() {
            self.mark_dirty(peer);
        }
        self.mark_ready(peer);
    }

    fn serve(&mut self, peer: Peer) {
        let Some(duplex) = self.duplex(peer) else { return };
        duplex.is_queued = false;
        let mut scratch = std::mem::take(&mut self.scratch);
        match peer {
            Peer::Conn(id) => self.serve_conn(id, &mut scratch),
            Peer::Child(id) => self.serve_child(id, &mut scratch),
            Peer::Upstream(id) => self.serve_upstream(id, &mut scratch),
        }
        self.scratch = scratch;
        self.obey();
    }

    fn fire_timers(&mut self) {
        let has_unread_replies = || self.io.ready.iter().any(|peer| !matches!(peer, Peer::Conn(_)));
        let reads_first =
            self.turns_of_reading < limits::TURNS_OF_READING && self.hub.has_due_timer() && has_unread_replies();
        self.turns_of_reading = if reads_first { self.turns_of_reading + 1 } else { 0 };
        while (!reads_first && self.hub.handle_timeout())
            || self.supervisor.handle_timeout(|| self.hub.has_spares(), &mut self.io)
            || self.client.handle_timeout(|owner| expectation(&self.hub, owner), &mut self.io)
            || self.logins.handle_timeout(&mut self.io)
            || self.header_commands.handle_timeout(&mut self.io)
        {
            self.obey();
        }
        while let Some(alarm) = self.timers.pop_due(self.io.now) {
            match alarm {
                LoopAlarm::Conn(id) => self.handle_conn_timeout(id),
                LoopAlarm::Remote(link) => self.restless.push_back(link),
                LoopAlarm::Accept => self.listener.is_paused = false,
                LoopAlarm::Pressure => self.relieve_pressure(),
                LoopAlarm::SpareMemory => self.io.budget.drop_spare(),
                LoopAlarm::Catalog => self.write_waiting_catalogs(),
                LoopAlarm::Audit => self.write_audit(),
                LoopAlarm::Shutdown => {}
            }
            self.obey();
        }
    }

    /// The end of a turn: starts what has been admitted, and writes what has gathered.
    fn settle(&mut self) {
        self.obey();
        if self.hub.needs_admission() {
            if self.hub.has_queued_links() {
                self.hub.refresh_measurements(self.io.now, limits::MEASUREMENTS_A_TURN);
                self.obey();
            }
            self.hub.admit();
            self.obey();
        }
        for _ in 0..self.restless.len() {
            if let Some(link) = self.restless.pop_front() {
                self.pump_remote(link);
                self.obey();
            }
        }
        for _ in 0..self.io.dirty.len() {
            let Some(peer) = self.io.dirty.pop_front() else { break };
            self.duplex(peer).into_iter().for_each(|duplex| duplex.is_dirty = false);
            match peer {
                Peer::Conn(id) => self.flush_conn(id),
                Peer::Child(id) => self.flush_child(id),
                Peer::Upstream(id) => self.client.upstream(id).into_iter().for_each(|it| it.flush(&mut self.io)),
            }
            self.obey();
        }
        self.limit_spare_memory();
        self.wake_starved();
    }

    /// Carries out the hub's actions, passes on what the other parts have to tell, and does all that follows from that.
    pub(super) fn obey(&mut self) {
        loop {
            if let Some(action) = self.hub.poll_action() {
                self.carry_out(action);
            } else if let Some(news) = self.supervisor.poll_news() {
                self.follow_process_news(news);
            } else if let Some(ended) = self.client.poll_ended() {
                self.report_end(ended);
            } else if let Some(news) = self.logins.poll_news() {
                self.follow_login_news(news);
            } else {
                return;
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Front(conn, order) => self.obey_order(conn, &order),
            Action::Back(link, Command::Start(server, own)) => self.start_back(link, &server, &own),
            Action::Back(link, command) => match self.backs.child(link) {
                Some(child) => self.command_child(link, child, &command),
                None => self.command_remote(link, command),
            },
            Action::SaveCatalog(server) => self.save_catalog(server),
            Action::SavePins(server) => self.save_pins(&server),
            Action::WriteAudit => self.write_audit(),
            Action::Exit(code) => self.begin_shutdown(code, Time::ZERO),
        }
    }
}
