//! The catalog as the text of a file. It is only a cache: what cannot be used is left out.

use super::items::{Items, repaired};
use super::offer::{KeptList, Offer, OfferKey, Provenance};
use super::registry::Catalog;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::base::text::{Frame, Shared};
use crate::config::fingerprint::Fingerprint;
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::facts::View;
use crate::hub::ports::ServerId;
use crate::json;
use crate::mcp::handshake::Greeting;
use crate::mcp::lists::ListKind;
use crate::mcp::version::Era;
use std::collections::BTreeMap;

const FORMAT: &str = "1";
const SAVED_KINDS: [ListKind; 3] = [ListKind::Tools, ListKind::Prompts, ListKind::Templates];

/// A server that is configured now.
pub struct ConfiguredServer<'a> {
    pub id: ServerId,
    pub config: &'a ServerConfig,
    pub fingerprint: &'a Fingerprint,
}

fn era_of(is_modern: Option<&str>) -> Era {
    if is_modern == Some("true") { Era::Modern } else { Era::Legacy }
}

impl Offer {
    /// What a server says to one caller's variables is that caller's.
    pub(super) fn is_worth_saving(&self) -> bool {
        matches!(self.key.provenance, Provenance::Fresh { variables: None, .. })
    }

    /// `unix_now` is the wall clock at `now`.
    fn to_text(&self, now: Time, unix_now: Time, server: &ConfiguredServer) -> Option<String> {
        let (Provenance::Fresh { handshake, variables: None }, Some(greeting)) = (&self.key.provenance, &self.greeting)
        else {
            return None;
        };
        let list = |kind: ListKind| {
            let list =
                self.lists[kind as usize].as_ref().filter(|_| !server.config.policy.list_lifetime().is_zero())?;
            let until = list.fresh_until.checked_sub(now).map_or(0, |left| (unix_now + left).as_secs());
            let items = list.items.as_ref().map_or("null", Items::array);
            Some(format!(r#","{}":{{"until":{until},"items":{items}}}"#, kind.member()))
        };
        let lists: String = SAVED_KINDS.into_iter().filter_map(list).collect();
        let text = format!(
            r#"{{"server":"{:016x}","handshake":"{handshake:016x}","modernClient":{},"hidesTasks":{},"modernServer":{},"startupChanges":{},"greeting":{}{lists}}}"#,
            server.fingerprint.digest,
            self.key.view.era == Era::Modern,
            self.key.view.hides_tasks,
            greeting.era == Era::Modern,
            self.startup_changes,
            &*greeting.result,
        );
        (!lists.is_empty() && !server.fingerprint.has_secret_in(&text)).then_some(text)
    }
}

impl Catalog {
    pub fn to_text(&self, now: Time, unix_now: Time, servers: &[ConfiguredServer]) -> String {
        let of_server = |server: &ConfiguredServer| {
            self.fresh_offers(server.id, &None)
                .filter_map(|(_, offer)| offer.to_text(now, unix_now, server))
                .collect::<Vec<_>>()
        };
        let offers: Vec<String> = servers.iter().flat_map(of_server).collect();
        format!("{{\"format\":{FORMAT},\"offers\":[\n{}\n]}}\n", offers.join(",\n"))
    }

    /// The error says why the file is of no use.
    pub fn load(
        &mut self,
        cx: &mut Context,
        text: &str,
        unix_now: Time,
        servers: &[ConfiguredServer],
    ) -> Result<(), String> {
        let text = Frame::Borrowed(text.as_bytes()).validate(&cx.budget, Pool::Reply).map_err(|it| it.reason)?;
        if json::get(&text, "format") != Some(FORMAT) {
            return Err(format!("it is not a catalog of format {FORMAT}"));
        }
        let servers = servers.iter().map(|server| (server.fingerprint.digest, server)).collect();
        for offer in json::elements(json::get(&text, "offers").unwrap_or_default()) {
            self.load_offer(cx, offer, unix_now, &servers).ok();
        }
        Ok(())
    }

    fn load_offer(
        &mut self,
        cx: &mut Context,
        text: &str,
        unix_now: Time,
        servers: &BTreeMap<u64, &ConfiguredServer>,
    ) -> Checked {
        let hex = |name| u64::from_str_radix(&json::get_string(text, name)?, 16).ok();
        let server = hex("server").and_then(|digest| servers.get(&digest));
        let greeting = json::get(text, "greeting").filter(|it| json::is_object(it));
        let greeting = greeting.and_then(|result| Shared::record(result, &cx.budget));
        let (Some(server), Some(handshake), Some(result)) = (server, hex("handshake"), greeting) else { return Ok(()) };
        let view = View {
            era: era_of(json::get(text, "modernClient")),
            hides_tasks: json::get(text, "hidesTasks") == Some("true"),
        };
        let key = OfferKey { server: server.id, provenance: Provenance::Fresh { handshake, variables: None }, view };
        let Some(id) = self.find_or_add(cx, &key)? else { return Ok(()) };
        for kind in SAVED_KINDS {
            let list = json::get(text, kind.member()).filter(|list| self.has_room(cx, list.len()));
            let list = list.and_then(|list| read_list(cx, list, kind, view.era, server.config, unix_now));
            self.offers.require_mut(id)?.lists[kind as usize] = list;
        }
        let offer = self.offers.require_mut(id)?;
        offer.greeting = Some(Greeting { era: era_of(json::get(text, "modernServer")), result });
        offer.note_undeclared_lists();
        offer.startup_changes = json::get(text, "startupChanges").and_then(|count| count.parse().ok()).unwrap_or(0);
        Ok(())
    }
}

fn read_list(
    cx: &mut Context,
    text: &str,
    kind: ListKind,
    client: Era,
    config: &ServerConfig,
    unix_now: Time,
) -> Option<KeptList> {
    let left = Time::from_secs(json::get(text, "until")?.parse().ok()?).checked_sub(unix_now);
    let items = match json::get(text, "items")? {
        "null" => None,
        array if array.starts_with('[') => {
            let array = repaired(cx, kind, client, config, Shared::copy(array, &cx.budget, Pool::Reply));
            Some(Items::new(&cx.budget, kind, &config.prefix, array))
        }
        _ => return None,
    };
    let lifetime = Some(config.policy.list_lifetime()).filter(|lifetime| !lifetime.is_zero())?;
    let fresh_until = left.filter(|left| !left.is_zero()).map_or(Time::ZERO, |left| cx.now + left.min(lifetime));
    Some(KeptList { fresh_until, fleeting_since: None, items })
}
