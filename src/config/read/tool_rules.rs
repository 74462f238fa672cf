//! Reads `toolRules`, of an entry or of a caller. It fails closed: whatever it does not understand is an error.

use super::variables::{Expander, Locals, TextUse};
use crate::config::units;
use crate::limits::LABEL_BYTES;
use crate::mcp::rules::{ArgumentRule, Confirm, RuleOwner, ToolRule, ValueList};
use crate::mcp::tools::Pattern;
use crate::sys::paths::PathWalk;
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::path::PathBuf;
use wildmatch::WildMatch;

pub const KEY: &str = "toolRules";
const RULE_KEYS: [&str; 4] = ["name", "description", "confirm", "arguments"];
const ARGUMENT_KEYS: [&str; 4] = ["fixed", "allow", "deny", "under"];

fn object(value: &Value) -> Result<&Map<String, Value>, String> {
    value.as_object().ok_or_else(|| "it must be an object".into())
}

fn with_keys<'a>(value: &'a Value, known: &[&str]) -> Result<&'a Map<String, Value>, String> {
    let members = object(value)?;
    let Some(unknown) = members.keys().find(|key| !known.contains(&key.as_str())) else { return Ok(members) };
    Err(format!("\"{}\" is not a known key; the keys are {}", unknown.escape_debug(), known.join(", ")))
}

fn within(key: &str) -> impl Fn(String) -> String {
    move |error| format!("\"{}\": {error}", key.escape_debug())
}

/// One value stands for a list of one.
fn items(value: &Value) -> Result<&[Value], String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if items.is_empty() { Err("it needs at least one value".into()) } else { Ok(items) }
}

fn confirm(value: &Value) -> Result<Confirm, String> {
    match value.as_bool().or_else(|| units::switch(value.as_str()?)) {
        Some(true) => Ok(Confirm::Always),
        Some(false) => Ok(Confirm::Never),
        None if value == "writes" => Ok(Confirm::Writes),
        None => Err("it must be true, false or \"writes\"".into()),
    }
}

fn new_name(value: &Value) -> Result<String, String> {
    let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let name = value.as_str().map(str::trim).filter(is_plain).filter(|name| (1..=LABEL_BYTES).contains(&name.len()));
    name.map(Into::into).ok_or_else(|| format!("it must be 1 to {LABEL_BYTES} letters, digits and _-."))
}

pub struct RuleReader<'a> {
    pub owner: RuleOwner,
    pub variables: &'a Expander<'a>,
}

