//! The patterns by which tools are offered or hidden, and the names that each is held against.

use super::merged_names::{Namespace, SEPARATOR, merged_name, stem};
use crate::json;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use wildmatch::WildMatch;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Naming {
    /// The tool's own name, and its merged one if the pattern is plainly written for that.
    Own,
    OwnOrMerged,
    /// A client's name for the tool, which is this text and then its own.
    Qualified(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub text: String,
    glob: WildMatch,
    pub(super) naming: Naming,
}

impl Pattern {
    fn new(text: &str, naming: Naming) -> Self {
        Self { text: text.trim().to_owned(), glob: WildMatch::new(text.trim()), naming }
    }

    /// For one server's entry.
    pub fn of_own_names(text: &str) -> Self {
        Self::new(text, Naming::Own)
    }

    /// For what is said about all servers.
    pub fn of_any_name(text: &str) -> Self {
        Self::new(text, Naming::OwnOrMerged)
    }

    /// For a rule that must also hold at a server which ignores the case of a name.
    pub fn in_any_case(self) -> Self {
        Self { glob: WildMatch::new_case_insensitive(&self.text), ..self }
    }

    pub fn is_qualified(&self) -> bool {
        matches!(self.naming, Naming::Qualified(_))
    }

    pub fn is_one_name(&self) -> bool {
        !self.text.contains(['*', '?'])
    }

    pub fn qualified(text: &str, qualifier: &str) -> Self {
        Self::new(text, Naming::Qualified(qualifier.into()))
    }

    pub fn matches(&self, names: Namespace, name: &str) -> bool {
        let prefix = names.prefix;
        let is_for_merged = match &self.naming {
            Naming::Qualified(qualifier) => return self.glob.matches(&format!("{qualifier}{name}")),
            Naming::Own => self.text.starts_with(prefix) || self.text.contains(SEPARATOR),
            Naming::OwnOrMerged => true,
        };
        let matches_merged =
            || self.glob.matches(&merged_name(prefix, name)) || self.glob.matches(&format!("{prefix}{name}"));
        let is_distinct_name = stem(&self.text).is_some() && self.glob.matches(&names.distinct_name(name));
        self.glob.matches(name) || is_distinct_name || (is_for_merged && !prefix.is_empty() && matches_merged())
    }
}

struct WatchedPattern {
    owner: String,
    pattern: Pattern,
    /// How many of the caller's servers may still have a tool for it.
    servers_left: Cell<usize>,
}

/// The patterns that one server's tools have yet to be held against.
#[derive(Default)]
pub struct UnmatchedPatterns(RefCell<Vec<Rc<WatchedPattern>>>);

/// It is no part of what a server is, so a reload does not compare it.
impl PartialEq for UnmatchedPatterns {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl UnmatchedPatterns {
    /// Has a warning logged for each of the owner's patterns that matches no tool of any of these `servers`.
    pub fn watch(owner: &str, patterns: Vec<Pattern>, servers: &[&Self]) {
        for pattern in patterns {
            let watched = Rc::new(WatchedPattern { owner: owner.into(), pattern, servers_left: servers.len().into() });
            servers.iter().for_each(|server| server.0.borrow_mut().push(watched.clone()));
        }
    }

    /// Takes the `result` of a `tools/list`. It does nothing once a whole list has been seen.
    pub fn note_page(&self, result: &str, matches: impl Fn(&Pattern, &str) -> bool) {
        for watched in self.take_page(result, matches) {
            let WatchedPattern { owner, pattern, .. } = &*watched;
            log::warn!("Check the spelling: the pattern {} of {owner} matches no tool", pattern.text);
        }
    }

    fn take_page(&self, result: &str, matches: impl Fn(&Pattern, &str) -> bool) -> Vec<Rc<WatchedPattern>> {
        let mut unmatched = self.0.borrow_mut();
        if unmatched.is_empty() {
            return Vec::new();
        }
        let tools = json::get(result, "tools").filter(|tools| tools.starts_with('[')).unwrap_or("[]");
        for name in json::elements(tools).filter_map(|tool| json::get_string(tool, "name")) {
            unmatched.retain(|watched| !matches(&watched.pattern, &name));
        }
        if json::get_string(result, "nextCursor").is_some_and(|cursor| !cursor.is_empty()) {
            return Vec::new();
        }
        unmatched.iter().for_each(|watched| watched.servers_left.update(|count| count - 1));
        unmatched.drain(..).filter(|watched| watched.servers_left.get() == 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_pattern_is_reported_once_and_only_when_no_server_has_a_tool_for_it() {
        let [a, b] = std::array::from_fn(|_| UnmatchedPatterns::default());
        UnmatchedPatterns::watch("ops", ["a__x", "z", "typo"].map(Pattern::of_any_name).into(), &[&a, &b]);
        let page = |server: &UnmatchedPatterns, prefix, result| {
            server.take_page(result, |pattern, name| pattern.matches(Namespace { server: "s", prefix }, name))
        };
        let reports = [
            page(&a, "a__", r#"{"tools":[{"name":"x"}]}"#),
            page(&b, "b__", r#"{"tools":[{"name":"y"}],"nextCursor":"2"}"#),
            page(&b, "b__", r#"{"tools":[{"name":"z"}]}"#),
            page(&b, "b__", r#"{"tools":[]}"#),
        ];
        let texts = reports.map(|report| report.iter().map(|it| it.pattern.text.clone()).collect::<String>());
        assert_eq!(texts, ["", "", "typo", ""]);
    }
}
