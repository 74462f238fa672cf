//! Several servers' lists as one, and the way back from a merged name or a URI to its server.

use super::items::{Item, Items};
use crate::base::text::clip;
use crate::config::model::ServerConfig;
use crate::hub::ports::ServerId;
use crate::json;
use crate::limits::{LABEL_BYTES, MERGED_NAME_BYTES, MERGING_BYTES};
use crate::mcp::lists::{ListKind, template_fit};
use crate::mcp::merged_names::stem;
use crate::mcp::rules::schemas;
use crate::mcp::tools::ToolFilter;
use crate::rpc::fault::{Fault, INVALID_PARAMS};
use compact_str::CompactString;
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

/// One server's share of a merged list.
pub struct Portion<'a> {
    pub server: ServerId,
    pub config: &'a ServerConfig,
    pub items: &'a Items,
}

#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub server: ServerId,
    config: &'a ServerConfig,
    pub item: Item<'a>,
}

/// One kind of list, as one caller sees it.
pub struct MergedList<'a> {
    pub kind: ListKind,
    pub parts: Vec<Portion<'a>>,
    pub of_caller: Option<&'a ToolFilter>,
}

impl<'a> Found<'a> {
    fn own_name(&self) -> Cow<'a, str> {
        json::string(self.item.own_name()).unwrap_or_default()
    }

    fn distinct_name(&self) -> CompactString {
        self.config.names().distinct_name(&self.own_name())
    }
}

fn clash(kind: ListKind, first: &Found, second: &Found) -> String {
    let noun = kind.noun();
    let name = clip(first.item.merged_name(), LABEL_BYTES);
    let cure = if kind.is_prefixed() {
        "use its listed name, change a \"prefix\", or hide one"
    } else {
        "name it as the list does"
    };
    let first = &first.config.name;
    let second = &second.config.name;
    format!("The {noun} {name} is in doubt between servers {first} and {second}, so neither serves it here; {cure}")
}

/// Of several items with one merged name, the only one that has lost nothing by it.
fn sole_heir<'a>(rivals: &[Found<'a>]) -> Option<Found<'a>> {
    let mut whole = rivals.iter().filter(|it| it.config.names().keeps(&it.own_name()));
    whole.next().filter(|_| whole.next().is_none()).copied()
}

impl<'a> MergedList<'a> {
    fn visible<I>(&self, select: impl Fn(&'a Items) -> I) -> impl Iterator<Item = Found<'a>>
    where
        I: Iterator<Item = Item<'a>>,
    {
        let of_caller = self.of_caller.filter(|_| self.kind == ListKind::Tools);
        let is_visible = move |found: &Found| {
            of_caller.is_none() || found.config.tool_access(of_caller).check(Some(&found.own_name())).is_ok()
        };
        let of_part = move |&Portion { server, config, items }: &Portion<'a>| {
            select(items).map(move |item| Found { server, config, item })
        };
        self.parts.iter().flat_map(of_part).filter(is_visible)
    }

    /// The catalog's lists have the server's rules in them. The caller's change the item that begins at `start`.
    fn apply_callers_rules(&self, found: &Found, text: &mut String, start: usize) {
        if self.kind != ListKind::Tools || self.of_caller.is_none_or(|filter| filter.rules.is_empty()) {
            return;
        }
        let access = found.config.tool_access(self.of_caller);
        let offered_name = found.own_name();
        let names =
            access.check(Some(&offered_name)).map(|name| access.rules_for(name).fixed_names()).unwrap_or_default();
        if let Some(schema) = schemas::input_schema(&text[start..]).filter(|_| !names.is_empty()) {
            let at = schema.as_ptr().addr() - text.as_ptr().addr();
            text.replace_range(at..at + schema.len(), &schemas::without_arguments(schema, &names));
        }
    }

    pub fn definition(&self, found: &Found, name: &str) -> String {
        let mut text = String::new();
        found.item.push(&mut text, name, "", |_| false);
        self.apply_callers_rules(found, &mut text, 0);
        text
    }

    pub fn all(&self) -> impl Iterator<Item = Found<'a>> {
        self.visible(Items::iter)
    }

