//! Where messages for a client go: the response to one POST, or a session's standing stream.

use super::call::Outcome;
use super::ports::{Action, CallId, Carrier, ConnId, Delivery, LinkId, Order, SessionId, StreamId};
use super::replay::Event;
use super::{Alarm, Hub};
use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::base::message::Message;
use crate::limits;
use crate::mcp::names::EventId;
use crate::mcp::version::Version;
use crate::rpc::fault::Fault;
use compact_str::CompactString;
use smallvec::SmallVec;

pub(super) struct Stream {
    pub carrier: Option<Carrier>,
    pub session: Option<SessionId>,
    /// Set where events have ids and are logged for replay. A session's standing stream is 0.
    number: Option<u64>,
    /// The replies that are still owed. A standing stream has no end.
    pending: Option<usize>,
    /// A batch's replies so far, where they must leave as one array.
    gathered: Option<Box<Message>>,
    pub calls: SmallVec<[CallId; 2]>,
    /// The child that a stateless batch shares.
    pub link: Option<LinkId>,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

impl Stream {
    pub fn standing(session: SessionId, channel: Option<ConnId>, charge: Charge) -> Self {
        let (carrier, number) = (channel.map(Carrier::Events), channel.is_none().then_some(0));
        Self {
            carrier,
            session: Some(session),
            number,
            pending: None,
            gathered: None,
            calls: SmallVec::new(),
            link: None,
            charge,
        }
    }

    pub fn can_stream(&self) -> bool {
        !matches!(self.carrier, Some(Carrier::Json(_))) && (self.carrier.is_some() || self.number.is_some())
    }

    pub fn is_exchange(&self) -> bool {
        self.pending.is_some()
    }

    fn conn(&self) -> Option<ConnId> {
        self.carrier.map(|(Carrier::Json(conn) | Carrier::Events(conn) | Carrier::Channel(conn))| conn)
    }

    /// The connection, if it is this stream's to finish.
    pub fn own_conn(&self) -> Option<ConnId> {
        self.conn().filter(|_| !matches!(self.carrier, Some(Carrier::Channel(_))))
    }
}

pub struct Exchange {
    pub stream: StreamId,
    /// The id of the empty event that lets the client resume before anything else has come.
    pub priming: Option<EventId>,
}

pub enum Resumption {
    Live(Exchange),
    /// What is left of a stream that has ended is on its way.
    Replayed,
    Finished,
}

impl Hub {
    /// `batch` is the number of requests in a batch.
    pub fn open_exchange(
        &mut self,
        carrier: Carrier,
        session: Option<SessionId>,
        batch: Option<usize>,
    ) -> Result<Exchange, Fault> {
        let charge = self.budget.record(size_of::<Stream>()).ok_or_else(Fault::out_of_memory)?;
        let is_events = matches!(carrier, Carrier::Events(_));
        let (id, mut number, mut priming) = (self.streams.next_id(), None, None);
        if let Some(session) = session.and_then(|session| self.sessions.get_mut(session)) {
            session.exchanges.push(id);
            session.attached += u32::from(!matches!(carrier, Carrier::Channel(_)));
            number = is_events.then(|| session.replay.next_number());
            let is_primed = session.version >= Some(Version::FIRST_WITH_PRIMING);
            priming =
                number.filter(|_| is_primed).map(|number| EventId { stream: number, sequence: number, is_last: false });
        }
        let gathered = batch.filter(|_| !is_events).map(|_| Box::new(Message::new(&self.budget, Pool::Reply)));
        let (carrier, pending) = (Some(carrier), batch.or(Some(1)));
        self.streams.insert(Stream {
            carrier,
            session,
            number,
            pending,
            gathered,
            calls: SmallVec::new(),
            link: None,
            charge,
        });
        Ok(Exchange { stream: id, priming })
    }

