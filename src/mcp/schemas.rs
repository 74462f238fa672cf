//! What the gateway keeps of a server's schemas, to check calls against.

use super::header_rules::HeaderRules;
use super::rules::ToolOutline;
use crate::base::budget::{Budget, Charge, Pool};
use crate::json;
use crate::rpc::fault::Fault;

pub struct KnownSchemas {
    pub headers: HeaderRules,
    /// In the order of their names, and only where there are tool rules.
    outlines: Vec<ToolOutline>,
    charge: Charge,
}

impl KnownSchemas {
    pub fn new(budget: &Budget) -> Self {
        Self { headers: HeaderRules::new(budget), outlines: Vec::new(), charge: budget.nothing(Pool::Record) }
    }

    /// Takes in the `tools` of one page of `tools/list`.
    pub fn learn(&mut self, tools: &str, has_tool_rules: bool) -> Result<(), Fault> {
        for outline in json::elements(tools).take_while(|_| has_tool_rules).filter_map(ToolOutline::of) {
            if !self.charge.try_add(outline.held_bytes()) {
                return Err(Fault::out_of_memory());
            }
            self.outlines.push(outline);
        }
        self.outlines.sort_by(|a, b| a.name.cmp(&b.name));
        self.headers.learn(tools)
    }

    pub fn outline(&self, tool: &str) -> Option<&ToolOutline> {
        self.outlines.get(self.outlines.binary_search_by(|it| it.name.as_str().cmp(tool)).ok()?)
    }
}
