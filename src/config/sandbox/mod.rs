//! The paths that a sandboxed child may use, and those that it never may.

use super::cli::Settings;
use super::command::{Launch, find_program};
use super::identity::short_digest;
use crate::sys::landlock::{self, Access};
use crate::sys::seccomp;
use crate::sys::users::User;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const CERTIFICATE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /proc /sys/devices/system/cpu /sys/fs/cgroup \
    /sys/kernel/mm/transparent_hugepage /dev/random /dev/urandom /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf \
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf";
/// How the other names in /etc begin that programs need. The rest of it holds other programs' secrets.
const IN_ETC: &str = "ca-certificates crypto-policies debian_version fonts gai.conf gitattributes gitconfig group host.conf \
    hosts java ld-musl ld.so localtime mime.types nsswitch.conf os-release passwd protocols python resolv.conf \
    services timezone";
const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];
/// What belongs to a program in PREFIX/bin. PREFIX itself may be a home folder.
const IN_PREFIX: [&str; 7] = ["bin", "lib", "lib64", "libexec", "pyvenv.cfg", "ssl/openssl.cnf", "ssl/cacert.pem"];
/// Their first argument that is no option is a part of the program.
const INTERPRETERS: [&str; 9] = ["node", "python", "bun", "deno", "ruby", "perl", "php", "sh", "bash"];
/// They download the server, and would do so at every start if they had no cache.
const FETCHERS: [&str; 7] = ["npx", "npm", "pnpm", "bunx", "uvx", "uv", "pipx"];
const SECRET_FLAGS: [&str; 8] =
    ["config", "callers", "authTokenFile", "authKeyFile", "tlsKey", "oauthKeyFile", "headerFile", "catalogFile"];

#[derive(Clone, Debug, PartialEq)]
pub enum Network {
    Any,
    Ports(Vec<u16>),
    None,
}

#[derive(PartialEq)]
pub struct Sandbox {
    /// Each path is free of links.
    pub grants: Vec<(PathBuf, Access)>,
    /// The most that is left of each path, whatever is granted.
    pub ceilings: Vec<(PathBuf, Access)>,
    pub network: Network,
    /// Where each child's own folder is made.
    pub temporary: PathBuf,
    /// It lasts, and the children of one server share it.
    pub cache: Option<PathBuf>,
}

pub fn check_kernel() -> Result<(), String> {
    let needs = format!("--sandbox needs version {} of Landlock, which came with Linux 6.12", landlock::NEEDED_VERSION);
    match landlock::version() {
        Ok(landlock::NEEDED_VERSION..) if seccomp::is_available() => Ok(()),
        Ok(landlock::NEEDED_VERSION..) => {
            Err("--sandbox needs seccomp filters, on x86_64, aarch64 or 32-bit ARM".into())
        }
        Ok(version) => Err(format!("{needs}, and this kernel has version {version}")),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            Err(format!("{needs}, and it is switched off; add landlock to the kernel's lsm= option"))
        }
        Err(_) => Err(format!("{needs}, and this kernel lacks it or the container's seccomp profile refuses it")),
    }
}

fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// Without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| in_real_folder(path))
}

fn in_real_folder(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.into());
    path.parent().zip(path.file_name()).map_or(path.clone(), |(folder, name)| resolve(folder).join(name))
}

/// What the #! line of a script runs.
fn interpreter(script: &Path) -> Option<CString> {
    let mut start = [0; 256];
    let length = File::open(Some(script).filter(|it| it.is_file())?).ok()?.read(&mut start).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = str::from_utf8(line).ok()?.split_whitespace();
    CString::new(words.find(|word| !word.ends_with("/env") && !word.starts_with('-'))?).ok()
}

/// A program's file, and the packages or the installation that it is a part of.
fn parts_of(program: &Path) -> Vec<PathBuf> {
    let mut parts = vec![program.to_owned()];
    for path in [in_real_folder(program), resolve(program)] {
        parts.extend(path.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Path::to_owned));
        if let Some(prefix) = path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent) {
            parts.extend(IN_PREFIX.map(|name| prefix.join(name)));
        }
    }
    parts
}

