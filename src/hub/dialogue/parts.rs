//! What the dialogue is lent for one step, and how it finds the client that a message is for.

use super::audience::{self, Evidence, OpenCall};
use super::questions::Questions;
use crate::base::bug::Checked;
use crate::hub::calls::{Call, Calls};
use crate::hub::clients::Clients;
use crate::hub::context::Context;
use crate::hub::facts::{Addressee, Role};
use crate::hub::pool::{Link, LinkPool};
use crate::hub::ports::{LinkId, SessionId, StreamId};
use crate::mcp::abilities::Abilities;
use crate::mcp::version::Era;
use smallvec::SmallVec;

pub struct Dialogue<'a> {
    pub cx: &'a mut Context,
    pub clients: &'a mut Clients,
    pub calls: &'a mut Calls,
    pub pool: &'a mut LinkPool,
    pub questions: &'a mut Questions,
}

impl Dialogue<'_> {
    /// The stream for a message to this client. A session that is ending has none.
    pub(super) fn stream_to(&self, addressee: Addressee) -> Checked<Option<StreamId>> {
        let session = addressee.session.filter(|&session| self.clients.live_session(session).is_some());
        Ok(match addressee.call {
            Some(call) => self.clients.call_stream(self.calls.get(call)?.stream(), session),
            None => session.and_then(|session| self.clients.session_stream(session, None)),
        })
    }

    /// Whom a message that names no call is for. `about` is the request on whose response a remote sent it, and
    /// `needed` what a client without a call must have declared to get it.
    pub(super) fn addressee(
        &self,
        id: LinkId,
        about: Option<u64>,
        is_suitable: impl Fn(&Call) -> bool,
        needed: Abilities,
    ) -> Checked<Option<Addressee>> {
        let link = self.pool.links.get(id)?;
        let mut open = SmallVec::<[OpenCall; 4]>::new();
        for (upstream, id) in link.calls() {
            let call = self.calls.get(id)?;
            if !call.is_listening() {
                let is_reachable = self.is_reachable(call, link.role());
                open.push(OpenCall {
                    id,
                    upstream,
                    client: call.client(),
                    is_suitable: is_suitable(call),
                    is_reachable,
                });
            }
        }
        let evidence =
            about.map_or(Evidence::None, if link.era() == Era::Modern { Evidence::Proof } else { Evidence::Hint });
        let addressee = match link.role() {
            Role::Shared => {
                let only_session = match link.sessions().first() {
                    Some(&session) if link.sessions().len() == 1 => {
                        Some((session, self.clients.session(session)?.caller()))
                    }
                    Some(_) | None => None,
                };
                audience::of_shared(link.served(), self.cx.now, &open, evidence, only_session)
            }
            Role::Caller if open.is_empty() => audience::of_caller(&open, evidence, self.latest_session(link, needed)),
            Role::Caller => audience::of_caller(&open, evidence, None),
            Role::Session(session) => audience::of_private(&open, evidence, Some(session)),
            // At the merged endpoint, a session's call may have a child of its own.
            Role::Request => audience::of_private(&open, evidence, open.first().and_then(|call| call.client.session())),
            Role::Spare | Role::Trial | Role::Survey | Role::Retired => audience::of_private(&open, evidence, None),
        };
        // An abandoned call may point to a session that has ended.
        Ok(addressee.filter(|it| it.session.is_none_or(|session| self.clients.live_session(session).is_some())))
    }

    /// Where the choice is between clients, any stream of the call's session will do.
    fn is_reachable(&self, call: &Call, role: Role) -> bool {
        let of_session = || self.clients.session_stream(call.session().filter(|_| role == Role::Caller)?, None);
        let reaches = |stream: Option<StreamId>| stream.is_some_and(|stream| self.clients.is_reachable(stream));
        reaches(call.stream()) || reaches(of_session())
    }

    fn latest_session(&self, link: &Link, needed: Abilities) -> Option<SessionId> {
        let sessions = link.sessions().iter().filter_map(|&id| Some((id, self.clients.live_session(id)?)));
        let able = sessions.filter(|(_, it)| it.profile().agreement().abilities.unwrap_or_default().covers(needed));
        able.max_by_key(|(id, session)| (session.has_connection(), session.last_call(), *id)).map(|(id, _)| id)
    }
}