impl RuleReader<'_> {
    /// `holder` is the object that may have the key.
    pub fn read(&self, holder: &Value) -> Result<Vec<ToolRule>, String> {
        holder.get(KEY).map_or(Ok(Vec::new()), |rules| self.rules(rules)).map_err(within(KEY))
    }

    fn rules(&self, value: &Value) -> Result<Vec<ToolRule>, String> {
        let rules = object(value)?.iter().map(|(key, rule)| self.rule(key, rule).map_err(within(key)));
        let rules: Vec<ToolRule> = rules.collect::<Result<_, _>>()?;
        let mut names = BTreeSet::new();
        let twice = rules.iter().filter_map(|rule| rule.name.clone()).find(|name| !names.insert(name.clone()));
        twice.map_or(Ok(rules), |name| Err(format!("two tools cannot both be named \"{name}\"")))
    }

    fn rule(&self, key: &str, value: &Value) -> Result<ToolRule, String> {
        let keys = with_keys(value, &RULE_KEYS)?;
        let is_callers = matches!(self.owner, RuleOwner::Caller(_));
        let pattern = match self.owner {
            _ if key.trim().is_empty() || key.contains(',') => return Err("it is not one name or pattern".into()),
            RuleOwner::Entry(_) | RuleOwner::Group => Pattern::of_own_names(key),
            RuleOwner::File | RuleOwner::Caller(_) => Pattern::of_any_name(key),
        };
        if is_callers && (keys.contains_key("name") || keys.contains_key("description")) {
            return Err("a caller's rule can only narrow, so it has no \"name\" or \"description\"".into());
        }
        if keys.contains_key("name") && !(pattern.is_one_name() && matches!(self.owner, RuleOwner::Entry(_))) {
            return Err("\"name\" needs one tool's own name as the key, in that server's own entry".into());
        }
        let description = |value: &Value| value.as_str().map(Into::into).ok_or("it must be a string".to_owned());
        let arguments = keys.get("arguments").map(|arguments| self.arguments(arguments)).transpose();
        Ok(ToolRule {
            owner: self.owner.clone(),
            pattern: pattern.in_any_case(),
            name: keys.get("name").map(new_name).transpose().map_err(within("name"))?,
            description: keys.get("description").map(description).transpose().map_err(within("description"))?,
            confirm: keys.get("confirm").map(confirm).transpose().map_err(within("confirm"))?.unwrap_or_default(),
            arguments: arguments.map_err(within("arguments"))?.unwrap_or_default(),
        })
    }

    fn arguments(&self, value: &Value) -> Result<Vec<ArgumentRule>, String> {
        object(value)?.iter().map(|(name, rule)| self.argument(name, rule).map_err(within(name))).collect()
    }

    fn argument(&self, name: &str, value: &Value) -> Result<ArgumentRule, String> {
        let keys = with_keys(value, &ARGUMENT_KEYS)?;
        if keys.is_empty() {
            return Err(format!("it needs one of {}", ARGUMENT_KEYS.join(", ")));
        }
        let list = |key, pattern| keys.get(key).map(|it| self.values(it, pattern)).transpose().map_err(within(key));
        let fixed = keys.get("fixed").map(|value| self.expanded(value)).transpose().map_err(within("fixed"))?;
        Ok(ArgumentRule {
            name: name.trim().into(),
            fixed: fixed.map(|value| value.to_string()),
            allow: list("allow", WildMatch::new)?,
            deny: list("deny", |text| WildMatch::new_case_insensitive(text.trim()))?,
            under: keys.get("under").map(|folders| self.folders(folders)).transpose().map_err(within("under"))?,
        })
    }

    fn text(&self, text: &str) -> Result<String, String> {
        self.variables.expand(text, TextUse::Value, &Locals::new())
    }

    fn expanded(&self, value: &Value) -> Result<Value, String> {
        match value {
            Value::String(text) => self.text(text).map(Value::String),
            Value::Array(items) => items.iter().map(|item| self.expanded(item)).collect(),
            Value::Object(members) => members.iter().map(|(key, it)| Ok((key, self.expanded(it)?))).collect(),
            Value::Null | Value::Bool(_) | Value::Number(_) => Ok(value.clone()),
        }
    }

    fn values(&self, value: &Value, pattern: fn(&str) -> WildMatch) -> Result<ValueList, String> {
        let mut list = ValueList::default();
        for item in items(value)? {
            match item {
                Value::String(text) => list.patterns.push(pattern(&self.text(text)?)),
                Value::Number(number) => list.numbers.extend(number.as_f64()),
                Value::Bool(switch) => list.switches.push(*switch),
                _ => return Err("it must list patterns, numbers, true or false".into()),
            }
        }
        Ok(list)
    }

    /// Their links are followed now, so that a server cannot move a bound later.
    fn folders(&self, value: &Value) -> Result<Vec<PathBuf>, String> {
        let folder = |item: &Value| {
            let text = self.text(item.as_str().ok_or("it must list folders")?.trim())?;
            if text.is_empty() || text.contains('*') {
                return Err("it must list folders, each written out".to_owned());
            }
            let path = self.variables.path(&text)?;
            PathWalk::default().resolve(&path).map_err(|error| format!("cannot follow {}: {error}", path.display()))
        };
        items(value)?.iter().map(folder).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::variables::tests::with_variables;
    use super::*;
    use serde_json::json;

    fn error_of(owner: &RuleOwner, rules: &Value) -> String {
        let read =
            |variables: &Expander| RuleReader { owner: owner.clone(), variables }.read(&json!({KEY: rules})).err();
        with_variables(read).unwrap_or_default()
    }

    #[test]
    fn whatever_would_leave_a_tool_less_guarded_than_it_seems_is_an_error() {
        let bound = |rule: Value| json!({"t": {"arguments": {"a": rule}}});
        for (rules, cause) in [
            (json!(null), "must be an object"),
            (json!({"t": true}), "\"t\": it must be an object"),
            (json!({"t": {"confirms": true}}), "\"confirms\" is not a known key"),
            (json!({"t": {"confirm": "write"}}), "true, false or \"writes\""),
            (json!({"t": {"confirm": null}}), "true, false or \"writes\""),
            (json!({"a, b": {}}), "not one name or pattern"),
            (json!({"t*": {"name": "u"}}), "one tool's own name"),
            (json!({"t": {"name": "a b"}}), "letters, digits"),
            (json!({"t": {"name": "v"}, "u": {"name": "v"}}), "both be named"),
            (bound(json!({})), "needs one of"),
            (bound(json!({"allowed": ["x"]})), "not a known key"),
            (bound(json!({"deny": []})), "at least one value"),
            (bound(json!({"deny": [null]})), "must list patterns"),
            (bound(json!({"under": [""]})), "must list folders"),
            (bound(json!({"under": ["/srv/*"]})), "each written out"),
            (bound(json!({"fixed": ["${UNSET}"]})), "UNSET"),
        ] {
            let error = error_of(&RuleOwner::Entry("s".into()), &rules);
            assert!(error.starts_with("\"toolRules\": ") && error.contains(cause), "{rules}: {error}");
        }
        assert!(error_of(&RuleOwner::Caller("c".into()), &json!({"t": {"description": ""}})).contains("only narrow"));
    }
}
