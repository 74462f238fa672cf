//! Lets sessions and children in by count and by measured memory. The rest wait their turn.

use super::call::Call;
use super::link::{Link, LinkState, Owner, Waiting};
use super::ports::{Command, Flow, LinkId, Order, ServerId};
use super::{Alarm, Hub};
use crate::limits::{self, Share};
use crate::mcp::incoming::Method;
use crate::mcp::version::Era;

#[derive(Default)]
struct Occupancy {
    backs: usize,
    stopping: usize,
    bytes: u64,
    /// Servers whose first child is still showing what it needs.
    gauging: Vec<ServerId>,
}

impl Hub {
    pub(super) fn enqueue_link(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id) {
            link.state = LinkState::Queued;
            self.queued_links.insert(id);
            self.needs_admission = true;
        }
    }

    fn recheck_later(&mut self) {
        self.timers.advance(&mut self.admission_timer, Alarm::Admission, self.now + limits::RECHECK);
    }

    pub(super) fn admit_sessions(&mut self) {
        let most = self.config.limits.sessions.min(self.budget.share(Share::LASTING) / limits::SESSION_BYTES);
        while let Some(&id) = self.queued_sessions.first() {
            if self.sessions.len() - self.queued_sessions.len() >= most && !self.evict_session(false) {
                return self.recheck_later();
            }
            self.admit_session(id);
        }
    }

    /// Asks for the children that were measured longest ago to be measured again.
    pub fn refresh_measurements(&mut self, at_most: usize) {
        let is_stale = |link: &Link| {
            link.has_back() && !link.config.is_remote() && link.measured_at + limits::MEASUREMENT_AGE <= self.now
        };
        let mut stale: Vec<_> =
            self.links.iter().filter(|(_, link)| is_stale(link)).map(|(id, link)| (link.measured_at, id)).collect();
        stale.sort_unstable();
        stale.into_iter().take(at_most).for_each(|(_, id)| self.command(id, Command::Measure));
    }

    pub fn needs_admission(&self) -> bool {
        self.needs_admission
    }

    pub fn has_queued_links(&self) -> bool {
        !self.queued_links.is_empty()
    }

    pub fn handle_measured(&mut self, id: LinkId, bytes: u64) {
        let Some(link) = self.links.get_mut(id) else { return };
        (link.resident_bytes, link.measured_at) = (bytes, self.now);
        // One that has not finished starting says nothing yet about what it needs.
        let Some(server) = self.servers.get_mut(link.server).filter(|_| link.has_spoken && link.intro.is_some()) else {
            return;
        };
        // Only a new child shows what the next will need, and raises the figure. It falls slowly, and while
        // others wait it falls for any child that is smaller, or one peak could keep them out for good.
        let is_young = self.now < link.started + limits::CHILD_YOUTH;
        let known = *server.child_bytes.get_or_insert(bytes);
        let may_fall =
            (is_young || !self.queued_links.is_empty()) && server.measured_at + limits::MEASUREMENT_AGE <= self.now;
        let floor = if may_fall { known - known / 8 } else { known };
        server.measured_at = if may_fall { self.now } else { server.measured_at };
        server.child_bytes = Some(floor.max(if is_young { bytes } else { bytes.min(known) }));
        self.needs_admission |= !self.queued_links.is_empty();
    }

    /// What a new child of this server is charged. It is a little more than was seen, since calls add to it.
    pub(super) fn expected_bytes(&self, id: ServerId) -> Option<u64> {
        let server = self.servers.get(id)?;
        if server.config.is_remote() { Some(0) } else { server.child_bytes.map(|bytes| bytes + bytes / 8) }
    }

    fn occupancy(&self) -> Occupancy {
        let mut occupancy = Occupancy::default();
        for (_, link) in self.links.iter().filter(|(_, link)| link.has_back()) {
            let expected = self.expected_bytes(link.server);
            let is_settled = link.intro.is_some() && link.started + limits::CHILD_YOUTH <= link.measured_at;
            occupancy.backs += 1;
            occupancy.stopping += usize::from(link.owner == Owner::Nobody);
            occupancy.bytes += link.resident_bytes.max(expected.filter(|_| !is_settled).unwrap_or(0));
            let is_starting = link.hello.is_some() && matches!(link.state, LinkState::Idle | LinkState::Greeting(_));
            if expected.is_none() && is_starting && self.now < link.started + limits::GAUGING {
                occupancy.gauging.push(link.server);
            }
        }
        occupancy
    }

    /// The flag that forbids another child. The first is always allowed, or nothing could ever be served.
    fn limit_reached(&self, occupancy: &Occupancy, server: ServerId) -> Option<&'static str> {
        let (limits, expected) = (&self.config.limits, self.expected_bytes(server));
        let is_too_large = expected != Some(0) && occupancy.bytes + expected.unwrap_or(0) > limits.child_memory;
        (occupancy.backs >= limits.children)
            .then_some("--maxChildren")
            .or((occupancy.backs > 0 && is_too_large).then_some("--maxChildMemory"))
    }

    pub(super) fn has_room_for_spare(&self, server: ServerId) -> bool {
        let is_only_spares =
            self.queued_links.iter().all(|&id| self.links.get(id).is_some_and(|link| link.owner == Owner::Spare));
        is_only_spares && self.limit_reached(&self.occupancy(), server).is_none()
    }

    pub fn admit(&mut self) {
        self.needs_admission = false;
        self.admit_sessions();
        let (mut after, mut started) = (std::ops::Bound::Unbounded, 0);
        let mut occupancy = if self.queued_links.is_empty() { Occupancy::default() } else { self.occupancy() };
        while let Some(&id) = self.queued_links.range((after, std::ops::Bound::Unbounded)).next() {
            after = std::ops::Bound::Excluded(id);
            let Some((server, owner)) = self.links.get(id).map(|link| (link.server, link.owner)) else { continue };
            if let Some(flag) = self.limit_reached(&occupancy, server) {
                if owner == Owner::Spare {
                    self.stop_link(id);
                    continue;
                }
                self.obstacle = flag;
                // Children that are on their way out already make room for as many.
                self.needs_admission = self.queued_links.len() > occupancy.stopping && self.evict_link();
                break;
            }
            if occupancy.gauging.contains(&server) {
                self.obstacle = "its first child has not finished starting, so --maxChildMemory cannot be judged";
                continue;
            }
            if started == limits::STARTS_A_TURN {
                self.needs_admission = true;
                break;
            }
            self.start_link(id);
            (started, occupancy) = (started + 1, self.occupancy());
        }
        if !self.queued_links.is_empty() {
            self.recheck_later();
        }
    }

    fn evict_link(&mut self) -> bool {
        let is_spare = |link: &Link| link.has_back() && (link.owner == Owner::Spare || link.is_unused_variant());
        let Some((id, _)) = self.links.iter().find(|(_, link)| is_spare(link)) else {
            return self.evict_session(true) || self.evict_listener();
        };
        self.counters.evicted_spares += 1;
        self.stop_link(id);
        true
    }

    /// A modern client that only listens is like a legacy one that only holds a stream open.
    fn evict_listener(&mut self) -> bool {
        let holds_child = |call: &Call| {
            call.link.and_then(|link| self.links.get(link)).is_some_and(|link| link.owner == Owner::Request)
        };
        let is_due = |call: &Call| {
            call.is_listening() && call.started + limits::EVICT_STREAMING <= self.now && holds_child(call)
        };
        let oldest = self.calls.ids_where(is_due).into_iter().min();
        self.counters.evicted_sessions += u64::from(oldest.is_some());
        oldest.map(|id| self.finish_listen(id)).is_some()
    }

    fn start_link(&mut self, id: LinkId) {
        self.queued_links.remove(&id);
        let Some(link) = self.links.get_mut(id) else { return };
        (link.state, link.flow, link.started, link.measured_at) = (LinkState::Idle, Flow::Clear, self.now, self.now);
        (link.has_spoken, link.has_served, link.intro, link.resident_bytes) = (false, false, None, 0);
        let start = Command::Start(link.config.clone(), link.variables.clone());
        self.command(id, start);
    }

    /// The link has its back. What waits for it can no longer be refused for want of a turn.
    pub fn handle_started(&mut self, id: LinkId) {
        self.counters.starts += 1;
        let Some(link) = self.links.get(id) else { return };
        let calls = link
            .waiting
            .iter()
            .filter_map(|waiting| if let Waiting::Call(call) = waiting { Some(*call) } else { None });
        for id in calls.collect::<Vec<_>>() {
            let Some(call) = self.calls.get_mut(id) else { continue };
            call.last_progress = self.now;
            // The status of a modern response, and the headers of an `initialize`'s, depend on the reply.
            let stream = call.stream.filter(|_| call.era == Era::Legacy && call.method != Method::Initialize);
            self.order_stream(stream, Order::Accepted);
            self.arm_call(id);
        }
        self.greet(id);
    }

    /// The system had no descriptor, process or memory for the child. Some may come free.
    pub fn handle_start_deferred(&mut self, id: LinkId) {
        self.obstacle = "the system is out of descriptors or processes; lower --maxChildren or --maxConnections";
        if self.links.get(id).is_some_and(|link| link.owner == Owner::Nobody) {
            return self.remove_link(id);
        }
        self.enqueue_link(id);
        self.needs_admission = false;
        self.recheck_later();
    }
}
