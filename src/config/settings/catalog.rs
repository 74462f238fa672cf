//! How servers' lists are read and kept.

use super::Settings;
use std::path::PathBuf;

pub const NO_CATALOG_FILE: &str = "none";

#[derive(Clone)]
pub enum CatalogStore {
    /// One file for all servers.
    File(PathBuf),
    /// One file for each server, so that several gateways can share it.
    Folder(PathBuf),
}

pub struct CatalogConfig {
    pub store: Option<CatalogStore>,
    /// Whether a listening gateway reads the lists that it lacks before a client asks.
    pub lists_at_start: bool,
    pub is_compact: bool,
}

impl CatalogConfig {
    pub fn from_flags(settings: &Settings) -> Result<Self, String> {
        let file = settings.text("catalogFile");
        let servers_file = settings.text("config");
        let is_compact = settings.is_on("compact")?;
        if is_compact && servers_file.is_none() {
            return Err("--compact is for the merged endpoint, which needs --config".into());
        }
        let real_path = |path: Option<&str>| std::fs::canonicalize(path?).ok();
        let is_same_file =
            |flag: &&str| real_path(file).is_some_and(|file| Some(file) == real_path(settings.text(flag)));
        if let Some(flag) = ["config", "callers", "authTokenFile", "authKeyFile"].into_iter().find(is_same_file) {
            return Err(format!("--catalogFile would overwrite the file of --{flag}"));
        }
        let store = match file {
            Some(NO_CATALOG_FILE) => None,
            // A list from the last run would hide what has changed since.
            _ if settings.text("pinFile").is_some() => None,
            Some(file) => Some(CatalogStore::File(file.into())),
            // A command shows what the servers offer now.
            None if settings.is_command() => None,
            None => servers_file.and(settings.catalog_folder()).map(CatalogStore::Folder),
        };
        Ok(Self { store, lists_at_start: settings.switch("listAtStart")?.unwrap_or(true), is_compact })
    }
}
