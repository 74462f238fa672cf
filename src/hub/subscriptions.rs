//! Resource subscriptions and `subscriptions/listen`, counted on each link and translated between eras.

use super::Hub;
use super::call::CallState;
use super::errands::Errand;
use super::link::{Link, Owner};
use super::ports::{CallId, Command, LinkId, Order, Purpose, SessionId};
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::message::Message;
use crate::base::text::Text;
use crate::limits::{self, Share};
use crate::mcp::handshake::{self, OwnMeta};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::listen::{self, Filter, Lists};
use crate::mcp::meta::SUBSCRIPTION;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;
use crate::rpc::json::{self, Quoted};
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subscriber {
    Session(SessionId),
    Listener(CallId),
}

/// A resource whose updates the server has been asked for.
pub(super) struct Watch {
    subscribers: BTreeSet<Subscriber>,
    pub charge: Charge,
}

const SUBSCRIBER_BYTES: usize = 48;

fn watch_bytes(uri: &str) -> usize {
    2 * uri.len() + 512
}

/// Subscriptions last, so they must leave room for new sessions. Past half of the pool a link gets only a share.
fn check_room(budget: &Budget, link: &Link, uri: &str) -> Result<(), Fault> {
    let bytes = watch_bytes(uri) + SUBSCRIBER_BYTES;
    let taken = || link.watches.values().map(|watch| watch.charge.bytes()).sum::<usize>();
    let has_room = budget.fits(bytes, Share::UNRATIONED)
        || (budget.fits(bytes, Share::SUBSCRIPTIONS) && taken() < budget.share(Share::ONE_USER));
    if has_room { Ok(()) } else { Err(Fault::out_of_memory()) }
}

fn resource_filter(uri: &str) -> String {
    format!(r#""notifications":{{"resourceSubscriptions":[{}]}}"#, Quoted(uri))
}

fn uri_of<'a>(request: &Incoming<'a>) -> Result<std::borrow::Cow<'a, str>, Fault> {
    let uri = request.subject().filter(|uri| uri.len() <= limits::ID_BYTES);
    uri.ok_or_else(|| Fault { status: 200, ..Fault::invalid_params("params.uri must be a string of at most 64 KiB") })
}

impl Hub {
    /// Returns whether the server has yet to be asked.
    fn add_subscriber(&mut self, id: LinkId, uri: &str, subscriber: Subscriber) -> Result<bool, Fault> {
        let Some(link) = self.links.get_mut(id) else { return Ok(false) };
        check_room(&self.budget, link, uri)?;
        let watch = link.watches.entry(uri.into());
        let watch =
            watch.or_insert_with(|| Watch { subscribers: BTreeSet::new(), charge: self.budget.nothing(Pool::Record) });
        let is_first = watch.subscribers.is_empty();
        watch.subscribers.insert(subscriber);
        watch.charge.set(watch_bytes(uri) + watch.subscribers.len() * SUBSCRIBER_BYTES);
        Ok(is_first)
    }

    /// Takes a subscriber off one resource or all. Returns those that nobody watches any more.
    fn remove_subscriber(&mut self, id: LinkId, only: Option<&str>, subscriber: Subscriber) -> Vec<Box<str>> {
        let Some(link) = self.links.get_mut(id) else { return Vec::new() };
        let unwatched = link.watches.extract_if(.., |uri, watch| {
            if only.is_none_or(|only| only == &**uri) && watch.subscribers.remove(&subscriber) {
                watch.charge.set(watch.charge.bytes() - SUBSCRIBER_BYTES);
            }
            watch.subscribers.is_empty()
        });
        unwatched.map(|(uri, _)| uri).collect()
    }

    pub(super) fn drop_subscriptions(&mut self, id: LinkId, only: Option<&str>, subscriber: Subscriber) {
        for uri in self.remove_subscriber(id, only, subscriber) {
            self.stop_watching(id, &uri);
        }
    }

