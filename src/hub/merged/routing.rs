//! Finds the server that a call is for, or else has the call answered for all of them.

use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged, unknown};
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::base::text::{Shared, Text, clip};
use crate::hub::events::Step;
use crate::hub::origins::Given;
use crate::hub::ports::{CallId, ServerId};
use crate::json;
use crate::limits::LABEL_BYTES;
use crate::mcp::handshake::{GATEWAY_INFO, Greeting};
use crate::mcp::incoming::{Incoming, Method};
use crate::mcp::listen::Filter;
use crate::mcp::lists::ListKind;
use crate::mcp::marks;
use crate::mcp::merged::{self, COMPLETE};
use crate::mcp::tasks;
use crate::mcp::version::Era;
use crate::rpc::fault::{Fault, INVALID_PARAMS};

impl Merged<'_> {
    pub fn consult(&mut self, id: CallId, text: &Text, request: &Incoming) -> Result<Step, Fault> {
        self.catalog.forget_call(id);
        let enquiry = Enquiry { id, text, request };
        let server = self.calls.get(id)?.server();
        if self.pool.servers.is_merged(server) { self.route(enquiry) } else { self.answer_for_one(enquiry, server) }
    }

    fn route(&mut self, enquiry: Enquiry) -> Result<Step, Fault> {
        let request = enquiry.request;
        let method = &*request.envelope.method;
        let is_about_prompt = || method == COMPLETE && marks::subject_in(request).is_none();
        match request.method {
            Method::CallTool if !self.is_compact_tool(enquiry)? => return self.route_by_name(enquiry, ListKind::Tools),
            Method::GetPrompt => return self.route_by_name(enquiry, ListKind::Prompts),
            Method::Other if is_about_prompt() => return self.route_by_name(enquiry, ListKind::Prompts),
            _ => {}
        }
        let servers = self.usable_servers(enquiry.id)?;
        let subject = marks::subject_in(request);
        if let Some(server) = self.calls.get(enquiry.id)?.marked_server().filter(|it| servers.contains(it)) {
            return self.redirect_for_resource(enquiry, server, subject);
        }
        match (request.method, ListKind::asked_by(method)) {
            (Method::CallTool, _) => self.answer_compact_tool(enquiry, &servers),
            (_, Some(ListKind::Tools)) if self.cx.config.catalog.is_compact => self.list_compact_tools(enquiry.id),
            (_, Some(kind)) => self.list_for_all(enquiry, &servers, kind),
            (Method::Initialize | Method::Discover, _) => self.greet_for_all(enquiry, &servers),
            (Method::Ping | Method::SetLevel, _) => self.answer_setting(enquiry.id),
            (Method::Listen, _) if request.era() == Era::Modern => {
                let uris = Filter::parse(request.param("notifications"))?.uris;
                Ok(self.servers_of(enquiry, &servers, &uris)?.map_or(Step::Rest, Step::ListenToAll))
            }
            (Method::ReadResource | Method::Subscribe | Method::Unsubscribe, _) => {
                self.route_by_uri(enquiry, &servers, subject)
            }
            (Method::Tasks, _) => self.route_task(enquiry, &servers),
            (Method::Other, _) if servers.len() == 1 => self.redirect(enquiry.id, servers[0], None),
            (Method::Other, _) if matches!(method, COMPLETE | "skills/get" | "resources/directory/read") => {
                self.route_by_uri(enquiry, &servers, subject)
            }
            (Method::Other, _) if method.starts_with("events/") => self.route_event(enquiry, &servers, subject),
            (Method::Other, _) => self.route_extension(enquiry, &servers),
            _ => Err(Fault::method_not_found(404, method)),
        }
    }

    /// Of the servers that the call's client may have been greeted for, the only one to which `claim` gives most.
    fn strongest_claim(
        &self,
        enquiry: Enquiry,
        servers: &[ServerId],
        claim: impl Fn(&Greeting) -> u8,
    ) -> Checked<Option<ServerId>> {
        let mut claims = Vec::new();
        for &server in servers {
            let variables = &self.variables_at(enquiry.id, server)?;
            let offers = self.catalog.visible(server, variables, self.lasting_link(enquiry, server)?);
            claims.push((offers.filter_map(|(_, offer)| offer.greeting()).map(&claim).max().unwrap_or(0), server));
        }
        claims.sort_unstable();
        Ok(match claims[..] {
            [.., (second, _), (first, _)] if second == first => None,
            [.., (1.., server)] => Some(server),
            _ => None,
        })
    }

    fn route_extension(&mut self, enquiry: Enquiry, servers: &[ServerId]) -> Result<Step, Fault> {
        let method = &enquiry.request.envelope.method;
        let server = self.strongest_claim(enquiry, servers, |greeting| merged::claim_to(method, greeting))?;
        self.redirect(enquiry.id, server.ok_or_else(|| Fault::method_not_found(404, method))?, None)
    }

    fn route_event(&mut self, enquiry: Enquiry, servers: &[ServerId], name: Option<&str>) -> Result<Step, Fault> {
        let Some(offers) = self.gather(enquiry, servers, ListKind::Events, ListPurpose::Routing)? else {
            return Ok(Step::Rest);
        };
        let name = name.and_then(json::string).unwrap_or_default();
        let events = self.merged_list(enquiry.id, &offers, ListKind::Events)?;
        let only = if let [part] = &events.parts[..] { Some(part.server) } else { None };
        let server = events.giver(&name)?.or(only).ok_or_else(|| unknown(ListKind::Events, &name))?;
        self.redirect(enquiry.id, server, None)
    }

    /// The list of tasks has a page or more for each server, each of which ends with the next one's cursor.
    fn route_task(&mut self, enquiry: Enquiry, servers: &[ServerId]) -> Result<Step, Fault> {
        let call = self.calls.get(enquiry.id)?;
        if enquiry.request.envelope.method == "tasks/list" {
            let first =
                self.pool.servers_with_tasks(call.caller(), call.session()).into_iter().find(|it| servers.contains(it));
            let none = || Shared::copy(r#""tasks":[]"#, &self.cx.budget, Pool::Reply);
            return match first {
                Some(server) => self.redirect(enquiry.id, server, None),
                None => self.answer_with(enquiry.id, none(), false, GATEWAY_INFO),
            };
        }
        let task = enquiry.request.param("taskId").and_then(json::string).unwrap_or_default();
        let known = self.cx.origins.server_of(call.caller(), Given::Task(&task)).filter(|it| servers.contains(it));
        // A task may outlive the gateway, at a server that stores it.
        let has_tasks = |greeting: &Greeting| u8::from(tasks::are_declared_in(greeting.capabilities()));
        let server =
            known.map_or_else(|| self.strongest_claim(enquiry, servers, has_tasks), |server| Ok(Some(server)))?;
        let unknown = || Fault::new(200, INVALID_PARAMS, format!("Unknown task: {}", clip(&task, LABEL_BYTES)));
        self.redirect(enquiry.id, server.ok_or_else(unknown)?, None)
    }
}
