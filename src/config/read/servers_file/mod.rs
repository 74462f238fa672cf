//! Reads a servers file.

mod client_rules;
mod confinement;
mod endpoints;
mod entry;
mod groups;
pub mod locks;
mod mounts;
mod oauth;
mod server;
mod server_lists;
mod source;
mod stray_keys;
mod tools;

use super::allowance::Allowance;
use super::confinement::{WantedConfinement, settle_sandboxes};
use super::dialect::{self, Dialect, Entries};
use super::formats;
use super::mentions::Mentions;
use super::plugins;
use super::variables::{Expander, Locals, TextUse};
use crate::config::access::{Access, Cors};
use crate::config::model::{Output, ServerConfig, Unserved};
use crate::config::remote::{self, Headers};
use crate::config::settings::Settings;
use crate::config::settings::http::{Endpoints, HttpConfig, Mount};
use crate::config::settings::policy::Policy;
use crate::config::text_file::read_text;
use endpoints::EndpointReader;
use entry::{ServerEntry, Surroundings};
use groups::Groups;
use locks::FileKeys;
use serde_json::{Map, Value};
use server_lists::ServerLists;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// The flags that supergateway's file may set at its top, under their own names.
pub const TOP_KEYS: [&str; 15] = [
    "port",
    "logLevel",
    "logFormat",
    "exitWithProcess",
    "outputTransport",
    "baseUrl",
    "ssePath",
    "messagePath",
    "streamableHttpPath",
    "healthEndpoint",
    "healthCheck",
    "toolPrefix",
    "stateful",
    "sessionTimeout",
    "protocolVersion",
];

#[derive(Default)]
pub struct ReadServers {
    pub served: Vec<ServerConfig>,
    pub unserved: Vec<Unserved>,
    pub left_out: Vec<Unserved>,
    /// By the whole file.
    pub mentions: Mentions,
    /// By each entry.
    pub own_mentions: BTreeMap<String, Mentions>,
}

pub struct ServersFile {
    path: PathBuf,
    folder: PathBuf,
    root: Value,
    dialect: Dialect,
    /// The files that it takes its servers from, if it is a plugin's manifest.
    included: Vec<PathBuf>,
    groups: Groups,
}

impl ServersFile {
    pub fn load(path: &Path, warnings: &mut Vec<String>) -> Result<Self, String> {
        let text = match formats::abridged::read(path) {
            Some(abridged) => abridged.map_err(|error| format!("{}: {error}", path.display()))?,
            None => read_text(path)?,
        };
        about(path, warnings, |warnings| {
            let mut root = formats::parse(path, &text, warnings)?;
            let absolute = std::path::absolute(path).map_err(|error| error.to_string())?;
            let folder = absolute.parent().unwrap_or(&absolute).to_owned();
            let included = plugins::unfold(&mut root, &absolute, dialect::workspace(&folder), warnings)?;
            let entries = dialect::entries(&root, warnings)?;
            let dialect = Dialect::of(&absolute, &root, &entries);
            let groups = Groups::read(&entries, &ServerLists::read(&root)?);
            Ok(Self { path: path.into(), folder, root, dialect, included, groups })
        })
    }

