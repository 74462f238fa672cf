//! The rules of a call's own server. Nothing is started for a call before it has passed them.

use super::parts::Pipeline;
use crate::hub::calls::Consent;
use crate::hub::events::{Schemas, Step};
use crate::hub::ports::CallId;
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::rules::Confirm;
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
            (Judgement::Passed(_), ..) => Step::Confirm,
        })
    }

    /// Every request that reaches a server passes here, a parked call's retry too.
    pub(super) fn inspect_request(&mut self, id: CallId, request: &Incoming) -> Result<Judgement, Fault> {
        let call = self.calls.get(id)?;
        let caller = call.caller();
        let server = self.pool.servers.config(call.server())?;
        if server.policy.tools.is_open() && caller.tools().is_none() && !self.cx.config.oversight.has_files() {
            return Ok(Judgement::Passed(Confirm::Never));
        }
        lookalikes::check_plain(request)?;
        if request.method != Method::CallTool {
            return Ok(Judgement::Passed(Confirm::Never));
        }
        let caller = caller.clone();
        let access = server.tool_access(caller.tools());
        let offered_name = call.offered_tool(request).map(CompactString::from);
        let own_name = access.check(offered_name.as_deref())?;
        let call = self.calls.get_mut(id)?;
        if offered_name.as_deref() != Some(own_name) {
            call.rename(own_name);
        }
        if self.cx.pins.as_ref().is_some_and(|pins| pins.lacks(&server.name, own_name)) {
            return Err(tools::unpinned(own_name));
        }
        self.cx.audit.as_ref().map_or(Ok(()), |trail| trail.check(self.cx.now))?;
        let rules = access.rules_for(own_name);
        let verdict = rules.judge(request.arguments);
        if let Some(entry) = &mut call.audit {
            entry.rule = verdict.as_ref().map_or_else(|refusal| refusal.rule.to_string(), |_| rules.to_string());
        }
        Ok(match verdict {
            Ok(fixed) => {
                call.fix_arguments(fixed);
                Judgement::Passed(rules.confirm())
            }
            Err(refusal) => Judgement::Refused(format!("The tool did not run. {}", refusal.reason)),
        })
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
