//! Reads what a child may use and touch, and confines its `Launch`.

use super::{code_cache, inheritance, program, registries, sandbox};
use crate::config::command::Launch;
use crate::config::confinement::{Bounds, Confinement};
use crate::config::model::{ServerConfig, Source, Unserved};
use crate::config::remote::Proxies;
use crate::config::sandbox::hosts::{HostList, HostPattern, HostRules};
use crate::config::sandbox::promises::Promise;
use crate::config::sandbox::{CERTIFICATE_VARIABLES, Network, Sandbox};
use crate::config::settings::{Environment, Settings, VARIABLE_PREFIX};
use crate::config::units;
use crate::limits::MIB;
use crate::sys::landlock::PathAccess;
use crate::sys::users::{self, User};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const A_USER: &str = "a user's name, a number, or UID:GID";
/// What a sandboxed child inherits, beside `LC_*` and the variables that name certificates.
const PLAIN_VARIABLES: [&str; 6] = ["PATH", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME"];

/// A confinement as it was asked for. The flags give one, and an entry of the servers file adds to a copy.
#[derive(Clone, Default)]
pub struct WantedConfinement {
    pub bounds: Bounds,
    pub user: Option<User>,
    pub is_sandboxed: bool,
    pub grants: Vec<(PathBuf, PathAccess)>,
    pub ceilings: Vec<(PathBuf, PathAccess)>,
    pub network: Option<Network>,
    pub passed: Vec<String>,
    pub waived: Vec<Promise>,
    pub is_as_written: bool,
}

impl Network {
    /// The error goes after the name of the flag or key.
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let port = |word: &String| units::port(word).filter(|&port| port > 0);
        let is = |name: &str, word: &String| word.trim().eq_ignore_ascii_case(name);
        if words.iter().all(|word| is("none", word)) {
            return Ok(Self::None);
        }
        if let Some(ports) = words.iter().map(port).collect() {
            return Ok(Self::Ports(ports));
        }
        if words.iter().any(|word| is("none", word) || word.trim().parse::<u64>().is_ok()) {
            return Err("must be none, or TCP ports, or hosts; for one port of a host, write HOST:PORT".into());
        }
        let hosts = words.iter().filter(|word| !is("registry", word)).map(|word| HostPattern::parse(word));
        let allowed = hosts.collect::<Result<_, _>>().map_err(|error| format!("is wrong: {error}"))?;
        Ok(Self::Hosts(HostList { allowed, denied: Vec::new() }))
    }
}

impl WantedConfinement {
    pub fn from_flags(settings: &Settings) -> Result<Self, String> {
        let mut grants = Vec::new();
        for (flag, access) in [("allowRead", PathAccess::Read), ("allowWrite", PathAccess::Write)] {
            let Some(paths) = settings.list(flag) else { continue };
            if paths.is_empty() || paths.iter().any(String::is_empty) {
                return Err(format!("--{flag} needs a path"));
            }
            // No shell has expanded what comes from a variable, or from a client's list of arguments.
            let in_home =
                |path: &str| Some(Path::new(settings.variable("HOME")?).join(Path::new(path).strip_prefix("~").ok()?));
            grants.extend(paths.iter().map(|path| (in_home(path).unwrap_or(path.into()), access)));
        }
        let network = |words: Vec<String>| Network::parse(&words).map_err(|error| format!("--allowNet {error}"));
        let promise = |word: &String| Promise::parse(word).ok_or("--sandboxWaive must be signals, ports or modes");
        let request = Self {
            waived: settings.names("sandboxWaive")?.iter().flatten().map(promise).collect::<Result<_, _>>()?,
            bounds: Bounds { memory: settings.size("childMemory")?, processes: settings.positive("childProcesses")? },
            user: settings.parsed("childUser", A_USER, users::find)?,
            is_sandboxed: settings.is_on("sandbox")?,
            grants,
            ceilings: Vec::new(),
            network: settings.names("allowNet")?.map(network).transpose()?,
            passed: settings.names("passEnv")?.unwrap_or_default(),
            is_as_written: settings.is_on("asWritten")?,
        };
        let mut rules = ["allowRead", "allowWrite", "allowNet", "passEnv"].into_iter();
        if let Some(flag) = rules.find(|flag| settings.list(flag).is_some()).filter(|_| !request.is_sandboxed) {
            return Err(format!("--{flag} would confine nothing without --sandbox"));
        }
        request.check()?;
        Ok(request)
    }

    /// Whether this system can give all of it.
    pub fn check(&self) -> Result<(), String> {
        if self.bounds != Bounds::default() && !crate::sys::procfs::is_usable() {
            return Err("--childMemory and --childProcesses need /proc, which is not mounted".into());
        }
        if self.bounds.memory.is_some() && crate::sys::procfs::held_bytes(std::process::id() as i32).unwrap_or(0) == 0 {
            return Err("--childMemory needs a /proc that shows the memory of a process, and this one does not".into());
        }
        if let Some(bytes) = self.bounds.memory.filter(|&bytes| bytes < MIB as u64) {
            return Err(format!("--childMemory is {bytes} bytes, in which nothing can run; give a unit, as in 256MiB"));
        }
        if self.user.is_some() && users::own_uid() != 0 {
            return Err("--childUser needs a gateway that runs as root".into());
        }
        if let Some(name) = self.passed.iter().find(|name| name.contains('=') || name.starts_with(VARIABLE_PREFIX)) {
            let name = name.split('=').next().unwrap_or_default();
            return Err(format!("--passEnv {name}: give only a name, and none of the gateway's own variables"));
        }
        if !self.is_sandboxed {
            return Ok(());
        }
        let means = sandbox::check_kernel()?;
        let of_network = match self.network {
            Some(Network::Ports(_)) => Some(Promise::Ports),
            Some(Network::Hosts(ref list)) => (!list.allowed.is_empty()).then_some(Promise::Hosts),
            Some(Network::Any | Network::None) | None => None,
        };
        let mut promises = of_network.into_iter().chain([Promise::Signals, Promise::Modes]);
        promises.try_for_each(|promise| promise.require(means, &self.waived))
    }

