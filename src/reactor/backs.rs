//! What stands behind each of the hub's links, and who waits for each exchange of the HTTP client.

use super::ids::{ChildId, LoginId};
use crate::back::remote::{Job, Remote};
use crate::base::Time;
use crate::base::table::Table;
use crate::base::timers::Timer;
use crate::hub::ports::{ConnId, LinkId};
use crate::oauth::gate::GateFetch;
use std::rc::Rc;

pub struct RemoteBack {
    pub remote: Remote,
    /// Holding it keeps that login in memory.
    pub login: Option<Rc<LoginId>>,
    /// When a stopping session is given up on.
    pub farewell_by: Option<Time>,
    pub timer: Timer,
}

pub enum BackKind {
    Child(ChildId),
    Remote(Box<RemoteBack>),
}

pub struct LinkBack {
    pub kind: BackKind,
    /// The slow client that it waits for.
    pub paused_by: Option<ConnId>,
}

#[derive(Default)]
pub struct Backs(Table<LinkId, LinkBack>);

impl Backs {
    pub fn add(&mut self, link: LinkId, kind: BackKind) {
        self.0.insert(link, LinkBack { kind, paused_by: None });
    }

    pub fn remove(&mut self, link: LinkId) -> Option<BackKind> {
        self.0.remove(link).map(|back| back.kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &LinkBack)> {
        self.0.iter()
    }

    pub fn child(&self, link: LinkId) -> Option<ChildId> {
        if let BackKind::Child(id) = self.0.get(link)?.kind { Some(id) } else { None }
    }

    pub fn remote(&mut self, link: LinkId) -> Option<&mut RemoteBack> {
        if let BackKind::Remote(back) = &mut self.0.get_mut(link)?.kind { Some(back) } else { None }
    }

    pub fn is_paused(&self, link: LinkId) -> bool {
        self.0.get(link).is_some_and(|back| back.paused_by.is_some())
    }

    pub fn set_paused_by(&mut self, link: LinkId, conn: Option<ConnId>) {
        self.0.get_mut(link).into_iter().for_each(|back| back.paused_by = conn);
    }
}

/// Who asked for an exchange, and is told what becomes of it.
pub enum Owner {
    Remote(LinkId, Job),
    /// The gateway itself, which hears once, of the whole response. The body waits here for that.
    Own(Asker, Vec<u8>),
}

/// The part of the gateway that has made a request of its own.
pub enum Asker {
    Login(LoginId),
    Collector,
    Inquiry { wants_status: bool },
    Gate(GateFetch),
}

impl Owner {
    /// The link whose slow client would pause the exchange.
    pub fn link(&self) -> Option<LinkId> {
        if let Self::Remote(link, _) = self { Some(*link) } else { None }
    }
}
