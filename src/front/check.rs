//! `--check`: has each server started once, and prints a line about it. They go one at a time, so that each one's
//! figures are its own.

use super::context::{Appetite, FrontContext};
use crate::config::model::{Config, ServerConfig};
use crate::hub::ports::{Order, Passed, ServerId, Trial};
use crate::limits::MIB;
use crate::mcp::rules::RuleReview;
use crate::mcp::version::Era;
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub struct CheckFront {
    /// The last is next.
    waiting: Vec<(ServerId, Rc<ServerConfig>)>,
    is_done: bool,
    has_failed: bool,
    /// What the server that was just tried runs in place of its launcher.
    pub program: Option<String>,
    /// The server of each merged name that has been met.
    names: BTreeMap<CompactString, Rc<ServerConfig>>,
    rules: RuleReview,
}

fn describe(passed: &Passed, config: &Config) -> String {
    let era = if passed.era == Era::Modern { "modern" } else { "legacy" };
    let tools = passed.tools.names.as_ref().map_or(0, Vec::len);
    let plural = if tools == 1 { "" } else { "s" };
    let start = passed.start.as_millis();
    let mut text = format!("{era} era ({}), {tools} tool{plural}, started in {start} ms", passed.version);
    if let Some([shared, seen, expected]) = passed.bytes {
        let fitting = (config.limits.child_memory.saturating_sub(shared) / expected.max(1))
            .clamp(1, config.limits.children as u64);
        text += &format!(", memory {:.1} MiB, {fitting} fit the limits", (shared + seen) as f64 / MIB as f64);
    }
    text
}

impl CheckFront {
    /// `confinement` is the lines that say how children are confined.
    pub fn begin(&mut self, context: &mut FrontContext, confinement: &[String]) {
        for entry in &context.hub.config.clone().unserved {
            self.fail(context, &entry.name, &entry.reason);
        }
        confinement.iter().for_each(|line| context.print_line(line));
        self.waiting = context.hub.servers().iter().map(|(id, server)| (id, server.config().clone())).collect();
        self.waiting.reverse();
        self.try_next(context);
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_done && !self.has_failed
    }

    pub(super) fn appetite(&self) -> Appetite {
        if self.is_done { Appetite::Closing } else { Appetite::Responding }
    }

    fn try_next(&mut self, context: &mut FrontContext) {
        while let Some((id, server)) = self.waiting.pop() {
            match context.hub.try_server(context.conn, id, None) {
                Ok(()) => return,
                Err(fault) => self.fail(context, &server.name, &fault.message),
            }
        }
        self.rules.findings().iter().for_each(|finding| log::warn!("{finding}"));
        self.is_done = true;
    }

    fn fail(&mut self, context: &mut FrontContext, name: &str, reason: &str) {
        self.has_failed = true;
        context.print_line(&format!("{}: failed, {reason}", name.escape_debug()));
    }

    pub(super) fn handle_order(&mut self, context: &mut FrontContext, order: &Order) {
        let Order::Tried(trial) = order else { return };
        let Trial { server, outcome } = &**trial;
        match outcome {
            Ok(passed) => {
                self.warn_of_names(server, passed, context.hub.config.is_from_file);
                let runs = self.program.take().map(|path| format!(", runs {path}")).unwrap_or_default();
                let figures = describe(passed, &context.hub.config);
                context.print_line(&format!("{}: ok, {figures}{runs}", server.name.escape_debug()));
                self.review_rules(server, passed, &context.hub.config);
                self.compare_pins(context, server, passed);
            }
            Err(reason) => self.fail(context, &server.name, reason),
        }
        self.try_next(context);
    }

    fn review_rules(&mut self, server: &ServerConfig, passed: &Passed, config: &Config) {
        let callers = config.access.all_rights().filter(|(_, rights)| rights.may_use(&server.name));
        let filters = callers.map(|(_, rights)| &rights.tools).filter(|filter| !filter.rules.is_empty());
        for of_caller in filters.map(Some).chain([None]) {
            of_caller.unwrap_or(&server.policy.tools).rules.iter().for_each(|rule| self.rules.expect(rule));
            let access = server.tool_access(of_caller);
            for tool in &passed.tools.outlines {
                self.rules.note(tool, &access.rules_for(&tool.name), access.permits(Some(&tool.name)));
            }
        }
        for tool in
            passed.tools.outlines.iter().filter(|it| server.policy.tools.rules.offered_name_of(&it.name).is_none())
        {
            log::warn!(
                "The tool {} of server {} is hidden, because a rule gives its name to another",
                tool.name,
                server.name
            );
        }
    }

    fn compare_pins(&mut self, context: &mut FrontContext, server: &ServerConfig, passed: &Passed) {
        let Some(keeper) = context.hub.pins() else { return };
        let Some((pins, present)) = keeper.of(&server.name).zip(passed.tools.definitions.as_ref()) else {
            return self.fail(context, &server.name, "its tools could not be held against --pinFile");
        };
        let differences = pins.differences(present).filter(|(tool, _)| server.tool_access(None).permits(Some(tool)));
        let mut lines: Vec<String> = differences.map(|(tool, difference)| format!("{tool} {difference}")).collect();
        let hidden = lines.len();
        lines.extend(pins.gone_from(present).map(|tool| format!("{tool} has gone")));
        lines.iter().for_each(|line| context.print_line(&format!("{}: {line}", server.name.escape_debug())));
        if hidden > 0 {
            self.fail(
                context,
                &server.name,
                &format!("its pins hide {hidden} of its tools; --repin {} accepts them", server.name),
            );
        }
    }

    fn warn_of_names(&mut self, server: &Rc<ServerConfig>, passed: &Passed, is_merged: bool) {
        for pattern in &passed.tools.unmatched {
            log::warn!("Server {} has no tool that the filter's pattern {} matches", server.name, pattern.text);
        }
        for name in passed.tools.names.iter().flatten().filter(|_| is_merged) {
            // Any other two get distinct names.
            let is_alike = |other: &Rc<ServerConfig>| {
                other.name != server.name && other.prefix == server.prefix && server.names().has_own_prefix()
            };
            if let Some(other) = self.names.insert(name.clone(), server.clone()).filter(is_alike) {
                let servers = format!("{} and {}", other.name, server.name);
                log::warn!("Servers {servers} both have the tool {name}, so the merged endpoint has neither");
            }
        }
    }
}