    pub fn inherited(&self, all: &Environment) -> Environment {
        let is_kept = |name: &str| {
            name.starts_with("LC_")
                || PLAIN_VARIABLES.contains(&name)
                || CERTIFICATE_VARIABLES.contains(&name)
                || self.passed.iter().any(|passed| passed == name)
        };
        let mut environment = all.clone();
        environment.retain(|name, _| !inheritance::is_setting(name));
        if self.is_sandboxed {
            environment.retain(|name, _| name.to_str().is_some_and(is_kept));
        }
        if let Some(user) = &self.user {
            // These name the gateway's folders.
            environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"XDG_"));
            environment.extend(["USER", "LOGNAME"].map(|name| (name.into(), (&user.name).into())));
            environment.extend((!self.is_sandboxed).then(|| ("HOME".into(), (&user.home).into())));
        }
        environment
    }

    pub fn confine(&self, server: &str, mut launch: Launch, settings: &Settings) -> Result<Launch, String> {
        let sandbox = self.is_sandboxed.then(|| {
            let mut sandbox = Sandbox::new(server, &launch, self.user.as_ref(), settings)?;
            self.grants.iter().try_for_each(|(path, access)| sandbox.allow(path, *access))?;
            sandbox.ceilings.extend_from_slice(&self.ceilings);
            sandbox.network = self.network.clone().unwrap_or(Network::Any);
            // `check` has seen that the list is empty.
            if matches!(sandbox.network, Network::Hosts(_)) && !sandbox.means.has_warden {
                sandbox.network = Network::None;
                if !registries::of(&launch).is_empty() {
                    log::warn!(
                        "Server {server} has no network, even for its launcher, since this system does not let the \
                         gateway answer a child's system calls; give allowNet 443 if it must be fetched"
                    );
                }
            }
            if let Network::Hosts(list) = &sandbox.network {
                sandbox.hosts = Some(Rc::new(HostRules {
                    server: server.into(),
                    list: list.clone(),
                    registries: registries::of(&launch),
                    proxies: Proxies::new(settings),
                }));
                // A child must ask the proxy for every name, and the proxy reads this file.
                sandbox.ceilings.push(("/etc/hosts".into(), PathAccess::None));
            }
            sandbox.waived.extend(self.waived.iter().filter(|promise| !promise.is_kept_by(sandbox.means)));
            Ok::<_, String>(sandbox)
        });
        *launch.confinement =
            Confinement { bounds: self.bounds, user: self.user.clone(), sandbox: sandbox.transpose()? };
        launch.is_learned = !self.is_as_written && program::can_be_learned(&launch);
        launch.cache = code_cache::of(server, &launch, settings).map(Box::new);
        Ok(launch)
    }
}

/// Settles every server's sandbox, and returns those servers for which that failed.
pub fn settle_sandboxes(servers: &mut Vec<ServerConfig>, secrets: &[PathBuf]) -> Vec<Unserved> {
    fn sandbox_of(server: &mut ServerConfig) -> Option<&mut Sandbox> {
        let Source::Command(launch) = &mut server.source else { return None };
        launch.confinement.sandbox.as_mut()
    }
    let writable: Vec<PathBuf> =
        servers.iter_mut().filter_map(sandbox_of).flat_map(|it| it.writable().cloned()).collect();
    for server in servers.iter_mut() {
        if let Source::Command(launch) = &mut server.source {
            code_cache::drop_if_exposed(launch, &writable);
        }
    }
    let mut unserved = Vec::new();
    servers.retain_mut(|server| {
        let Some(Err(reason)) = sandbox_of(server).map(|sandbox| sandbox.settle(&writable, secrets)) else {
            return true;
        };
        unserved.push(Unserved { name: server.name.clone(), reason });
        false
    });
    unserved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_none_or_ports_or_hosts_and_never_a_mixture() {
        let parse = |text: &str| Network::parse(&text.split(' ').map(str::to_owned).collect::<Vec<_>>()).ok();
        assert_eq!([parse("None"), parse("443 80")], [Some(Network::None), Some(Network::Ports(vec![443, 80]))]);
        let hosts = |allowed| Some(Network::Hosts(HostList { allowed, denied: Vec::new() }));
        assert_eq!(parse("a.test:443"), hosts(HostPattern::exactly("a.test", 443).into_iter().collect()));
        assert_eq!(parse("registry"), hosts(Vec::new()));
        assert_eq!(["none 443", "0", "65536", "443 a.test", "none a.test"].map(parse), [const { None }; 5]);
    }
}
