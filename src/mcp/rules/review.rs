//! Finds the rules that do nothing, or not what they seem to, once the servers' tools are known.

use super::judging::MatchingRules;
use super::outline::ToolOutline;
use super::rule::ToolRule;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// The tools that one rule has matched.
struct Matches {
    rule: Rc<ToolRule>,
    tools: BTreeSet<String>,
    /// By each argument that it names, the tools that have no such argument.
    lacking: BTreeMap<String, BTreeSet<String>>,
}

/// A rule of the file, a group or a caller is held against the tools of all its servers.
#[derive(Default)]
pub struct RuleReview(BTreeMap<String, Matches>);

impl RuleReview {
    pub fn expect(&mut self, rule: &Rc<ToolRule>) {
        let unmatched = || Matches { rule: rule.clone(), tools: BTreeSet::new(), lacking: BTreeMap::new() };
        self.0.entry(rule.to_string()).or_insert_with(unmatched);
    }

    pub fn note(&mut self, tool: &ToolOutline, rules: &MatchingRules, is_offered: bool) {
        for rule in &rules.0 {
            let Some(matches) = self.0.get_mut(&rule.to_string()) else { continue };
            matches.tools.insert(tool.name.clone());
            for argument in rule.arguments.iter().filter(|it| is_offered && !tool.has(&it.name)) {
                matches.lacking.entry(argument.name.clone()).or_default().insert(tool.name.clone());
            }
        }
    }

    /// One sentence for each finding.
    pub fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        for Matches { rule, tools, lacking } in self.0.values() {
            findings.extend(tools.is_empty().then(|| format!("The rule {rule} matches no tool")));
            for (name, without) in lacking {
                let is_demanded = rule.arguments.iter().any(|it| it.name == *name && it.fixed.is_none());
                let effect = if is_demanded { "so such a call is refused" } else { "and is sent all the same" };
                let names = without.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
                findings.push(format!("In the rule {rule}, {name} matches no argument of {names}, {effect}"));
            }
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::super::bounds::ArgumentRule;
    use super::*;

    #[test]
    fn a_rule_without_a_tool_and_an_argument_that_a_tool_lacks_are_found() {
        let arguments = ["path", "pth"].map(|name| ArgumentRule { name: name.into(), ..Default::default() }).into();
        let rules = [ToolRule { arguments, ..ToolRule::for_test("re*") }, ToolRule::for_test("typo")].map(Rc::new);
        let mut review = RuleReview::default();
        rules.iter().for_each(|rule| review.expect(rule));
        let tool = ToolOutline::of(r#"{"name":"read","inputSchema":{"properties":{"path":{}}}}"#).unwrap();
        review.note(&tool, &MatchingRules(rules[..1].iter().collect()), true);
        let lacking = "In the rule re* of server s, pth matches no argument of read, so such a call is refused";
        assert_eq!(review.findings(), [lacking, "The rule typo of server s matches no tool"]);
    }
}
