//! The rules as they are written, and the names that they give.

use super::bounds::ArgumentRule;
use crate::mcp::patterns::Pattern;
use std::cmp::Reverse;
use std::fmt;
use std::rc::Rc;

/// The stricter one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confirm {
    #[default]
    Never,
    /// Unless the server marks the tool as read-only.
    Writes,
    Always,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleOwner {
    Entry(String),
    Group,
    /// The top of the servers file.
    File,
    Caller(String),
}

#[derive(Debug, PartialEq)]
pub struct ToolRule {
    pub owner: RuleOwner,
    pub pattern: Pattern,
    /// Only with a pattern that is one tool's own name.
    pub name: Option<String>,
    pub description: Option<String>,
    pub confirm: Confirm,
    pub arguments: Vec<ArgumentRule>,
}

impl ToolRule {
    pub fn is_callers(&self) -> bool {
        matches!(self.owner, RuleOwner::Caller(_))
    }
}

/// Displays as its key, and whose it is.
impl fmt::Display for ToolRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} of {}", self.pattern.text, self.owner)
    }
}

impl fmt::Display for RuleOwner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Entry(name) => write!(out, "server {name}"),
            Self::Group => out.write_str("a group"),
            Self::File => out.write_str("the file"),
            Self::Caller(name) => write!(out, "caller {name}"),
        }
    }
}

/// The narrowest is first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolRules(Vec<Rc<ToolRule>>);

impl ToolRules {
    pub fn add(&mut self, rules: Vec<ToolRule>) {
        self.0.extend(rules.into_iter().map(Rc::new));
        self.0.sort_by_cached_key(|it| (!it.pattern.is_one_name(), Reverse(it.pattern.text.len()), it.owner.clone()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<ToolRule>> {
        self.0.iter()
    }

    pub fn new_name_of(&self, own_name: &str) -> Option<&str> {
        self.iter().find_map(|rule| rule.name.as_deref().filter(|_| rule.pattern.text == own_name))
    }

    /// The server's own name for the tool that is offered as `name`. A name that has been replaced has none.
    pub fn own_name_of<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let renaming = self.iter().find(|rule| rule.name.as_deref() == Some(name));
        renaming.map(|rule| &*rule.pattern.text).or_else(|| self.new_name_of(name).is_none().then_some(name))
    }

    /// The name under which a tool is offered. It has none if a rule has given its name to another.
    pub fn offered_name_of<'a>(&'a self, own_name: &'a str) -> Option<&'a str> {
        self.new_name_of(own_name).or_else(|| self.own_name_of(own_name).filter(|it| *it == own_name))
    }
}

#[cfg(test)]
impl ToolRule {
    pub fn for_test(key: &str) -> Self {
        Self {
            owner: RuleOwner::Entry("s".into()),
            pattern: Pattern::of_own_names(key),
            name: None,
            description: None,
            confirm: Confirm::Never,
            arguments: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_belongs_to_one_tool_even_where_two_swap_or_one_takes_anothers() {
        let mut rules = ToolRules::default();
        let renaming = |(old, new): (&str, &str)| ToolRule { name: Some(new.into()), ..ToolRule::for_test(old) };
        rules.add([("a", "b"), ("b", "a"), ("c", "d")].map(renaming).into());
        let names = ["a", "b", "c", "d", "e"];
        assert_eq!(names.map(|it| rules.own_name_of(it)), [Some("b"), Some("a"), None, Some("c"), Some("e")]);
        assert_eq!(names.map(|it| rules.offered_name_of(it)), [Some("b"), Some("a"), Some("d"), None, Some("e")]);
    }
}
