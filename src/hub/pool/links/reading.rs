//! How far the gateway has got in reading a server's lists for itself.

use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::hub::context::Context;
use crate::hub::facts::{Listed, View};
use crate::hub::ports::{OfferId, ToolCount};
use crate::limits;
use crate::mcp::lists::{ByKind, ListKind, Pager};
use crate::mcp::schemas::KnownSchemas;

/// Whether a running server's tools have been held against their pins.
#[derive(PartialEq)]
pub(super) enum PinCheck {
    Due,
    /// The server gave no whole list.
    Failed,
    Done {
        changed: Box<[String]>,
    },
}

pub(super) struct ToolListing {
    pub schemas: KnownSchemas,
    pub count: ToolCount,
    pub pager: Pager,
    /// For the definitions.
    pub charge: Charge,
    /// How many changes the server had announced when this attempt began.
    pub changes_before: u32,
    pub attempt: u32,
}

pub struct Survey {
    pub(super) offer: OfferId,
    pub(super) view: View,
    pub(super) wanted: Vec<ListKind>,
    pub(super) found: Vec<(ListKind, Listed)>,
    pub(super) pager: Pager,
    /// The items of the list that is being read, with commas between.
    pub(super) items: String,
    pub(super) charge: Charge,
    /// How many changes the server had announced when this attempt began.
    pub(super) changes_before: u32,
    pub(super) attempts: u32,
    pub(super) stated_lives: ByKind<Option<Time>>,
}

impl Survey {
    pub fn new(cx: &Context, offer: OfferId, view: View, wanted: Vec<ListKind>) -> Box<Self> {
        Box::new(Self {
            offer,
            view,
            wanted,
            found: Vec::new(),
            pager: Pager::default(),
            items: String::new(),
            charge: cx.budget.nothing(Pool::Reply),
            changes_before: 0,
            attempts: 0,
            stated_lives: Default::default(),
        })
    }

    pub(super) fn kind(&self) -> Option<ListKind> {
        self.wanted.get(self.found.len()).copied()
    }

    pub(super) fn add_page(&mut self, cx: &Context, array: &str) -> Result<(), String> {
        let items = array[1..array.len() - 1].trim_ascii();
        if self.items.len() + items.len() > limits::catalog_bytes(cx.budget.limit(Pool::Reply))
            || cx.budget.is_tight(Pool::Reply)
        {
            return Err("there is no memory for the list (--maxMemory)".into());
        }
        self.items.reserve_exact(items.len() + 1);
        self.items.extend([if self.items.is_empty() || items.is_empty() { "" } else { "," }, items]);
        self.charge.set(self.items.capacity());
        Ok(())
    }
}
