//! All links, with what is known of their servers.

use super::handshake::Eras;
use super::knowledge::Knowledge;
use super::link::Link;
use crate::base::arena::Arena;
use crate::base::bug::{Checked, required};
use crate::base::table::Table;
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::facts::Role;
use crate::hub::ports::{LinkId, ServerId, Variables};
use crate::mcp::handshake::Hello;
use crate::mcp::schemas::KnownSchemas;
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;
use std::rc::Rc;

#[derive(Default)]
pub struct Links {
    links: Arena<LinkId, Link>,
    knowledge: Table<ServerId, Knowledge>,
}

impl Links {
    /// The link has no back until `Link::start`. Without a `hello` it waits to be given one.
    pub fn add(
        &mut self,
        cx: &Context,
        server: ServerId,
        config: Rc<ServerConfig>,
        role: Role,
        variables: Variables,
        hello: Option<Hello>,
    ) -> Result<LinkId, Fault> {
        let link = Link::new(cx, self.links.next_id(), server, config, role, variables, hello)?;
        self.knowledge.get_or_default(server);
        Ok(self.links.insert(link))
    }

    pub fn remove(&mut self, cx: &mut Context, id: LinkId) -> Checked<ServerId> {
        let mut link = required(self.links.remove(id))?;
        link.set_timer(cx, None);
        cx.timers.clear(&mut link.activity.stop_timer);
        cx.timers.clear(&mut link.activity.ping_timer);
        Ok(link.server())
    }

    /// For an id from outside, which may be stale.
    pub fn find(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id)
    }

    #[track_caller]
    pub fn get(&self, id: LinkId) -> Checked<&Link> {
        self.links.require(id)
    }

    #[track_caller]
    pub fn get_mut(&mut self, id: LinkId) -> Checked<&mut Link> {
        self.links.require_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.iter()
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.ids_where(is_wanted)
    }

    /// False for a link that has gone.
    pub fn has_role(&self, id: LinkId, role: Role) -> bool {
        self.find(id).is_some_and(|link| link.role() == role)
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    #[track_caller]
    pub(super) fn with_knowledge(&mut self, id: LinkId) -> Checked<(&mut Link, &mut Knowledge)> {
        let link = self.links.require_mut(id)?;
        let knowledge = self.knowledge.require_mut(link.server())?;
        Ok((link, knowledge))
    }

    /// Which arguments and `Mcp-Param-*` headers the link's tools have, if that is known.
    pub fn schemas<'a>(&'a self, link: &'a Link) -> Option<&'a KnownSchemas> {
        if link.role() == Role::Caller {
            return link.schemas.as_ref();
        }
        let (variables, schemas) = self.knowledge.get(link.server())?.schemas.as_ref()?;
        let is_own_account =
            |own: &Variables| own.as_ref().and_then(|it| it.owner()).is_some_and(|it| link.config().tells_apart(it));
        let is_common = link.config().is_remote() && !is_own_account(variables) && !is_own_account(link.variables());
        (variables == link.variables() || is_common).then_some(schemas)
    }

    pub fn forget_schemas(&mut self, server: ServerId) {
        if let Some(knowledge) = self.knowledge.get_mut(server) {
            knowledge.schemas = None;
        }
        self.links.values_mut().filter(|link| link.server() == server).for_each(|link| link.schemas = None);
    }

    pub fn known_era(&self, server: ServerId) -> Option<Era> {
        self.knowledge.get(server)?.eras.newest()
    }

    pub fn is_known_as_legacy(&self, server: ServerId) -> bool {
        self.knowledge.get(server).is_some_and(|knowledge| knowledge.eras.is_legacy_only())
    }

    /// The server has contradicted what was known, and may have been replaced.
    pub fn forget_eras(&mut self, server: ServerId) {
        if let Some(knowledge) = self.knowledge.get_mut(server) {
            knowledge.eras = Eras::default();
        }
    }

    pub fn forget_server(&mut self, server: ServerId) {
        self.knowledge.remove(server);
    }
}
