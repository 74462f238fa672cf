//! What one server's entry, or one caller's, says about tools: which are offered, and under which rules.

use super::patterns::Pattern;
use super::rules::ToolRules;

#[derive(Clone, Debug, PartialEq)]
struct DeniedTools {
    pattern: Pattern,
    exceptions: Vec<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolFilter {
    /// A name must match every one of these lists.
    allowed: Vec<Vec<Pattern>>,
    denied: Vec<DeniedTools>,
    pub rules: ToolRules,
}

impl ToolFilter {
    pub fn allow_only(&mut self, patterns: &[String]) {
        if patterns != ["*"] {
            self.allowed.push(patterns.iter().map(|text| Pattern::of_own_names(text)).collect());
        }
    }

    /// For one server's entry, where `git*` means some of the tools of `git` and not all.
    pub fn deny(&mut self, patterns: &[String]) {
        patterns.iter().for_each(|text| self.deny_except(Pattern::of_own_names(text), Vec::new()));
    }

    /// For a rule about all servers, which holds for whichever name a client sees.
    pub fn deny_by_any_name(&mut self, patterns: &[String]) {
        patterns.iter().for_each(|text| self.deny_except(Pattern::of_any_name(text), Vec::new()));
    }

    pub fn deny_except(&mut self, pattern: Pattern, exceptions: Vec<Pattern>) {
        self.denied.push(DeniedTools { pattern, exceptions });
    }

    /// Those that should match some tool. A client's own lists also name the tools that are built into it.
    pub fn patterns(&self) -> Vec<Pattern> {
        let all = self.allowed.iter().flatten().chain(self.denied.iter().map(|denial| &denial.pattern));
        all.filter(|pattern| !pattern.is_qualified()).cloned().collect()
    }

    pub fn rule_patterns(&self) -> impl Iterator<Item = Pattern> {
        self.rules.iter().map(|rule| rule.pattern.clone())
    }

    /// One line for each list of patterns, and for each rule.
    pub fn describe(&self) -> Vec<String> {
        let line = |texts: Vec<String>| format!("{texts:?}");
        let allowed = self.allowed.iter().map(|list| line(list.iter().map(|it| it.text.clone()).collect()));
        let denial = |it: &DeniedTools| format!("{:?}", (&it.pattern.text, &it.pattern.naming, &it.exceptions));
        let rules = self.rules.iter().map(|rule| format!("{rule:?}"));
        allowed.chain([line(self.denied.iter().map(denial).collect())]).chain(rules).collect()
    }

    pub fn is_open(&self) -> bool {
        self.allowed.is_empty() && self.denied.is_empty() && self.rules.is_empty()
    }

    /// `is_meant` says whether a pattern matches the tool.
    pub(super) fn permits(&self, is_meant: impl Fn(&Pattern) -> bool) -> bool {
        let matches = |patterns: &[Pattern]| patterns.iter().any(&is_meant);
        let is_denied = |denial: &DeniedTools| is_meant(&denial.pattern) && !matches(&denial.exceptions);
        self.allowed.iter().all(|list| matches(list)) && !self.denied.iter().any(is_denied)
    }
}

#[cfg(test)]
mod tests {
    use super::super::merged_names::Namespace;
    use super::*;

    fn permitted(prefix: &str, rule: fn(&mut ToolFilter, &[String]), pattern: &str) -> String {
        let mut filter = ToolFilter::default();
        rule(&mut filter, &[pattern.into()]);
        ["read", "read.all", "write"]
            .into_iter()
            .filter(|name| filter.permits(|it| it.matches(Namespace { server: "s", prefix }, name)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn an_allowance_matches_a_merged_name_only_if_it_is_plainly_written_for_one() {
        assert_eq!(permitted("reader__", ToolFilter::allow_only, "read*"), "read read.all");
        assert_eq!(permitted("git__", ToolFilter::allow_only, "git__read_all"), "read.all");
        assert_eq!(permitted("git__", ToolFilter::allow_only, "*__write"), "write");
    }

    #[test]
    fn a_denial_for_all_servers_matches_any_name_that_a_client_sees() {
        for (prefix, pattern) in [("git__", "*__read*"), ("gh_", "*_read*"), ("git__", "g*read*"), ("", "read*")] {
            assert_eq!(permitted(prefix, ToolFilter::deny_by_any_name, pattern), "write", "{pattern}");
        }
        assert_eq!(permitted("git__", ToolFilter::deny_by_any_name, "files__*"), "read read.all write");
        assert_eq!(permitted("reader__", ToolFilter::deny, "read*"), "write");
    }
}
