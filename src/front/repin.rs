//! `--repin`: has each named server list its tools for several kinds of client, and makes them its pins.

use super::context::{Appetite, FrontContext};
use crate::config::model::ServerConfig;
use crate::hub::ports::{Order, ServerId, Trial};
use crate::mcp::handshake::Terms;
use crate::mcp::pins::{Definitions, terms_for_repinning};
use crate::mcp::version::Era;

#[derive(Default)]
pub struct RepinFront {
    /// The last is the one that is being asked.
    servers: Vec<ServerId>,
    /// The handshakes that it has yet to get. The last is next.
    handshakes: Vec<Terms>,
    found: Option<Definitions>,
    has_failed: bool,
}

impl RepinFront {
    pub fn begin(&mut self, context: &mut FrontContext) {
        let config = context.hub.config.clone();
        let names = config.oversight.repin.as_deref().unwrap_or_default();
        let is_named = |server: &ServerConfig| names.is_empty() || names.contains(&server.name);
        self.servers = context.hub.servers().entries().filter(|(_, it)| is_named(it)).map(|(id, _)| id).collect();
        self.servers.reverse();
        self.begin_server(context);
    }

    pub fn has_succeeded(&self) -> bool {
        self.servers.is_empty() && !self.has_failed
    }

    pub(super) fn appetite(&self) -> Appetite {
        if self.servers.is_empty() { Appetite::Closing } else { Appetite::Responding }
    }

    fn name(&self, context: &FrontContext) -> Option<String> {
        Some(context.hub.servers().find(*self.servers.last()?)?.config().name.clone())
    }

    fn begin_server(&mut self, context: &mut FrontContext) {
        let Some((name, pins)) = self.name(context).zip(context.hub.pins()) else { return };
        self.handshakes = terms_for_repinning().into();
        let as_pinned = pins.terms_for(&name, Era::Legacy);
        self.handshakes.extend(Some(as_pinned).filter(|terms| !self.handshakes.contains(terms)));
        self.handshakes.reverse();
        self.go_on(context);
    }

    fn go_on(&mut self, context: &mut FrontContext) {
        let outcome = match self.servers.last().zip(self.handshakes.pop()) {
            Some((&server, terms)) => match context.hub.try_server(context.conn, server, Some(terms)) {
                Ok(()) => return,
                Err(fault) => Err(fault.message.to_string()),
            },
            None => self.accept(context),
        };
        self.end_server(context, outcome);
    }

    fn accept(&mut self, context: &mut FrontContext) -> Result<(), String> {
        let (name, found) = self.name(context).zip(self.found.take()).ok_or("it has gone")?;
        let old = context.hub.pins().and_then(|pins| pins.of(&name)).cloned().unwrap_or_default();
        for (tool, difference) in old.differences(&found) {
            context.print_line(&format!("{name}: {tool} {difference}"));
        }
        old.gone_from(&found).for_each(|tool| context.print_line(&format!("{name}: {tool} has gone")));
        let count = found.tool_count();
        context.hub.repin(&name, found)?;
        context.print_line(&format!("{name}: pinned {count} tool{}", if count == 1 { "" } else { "s" }));
        Ok(())
    }

    fn end_server(&mut self, context: &mut FrontContext, outcome: Result<(), String>) {
        if let Err(reason) = outcome {
            self.has_failed = true;
            let name = self.name(context).unwrap_or_default();
            context.print_line(&format!("{name}: failed, {reason}"));
        }
        self.found = None;
        self.servers.pop();
        self.begin_server(context);
    }

    pub(super) fn handle_order(&mut self, context: &mut FrontContext, order: &Order) {
        let Order::Tried(trial) = order else { return };
        let Trial { outcome, .. } = &**trial;
        match outcome.as_ref().map(|passed| passed.tools.definitions.as_ref()) {
            Ok(Some(listed)) => {
                self.found.get_or_insert_with(|| listed.clone()).join(listed);
                self.go_on(context);
            }
            Ok(None) => self.end_server(context, Err("it gave no whole list of tools".into())),
            Err(reason) => self.end_server(context, Err(reason.clone())),
        }
    }
}
