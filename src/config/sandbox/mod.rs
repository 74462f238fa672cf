//! The paths that a sandboxed child may use, and those that it never may.

pub mod hosts;
pub(super) mod paths;
pub mod promises;

use crate::json::Quoted;
use crate::sys::landlock::PathAccess;
use hosts::{HostList, HostRules};
use paths::{in_real_folder, links_to, resolve};
use promises::{Promise, SandboxMeans};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const CERTIFICATE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
pub const RESOLVER_FILE: &str = "/etc/resolv.conf";
/// Where resolvers replace the file to which that leads. They keep no secrets there.
pub const RESOLVER_FOLDERS: [&str; 2] = ["/run/systemd/resolve", "/run/resolvconf"];

#[derive(Clone, Debug, PartialEq)]
pub enum Network {
    Any,
    Ports(Vec<u16>),
    Hosts(HostList),
    None,
}

/// A grant that was asked for by way of links.
#[derive(PartialEq)]
pub(super) struct LinkedGrant {
    links: Vec<PathBuf>,
    real: PathBuf,
    access: PathAccess,
}

#[derive(PartialEq)]
pub struct Sandbox {
    /// They wait for `settle`, which knows who can change those links.
    pub(super) linked_grants: Vec<LinkedGrant>,
    /// Each path is free of links.
    pub grants: Vec<(PathBuf, PathAccess)>,
    /// The most that is left of each path, whatever is granted.
    pub ceilings: Vec<(PathBuf, PathAccess)>,
    pub network: Network,
    /// All that the proxy needs, if the network is a list of hosts.
    pub hosts: Option<Rc<HostRules>>,
    pub means: SandboxMeans,
    /// Those that this kernel cannot keep, and that its operator can do without.
    pub waived: Vec<Promise>,
    /// Where each child's own folder is made.
    pub temporary: PathBuf,
    /// It lasts, and the children of one server share it.
    pub cache: Option<PathBuf>,
}

impl Sandbox {
    pub fn allow(&mut self, path: &Path, access: PathAccess) -> Result<(), String> {
        let real =
            fs::canonicalize(path).map_err(|error| format!("the sandbox cannot allow {}: {error}", path.display()))?;
        match links_to(path) {
            links if links.is_empty() => self.grant(real, access),
            links => self.linked_grants.push(LinkedGrant { links, real, access }),
        }
        Ok(())
    }

    pub fn reaches(&self, path: &Path) -> bool {
        self.allows(&resolve(path), PathAccess::Read)
    }

    fn allows(&self, real: &Path, access: PathAccess) -> bool {
        self.grants.iter().any(|(other, given)| real.starts_with(other) && *given >= access)
    }