fn own_program(launch: &Launch) -> Vec<PathBuf> {
    let environment: Vec<&CStr> = launch.environment.iter().map(CString::as_c_str).collect();
    let directory = launch.directory.as_deref().map_or(Path::new(""), as_path);
    let find = |name: &CStr| Some(directory.join(as_path(&find_program(name, &environment).ok()?)));
    // An interpreter may be a script itself.
    let mut files: Vec<PathBuf> =
        std::iter::successors(find(&launch.argv[0]), |file| find(&interpreter(file)?)).take(3).collect();
    let name = as_path(&launch.argv[0]).file_name().unwrap_or_default().to_string_lossy();
    if INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        let script = launch.argv[1..].iter().find(|word| !word.to_bytes().starts_with(b"-"));
        files.extend(script.map(|word| directory.join(as_path(word))).filter(|path| path.is_file()));
    }
    files.iter().flat_map(|file| parts_of(file)).collect()
}

fn system_paths() -> impl Iterator<Item = PathBuf> {
    let is_needed = |name: &OsStr| {
        let name = name.as_bytes();
        IN_ETC.split(' ').any(|start| name.starts_with(start.as_bytes())) && !name.ends_with(b"-")
    };
    let in_etc = fs::read_dir("/etc").into_iter().flatten().flatten().filter(move |it| is_needed(&it.file_name()));
    SYSTEM.split(' ').map(PathBuf::from).chain(in_etc.map(|entry| entry.path()))
}

/// The gateway's folder of one kind, such as `~/.cache/tidegate`.
fn own_folder(settings: &Settings, variable: &str, in_home: &str) -> Option<PathBuf> {
    let absolute = |name: &str| settings.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(in_home)))?.join("tidegate"))
}

/// Another user could not reach a folder in root's home.
fn caches(user: Option<&User>, settings: &Settings) -> Option<PathBuf> {
    match user {
        Some(_) => Some("/var/cache/tidegate".into()),
        None => own_folder(settings, "XDG_CACHE_HOME", ".cache"),
    }
}

fn fetches(launch: &Launch) -> bool {
    let is_shell_line = launch.argv.get(1).is_some_and(|word| word.to_bytes() == b"-c");
    let words = launch.argv.iter().take(if is_shell_line { 3 } else { 1 }).filter_map(|word| word.to_str().ok());
    words.flat_map(|line| line.split([' ', '/', ';', '&'])).any(|word| FETCHERS.contains(&word))
}

impl Sandbox {
    pub fn new(server: &str, launch: &Launch, user: Option<&User>, settings: &Settings) -> Result<Self, String> {
        let temporary = settings.variable("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/tmp");
        let temporary = fs::canonicalize(temporary)
            .map_err(|error| format!("--sandbox needs {temporary} for temporary folders; set TMPDIR: {error}"))?;
        let cache = fetches(launch).then(|| {
            let caches =
                caches(user, settings).ok_or("--sandbox needs HOME or XDG_CACHE_HOME for this server's cache")?;
            let digest = short_digest(&format!("{:?}", (server, &launch.argv, user.map(|user| user.uid))));
            Ok::<_, &str>(resolve(&caches).join(format!("{digest:016x}")))
        });
        let secrets = SECRET_FLAGS.iter().filter_map(|flag| settings.text(flag)).map(PathBuf::from);
        let logins = own_folder(settings, "XDG_STATE_HOME", ".local/state");
        let ceilings = secrets.chain(logins).map(|path| (path, Access::None)).collect();
        let mut sandbox =
            Self { grants: Vec::new(), ceilings, network: Network::Any, temporary, cache: cache.transpose()? };

        let entries = launch.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
        let certificates = entries.filter(|(name, _)| CERTIFICATE_VARIABLES.contains(name)).map(|it| it.1.into());
        let readable = system_paths().chain(certificates).chain(own_program(launch)).map(|path| (path, Access::Read));
        for (path, access) in readable.chain(DEVICES.map(|path| (path.into(), Access::Write))) {
            // No system has all of them.
            sandbox.allow(&path, access).ok();
        }
        Ok(sandbox)
    }

