//! Which tools a client sees and may call.

use super::header_rules;
use super::lookalikes::has_lookalike;
use super::merged_names::Namespace;
pub use super::patterns::{Pattern, UnmatchedPatterns};
use super::pins::PinKeeper;
use super::rules::{MatchingRules, RuleOwner, ToolRule, schemas};
pub use super::tool_filter::ToolFilter;
use super::version::Era;
use crate::base::text::clip;
use crate::json::{self, Quoted};
use crate::limits::{LABEL_BYTES, TOOLS_A_PAGE};
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use crate::rpc::splice::Splice;
use std::rc::Rc;

/// All that decides which of one server's tools one caller has.
#[derive(Clone, Copy)]
pub struct ToolAccess<'a> {
    pub names: Namespace<'a>,
    pub of_server: &'a ToolFilter,
    pub of_caller: Option<&'a ToolFilter>,
    pub unmatched: &'a UnmatchedPatterns,
}

fn unavailable(message: String) -> Fault {
    Fault::new(200, INVALID_PARAMS, message)
}

/// It does not say how the tool has changed, since that is the server's text and a model would read it.
pub fn unpinned(tool: &str) -> Fault {
    let tool = clip(tool, LABEL_BYTES);
    unavailable(format!("Tool {tool} is not available: it is new or has changed, and --repin has not accepted it"))
}

pub fn not_compared() -> Fault {
    Fault::failed("Its tools could not be held against their pins (--pinFile)")
}

/// A tool is named by the server's own name for it, unless it is said to be the offered one.
impl<'a> ToolAccess<'a> {
    pub fn is_open(&self) -> bool {
        self.of_server.is_open() && self.of_caller.is_none()
    }

    /// A tool that a rule has renamed answers to both its names.
    pub fn matches(&self, pattern: &Pattern, name: &str) -> bool {
        let matches = |name| pattern.matches(self.names, name);
        matches(name) || self.of_server.rules.new_name_of(name).is_some_and(matches)
    }

    pub fn note_page(&self, result: &str) {
        self.unmatched.note_page(result, |pattern, name| self.matches(pattern, name));
    }

    pub fn permits(&self, name: Option<&str>) -> bool {
        if self.is_open() {
            return true;
        }
        // A server in C would read a name only up to its first NUL, and another may trim it.
        let is_plain = |name: &&str| !name.contains(char::is_control) && name.trim().len() == name.len();
        let name = name.filter(|name| name.len() <= 8 * LABEL_BYTES).filter(is_plain);
        let mut filters = [self.of_server].into_iter().chain(self.of_caller);
        name.is_some_and(|name| filters.all(|filter| filter.permits(|pattern| self.matches(pattern, name))))
    }