    fn grant(&mut self, real: PathBuf, access: PathAccess) {
        if !self.allows(&real, access) {
            self.grants.retain(|(other, given)| !other.starts_with(&real) || *given > access);
            self.grants.insert(self.grants.partition_point(|(other, _)| *other < real), (real, access));
        }
    }

    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        let linked_grants = self.linked_grants.iter().map(|grant| (&grant.real, grant.access));
        let grants = self.grants.iter().map(|(path, access)| (path, *access)).chain(linked_grants);
        grants.filter(|(_, access)| *access == PathAccess::Write).map(|(path, _)| path).chain(&self.cache)
    }

    /// Completes it, given what any sandboxed server can write, and the files that hold anyone's secrets.
    pub fn settle(&mut self, writable: &[PathBuf], secrets: &[PathBuf]) -> Result<(), String> {
        let mut doubtful = Vec::new();
        for LinkedGrant { links, real, access } in std::mem::take(&mut self.linked_grants) {
            match links.into_iter().find(|link| writable.iter().any(|folder| link.starts_with(folder))) {
                Some(link) => doubtful.push((link, real, access)),
                None => self.grant(real, access),
            }
        }
        if let Some((link, real, _)) = doubtful.iter().find(|(_, real, access)| !self.allows(real, *access)) {
            let link = link.display();
            let real = real.display();
            return Err(format!(
                "the sandbox does not follow the link {link}, which a server could have changed; \
                 if {real} is right, allow it by that name"
            ));
        }
        // The others are out of reach, and would make a reload take this server for a changed one.
        let is_in_reach = |secret: &&PathBuf| {
            links_to(secret).iter().chain([&resolve(secret)]).any(|path| self.allows(path, PathAccess::Read))
        };
        let in_reach: Vec<_> =
            secrets.iter().filter(is_in_reach).map(|path| (path.clone(), PathAccess::None)).collect();
        self.ceilings.extend(in_reach);
        Ok(())
    }

    /// Each ceiling by its own name and by where that leads now, since a mounted secret is a link that changes.
    pub fn real_ceilings(&self) -> Vec<(PathBuf, PathAccess)> {
        let mut ceilings = Vec::new();
        for (path, access) in &self.ceilings {
            ceilings.extend([(in_real_folder(path), *access), (resolve(path), *access)]);
            // A child that replaced a link on the way would choose what the gateway reads next.
            let links = links_to(path).into_iter().filter(|link| self.allows(link, PathAccess::Write));
            ceilings.extend(links.filter(|link| *link != in_real_folder(path)).map(|link| (link, PathAccess::Read)));
        }
        // A file given as /dev/fd/3 leads there, which is closed to a child anyway.
        ceilings.retain(|(path, _)| !path.starts_with(format!("/proc/{}", std::process::id())));
        ceilings.dedup();
        ceilings
    }

    /// Whether a child needs the resolver's file, and could lose it, since a rule holds only for the file that is there now.
    pub fn may_lose_resolver(&self) -> bool {
        let real = resolve(Path::new(RESOLVER_FILE));
        let device = |path: &Path| fs::metadata(path).ok().map(|it| it.dev());
        // A container's is mounted, and so cannot be replaced.
        let is_mounted = device(&real).is_some_and(|own| Some(own) != real.parent().and_then(device));
        let is_denied = |(path, left): &(PathBuf, PathAccess)| *left == PathAccess::None && real.starts_with(path);
        matches!(self.network, Network::Any | Network::Ports(_))
            && !is_mounted
            && !RESOLVER_FOLDERS.iter().any(|folder| real.starts_with(folder))
            && !self.real_ceilings().iter().any(is_denied)
    }

    /// Each ceiling in a writable folder. The folders on the way to it can get no new entries.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (kept, _) in self.real_ceilings() {
            let holds_it =
                |(folder, access): &&(PathBuf, PathAccess)| *access == PathAccess::Write && kept.starts_with(folder);
            warnings.extend(self.grants.iter().find(holds_it).map(|(folder, _)| {
                let folder = folder.display();
                let kept = kept.display();
                format!("{folder} holds {kept}, which the sandbox protects, so nothing can be made or removed directly in it")
            }));
        }
        warnings
    }

    /// The lines that would open the existing paths among `words` that are closed, for a servers file.
    pub fn suggestions<'a>(&self, words: impl Iterator<Item = &'a str>) -> Vec<String> {
        let ceilings = self.real_ceilings();
        let is_kept_closed = |path: &Path| ceilings.iter().any(|(kept, _)| resolve(path).starts_with(kept));
        let paths = words.filter_map(|word| word.split('=').find(|part| part.starts_with('/'))).map(Path::new);
        // A file that the server will make needs its folder.
        let existing =
            paths.filter_map(|path| path.ancestors().take(2).find(|it| it.exists() && it.parent().is_some()));
        let mut closed: Vec<String> = existing
            .filter(|path| !self.reaches(path) && !is_kept_closed(path))
            .map(|path| Quoted(&path.to_string_lossy()).to_string())
            .collect();
        closed.sort();
        closed.dedup();
        if closed.is_empty() {
            return Vec::new();
        }
        let lines = ["allowRead", "allowWrite"].map(|key| format!(r#"  "{key}": [{}],"#, closed.join(", ")));
        ["its entry names paths that are closed; to open them, add one of these:".into()]
            .into_iter()
            .chain(lines)
            .collect()
    }

    pub fn describe(&self) -> Vec<String> {
        let list = |paths: &[(PathBuf, PathAccess)], wanted: PathAccess| {
            let paths = paths.iter().filter(|(_, access)| *access == wanted);
            paths.map(|(path, _)| format!(" {}", path.display())).collect::<String>()
        };
        let cache = self.cache.iter().map(|path| format!(" {}", path.display())).collect::<String>();
        let network = match &self.network {
            Network::Any => "any".into(),
            Network::Ports(_) if self.waived.contains(&Promise::Ports) => "TCP to any port, and UDP".into(),
            Network::Ports(ports) => {
                let keeper = if Promise::Ports.is_kept_by_landlock(self.means) { "Landlock" } else { "the gateway" };
                format!("TCP to ports {ports:?}, by {keeper}, and UDP")
            }
            Network::Hosts(_) => self.hosts.iter().map(|rules| rules.describe()).collect(),
            Network::None => "none, by seccomp".into(),
        };
        let ceilings = self.real_ceilings();
        let own = self.temporary.join("tidegate-home-*");
        let lines = [
            format!("reads, by Landlock:{}", list(&self.grants, PathAccess::Read)),
            format!("writes, by Landlock: {}{cache}{}", own.display(), list(&self.grants, PathAccess::Write)),
            format!("never reads:{}", list(&ceilings, PathAccess::None)),
            format!("never writes:{}", list(&ceilings, PathAccess::Read)),
            format!("network: {network}"),
            format!("waived:{}", self.waived.iter().map(|it| format!(" {}", it.name())).collect::<String>()),
        ];
        lines.into_iter().filter(|line| !line.ends_with(':')).collect()
    }
}
