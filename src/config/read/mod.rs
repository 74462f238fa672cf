//! Reads the command line, the environment and the files into a `Config`, or into one error that names the cause.

mod access;
mod allowance;
pub mod callers;
pub mod cli;
mod code_cache;
mod confinement;
mod dialect;
mod env_file;
mod formats;
mod gate;
pub mod inheritance;
mod known_secrets;
mod login;
mod mentions;
mod oauth;
mod one_off;
mod plugins;
pub mod printing;
mod program;
mod registries;
mod sandbox;
mod servers;
mod servers_file;
mod telemetry;
mod tool_rules;
mod variables;

use super::access::Access;
use super::mode::Mode;
use super::model::{Config, Limits, Output, ServerConfig, Source, SpareCount, Unserved};
use super::one_off::OneOff;
use super::remote;
use super::sandbox::Sandbox;
use super::settings::Settings;
use super::settings::catalog::CatalogConfig;
use super::settings::catalog::NO_CATALOG_FILE;
use super::settings::http::{Endpoints, HttpConfig};
use super::settings::oversight::Oversight;
use super::settings::policy::Policy;
use super::settings::switches::Switches;
use super::telemetry::TraceConfig;
use crate::base::logging::Format;
use crate::mcp::tools::{ToolFilter, UnmatchedPatterns};
use inheritance::Secrets;
use log::LevelFilter;
use servers_file::{ReadServers, ServersFile};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub fn logging(settings: &Settings) -> Result<(LevelFilter, Format), String> {
    let levels = [("debug", LevelFilter::Debug), ("info", LevelFilter::Info), ("none", LevelFilter::Off)];
    let format = settings.choice("logFormat", &[("text", Format::Text), ("json", Format::Json)])?;
    Ok((settings.choice("logLevel", &levels)?.unwrap_or(LevelFilter::Info), format.unwrap_or(Format::Text)))
}

impl Config {
    pub fn new(mut settings: Settings) -> Result<Self, String> {
        let one_off = OneOff::take_from(&mut settings)?;
        let is_inquiry = matches!(one_off, Some(OneOff::Inquiry(_)));
        let mut warnings = settings.warnings.clone();
        let mut headers = remote::parse_header_flags(settings.list("header").unwrap_or_default(), &mut warnings)?;
        let is_from_file = settings.text("config").is_some();
        let is_demo = settings.is_on("demo")?;
        let file = settings.text("config").map(|path| ServersFile::load(Path::new(path), &mut warnings)).transpose()?;
        let flags = settings;
        let settings = file.as_ref().map_or_else(|| Ok(flags.clone()), |file| file.with_defaults(&flags))?;
        let listens = one_off.is_none() && settings.text("outputTransport") != Some("stdio");
        let listening_file = file.as_ref().filter(|_| listens);
        let settings = listening_file.map_or_else(|| Ok(settings.clone()), |file| file.beneath(&settings))?;
        let mut keys = listening_file.map(|file| file.keys(&settings)).transpose()?.unwrap_or_default();
        let mut tokens = Vec::new();
        let (mut access, of_callers) = Access::new(&settings, &keys.keys, &mut tokens, &mut warnings)?;
        let endpoints = listening_file
            .map(|file| file.endpoints(&settings, &headers, &mut access, &mut keys.unlocked, &mut warnings));
        let mut servers = match is_inquiry {
            true => ReadServers::default(),
            false => {
                servers::read(&settings, file.as_ref(), &access, &of_callers.files, &keys, &mut headers, &mut warnings)?
            }
        };
        let traces = if is_inquiry { None } else { TraceConfig::new(&settings, &mut warnings) };
        servers.mentions.add(of_callers);
        withhold_secrets(&mut servers, &settings, &access, traces.as_deref(), &mut warnings);
        let login_command = login::login_command(&settings, &mut servers)?;
        login::check_caller(&settings, &servers.served, &access, login_command, one_off.is_some())?;
        let ReadServers { served: servers, unserved, left_out, mentions, .. } = servers;
        watch_callers_patterns(&servers, &access, settings.is_check()?);
        let oversight = Oversight::from_flags(&settings)?;
        check_repinned_names(&oversight, &servers, &unserved)?;
        let has_tool_rules =
            servers.iter().map(|it| &it.policy.tools).chain(access.tool_filters()).any(|it| !it.rules.is_empty());
        let secrets = (oversight.has_files() || has_tool_rules)
            .then(|| known_secrets::gather(&settings, &servers, &access, &mentions, &tokens));
        login::check_unused_flags(&settings, &servers, &mut warnings)?;
        let is_bridge = !is_from_file && servers.iter().all(ServerConfig::is_remote);
        let output = if one_off.is_some() { Output::Stdio } else { Output::from_flags(&settings, is_bridge)? };
        let is_stdio_front = output == Output::Stdio && one_off.is_none();
        warnings.extend(what_has_no_effect(&settings, &servers, &access, is_bridge, is_stdio_front));
        if is_stdio_front && access.knows_callers() && login_command.is_none() {
            return Err("--callers, --oauthIssuer and --authKeyFile are for listening: stdio carries no token".into());
        }
        let is_port_open = output != Output::Stdio && login_command.is_none() && !access.demands_token();
        cli::check_variables(&settings, &mentions.variables, is_port_open, &mut warnings)?;
        let endpoints = endpoints
            .unwrap_or_else(|| Endpoints { response_headers: remote::header_lines(&headers), rules: BTreeMap::new() });
        let mut http = HttpConfig::from_flags(&settings, output, endpoints, access.demands_token())?;
        http.mounts = file.as_ref().map(|file| file.mounts(&http, &servers, &mut warnings)).unwrap_or_default();
        let merges = is_from_file && !settings.is_check()?;
        let groups = file.iter().filter(|_| merges).flat_map(ServersFile::groups);
        let groups = groups.filter(|(name, _)| !keys.unlocked.contains_key(*name));
        let groups = groups.map(|(name, members)| merged(&settings, name, Some(members))).collect::<Result<_, _>>()?;
        access.guard_loopback(&http, &settings)?;
        let is_sandboxed = |server: &ServerConfig| server.launch().is_some_and(|it| it.confinement.sandbox.is_some());
        if http.passed_sockets > 1 && is_port_open && servers.iter().any(is_sandboxed) {
            return Err("a sandbox can close only one of the gateway's sockets to children; give --authToken".into());
        }
        let ca_files =
            [settings.text("caFile"), settings.variable("SSL_CERT_FILE").filter(|path| Path::new(path).exists())];
        Ok(Self {
            catalog: CatalogConfig::from_flags(&settings)?,
            merged: merges.then(|| merged(&settings, "*", None)).transpose()?,
            groups,
            servers: servers.into_iter().map(Rc::new).collect(),
            unserved,
            left_out,
            logging: logging(&settings)?,
            is_from_file,
            is_demo,
            output: http.whole_output(),
            http,
            access,
            limits: Limits::from_flags(&settings)?,
            ca_files: ca_files.into_iter().flatten().map(PathBuf::from).collect(),
            switches: Switches::from_flags(&settings)?,
            oversight,
            has_tool_rules,
            secrets: Rc::new(secrets.unwrap_or_default()),
            check: settings.is_check()?,
            login_command,
            one_off,
            traces,
            warnings,
            settings: flags,
        })
    }