    /// Serves a GET. It takes the place of whatever connection the stream had.
    pub fn resume(&mut self, conn: ConnId, session_id: SessionId, after: Option<EventId>) -> Result<Resumption, Fault> {
        let Some(session) = self.sessions.get_mut(session_id) else { return Ok(Resumption::Finished) };
        let number = after.map_or(0, |event| event.stream);
        let mut streams = session.exchanges.iter().copied().chain([session.main]);
        let live = streams.find(|&id| self.streams.get(id).is_some_and(|stream| stream.number == Some(number)));
        let is_missed = |event: &Event| {
            event.id.stream == number && after.map_or(event.sent_at.is_none(), |it| event.id.sequence > it.sequence)
        };
        let first = session.replay.events.iter().find(|event| is_missed(event)).map(|event| event.id.sequence);
        let (forgotten, position) = (session.replay.forgotten, first.map_or(session.replay.counter, |first| first - 1));
        let is_primed = after.is_none() && session.version >= Some(Version::FIRST_WITH_PRIMING);
        let mut has_ended = false;
        for event in session.replay.events.iter_mut().filter(|event| is_missed(event)) {
            (event.sent_at, has_ended) = (Some(self.now), event.id.is_last);
            let delivery =
                Delivery { message: event.message.clone(), event: Some(event.id), status: 200, is_last: has_ended };
            self.actions.push_back(Action::Front(conn, Order::Send(delivery)));
        }
        self.timers.advance(&mut session.timer, Alarm::Session(session_id), self.now + limits::REPLAY_AGE);
        let Some((id, stream)) = live.and_then(|id| Some((id, self.streams.get_mut(id)?))) else {
            if first.is_some() && !has_ended {
                self.order(conn, Order::Finish);
            }
            return match after {
                _ if first.is_some() => Ok(Resumption::Replayed),
                Some(after) if !after.is_last && after.sequence < forgotten => {
                    Err(Fault::http(410, "The events after this Last-Event-ID are no longer kept"))
                }
                Some(_) | None => Ok(Resumption::Finished),
            };
        };
        let replaced = stream.conn();
        stream.carrier = Some(Carrier::Events(conn));
        match replaced {
            Some(old) => self.order(old, Order::Finish),
            None => session.attached += 1,
        }
        let priming = is_primed.then_some(EventId { stream: 0, sequence: position, is_last: false });
        Ok(Resumption::Live(Exchange { stream: id, priming }))
    }

    pub(super) fn is_attached(&self, id: StreamId) -> bool {
        self.streams.get(id).is_some_and(|stream| stream.carrier.is_some())
    }

    pub(super) fn can_stream(&self, id: Option<StreamId>) -> bool {
        id.and_then(|id| self.streams.get(id)).is_some_and(Stream::can_stream)
    }

    pub(super) fn order_stream(&mut self, id: Option<StreamId>, order: Order) {
        if let Some(conn) =
            id.and_then(|id| self.streams.get(id)).filter(|stream| stream.is_exchange()).and_then(Stream::own_conn)
        {
            self.order(conn, order);
        }
    }

    /// Sends a notification or a question, where the stream can carry one.
    pub(super) fn send(&mut self, id: StreamId, message: Message) {
        // One line from a server can become many, or long, and that was not allowed for when it was read.
        let has_room = !self.budget.is_overdrawn(Pool::Reply)
            && self.actions.len() * 2 * size_of::<Action>() < self.budget.slack(Pool::Reply) / 2;
        if self.can_stream(Some(id)) && has_room {
            self.deliver(id, Delivery { message, event: None, status: 200, is_last: false }, None);
        }
    }

