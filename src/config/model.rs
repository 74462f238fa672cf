//! The validated configuration. It never changes: a reload makes a new one.

use super::settings::catalog::CatalogStore;
pub use super::settings::http::Output;
pub use super::settings::limits::Limits;
pub use super::settings::policy::SpareCount;

use super::access::Access;
use super::command::Launch;
use super::identity::Identity;
use super::oauth::LoginCommand;
use super::one_off::OneOff;
use super::remote::RemoteConfig;
use super::settings::Settings;
use super::settings::catalog::CatalogConfig;
use super::settings::http::HttpConfig;
use super::settings::oversight::Oversight;
use super::settings::policy::Policy;
use super::settings::switches::Switches;
use super::telemetry::TraceConfig;
use crate::base::masking::Masker;
use crate::mcp::merged_names::Namespace;
use crate::mcp::tools::{ToolAccess, ToolFilter, UnmatchedPatterns};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(PartialEq)]
pub enum Source {
    Command(Launch),
    Remote(Rc<RemoteConfig>),
    /// All the entries of a servers file as one, or a group of them. Its calls go to them, so it never starts anything itself.
    Merged,
}

#[derive(PartialEq)]
pub struct ServerConfig {
    pub name: String,
    /// What the merged endpoint puts before the names of its tools and prompts.
    pub prefix: String,
    pub source: Source,
    pub policy: Policy,
    pub unmatched: UnmatchedPatterns,
    /// A group defines it, so its tools may well have the same names as another server's.
    pub is_member: bool,
    /// The entries that a group has.
    pub members: Option<BTreeSet<String>>,
}

impl ServerConfig {
    pub fn launch(&self) -> Option<&Launch> {
        if let Source::Command(launch) = &self.source { Some(launch) } else { None }
    }

    pub fn new(name: &str, prefix: String, source: Source, policy: Policy) -> Self {
        Self {
            name: name.into(),
            prefix,
            source,
            policy,
            unmatched: UnmatchedPatterns::default(),
            is_member: false,
            members: None,
        }
    }

    pub fn names(&self) -> Namespace<'_> {
        Namespace { server: &self.name, prefix: &self.prefix }
    }

    pub fn tool_access<'a>(&'a self, of_caller: Option<&'a ToolFilter>) -> ToolAccess<'a> {
        ToolAccess { names: self.names(), of_server: &self.policy.tools, of_caller, unmatched: &self.unmatched }
    }

    pub fn remote(&self) -> Option<&Rc<RemoteConfig>> {
        if let Source::Remote(remote) = &self.source { Some(remote) } else { None }
    }

    /// Two entries with one URL are two remotes.
    pub fn is_at(&self, remote: &Rc<RemoteConfig>) -> bool {
        self.remote().is_some_and(|own| Rc::ptr_eq(own, remote))
    }

    /// Whether this caller is someone of its own at this remote, by its own login or its own headers.
    pub fn tells_apart(&self, caller: &Identity) -> bool {
        self.remote().is_some_and(|remote| remote.is_per_caller() || caller.headers_for(&self.name).is_some())
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Remote(_))
    }
}

/// An entry of the servers file that is off.
#[derive(Clone)]
pub struct Unserved {
    pub name: String,
    pub reason: String,
}

impl std::fmt::Display for Unserved {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "server \"{}\" cannot be served: {}", self.name, self.reason)
    }
}

pub struct Config {
    pub servers: Vec<Rc<ServerConfig>>,
    /// The server that stands for all of a file's.
    pub merged: Option<Rc<ServerConfig>>,
    pub groups: Vec<Rc<ServerConfig>>,
    pub catalog: CatalogConfig,
    /// The entries that are off although the file does not say so.
    pub unserved: Vec<Unserved>,
    /// Those that the file switches off, or that only their client can run.
    pub left_out: Vec<Unserved>,
    pub logging: (log::LevelFilter, crate::base::logging::Format),
    /// Servers from a file are routed by name, and start on first use.
    pub is_from_file: bool,
    pub is_demo: bool,
    /// What is served at any URL. `http` knows it for each.
    pub output: Output,
    pub http: HttpConfig,
    pub access: Access,
    pub limits: Limits,
    pub ca_files: Vec<PathBuf>,
    pub switches: Switches,
    pub oversight: Oversight,
    /// For any server or caller.
    pub has_tool_rules: bool,
    /// Gathered only if something will show or store what a client or a server has written.
    pub secrets: Rc<Masker>,
    /// `--check` or `--repin`.
    pub check: bool,
    pub login_command: Option<LoginCommand>,
    pub one_off: Option<OneOff>,
    pub traces: Option<Rc<TraceConfig>>,
    pub warnings: Vec<String>,
    /// What this was built from, for a reload.
    pub settings: Settings,
}

impl Config {
    /// Whether it does one thing and exits, in place of serving.
    pub fn is_one_off(&self) -> bool {
        self.check || self.login_command.is_some() || self.one_off.is_some()
    }

    /// The cache folder is not used if a sandboxed child could read or change there what other servers offer.
    pub fn catalog_store(&self) -> Option<&CatalogStore> {
        let Some(CatalogStore::Folder(folder)) = &self.catalog.store else { return self.catalog.store.as_ref() };
        let is_in_reach = |server: &Rc<ServerConfig>| {
            let Source::Command(launch) = &server.source else { return false };
            launch.confinement.sandbox.as_ref().is_some_and(|it| it.reaches(folder))
        };
        self.catalog.store.as_ref().filter(|_| !self.servers.iter().any(is_in_reach))
    }

    pub fn entries_off(&self) -> impl Iterator<Item = &Unserved> {
        self.unserved.iter().chain(&self.left_out)
    }

    /// Whether SIGHUP reloads it.
    pub fn is_reloadable(&self) -> bool {
        self.is_from_file || self.access.knows_callers() || self.oversight.has_files()
    }

    pub fn has_tls_remote(&self) -> bool {
        self.servers.iter().any(|server| matches!(&server.source, Source::Remote(remote) if remote.origin.is_tls))
    }
}
