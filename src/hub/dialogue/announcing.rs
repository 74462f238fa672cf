//! Tells clients, and the catalog, that lists have changed.

use super::parts::Dialogue;
use crate::base::bug::{Checked, required};
use crate::base::text::Text;
use crate::hub::calls::Call;
use crate::hub::clients::Session;
use crate::hub::events::Event;
use crate::hub::facts::Role;
use crate::hub::ports::{CallId, Caller, LinkId, Revocation, ServerId, SessionId, StreamId};
use crate::mcp::listen::Lists;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;

impl Dialogue<'_> {
    /// Returns whether the server is only repeating what it announced while it was surveyed.
    pub(super) fn note_list_change(&mut self, id: LinkId, lists: Lists) -> Checked<bool> {
        let link = self.pool.links.get_mut(id)?;
        let server = link.server();
        let is_startup =
            link.note_list_change(self.cx.now, self.pool.servers.get(server)?.startup_changes().unwrap_or(0));
        if lists == Lists::TOOLS {
            self.pool.links.forget_schemas(server);
        }
        self.cx.emit(Event::ListsChanged { link: id, lists, is_startup });
        Ok(is_startup)
    }

    pub(super) fn relay_list_change(
        &mut self,
        id: LinkId,
        text: &Text,
        notification: &Envelope,
        lists: Lists,
    ) -> Checked {
        let link = self.pool.links.get(id)?;
        let role = link.role();
        let mut listing_calls = 0;
        // Each stream is paired with the endpoint that its client is at.
        let mut streams: Vec<(ServerId, StreamId)> = Vec::new();
        for (_, call) in link.calls() {
            let call = self.calls.get(call)?;
            match call.session() {
                _ if call.method().is_listing() => listing_calls += 1,
                _ if call.era() == Era::Modern => {}
                None => streams.extend(call.stream().map(|stream| (call.endpoint(), stream))),
                Some(session) if role == Role::Request => {
                    streams.extend(self.clients.session_stream(session, None).map(|stream| (call.endpoint(), stream)));
                }
                Some(_) => {}
            }
        }
        // Servers register tools as they start. A client told of that would list again, and start another.
        if !role.is_lasting() && link.call_count() == link.held_calls().count() + listing_calls {
            self.pool.links.get_mut(id)?.note_list_change(self.cx.now, u32::MAX);
            if role == Role::Survey {
                self.cx.emit(Event::ListsChanged { link: id, lists, is_startup: true });
            }
            return Ok(());
        }
        streams.dedup();
        for session in self.sessions_of(id)? {
            let endpoint = self.clients.session(session)?.server();
            streams.extend(self.clients.session_stream(session, None).map(|stream| (endpoint, stream)));
        }
        let mut listeners = Vec::new();
        for listener in self.listeners_of(link.server()) {
            let call = self.calls.get(listener)?;
            let hears_it_itself = call.link() == Some(id) && link.era() == Era::Modern;
            let is_concerned = link.owner().is_none_or(|owner| owner == call.caller());
            if call.listens_to(lists) && is_concerned && !hears_it_itself {
                listeners.push((call.endpoint(), listener));
            }
        }
        let is_startup = self.note_list_change(id, lists)?;
        let is_news = |endpoint: ServerId| !is_startup || !self.pool.servers.uses_catalog(endpoint);
        let streams: Vec<StreamId> = streams.into_iter().filter(|it| is_news(it.0)).map(|it| it.1).collect();
        let listeners: Vec<CallId> = listeners.into_iter().filter(|it| is_news(it.0)).map(|it| it.1).collect();
        self.broadcast(text, notification, &streams, &listeners)
    }

    /// A shared or a caller's server also concerns the sessions that it would serve, and that have not called it yet.
    fn sessions_of(&self, id: LinkId) -> Checked<Vec<SessionId>> {
        let link = self.pool.links.get(id)?;
        let own = link.sessions();
        let mut sessions: Vec<SessionId> = own.iter().copied().collect();
        if link.role().is_common() {
            let is_concerned = |session: &Session| {
                let is_at_merged = self.pool.servers.offers(session.server(), session.caller(), &link.config().name);
                let is_served = is_at_merged || session.server() == link.server();
                let is_same_caller = link.owner().is_none_or(|owner| owner == session.caller());
                let has_variables = session.caller().variables_at(link.config()) == *link.variables();
                is_served && is_same_caller && has_variables && session.profile().is_initialized()
            };
            sessions.extend(self.clients.sessions_where(is_concerned).into_iter().filter(|it| !own.contains(it)));
        }
        Ok(sessions)
    }

    fn listeners_of(&self, server: ServerId) -> Vec<CallId> {
        let name = self.pool.servers.find(server).map_or("", |server| &server.config().name);
        let may_use = |&call: &CallId| self.calls.get(call).is_ok_and(|call| call.caller().may_use(name));
        let at_merged = self.pool.servers.merged().filter(|&merged| self.pool.servers.includes(merged, name));
        let at_merged = at_merged.flat_map(|merged| self.calls.listeners(merged));
        self.calls.listeners(server).chain(at_merged.filter(may_use)).collect()
    }

    /// Whether any client of the merged endpoint would hear of a change.
    pub fn has_merged_audience(&self) -> bool {
        self.pool.servers.merged().any(|merged| {
            self.calls.has_listeners(merged) || self.clients.sessions().any(|(_, session)| session.server() == merged)
        })
    }

    /// Tells the merged endpoint's clients that servers with these names have come, gone or changed.
    pub fn announce_change(&mut self, names: &[String], lists: Lists) -> Checked {
        let endpoints: Vec<ServerId> = self.pool.servers.merged().collect();
        endpoints.into_iter().try_for_each(|merged| self.announce_change_at(merged, names, lists))
    }

    fn announce_change_at(&mut self, merged: ServerId, names: &[String], lists: Lists) -> Checked {
        let names: Vec<&String> = names.iter().filter(|name| self.pool.servers.includes(merged, name)).collect();
        let is_concerned = |caller: &Caller| names.iter().any(|name| caller.may_use(name));
        let sessions = self
            .clients
            .sessions_where(|it| it.server() == merged && it.profile().is_initialized() && is_concerned(it.caller()));
        self.tell_of_change(&sessions, lists, |it| it.server() == merged && is_concerned(it.caller()))
    }

    /// The pins have changed which tools this server offers.
    pub fn announce_tools(&mut self, server: ServerId) -> Checked {
        let Some(name) = self.pool.servers.find(server).map(|it| it.config().name.clone()) else { return Ok(()) };
        let sessions = self.clients.sessions_where(|it| it.server() == server && it.profile().is_initialized());
        self.tell_of_change(&sessions, Lists::TOOLS, |it| it.endpoint() == server)?;
        self.announce_change(&[name], Lists::TOOLS)
    }

    /// Comes before the callers get their new rights.
    pub fn announce_rights(&mut self, revocation: &Revocation) -> Checked {
        let merged: Vec<ServerId> = self.pool.servers.merged().collect();
        // At a server's own endpoint only the tools can differ.
        let changed = |caller: &Caller, endpoint: ServerId| {
            revocation.changed_lists(caller).and(if merged.contains(&endpoint) { Lists::ALL } else { Lists::TOOLS })
        };
        for lists in [Lists::ALL, Lists::TOOLS] {
            let sessions = self
                .clients
                .sessions_where(|it| it.profile().is_initialized() && changed(it.caller(), it.server()) == lists);
            self.tell_of_change(&sessions, lists, |it| changed(it.caller(), it.endpoint()) == lists)?;
        }
        Ok(())
    }

    pub fn announce_revival(&mut self, id: SessionId) -> Checked {
        let is_merged = self.pool.servers.is_merged(self.clients.session(id)?.server());
        if is_merged { self.tell_of_change(&[id], Lists::ALL, |_| false) } else { Ok(()) }
    }

    fn tell_of_change(
        &mut self,
        sessions: &[SessionId],
        lists: Lists,
        is_concerned: impl Fn(&Call) -> bool,
    ) -> Checked {
        let streams: Vec<StreamId> = sessions.iter().filter_map(|&it| self.clients.session_stream(it, None)).collect();
        for (list, method) in lists.notifications() {
            let listeners = self.calls.ids_where(|it| it.listens_to(list) && is_concerned(it));
            let text = format!(r#"{{"jsonrpc":"2.0","method":"{method}"}}"#);
            self.broadcast(&Text::Borrowed(&text), &required(Envelope::scan(&text).ok())?, &streams, &listeners)?;
        }
        Ok(())
    }
}
