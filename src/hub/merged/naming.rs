//! The way from the name of a tool or a prompt to its server.

use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged, unknown};
use crate::base::bug::Checked;
use crate::base::text::clip;
use crate::hub::events::Step;
use crate::hub::origins::Given;
use crate::hub::ports::ServerId;
use crate::json::{self, Quoted};
use crate::limits::LABEL_BYTES;
use crate::mcp::lists::ListKind;
use crate::mcp::merged;
use crate::mcp::merged_names::{default_prefix, merged_name};
use crate::mcp::rules::Confirm;
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use compact_str::{CompactString, format_compact};
use smallvec::SmallVec;

struct Target {
    server: ServerId,
    /// As JSON.
    own_name: CompactString,
    /// It is a tool that opens an app's page.
    opens_app: bool,
}

impl Merged<'_> {
    pub(super) fn route_by_name(&mut self, enquiry: Enquiry, kind: ListKind) -> Result<Step, Fault> {
        let name = merged::name_in(enquiry.request).and_then(json::string).unwrap_or_default();
        let call = self.calls.get(enquiry.id)?;
        let all = &self.pool.servers;
        let is_offered = |name: &str| all.offers(call.endpoint(), call.caller(), name);
        let fitting = all.fitting(&name).filter(|&id| all.find(id).is_some_and(|it| is_offered(&it.config().name)));
        let servers: SmallVec<[ServerId; 2]> = fitting.collect();
        let mut target =
            if let [server] = servers[..] { self.known_target(enquiry, server, kind, &name)? } else { None };
        if let ([server], None, ListKind::Tools) = (&servers[..], &target, kind) {
            target = self.target_of_rule(enquiry, *server, &name)?;
        }
        if target.is_none() {
            let Some(offers) = self.gather(enquiry, &servers, kind, ListPurpose::Routing)? else {
                return Ok(Step::Rest);
            };
            let found = self.merged_list(enquiry.id, &offers, kind)?.find(&name)?;
            target = found.map(|it| Target {
                server: it.server,
                own_name: it.item.own_name().into(),
                opens_app: it.item.has_links(),
            });
        }
        if target.is_none() && kind == ListKind::Tools {
            target = self.target_of_app(enquiry, &name)?;
        }
        let target = match target {
            Some(target) => target,
            None => self.by_prefix(&servers, &name)?.ok_or_else(|| self.unknown_name(enquiry, kind, &name))?,
        };
        if target.opens_app {
            self.cx.origins.note(&self.cx.budget, self.calls.get(enquiry.id)?.caller(), Given::App, target.server);
        }
        self.redirect(enquiry.id, target.server, Some(target.own_name))
    }

    /// A name that spells out a server which is off says so.
    fn unknown_name(&self, enquiry: Enquiry, kind: ListKind, name: &str) -> Fault {
        let fault = unknown(kind, name);
        let Ok(call) = self.calls.get(enquiry.id) else { return fault };
        let mut off = self.cx.config.entries_off().filter(|entry| name.starts_with(&default_prefix(&entry.name)));
        match off.find(|entry| self.pool.servers.offers(call.endpoint(), call.caller(), &entry.name)) {
            Some(entry) => fault.with_message(format!("{}. {}", fault.message, call.caller().why_off(entry))),
            None => fault,
        }
    }

    /// For a name that only one server could have, if all the lists that this caller could have been shown agree on it.
    fn known_target(&self, enquiry: Enquiry, server: ServerId, kind: ListKind, name: &str) -> Checked<Option<Target>> {
        let variables = &self.variables_at(enquiry.id, server)?;
        let offers = self.catalog.visible(server, variables, self.lasting_link(enquiry, server)?);
        let mut items = offers.filter_map(|(_, offer)| offer.items(kind)).flat_map(|items| items.named(name));
        let item = items.next().filter(|first| items.all(|other| other.own_name() == first.own_name()));
        Ok(item.map(|item| Target { server, own_name: item.own_name().into(), opens_app: item.has_links() }))
    }

    /// A tool that a rule names and has confirmed is found without the server's list, which only a child could give.
    fn target_of_rule(&self, enquiry: Enquiry, server: ServerId, name: &str) -> Checked<Option<Target>> {
        let config = self.pool.servers.config(server)?;
        let access = config.tool_access(self.calls.get(enquiry.id)?.caller().tools());
        let is_confirmed = |offered_name: &&str| {
            let rules = access.check(Some(offered_name)).map(|own_name| access.rules_for(own_name));
            rules.is_ok_and(|rules| {
                rules.confirm() == Confirm::Always && rules.0.iter().any(|it| it.pattern.is_one_name())
            })
        };
        let offered_name = name.strip_prefix(&config.prefix).filter(is_confirmed);
        Ok(offered_name.map(|name| Target { server, own_name: format_compact!("{}", Quoted(name)), opens_app: false }))
    }

    /// An app's page knows its server's tools by their own names. Of several apps, the one that was last opened is meant.
    fn target_of_app(&self, enquiry: Enquiry, name: &str) -> Result<Option<Target>, Fault> {
        let offers = self.known_offers(enquiry, &self.usable_servers(enquiry.id)?, ListKind::Tools)?;
        let tools = self.merged_list(enquiry.id, &offers, ListKind::Tools)?;
        let apps = tools.parts.iter().filter(|part| part.items.links().next().is_some());
        let target = |server, own_name: &str| Target { server, own_name: own_name.into(), opens_app: false };
        let mut targets: Vec<Target> = apps
            .filter_map(|part| {
                let merged = merged_name(&part.config.prefix, name);
                let mut own_names = part.items.named(&merged).map(|item| item.own_name());
                Some(target(part.server, own_names.find(|own| json::string(own).is_some_and(|own| own == name))?))
            })
            .collect();
        let caller = self.calls.get(enquiry.id)?.caller();
        let last = self.cx.origins.server_of(caller, Given::App);
        // A call that its own server's filter refuses must not go to another app's tool of that name.
        let hides_it = |server| {
            self.pool.servers.config(server).is_ok_and(|it| it.tool_access(caller.tools()).check(Some(name)).is_err())
        };
        if last.filter(|&server| self.pool.servers.find(server).is_some()).is_some_and(hides_it) {
            return Ok(None);
        }
        if targets.len() > 1 {
            targets.retain(|target| Some(target.server) == last);
            if targets.is_empty() {
                let message = format!("The tool {} is in doubt between several apps", clip(name, LABEL_BYTES));
                return Err(Fault::new(200, INVALID_PARAMS, message));
            }
        }
        Ok(targets.pop())
    }

    /// A name that no list has goes to the server whose prefix it spells out, which knows best what is wrong with it.
    fn by_prefix(&self, servers: &[ServerId], name: &str) -> Checked<Option<Target>> {
        let mut rests = Vec::new();
        for &server in servers {
            rests.extend(name.strip_prefix(&self.pool.servers.config(server)?.prefix).map(|rest| (server, rest)));
        }
        rests.sort_by_key(|(_, rest)| rest.len());
        Ok(match rests[..] {
            [(_, rest), (_, other), ..] if rest == other => None,
            [(server, rest), ..] if rest.len() <= 8 * LABEL_BYTES => {
                Some(Target { server, own_name: format_compact!("{}", Quoted(rest)), opens_app: false })
            }
            _ => None,
        })
    }
}