    /// A server may list one item twice.
    fn once_each(found: impl Iterator<Item = Found<'a>>) -> Vec<Found<'a>> {
        let mut seen = HashSet::new();
        found.filter(|found| seen.insert((found.server, found.item.own_name()))).collect()
    }

    /// The most that its text can come to, and what else writing it takes.
    pub fn bytes(&self) -> [usize; 2] {
        let names: usize = self.parts.iter().map(|part| part.items.name_count()).sum();
        let text: usize = self.parts.iter().map(|part| part.items.array().len()).sum();
        [text + names * (MERGED_NAME_BYTES + 12) + LABEL_BYTES, names * MERGING_BYTES]
    }

    /// Returns the items that are offered, each with its name, and a sentence for each clash. Items that only renaming
    /// has given one name get distinct ones. Two that the file itself gives one name are left out, so that nothing is
    /// routed on a guess.
    pub fn offered(&self) -> (Vec<(Found<'a>, Cow<'a, str>)>, Vec<String>) {
        let all = Self::once_each(self.all());
        let mut rivals: HashMap<&str, Vec<Found>> = HashMap::new();
        let mut seen = HashSet::new();
        for found in all.iter().filter(|it| self.kind.is_prefixed() && !seen.insert(it.item.merged_name())) {
            rivals.entry(found.item.merged_name()).or_default();
        }
        let mut twins: HashMap<(&str, &str), Vec<Found>> = HashMap::new();
        for found in &all {
            let Some(rivals) = rivals.get_mut(found.item.merged_name()) else { continue };
            rivals.push(*found);
            if found.config.names().has_own_prefix() && !found.config.is_member {
                twins.entry((&found.config.prefix, found.item.own_name())).or_default().push(*found);
            }
        }
        twins.retain(|_, twins| twins.len() > 1);
        let heirs: HashMap<&str, Option<Found>> =
            rivals.iter().map(|(name, rivals)| (*name, sole_heir(rivals))).collect();
        let name = |found: Found<'a>| match heirs.get(found.item.merged_name()) {
            Some(_) if twins.contains_key(&(&found.config.prefix, found.item.own_name())) => None,
            Some(heir) if heir.is_none_or(|heir| heir.item.text().as_ptr() != found.item.text().as_ptr()) => {
                Some((found, Cow::Owned(found.distinct_name().into())))
            }
            Some(_) | None => Some((found, Cow::Borrowed(found.item.merged_name()))),
        };
        let offered = all.iter().copied().filter_map(name).collect();
        (offered, twins.values().map(|twins| clash(self.kind, &twins[0], &twins[1])).collect())
    }

    /// Each URI or event name that it gives, as JSON, with its server.
    pub fn uris(&self) -> impl Iterator<Item = (&'a str, ServerId)> {
        let own = self.parts.iter().filter(|_| !self.kind.is_prefixed());
        let own = own.flat_map(|part| part.items.iter().map(|item| (item.own_name(), part.server)));
        own.chain(self.parts.iter().flat_map(|part| part.items.links().map(|link| (link, part.server))))
    }

