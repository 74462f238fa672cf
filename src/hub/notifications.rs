//! Decides who gets each of a server's notifications. In any doubt, nobody does.

use super::Hub;
use super::call::{Call, CallState, Client};
use super::link::{Link, Owner};
use super::ports::{CallId, LinkId, SessionId, StreamId};
use crate::base::budget::Pool;
use crate::base::text::{Text, clip};
use crate::limits;
use crate::mcp::level::Level;
use crate::mcp::listen::{self, Lists};
use crate::mcp::version::Era;
use crate::mcp::{for_legacy_client, for_modern_client};
use crate::rpc::envelope::{Envelope, upstream_id};
use crate::rpc::json;

/// The client that a message which names no call is meant for.
#[derive(Clone, Copy)]
pub(super) struct Addressee {
    pub call: Option<CallId>,
    pub session: Option<SessionId>,
}

impl Hub {
    pub(super) fn handle_notification(&mut self, id: LinkId, text: &Text, notification: &Envelope, about: Option<u64>) {
        let Some(link) = self.links.get(id) else { return };
        let param = |name: &str| json::get(notification.params?, name);
        let is_modern = link.era() == Era::Modern;
        if let Some(tag) = listen::tag(notification.params).filter(|_| is_modern)
            && let Some(call) = upstream_id(tag).and_then(|upstream| link.call(upstream))
        {
            return self.handle_listen_message(call, id, text, notification, tag);
        }
        match (&*notification.method, Lists::changed_by(&notification.method)) {
            ("notifications/progress", _) => {
                param("progressToken").into_iter().for_each(|token| self.relay_progress(id, text, notification, token))
            }
            ("notifications/cancelled", _) if is_modern => {
                self.handle_listen_cancelled(id, param("requestId").and_then(upstream_id))
            }
            ("notifications/cancelled", _) => {
                self.handle_question_cancelled(id, param("requestId").unwrap_or_default())
            }
            ("notifications/subscriptions/acknowledged", _) => {}
            ("notifications/resources/updated", _) => self.relay_update(id, text, notification),
            (_, lists) if !lists.is_empty() => self.relay_list_change(id, text, notification, lists),
            _ => self.relay_to_owner(id, text, notification, about),
        }
    }

    /// Keeps a message for a parked call's retry. Returns whether the call is parked.
    fn keep_if_parked(&mut self, id: CallId, text: &Text, notification: &Envelope) -> bool {
        let Some(call) = self.calls.get_mut(id).filter(|call| matches!(call.state, CallState::Parked(_))) else {
            return false;
        };
        if call.detour().backlog.len() < limits::PARKED_MESSAGES && !self.budget.is_tight(Pool::Reply) {
            call.detour().backlog.push(text.keep(notification.text, &self.budget, Pool::Reply));
        }
        true
    }

    fn relay_progress(&mut self, link_id: LinkId, text: &Text, notification: &Envelope, token: &str) {
        let Some((link, upstream)) = self.links.get(link_id).zip(upstream_id(token)) else { return };
        let Some(id) = link.call(upstream) else {
            if let (Some((_, own)), Owner::Session(session)) =
                (link.task_tokens.iter().find(|(id, _)| *id == upstream), link.owner)
            {
                self.splice.replace(token, own);
                self.pass_on(self.session_stream(session, None), text, notification);
            }
            return;
        };
        let is_modern_server = link.era() == Era::Modern;
        if self.keep_if_parked(id, text, notification) {
            return;
        }
        let Some(call) = self.calls.get_mut(id) else { return };
        call.last_progress = self.now;
        if is_modern_server && call.era == Era::Legacy {
            // A handler starts again with each round, and progress must only rise.
            let progress =
                notification.params.and_then(|params| json::get(params, "progress")?.parse().ok()).unwrap_or(f64::NAN);
            if call.detour.is_some() && progress <= call.progress {
                return;
            }
            call.progress = call.progress.max(progress);
        }
        let Some(own) = &call.progress_token else { return };
        self.splice.replace(token, own);
        let addressee = Addressee { call: Some(id), session: call.session };
        self.pass_on(self.stream_to(addressee), text, notification);
    }

