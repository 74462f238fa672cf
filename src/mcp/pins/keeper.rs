//! The pins of a running gateway, and the differences that it has seen.

use super::definitions::{self, Definitions};
use super::file::PinFile;
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::masking::Masker;
use crate::base::text::clip;
use crate::limits::{DIFFERENCE_BYTES, LABEL_BYTES, PIN_CHANGES, Share};
use crate::mcp::abilities::Abilities;
use crate::mcp::extras::Extras;
use crate::mcp::handshake::Terms;
use crate::mcp::version::{Era, Version};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Of a client that can do everything.
const ABLEST: &str = r#"{"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}},"roots":{},
    "extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}"#;

fn terms(era: Era, capabilities: &str) -> Terms {
    Terms {
        era,
        version: Version::NEWEST,
        abilities: Abilities::declared(capabilities),
        extras: Extras::declared(capabilities),
    }
}

/// A server's tools may depend on its client, so `--repin` asks as the plainest and as the ablest in either era.
pub fn terms_for_repinning() -> [Terms; 3] {
    [terms(Era::Legacy, ABLEST), terms(Era::Legacy, "{}"), terms(Era::Modern, ABLEST)]
}

pub struct PinKeeper {
    file: PinFile,
    /// False if the file cannot be written. A pin that the next start would not have is none.
    may_record: bool,
    /// By server and tool. Lists are edited while the rest of the hub is borrowed.
    changes: RefCell<BTreeMap<String, BTreeMap<String, String>>>,
    secrets: Rc<Masker>,
    room: usize,
    charge: Charge,
}

impl PinKeeper {
    pub fn new(file: PinFile, may_record: bool, secrets: Rc<Masker>, budget: &Budget) -> Result<Self, String> {
        let room = budget.share(Share::PINS);
        if file.held_bytes() > room {
            return Err(format!("its pins take more than {room} bytes; raise --maxMemory"));
        }
        let mut charge = budget.nothing(Pool::Record);
        charge.set(file.held_bytes());
        Ok(Self { file, may_record, changes: RefCell::default(), secrets, room, charge })
    }

    pub fn of(&self, server: &str) -> Option<&Definitions> {
        self.file.0.get(server)
    }

    /// Those of the client that the server was pinned for, so that like is compared with like.
    pub fn terms_for(&self, server: &str, era: Era) -> Terms {
        terms(era, self.of(server).map_or(ABLEST, |pins| &pins.capabilities))
    }

    /// Whether a call of the tool is sure to be refused, so that nothing need be started or asked for it.
    pub fn lacks(&self, server: &str, tool: &str) -> bool {
        self.of(server).is_some_and(|pins| !pins.by_name.contains_key(tool))
    }

