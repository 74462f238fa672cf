//! Holds a call against all the rules that match its tool.

use super::bounds::ArgumentRule;
use super::outline::ToolOutline;
use super::rule::{Confirm, ToolRule};
use crate::json::{self, Quoted};
use crate::mcp::lookalikes::resembles;
use crate::sys::paths::PathWalk;
use smallvec::SmallVec;
use std::fmt::{self, Write};
use std::rc::Rc;

/// The server's, and then the caller's, each with the narrowest first.
pub struct MatchingRules<'a>(pub SmallVec<[&'a Rc<ToolRule>; 4]>);

pub struct RuleRefusal<'a> {
    pub rule: &'a ToolRule,
    /// A sentence that a model can act on.
    pub reason: String,
}

/// The one value that a server would read for this name, whichever way it decodes. The error follows the name.
fn only_value<'a>(arguments: &'a str, name: &str) -> Result<Option<&'a str>, String> {
    let mut value = None;
    for member in json::members(arguments) {
        let is_second =
            if member.is(name) { value.replace(member.value).is_some() } else { resembles(member, &[name]) };
        if is_second {
            return Err("is given twice, or beside a key that could be mistaken for it. Give it once".into());
        }
    }
    Ok(value)
}

impl fmt::Display for MatchingRules<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl<'a> MatchingRules<'a> {
    pub fn confirm(&self) -> Confirm {
        self.0.iter().map(|rule| rule.confirm).max().unwrap_or_default()
    }

    pub fn description(&self) -> Option<&'a str> {
        self.0.iter().find_map(|rule| rule.description.as_deref())
    }

    fn arguments(&self) -> impl Iterator<Item = (&'a ToolRule, &'a ArgumentRule)> {
        self.0.iter().flat_map(|&rule| rule.arguments.iter().map(move |argument| (&**rule, argument)))
    }

    pub fn fixed_names(&self) -> Vec<&'a str> {
        self.arguments().filter(|(_, it)| it.fixed.is_some()).map(|(_, it)| &*it.name).collect()
    }

    /// The arguments whose values are the client's, and are judged.
    pub fn bounded(&self) -> impl Iterator<Item = (&'a ToolRule, &'a str)> {
        self.arguments().filter(|(_, it)| self.fixing(&it.name).is_none()).map(|(rule, it)| (rule, &*it.name))
    }

    /// A client could pass a rule with an argument that the tool ignores, and do as it likes with those that it has.
    pub fn check_outline(&self, tool: &ToolOutline) -> Result<(), RuleRefusal<'a>> {
        let Some((rule, name)) = self.bounded().find(|(_, name)| tool.ignores(name)) else { return Ok(()) };
        let reason =
            format!("A rule bounds its argument {}, which it does not have, so it cannot be used.", Quoted(name));
        Err(RuleRefusal { rule, reason })
    }

    /// The first rule to fix it, and its value.
    fn fixing(&self, name: &str) -> Option<(&'a ToolRule, &'a str)> {
        self.arguments().find_map(|(rule, it)| Some((rule, it.fixed.as_deref().filter(|_| it.name == name)?)))
    }

    /// Returns the fixed arguments as an object, or nothing if there are none. What the server will get, fixed or not,
    /// has passed every rule, so a caller's rule can only narrow.
    pub fn judge(&self, arguments: Option<&str>) -> Result<String, RuleRefusal<'a>> {
        let mut fixed = String::new();
        let mut walk = PathWalk::default();
        for (rule, argument) in self.arguments() {
            let name = Quoted(&argument.name);
            let refusal = |reason: String| RuleRefusal { rule, reason: format!("The argument {name} {reason}.") };
            if arguments.is_some_and(|it| it != "null" && !json::is_object(it)) {
                return Err(RuleRefusal { rule, reason: "The arguments must be an object.".into() });
            }
            let given = only_value(arguments.unwrap_or_default(), &argument.name).map_err(refusal)?;
            let Some((fixer, value)) = self.fixing(&argument.name) else {
                argument.judge(given, &mut walk).map_err(refusal)?;
                continue;
            };
            let is_overruled =
                rule.is_callers() && !fixer.is_callers() && argument.fixed.as_ref().is_some_and(|it| it != value);
            if is_overruled || (argument.has_bounds() && argument.judge(Some(value), &mut walk).is_err()) {
                return Err(refusal(
                    "is fixed to a value that another rule forbids, so the tool cannot be used".into(),
                ));
            }
            if std::ptr::eq(fixer, rule) {
                write!(fixed, "{}{name}:{value}", if fixed.is_empty() { '{' } else { ',' }).ok();
            }
        }
        Ok(if fixed.is_empty() { fixed } else { fixed + "}" })
    }
}

#[cfg(test)]
mod tests {
    use super::super::bounds::ValueList;
    use super::super::rule::RuleOwner;
    use super::*;

    fn rule(is_callers: bool, fixed: Option<&str>, allowed: Option<f64>) -> Rc<ToolRule> {
        let allow = allowed.map(|number| ValueList { numbers: vec![number], ..ValueList::default() });
        let argument = ArgumentRule { name: "n".into(), fixed: fixed.map(Into::into), allow, ..Default::default() };
        let owner = if is_callers { RuleOwner::Caller("c".into()) } else { RuleOwner::File };
        Rc::new(ToolRule { owner, arguments: vec![argument], ..ToolRule::for_test("*") })
    }

    fn judged(rules: &[Rc<ToolRule>], arguments: &str) -> Option<String> {
        MatchingRules(rules.iter().collect()).judge(Some(arguments)).ok()
    }

    #[test]
    fn a_callers_rule_can_only_narrow() {
        let fixed = Some(r#"{"n":1}"#.to_owned());
        assert_eq!(judged(&[rule(false, None, Some(1.0)), rule(true, Some("1"), None)], r#"{"n":2}"#), fixed);
        assert_eq!(judged(&[rule(false, Some("1"), None), rule(true, Some("1"), None)], "{}"), fixed);
        assert_eq!(judged(&[rule(false, Some("1"), None), rule(false, Some("2"), None)], "null"), fixed);
        assert_eq!(judged(&[rule(false, None, Some(1.0)), rule(true, Some("2"), None)], r#"{"n":1}"#), None);
        assert_eq!(judged(&[rule(false, Some("1"), None), rule(true, Some("2"), None)], "{}"), None);
        assert_eq!(judged(&[rule(false, Some("1"), None), rule(true, None, Some(2.0))], r#"{"n":2}"#), None);
        assert_eq!(judged(&[rule(false, None, Some(1.0)), rule(true, None, Some(2.0))], r#"{"n":2}"#), None);
    }

    #[test]
    fn an_argument_that_a_server_could_read_twice_is_refused() {
        for rules in [[rule(false, None, Some(1.0))], [rule(false, Some("1"), None)]] {
            assert!(judged(&rules, r#"{"\u006e":1}"#).is_some());
            for arguments in [r#"{"n":1,"n":1}"#, r#"{"n":1,"\u006e":2}"#, r#"{"n":1,"N":2}"#, "[1]", r#""{}""#] {
                assert_eq!(judged(&rules, arguments), None, "{arguments}");
            }
        }
    }
}