    fn start_watching(&mut self, id: LinkId, uri: &str) {
        match self.links.get(id).map(|link| link.era()) {
            Some(Era::Legacy) => self.run_errand(id, None, "resources/subscribe", &format!(r#""uri":{}"#, Quoted(uri))),
            Some(Era::Modern) => self.run_errand(
                id,
                Some(Errand::ListenToResource(uri.into())),
                "subscriptions/listen",
                &resource_filter(uri),
            ),
            None => {}
        }
    }

    fn listen_errand(&self, id: LinkId, uri: &str) -> Option<u64> {
        let is_for_uri = |errand: &Errand| matches!(errand, Errand::ListenToResource(other) if **other == *uri);
        self.links.get(id)?.errands.iter().find(|(_, errand)| is_for_uri(errand)).map(|(upstream, _)| *upstream)
    }

    fn stop_watching(&mut self, id: LinkId, uri: &str) {
        if let Some(upstream) = self.listen_errand(id, uri) {
            self.take_errand(id, upstream);
            self.cancel_upstream(id, upstream);
        } else if self.links.get(id).is_some_and(|link| link.era() == Era::Legacy && link.owner != Owner::Request) {
            self.run_errand(id, None, "resources/unsubscribe", &format!(r#""uri":{}"#, Quoted(uri)));
        }
    }

    /// A legacy client's `resources/subscribe`. It counts once the server has agreed.
    pub(super) fn subscribe(
        &mut self,
        id: CallId,
        link_id: LinkId,
        text: &Text,
        request: &Incoming,
    ) -> Result<(), Fault> {
        let uri = uri_of(request)?;
        let Some((call, link)) = self.calls.get_mut(id).zip(self.links.get_mut(link_id)) else { return Ok(()) };
        let is_private = link.era() == Era::Legacy && link.owner != Owner::Shared;
        // Without a session there is no stream that an update could take.
        if !is_private && (call.session.is_none() || link.watches.contains_key(&*uri)) {
            if let Some(session) = call.session {
                self.add_subscriber(link_id, &uri, Subscriber::Session(session))?;
            }
            self.succeed_empty(id);
            return Ok(());
        }
        check_room(&self.budget, link, &uri)?;
        if link.era() == Era::Legacy {
            return self.send_upstream(id, text, request, None);
        }
        let upstream = link.next_id();
        link.sent.push_back((upstream, id));
        (call.upstream, call.state) = (Some(upstream), CallState::Sent);
        call.request = Some(text.keep(request.envelope.text, &self.budget, Pool::Request));
        let post = link.post(Purpose::Request(upstream), "Mcp-Method: subscriptions/listen\r\n");
        let listen = handshake::request(
            &self.budget,
            upstream,
            "subscriptions/listen",
            format_args!("{},{OwnMeta}", resource_filter(&uri)),
        );
        self.command(link_id, Command::Send(listen, post));
        self.arm_call(id);
        Ok(())
    }

    /// `listening` is the modern server's open request, which the link takes over from the call.
    pub(super) fn confirm_subscription(&mut self, id: CallId, link_id: LinkId, listening: Option<u64>) {
        let Some(session) = self.calls.get(id).and_then(|call| call.session) else { return };
        self.with_request(id, |hub, _, request| {
            let uri = uri_of(request)?;
            let is_first = hub.add_subscriber(link_id, &uri, Subscriber::Session(session))?;
            if let Some(((upstream, link), call)) =
                listening.filter(|_| is_first).zip(hub.links.get_mut(link_id)).zip(hub.calls.get_mut(id))
            {
                link.take_call(upstream);
                call.upstream = None;
                link.errands.push((upstream, Errand::ListenToResource((*uri).into())));
            }
            Ok(())
        });
    }

    pub(super) fn unsubscribe(
        &mut self,
        id: CallId,
        link_id: LinkId,
        text: &Text,
        request: &Incoming,
    ) -> Result<(), Fault> {
        let uri = uri_of(request)?;
        let Some((call, link)) = self.calls.get(id).zip(self.links.get(link_id)) else { return Ok(()) };
        let (is_legacy, is_shared) = (link.era() == Era::Legacy, link.owner == Owner::Shared);
        let was_last = call.session.is_some_and(|session| {
            !self.remove_subscriber(link_id, Some(&uri), Subscriber::Session(session)).is_empty()
        });
        if is_legacy && (was_last || !is_shared) {
            return self.send_upstream(id, text, request, None);
        }
        if was_last {
            self.stop_watching(link_id, &uri);
        }
        self.succeed_empty(id);
        Ok(())
    }

    /// A modern client's `subscriptions/listen`. A modern server serves it itself.
    pub(super) fn listen(&mut self, id: CallId, link_id: LinkId, text: &Text, request: &Incoming) -> Result<(), Fault> {
        let filter = Filter::parse(request.param("notifications"))?;
        let Some(call) = self.calls.get(id) else { return Ok(()) };
        let (server, stream) = (call.server, call.stream.filter(|&stream| self.can_stream(Some(stream))));
        let stream = stream.ok_or_else(|| {
            Fault::http(406, "subscriptions/listen needs an event stream; see Accept and --jsonResponse")
        })?;
        let Some(intro) = self.links.get(link_id).and_then(|link| link.intro.clone()) else { return Ok(()) };
        let filter = if intro.era == Era::Legacy {
            filter.supported_by(intro.capabilities())
        } else {
            Filter { lists: Lists::default(), uris: Vec::new() }
        };
        if let Some((call, server)) = self.calls.get_mut(id).zip(self.servers.get_mut(server)) {
            (call.state, call.request) = (CallState::Listening(filter.lists), None);
            server.listeners.insert(id);
        }
        if intro.era == Era::Modern {
            return self.send_upstream(id, text, request, None);
        }
        for uri in filter.uris.iter().filter_map(|uri| json::string(uri)) {
            if self.add_subscriber(link_id, &uri, Subscriber::Listener(id))? {
                self.start_watching(link_id, &uri);
            }
        }
        let params = format_args!(
            r#"{{"notifications":{filter},"_meta":{{"{SUBSCRIPTION}":{}}}}}"#,
            request.envelope.id.unwrap_or_default()
        );
        let text = format_args!(
            r#"{{"jsonrpc":"2.0","method":"notifications/subscriptions/acknowledged","params":{params}}}"#
        );
        self.order_stream(Some(stream), Order::Accepted);
        self.send(stream, Message::format(&self.budget, Pool::Reply, text));
        self.arm_call(id);
        Ok(())
    }

    /// A modern server's message for the subscription that a call opened.
    pub(super) fn handle_listen_message(
        &mut self,
        id: CallId,
        link_id: LinkId,
        text: &Text,
        notification: &Envelope,
        tag: &str,
    ) {
        let Some(call) = self.calls.get_mut(id) else { return };
        let is_acknowledgment = notification.method == "notifications/subscriptions/acknowledged";
        let upstream = call.upstream;
        match call.method {
            _ if notification.method == "notifications/cancelled" => self.handle_listen_cancelled(link_id, upstream),
            Method::Subscribe if is_acknowledgment => {
                self.confirm_subscription(id, link_id, upstream);
                self.succeed_empty(id);
            }
            Method::Listen => {
                if is_acknowledgment {
                    let honoured = notification.params.and_then(|params| json::get(params, "notifications"));
                    call.state = CallState::Listening(Lists::in_filter(honoured.unwrap_or_default()));
                }
                if let Some(server) = self
                    .servers
                    .get_mut(call.server)
                    .filter(|_| Lists::changed_by(&notification.method) == Lists::TOOLS)
                {
                    server.header_rules = None;
                }
                self.splice.replace(tag, &call.id);
                let stream = call.stream;
                self.pass_on(stream, text, notification);
            }
            _ => {}
        }
    }

    /// A modern server may end a subscription by cancelling it.
    pub(super) fn handle_listen_cancelled(&mut self, link_id: LinkId, upstream: Option<u64>) {
        let Some((link, upstream)) = self.links.get(link_id).zip(upstream) else { return };
        let is_listen = |(id, errand): &(u64, Errand)| {
            *id == upstream && matches!(errand, Errand::ListenToLists | Errand::ListenToResource(_))
        };
        if link.errands.iter().any(is_listen) {
            self.take_errand(link_id, upstream);
            self.listen_again_later(link_id);
        } else if let Some((id, call)) = link.call(upstream).and_then(|id| Some((id, self.calls.get(id)?))) {
            match call.method {
                Method::Listen => self.finish_listen(id),
                Method::Subscribe => self.fail_call(id, &Fault::failed("The server declined the subscription")),
                _ => {}
            }
        }
    }

    /// Ends a subscription in good order.
    pub(super) fn finish_listen(&mut self, id: CallId) {
        let Some(tag) = self.calls.get(id).map(|call| call.id.clone()) else { return };
        self.succeed(id, |_, message| {
            message.push_format(format_args!(r#"{{"resultType":"complete","_meta":{{"{SUBSCRIPTION}":{tag}}}}}"#))
        });
    }

    /// A modern server says nothing of its lists unless it is asked.
    pub(super) fn listen_to_lists(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id).filter(|link| link.era() == Era::Modern) else { return };
        if link.errands.iter().any(|(_, errand)| matches!(errand, Errand::ListenToLists)) {
            return;
        }
        let lists = link.intro.as_ref().map(|intro| Lists::announced(intro.capabilities())).unwrap_or_default();
        if !lists.is_empty() {
            let params = format!(r#""notifications":{}"#, Filter { lists, uris: Vec::new() });
            self.run_errand(id, Some(Errand::ListenToLists), "subscriptions/listen", &params);
        }
    }

    pub(super) fn listen_again_later(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id).filter(|link| link.is_ready()) {
            link.failures += 1;
            let due = self.now + limits::back_off(link.failures);
            self.arm_link(id, due);
        }
    }

    pub(super) fn renew_subscriptions(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        let is_initialized =
            |&session: &SessionId| self.sessions.get(session).is_some_and(|session| session.version.is_some());
        let wants_lists = link.owner == Owner::Shared || link.sessions.iter().any(is_initialized);
        for uri in link.watches.keys().filter(|uri| self.listen_errand(id, uri).is_none()).cloned().collect::<Vec<_>>()
        {
            self.start_watching(id, &uri);
        }
        if wants_lists {
            self.listen_to_lists(id);
        }
    }

    /// Tells a server that has started anew what its clients had asked of the last one.
    pub(super) fn restore_state(&mut self, id: LinkId) {
        self.renew_subscriptions(id);
        let Some(link) = self.links.get(id).filter(|link| link.era() == Era::Legacy) else { return };
        match link.sessions.iter().find_map(|&session| self.sessions.get(session)?.log_level) {
            Some(_) if link.owner == Owner::Shared => self.make_verbose(id),
            Some(level) => self.request_level(id, level),
            None => {}
        }
    }

    pub(super) fn relay_update(&mut self, id: LinkId, text: &Text, notification: &Envelope) {
        let Some(link) = self.links.get(id) else { return };
        let uri = notification.params.and_then(|params| json::get_string(params, "uri")).unwrap_or_default();
        let watches = link.watches.iter().filter(|(watched, _)| listen::concerns(watched, &uri));
        let mut subscribers: BTreeSet<Subscriber> =
            watches.flat_map(|(_, watch)| watch.subscribers.iter().copied()).collect();
        let (mut streams, mut listeners) = (Vec::new(), Vec::new());
        // A client with a legacy server to itself gets whatever that sends.
        match link.owner {
            Owner::Session(session) if link.era() == Era::Legacy => {
                subscribers.insert(Subscriber::Session(session));
            }
            Owner::Request => {
                let calls = link.sent.iter().filter_map(|&(_, call)| self.calls.get(call));
                streams.extend(calls.filter(|call| call.era == Era::Legacy).find_map(|call| call.stream));
            }
            Owner::Session(_) | Owner::Shared | Owner::Spare | Owner::Trial | Owner::Nobody => {}
        }
        for subscriber in subscribers {
            match subscriber {
                Subscriber::Session(session) => streams.extend(self.session_stream(session, None)),
                Subscriber::Listener(call) => listeners.push(call),
            }
        }
        self.broadcast(text, notification, &streams, &listeners);
    }
}
