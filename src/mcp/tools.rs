//! Which tools a client sees and may call.

use super::header_rules;
use super::incoming::Incoming;
use crate::base::text::clip;
use crate::limits::{LABEL_BYTES, TOOLS_A_PAGE};
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use crate::rpc::json;
use crate::rpc::splice::Splice;
use wildmatch::WildMatch;

#[derive(Clone, Default, PartialEq)]
pub struct ToolFilter {
    /// A name must match every one of these lists.
    allowed: Vec<Vec<WildMatch>>,
    denied: Vec<WildMatch>,
}

impl ToolFilter {
    pub fn allow_only(&mut self, patterns: &[String]) {
        self.allowed.push(patterns.iter().map(|pattern| WildMatch::new(pattern.trim())).collect());
    }

    pub fn deny(&mut self, patterns: &[String]) {
        self.denied.extend(patterns.iter().map(|pattern| WildMatch::new(pattern.trim())));
    }

    pub fn patterns(&self) -> Vec<WildMatch> {
        self.allowed.iter().flatten().chain(&self.denied).cloned().collect()
    }

    pub fn is_open(&self) -> bool {
        self.allowed.is_empty() && self.denied.is_empty()
    }

    pub fn permits(&self, name: Option<&str>) -> bool {
        // A server in C would read a name only up to its first NUL.
        let name = name.filter(|name| name.len() <= 8 * LABEL_BYTES && !name.contains(char::is_control));
        let matches = |patterns: &[WildMatch], name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        self.is_open()
            || name
                .is_some_and(|name| self.allowed.iter().all(|list| matches(list, name)) && !matches(&self.denied, name))
    }

    /// Applies to every message, since a server may also run a `tools/call` that has no id.
    pub fn check(&self, message: &Incoming) -> Result<(), Fault> {
        if self.is_open() {
            return Ok(());
        }
        let (envelope, name) = (&message.envelope, message.name.and_then(json::string));
        let is_call = envelope.method.trim().eq_ignore_ascii_case("tools/call");
        let is_disguised_list =
            envelope.method != "tools/list" && envelope.method.trim().eq_ignore_ascii_case("tools/list");
        if envelope.method.contains(char::is_control)
            || is_disguised_list
            || has_lookalike(envelope.text, &["method", "params"])
            || (is_call && has_lookalike(envelope.params.unwrap_or_default(), &["name"]))
        {
            return Err(Fault::invalid_request("a key or method could be mistaken for another"));
        }
        if is_call && !self.permits(name.as_deref()) {
            let name = clip(name.as_deref().unwrap_or_default(), LABEL_BYTES);
            return Err(Fault::new(
                200,
                INVALID_PARAMS,
                format!("Tool {name} is not available (--allowTools, --denyTools)"),
            ));
        }
        Ok(())
    }
}

/// Go's decoder matches keys whatever their case, so it could read a member that the filter did not.
fn has_lookalike(object: &str, names: &[&str]) -> bool {
    json::members(object).filter(|member| member.key.len() <= LABEL_BYTES).any(|member| {
        json::string(member.key).is_none_or(|key| {
            let folded = key.split('\0').next().unwrap_or_default().to_uppercase();
            names.iter().any(|&name| key != name && folded.eq_ignore_ascii_case(name))
        })
    })
}

/// What has to change in a list of tools on its way to one client.
pub struct ListView<'a> {
    pub filter: &'a ToolFilter,
    pub hides_tasks: bool,
    /// Legacy clients accept only object schemas for a tool's output.
    pub needs_object_output: bool,
    /// An HTTP client must leave out tools whose `x-mcp-header` marks are invalid.
    pub checks_header_marks: bool,
}

impl ListView<'_> {
    pub fn edit(&self, splice: &mut Splice, result: &str) -> Result<(), Fault> {
        let may_change = self.needs_object_output
            || self.checks_header_marks
            || (self.hides_tasks && result.contains("taskSupport"));
        if !may_change && self.filter.is_open() {
            return Ok(());
        }
        let is_ambiguous = !self.filter.is_open() && has_lookalike(result, &["tools"]);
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
        if !self.filter.permits(name.as_deref()) || (self.hides_tasks && needs_task) {
            return false;
        }
        if let Some(reason) = self.checks_header_marks.then(|| header_rules::rules_of(tool).err()).flatten() {
            log::warn!("Leaving out the tool {}: {reason}", name.unwrap_or_default());
            return false;
        }
        splice.retain(tool, |member| {
            let is_object_schema = || json::get_string(member.value, "type").is_some_and(|kind| kind == "object");
            let is_hidden = self.hides_tasks && member.is("execution");
            !(is_hidden || (self.needs_object_output && member.is("outputSchema") && !is_object_schema()))
        });
        true
    }
}
