//! The configured servers, and how each is doing: whether it starts, what came of its calls, and its `--check`.

use super::context::{Alarm, Context};
use super::facts::Outcome;
use super::ports::ServerId;
use crate::base::Time;
use crate::base::arena::Arena;
use crate::base::bug::{Checked, required};
use crate::base::metrics::{Histogram, Page};
use crate::base::timers::Timer;
use crate::config::model::{ServerConfig, Source};
use crate::limits;
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Untried,
    Working,
    /// Its latest start failed.
    Failing {
        retry_at: Time,
    },
}

#[derive(Debug, PartialEq)]
enum Check {
    Waiting,
    /// The line is complete once the child has been measured and has gone.
    Passed(String),
    Reported,
}

pub struct Server {
    id: ServerId,
    config: Rc<ServerConfig>,
    health: Health,
    has_ever_started: bool,
    /// Since it last answered a call, because some servers exit right after their handshake.
    failed_starts: u32,
    outcomes: [u64; Outcome::NAMES.len()],
    durations: Histogram,
    check: Check,
    spare_timer: Timer,
}

impl Server {
    pub fn config(&self) -> &Rc<ServerConfig> {
        &self.config
    }

    pub fn health(&self) -> Health {
        self.health
    }

    pub fn has_ever_started(&self) -> bool {
        self.has_ever_started
    }

    pub fn call_count(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    /// The calls that neither succeeded nor were cancelled.
    pub fn error_count(&self) -> u64 {
        self.call_count() - self.outcomes[Outcome::Ok as usize] - self.outcomes[Outcome::Cancelled as usize]
    }

    pub fn durations(&self) -> &Histogram {
        &self.durations
    }

    /// When a start that no client asked for may be tried.
    pub fn retry_at(&self) -> Time {
        if let Health::Failing { retry_at } = self.health { retry_at } else { Time::ZERO }
    }

    pub fn note_start(&mut self) {
        (self.health, self.has_ever_started) = (Health::Working, true);
    }

    pub fn note_failed_start(&mut self, now: Time) {
        self.failed_starts = self.failed_starts.saturating_add(1);
        self.health = Health::Failing { retry_at: now + limits::back_off(self.failed_starts) };
    }

    pub fn note_outcome(&mut self, outcome: Outcome, duration: Option<Time>) {
        self.outcomes[outcome as usize] += 1;
        if let Some(duration) = duration {
            self.durations.observe(duration);
        }
        if outcome == Outcome::Ok {
            self.failed_starts = 0;
        }
    }

    /// A moment later, so that starting a spare does not compete with the call that took the last one.
    pub fn schedule_spares(&mut self, cx: &mut Context) {
        self.review_spares_at(cx, self.retry_at().max(cx.now + limits::SPARE_DELAY));
    }

    pub fn review_spares_at(&mut self, cx: &mut Context, due: Time) {
        cx.timers.advance(&mut self.spare_timer, Alarm::Server(self.id), due);
    }

    pub fn awaits_check(&self) -> bool {
        self.check == Check::Waiting
    }

    pub fn pass_check(&mut self, findings: &str) {
        self.check = Check::Passed(format!("{}: ok, {findings}", self.config.name.escape_debug()));
    }

    /// Returns the line to print.
    pub fn fail_check(&mut self, reason: &str) -> String {
        self.check = Check::Reported;
        format!("{}: failed, {}", self.config.name.escape_debug(), reason.replace(char::is_control, " "))
    }

    pub fn take_passed_check(&mut self) -> Option<String> {
        let Check::Passed(line) = &mut self.check else { return None };
        let line = std::mem::take(line);
        self.check = Check::Reported;
        Some(line)
    }
}

#[derive(Default)]
pub struct Servers {
    servers: Arena<ServerId, Server>,
    merged: Option<ServerId>,
    /// The server of each merged name that `--check` has met.
    checked_names: BTreeMap<CompactString, ServerId>,
}

impl Servers {
    pub fn add(&mut self, config: Rc<ServerConfig>) -> ServerId {
        if config.source == Source::Merged {
            self.merged = Some(self.servers.next_id());
        }
        self.servers.insert(Server {
            id: self.servers.next_id(),
            config,
            health: Health::Untried,
            has_ever_started: false,
            failed_starts: 0,
            outcomes: Default::default(),
            durations: Histogram::default(),
            check: Check::Waiting,
            spare_timer: Timer::default(),
        })
    }

    pub fn remove(&mut self, cx: &mut Context, id: ServerId) -> Checked {
        cx.timers.clear(&mut required(self.servers.remove(id))?.spare_timer);
        Ok(())
    }

    /// For an id that may have outlived a reload.
    pub fn find(&self, id: ServerId) -> Option<&Server> {
        self.servers.get(id)
    }

    #[track_caller]
    pub fn get(&self, id: ServerId) -> Checked<&Server> {
        self.servers.require(id)
    }

    #[track_caller]
    pub fn get_mut(&mut self, id: ServerId) -> Checked<&mut Server> {
        self.servers.require_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ServerId, &Server)> {
        self.servers.iter()
    }

    /// All but the merged one.
    pub fn entries(&self) -> impl Iterator<Item = (ServerId, &ServerConfig)> {
        self.iter().filter(|(id, _)| !self.is_merged(*id)).map(|(id, server)| (id, &*server.config))
    }

    pub fn merged(&self) -> Option<ServerId> {
        self.merged
    }

    pub fn is_merged(&self, id: ServerId) -> bool {
        self.merged == Some(id)
    }

    /// Returns the server that has the same merged name for a tool, if `--check` has met one.
    pub fn note_checked_name(&mut self, id: ServerId, name: CompactString) -> Option<&str> {
        let earlier = self.checked_names.insert(name, id)?;
        Some(&self.find(earlier)?.config.name)
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Server) -> bool) -> Vec<ServerId> {
        self.servers.ids_where(is_wanted)
    }

    /// Letter case matters only where two names differ by nothing else.
    pub fn named(&self, name: &str) -> Option<ServerId> {
        let exact = self.entries().find(|(_, config)| config.name == name);
        exact.or_else(|| self.entries().find(|(_, config)| config.name.eq_ignore_ascii_case(name))).map(|(id, _)| id)
    }

    pub fn write_metrics(&self, page: &mut Page) {
        page.family("calls_total", "counter", "Calls that have ended, by outcome.");
        for (_, server) in self.iter() {
            for (outcome, count) in Outcome::NAMES.into_iter().zip(server.outcomes) {
                page.sample(&[("server", &server.config.name), ("outcome", outcome)], count);
            }
        }
        page.family("call_duration_seconds", "histogram", "Time from a call's arrival to its outcome.");
        for (_, server) in self.iter() {
            page.histogram(("server", &server.config.name), &server.durations);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::context::testing::server;

    #[test]
    fn the_wait_after_a_failed_start_grows_until_a_call_succeeds() {
        let mut servers = Servers::default();
        let id = servers.add(server(""));
        let server = servers.get_mut(id).unwrap();
        let fail = |server: &mut Server| {
            server.note_start();
            server.note_failed_start(Time::ZERO);
            server.retry_at().as_millis()
        };
        assert_eq!([fail(server), fail(server), fail(server)], [100, 200, 400]);
        server.note_outcome(Outcome::Ok, None);
        assert_eq!(fail(server), 100);
    }

    #[test]
    fn a_reason_for_a_failed_check_stays_on_its_line() {
        let mut servers = Servers::default();
        let id = servers.add(server(""));
        assert_eq!(servers.get_mut(id).unwrap().fail_check("a\nb: ok"), "default: failed, a b: ok");
    }
}