    /// Sends the notification with whatever edits have been made.
    pub(super) fn pass_on(&mut self, stream: Option<StreamId>, text: &Text, notification: &Envelope) {
        let message = self.splice.finish(text, notification.text, &self.budget, Pool::Reply);
        if let Some(stream) = stream {
            self.send(stream, message);
        }
    }

    /// A stream that reaches a session now, or else its standing one, which keeps messages until it is opened.
    pub(super) fn session_stream(&self, id: SessionId, preferred: Option<StreamId>) -> Option<StreamId> {
        let session = self.sessions.get(id).filter(|session| session.era == Era::Legacy)?;
        // The response to `initialize` must not begin before it is known to have succeeded.
        let exchanges = session.exchanges.iter().copied().filter(|_| session.version.is_some());
        let mut streams = preferred.into_iter().chain([session.main]).chain(exchanges);
        Some(streams.find(|&stream| self.is_attached(stream) && self.can_stream(Some(stream))).unwrap_or(session.main))
    }

    pub(super) fn stream_to(&self, addressee: Addressee) -> Option<StreamId> {
        let own = addressee
            .call
            .and_then(|call| self.calls.get(call)?.stream)
            .filter(|&stream| self.can_stream(Some(stream)));
        // A broken stream that can be resumed keeps its own messages in order.
        own.or_else(|| {
            let stream = self.session_stream(addressee.session?, None)?;
            (addressee.call.is_none() || self.is_attached(stream)).then_some(stream)
        })
    }

    /// Stdio does not say which call a question or a log line belongs to, and a wrong guess would show one
    /// user's data to another. `suits` picks among the calls of the one client that it can be for.
    pub(super) fn addressee(
        &self,
        link: &Link,
        about: Option<u64>,
        suits: impl Fn(&Call) -> bool,
    ) -> Option<Addressee> {
        // A legacy remote may itself be a gateway that guesses, among what it takes for one client's calls.
        let (hint, about) = (about, about.filter(|_| link.era() == Era::Modern));
        let open = link.sent.iter().filter(|(upstream, _)| about.is_none_or(|about| about == *upstream));
        let open =
            || open.clone().filter_map(|&(_, id)| Some((id, self.calls.get(id).filter(|call| !call.is_listening())?)));
        let abandoned =
            link.abandoned.iter().filter(|it| it.until > self.now && about.is_none()).map(|abandoned| abandoned.client);
        let mut clients = open().map(|(_, call)| Some(call.client)).chain(abandoned);
        let only_session =
            link.sessions.first().filter(|_| link.sessions.len() == 1 && (about.is_none() || link.is_owned()));
        let client = clients.next().unwrap_or(only_session.copied().map(Client::Session))?;
        if link.owner == Owner::Shared && clients.any(|other| other != Some(client)) {
            return None;
        }
        let is_reachable =
            |call: &Call| call.stream.is_some_and(|stream| self.is_attached(stream) && self.can_stream(Some(stream)));
        let call =
            open().min_by_key(|(_, call)| (!suits(call), !is_reachable(call), call.upstream != hint)).map(|(id, _)| id);
        let session =
            if let Client::Session(session) = client { self.sessions.get(session).map(|_| session) } else { None };
        (call.is_some() || session.is_some()).then_some(Addressee { call, session })
    }

