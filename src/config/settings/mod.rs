//! The values that were given, as text, and a file for each group of plain settings. Such a file holds the group's fields
//! and the line that fills each. So a new setting is a row in `flags.rs`, a field in one of these, and its use.

pub mod catalog;
pub mod http;
pub mod limits;
pub mod oversight;
pub mod policy;
pub mod switches;

use super::{flags, units};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

pub const VARIABLE_PREFIX: &str = "TIDEGATE_";
/// supergateway's. With `_FILE` behind it, it names a file of keys.
pub const API_KEY_VARIABLE: &str = "SUPERGATEWAY_API_KEY";

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Clone, Default)]
pub struct Settings {
    pub(super) values: BTreeMap<&'static str, Vec<String>>,
    /// Whether they are the keys of one entry, and not flags.
    pub(super) is_entry: bool,
    /// The words after `--`.
    pub argv: Vec<String>,
    pub environment: Environment,
    /// The names that have the prefix and stand for no flag.
    pub unknown_variables: Vec<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    pub(super) fn default_to(&mut self, flag: &'static str, values: Vec<String>) {
        self.values.entry(flag).or_insert(values);
    }

    pub(super) fn keep_only(&mut self, flags: &[&str]) {
        self.values.retain(|flag, _| flags.contains(flag));
        self.unknown_variables.clear();
    }

    pub fn list(&self, name: &str) -> Option<&[String]> {
        debug_assert!(flags::find(name).is_some(), "--{name} is not in the table of flags");
        self.values.get(name).map(Vec::as_slice)
    }

    /// A list whose members may also be separated by commas.
    pub fn names(&self, name: &str) -> Result<Option<Vec<String>>, String> {
        let Some(words) = self.list(name) else { return Ok(None) };
        let names = words.iter().flat_map(|word| word.split(',')).map(str::trim).filter(|part| !part.is_empty());
        let names: Vec<String> = names.map(str::to_owned).collect();
        if names.is_empty() { Err(format!("--{name} needs at least one value")) } else { Ok(Some(names)) }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.list(name)?.last().map(String::as_str)
    }

    pub fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| format!("{} must be {expected}, not \"{text}\"", self.spelt(name)))
    }

    /// As the user wrote it.
    fn spelt(&self, name: &str) -> String {
        if self.is_entry { format!("\"{name}\"") } else { format!("--{name}") }
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let names: Vec<&str> = choices.iter().map(|it| it.0).collect();
        let chosen = |text: &str| choices.iter().find(|it| it.0 == text).map(|it| it.1);
        self.parsed(name, &format!("one of {}", names.join(", ")), chosen)
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        self.parsed(name, "true or false", units::switch)
    }

    pub fn is_on(&self, name: &str) -> Result<bool, String> {
        Ok(self.switch(name)? == Some(true))
    }

    /// Whether the gateway only starts each server to see what it offers, and exits.
    pub fn is_check(&self) -> Result<bool, String> {
        Ok(self.is_on("check")? || self.list("repin").is_some())
    }

    pub fn time(&self, name: &str) -> Result<Option<Duration>, String> {
        self.parsed(name, units::A_TIME, units::time)
    }

    /// For a time of which 0 means none.
    pub fn time_or(&self, name: &str, default: Option<Duration>) -> Result<Option<Duration>, String> {
        Ok(self.time(name)?.or(default).filter(|time| !time.is_zero()))
    }

    pub fn size(&self, name: &str) -> Result<Option<u64>, String> {
        self.parsed(name, "a size, in bytes or with a unit (16MiB)", |text| units::size(text).filter(|&size| size > 0))
    }

    pub fn positive(&self, name: &str) -> Result<Option<usize>, String> {
        self.parsed(name, "a whole number above 0", |text| units::count(text).filter(|&count| count > 0))
    }

    /// Whether a launcher has put `text` into the value of some flag.
    pub fn has_in_a_value(&self, text: &str) -> bool {
        // A word such as "true" would be found by chance.
        units::switch(text).is_none() && self.values.values().flatten().any(|value| value.contains(text))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(OsStr::new(name))?.to_str()
    }

    /// Whether the gateway only lists or calls once, and exits.
    fn is_command(&self) -> bool {
        self.list("list").or(self.list("call")).is_some()
    }

    /// Where each server's lists are kept by default.
    pub fn catalog_folder(&self) -> Option<PathBuf> {
        Some(self.cache_folder()?.join("catalog"))
    }

    /// Where logins are stored, and what a sandbox therefore hides.
    pub fn state_folder(&self) -> Option<PathBuf> {
        self.own_folder("XDG_STATE_HOME", ".local/state")
    }

    pub fn cache_folder(&self) -> Option<PathBuf> {
        self.own_folder("XDG_CACHE_HOME", ".cache")
    }

    fn own_folder(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        let absolute = |name: &str| self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(in_home)))?.join("tidegate"))
    }
}
