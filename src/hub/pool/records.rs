//! What the pool owns, and how a link is found in it.

use super::admission::{Admission, Sizes};
use super::demand::Demand;
use super::links::{Link, Links};
use super::modes;
use super::restarts::Restarts;
use super::servers::Servers;
use super::spares::Spares;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::base::table::Table;
use crate::hub::context::Context;
use crate::hub::facts::{Need, Patience, Role};
use crate::hub::ports::{CallId, Caller, LinkId, ServerId, SessionId, StreamId, Variables};
use smallvec::SmallVec;
use std::collections::{BTreeSet, HashMap};

type LinkList = SmallVec<[LinkId; 1]>;

/// The links of one server that belong to no single client.
#[derive(Default)]
pub(super) struct Stock {
    /// One for each set of variables.
    pub shared: Vec<LinkId>,
    pub by_caller: HashMap<Caller, LinkId>,
    pub surveys: Vec<LinkId>,
    pub spares: Spares,
    pub demand: Demand,
    pub trial: Option<LinkId>,
    pub checkup: Checkup,
    /// The last checkup's ping has had no good answer.
    pub owes_pong: bool,
}

/// Where a server stands with `--healthCheck server`.
#[derive(Clone, Copy, Default)]
pub(super) enum Checkup {
    #[default]
    Due,
    Running {
        since: Time,
    },
    Done {
        until: Time,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub starts: u64,
    pub restarts: u64,
    pub evicted_spares: u64,
    pub evicted_idle: u64,
}

#[derive(Default)]
pub struct LinkPool {
    pub servers: Servers,
    pub links: Links,
    pub counts: Counts,
    pub(super) stocks: Table<ServerId, Stock>,
    /// One for each server that the session has used.
    pub(super) by_session: Table<SessionId, LinkList>,
    /// The links that each subscription at the merged endpoint holds, as a call would.
    pub(super) watched: Table<CallId, LinkList>,
    /// The calls of a stateless batch arrive one after another, and share a child.
    pub(super) last_request: Option<(StreamId, LinkId)>,
    pub(super) admission: Admission,
    pub(super) is_short_of_memory: bool,
    /// The children have been measured above `--maxChildMemory` since admission last looked.
    pub(super) may_be_overfull: bool,
    pub restarts: Restarts,
}

impl LinkPool {
    pub fn sizes(&self) -> &Sizes {
        &self.admission.sizes
    }

    /// What a new link for this need would be.
    pub fn role_for(&self, cx: &Context, need: &Need) -> Checked<Role> {
        Ok(modes::role_for(self.servers.config(need.server)?, cx.config.output, need.attendance))
    }

    /// The link that would serve this need, if there is one that outlasts a call.
    pub fn lasting_link(&self, cx: &Context, need: &Need) -> Checked<Option<LinkId>> {
        let own = need.attendance.and_then(|it| self.link_among(self.session_links(it.session), need.server));
        if own.is_some() {
            return Ok(own);
        }
        Ok(match self.role_for(cx, need)? {
            Role::Shared => self.shared_link(need.server, &need.caller.variables_at(self.servers.config(need.server)?)),
            Role::Caller => self.caller_link(need.server, need.caller),
            _ => None,
        })
    }

    pub fn shared_link(&self, server: ServerId, variables: &Variables) -> Option<LinkId> {
        let has_variables = |&link: &LinkId| self.links.get(link).is_ok_and(|link| link.variables() == variables);
        self.stocks.get(server)?.shared.iter().copied().find(has_variables)
    }

    pub fn caller_link(&self, server: ServerId, caller: &Caller) -> Option<LinkId> {
        self.stocks.get(server)?.by_caller.get(caller).copied()
    }

    pub fn session_links(&self, session: SessionId) -> &[LinkId] {
        self.by_session.get(session).map_or(&[], |links| links)
    }

    /// The servers at which this client's caller or session has made a task, in a fixed order.
    pub fn servers_with_tasks(&self, caller: &Caller, session: Option<SessionId>) -> BTreeSet<ServerId> {
        let is_theirs =
            |link: &Link| link.owner() == Some(caller) || session.is_some_and(|it| link.role() == Role::Session(it));
        self.links
            .iter()
            .filter(|(_, link)| link.has_had_tasks() && is_theirs(link))
            .map(|(_, link)| link.server())
            .collect()
    }

    pub fn watched(&self, call: CallId) -> &[LinkId] {
        self.watched.get(call).map_or(&[], |links| links)
    }

    pub fn watchers(&self, link: LinkId) -> Vec<CallId> {
        self.watched.iter().filter(|(_, links)| links.contains(&link)).map(|(call, _)| call).collect()
    }

    pub fn link_among(&self, links: &[LinkId], server: ServerId) -> Option<LinkId> {
        links.iter().copied().find(|&link| self.links.get(link).is_ok_and(|link| link.server() == server))
    }

    /// How long a call may wait, on its link if it has one.
    pub fn patience(&self, cx: &Context, link: Option<LinkId>) -> Checked<Patience> {
        link.map_or(Ok(Patience::Endless), |link| Ok(self.links.get(link)?.patience(cx)))
    }
}
