//! Holds a running server's tools against their pins. A list in the catalog may be another child's, so each child or
//! remote session lists for itself before it gets a tool call.

use super::link::Link;
use super::reading::PinCheck;
use crate::hub::context::Context;
use crate::hub::events::Event;
use crate::hub::facts::Role;
use crate::mcp::incoming::Method;
use crate::mcp::listen::Lists;
use crate::mcp::pins::Definitions;
use crate::mcp::tools;
use crate::rpc::fault::Fault;

impl Link {
    fn pin_check(&self) -> &PinCheck {
        self.back.as_ref().map_or(&PinCheck::Due, |back| &back.pin_check)
    }

    pub(super) fn set_pin_check(&mut self, check: PinCheck) {
        if let Some(back) = &mut self.back {
            back.pin_check = check;
        }
    }

    /// Its tools may have changed, or their pins.
    pub fn doubt_pins(&mut self) {
        self.set_pin_check(PinCheck::Due);
    }

    pub fn is_unpinned(&self, cx: &Context) -> bool {
        cx.pins.as_ref().is_some_and(|pins| pins.of(&self.config().name).is_none())
    }

    /// Whether the gateway must list the tools for itself before it sends such a request.
    pub fn awaits_pins(&self, cx: &Context, method: Method) -> bool {
        match method {
            Method::CallTool => cx.pins.is_some() && !matches!(self.pin_check(), PinCheck::Done { .. }),
            Method::ListTools => self.is_unpinned(cx),
            _ => false,
        }
    }

    pub(super) fn survey_awaits_pins(&self, cx: &Context) -> bool {
        self.is_unpinned(cx) && *self.pin_check() == PinCheck::Due
    }

    /// `tool` is the server's own name for it.
    pub fn check_pin(&self, cx: &Context, tool: &str) -> Result<(), Fault> {
        let Some(pins) = &cx.pins else { return Ok(()) };
        let PinCheck::Done { changed } = self.pin_check() else {
            return Err(tools::not_compared());
        };
        let is_refused = pins.lacks(&self.config().name, tool) || changed.iter().any(|name| name == tool);
        if is_refused { Err(tools::unpinned(tool)) } else { Ok(()) }
    }

    /// Takes all of the server's tools. The first that are seen become its pins.
    pub(super) fn take_definitions(&mut self, cx: &mut Context, definitions: &Definitions) {
        let config = self.config().clone();
        let name = &config.name;
        if cx.config.oversight.repin.is_some() {
            return;
        }
        if self.is_unpinned(cx) {
            if let Err(reason) = cx.pin(name, definitions.clone()) {
                log::error!("Hiding all tools of server {name}, which cannot be pinned: {reason}");
                return self.set_pin_check(PinCheck::Failed);
            }
            log::info!("Pinned the {} tools of server {name}", definitions.tool_count());
        }
        let Some(pins) = &cx.pins else { return };
        let (changed, is_news) = pins.compare(name, definitions, |tool| config.tool_access(None).permits(Some(tool)));
        self.set_pin_check(PinCheck::Done { changed: changed.into() });
        if is_news && self.role() != Role::Trial {
            cx.emit(Event::ListsChanged { link: self.id, lists: Lists::TOOLS, is_startup: false });
            cx.emit(Event::ToolsChanged(self.server()));
        }
    }
}
