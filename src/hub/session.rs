//! A client that the gateway remembers: a Streamable HTTP session, or a channel (SSE, WebSocket or stdio).

use super::ports::{CallId, Caller, ConnId, LinkId, Order, QuestionId, Sender, ServerId, SessionId, StreamId};
use super::replay::Replay;
use super::stream::Stream;
use super::{Alarm, Hub};
use crate::base::budget::Charge;
use crate::base::text::Shared;
use crate::base::timers::Timer;
use crate::base::{Time, earliest};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::level::Level;
use crate::mcp::names::Secret;
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Streamable,
    Sse(ConnId),
    WebSocket(ConnId),
    Stdio(ConnId),
}

impl Transport {
    pub(super) fn channel(self) -> Option<ConnId> {
        match self {
            Self::Streamable => None,
            Self::Sse(conn) | Self::WebSocket(conn) | Self::Stdio(conn) => Some(conn),
        }
    }
}

pub(super) struct Session {
    pub server: ServerId,
    pub secret: Secret,
    pub caller: Caller,
    pub transport: Transport,
    pub is_shared: bool,
    pub is_admitted: bool,
    pub link: Option<LinkId>,
    /// For messages that belong to no call.
    pub main: StreamId,
    pub exchanges: SmallVec<[StreamId; 2]>,
    pub calls: SmallVec<[CallId; 2]>,
    pub questions: SmallVec<[QuestionId; 2]>,
    /// How many of its streams have a connection.
    pub attached: u32,
    /// The era of its latest request.
    pub era: Era,
    pub initialize: Option<Shared>,
    /// What a modern server is told about this client, made when first needed.
    pub identity: Option<Shared>,
    /// Known once its `initialize` has succeeded.
    pub version: Option<Version>,
    pub abilities: Option<Abilities>,
    pub log_level: Option<Level>,
    pub replay: Replay,
    pub last_call: Time,
    pub last_seen: Time,
    pub timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

impl Hub {
    /// A channel hears `Opened` or `Refuse`. A Streamable HTTP session is named by the reply to its `initialize`.
    pub fn open_session(&mut self, sender: &Sender, transport: Transport) -> Result<SessionId, Fault> {
        self.check_not_draining()?;
        let bytes = size_of::<Session>() + 128 + sender.caller.heap_bytes();
        // The room for its `initialize` is found now, while another session can still be evicted for it.
        while self.budget.lasting_record(bytes + 4 * limits::KIB).is_none() && self.evict_session(false) {}
        let charges = self.budget.lasting_record(bytes).zip(self.budget.record(size_of::<Stream>()));
        let (charge, stream_charge) = charges.ok_or_else(Fault::out_of_memory)?;
        let server = self.servers.get(sender.server).ok_or_else(super::intake::server_gone)?;
        let id = self.sessions.next_id();
        let mut session = Session {
            server: sender.server,
            secret: (self.random)(),
            caller: sender.caller.clone(),
            transport,
            is_shared: server.shares_channels(self.config.output),
            is_admitted: false,
            link: None,
            main: self.streams.insert(Stream::standing(id, transport.channel(), stream_charge)),
            exchanges: SmallVec::new(),
            calls: SmallVec::new(),
            questions: SmallVec::new(),
            attached: transport.channel().map_or(0, |_| 1),
            era: Era::Legacy,
            initialize: None,
            identity: None,
            version: None,
            abilities: None,
            log_level: None,
            replay: Replay::new(&self.budget),
            last_call: self.now,
            last_seen: self.now,
            timer: Timer::default(),
            charge,
        };
        self.timers.set(&mut session.timer, Alarm::Session(id), self.now + self.config.limits.queue_timeout);
        self.sessions.insert(session);
        self.queued_sessions.insert(id);
        self.admit_sessions();
        Ok(id)
    }

    pub(super) fn admit_session(&mut self, id: SessionId) {
        self.queued_sessions.remove(&id);
        let Some(session) = self.sessions.get_mut(id) else { return };
        (session.is_admitted, session.last_call, session.last_seen) = (true, self.now, self.now);
        self.sessions_by_secret.insert(session.secret, id);
        let (secret, channel, held) = (session.secret, session.transport.channel(), session.calls.clone());
        let running = self.servers.get(session.server).filter(|server| session.is_shared && !server.shared.is_empty());
        if running.is_some() && session.caller.variables.is_none() {
            self.join_shared_link(id).ok();
        }
        if let Some(conn) = channel {
            self.order(conn, Order::Opened(secret));
        }
        self.handle_session_timeout(id);
        for call in held {
            self.route_held(call);
        }
    }

