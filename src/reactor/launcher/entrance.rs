//! What a child needs in order to enter its sandbox, and who enforces which of its rules.

use super::caches;
use crate::config::sandbox::hosts::{AXIOS_VARIABLE, proxy_url};
use crate::config::sandbox::promises::Promise;
use crate::config::sandbox::{Network, Sandbox};
use crate::reactor::warden::charter::{Charter, resolver_file};
use crate::sys::landlock::{MOVES_VERSION, PathAccess, Ruleset, UNIX_SOCKETS_VERSION};
use crate::sys::seccomp::{self, AllowedSockets, Duties};
use crate::sys::users::User;
use std::ffi::{CStr, CString, NulError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

/// Where npm, uv and their like keep what they download.
const CACHE_VARIABLES: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", "cache"),
    ("XDG_DATA_HOME", "data"),
    ("npm_config_cache", "npm"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
];
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// With a list of hosts. The C library then asks for names over TCP, and only as they are written.
const RESOLVER_VARIABLES: [(&str, &str); 2] = [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", "")];
/// Node uses a proxy only if it is told to.
const NODE_VARIABLE: (&str, &str) = ("NODE_USE_ENV_PROXY", "1");

pub fn variable_name(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

fn variable(name: &str, value: impl AsRef<[u8]>) -> Result<CString, NulError> {
    CString::new([name.as_bytes(), b"=", value.as_ref()].concat())
}

/// A shortage stays what it is, so that the start is tried again.
pub fn cannot_make(folder: &Path, error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN) => error,
        _ => io::Error::other(format!("its sandbox needs the folder {}: {error}", folder.display())),
    }
}

/// What is left to the warden.
fn duties(sandbox: &Sandbox, open_port: Option<u16>) -> Duties {
    let means = sandbox.means;
    if !means.has_warden {
        return Duties::default();
    }
    let lacks_ports = !Promise::Ports.is_kept_by_landlock(means);
    let (connections, may_listen) = match sandbox.network {
        Network::Any => (lacks_ports && open_port.is_some(), true),
        Network::Ports(_) => (lacks_ports, false),
        Network::Hosts(_) => (true, false),
        Network::None => (false, false),
    };
    Duties {
        attributes: true,
        signals: !Promise::Signals.is_kept_by_landlock(means),
        unix_sockets: means.landlock < UNIX_SOCKETS_VERSION || connections,
        connections,
        listening: connections && !may_listen,
        openings: sandbox.may_lose_resolver(),
        moves: means.landlock < MOVES_VERSION,
    }
}

pub struct Entrance {
    pub ruleset: Ruleset,
    pub filter: Vec<seccomp::Instruction>,
    /// They give way to the entry's own.
    pub defaults: Vec<CString>,
    /// They do not, since no other proxy could be reached.
    pub overrides: Vec<CString>,
    pub charter: Charter,
    /// The child's end and the gateway's of the way by which the warden gets its channel.
    pub line: Option<(UnixStream, UnixStream)>,
}

impl Entrance {
    /// `folder` is the child's own.
    pub fn new(sandbox: &Sandbox, user: Option<&User>, open_port: Option<u16>, folder: &Path) -> io::Result<Self> {
        let (ports, sockets): (Option<Vec<u16>>, _) = match &sandbox.network {
            Network::Any if open_port.is_some() => (None, AllowedSockets::NoHiddenTcp),
            Network::Any => (None, AllowedSockets::Any),
            Network::Ports(ports) => (
                Some(ports.iter().copied().filter(|&port| Some(port) != open_port).collect()),
                AllowedSockets::TcpAndUdp,
            ),
            Network::Hosts(_) => (Some(Vec::new()), AllowedSockets::Tcp),
            Network::None => (Some(Vec::new()), AllowedSockets::Local),
        };
        let duties = duties(sandbox, open_port);
        let resolver = duties.openings.then(resolver_file).flatten();
        let ceilings = sandbox.real_ceilings();
        let ruleset = Ruleset::new(sandbox.means.landlock, ports.as_deref())?;
        sandbox.grants.iter().try_for_each(|(path, access)| ruleset.grant(path, *access, &ceilings))?;
        let granted = sandbox.grants.iter().filter(|(_, access)| *access == PathAccess::Write);
        let mut entrance = Self {
            ruleset,
            filter: seccomp::filter(sockets, sandbox.means.landlock, duties),
            defaults: Vec::new(),
            overrides: Vec::new(),
            charter: Charter {
                duties,
                user: user.cloned(),
                folder: folder.into(),
                granted: granted.map(|(path, _)| path.clone()).collect(),
                protected: ceilings.into_iter().map(|(path, _)| path).collect(),
                own: Vec::new(),
                resolver,
                ports,
                closed_port: open_port,
                permit: None,
            },
            line: sandbox.means.has_warden.then(UnixStream::pair).transpose()?,
        };
        entrance.give_folder(folder)?;
        let mut places = vec![("HOME", folder.to_owned()), ("TMPDIR", folder.to_owned())];
        if let Some(cache) = &sandbox.cache {
            caches::make(cache, user).map_err(|error| cannot_make(cache, error))?;
            entrance.give_folder(cache)?;
            places.extend(CACHE_VARIABLES.map(|(name, part)| (name, cache.join(part))));
        }
        for (name, path) in places {
            entrance.defaults.push(variable(name, path.as_os_str().as_bytes())?);
        }
        if sandbox.hosts.is_some() {
            entrance.name_the_proxy(sandbox.cache.is_some())?;
        }
        Ok(entrance)
    }

    /// One that only this server uses.
    pub fn give_folder(&mut self, folder: &Path) -> io::Result<()> {
        self.charter.own.push(folder.into());
        self.ruleset.grant(folder, PathAccess::Write, &[])
    }

    fn name_the_proxy(&mut self, is_launcher: bool) -> Result<(), NulError> {
        let url = proxy_url();
        for (name, value) in PROXY_VARIABLES.map(|name| (name, url.as_str())).into_iter().chain(RESOLVER_VARIABLES) {
            self.overrides.push(variable(name, value)?);
        }
        for (name, value) in [NODE_VARIABLE].into_iter().chain((!is_launcher).then_some(AXIOS_VARIABLE)) {
            self.defaults.push(variable(name, value)?);
        }
        Ok(())
    }
}
