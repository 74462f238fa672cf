//! Whether a server marks a tool as read-only, for `"confirm": "writes"`. The mark may depend on a caller's variables,
//! so it is read from the lists that this call's own client gets.

use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged};
use crate::base::text::Text;
use crate::hub::events::Step;
use crate::hub::ports::CallId;
use crate::json;
use crate::mcp::incoming::Incoming;
use crate::mcp::lists::ListKind;
use crate::mcp::merged_names::merged_name;
use crate::mcp::read_only::is_marked;
use crate::rpc::fault::Fault;

impl Merged<'_> {
    /// An old list is reason enough to ask, which starts nothing. Only a fresh one can spare the question.
    pub fn read_mark(&mut self, id: CallId, text: &Text, request: &Incoming) -> Result<Step, Fault> {
        self.catalog.forget_call(id);
        let enquiry = Enquiry { id, text, request };
        let mut is_read_only = true;
        for errand in [ListPurpose::Routing, ListPurpose::Exact] {
            let Some(is_marked) = self.is_marked(enquiry, errand)? else { return Ok(Step::Rest) };
            if !is_marked {
                is_read_only = false;
                break;
            }
        }
        self.calls.get_mut(id)?.note_read_only(is_read_only);
        Ok(Step::Inspect)
    }

    /// `None` if the call now waits for the list.
    fn is_marked(&mut self, enquiry: Enquiry, errand: ListPurpose) -> Result<Option<bool>, Fault> {
        let server = self.calls.get(enquiry.id)?.server();
        let Some(offers) = self.gather(enquiry, &[server], ListKind::Tools, errand)? else { return Ok(None) };
        let name = self.calls.get(enquiry.id)?.offered_tool(enquiry.request).unwrap_or_default();
        let merged = merged_name(&self.pool.servers.config(server)?.prefix, &name);
        let list = self.merged_list(enquiry.id, &offers, ListKind::Tools)?;
        let alike = list.parts.iter().flat_map(|part| part.items.named(&merged));
        let mut items = alike.filter(|item| json::string(item.own_name()).is_some_and(|own| own == name)).peekable();
        Ok(Some(items.peek().is_some() && items.all(|item| is_marked(item.text()))))
    }
}