    /// Settles one of the stream's requests. A cancelled one has no reply.
    pub(super) fn reply(&mut self, id: StreamId, request_id: CompactString, mut reply: Option<(Message, u16)>) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        stream.pending = stream.pending.map(|pending| pending - 1);
        let is_last = stream.pending == Some(0);
        if reply.is_none() && matches!(stream.carrier, Some(Carrier::Json(_))) {
            reply = Some((
                Fault::failed("The request was cancelled").response(Some(&request_id), &self.budget, Pool::Reply),
                200,
            ));
        }
        if let Some(gathered) = &mut stream.gathered {
            if let Some((mut message, _)) = reply.take() {
                let limit = self.budget.max_message();
                if gathered.len() + message.len() > limit {
                    message = Fault::too_large(200, "The batch's reply", limit).response(
                        Some(&request_id),
                        &self.budget,
                        Pool::Reply,
                    );
                }
                gathered.push(if gathered.len() == 0 { "[" } else { "," });
                gathered.append(&message);
            }
            reply = stream.gathered.take_if(|gathered| is_last && gathered.len() > 0).map(|mut gathered| {
                gathered.push("]");
                (*gathered, 200)
            });
        }
        match reply {
            Some((message, status)) => {
                self.deliver(id, Delivery { message, event: None, status, is_last }, Some(request_id))
            }
            None if is_last => self.order_stream(Some(id), Order::Finish),
            None => {}
        }
        if is_last {
            self.remove_stream(id);
        }
    }

    fn deliver(&mut self, id: StreamId, mut delivery: Delivery, answers: Option<CompactString>) {
        let Some(stream) = self.streams.get(id) else { return };
        let conn = stream.conn();
        if let Some((number, session_id)) = stream.number.zip(stream.session)
            && let Some(session) = self.sessions.get_mut(session_id)
        {
            let event = EventId { stream: number, sequence: session.replay.next_number(), is_last: delivery.is_last };
            delivery.event = Some(event);
            // One notification for thousands of sessions must not take what replies need.
            if answers.is_some() || !self.budget.is_tight(Pool::Reply) {
                let event =
                    Event { id: event, message: delivery.message.clone(), answers, sent_at: conn.map(|_| self.now) };
                session.replay.push(event, &mut self.replay_bytes);
                self.timers.advance(&mut session.timer, Alarm::Session(session_id), self.now + limits::REPLAY_AGE);
            }
        }
        if let Some(conn) = conn {
            self.order(conn, Order::Send(delivery));
        }
    }

    pub(super) fn remove_stream(&mut self, id: StreamId) {
        let Some(stream) = self.streams.remove(id) else { return };
        if let Some((session_id, session)) = stream.session.and_then(|it| Some((it, self.sessions.get_mut(it)?))) {
            session.exchanges.retain(|other| *other != id);
            if stream.own_conn().is_some() {
                self.note_detached(session_id);
            }
        }
    }

    /// The stream's connection has closed. In a legacy session that is no cancellation; anywhere else it is.
    pub fn handle_detached(&mut self, id: StreamId, conn: ConnId) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.own_conn() == Some(conn)) else { return };
        stream.carrier = None;
        let (session, calls) = (stream.session, stream.calls.clone());
        match session.and_then(|id| Some((id, self.sessions.get(id)?))) {
            // Nobody could come back to a channel, or to a session whose id was never sent.
            Some((id, session)) if session.transport.channel().is_some() || session.version.is_none() => {
                self.note_detached(id);
                self.end_session(id, &Fault::failed("The client has gone"));
            }
            Some((id, _)) => self.note_detached(id),
            None => {
                self.remove_stream(id);
                calls.into_iter().for_each(|call| self.end_call(call, None, Outcome::Cancelled));
            }
        }
    }

    /// Frees replies that only wait for a client to come back, more of them the longer others have waited for
    /// memory. Returns whether that freed anything.
    pub fn shed_replies(&mut self, wait: Time) -> bool {
        let before = (self.replay_bytes, self.calls.len());
        for id in self.sessions.ids_where(|session| !session.replay.events.is_empty()) {
            if let Some(session) = self.sessions.get_mut(id) {
                session.replay.shed(wait >= limits::RECHECK, &mut self.replay_bytes);
            }
        }
        for id in self.calls.ids_where(|call| wait >= limits::STALL && call.parked_bytes() > limits::BACKLOG_BYTES) {
            self.fail_call(id, &Fault::out_of_memory());
        }
        let has_freed = before != (self.replay_bytes, self.calls.len());
        self.counters.evicted_replays += u64::from(has_freed);
        has_freed
    }
}
