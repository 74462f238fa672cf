//! The rules of a call's own server. Nothing is started for a call before it has passed them.

use super::parts::Pipeline;
use crate::hub::calls::{Call, Consent};
use crate::hub::context::Context;
use crate::hub::events::{Schemas, Step};
use crate::hub::ports::{CallId, LinkId};
use crate::mcp::for_modern_client::unknown_state;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::pins::PinKeeper;
use crate::mcp::rules::{Confirm, RuleRefusal};
use crate::mcp::version::Era;
use crate::mcp::{lookalikes, tools};
use crate::rpc::fault::Fault;
use compact_str::CompactString;

/// What the rules say of a request.
pub(super) enum Judgement {
    Passed(Confirm),
    /// With a sentence for the model.
    Refused(String),
}

/// Notes the rule for the audit file, and returns what the model is told. A rule may hold a secret.
fn explain(cx: &Context, call: &mut Call, refusal: &RuleRefusal) -> String {
    if let Some(entry) = &mut call.audit {
        entry.rule = refusal.rule.to_string();
    }
    format!("The tool did not run. {}", cx.config.secrets.mask(&refusal.reason))
}

impl Pipeline<'_> {
    pub fn inspect(&mut self, id: CallId, request: &Incoming) -> Result<Step, Fault> {
        let judgement = self.inspect_request(id, request)?;
        self.check_mode(id, request)?;
        let call = self.calls.get_mut(id)?;
        Ok(match (judgement, call.consent(), call.is_read_only()) {
            (Judgement::Refused(reason), ..) => {
                call.refuse_as_tool(self.cx, &reason);
                Step::Rest
            }
            (Judgement::Passed(Confirm::Never), ..)
            | (Judgement::Passed(_), Consent::Given, _)
            | (Judgement::Passed(Confirm::Writes), _, Some(true)) => Step::Dispatch(Schemas::Unasked),
            (Judgement::Passed(Confirm::Writes), _, None) => Step::ReadMark,
            // A confirmed call is parked in every round, so this retry has outlived its call. No yes could bring it back.
            (Judgement::Passed(_), ..) if request.retry_state().is_some() => return Err(unknown_state()),
            (Judgement::Passed(_), ..) => Step::Confirm,
        })
    }

    /// Every request that reaches a server passes here. A call comes again after each wait, and with each retry.
    pub(super) fn inspect_request(&mut self, id: CallId, request: &Incoming) -> Result<Judgement, Fault> {
        let call = self.calls.get(id)?;
        let server = self.pool.servers.config(call.server())?;
        if !server.tool_access(call.caller().tools()).is_open() || self.cx.config.oversight.has_files() {
            lookalikes::check_plain(request)?;
            if request.method == Method::CallTool {
                return self.judge_tool_call(id, request);
            }
        }
        Ok(Judgement::Passed(Confirm::Never))
    }

    fn judge_tool_call(&mut self, id: CallId, request: &Incoming) -> Result<Judgement, Fault> {
        let call = self.calls.get_mut(id)?;
        let server = self.pool.servers.config(call.server())?;
        let caller = call.caller().clone();
        let access = server.tool_access(caller.tools());
        let offered_name = call.offered_tool(request).map(CompactString::from);
        let own_name = access.check(offered_name.as_deref())?;
        if offered_name.as_deref() != Some(own_name) {
            call.rename(own_name);
        }
        let rules = access.rules_for(own_name);
        // The child decides whether a change still holds, but no user is asked about a tool that is hidden.
        let is_hidden = |pins: &PinKeeper| {
            pins.lacks(&server.name, own_name)
                || (rules.confirm() == Confirm::Always && pins.has_seen_change(&server.name, own_name))
        };
        if self.cx.pins.as_deref().is_some_and(is_hidden) {
            return Err(tools::unpinned(own_name));
        }
        self.cx.audit.as_ref().map_or(Ok(()), |trail| trail.check(self.cx.now))?;
        match rules.judge(request.arguments) {
            Ok(fixed) => call.fix_arguments(fixed),
            Err(refusal) => return Ok(Judgement::Refused(explain(self.cx, call, &refusal))),
        }
        call.is_bounded = rules.bounded().next().is_some();
        if let Some(entry) = &mut call.audit {
            entry.rule = rules.to_string();
        }
        Ok(Judgement::Passed(rules.confirm()))
    }

    /// What only the running server can tell: whether the tool is as pinned, and has the arguments that were judged.
    pub(super) fn passes_link(&mut self, id: CallId, link: LinkId, request: &Incoming) -> Result<bool, Fault> {
        let call = self.calls.get_mut(id)?;
        if self.cx.pins.is_none() && !call.is_bounded {
            return Ok(true);
        }
        let link = self.pool.links.get(link)?;
        let tool = CompactString::from(call.own_tool(request).unwrap_or_default());
        link.check_pin(self.cx, &tool)?;
        if !call.is_bounded {
            return Ok(true);
        }
        let schemas = self
            .pool
            .links
            .schemas(link)
            .ok_or_else(|| Fault::failed("It gave no list of tools to hold toolRules against"))?;
        let caller = call.caller().clone();
        let rules = link.config().tool_access(caller.tools()).rules_for(&tool);
        let Some(Err(refusal)) = schemas.outline(&tool).map(|outline| rules.check_outline(outline)) else {
            return Ok(true);
        };
        let reason = explain(self.cx, call, &refusal);
        call.refuse_as_tool(self.cx, &reason);
        Ok(false)
    }

    /// Refuses what the server's mode could not serve rightly.
    fn check_mode(&self, id: CallId, request: &Incoming) -> Result<(), Fault> {
        let call = self.calls.get(id)?;
        let server = self.pool.servers.config(call.server())?;
        if server.policy.mode.is_per_session() && call.era() == Era::Legacy && call.session().is_none() {
            let message = format!("Bad Request: server {} needs a session; send initialize first", server.name);
            return Err(Fault::http(400, message));
        }
        let is_homeless_task = request.method == Method::Tasks
            && self.pool.role_for(self.cx, &call.need(call.server(), request))?.hides_tasks();
        let must_fall_back = call.would_miss_its_session(server) && self.pool.links.is_known_as_legacy(call.server());
        if is_homeless_task || must_fall_back {
            return Err(Fault::method_not_found(404, &request.envelope.method));
        }
        Ok(())
    }
}
