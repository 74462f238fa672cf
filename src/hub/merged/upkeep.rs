//! The catalog's life apart from calls and surveys: its news, its file, and what it hears of links.

use super::catalog::{ChangeReach, ConfiguredServer, Provenance};
use super::parts::Merged;
use crate::base::Time;
use crate::base::bug::{Checked, required};
use crate::config::fingerprint::Fingerprint;
use crate::config::remote::RemoteConfig;
use crate::hub::events::{Event, Step};
use crate::hub::facts::Role;
use crate::hub::pool::LinkPool;
use crate::hub::ports::{Action, LinkId, Revocation, ServerId};
use crate::mcp::listen::Lists;
use crate::mcp::pins::PinKeeper;
use std::rc::Rc;

fn configured<'a>(pool: &'a LinkPool, servers: &'a [(ServerId, Fingerprint)]) -> Vec<ConfiguredServer<'a>> {
    let configured = |(id, fingerprint): &'a (ServerId, Fingerprint)| {
        Some(ConfiguredServer { id: *id, config: pool.servers.find(*id)?.config(), fingerprint })
    };
    servers.iter().filter_map(configured).collect()
}

impl Merged<'_> {
    /// `unix_now` is the wall clock. The error says why the text is of no use.
    pub fn load(&mut self, text: &str, unix_now: Time, servers: &[(ServerId, Fingerprint)]) -> Result<(), String> {
        self.catalog.load(self.cx, text, unix_now, &configured(self.pool, servers))?;
        for &(server, _) in servers {
            self.catalog.offers_of(server).into_iter().try_for_each(|offer| self.note_catalogued(server, offer)).ok();
        }
        Ok(())
    }

    pub fn text(&self, unix_now: Time, servers: &[(ServerId, Fingerprint)]) -> String {
        self.catalog.to_text(self.cx.now, unix_now, &configured(self.pool, servers))
    }

    /// The gateway now acts as someone else at this remote, or as nobody.
    pub fn handle_new_account(&mut self, remote: &Rc<RemoteConfig>) -> Checked {
        let Some((server, _)) = self.pool.servers.entries().find(|(_, server)| server.is_at(remote)) else {
            return Ok(());
        };
        self.pool.links.forget_schemas(server);
        self.pool.stop_finished_surveys(self.cx, server)?;
        self.catalog.forget_account(self.cx, server)
    }

    /// Takes the pins that a reload has read. Lists that were made with other pins no longer hold.
    pub fn replace_pins(&mut self, mut new: PinKeeper) -> Checked {
        let old = self.cx.pins.take();
        let has_changed =
            |name: &str| old.as_ref().is_some_and(|old| old.of(name).is_none() || old.of(name) != new.of(name));
        let changed: Vec<ServerId> =
            self.pool.servers.entries().filter(|(_, it)| has_changed(&it.name)).map(|it| it.0).collect();
        old.inspect(|old| new.follow(old));
        self.cx.pins = Some(Box::new(new));
        changed.into_iter().try_for_each(|server| self.forget_pinned_tools(server))
    }

    pub fn give_up_pins(&mut self, name: &str) -> Checked {
        self.cx.pins.iter_mut().for_each(|pins| pins.give_up(name));
        self.pool.servers.named(Some(name)).map_or(Ok(()), |server| self.forget_pinned_tools(server))
    }

    fn forget_pinned_tools(&mut self, server: ServerId) -> Checked {
        for link in self.pool.links.ids_where(|link| link.server() == server) {
            self.pool.links.get_mut(link)?.doubt_pins();
        }
        self.cx.emit(Event::ToolsChanged(server));
        self.catalog.drop_tools(self.cx, server)
    }

    pub fn revoke(&mut self, revocation: &Revocation) -> Checked {
        self.catalog.forget_where(
            self.cx,
            |key| matches!(&key.provenance, Provenance::Fresh { variables, .. } if revocation.ends_owner_of(variables)),
        )
    }

    pub fn note_change(&mut self, id: LinkId, lists: Lists, is_startup: bool) -> Checked {
        let link = self.pool.links.get(id)?;
        let reach = match link.role() {
            Role::Survey => return self.read_late_change(id, lists),
            _ if is_startup => ChangeReach::Nothing,
            role if role.is_lasting() => ChangeReach::Doubt,
            _ => ChangeReach::All,
        };
        self.catalog.note_change(self.cx, link.server(), id, lists, reach)
    }

    pub fn doubt(&mut self, id: LinkId) -> Checked {
        let link = self.pool.links.get(id)?;
        self.catalog.doubt(self.cx, link.server(), id, link.variables())
    }

    pub fn handle_ready(&mut self, id: LinkId) -> Checked {
        let link = self.pool.links.get(id)?;
        if link.role() == Role::Survey || self.catalog.is_empty() || !link.is_ready() {
            return Ok(());
        }
        self.catalog.note_greeting(self.cx, link.server(), link.variables(), required(link.greeting())?)
    }

    /// The link's server has gone, or has forgotten the conversation. `failure` is why, if that was not planned.
    pub fn handle_loss(&mut self, id: LinkId, failure: Option<&str>) -> Checked {
        let link = self.pool.links.get(id)?;
        if link.role() == Role::Retired {
            self.catalog.forget_link(self.cx, link.server(), id)?;
        }
        self.catalog.fail_link(self.cx, link.server(), id, link.variables(), link.config(), failure)
    }

    pub fn pass_news_on(&mut self) {
        let news = self.catalog.take_news();
        if self.cx.config.catalog.store.is_some() {
            news.unsaved.into_iter().for_each(|server| self.cx.act(Action::SaveCatalog(server)));
        }
        for (server, lists) in news.recovered {
            if let Some(server) = self.pool.servers.find(server) {
                self.cx.emit(Event::Announce(vec![server.config().name.clone()], lists));
            }
        }
        news.calls.into_iter().for_each(|call| self.cx.emit(Event::Continue(call, Step::Resolve)));
    }
}
