//! Begins a tool call's entry in the audit trail, and ends it as a line.

use super::caller::Caller;
use super::context::Context;
use super::ports::Action;
use crate::base::budget::Pool;
use crate::mcp::incoming::{Incoming, Method};
use crate::observe::audit_entry::{AuditEnding, AuditEntry, CallSecrets};
use crate::rpc::fault::Fault;

/// `None` without `--auditFile`, and for any other request.
pub fn begin(cx: &Context, caller: &Caller, request: &Incoming) -> Option<Box<AuditEntry>> {
    let trail = cx.audit.as_ref().filter(|_| request.method == Method::CallTool)?;
    let entries = caller.variables.iter().flat_map(|own| &own.entries);
    let values = entries.filter_map(|entry| entry.to_str().ok()?.split_once('=')?.1.rsplit(' ').next());
    let secrets = CallSecrets(&cx.config.secrets, values.filter(|value| !value.starts_with('/')).collect());
    // Calls may be open for minutes, and must leave room for the largest message and for those that end them.
    let most = if cx.budget.is_overdrawn(Pool::Request) { 0 } else { cx.budget.slack(Pool::Request) / 2 };
    let entry = AuditEntry::new(request, &secrets, &cx.budget, most.saturating_sub(trail.open_bytes.get()));
    trail.open_bytes.set(trail.open_bytes.get() + entry.charged_bytes(Pool::Request));
    Some(Box::new(entry))
}

/// A call runs only if its line is sure to be written.
pub fn promise(cx: &Context, entry: &mut AuditEntry) -> Result<(), Fault> {
    cx.audit.as_ref().map_or(Ok(()), |trail| trail.check(cx.now))?;
    if !entry.is_whole() {
        return Err(Fault::busy(
            "The call's arguments are too large for --auditFile, or --maxMemory has no room for them",
        ));
    }
    entry.is_promised = true;
    Ok(())
}

pub fn end(cx: &mut Context, entry: AuditEntry, ending: &AuditEnding) {
    let Some(trail) = &mut cx.audit else { return };
    *trail.open_bytes.get_mut() -= entry.charged_bytes(Pool::Request);
    let is_promised = entry.is_promised;
    let (line, charge) = entry.into_line(trail.epoch + cx.now, ending, &cx.config.secrets);
    trail.push(line, charge, is_promised);
    cx.act(Action::WriteAudit);
}
