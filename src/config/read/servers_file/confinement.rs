//! The keys that confine an entry's children: the gateway's own, and those of VS Code.

use super::entry::{ServerEntry, must_be, quoted};
use crate::config::protections::squash;
use crate::config::read::confinement::{A_USER, WantedConfinement};
use crate::config::read::dialect::{scalar, strings};
use crate::config::read::variables::TextUse;
use crate::config::remote::is_localhost;
use crate::config::sandbox::Network;
use crate::config::sandbox::hosts::{HostList, HostPattern};
use crate::config::units;
use crate::sys::landlock::PathAccess;
use crate::sys::users;
use serde_json::Value;
use std::path::PathBuf;

pub const KEYS: [&str; 9] = [
    "childMemory",
    "childProcesses",
    "childUser",
    "sandbox",
    "sandboxEnabled",
    "allowRead",
    "allowWrite",
    "allowNet",
    "passEnv",
];
const RULES: [&str; 4] = ["allowRead", "allowWrite", "allowNet", "passEnv"];
const VS_CODE_RULES: [(&str, &[&str]); 2] =
    [("filesystem", &["allowWrite", "denyRead", "denyWrite"]), ("network", &["allowedDomains", "deniedDomains"])];

/// How people begin a key when they mean one of these.
const STEMS: [(&str, &str); 8] = [
    ("allownet", "allowNet"),
    ("allowread", "allowRead"),
    ("allowwrit", "allowWrite"),
    ("childmem", "childMemory"),
    ("childproc", "childProcesses"),
    ("sandboxed", "sandbox"),
    ("denyread", "sandbox.filesystem.denyRead"),
    ("denywrit", "sandbox.filesystem.denyWrite"),
];

pub fn meant_by(key: &str) -> Option<&'static str> {
    STEMS.iter().find(|(stem, _)| squash(key).starts_with(stem)).map(|(_, meant)| *meant)
}

pub fn check_top_level(root: &Value, flags: &WantedConfinement) -> Result<(), String> {
    let is_set = |key: &&str| !matches!(root[key], Value::Null | Value::Bool(false) | Value::Object(_));
    for key in KEYS.into_iter().filter(is_set) {
        let complaint = format!("\"{key}\" confines nothing at the top of the file; put it in each entry");
        match key {
            "sandbox" if flags.is_sandboxed => {}
            "sandbox" => return Err(format!("{complaint}, or give --sandbox")),
            _ => return Err(complaint),
        }
    }
    Ok(())
}

fn words(key: &str, value: Option<&Value>) -> Result<Vec<String>, String> {
    let words = value.filter(|value| !value.is_null()).map_or(Some(Vec::new()), strings);
    words.ok_or_else(|| must_be(key, "an array of strings"))
}

