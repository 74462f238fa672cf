//! Reading a server's tools for the gateway's own sake: their schemas say which `Mcp-Param-*` headers a call has,
//! and `--check` counts them.

use super::Knowledge;
use super::conversation::Progress;
use super::link::{Link, OwnRequest};
use crate::hub::context::Context;
use crate::limits;
use crate::mcp::header_rules::HeaderRules;
use crate::mcp::tools::Pattern;
use crate::mcp::version::Era;
use crate::rpc::json;
use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Default)]
pub struct ToolSurvey {
    /// How many tools the filter lets through.
    pub offered: usize,
    /// The patterns of the filter that match no tool.
    pub unmatched: Vec<Pattern>,
    /// The list went past a limit, so the headers of some tools are not known.
    pub is_cut_short: bool,
}

pub(super) struct ToolListing {
    rules: HeaderRules,
    survey: ToolSurvey,
    pages: u32,
    first_page: Option<u64>,
}

impl Link {
    /// Does nothing while a listing is under way.
    pub fn list_tools(&mut self, cx: &mut Context, patterns: Vec<Pattern>) {
        if !self.own_requests().iter().any(|(_, request)| matches!(request, OwnRequest::ListTools(_))) {
            let survey = ToolSurvey { unmatched: patterns, ..ToolSurvey::default() };
            let listing = ToolListing { rules: HeaderRules::new(&cx.budget), survey, pages: 0, first_page: None };
            self.request(cx, Some(OwnRequest::ListTools(Box::new(listing))), "tools/list", "");
        }
    }

    /// `result` is `None` if the request failed.
    pub(super) fn take_tools_page(
        &mut self,
        cx: &mut Context,
        knowledge: &mut Knowledge,
        mut listing: Box<ToolListing>,
        result: Option<&str>,
    ) -> Progress {
        let Some((result, tools)) = result.and_then(|result| Some((result, json::get(result, "tools")?))) else {
            return Progress::ToolsListed(listing.survey);
        };
        let mut hasher = DefaultHasher::new();
        tools.hash(&mut hasher);
        // A server that means the end by an empty cursor starts over when it gets one back.
        let is_repeat = listing.first_page == Some(hasher.finish()) && json::elements(tools).next().is_some();
        listing.first_page.get_or_insert(hasher.finish());
        if !is_repeat {
            self.read_tools(&mut listing, tools);
            // Only the modern era says that an empty cursor is one.
            let is_cursor = |it: &&str| it.starts_with('"') && (*it != r#""""# || self.era() == Era::Modern);
            if let Some(cursor) = json::get(result, "nextCursor").filter(is_cursor) {
                listing.survey.is_cut_short |= listing.pages == limits::TOOL_PAGES || cursor.len() > limits::ID_BYTES;
                if !listing.survey.is_cut_short {
                    let params = format!(r#""cursor":{cursor}"#);
                    self.request(cx, Some(OwnRequest::ListTools(listing)), "tools/list", &params);
                    return Progress::Nothing;
                }
            }
        }
        if !listing.survey.is_cut_short {
            knowledge.header_rules = Some((self.variables().clone(), listing.rules));
        }
        Progress::ToolsListed(listing.survey)
    }

    fn read_tools(&self, listing: &mut ToolListing, tools: &str) {
        listing.pages += 1;
        listing.survey.is_cut_short |= listing.rules.learn(tools).is_err();
        for tool in json::elements(tools) {
            let name = json::get_string(tool, "name");
            listing.survey.offered += usize::from(self.config().tool_access(None).permits(name.as_deref()));
            listing
                .survey
                .unmatched
                .retain(|pattern| !name.as_ref().is_some_and(|name| pattern.matches(&self.config().prefix, name)));
        }
    }
}