    /// `None` if the tool is hidden.
    pub fn offered_name(&self, name: &'a str) -> Option<&'a str> {
        self.of_server.rules.offered_name_of(name).filter(|_| self.permits(Some(name)))
    }

    /// Returns the server's own name for the tool that is offered under this one.
    pub fn check(&self, offered_name: Option<&'a str>) -> Result<&'a str, Fault> {
        let shown = clip(offered_name.unwrap_or_default(), LABEL_BYTES);
        let own_name = offered_name.and_then(|name| self.of_server.rules.own_name_of(name));
        let own_name = own_name.ok_or_else(|| unavailable(format!("Unknown tool: {shown}")))?;
        if self.permits(Some(own_name)) {
            return Ok(own_name);
        }
        let flags = if self.of_caller.is_some() { "--callers" } else { "--allowTools, --denyTools" };
        Err(unavailable(format!("Tool {shown} is not available ({flags})")))
    }

    pub fn rules_for(&self, name: &str) -> MatchingRules<'a> {
        // Two tools may have swapped names, so an entry's own rules go by the old one alone.
        let is_meant = |rule: &&Rc<ToolRule>| match rule.owner {
            RuleOwner::Entry(_) => rule.pattern.matches(self.names, name),
            RuleOwner::Group | RuleOwner::File | RuleOwner::Caller(_) => self.matches(&rule.pattern, name),
        };
        let filters = [self.of_server].into_iter().chain(self.of_caller);
        MatchingRules(filters.flat_map(|filter| filter.rules.iter()).filter(is_meant).collect())
    }
}

/// Ends a result's `content`, which is an array, with one more text block.
pub fn append_text(splice: &mut Splice, content: &str, text: &str) {
    let comma = if json::elements(content).next().is_some() { "," } else { "" };
    splice
        .replace(&content[content.len() - 1..], &format!(r#"{comma}{{"type":"text","text":{}}}]"#, json::Quoted(text)));
}

/// What has to change in a list of tools on its way to one client.
pub struct ListView<'a> {
    pub filter: ToolAccess<'a>,
    pub hides_tasks: bool,
    /// Legacy clients accept only object schemas for a tool's output.
    pub needs_object_output: bool,
    /// An HTTP client must leave out tools whose `x-mcp-header` marks are invalid.
    pub checks_header_marks: bool,
    /// It goes before each name, and needs no escaping.
    pub prefix: &'a str,
    pub pins: Option<&'a PinKeeper>,
}

impl<'a> ListView<'a> {
    pub fn new(filter: ToolAccess<'a>, client: Era, server: Era, hides_tasks: bool, is_remote: bool) -> Self {
        Self {
            filter,
            hides_tasks: hides_tasks || client != server,
            needs_object_output: (client, server) == (Era::Legacy, Era::Modern),
            checks_header_marks: server == Era::Modern && is_remote,
            prefix: "",
            pins: None,
        }
    }

    pub fn edit(&self, splice: &mut Splice, result: &str) -> Result<(), Fault> {
        self.filter.note_page(result);
        if self.pins.is_some_and(|pins| pins.of(self.filter.names.server).is_none()) {
            return Err(not_compared());
        }
        let is_open = self.filter.is_open() && self.pins.is_none();
        let may_change = self.needs_object_output
            || self.checks_header_marks
            || !self.prefix.is_empty()
            || (self.hides_tasks && result.contains("taskSupport"));
        if !may_change && is_open {
            return Ok(());
        }
        let is_ambiguous = !is_open && has_lookalike(result, &["tools"]);
        let tools = match json::pick(result, &["tools"]) {
            Ok([None | Some("null")]) if !is_ambiguous => return Ok(()),
            Ok([Some(tools)]) if tools.starts_with('[') && !is_ambiguous => tools,
            Ok(_) | Err(_) => return Err(Fault::failed("The server's list of tools is not one array")),
        };
        if json::elements(tools).nth(TOOLS_A_PAGE).is_some() {
            return Err(Fault::failed(format!("The server lists more than {TOOLS_A_PAGE} tools on one page")));
        }
        let kept: Vec<bool> =
            json::elements(tools).map(|tool| json::is_object(tool) && self.edit_tool(splice, tool)).collect();
        splice.retain_elements(tools, kept);
        Ok(())
    }

    /// Returns whether the tool stays.
    fn edit_tool(&self, splice: &mut Splice, tool: &str) -> bool {
        // With two names, a client might read the one that the filter did not.
        let name = json::pick(tool, &["name"]).ok().and_then(|[name]| json::string(name?));
        let needs_task = json::at_path(tool, &["execution", "taskSupport"])
            .and_then(json::string)
            .is_some_and(|it| it == "required");
        let offered_name = name.as_deref().and_then(|name| self.filter.offered_name(name));
        let is_hidden = offered_name.is_none() && !(self.filter.is_open() && self.pins.is_none());
        let is_unpinned = || self.pins.is_some_and(|pins| !pins.accepts(self.filter.names.server, tool));
        if is_hidden || is_unpinned() || (self.hides_tasks && needs_task) {
            return false;
        }
        if let Some(reason) = self.checks_header_marks.then(|| header_rules::rules_of(tool).err()).flatten() {
            log::warn!("Leaving out the tool {}: {reason}", name.unwrap_or_default());
            return false;
        }
        if let Some((old, new)) = json::get(tool, "name").zip(offered_name)
            && (!self.prefix.is_empty() || offered_name != name.as_deref())
        {
            splice.replace(old, &Quoted(&format!("{}{new}", self.prefix)).to_string());
        }
        let rules = self.filter.rules_for(name.as_deref().unwrap_or_default());
        let fixed_names = rules.fixed_names();
        if let Some(schema) = (!fixed_names.is_empty()).then(|| schemas::input_schema(tool)).flatten() {
            splice.replace(schema, &schemas::without_arguments(schema, &fixed_names));
        }
        let description = rules.description();
        let mut tail = splice.retain(tool, |member| {
            let is_object_schema = || json::get_string(member.value, "type").is_some_and(|kind| kind == "object");
            let is_hidden =
                (self.hides_tasks && member.is("execution")) || (description.is_some() && member.is("description"));
            !(is_hidden || (self.needs_object_output && member.is("outputSchema") && !is_object_schema()))
        });
        if let Some(description) = description {
            splice.append(&mut tail, format_args!(r#""description":{}"#, Quoted(description)));
        }
        true
    }
}
