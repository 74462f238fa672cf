//! `--compact`: the merged endpoint's three tools that stand for all the others.

use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged};
use crate::base::budget::Pool;
use crate::base::text::Shared;
use crate::hub::events::Step;
use crate::hub::ports::{CallId, ServerId};
use crate::json::Quoted;
use crate::mcp::compact::{self, CompactQuery};
use crate::mcp::handshake::GATEWAY_INFO;
use crate::mcp::links::is_only_for_app;
use crate::mcp::lists::ListKind;
use crate::rpc::fault::Fault;

impl Merged<'_> {
    pub(super) fn list_compact_tools(&mut self, id: CallId) -> Result<Step, Fault> {
        let call = self.calls.get(id)?;
        let usable = self.pool.servers.usable_at(call.endpoint(), call.caller());
        let mut names: Vec<&str> = usable.map(|(_, config)| config.name.as_str()).collect();
        names.sort_unstable();
        let members = Shared::own(format!(r#""tools":{}"#, compact::tools(&names)), &self.cx.budget, Pool::Reply);
        self.answer_with(id, members, true, GATEWAY_INFO)
    }

    pub(super) fn answer_compact_tool(&mut self, enquiry: Enquiry, servers: &[ServerId]) -> Result<Step, Fault> {
        let question = CompactQuery::of(enquiry.request)?;
        let Some(offers) = self.gather(enquiry, servers, ListKind::Tools, ListPurpose::Listing)? else {
            return Ok(Step::Rest);
        };
        let list = self.merged_list(enquiry.id, &offers, ListKind::Tools)?;
        let bytes = match &question {
            CompactQuery::Search { .. } => list.bytes()[1],
            // Quoting may double it.
            CompactQuery::Describe { name } => list.find(name)?.map_or(0, |found| 3 * found.item.text().len()),
        };
        if !self.find_room(enquiry, bytes)? {
            return Ok(Step::Rest);
        }
        let list = self.merged_list(enquiry.id, &offers, ListKind::Tools)?;
        let answer = match &question {
            CompactQuery::Search { query, limit } => {
                let (tools, _) = list.offered();
                let tools = tools.iter().map(|(found, name)| (&**name, found.item.text()));
                Some(compact::search(query, *limit, tools.filter(|(_, tool)| !is_only_for_app(tool))))
            }
            CompactQuery::Describe { name } => list
                .find(name)?
                .filter(|found| !is_only_for_app(found.item.text()))
                .map(|found| list.definition(&found, name)),
        };
        let text = Quoted(answer.as_deref().unwrap_or(compact::NO_SUCH_TOOL));
        let members = format!(r#""content":[{{"type":"text","text":{text}}}],"isError":{}"#, answer.is_none());
        self.answer_with(enquiry.id, Shared::own(members, &self.cx.budget, Pool::Reply), false, GATEWAY_INFO)
    }
}
