//! Servers' caches, and who still needs each.
//!
//! An entry that uses a cache leaves a **claim** in `claims-1` beside it: a file named `CACHE.FILE.ENTRY`, by the cache's
//! name and the digests of the servers file's path and of the entry's name. It holds that path, was last changed when a
//! child last began or ended, and is locked while one runs. A cache goes when its last claim is withdrawn.

use crate::config::command::Launch;
use crate::config::identity::short_digest;
use crate::config::model::Config;
use crate::limits;
use crate::sys::folders;
use crate::sys::users::User;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const CLAIMS: &str = "claims-1";
/// Such a cache holds only what can be compiled again. Any other may hold what its server has stored.
const COMPILED: &str = "code-";
const GONE: &str = "gone-";

pub fn make(folder: &Path, user: Option<&User>) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| folders::make_private(folder, user))
}

fn caches_of(launch: &Launch) -> impl Iterator<Item = &PathBuf> {
    let fetched = launch.confinement.sandbox.iter().flat_map(|sandbox| &sandbox.cache);
    fetched.chain(launch.cache.iter().map(|cache| &cache.folder))
}

fn hex_digest(text: &str) -> String {
    format!("{:016x}", short_digest(text))
}

fn is_long_unused(path: &Path) -> bool {
    let changed = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
    changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > limits::UNUSED_CACHE))
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok()).collect()
}

pub struct CacheClaim(File);

impl Drop for CacheClaim {
    fn drop(&mut self) {
        self.0.set_modified(SystemTime::now()).ok();
        // A process that has just been started may still have the descriptor.
        self.0.unlock().ok();
    }
}

#[derive(Default)]
pub struct CacheKeeper {
    /// Empty without a servers file.
    file: PathBuf,
    /// The digests of the names of the file's entries, those that are off too.
    entries: BTreeSet<String>,
    /// The digest of the name of the entry that uses each cache.
    users: BTreeMap<PathBuf, String>,
    /// Where caches lie, or have lain since the gateway began.
    roots: BTreeSet<PathBuf>,
    /// A claim that is due to go was still held.
    pub has_arrears: bool,
}

impl CacheKeeper {
    pub fn follow(&mut self, config: &Config) {
        let file = config.settings.text("config").filter(|_| config.is_from_file);
        // A pipe is another file each time.
        self.file = file.and_then(|path| fs::canonicalize(path).ok()).filter(|it| it.is_file()).unwrap_or_default();
        let names = config.servers.iter().map(|it| &it.name).chain(config.entries_off().map(|it| &it.name));
        self.entries = names.map(|name| hex_digest(name)).collect();
        self.users.clear();
        for server in &config.servers {
            let caches = server.launch().into_iter().flat_map(caches_of);
            self.users.extend(caches.map(|cache| (cache.clone(), hex_digest(&server.name))));
        }
        self.roots.extend(self.users.keys().filter_map(|cache| cache.parent().map(Path::to_owned)));
        self.roots.extend(config.settings.cache_folder().filter(|_| config.is_from_file));
    }

    fn own_digest(&self) -> String {
        hex_digest(&self.file.to_string_lossy())
    }

    /// For a new child, before its caches are made. A cache works without its claim too.
    pub fn claim(&self, launch: &Launch) -> Vec<CacheClaim> {
        let claim = |cache: &PathBuf| {
            let name = format!("{}.{}.{}", cache.file_name()?.display(), self.own_digest(), self.users.get(cache)?);
            let folder = cache.with_file_name(CLAIMS);
            let open = || File::options().append(true).create(true).mode(0o600).open(folder.join(&name));
            let mut file = open().or_else(|_| make(&folder, None).and_then(|()| open())).ok()?;
            file.try_lock_shared().ok();
            if file.metadata().ok()?.len() == 0 {
                file.write_all(self.file.as_os_str().as_bytes()).ok();
            }
            file.set_modified(SystemTime::now()).ok();
            Some(CacheClaim(file))
        };
        caches_of(launch).filter_map(claim).collect()
    }

    fn is_obsolete(&self, claim: &Path, cache: &Path, file: &str, entry: &str) -> bool {
        let is_own = file == self.own_digest() && self.file.is_file();
        let is_compiled = cache.file_name().is_some_and(|name| name.as_bytes().starts_with(COMPILED.as_bytes()));
        let has_another = || self.users.values().any(|user| user == entry);
        let has_lost_its_file = || {
            let path = fs::read(claim).unwrap_or_default();
            !path.is_empty() && Path::new(OsStr::from_bytes(&path)).try_exists().is_ok_and(|exists| !exists)
        };
        if is_own && !self.entries.contains(entry) {
            return true;
        }
        // One file may give an entry another command in each workspace, so a change alone does not end a claim.
        let may_be_over = || is_compiled || (is_own && has_another()) || has_lost_its_file();
        !self.users.contains_key(cache) && is_long_unused(claim) && may_be_over()
    }

    /// Returns the caches that nobody claims, under names that no gateway uses.
    pub fn sweep(&mut self) -> Vec<PathBuf> {
        self.has_arrears = false;
        self.roots.clone().iter().flat_map(|root| self.sweep_in(root)).collect()
    }

    fn sweep_in(&mut self, root: &Path) -> Vec<PathBuf> {
        let mut claimed = BTreeSet::new();
        let mut released = BTreeSet::new();
        for name in names_in(&root.join(CLAIMS)) {
            let [cache, file, entry] = name.split('.').collect::<Vec<_>>()[..] else { continue };
            let claim = root.join(CLAIMS).join(&name);
            let is_obsolete = self.is_obsolete(&claim, &root.join(cache), file, entry);
            let is_free = || File::open(&claim).is_ok_and(|it| it.try_lock().is_ok());
            let is_withdrawn = is_obsolete && is_free() && fs::remove_file(&claim).is_ok();
            self.has_arrears |= is_obsolete && !is_withdrawn;
            if is_withdrawn { &mut released } else { &mut claimed }.insert(cache.to_owned());
        }
        let set_aside = |name: String| {
            let path = root.join(&name);
            if name.starts_with(GONE) {
                return Some(path);
            }
            let is_over = released.contains(&name) || (name.starts_with(COMPILED) && is_long_unused(&path));
            let is_needed = claimed.contains(&name) || self.users.contains_key(&path);
            let new_name = root.join(format!("{GONE}{name}"));
            (is_over && !is_needed && fs::rename(&path, &new_name).is_ok()).then_some(new_name)
        };
        names_in(root).into_iter().filter_map(set_aside).collect()
    }
}