    /// The error says why the server stays as it was.
    pub fn record(&mut self, server: &str, definitions: Definitions) -> Result<(), &'static str> {
        let others = self.file.held_bytes() - self.of(server).map_or(0, Definitions::held_bytes);
        if !self.may_record {
            return Err("the file of --pinFile cannot be written");
        }
        if others + definitions.held_bytes() > self.room {
            return Err("there is no room for its pins (--maxMemory)");
        }
        self.charge.set(others + definitions.held_bytes());
        self.file.0.insert(server.into(), definitions);
        Ok(())
    }

    /// The server's pins could not be saved.
    pub fn give_up(&mut self, server: &str) {
        self.may_record = false;
        self.file.0.remove(server);
        self.charge.set(self.file.held_bytes());
    }

    /// Returns whether the difference is news.
    fn note(&self, server: &str, tool: &str, difference: Option<String>) -> bool {
        let mut changes = self.changes.borrow_mut();
        let tool = clip(tool, LABEL_BYTES);
        let Some(difference) = difference else {
            changes.get_mut(server).and_then(|known| known.remove(tool));
            return false;
        };
        let difference = clip(&difference, DIFFERENCE_BYTES).to_owned();
        let count: usize = changes.values().map(BTreeMap::len).sum();
        let known = changes.entry(server.into()).or_default();
        if known.get(tool).map_or(count == PIN_CHANGES, |old| *old == difference) {
            return false;
        }
        log::warn!("Hiding the tool {tool} of server {server} until --repin {server} accepts it. It {difference}");
        if known.insert(tool.into(), difference).is_none() && count + 1 == PIN_CHANGES {
            log::warn!("Further tools that are new or have changed are hidden without a word; --check lists them all");
        }
        true
    }

    /// Whether one item of a list is as it was pinned.
    pub fn accepts(&self, server: &str, tool: &str) -> bool {
        let Some((pins, (name, definition))) = self.of(server).zip(definitions::read(tool, &self.secrets)) else {
            return false;
        };
        let difference = pins.difference_of(&name, &definition.unwrap_or_default());
        let is_accepted = difference.is_none();
        self.note(server, &name, difference);
        is_accepted
    }

    /// Takes all of a server's tools, of which `is_offered` says whether its filter lets them through. Returns the
    /// pinned ones that have changed or gone, and whether any difference is news.
    pub fn compare(
        &self,
        server: &str,
        present: &Definitions,
        is_offered: impl Fn(&str) -> bool,
    ) -> (Vec<String>, bool) {
        let Some(pins) = self.of(server) else { return (Vec::new(), false) };
        let differences: BTreeMap<&str, String> = pins.differences(present).filter(|it| is_offered(it.0)).collect();
        if let Some(known) = self.changes.borrow_mut().get_mut(server) {
            known.retain(|tool, _| differences.contains_key(&**tool));
        }
        let changed = differences.keys().copied().filter(|tool| !self.lacks(server, tool));
        let changed = changed.chain(pins.gone_from(present)).map(Into::into).collect();
        let news = differences.into_iter().filter(|(tool, it)| self.note(server, tool, Some(it.clone())));
        (changed, news.count() > 0)
    }

    pub fn has_seen_change(&self, server: &str, tool: &str) -> bool {
        self.changes.borrow().get(server).is_some_and(|known| known.contains_key(tool))
    }

    /// Each hidden tool of the server, with its difference.
    pub fn changes(&self, server: &str) -> BTreeMap<String, String> {
        self.changes.borrow().get(server).cloned().unwrap_or_default()
    }

    /// Takes over the differences that still hold after a reload.
    pub fn follow(&mut self, old: &Self) {
        let mut changes = old.changes.take();
        changes.retain(|server, _| self.of(server) == old.of(server));
        self.changes = changes.into();
    }
}

#[cfg(test)]
impl PinKeeper {
    pub fn charged_bytes(&self) -> usize {
        self.charge.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definitions(tools: &str) -> Definitions {
        let mut definitions = Definitions::default();
        definitions.add_page(tools, &Masker::default());
        definitions
    }

    fn keeper(may_record: bool) -> PinKeeper {
        PinKeeper::new(PinFile::default(), may_record, Rc::default(), &Budget::new(8 << 20, 1 << 20)).unwrap()
    }

    #[test]
    fn a_difference_is_news_once_and_ends_when_the_tool_is_as_it_was() {
        let mut keeper = keeper(true);
        keeper.record("s", definitions(r#"[{"name":"a"},{"name":"denied"}]"#)).unwrap();
        let present = definitions(r#"[{"name":"a","title":"b"},{"name":"new"},{"name":"denied","title":"b"}]"#);
        let compare = || keeper.compare("s", &present, |name| name != "denied");
        assert_eq!([compare(), compare()], [(vec!["a".into()], true), (vec!["a".into()], false)]);
        assert!(keeper.accepts("s", r#"{"name":"a"}"#) && keeper.lacks("s", "new"));
        assert_eq!(keeper.changes("s").into_keys().collect::<Vec<_>>(), ["new"]);
    }

    #[test]
    fn nothing_is_accepted_from_a_server_whose_pins_cannot_be_kept() {
        let mut keeper = keeper(false);
        assert!(keeper.record("s", definitions(r#"[{"name":"a"}]"#)).is_err());
        assert!(!keeper.accepts("s", r#"{"name":"a"}"#));
    }
}