    /// Those that more than one server gives. `others` are given outside this list.
    fn shared_names(&self, others: &[(&'a str, ServerId)]) -> HashSet<&'a str> {
        let mut givers = HashMap::new();
        let all = self.uris().chain(others.iter().copied());
        all.filter(|(name, server)| givers.entry(*name).or_insert(*server) != server).map(|it| it.0).collect()
    }

    /// Returns the member of the result that holds the list, and a sentence for each clash. `others` is `None` at a
    /// server's own endpoint, where nothing is renamed.
    pub fn write(&self, others: Option<&[(&'a str, ServerId)]>) -> (String, Vec<String>) {
        let mut text = String::with_capacity(self.bytes()[0]);
        text.extend(["\"", self.kind.member(), "\":["]);
        let start = text.len();
        let separate = |text: &mut String| text.extend((text.len() > start).then_some(','));
        let mut clashes = Vec::new();
        if let Some(others) = others {
            let shared = self.shared_names(others);
            let offered;
            (offered, clashes) = self.offered();
            for (found, name) in offered {
                separate(&mut text);
                let tag = if shared.is_empty() { CompactString::default() } else { found.config.names().tag() };
                let start = text.len();
                found.item.push(&mut text, &name, &tag, |uri| shared.contains(uri));
                self.apply_callers_rules(&found, &mut text, start);
            }
        } else {
            for found in self.all() {
                separate(&mut text);
                let start = text.len();
                text.push_str(found.item.text());
                self.apply_callers_rules(&found, &mut text, start);
            }
        }
        text.push(']');
        text.shrink_to_fit();
        (text, clashes)
    }

    fn doubt(&self, first: &Found, second: &Found) -> Fault {
        Fault::new(200, INVALID_PARAMS, clash(self.kind, first, second))
    }

    pub fn find(&self, merged_name: &str) -> Result<Option<Found<'a>>, Fault> {
        match Self::once_each(self.visible(|items| items.named(merged_name)))[..] {
            [] => Ok(stem(merged_name).filter(|_| self.kind.is_prefixed()).and_then(|stem| {
                self.visible(|items| items.beginning_with(stem)).find(|found| found.distinct_name() == merged_name)
            })),
            [only] => Ok(Some(only)),
            ref rivals => sole_heir(rivals)
                .filter(|_| self.kind.is_prefixed())
                .map(Some)
                .ok_or_else(|| self.doubt(&rivals[0], &rivals[1])),
        }
    }

    /// The server of the template that spells out most of `uri`.
    pub fn best_fit(&self, uri: &str) -> Result<Option<ServerId>, Fault> {
        let fit = |found: &Found| template_fit(found.item.merged_name(), uri);
        let Some(best) = self.all().filter_map(|found| fit(&found)).max() else { return Ok(None) };
        let mut fitting = self.all().filter(|it| fit(it) == Some(best));
        let Some(first) = fitting.next() else { return Ok(None) };
        fitting
            .find(|other| other.server != first.server)
            .map_or(Ok(Some(first.server)), |other| Err(self.doubt(&first, &other)))
    }

    /// The server whose items have this URI or link to it.
    pub fn giver(&self, uri: &str) -> Result<Option<ServerId>, Fault> {
        let mut givers = self.parts.iter().filter(|part| part.items.gives(uri));
        match (givers.next(), givers.next()) {
            (Some(first), Some(second)) => {
                let servers = format!("{} and {}", first.config.name, second.config.name);
                let message = format!(
                    "{} is in doubt between servers {servers}; name it as the list does",
                    clip(uri, LABEL_BYTES)
                );
                Err(Fault::new(200, INVALID_PARAMS, message))
            }
            (only, _) => Ok(only.map(|part| part.server)),
        }
    }
}

/// For a URI that no server is known to have given: the only server with such a scheme, or with resources at all.
pub fn likely_server(lists: &[MergedList], uri: &str) -> Option<ServerId> {
    fn sole(mut servers: impl Iterator<Item = ServerId>) -> Option<ServerId> {
        servers.next().filter(|&first| servers.all(|other| other == first))
    }
    let has_scheme = |found: &Found| found.item.merged_name().split(':').next() == uri.split(':').next();
    let of_scheme = lists.iter().flat_map(MergedList::all).filter(has_scheme).map(|found| found.server);
    sole(of_scheme).or_else(|| sole(lists.iter().flat_map(|list| &list.parts).map(|part| part.server)))
}