    /// `load` has reported what is wrong with them.
    fn written_entries(&self) -> Entries<'_> {
        dialect::entries(&self.root, &mut Vec::new()).unwrap_or_default()
    }

    /// With each group's own servers in its place.
    fn entries(&self) -> Entries<'_> {
        let plain = self.written_entries().into_iter().filter(|(_, entry)| !groups::is_group(entry));
        plain.chain(self.groups.members.iter().map(|member| (&*member.name, &member.entry))).collect()
    }

    /// The written ones that the file does not switch off.
    fn entries_on(&self) -> Entries<'_> {
        let mut entries = self.written_entries();
        if let Ok(lists) = self.lists() {
            entries.retain(|(name, entry)| !server::is_off(&lists, name, entry).unwrap_or(false));
        }
        entries
    }

    /// Its only entry, if the file asks for that on stdio.
    fn stdio_entry(&self) -> Option<&str> {
        let [(name, entry)] = self.entries_on()[..] else { return None };
        let chooser = if dialect::at(entry, "outputTransport").is_some() { entry } else { &self.root };
        endpoints::asks_for_stdio(chooser).then_some(name)
    }

    /// Each one's name and members.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.groups.served.iter().map(|group| (&*group.name, &group.members))
    }

    /// A client may mean something else by `path`, so a flaw costs an entry only its further URLs.
    pub fn mounts(&self, http: &HttpConfig, served: &[ServerConfig], warnings: &mut Vec<String>) -> Vec<Mount> {
        let names: BTreeSet<&str> = served.iter().map(|it| &*it.name).chain(self.groups().map(|it| it.0)).collect();
        let mut owners: BTreeMap<String, &str> = BTreeMap::new();
        let mut found = Vec::new();
        let stdio_entry = self.stdio_entry().filter(|_| http.usual_output == Output::Stdio);
        for (name, entry) in self.written_entries().into_iter().filter(|(name, _)| names.contains(name)) {
            let mount = mounts::read(name, entry, http, stdio_entry == Some(name)).and_then(|mount| {
                for path in mount.iter().flat_map(Mount::paths) {
                    let owner = *owners.entry(path.to_lowercase()).or_insert(name);
                    if owner != name {
                        return Err(format!("\"{owner}\" is served at {path}"));
                    }
                }
                Ok(mount)
            });
            match mount {
                Ok(mount) => found.extend(mount),
                Err(flaw) => warnings.push(format!("server \"{name}\": ignoring its own paths, because {flaw}")),
            }
        }
        found
    }

    /// The servers and supergateway's keys, without the rest of a client's file.
    pub fn own_part(&self) -> Map<String, Value> {
        let more = ["host", "cors", "tools", "toolRules", "apiKey", "apiKeyFile", "headers", "oauth2Bearer"];
        let keys = TOP_KEYS.into_iter().chain(more).filter_map(|key| Some((key.into(), self.root.get(key)?.clone())));
        let entries = self.written_entries().into_iter().map(|(name, entry)| (name, entry.clone())).collect();
        keys.chain([("mcpServers".into(), entries)]).collect()
    }

    /// The flags, and under them the keys of supergateway's file.
    pub fn with_defaults(&self, flags: &Settings) -> Result<Settings, String> {
        let mut settings = flags.clone();
        if self.stdio_entry().is_some() {
            settings.default_to("outputTransport", vec!["stdio".into()]);
        }
        for key in TOP_KEYS.into_iter().filter(|_| self.root["mcpServers"].is_object()) {
            let Some(texts) = dialect::at(&self.root, key).and_then(dialect::strings) else { continue };
            let expand = |text: &String| self.variables(flags).expand(text, TextUse::Value, &Locals::new());
            let values: Result<Vec<String>, String> = texts.iter().map(expand).collect();
            let values = values.map_err(|it| format!("{}: \"{key}\": {it}", self.path.display()))?;
            // Clients have levels of their own under this name.
            if key != "logLevel" || values.iter().all(|level| ["debug", "info", "none"].contains(&level.as_str())) {
                settings.default_to(key, values);
            }
        }
        Ok(settings)
    }

    fn lists(&self) -> Result<ServerLists<'_>, String> {
        ServerLists::read(&self.root).map_err(|error| format!("{}: {error}", self.path.display()))
    }

    fn variables<'a>(&'a self, settings: &'a Settings) -> Expander<'a> {
        Expander {
            settings,
            folder: &self.folder,
            workspace: dialect::workspace(&self.folder),
            inputs: &self.root["inputs"],
            dialect: self.dialect,
            allowance: Allowance::default(),
        }
    }

    /// The flags, and under them what another gateway's file says about who may connect.
    pub fn beneath(&self, flags: &Settings) -> Result<Settings, String> {
        let mut settings = flags.clone();
        for (key, flag) in [
            ("host", "host"),
            ("mcpProxy/addr", "host"),
            ("cors", "cors"),
            ("allowedHosts", "allowedHosts"),
            ("allowHost", "allowedHosts"),
        ] {
            let Some(texts) = dialect::at(&self.root, key).filter(|it| !it.is_boolean()).and_then(dialect::strings)
            else {
                continue;
            };
            let expand = |text: &String| self.variables(flags).expand(text, TextUse::Value, &Locals::new());
            let values: Result<Vec<String>, String> = texts.iter().map(expand).collect();
            let mut values = values.map_err(|it| format!("{}: \"{key}\": {it}", self.path.display()))?;
            match key {
                "mcpProxy/addr" => values.iter_mut().for_each(|it| it.truncate(it.rfind(':').unwrap_or(it.len()))),
                "allowHost" => values.extend(["localhost", "127.0.0.1", "[::1]"].map(String::from)),
                _ => {}
            }
            // A file can narrow who connects, but only a flag opens the port to everyone.
            if !values.is_empty() && !values.iter().any(|it| ["", "*", "0.0.0.0", "::", "[::]"].contains(&it.trim())) {
                settings.default_to(flag, values);
            }
        }
        Ok(settings)
    }

    pub fn keys(&self, settings: &Settings) -> Result<FileKeys, String> {
        let flags = ["authToken", "authTokenFile", "callers", "oauthIssuer"];
        let has_token = flags.iter().any(|flag| settings.list(flag).is_some());
        let lists = self.lists()?;
        let mut entries = self.entries();
        entries.retain(|(name, entry)| !server::is_off(&lists, name, entry).unwrap_or(false));
        let keys = FileKeys::read(&self.root, &entries, &self.variables(settings), has_token);
        keys.map_err(|error| format!("{}: {error}", self.path.display()))
    }

    /// How the gateway's URLs and each entry's answer. An entry whose keys cannot be applied joins `off`.
    pub fn endpoints(
        &self,
        settings: &Settings,
        flag_headers: &Headers,
        access: &mut Access,
        off: &mut BTreeMap<String, String>,
        warnings: &mut Vec<String>,
    ) -> Endpoints {
        if endpoints::admits_every_page(&self.root) && settings.list("cors").is_none() {
            match access.demands_token() {
                true => access.cors = Cors::Any,
                false => warnings.push(endpoints::OPEN_TO_EVERY_PAGE.into()),
            }
        }
        let variables = &self.variables(settings);
        let may_admit_every_page = access.demands_token() || matches!(access.cors, Cors::Any);
        let reader = EndpointReader { variables, flag_headers, may_admit_every_page };
        let entries = self.entries_on();
        let mut rules = BTreeMap::new();
        for &(name, entry) in &entries {
            variables.allowance.begin_entry();
            let mut own_warnings = Vec::new();
            // Each server that a group defines has URLs of its own too.
            let members = entry["mcpServers"].as_object().into_iter().flat_map(Map::keys);
            let names = members.map(|member| format!("{name}.{member}")).chain([name.to_owned()]);
            match reader.read(entry, &mut own_warnings).map(|own| own.map(Rc::new)) {
                Ok(own) => rules.extend(names.filter_map(|name| Some((name, own.clone()?)))),
                Err(reason) => off.extend(names.map(|name| (name, reason.clone()))),
            }
            warnings.extend(own_warnings.iter().map(|warning| format!("server \"{name}\": {warning}")));
        }
        let is_for_a_remote = entries.iter().any(|(_, it)| !endpoints::is_local(it) && it["headers"].is_null());
        let response_headers = match is_for_a_remote {
            true => remote::header_lines(flag_headers),
            false => reader.response_headers(&self.root, warnings),
        };
        Endpoints { response_headers, rules }
    }

    pub fn servers(
        &self,
        settings: &Settings,
        access: &Access,
        secret_files: &BTreeSet<PathBuf>,
        keys: &FileKeys,
        warnings: &mut Vec<String>,
    ) -> Result<ReadServers, String> {
        let policy = &Policy::from_flags(settings)?;
        let variables = &self.variables(settings);
        let confinement = &WantedConfinement::from_flags(settings)?;
        let lists = &self.lists()?;
        let file = Surroundings { root: &self.root, lists, variables, access, secret_files, confinement };
        about(&self.path, warnings, |warnings| self.read(&file, policy, keys, warnings))
    }

    fn read(
        &self,
        file: &Surroundings,
        policy: &Policy,
        keys: &FileKeys,
        warnings: &mut Vec<String>,
    ) -> Result<ReadServers, String> {
        let policy = server::read_top_level(file, policy)?;
        let mut servers = ReadServers::default();
        servers.mentions.files.extend(self.included.iter().cloned());
        // The rest of a client's file may hold anything, such as the history of its prompts.
        dialect::server_parts(&self.root).for_each(|part| servers.mentions.add(Mentions::of(&part, file.variables)));
        servers.unserved.clone_from(&self.groups.unserved);
        let flawed_groups = self.groups().filter_map(|(name, _)| keys.unlocked.get_key_value(name));
        servers
            .unserved
            .extend(flawed_groups.map(|(name, reason)| Unserved { name: name.clone(), reason: reason.clone() }));
        servers.left_out.clone_from(&self.groups.left_out);
        let of_groups: BTreeMap<&str, &Value> = self.groups.members.iter().map(|it| (&*it.name, &it.common)).collect();
        for (name, value) in self.entries() {
            file.variables.allowance.begin_entry();
            let mut entry = ServerEntry::new(name, value, file);
            let outcome = match keys.unlocked.get(name) {
                Some(reason) => Err(reason.clone()),
                None => entry.read(&policy, of_groups.get(name).copied()),
            };
            match outcome {
                Ok(Some(server)) => servers.served.push(server),
                Ok(None) => servers.left_out.push(Unserved { name: name.into(), reason: entry.left_out_for.into() }),
                Err(reason) => servers.unserved.push(Unserved { name: name.into(), reason }),
            }
            warnings.extend(entry.warnings.iter().map(|warning| format!("server \"{name}\": {warning}")));
            let mut own = Mentions::of(value, file.variables);
            own.passed.extend(file.confinement.passed.iter().cloned());
            servers.own_mentions.insert(name.into(), own);
        }
        let secrets: Vec<PathBuf> = servers.mentions.files.union(file.secret_files).cloned().collect();
        servers.unserved.extend(settle_sandboxes(&mut servers.served, &secrets));
        if servers.served.is_empty() {
            if !servers.unserved.is_empty() {
                return Err(servers.unserved.iter().map(Unserved::to_string).collect::<Vec<_>>().join("; "));
            }
            warnings.push("no server is enabled".into());
        }
        Ok(servers)
    }
}

/// Puts the file's name before each warning and the error of `step`.
fn about<T>(
    path: &Path,
    warnings: &mut Vec<String>,
    step: impl FnOnce(&mut Vec<String>) -> Result<T, String>,
) -> Result<T, String> {
    let mut own_warnings = Vec::new();
    let outcome = step(&mut own_warnings);
    warnings.extend(own_warnings.iter().map(|warning| format!("{}: {warning}", path.display())));
    outcome.map_err(|error| format!("{}: {error}", path.display()))
}