    /// Reads the files again. The listener stays as it is, so it must not lose its lock.
    pub fn reloaded(&self) -> Result<Self, String> {
        let config = Self::new(self.settings.clone())?;
        if self.access.demands_token() && !config.access.demands_token() {
            return Err("it would no longer demand a token; restart the gateway if that is meant".into());
        }
        if config.output != self.output {
            return Err("it has another \"outputTransport\"; restart the gateway if that is meant".into());
        }
        Ok(config)
    }
}

fn what_has_no_effect(
    settings: &Settings,
    servers: &[ServerConfig],
    access: &Access,
    is_bridge: bool,
    is_stdio_front: bool,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for server in servers {
        if let Source::Command(launch) = &server.source {
            let own = launch.confinement.sandbox.iter().flat_map(Sandbox::warnings);
            warnings.extend(own.map(|warning| format!("server \"{}\": {warning}", server.name)));
        }
    }
    if !is_bridge && settings.text("oauth2Bearer").is_some_and(|token| !token.is_empty()) {
        warnings.push("--oauth2Bearer protects nothing when listening, and is not sent; use --authToken".into());
    }
    for flag in ["headerFile", "headerCommand"].into_iter().filter(|flag| !is_bridge && settings.text(flag).is_some()) {
        warnings.push(format!("Ignoring --{flag}, which is for --streamableHttp and --sse"));
    }
    if is_stdio_front && settings.list("authToken").or(settings.list("authTokenFile")).is_some() {
        warnings.push("--authToken is for listening, and is not sent to a remote; use --oauth2Bearer".into());
    }
    let proxies = remote::Proxies::new(settings);
    if servers.iter().any(|it| matches!(&it.source, Source::Remote(it) if proxies.is_bypassed_for(&it.origin))) {
        warnings.push("Ignoring ALL_PROXY and connecting directly: only http:// proxies are supported".into());
    }
    let served: BTreeSet<&String> = servers.iter().map(|server| &server.name).collect();
    for name in access.named_servers().filter(|name| !served.contains(name)).collect::<BTreeSet<_>>() {
        warnings.push(format!("--callers names the server \"{}\", which is not served", name.escape_debug()));
    }
    let remotes: BTreeSet<&String> = servers.iter().filter(|it| it.is_remote()).map(|server| &server.name).collect();
    for (caller, rights) in access.all_rights() {
        for name in rights.headers.keys().filter(|name| !remotes.contains(name)) {
            let name = name.escape_debug();
            warnings.push(format!(
                "--callers gives \"{caller}\" headers for \"{name}\", which is no remote that is served"
            ));
        }
    }
    if settings.text("catalogFile").is_some_and(|file| file != NO_CATALOG_FILE) && settings.text("pinFile").is_some() {
        warnings.push("Ignoring --catalogFile, since --pinFile has every start read the servers' present tools".into());
    }
    let has_catalog = settings.text("config").is_some() || servers.iter().any(|server| server.policy.caches_lists());
    if settings.text("catalogFile").is_some_and(|file| file != NO_CATALOG_FILE) && !has_catalog {
        warnings.push("--catalogFile has nothing to keep without --cacheLists or --config".into());
    }
    warnings
}

