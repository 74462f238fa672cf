//! Keeps the catalog across restarts: in `--catalogFile`, or in the cache folder with one file for each server.

use super::os::Os;
use super::parts::{LoopAlarm, Reactor, Shelf};
use crate::base::Time;
use crate::config::fingerprint::{Fingerprint, code_stamp, working_folder};
use crate::config::settings::catalog::CatalogStore;
use crate::config::text_file::read_text;
use crate::hub::ports::ServerId;
use crate::limits;
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// There is no `fsync`, which could hold the loop for long. A file that a crash has cut short is rebuilt.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    fs::remove_file(&draft).ok();
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    // The lock tells another gateway that this draft is not left over.
    file.try_lock().ok();
    let written = file.write_all(text.as_bytes());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Removes the drafts that a killed gateway has left, and in the cache folder the files of servers long unused.
fn tidy(store: &CatalogStore) {
    let (folder, own_start) = match store {
        CatalogStore::File(file) => {
            (file.parent().unwrap_or(file), file.with_added_extension("x").file_stem().map(Into::into))
        }
        CatalogStore::Folder(folder) => (&**folder, None::<PathBuf>),
    };
    for entry in fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_own = own_start.as_ref().is_none_or(|own| name.with_extension("").with_extension("") == *own);
        let is_left_over = match name.extension().and_then(|it| it.to_str()) {
            _ if !entry.file_type().is_ok_and(|kind| kind.is_file()) => false,
            Some("new") => is_own && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()),
            Some("json") => own_start.is_none() && age().is_some_and(|age| age > limits::CATALOG_AGE),
            _ => false,
        };
        if is_left_over {
            fs::remove_file(entry.path()).ok();
        }
    }
}

impl<O: Os> Reactor<O> {
    fn unix_time(&self) -> Time {
        self.io.os.wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// Of the servers that `is_wanted` among those whose lists are kept in `file`.
    fn fingerprints(&mut self, file: &Path, is_wanted: impl Fn(&ServerId) -> bool) -> Vec<(ServerId, Fingerprint)> {
        let mut fingerprints = Vec::new();
        for id in self.catalog.servers_by_file.get(file).cloned().into_iter().flatten().filter(is_wanted) {
            let (Some(shelf), Some(server)) = (self.catalog.shelves.get(&id), self.hub.servers().find(id)) else {
                continue;
            };
            let server = server.config().clone();
            let fingerprint = shelf.fingerprint.clone();
            fingerprints.push((id, fingerprint.and(server.remote().map(|remote| self.name_account(remote)))));
        }
        fingerprints
    }

    /// Loads the lists of the servers that are new, and has the missing ones read.
    pub(super) fn load_catalog(&mut self) {
        if let Some(store) = self.io.config.catalog_store().cloned() {
            tidy(&store);
            let new = self.shelve_servers(&store);
            let files: BTreeSet<PathBuf> = new.iter().map(|id| self.catalog.shelves[id].file.clone()).collect();
            for file in files.into_iter().filter(|file| file.is_file()) {
                let servers = self.fingerprints(&file, |id| new.contains(id));
                let unix_now = self.unix_time();
                if let Err(reason) = read_text(&file).and_then(|text| self.hub.load_catalog(&text, unix_now, &servers))
                {
                    log::warn!("Rebuilding the catalog in {}: {reason}", file.display());
                }
            }
        }
        self.hub.list_ahead();
    }

    /// Returns the servers that had no shelf yet.
    fn shelve_servers(&mut self, store: &CatalogStore) -> BTreeSet<ServerId> {
        let old = std::mem::take(&mut self.catalog.shelves);
        self.catalog.servers_by_file.clear();
        for (id, server) in self.hub.servers().entries() {
            let entry = Fingerprint::of(server, &self.io.config.settings.environment);
            let (file, stamp) = match (old.get(&id), store) {
                (Some(shelf), _) => (shelf.file.clone(), shelf.stamp),
                // A named file may have been made on another machine, or when an image was built.
                (None, CatalogStore::File(file)) => (file.clone(), 0),
                // One entry may serve several projects, each in its own folder.
                (None, CatalogStore::Folder(folder)) => {
                    let name = format!("{:016x}.json", entry.clone().and(working_folder(server)).digest);
                    (folder.join(name), code_stamp(server))
                }
            };
            self.catalog.servers_by_file.entry(file.clone()).or_default().push(id);
            self.catalog.shelves.insert(id, Shelf { file, stamp, fingerprint: entry.and((&server.prefix, stamp)) });
        }
        self.catalog.shelves.keys().copied().filter(|id| !old.contains_key(id)).collect()
    }

    /// A file is written at once, and then at most once for each `SAVE_PAUSE`.
    pub(super) fn save_catalog(&mut self, server: ServerId) {
        let Some(file) = self.catalog.shelves.get(&server).map(|shelf| shelf.file.clone()) else { return };
        if self.catalog.just_written.contains(&file) {
            self.catalog.unwritten.insert(file);
        } else {
            self.write_catalog(file);
        }
    }

    fn write_catalog(&mut self, file: PathBuf) {
        let servers = self.fingerprints(&file, |_| true);
        if servers.is_empty() {
            return;
        }
        match (replace(&file, &self.hub.catalog_text(self.unix_time(), &servers)), &self.io.config.catalog.store) {
            (Ok(()), _) => {}
            (Err(error), Some(CatalogStore::File(_))) => {
                log::warn!("Cannot save the catalog in {} (--catalogFile): {error}", file.display());
            }
            (Err(error), _) => log::debug!("Cannot save the catalog in {}: {error}", file.display()),
        }
        self.catalog.just_written.insert(file);
        // A larger file is written more seldom, so that filling it costs no more than its size.
        let pause = limits::SAVE_PAUSE * servers.len().div_ceil(limits::SERVERS_A_PAUSE) as u32;
        self.timers.advance(&mut self.catalog.timer, LoopAlarm::Catalog, self.io.now + pause);
    }

    pub(super) fn write_waiting_catalogs(&mut self) {
        self.catalog.just_written.clear();
        std::mem::take(&mut self.catalog.unwritten).into_iter().for_each(|file| self.write_catalog(file));
    }

    pub(super) fn close_catalog(&mut self) {
        self.write_waiting_catalogs();
        self.catalog.shelves.clear();
        self.catalog.servers_by_file.clear();
        self.timers.clear(&mut self.catalog.timer);
    }
}
