//! Requests that the gateway makes for itself.

use super::Hub;
use super::link::Owner;
use super::ports::{Command, Failure, LinkId, Purpose};
use crate::limits;
use crate::mcp::handshake::{self, OwnMeta};
use crate::mcp::header_rules::HeaderRules;
use crate::mcp::version::Era;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;
use crate::rpc::json;
use wildmatch::WildMatch;

pub(super) enum Errand {
    Initialize,
    Probe,
    /// Hears of list changes from a modern server.
    ListenToLists,
    /// Hears of one resource's updates from a modern server.
    ListenToResource(Box<str>),
    ListTools(ToolListing),
}

pub(super) struct ToolListing {
    rules: HeaderRules,
    pages: u32,
    tools: usize,
    /// The patterns of the tool filter that no tool has matched so far, for `--check`.
    unmatched: Vec<WildMatch>,
}

impl Hub {
    /// `params` is the members of the object, as JSON. Without an `errand` the reply is ignored.
    pub(super) fn run_errand(&mut self, id: LinkId, errand: Option<Errand>, method: &str, params: &str) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_ready()) else { return };
        let upstream = link.next_id();
        let purpose = if errand.is_some() { Purpose::Request(upstream) } else { Purpose::Notice };
        link.errands.extend(errand.map(|errand| (upstream, errand)));
        let (params, mirrored) = match link.era() {
            Era::Legacy => (params.to_owned(), String::new()),
            Era::Modern => (
                format!("{params}{}{OwnMeta}", if params.is_empty() { "" } else { "," }),
                format!("Mcp-Method: {method}\r\n"),
            ),
        };
        let post = link.post(purpose, &mirrored);
        self.command(
            id,
            Command::Send(handshake::request(&self.budget, upstream, method, format_args!("{params}")), post),
        );
    }

    pub(super) fn take_errand(&mut self, id: LinkId, upstream: u64) -> Option<Errand> {
        let errands = &mut self.links.get_mut(id)?.errands;
        Some(errands.swap_remove(errands.iter().position(|(id, _)| *id == upstream)?).1)
    }

    pub(super) fn handle_errand_reply(&mut self, id: LinkId, errand: Errand, reply: &Envelope) {
        match errand {
            Errand::Initialize => self.handle_initialize_reply(id, reply),
            Errand::Probe => self.handle_probe_reply(id, Some(reply)),
            Errand::ListenToLists | Errand::ListenToResource(_) if reply.error.is_some() => {}
            Errand::ListenToLists | Errand::ListenToResource(_) => self.listen_again_later(id),
            Errand::ListTools(listing) => self.handle_tools_page(id, listing, reply.result),
        }
    }

    pub(super) fn handle_errand_failure(&mut self, id: LinkId, errand: Errand, failure: &Failure) {
        let fault = Fault::http(200, failure.description.clone());
        // These say nothing about the era, and the other handshake would only meet them again.
        let is_about_caller = matches!(failure.status, Some(401 | 403 | 407 | 429));
        match errand {
            Errand::Initialize if matches!(failure.status, Some(400..500)) && !is_about_caller => {
                self.handle_initialize_refusal(id, fault, true)
            }
            Errand::Probe if !is_about_caller => self.handle_probe_reply(id, None),
            Errand::Initialize | Errand::Probe => self.fail_greeting(id, &fault, true),
            Errand::ListenToLists | Errand::ListenToResource(_) => self.listen_again_later(id),
            Errand::ListTools(listing) => self.handle_tools_page(id, listing, None),
        }
    }

    /// Reads the tools' schemas, which say what `Mcp-Param-*` headers a call has.
    pub(super) fn list_tools(&mut self, id: LinkId) {
        let is_listing = |(_, errand): &(u64, Errand)| matches!(errand, Errand::ListTools(_));
        if let Some(link) = self.links.get(id).filter(|link| !link.errands.iter().any(is_listing)) {
            let unmatched = if link.owner == Owner::Trial { link.config.policy.tools.patterns() } else { Vec::new() };
            let listing = ToolListing { rules: HeaderRules::new(&self.budget), pages: 0, tools: 0, unmatched };
            self.run_errand(id, Some(Errand::ListTools(listing)), "tools/list", "");
        }
    }

    fn handle_tools_page(&mut self, id: LinkId, mut listing: ToolListing, result: Option<&str>) {
        let Some(link) = self.links.get_mut(id) else { return };
        let tools =
            result.and_then(|result| json::get(result, "tools")).filter(|tools| listing.rules.learn(tools).is_ok());
        let is_offered = |tool: &&str| link.config.policy.tools.permits(json::get_string(tool, "name").as_deref());
        listing.tools += json::elements(tools.unwrap_or_default()).filter(is_offered).count();
        listing.pages += 1;
        for name in json::elements(tools.unwrap_or_default()).filter_map(|tool| json::get_string(tool, "name")) {
            listing.unmatched.retain(|pattern| !pattern.matches(&name));
        }
        let cursor = result.and_then(|result| json::get(result, "nextCursor"));
        let is_usable = |cursor: &&str| cursor.starts_with('"') && (3..limits::ID_BYTES).contains(&cursor.len());
        if let Some(cursor) = cursor.filter(is_usable).filter(|_| listing.pages < limits::TOOL_PAGES) {
            return self.run_errand(
                id,
                Some(Errand::ListTools(listing)),
                "tools/list",
                &format!(r#""cursor":{cursor}"#),
            );
        }
        link.has_listed_tools = true;
        if link.owner == Owner::Trial {
            for pattern in listing.unmatched {
                log::warn!("Server {} has no tool that the filter's pattern {pattern} matches", link.config.name);
            }
            return self.pass_check(id, listing.tools);
        }
        if let Some(server) = self.servers.get_mut(link.server).filter(|_| tools.is_some()) {
            server.header_rules = Some((link.variables.clone(), listing.rules));
        }
        self.flush_waiting(id);
        // The calls that waited go on even without the schemas, and the next one asks again.
        if let Some(link) = self.links.get_mut(id) {
            link.has_listed_tools = false;
        }
    }
}