    pub fn allow(&mut self, path: &Path, access: Access) -> Result<(), String> {
        let real =
            fs::canonicalize(path).map_err(|error| format!("the sandbox cannot allow {}: {error}", path.display()))?;
        if !self.grants.iter().any(|(other, given)| real.starts_with(other) && *given >= access) {
            self.grants.retain(|(other, given)| !other.starts_with(&real) || *given > access);
            self.grants.insert(self.grants.partition_point(|(other, _)| *other < real), (real, access));
        }
        Ok(())
    }

    /// Each ceiling by its own name and by where that leads now, since a mounted secret is a link that changes.
    pub fn real_ceilings(&self) -> Vec<(PathBuf, Access)> {
        let both = |(path, access): &(PathBuf, Access)| [(in_real_folder(path), *access), (resolve(path), *access)];
        let mut ceilings: Vec<_> = self.ceilings.iter().flat_map(both).collect();
        // A file given as /dev/fd/3 leads there, which is closed to a child anyway.
        ceilings.retain(|(path, _)| !path.starts_with(format!("/proc/{}", std::process::id())));
        ceilings.dedup();
        ceilings
    }

    /// Each ceiling in a writable folder. The folders on the way to it can get no new entries.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (kept, _) in self.real_ceilings() {
            let holds_it = |(folder, access): &&(PathBuf, Access)| *access == Access::Write && kept.starts_with(folder);
            warnings.extend(self.grants.iter().find(holds_it).map(|(folder, _)| {
                let (folder, kept) = (folder.display(), kept.display());
                format!("{folder} holds {kept}, which the sandbox protects, so nothing can be made or removed directly in it")
            }));
        }
        warnings
    }

    pub fn describe(&self) -> Vec<String> {
        let list = |paths: &[(PathBuf, Access)], wanted: Access| {
            let paths = paths.iter().filter(|(_, access)| *access == wanted);
            paths.map(|(path, _)| format!(" {}", path.display())).collect::<String>()
        };
        let cache = self.cache.iter().map(|path| format!(" {}", path.display())).collect::<String>();
        let network = match &self.network {
            Network::Any => "any".into(),
            Network::Ports(ports) => format!("TCP to ports {ports:?}, by Landlock, and UDP"),
            Network::None => "none, by seccomp".into(),
        };
        let (ceilings, own) = (self.real_ceilings(), self.temporary.join("tidegate-*"));
        let lines = [
            format!("reads, by Landlock:{}", list(&self.grants, Access::Read)),
            format!("writes, by Landlock: {}{cache}{}", own.display(), list(&self.grants, Access::Write)),
            format!("never reads:{}", list(&ceilings, Access::None)),
            format!("never writes:{}", list(&ceilings, Access::Read)),
            format!("network: {network}"),
        ];
        lines.into_iter().filter(|line| !line.ends_with(':')).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_brings_its_installation_and_never_the_home_around_it() {
        let has = |program: &str, part: &str| parts_of(Path::new(program)).contains(&part.into());
        assert!(has("/none/venv/bin/server", "/none/venv/lib"));
        assert!(has("/none/app/node_modules/a/node_modules/b/index.js", "/none/app/node_modules"));
        assert!(!has("/none/home/bin/server", "/none/home") && !has("/none/home/server", "/none/home"));
    }

    #[test]
    fn only_a_command_that_downloads_gets_a_cache() {
        let launch = |line| Launch::new(crate::config::command::split(line), &Default::default(), None).unwrap();
        let lines = ["/usr/bin/npx -y server", "cd /srv && uvx server", "server npx"];
        assert_eq!(lines.map(|line| fetches(&launch(line))), [true, true, false]);
    }
}
