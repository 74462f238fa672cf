//! The way from a URI to the server that gave it.

use super::catalog::likely_server;
use super::gathering::ListPurpose;
use super::parts::{Enquiry, Merged, unknown};
use crate::hub::events::Step;
use crate::hub::origins::Given;
use crate::hub::ports::ServerId;
use crate::json::{self, Quoted};
use crate::mcp::code::LEGACY_RESOURCE_NOT_FOUND;
use crate::mcp::incoming::checked_uri;
use crate::mcp::lists::ListKind;
use crate::mcp::marks;
use crate::mcp::version::Era;
use crate::rpc::fault::{Fault, INVALID_PARAMS};

impl Merged<'_> {
    /// What is known without asking any server: the URI's mark, the result that gave it, or the tool whose page it is.
    fn known_server(&self, enquiry: Enquiry, servers: &[ServerId], quoted: &str) -> Result<Option<ServerId>, Fault> {
        let uri = checked_uri(json::string(quoted))?;
        let caller = self.calls.get(enquiry.id)?.caller();
        let endpoint = self.calls.get(enquiry.id)?.endpoint();
        let marked = marks::split(quoted).and_then(|(_, tag)| self.pool.servers.tagged(endpoint, caller, tag));
        let given = || self.cx.origins.server_of(caller, Given::Link(&uri)).filter(|it| servers.contains(it));
        if let Some(server) = marked.or_else(given).or(servers.first().copied().filter(|_| servers.len() == 1)) {
            return Ok(Some(server));
        }
        let offers = self.known_offers(enquiry, servers, ListKind::Tools)?;
        self.merged_list(enquiry.id, &offers, ListKind::Tools)?.giver(&uri)
    }

    /// The server of each of `uris`, which are JSON. `None` if the call now waits for the lists that tell.
    pub(super) fn servers_of(
        &mut self,
        enquiry: Enquiry,
        servers: &[ServerId],
        uris: &[&str],
    ) -> Result<Option<Vec<Option<ServerId>>>, Fault> {
        let mut found: Vec<_> =
            uris.iter().map(|uri| self.known_server(enquiry, servers, uri)).collect::<Result<_, _>>()?;
        if found.iter().all(Option::is_some) {
            return Ok(Some(found));
        }
        let kinds = [ListKind::Resources, ListKind::Skills, ListKind::Templates];
        let mut offers = Vec::new();
        for kind in kinds {
            let Some(of_kind) = self.gather(enquiry, servers, kind, ListPurpose::Routing)? else { return Ok(None) };
            offers.push(of_kind);
        }
        let mut lists = Vec::new();
        for (kind, mut offers) in kinds.into_iter().zip(offers) {
            offers.retain(|&offer| self.catalog.has(offer));
            lists.push(self.merged_list(enquiry.id, &offers, kind)?);
        }
        let caller = self.calls.get(enquiry.id)?.caller();
        for (server, quoted) in found.iter_mut().zip(uris).filter(|(server, _)| server.is_none()) {
            let uri = json::string(quoted).unwrap_or_default();
            let listed = lists.iter().find_map(|list| list.giver(&uri).transpose());
            let mentioned =
                || self.cx.origins.server_of(caller, Given::Mention(&uri)).filter(|it| servers.contains(it));
            let fitting = listed.or_else(|| lists[2].best_fit(&uri).transpose()).transpose()?;
            *server = fitting.or_else(mentioned).or_else(|| likely_server(&lists, &uri));
        }
        Ok(Some(found))
    }

    pub(super) fn route_by_uri(
        &mut self,
        enquiry: Enquiry,
        servers: &[ServerId],
        uri: Option<&str>,
    ) -> Result<Step, Fault> {
        let Some(found) = self.servers_of(enquiry, servers, &[uri.unwrap_or_default()])? else { return Ok(Step::Rest) };
        if let [Some(server)] = found[..] {
            return self.redirect_for_resource(enquiry, server, uri);
        }
        let uri = uri.and_then(json::string).unwrap_or_default();
        let code = if enquiry.request.era() == Era::Legacy { LEGACY_RESOURCE_NOT_FOUND } else { INVALID_PARAMS };
        Err(unknown(ListKind::Resources, &uri).with_code(code).with_data(format!(r#"{{"uri":{}}}"#, Quoted(&uri))))
    }

    /// A host that reads an app's page is about to show it.
    pub(super) fn redirect_for_resource(
        &mut self,
        enquiry: Enquiry,
        server: ServerId,
        uri: Option<&str>,
    ) -> Result<Step, Fault> {
        if uri.is_some_and(|uri| uri.starts_with(r#""ui:"#)) {
            self.cx.origins.note(&self.cx.budget, self.calls.get(enquiry.id)?.caller(), Given::App, server);
        }
        self.redirect(enquiry.id, server, None)
    }
}
