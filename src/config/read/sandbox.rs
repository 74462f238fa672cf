//! What every sandbox starts with: the system, the program, and a cache.

use super::gate::chain_files;
use super::program;
use crate::config::command::Launch;
use crate::config::flags::{self, Mark};
use crate::config::identity::short_digest;
use crate::config::sandbox::paths::resolve;
use crate::config::sandbox::promises::SandboxMeans;
use crate::config::sandbox::{CERTIFICATE_VARIABLES, Network, RESOLVER_FOLDERS, Sandbox};
use crate::config::settings::Settings;
use crate::config::settings::catalog::NO_CATALOG_FILE;
use crate::sys::landlock::{self, PathAccess};
use crate::sys::users::User;
use crate::sys::{notices, seccomp};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /proc /sys/devices/system/cpu /sys/fs/cgroup \
    /sys/kernel/mm/transparent_hugepage /dev/random /dev/urandom /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf \
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf";
/// The other names in /etc that programs need. The rest of it holds other programs' secrets.
const IN_ETC: &str = "ca-certificates ca-certificates.conf crypto-policies debian_version fonts gai.conf gitattributes \
    gitconfig group host.conf hosts java ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload localtime mime.types \
    nsswitch.conf os-release passwd protocols resolv.conf services timezone";
const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

pub fn check_kernel() -> Result<SandboxMeans, String> {
    static HAS_WARDEN: LazyLock<bool> = LazyLock::new(notices::are_available);
    static LANDLOCK: LazyLock<io::Result<u32>> = LazyLock::new(landlock::version);
    let needs = "--sandbox needs Landlock";
    match &*LANDLOCK {
        &Ok(landlock) if seccomp::is_available() => Ok(SandboxMeans { landlock, has_warden: *HAS_WARDEN }),
        Ok(_) => Err("--sandbox needs seccomp filters, on x86_64, aarch64 or 32-bit ARM".into()),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            Err(format!("{needs}, and it is switched off; add landlock to the kernel's lsm= option"))
        }
        Err(_) => Err(format!(
            "{needs}, and this kernel lacks it or the container's seccomp profile refuses it; boot Linux 5.13 or later \
             with CONFIG_SECURITY_LANDLOCK, or use --childUser in place of --sandbox"
        )),
    }
}

fn is_needed_in_etc(name: &str) -> bool {
    let version_of =
        |program| name.strip_prefix(program).filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
    IN_ETC.split(' ').any(|needed| needed == name)
        || version_of("python").is_some_and(|version| version.chars().all(|it| it.is_ascii_digit() || it == '.'))
        || version_of("java-").is_some_and(|version| version.ends_with("-openjdk"))
        || (name.starts_with("ld-musl-") && name.ends_with(".path"))
}

fn system_paths() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/etc").into_iter().flatten().flatten();
    let in_etc = entries.filter(|it| it.file_name().to_str().is_some_and(is_needed_in_etc));
    SYSTEM.split(' ').chain(RESOLVER_FOLDERS).map(PathBuf::from).chain(in_etc.map(|entry| entry.path()))
}

/// Another user could not reach a folder in root's home.
pub fn caches(user: Option<&User>, settings: &Settings) -> Option<PathBuf> {
    match user {
        Some(_) => Some("/var/cache/tidegate".into()),
        None => settings.cache_folder(),
    }
}

impl Sandbox {
    pub fn new(server: &str, launch: &Launch, user: Option<&User>, settings: &Settings) -> Result<Self, String> {
        let temporary = settings.variable("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/tmp");
        let temporary = fs::canonicalize(temporary)
            .map_err(|error| format!("--sandbox needs {temporary} for temporary folders; set TMPDIR: {error}"))?;
        let cache = program::fetcher(launch).map(|_| {
            let caches =
                caches(user, settings).ok_or("--sandbox needs HOME or XDG_CACHE_HOME for this server's cache")?;
            let project = program::project_folder(launch).map(|folder| format!("{folder:?}")).unwrap_or_default();
            let digest = short_digest(&format!("{:?}{project}", (server, &launch.argv, user.map(|user| user.uid))));
            Ok::<_, &str>(resolve(&caches).join(format!("{digest:016x}")))
        });
        let secrets = flags::marked(Mark::SecretFile).filter_map(|flag| settings.text(flag));
        let secrets = secrets.filter(|path| *path != NO_CATALOG_FILE).map(PathBuf::from);
        let chains = chain_files(settings).into_iter().take(1);
        let chains = chains.flat_map(|file| ["", "lock", "new"].map(|extension| file.with_added_extension(extension)));
        // The caches hold the catalog, and the code that other servers run.
        let mut folders = vec![settings.state_folder(), settings.cache_folder(), caches(user, settings)];
        folders.dedup();
        let closed = secrets.chain(chains).chain(folders.into_iter().flatten());
        let ceilings = closed.map(|path| (path, PathAccess::None)).collect();
        let mut sandbox = Self {
            linked_grants: Vec::new(),
            grants: Vec::new(),
            ceilings,
            network: Network::Any,
            hosts: None,
            means: check_kernel()?,
            waived: Vec::new(),
            temporary,
            cache: cache.transpose()?,
        };

        let entries = launch.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
        let certificates = entries.filter(|(name, _)| CERTIFICATE_VARIABLES.contains(name)).map(|it| it.1.into());
        let readable =
            system_paths().chain(certificates).chain(program::own_files(launch)).map(|path| (path, PathAccess::Read));
        for (path, access) in readable.chain(DEVICES.map(|path| (path.into(), PathAccess::Write))) {
            // No system has all of them.
            sandbox.allow(&path, access).ok();
        }
        Ok(sandbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_etc_that_only_begins_like_a_needed_one_is_closed() {
        assert!(["passwd", "python3.11", "java-17-openjdk", "ld-musl-x86_64.path"].into_iter().all(is_needed_in_etc));
        assert!(
            !["passwd-s3fs", "passwd-", "hosts.allow", "python3-keys", "javaapp"].into_iter().any(is_needed_in_etc)
        );
    }
}