    fn relay_to_owner(&mut self, id: LinkId, text: &Text, notification: &Envelope, about: Option<u64>) {
        let Some(link) = self.links.get(id) else { return };
        let is_log = notification.method == "notifications/message";
        let level =
            notification.params.filter(|_| is_log).and_then(|params| Level::from_json(json::get(params, "level")?));
        let Some(addressee) = self.addressee(link, about, |call| call.era == Era::Legacy || call.log_level.is_some())
        else {
            let params = clip(notification.params.unwrap_or_default(), limits::KIB);
            return log::info!(
                "Server {} sent {} for no known client: {params}",
                link.config.name,
                notification.method
            );
        };
        let is_wanted = match addressee
            .call
            .and_then(|call| self.calls.get(call))
            .filter(|call| call.era == Era::Modern)
        {
            Some(call) if is_log => call.log_level.is_some_and(|lowest| level.is_none_or(|level| level >= lowest)),
            Some(_) => {
                link.era() == Era::Modern
                    || !matches!(
                        &*notification.method,
                        "notifications/elicitation/complete" | "notifications/tasks/status"
                    )
            }
            None => {
                let session = addressee
                    .session
                    .and_then(|session| self.sessions.get(session))
                    .filter(|_| link.owner == Owner::Shared);
                session.and_then(|session| session.log_level).zip(level).is_none_or(|(lowest, level)| level >= lowest)
            }
        };
        if is_wanted && !addressee.call.is_some_and(|call| self.keep_if_parked(call, text, notification)) {
            let fallback = || self.session_stream(addressee.session?, None);
            self.pass_on(self.stream_to(addressee).or_else(fallback), text, notification);
        }
    }

    fn relay_list_change(&mut self, id: LinkId, text: &Text, notification: &Envelope, lists: Lists) {
        let Some((link, server)) = self.links.get(id).and_then(|link| Some((link, self.servers.get_mut(link.server)?)))
        else {
            return;
        };
        let working =
            link.sent.iter().filter_map(|&(_, call)| self.calls.get(call)).filter(|call| !call.method.is_listing());
        // Servers register tools as they start. A client told of that would list again, and start another.
        if !link.is_owned()
            && link.owner != Owner::Shared
            && link.call_count == link.waiting.len() + link.sent.len() - working.clone().count()
        {
            return;
        }
        if lists == Lists::TOOLS {
            server.header_rules = None;
        }
        let stateless =
            working.filter(|call| call.session.is_none() && call.era == Era::Legacy).filter_map(|call| call.stream);
        let mut streams: Vec<StreamId> = stateless.collect();
        streams.dedup();
        let hears_it_itself = |call: &Call| call.link == Some(id) && link.era() == Era::Modern;
        let is_listener = |call: &Call| {
            matches!(call.state, CallState::Listening(wanted) if !wanted.and(lists).is_empty())
                && !hears_it_itself(call)
        };
        let listeners: Vec<CallId> =
            server.listeners.iter().copied().filter(|&call| self.calls.get(call).is_some_and(is_listener)).collect();
        streams.extend(link.sessions.iter().filter_map(|&session| self.session_stream(session, None)));
        self.broadcast(text, notification, &streams, &listeners);
    }

    /// Sends one notification to legacy clients' streams and to modern clients' subscriptions.
    pub(super) fn broadcast(
        &mut self,
        text: &Text,
        notification: &Envelope,
        streams: &[StreamId],
        listeners: &[CallId],
    ) {
        // Sharing one copy keeps a large notification from being multiplied.
        let text = Text::Shared(text.keep(notification.text, &self.budget, Pool::Reply));
        let Ok(notification) = Envelope::scan(&text) else { return };
        if listen::tag(notification.params).is_some() {
            for_legacy_client::untag(&mut self.splice, &notification);
        }
        let message = self.splice.finish(&text, &text, &self.budget, Pool::Reply);
        for &stream in streams {
            self.send(stream, message.clone());
        }
        for &listener in listeners {
            let Some(call) = self.calls.get(listener) else { continue };
            for_modern_client::tag(&mut self.splice, &notification, &call.id);
            self.pass_on(call.stream, &text, &notification);
        }
    }
}
