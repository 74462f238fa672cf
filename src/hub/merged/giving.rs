//! Notes the URIs and task ids that a result gives its client, and marks those that another server has given too.

use super::catalog::{Catalog, Offer};
use crate::hub::calls::Call;
use crate::hub::context::Context;
use crate::hub::origins::Given;
use crate::hub::pool::LinkPool;
use crate::json;
use crate::limits;
use crate::mcp::incoming::Method;
use crate::mcp::lists::ListKind;
use crate::mcp::{links, marks, tasks};

/// One result on its way through the merged endpoint.
struct Giving<'a> {
    catalog: &'a Catalog,
    cx: &'a mut Context,
    pool: &'a LinkPool,
    call: &'a Call,
    tag: &'a str,
}

impl Giving<'_> {
    fn is_listed_by_another(&self, uri: &str) -> bool {
        let caller = self.call.caller();
        let gives = |offer: &Offer| {
            let kinds = [ListKind::Tools, ListKind::Resources, ListKind::Skills];
            kinds.iter().filter_map(|&kind| offer.items(kind)).any(|items| items.gives(uri))
        };
        self.pool
            .servers
            .usable_at(self.call.endpoint(), caller)
            .filter(|(server, _)| *server != self.call.server())
            .any(|(server, config)| {
                let variables = caller.variables_at(config);
                let own = self.call.session().and_then(|it| self.pool.link_among(self.pool.session_links(it), server));
                let running =
                    own.or(self.pool.caller_link(server, caller)).or(self.pool.shared_link(server, &variables));
                self.catalog.visible(server, &variables, running).any(|(_, offer)| gives(offer))
            })
    }

    fn mark(&mut self, quoted: &str) {
        self.cx.splice.replace(quoted, &marks::marked(quoted, self.tag));
    }

    /// The first server to give something keeps it as it is. Returns whether that is this one.
    fn claim(&mut self, given: Given) -> bool {
        let caller = self.call.caller();
        let server = self.call.server();
        let first = self.cx.origins.server_of(caller, given).filter(|&it| self.pool.servers.find(it).is_some());
        let is_first = first
            .map_or_else(|| !matches!(given, Given::Link(uri) if self.is_listed_by_another(uri)), |it| it == server);
        if is_first {
            self.cx.origins.note(&self.cx.budget, caller, given, server);
        }
        is_first
    }

    fn take_uris(&mut self, result: &str) {
        for quoted in links::subjects_of(result).take(limits::LINKS_A_RESULT) {
            if self.call.marked_server().is_some() {
                self.mark(quoted);
            } else {
                self.claim(Given::Link(&json::string(quoted).unwrap_or_default()));
            }
        }
        for quoted in links::in_result(result) {
            if !self.claim(Given::Link(&json::string(quoted).unwrap_or_default())) {
                self.mark(quoted);
            }
        }
    }

    fn take_tasks(&mut self, result: &str) {
        let is_list = json::get(result, "tasks").is_some();
        for quoted in tasks::ids_in(result).take(limits::LINKS_A_RESULT) {
            let was_marked = !is_list && self.call.method() == Method::Tasks && self.call.marked_server().is_some();
            if was_marked || !self.claim(Given::Task(&json::string(quoted).unwrap_or_default())) {
                self.mark(quoted);
            }
        }
    }

    /// The last page of one server's tasks leads on to the next server that has any.
    fn continue_tasks(&mut self, result: &str) {
        if let Some(cursor) = json::get(result, "nextCursor").filter(|it| it.len() > 2 && it.starts_with('"')) {
            return self.mark(cursor);
        }
        let servers = self.pool.servers_with_tasks(self.call.caller(), self.call.session());
        let next = servers.into_iter().find(|&server| server > self.call.server());
        if let Some(next) = next.and_then(|server| self.pool.servers.find(server)) {
            let mut tail = self.cx.splice.remove(result, &["nextCursor"]);
            let cursor = marks::marked(r#""""#, &next.config().names().tag());
            self.cx.splice.append(&mut tail, format_args!(r#""nextCursor":{cursor}"#));
        }
    }
}

/// Most results name nothing, and are only searched.
pub fn edit_result(catalog: &Catalog, cx: &mut Context, pool: &LinkPool, call: &Call, result: &str) {
    let has = |text: &str| result.contains(text);
    let has_mentions = has("://");
    let has_uris = has_mentions || has(r#""uri""#);
    let may_have_tasks = call.method() == Method::Tasks || (result.len() <= 4 * limits::KIB && has("taskId"));
    let Some(server) = pool.servers.find(call.server()).filter(|_| has_uris || may_have_tasks) else { return };
    let mut giving = Giving { catalog, cx, pool, call, tag: &server.config().names().tag() };
    if has_uris {
        giving.take_uris(result);
    }
    if may_have_tasks {
        giving.take_tasks(result);
    }
    if call.method() == Method::Tasks && json::get(result, "tasks").is_some() {
        giving.continue_tasks(result);
    }
    for uri in has_mentions.then(|| links::mentions(result)).into_iter().flatten() {
        cx.origins.note(&cx.budget, call.caller(), Given::Mention(uri), call.server());
    }
}
