//! What the hub gives up when the container runs short of memory.

use super::Hub;
use crate::hub::admission::Victim;
use crate::hub::facts::Role;
use crate::hub::ports::LinkId;

impl Hub {
    fn spare_children(&self) -> impl Iterator<Item = LinkId> {
        let children = self.links.iter().filter(|(_, link)| !link.config().is_remote()).map(|(id, _)| id);
        children.filter(|&id| self.leases.has_role(id, Role::Spare))
    }

    pub fn has_spares(&self) -> bool {
        self.spare_children().next().is_some()
    }

    /// Stops the spares and returns them. No other is started until `allow_spares`.
    pub fn give_up_spares(&mut self) -> Vec<LinkId> {
        self.is_short_of_memory = true;
        let spares: Vec<LinkId> = self.spare_children().collect();
        for &id in &spares {
            self.evict(Victim::Spare(id)).ok();
        }
        spares
    }

    pub fn allow_spares(&mut self) {
        if !std::mem::take(&mut self.is_short_of_memory) {
            return;
        }
        for id in self.servers.ids_where(|server| server.has_ever_started()) {
            self.schedule_spares(id).ok();
        }
    }
}