    /// A session of another caller, server or transport is as good as unknown.
    pub fn find_session(&mut self, secret: Secret, sender: &Sender, is_sse: bool) -> Option<SessionId> {
        let id = *self.sessions_by_secret.get(&secret)?;
        let session =
            self.sessions.get_mut(id).filter(|it| it.server == sender.server && it.caller == sender.caller)?;
        let matches = if is_sse {
            matches!(session.transport, Transport::Sse(_))
        } else {
            session.transport == Transport::Streamable
        };
        matches.then(|| {
            session.last_seen = self.now;
            id
        })
    }

    pub fn session_version(&self, id: SessionId) -> Option<Version> {
        self.sessions.get(id)?.version
    }

    /// Whether the session's server chose this revision, which the gateway need not know.
    pub fn has_agreed_on(&self, id: SessionId, version: &str) -> bool {
        let link = self.sessions.get(id).and_then(|session| self.links.get(session.link?));
        link.and_then(|link| link.intro.as_ref()).is_some_and(|intro| intro.version() == version)
    }

    pub fn main_stream(&self, id: SessionId) -> Option<StreamId> {
        Some(self.sessions.get(id)?.main)
    }

    /// Activity only moves `last_seen`, so the timer may fire early, and is then set again.
    pub(super) fn handle_session_timeout(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        if !session.is_admitted {
            return self.end_session(
                id,
                &Fault::busy("No session became free within --queueTimeout (--maxSessions, --maxMemory)"),
            );
        }
        let Some(server) = self.servers.get(session.server).filter(|_| session.transport == Transport::Streamable)
        else {
            return self.timers.clear(&mut session.timer);
        };
        let expiry = (session.attached == 0).then_some(session.last_seen + server.config.policy.session_timeout);
        if expiry.is_some_and(|expiry| expiry <= self.now) {
            return self.end_session(id, &Fault::failed("The session was idle for --sessionTimeout"));
        }
        let replay_expiry = session.replay.expire(self.now, &mut self.replay_bytes);
        self.timers.set(&mut session.timer, Alarm::Session(id), earliest(expiry, replay_expiry));
    }

    /// One of the session's streams has lost its connection.
    pub(super) fn note_detached(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        (session.attached, session.last_seen) = (session.attached - 1, self.now);
        if let Some(server) = self.servers.get(session.server).filter(|_| session.attached == 0) {
            self.timers.advance(
                &mut session.timer,
                Alarm::Session(id),
                self.now + server.config.policy.session_timeout,
            );
        }
    }

    /// Ends the session that can best be spared. Returns whether there was one.
    pub(super) fn evict_session(&mut self, must_own_link: bool) -> bool {
        let rank = |session: &Session| {
            let has_client = |&call: &CallId| {
                self.calls
                    .get(call)
                    .is_some_and(|call| !call.is_listening() && call.stream.is_none_or(|it| self.is_attached(it)))
            };
            let is_waiting =
                session.calls.iter().any(has_client) || (session.attached > 0 && !session.questions.is_empty());
            let is_spared = is_waiting || !session.is_admitted || matches!(session.transport, Transport::Stdio(_));
            let owns_link = session.link.is_some() && !session.is_shared;
            let grace = if session.attached == 0 { limits::EVICT_UNATTACHED } else { limits::EVICT_STREAMING };
            let is_due = session.last_call + grace <= self.now;
            (is_due && !is_spared && (owns_link || !must_own_link)).then_some((session.attached > 0, session.last_call))
        };
        let Some((_, id)) = self.sessions.iter().filter_map(|(id, session)| Some((rank(session)?, id))).min() else {
            return false;
        };
        self.counters.evicted_sessions += 1;
        log::info!("Evicting an idle session to make room");
        self.end_session(id, &Fault::failed("The session was evicted to make room for another"));
        true
    }
}
