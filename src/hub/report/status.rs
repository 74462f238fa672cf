//! Collects the parts' state into the snapshot of `--statusEndpoint`. It holds no argument, result, token or whole
//! session id, and never walks the sessions, of which there may be many.

use super::overview::Overview;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::text::clip;
use crate::config::model::ServerConfig;
use crate::hub::calls::Call;
use crate::hub::facts::{Outcome, Role};
use crate::hub::pool::{Health, Link, Server, sessions_share};
use crate::hub::ports::{Caller, LinkId, ServerId};
use crate::json::Quoted;
use crate::limits::{self, LABEL_BYTES, STATUS_ROWS};
use crate::mcp::version::Era;
use crate::rpc::writer::Object;
use std::cmp::Reverse;

/// What only the reactor knows.
pub struct Machine<'a> {
    pub connections: usize,
    pub max_connections: usize,
    pub pid_of: &'a dyn Fn(LinkId) -> Option<u64>,
    /// What a server's children run in place of its launcher.
    pub program_of: &'a dyn Fn(&ServerConfig) -> Option<String>,
}

fn milliseconds(time: Time) -> u64 {
    time.as_millis() as u64
}

fn name_of(caller: &Caller) -> &str {
    caller.name().map_or("", |name| clip(name, LABEL_BYTES))
}

/// The first rows by `key`, and how many are left out.
fn first_rows<T, K: Ord>(mut rows: Vec<T>, key: impl Fn(&T) -> K) -> (Vec<T>, u64) {
    let omitted = rows.len().saturating_sub(STATUS_ROWS);
    rows.sort_unstable_by_key(key);
    rows.truncate(STATUS_ROWS);
    (rows, omitted as u64)
}

