//! Brings each of a server's notifications to those whom it concerns.

use super::parts::Dialogue;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::{Text, clip};
use crate::hub::calls::Call;
use crate::hub::facts::{Addressee, Role, Subscriber};
use crate::hub::origins::Given;
use crate::hub::ports::{CallId, LinkId, StreamId};
use crate::json;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::for_modern_client;
use crate::mcp::incoming::Method;
use crate::mcp::level::Level;
use crate::mcp::listen::{self, ACKNOWLEDGED, Lists};
use crate::mcp::marks;
use crate::mcp::version::Era;
use crate::rpc::envelope::{Envelope, upstream_id};
use crate::rpc::fault::Fault;

const CANCELLED: &str = "notifications/cancelled";

fn param<'a>(notification: &Envelope<'a>, name: &str) -> &'a str {
    notification.params.and_then(|params| json::get(params, name)).unwrap_or_default()
}

impl Dialogue<'_> {
    pub fn take_notification(
        &mut self,
        id: LinkId,
        text: &Text,
        notification: &Envelope,
        about: Option<u64>,
    ) -> Checked {
        let link = self.pool.links.get(id)?;
        let is_modern = link.era() == Era::Modern;
        if (is_modern || notification.method.starts_with("notifications/events/"))
            && let Some(tag) = listen::tag(notification.params)
            && let Some(call) = upstream_id(tag).and_then(|upstream| link.call(upstream))
        {
            return self.relay_to_listener(call, id, text, notification, tag);
        }
        match (&*notification.method, Lists::changed_by(&notification.method)) {
            ("notifications/progress", _) => self.relay_progress(id, text, notification),
            (CANCELLED, _) if is_modern => match upstream_id(param(notification, "requestId")) {
                Some(upstream) => self.handle_listen_cancelled(id, upstream),
                None => Ok(()),
            },
            (CANCELLED, _) => match self.questions.by_server_id(id, param(notification, "requestId")) {
                Some(question) => self.end_question(question, None).map(drop),
                None => Ok(()),
            },
            (ACKNOWLEDGED, _) => Ok(()),
            ("notifications/resources/updated", _) => self.relay_update(id, text, notification),
            (_, lists) if !lists.is_empty() => self.relay_list_change(id, text, notification, lists),
            _ => self.relay_to_addressee(id, text, notification, about),
        }
    }

    /// Keeps a message for a parked call's retry. Returns whether the call is parked.
    fn keep_if_parked(&mut self, id: CallId, text: &Text, notification: &Envelope) -> Checked<bool> {
        let call = self.calls.get_mut(id)?;
        if call.is_parked() && !call.add_to_backlog(self.cx, text, notification) {
            self.clients.note_dropped_notification();
        }
        Ok(call.is_parked())
    }

    fn relay_progress(&mut self, link_id: LinkId, text: &Text, notification: &Envelope) -> Checked {
        let link = self.pool.links.get(link_id)?;
        let token = param(notification, "progressToken");
        let Some(upstream) = upstream_id(token) else { return Ok(()) };
        let server_era = link.era();
        let Some(id) = link.call(upstream) else {
            let token_of_task = link.task_token(upstream).filter(|(_, session)| link.sessions().contains(session));
            let Some((own, session)) = token_of_task else { return Ok(()) };
            self.cx.splice.replace(token, own);
            return self.pass_on(self.clients.session_stream(session, None), text, notification);
        };
        if self.keep_if_parked(id, text, notification)? {
            return Ok(());
        }
        let call = self.calls.get_mut(id)?;
        let addressee = Addressee { call: Some(id), session: call.session() };
        let Some(own) = call.note_progress(self.cx, server_era, notification) else { return Ok(()) };
        self.cx.splice.replace(token, own);
        self.pass_on(self.stream_to(addressee)?, text, notification)
    }

    /// For a log message, or a notification that the gateway does not know.
    fn relay_to_addressee(&mut self, id: LinkId, text: &Text, notification: &Envelope, about: Option<u64>) -> Checked {
        let takes_logs = |call: &Call| call.era() == Era::Legacy || call.speaker().log_level.is_some();
        let Some(addressee) = self.addressee(id, about, takes_logs, Abilities::NONE)? else {
            let name = &self.pool.links.get(id)?.config().name;
            let params = notification.params.unwrap_or_default();
            log::info!("Server {name} sent {} for no known client: {}", notification.method, clip(params, limits::KIB));
            return Ok(());
        };
        if !self.is_wanted(id, addressee, notification)? {
            return Ok(());
        }
        if let Some(call) = addressee.call
            && self.keep_if_parked(call, text, notification)?
        {
            return Ok(());
        }
        if notification.method.starts_with("notifications/tasks") {
            self.mark_task(id, addressee, param(notification, "taskId"))?;
        }
        let standing = || self.clients.session_stream(addressee.session?, None);
        self.pass_on(self.stream_to(addressee)?.or_else(standing), text, notification)
    }

    /// At the merged endpoint, a client knows a task by a marked id if another server gave that id first.
    fn mark_task(&mut self, link: LinkId, addressee: Addressee, quoted: &str) -> Checked {
        let (endpoint, caller) = match (addressee.call, addressee.session) {
            (Some(call), _) => self.calls.get(call).map(|call| (call.endpoint(), call.caller()))?,
            (None, Some(session)) => self.clients.session(session).map(|it| (it.server(), it.caller()))?,
            (None, None) => return Ok(()),
        };
        let link = self.pool.links.get(link)?;
        let first = json::string(quoted).and_then(|task| self.cx.origins.server_of(caller, Given::Task(&task)));
        if self.pool.servers.is_merged(endpoint) && first.is_some_and(|first| first != link.server()) {
            self.cx.splice.replace(quoted, &marks::marked(quoted, &link.config().names().tag()));
        }
        Ok(())
    }

    fn is_wanted(&self, link: LinkId, addressee: Addressee, notification: &Envelope) -> Checked<bool> {
        let is_log = notification.method == "notifications/message";
        let reaches =
            |lowest: Level| !is_log || Level::from_json(param(notification, "level")).is_none_or(|it| it >= lowest);
        let call = addressee.call.map(|call| self.calls.get(call)).transpose()?;
        Ok(match (call.filter(|call| call.era() == Era::Modern), addressee.session) {
            (Some(call), _) if is_log => call.speaker().log_level.is_some_and(reaches),
            (Some(_), _) => {
                self.pool.links.get(link)?.era() == Era::Modern
                    || !for_modern_client::is_legacy_only(&notification.method)
            }
            // A shared server sends every level.
            (None, Some(session)) if self.pool.links.get(link)?.role().is_common() => {
                self.clients.session(session)?.profile().log_level().is_none_or(reaches)
            }
            (None, _) => true,
        })
    }

    fn relay_update(&mut self, id: LinkId, text: &Text, notification: &Envelope) -> Checked {
        let link = self.pool.links.get(id)?;
        let mut subscribers = link.subscribers_of(&json::string(param(notification, "uri")).unwrap_or_default());
        let mut streams = Vec::new();
        // A legacy client with a server to itself gets whatever that sends.
        match self.pool.links.get(id)?.role() {
            Role::Session(session) if link.era() == Era::Legacy => {
                subscribers.entry(Subscriber::Session(session)).or_default();
            }
            Role::Request => {
                let calls = link.calls().filter_map(|(_, call)| self.calls.get(call).ok());
                streams.extend(calls.filter(|call| call.era() == Era::Legacy).find_map(Call::stream));
            }
            Role::Session(_)
            | Role::Caller
            | Role::Shared
            | Role::Spare
            | Role::Trial
            | Role::Survey
            | Role::Retired => {}
        }
        let (marked, plain) = subscribers.into_iter().partition::<Vec<_>, _>(|(_, is_marked)| *is_marked);
        let tag = link.config().names().tag();
        self.send_update(text, notification, &plain, streams)?;
        let uri = param(notification, "uri");
        if marked.is_empty() || !uri.starts_with('"') {
            return Ok(());
        }
        self.cx.splice.replace(uri, &marks::marked(uri, &tag));
        let edited = required(self.cx.edited(text, notification.text, Pool::Reply).ok())?.to_string();
        self.send_update(&Text::Borrowed(&edited), &required(Envelope::scan(&edited).ok())?, &marked, Vec::new())
    }

    fn send_update(
        &mut self,
        text: &Text,
        update: &Envelope,
        to: &[(Subscriber, bool)],
        mut streams: Vec<StreamId>,
    ) -> Checked {
        let mut listeners = Vec::new();
        for (subscriber, _) in to {
            match *subscriber {
                Subscriber::Session(session) => streams.extend(self.clients.session_stream(session, None)),
                Subscriber::Listener(call) => listeners.push(call),
            }
        }
        self.broadcast(text, update, &streams, &listeners)
    }

    /// A modern server's message for the subscription that a call opened.
    fn relay_to_listener(
        &mut self,
        id: CallId,
        link: LinkId,
        text: &Text,
        notification: &Envelope,
        tag: &str,
    ) -> Checked {
        let call = self.calls.get(id)?;
        let upstream = required(call.upstream())?;
        let is_acknowledgment = notification.method == ACKNOWLEDGED;
        match call.method() {
            _ if notification.method == CANCELLED => self.handle_listen_cancelled(link, upstream),
            Method::Subscribe if is_acknowledgment => {
                let outcome = self.confirm_subscription(id, link, upstream);
                outcome.unwrap_or_else(|fault| self.cx.fail_call(id, fault));
                Ok(())
            }
            Method::Listen if call.is_listening() => {
                self.cx.splice.replace(tag, call.request_id());
                let stream = call.stream();
                let changed = Lists::changed_by(&notification.method);
                if !changed.is_empty() {
                    self.note_list_change(link, changed)?;
                }
                if is_acknowledgment {
                    self.calls.listen(id, Lists::in_filter(param(notification, "notifications")))?;
                }
                self.pass_on(stream, text, notification)
            }
            // An extension's stream, such as `events/stream`.
            Method::Other => {
                self.cx.splice.replace(tag, call.request_id());
                let addressee = Addressee { call: Some(id), session: call.session() };
                self.calls.get_mut(id)?.restart_clock(self.cx.now);
                self.pass_on(self.stream_to(addressee)?, text, notification)
            }
            _ => Ok(()),
        }
    }

    /// A modern server may end a subscription by cancelling it.
    fn handle_listen_cancelled(&mut self, link: LinkId, upstream: u64) -> Checked {
        let link = self.pool.links.get_mut(link)?;
        let Some(id) = link.call(upstream) else {
            link.handle_listen_cancelled(self.cx, upstream);
            return Ok(());
        };
        let call = self.calls.get(id)?;
        match call.method() {
            Method::Listen => call.finish_listen(self.cx),
            Method::Subscribe => self.cx.fail_call(id, Fault::failed("The server declined the subscription")),
            _ => {}
        }
        Ok(())
    }
}
