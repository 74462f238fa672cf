//! Reading a server's tools without keeping them: their schemas say which arguments and `Mcp-Param-*` headers a call has, their
//! definitions are held against their pins, and `--check` counts them.

use super::knowledge::Knowledge;
use super::link::{Link, OwnRequest, Progress};
use super::reading::{PinCheck, ToolListing};
use crate::base::budget::Pool;
use crate::hub::context::Context;
use crate::hub::facts::Role;
use crate::hub::ports::ToolCount;
use crate::json;
use crate::limits::{self, Share};
use crate::mcp::handshake::Hello;
use crate::mcp::lists::{Page, Pager};
use crate::mcp::merged_names::merged_name;
use crate::mcp::pins::Definitions;
use crate::mcp::rules::ToolOutline;
use crate::mcp::schemas::KnownSchemas;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::METHOD_NOT_FOUND;

impl Link {
    pub fn is_listing_tools(&self) -> bool {
        self.own_requests().iter().any(|(_, request)| matches!(request, OwnRequest::ListTools(_)))
    }

    /// Does nothing while a listing is under way.
    pub fn list_tools(&mut self, cx: &mut Context) {
        if !self.is_listing_tools() {
            self.begin_listing(cx, 1);
        }
    }

    fn begin_listing(&mut self, cx: &mut Context, attempt: u32) {
        let is_check = cx.config.check;
        let capabilities = || self.hello.as_ref().map_or("{}".into(), Hello::capabilities);
        let count = ToolCount {
            unmatched: if is_check { self.config().policy.tools.patterns() } else { Vec::new() },
            names: is_check.then(Vec::new),
            definitions: cx.pins.is_some().then(|| Definitions::for_client(capabilities())),
            ..ToolCount::default()
        };
        let listing = ToolListing {
            schemas: KnownSchemas::new(&cx.budget),
            count,
            pager: Pager::default(),
            charge: cx.budget.nothing(Pool::Reply),
            changes_before: self.list_changes(),
            attempt,
        };
        self.ask_as_its_client(cx, OwnRequest::ListTools(Box::new(listing)), "tools/list", "");
    }

    /// `reply` is `None` if there will be none.
    pub(super) fn take_tools_page(
        &mut self,
        cx: &mut Context,
        knowledge: &mut Knowledge,
        mut listing: Box<ToolListing>,
        reply: Option<&Envelope>,
    ) -> Progress {
        let result = reply.and_then(|reply| reply.result);
        let Some((result, tools)) = result.and_then(|result| Some((result, json::get(result, "tools")?))) else {
            let has_no_tools = reply.is_some_and(|reply| reply.error_code() == Some(METHOD_NOT_FOUND));
            return self.finish_listing(cx, listing.count, has_no_tools);
        };
        self.config().tool_access(None).note_page(result);
        let page = listing.pager.turn(self.era(), result, tools);
        if page != Page::Repeat {
            self.read_tools(cx, &mut listing, tools);
        }
        listing.count.is_cut_short |= page == Page::TooMany;
        // What was read before a change is no ground for a pin.
        let is_outdated = cx.pins.is_some() && self.list_changes() != listing.changes_before;
        match page {
            _ if listing.count.is_cut_short => return self.finish_listing(cx, listing.count, false),
            Page::More(params) => self.ask_as_its_client(cx, OwnRequest::ListTools(listing), "tools/list", &params),
            _ if is_outdated && listing.attempt < limits::SURVEY_ATTEMPTS => {
                self.begin_listing(cx, listing.attempt + 1)
            }
            Page::Last | Page::Repeat | Page::TooMany => {
                if self.role() == Role::Caller {
                    self.schemas = Some(listing.schemas);
                } else {
                    knowledge.schemas = Some((self.variables().clone(), listing.schemas));
                }
                return self.finish_listing(cx, listing.count, true);
            }
        }
        Progress::Nothing
    }

    fn finish_listing(&mut self, cx: &mut Context, mut count: ToolCount, is_whole: bool) -> Progress {
        match &count.definitions {
            Some(definitions) if is_whole => self.take_definitions(cx, definitions),
            Some(_) => {
                log::warn!("Server {} gave no whole list of tools to hold against --pinFile", self.config().name);
                count.definitions = None;
                self.set_pin_check(PinCheck::Failed);
            }
            None => {}
        }
        Progress::ToolsListed(Box::new(count))
    }

    fn read_tools(&self, cx: &Context, listing: &mut ToolListing, tools: &str) {
        let count = &mut listing.count;
        let access = self.config().tool_access(None);
        count.is_cut_short |= listing.schemas.learn(tools, cx.config.has_tool_rules).is_err();
        for tool in json::elements(tools) {
            if let Some(definitions) = count.definitions.as_mut().filter(|_| !count.is_cut_short) {
                definitions.add_tool(tool, &cx.config.secrets);
                listing.charge.set(definitions.held_bytes());
                count.is_cut_short |=
                    definitions.held_bytes() > cx.budget.share(Share::PINS) || cx.budget.is_overdrawn(Pool::Reply);
            }
            let Some(names) = count.names.as_mut().filter(|_| count.outlines.len() < limits::LIST_ITEMS) else {
                continue;
            };
            let Some(outline) = ToolOutline::of(tool) else { continue };
            count.unmatched.retain(|pattern| !access.matches(pattern, &outline.name));
            names.extend(access.offered_name(&outline.name).map(|name| merged_name(access.names.prefix, name)));
            count.outlines.push(outline);
        }
    }
}