fn withhold_secrets(
    servers: &mut ReadServers,
    settings: &Settings,
    access: &Access,
    traces: Option<&TraceConfig>,
    warnings: &mut Vec<String>,
) {
    let remotes = servers.served.iter().filter_map(|server| Some(server.remote()?.route.clone()));
    let issuers = access.issuers().iter().filter_map(|url| remote::parse_url(url).ok());
    let issuers = issuers.filter_map(|url| remote::Proxies::new(settings).route(url.origin).ok());
    let routes = remotes.chain(issuers).chain(traces.map(|traces| traces.route.clone())).collect();
    let environment = &settings.environment;
    let values = inheritance::secret_values(&servers.mentions, environment).collect();
    let secrets =
        Secrets { environment, access, mentions: &servers.mentions, values, routes, sends_traces: traces.is_some() };
    let mut withheld = BTreeSet::new();
    for server in &mut servers.served {
        let launch = match &mut server.source {
            Source::Command(launch) => Some(launch),
            Source::Remote(remote) => Rc::get_mut(remote).and_then(|remote| remote.header_command.as_mut()),
            Source::Merged => None,
        };
        if let Some(launch) = launch {
            secrets.withhold_from(launch, servers.own_mentions.entry(server.name.clone()).or_default(), &mut withheld);
        }
    }
    warnings.extend(withheld);
}

fn check_repinned_names(oversight: &Oversight, servers: &[ServerConfig], unserved: &[Unserved]) -> Result<(), String> {
    let mut names = oversight.repin.iter().flatten();
    let Some(name) = names.find(|name| servers.iter().all(|server| server.name != **name)) else { return Ok(()) };
    let served: Vec<&str> = servers.iter().map(|server| &*server.name).collect();
    let unknown = || format!("--repin: no server is named \"{name}\"; the servers are {}", served.join(", "));
    Err(unserved.iter().find(|entry| entry.name == *name).map_or_else(unknown, Unserved::to_string))
}

/// `--check` has its own report of rules.
fn watch_callers_patterns(servers: &[ServerConfig], access: &Access, is_check: bool) {
    let by_name: BTreeMap<&String, &UnmatchedPatterns> = servers.iter().map(|it| (&it.name, &it.unmatched)).collect();
    for (caller, rights) in access.all_rights().filter(|(_, rights)| !rights.tools.is_open()) {
        let usable: Vec<&UnmatchedPatterns> = match &rights.servers {
            Some(names) => BTreeSet::from_iter(names).iter().filter_map(|name| by_name.get(name).copied()).collect(),
            None => by_name.values().copied().collect(),
        };
        let patterns = rights.tools.patterns().into_iter().chain(rights.tools.rule_patterns().filter(|_| !is_check));
        UnmatchedPatterns::watch(&format!("caller \"{caller}\""), patterns.collect(), &usable);
    }
}

/// It gives every client a session, which costs no child and lets it tell of changes.
fn merged(settings: &Settings, name: &str, members: Option<&BTreeSet<String>>) -> Result<Rc<ServerConfig>, String> {
    let policy = Policy {
        mode: Mode { stateful: true, ..Mode::default() },
        spares: SpareCount::NONE,
        tools: ToolFilter::default(),
        tool_prefix: String::new(),
        ..Policy::from_flags(settings)?
    };
    Ok(Rc::new(ServerConfig {
        members: members.cloned(),
        ..ServerConfig::new(name, String::new(), Source::Merged, policy)
    }))
}

#[cfg(test)]
impl Config {
    pub fn for_test(flags: &str) -> Self {
        let words = flags.split_whitespace().map(str::to_owned).collect();
        Self::new(Settings::parse(words, Default::default()).unwrap()).unwrap()
    }
}
