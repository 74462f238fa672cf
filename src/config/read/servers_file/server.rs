//! Makes a server of one entry.

use super::confinement;
use super::entry::{ServerEntry, Surroundings, must_be};
use super::server_lists::ServerLists;
use crate::config::flags::{self, Mark};
use crate::config::model::ServerConfig;
use crate::config::read::dialect::{at, scalar};
use crate::config::read::tool_rules::{self, RuleReader};
use crate::config::settings::Settings;
use crate::config::settings::policy::Policy;
use crate::config::units;
use crate::limits;
use crate::mcp::merged_names;
use crate::mcp::rules::RuleOwner;
use crate::mcp::tools::{Pattern, UnmatchedPatterns};
use serde_json::Value;

pub fn is_off(lists: &ServerLists, name: &str, entry: &Value) -> Result<bool, String> {
    for (key, means_off) in
        [("disabled", true), ("options/disabled", true), ("enabled", false), ("options/enabled", false)]
    {
        let Some(value) = at(entry, key) else { continue };
        let switch = scalar(value).and_then(|text| units::switch(&text));
        if switch.ok_or_else(|| must_be(key, "true or false"))? == means_off {
            return Ok(true);
        }
    }
    Ok(lists.exclude(name, entry))
}

/// The policy that each entry starts from.
pub fn read_top_level(file: &Surroundings, flags: &Policy) -> Result<Policy, String> {
    confinement::check_top_level(file.root, file.confinement)?;
    let mut tools = ServerEntry::new("", file.root, file).common_tools(flags.tools.clone())?;
    super::stray_keys::check_spelling_of_rules(file.root)?;
    tools.rules.add(RuleReader { owner: RuleOwner::File, variables: file.variables }.read(file.root)?);
    Ok(Policy { tools, ..flags.clone() })
}

impl ServerEntry<'_> {
    /// `None` is an entry that is switched off, or of a kind that the gateway does not serve.
    pub fn read(&mut self, defaults: &Policy, group: Option<&Value>) -> Result<Option<ServerConfig>, String> {
        if !self.value.is_object() || self.name.is_empty() {
            return Err("an entry must be an object with a name".into());
        }
        if is_off(self.file.lists, self.name, self.value)? {
            return Ok(None);
        }
        let mut policy = defaults.with(&self.settings()?)?;
        if let Some(group) = group {
            policy.tools = ServerEntry::new(self.name, group, self.file).tools(policy.tools)?;
        }
        policy.tools = self.tools(policy.tools)?;
        let rules = |owner, holder| RuleReader { owner, variables: self.variables }.read(holder);
        policy.tools.rules.add(rules(RuleOwner::Group, group.unwrap_or(&Value::Null))?);
        // A member that has no rules of its own has been given a copy of its group's.
        let has_own = group.is_none_or(|group| group.get(tool_rules::KEY) != self.value.get(tool_rules::KEY));
        let own_rules = if has_own { rules(RuleOwner::Entry(self.name.into()), self.value)? } else { Vec::new() };
        let mut watched: Vec<Pattern> = own_rules.iter().map(|rule| rule.pattern.clone()).collect();
        policy.tools.rules.add(own_rules);
        let Some(source) = self.source()? else { return Ok(None) };
        self.check_keys(&source)?;
        let prefix = match self.parsed("prefix", "a string", |text| Some(merged_names::chosen_prefix(text.trim())))? {
            Some(chosen) => chosen,
            None if self.get("toolPrefix").is_some() => policy.tool_prefix.clone(),
            None => format!("{}{}", policy.tool_prefix, merged_names::default_prefix(self.name)),
        };
        let server =
            ServerConfig { is_member: group.is_some(), ..ServerConfig::new(self.name, prefix, source, policy) };
        // `--check` has its own report of them.
        if !self.variables.settings.is_check()? {
            watched.extend(self.own_denials()?.patterns());
            UnmatchedPatterns::watch(&format!("server \"{}\"", self.name), watched, &[&server.unmatched]);
        }
        Ok(Some(server))
    }

    /// The keys that stand for flags.
    fn settings(&self) -> Result<Settings, String> {
        let mut settings = Settings { is_entry: true, ..Settings::default() };
        for key in flags::marked(Mark::InEntry) {
            if let Some(text) = self.parsed(key, "one value", |text| Some(text.to_owned()))? {
                settings.default_to(key, vec![text]);
            }
        }
        for (key, unit) in [("startup_timeout_sec", "s"), ("startup_timeout_ms", "ms")] {
            let time = |text: &str| Some(format!("{text}{unit}")).filter(|it| units::time(it).is_some());
            if let Some(time) =
                self.parsed(key, "a number", time)?.filter(|it| units::time(it) > Some(limits::LIST_TIMEOUT))
            {
                settings.default_to("listTimeout", vec![time]);
            }
        }
        Ok(settings)
    }
}
