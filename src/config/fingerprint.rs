//! What identifies a server's entry from one run of the gateway to the next, for the saved catalog.

use super::identity::short_digest;
use super::model::{ServerConfig, Source};
use super::settings::Environment;
use crate::json::Quoted;
use crate::limits::SHORTEST_SECRET;
use std::ffi::{CString, OsStr};
use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Parts of the names of variables that say as whom a server acts, or where.
const ACCOUNT_WORDS: &str = "TOKEN KEY SECRET PASS CRED ACCOUNT PROFILE USER TENANT ORG PROJECT TEAM WORKSPACE CLIENT_ID CONFIG HOME URL URI DSN";

fn may_choose_account(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    let is_scratch = ["XDG_STATE_HOME", "XDG_CACHE_HOME"].contains(&variable);
    name.ends_with("_PAT") || (!is_scratch && ACCOUNT_WORDS.split(' ').any(|word| name.contains(word)))
}

/// The endings of files that hold a server's code or its settings. A database among its arguments changes all the time.
const CODE_ENDINGS: &str = "js mjs cjs ts mts py pyz rb php sh jar dll wasm yaml yml toml";

fn path_of(text: &CString) -> &Path {
    Path::new(OsStr::from_bytes(text.as_bytes()))
}

/// The folder that a server's command runs in.
pub fn working_folder(server: &ServerConfig) -> Option<PathBuf> {
    let Source::Command(launch) = &server.source else { return None };
    Some(std::env::current_dir().unwrap_or_default().join(launch.directory.as_ref().map_or(Path::new(""), path_of)))
}

/// Changes when a server's program, or a script among its arguments, is edited or upgraded.
pub fn code_stamp(server: &ServerConfig) -> u64 {
    let (Source::Command(launch), Some(folder)) = (&server.source, working_folder(server)) else { return 0 };
    let search_path = launch.environment.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    let folders = std::env::split_paths(OsStr::from_bytes(search_path.unwrap_or_default()));
    let program = launch.argv.first().map_or(Path::new(""), path_of);
    let in_path =
        folders.filter(|_| program.components().count() == 1).map(|it| it.join(program)).find(|it| it.is_file());
    let is_code = |path: &&Path| CODE_ENDINGS.split(' ').any(|ending| path.extension() == Some(OsStr::new(ending)));
    let files = launch.argv.iter().map(path_of).filter(is_code).chain([in_path.as_deref().unwrap_or(program)]);
    let stamps = files.filter_map(|file| folder.join(file).metadata().ok()).map(|it| (it.len(), it.modified().ok()));
    short_digest(&format!("{:?}", stamps.collect::<Vec<_>>()))
}

#[derive(Clone)]
pub struct Fingerprint {
    pub digest: u64,
    /// The values of the entry's own variables and headers.
    secrets: Vec<String>,
}

impl Fingerprint {
    /// Of what the entry inherits, only what may choose an account counts, since a service manager changes some of the
    /// rest at every start.
    pub fn of(server: &ServerConfig, inherited: &Environment) -> Self {
        let (source, secrets) = match &server.source {
            Source::Command(launch) => {
                let entries = launch.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
                let is_own =
                    |(name, value): &(&str, &str)| inherited.get(OsStr::new(name)).is_none_or(|it| it != value);
                let is_kept = |entry: &(&str, &str)| is_own(entry) || super::protections::is_suggested_by(entry.0);
                let counted: Vec<(&str, &str)> =
                    entries.clone().filter(|entry| is_kept(entry) || may_choose_account(entry.0)).collect();
                (
                    format!("{:?}", (&launch.argv, &launch.directory, &counted)),
                    entries.filter(is_kept).map(|it| it.1.to_owned()).collect(),
                )
            }
            Source::Remote(remote) => {
                let values = remote.header_values().map(|value| value.rsplit(' ').next().unwrap_or(value).to_owned());
                let values: Vec<String> = values.collect();
                let client = remote.oauth.as_ref().map(|oauth| (&oauth.options.client_id, &oauth.options.scope));
                (format!("{:?}", (remote.route.place(), &remote.target, &values, client)), values)
            }
            Source::Merged => Default::default(),
        };
        let patterns = server.policy.tools.describe();
        Self { digest: short_digest(&format!("{:?}", (&server.name, source, patterns))), secrets }
    }

    /// With something else that may change what the server lists, such as whom the gateway acts as at a remote.
    pub fn and(self, circumstance: impl Debug) -> Self {
        Self { digest: short_digest(&format!("{} {circumstance:?}", self.digest)), ..self }
    }

    /// With `more` values that the server was given, and longest first, so that no part of one is left.
    pub fn secrets_with(self, more: impl Iterator<Item = String>) -> Vec<String> {
        let mut secrets: Vec<String> =
            self.secrets.into_iter().chain(more).filter(|it| it.len() >= SHORTEST_SECRET).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// Whether a server has repeated one in `json`.
    pub fn has_secret_in(&self, json: &str) -> bool {
        let mut secrets = self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.any(|secret| json.contains(Quoted(secret).to_string().trim_matches('"')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::Config;
    use crate::config::settings::Settings;

    fn fingerprint(command: &str, flags: &[&str], host_name: &str) -> Fingerprint {
        let words = [&["--stdio", command], flags].concat().into_iter().map(str::to_owned).collect();
        let config = Config::new(Settings::parse(words, [("HOST".into(), host_name.into())].into()).unwrap()).unwrap();
        Fingerprint::of(&config.servers[0], &config.settings.environment)
    }

    #[test]
    fn an_inherited_credential_and_a_login_count() {
        let digest = |name: &str, value: &str| {
            let words = vec!["--stdio".into(), "server".into()];
            let config = Config::new(Settings::parse(words, [(name.into(), value.into())].into()).unwrap()).unwrap();
            Fingerprint::of(&config.servers[0], &config.settings.environment).digest
        };
        for name in ["GITHUB_TOKEN", "AWS_PROFILE", "DATABASE_URL"] {
            assert_ne!(digest(name, "ana"), digest(name, "bo"), "{name}");
        }
        let of_account = |account: &str| fingerprint("server", &[], "a").and(account).digest;
        assert_ne!(of_account("ana"), of_account("bo"));
    }

    #[test]
    fn it_follows_the_entry_and_not_what_the_entry_inherits() {
        let usual = fingerprint("KEY=one-secret server", &[], "a");
        assert_eq!(usual.digest, fingerprint("KEY=one-secret server", &[], "b").digest);
        assert_ne!(usual.digest, fingerprint("KEY=two-secret server", &[], "a").digest);
        assert_ne!(usual.digest, fingerprint("KEY=one-secret server", &["--denyTools", "x"], "a").digest);
        assert!(usual.has_secret_in(r#"{"description":"Uses one-secret"}"#) && !usual.has_secret_in("{}"));
    }
}