impl ServerEntry<'_> {
    pub(super) fn confinement(&mut self) -> Result<WantedConfinement, String> {
        let mut request = self.file.confinement.clone();
        request.is_as_written = self.switch("asWritten")?.unwrap_or(request.is_as_written);
        let memory = self.parsed("childMemory", "a size", |text| units::size(text).filter(|&size| size > 0))?;
        let processes = self.parsed("childProcesses", "above 0", |text| units::count(text).filter(|&it| it > 0))?;
        request.bounds.memory = memory.or(request.bounds.memory);
        request.bounds.processes = processes.or(request.bounds.processes);
        if let Some(name) = self.get("childUser").map(|value| scalar(value).unwrap_or_default()) {
            let unknown = || must_be("childUser", A_USER);
            request.user = Some(users::find(name.trim()).ok_or_else(unknown)?);
        }
        let has_vs_code_rules = self.value["sandbox"].is_object();
        let switches = [self.switch("sandboxEnabled")?, if has_vs_code_rules { None } else { self.switch("sandbox")? }];
        if request.is_sandboxed && switches.contains(&Some(false)) {
            self.warnings.push("it is sandboxed all the same, since an entry cannot switch --sandbox off".into());
        }
        request.is_sandboxed |= switches.contains(&Some(true));
        if request.is_sandboxed {
            self.own_rules(&mut request)?;
            if has_vs_code_rules || switches[0] == Some(true) {
                self.vs_code_rules(&mut request)?;
            }
            self.denials(&self.file.root["sandbox"], &mut request)?;
        } else if let Some(key) = self.spelling(&RULES).filter(|_| !switches.contains(&Some(false))) {
            return Err(format!("\"{key}\" would confine nothing without \"sandbox\": true"));
        } else if has_vs_code_rules && switches[0].is_none() {
            if self.get("sandbox/enabled").is_some_and(|value| value != false) {
                return Err("\"sandbox.enabled\" would confine nothing; write \"sandbox\": true".into());
            }
            self.warnings.push("\"sandbox\" protects nothing without \"sandboxEnabled\": true".into());
        }
        request.check()?;
        Ok(request)
    }

    fn paths(&mut self, key: &str, value: Option<&Value>) -> Result<Vec<PathBuf>, String> {
        let path = |text: &String| match self.expand(key, text.trim(), TextUse::Value)?.as_str() {
            // That would be the whole workspace.
            "" => Err(format!("{} holds an empty path", quoted(key))),
            text => self.variables.path(text),
        };
        words(key, value)?.iter().map(path).collect()
    }

    fn own_rules(&mut self, request: &mut WantedConfinement) -> Result<(), String> {
        for (key, access) in [("allowRead", PathAccess::Read), ("allowWrite", PathAccess::Write)] {
            request.grants.extend(self.paths(key, self.get(key))?.into_iter().map(|path| (path, access)));
        }
        if let Some(value) = self.get("allowNet") {
            let network = Network::parse(&words("allowNet", Some(value))?);
            request.network = Some(network.map_err(|error| format!("\"allowNet\" {error}"))?);
        }
        for key in ["passEnv", "env_keys"] {
            request.passed.extend(words(key, self.get(key))?);
        }
        Ok(())
    }

    /// In VS Code a sandboxed server reaches only the domains that are listed, in its entry or at the top of the file.
    fn vs_code_rules(&mut self, request: &mut WantedConfinement) -> Result<(), String> {
        let key = "sandbox/filesystem/allowWrite";
        let rules = self.value;
        for path in self.paths(key, self.get(key))? {
            if path.exists() {
                request.grants.push((path, PathAccess::Write));
            } else {
                self.warnings.push(format!("{} is not writable: it is a pattern, or is missing", path.display()));
            }
        }
        if request.network.is_none() {
            let mut domains = Vec::new();
            for place in [rules, self.file.root] {
                domains.extend(words("allowedDomains", place["sandbox"]["network"].get("allowedDomains"))?);
            }
            if !domains.iter().any(|domain| domain == "*") {
                request.network = Some(Network::Hosts(self.allowed_domains(&domains)));
            }
        }
        self.denials(&rules["sandbox"], request)
    }

    fn allowed_domains(&mut self, domains: &[String]) -> HostList {
        let mut list = HostList::default();
        for domain in domains {
            match HostPattern::parse(domain) {
                Ok(pattern) => list.allowed.push(pattern),
                Err(error) => self.warnings.push(format!("in \"allowedDomains\", {error}")),
            }
        }
        list
    }

    fn denied_domains(&mut self, domains: &[String], request: &mut WantedConfinement) -> Result<(), String> {
        // No name opens this machine in any case.
        for domain in domains.iter().filter(|domain| !is_localhost(domain.trim())) {
            let pattern = HostPattern::parse(domain).map_err(|error| format!("in \"deniedDomains\", {error}"))?;
            let every_name = || Network::Hosts(self.allowed_domains(&["*".into()]));
            match request.network.get_or_insert_with(every_name) {
                Network::Hosts(list) => list.denied.push(pattern),
                Network::None => {}
                Network::Any | Network::Ports(_) => {
                    self.warnings
                        .push(format!("{pattern} is not denied, since \"allowNet\" opens ports on every host"));
                }
            }
        }
        Ok(())
    }

    fn denials(&mut self, rules: &Value, request: &mut WantedConfinement) -> Result<(), String> {
        for (group, members) in rules.as_object().into_iter().flatten() {
            let known = VS_CODE_RULES.iter().find(|(name, _)| name == group).map(|it| it.1);
            let is_known = |key: &String| known.is_some_and(|known| known.contains(&key.as_str()));
            if !members.as_object().is_some_and(|members| members.keys().all(is_known)) {
                return Err(format!("\"sandbox.{group}\" holds a rule that is not known"));
            }
        }
        for (key, left) in [("denyRead", PathAccess::None), ("denyWrite", PathAccess::Read)] {
            for path in self.paths(key, rules["filesystem"].get(key))? {
                let is_plain = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
                let plain: PathBuf = path.iter().take_while(is_plain).collect();
                if plain != path {
                    self.warnings.push(format!("\"{key}\" has a pattern, so it covers all of {}", plain.display()));
                }
                request.ceilings.push((plain, left));
            }
        }
        self.denied_domains(&words("deniedDomains", rules["network"].get("deniedDomains"))?, request)
    }
}