impl Overview<'_> {
    pub fn status(&self, machine: &Machine) -> String {
        let sizes = self.pool.sizes();
        let children = self.pool.links.iter().filter(|(id, _)| sizes.is_child(*id)).collect();
        let (children, omitted_children) = first_rows(children, |(id, _)| (Reverse(sizes.bytes(*id)), *id));
        let (calls, omitted_calls) = first_rows(self.calls.iter().collect(), |(id, call)| (call.is_listening(), *id));
        let mut servers: Vec<_> =
            self.pool.servers.iter().filter(|(id, _)| !self.pool.servers.is_merged(*id)).collect();
        servers.sort_by_key(|(_, server)| &server.config().name);
        let servers = servers.into_iter().map(|(id, server)| self.server_status(id, server, machine));
        let off = self.cx.config.entries_off().map(|entry| {
            Object::default()
                .text("name", &entry.name)
                .text("state", "off")
                .text("reason", clip(&entry.reason, limits::KIB))
        });
        let groups = self.cx.config.groups.iter().map(|group| {
            self.named_row(&group.name).list("members", group.members.iter().flatten().map(|it| Quoted(it)))
        });
        let totals = Object::default()
            .number("calls", self.report.tallies.iter().map(|(_, tally)| tally.call_count()).sum::<u64>())
            .number("childBytes", sizes.total_bytes())
            .number("bufferBytes", self.cx.budget.total_used() as u64);
        let recent = self.report.history.calls().map(|call| {
            let row =
                Object::default().number("agoMs", milliseconds(self.cx.now - call.ended)).text("server", &call.server);
            let row = row.text("method", &call.method).text("tool", &call.tool).text("caller", &call.caller);
            row.text("outcome", call.outcome.name()).number("durationMs", milliseconds(call.duration))
        });
        Object::default()
            .text("version", env!("CARGO_PKG_VERSION"))
            .number("uptimeMs", milliseconds(self.cx.now))
            .json("isDraining", &self.cx.is_draining)
            .json("endpoint", &self.endpoint_status())
            .json("totals", &totals)
            .list("servers", servers.chain(off))
            .list("groups", groups)
            .list("children", children.into_iter().map(|(id, link)| self.child_status(id, link, machine)))
            .list("calls", calls.into_iter().map(|(_, call)| self.call_status(call, machine)))
            .list("limits", self.limits_status(machine))
            .list("recent", recent)
            .json("omitted", &Object::default().number("children", omitted_children).number("calls", omitted_calls))
            .to_string()
    }

    fn endpoint_status(&self) -> Object {
        let http = &self.cx.config.http;
        let (kind, path) = http.usual_output.first_choice(http.paths());
        let own_path = http.status_path.as_deref().unwrap_or_default();
        let endpoint =
            Object::default().text("type", kind).json("path", &Quoted(path)).json("ownPath", &Quoted(own_path));
        endpoint
            .json("needsToken", &self.cx.config.access.demands_token())
            .json("isMerged", &self.cx.config.is_from_file)
    }

    /// Begins the row of an entry or a group, with its `endpoint` if it has chosen another transport.
    fn named_row(&self, name: &str) -> Object {
        let http = &self.cx.config.http;
        let row = Object::default().text("name", name);
        let output = http.output_of(name);
        if output == http.usual_output {
            return row;
        }
        let (kind, path) = output.first_choice(http.paths());
        row.json("endpoint", &Object::default().text("type", kind).json("path", &Quoted(path)))
    }

    fn mode(&self, config: &ServerConfig) -> String {
        let mode = match config.policy.mode.stateful {
            _ if sessions_share(config, self.cx.config.output) => "shared",
            _ if config.policy.mode.is_per_caller() => "perCaller",
            true => "stateful",
            false => "stateless",
        };
        if config.is_remote() { format!("{mode} remote") } else { mode.into() }
    }

    fn server_status(&self, id: ServerId, server: &Server, machine: &Machine) -> Object {
        let links =
            || self.pool.links.iter().map(|(_, link)| link).filter(|link| link.server() == id && link.has_back());
        let running = links().count();
        let is_starting = running > 0 && links().all(Link::is_starting);
        let silence = server.silent_since.map(|since| self.cx.now - since);
        let queued = self.pool.links.iter().find(|(link, it)| it.server() == id && self.pool.is_queued(*link));
        let (state, reason) = match (server.health(), silence, queued) {
            (Health::Failing { .. }, ..) => ("failing", "its last start failed".into()),
            (_, Some(silence), _) if is_starting && silence >= limits::HANGING => {
                ("hanging", format!("it has not answered the handshake for {} s", silence.as_secs()))
            }
            _ if is_starting => ("starting", "it has not answered the handshake yet".into()),
            _ if running > 0 => ("running", String::new()),
            (_, _, Some((link, _))) => {
                ("queued", format!("it waits to start ({})", self.pool.reason_to_wait(self.cx, link)))
            }
            (_, Some(_), _) => ("hanging", "it was started, and had not answered when it was stopped".into()),
            (Health::Working, ..) => ("idle", String::new()),
            (Health::Untried, ..) => ("unused", "no client has needed it yet".into()),
        };
        let era = self.pool.links.known_era(id).map_or("", |era| if era == Era::Modern { "modern" } else { "legacy" });
        let row = self.named_row(&server.config().name).text("state", state).text("reason", &reason);
        let row = row.text("mode", &self.mode(server.config())).text("era", era).number("children", running as u64);
        let row = (machine.program_of)(server.config()).iter().fold(row, |row, path| row.json("runs", &Quoted(path)));
        let tally = self.report.tally(id);
        let row = row.number("calls", tally.call_count()).number("errors", tally.error_count());
        let row = row.number("toolErrors", tally.outcomes[Outcome::ToolError as usize]);
        let row = row.number("meanMs", tally.durations.mean().map(milliseconds));
        let row = row.number("p95Ms", tally.durations.bound_of(95).map(milliseconds));
        let changes = self.cx.pins.iter().flat_map(|pins| pins.changes(&server.config().name));
        let changes = changes
            .map(|(tool, difference)| Object::default().json("name", &Quoted(&tool)).text("difference", &difference));
        let row = if self.cx.pins.is_some() { row.list("changedTools", changes) } else { row };
        let Some(failure) = self.report.history.failure(id) else { return row };
        let last_lines = failure.last_lines().into_iter().map(Quoted);
        let last =
            Object::default().number("agoMs", milliseconds(self.cx.now - failure.at)).text("reason", &failure.reason);
        row.json("lastFailure", &last.list("stderr", last_lines))
    }

    fn whom_it_serves(&self, link: &Link) -> Option<String> {
        let of = |what: String, caller: &Caller| {
            if caller.name().is_some() { format!("{what} of {}", name_of(caller)) } else { what }
        };
        Some(match link.role() {
            Role::Session(session) => {
                let session = self.clients.session(session).ok()?;
                of(
                    format!("session {}", &session.secret().to_string()[..limits::SHOWN_SESSION_DIGITS]),
                    session.caller(),
                )
            }
            Role::Request => match link.calls().map(|(_, call)| call).chain(link.held_calls()).next() {
                Some(call) => of("one request".into(), self.calls.get(call).ok()?.caller()),
                None => "one request".into(),
            },
            Role::Caller => {
                let owner = link.owner()?.name().map_or("everyone", |name| clip(name, LABEL_BYTES));
                format!("{owner}, sessions: {}", link.sessions().len())
            }
            Role::Shared => {
                let owner =
                    link.variables().as_ref().and_then(|own| own.owner()).map_or("all callers", |owner| &owner.name);
                format!("{owner}, sessions: {}", link.sessions().len())
            }
            Role::Spare => "nobody yet (a spare)".into(),
            Role::Trial => "a check of its start".into(),
            Role::Survey => "the catalog".into(),
            Role::Retired => "nobody (stopping)".into(),
        })
    }

    fn child_status(&self, id: LinkId, link: &Link, machine: &Machine) -> Object {
        let row = Object::default().number("pid", (machine.pid_of)(id)).text("server", &link.config().name);
        let row = row.number("ageMs", link.started().map(|started| milliseconds(self.cx.now - started)));
        row.number("memoryBytes", self.pool.sizes().bytes(id))
            .text("serves", &self.whom_it_serves(link).unwrap_or_default())
    }

    fn call_status(&self, call: &Call, machine: &Machine) -> Object {
        let link = call.link().and_then(|link| self.pool.links.find(link));
        let is_asking = link.is_some_and(|link| link.questions.any() && !link.role().is_common());
        let state = match call.is_held() {
            _ if call.is_confirming() => "confirming",
            true if link.is_some_and(Link::has_back) => "starting",
            true => "queued",
            false if call.is_parked() => "parked",
            false if call.is_listening() => "listening",
            false if is_asking => "asking",
            false => "open",
        };
        let server = self.pool.servers.find(call.server()).map_or("", |it| &it.config().name);
        let (method, tool) = call.labels();
        let row = Object::default().text("server", server).text("method", method).text("tool", tool);
        let row = row.text("caller", name_of(call.caller())).text("state", state);
        row.number("pid", call.link().and_then(machine.pid_of))
            .number("ageMs", milliseconds(self.cx.now - call.started()))
    }

    fn limits_status(&self, machine: &Machine) -> Vec<Object> {
        let limits = &self.cx.config.limits;
        let budget = &self.cx.budget;
        let row = |name: &str, used: u64, limit: u64, is_bytes: bool| {
            Object::default().text("name", name).number("used", used).number("limit", limit).json("isBytes", &is_bytes)
        };
        let count = |name, used: usize, limit: usize| row(name, used as u64, limit as u64, false);
        let pool = |name, pool| row(name, budget.used(pool) as u64, budget.limit(pool) as u64, true);
        let mut rows = vec![
            count("--maxChildren", self.pool.links.iter().filter(|(_, link)| link.has_back()).count(), limits.children),
            row("--maxChildMemory", self.pool.sizes().total_bytes(), limits.child_memory, true),
            count("--maxSessions", self.clients.open_count(), limits.sessions),
            count("--maxConnections", machine.connections, machine.max_connections),
            pool("--maxMemory, requests", Pool::Request),
            pool("--maxMemory, replies", Pool::Reply),
            pool("--maxMemory, records", Pool::Record),
        ];
        let room = limits::catalog_bytes(budget.limit(Pool::Reply)) as u64;
        rows.extend(self.catalog_bytes.map(|bytes| row("--maxMemory, catalog", bytes as u64, room, true)));
        rows
    }
}
