//! Reads flags by supergateway's rules, which no argument parser has: lists swallow words, switches take an
//! optional value, the last of a repeated flag wins, and most unknown flags are ignored.

use super::flags::{self, Flag, Takes};
use super::protections::{self, squash};
use super::{one_off, units};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

pub const VARIABLE_PREFIX: &str = "TIDEGATE_";
/// supergateway keeps the default when one of these has no value.
const VALUE_IS_OPTIONAL: [&str; 4] = ["port", "baseUrl", "sessionTimeout", "oauth2Bearer"];
const SECRET_FLAGS: [&str; 4] = ["authToken", "oauth2Bearer", "oauthClientSecret", "header"];

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<&'static str, Vec<String>>,
    /// The words after `--`.
    pub argv: Vec<String>,
    pub environment: Environment,
    /// The names that have the prefix and stand for no flag.
    pub unknown_variables: Vec<String>,
    pub warnings: Vec<String>,
}

fn find(name: &str) -> Option<&'static Flag> {
    flags::all().find(|flag| flag.name == name).or_else(|| flags::all().find(|flag| flag.kebab_name() == name))
}

/// The flag that `name` was probably meant to be.
fn near_miss(name: &str) -> Option<&'static Flag> {
    let name = squash(name);
    let distances = flags::all().map(|flag| (strsim::osa_distance(&name, &flag.name.to_lowercase()), flag));
    distances
        .filter(|(distance, flag)| *distance <= 1 + usize::from(flag.name.len() >= 8))
        .min_by_key(|it| it.0)
        .map(|it| it.1)
}

fn is_flag(word: &str) -> bool {
    word.starts_with("--") || word.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

fn variable_name(flag: &Flag) -> String {
    format!("{VARIABLE_PREFIX}{}", flag.kebab_name().replace('-', "_").to_uppercase())
}

/// Where the arguments hold secrets: the number of each such argument, and the bytes of it.
pub fn secret_parts(arguments: &[String]) -> Vec<(usize, Range<usize>)> {
    let (mut parts, mut flag) = (Vec::new(), "");
    for (number, word) in arguments.iter().take_while(|word| *word != "--").enumerate() {
        let mut start = 0;
        if is_flag(word) {
            let spelling = protections::flag_name(word);
            flag = find(spelling.trim_start_matches('-')).map_or("", |flag| flag.name);
            start = word.len().min(spelling.len() + 1);
        }
        if matches!(flag, "streamableHttp" | "sse") {
            // Credentials may be before the host, or anywhere in the path and the query.
            start += word[start..].find("://").map_or(0, |at| at + "://".len());
            if !word.contains('@') {
                start += word[start..].find(['/', '?']).map_or(word.len() - start, |at| at + 1);
            }
        } else if !SECRET_FLAGS.contains(&flag) {
            continue;
        }
        parts.push((number, start..word.len()));
    }
    parts
}

impl Settings {
    pub fn parse(arguments: Vec<String>, environment: Environment) -> Result<Self, String> {
        let mut settings = Self { environment, ..Self::default() };
        let mut words = arguments.into_iter().peekable();
        while let Some(word) = words.next() {
            if word == "--" {
                settings.argv = words.by_ref().collect();
            } else if is_flag(&word) {
                let following = std::iter::from_fn(|| words.next_if(|word| !is_flag(word))).collect();
                settings.take_flag(if word == "-h" { "--help" } else { &word }, following)?;
            } else {
                protections::check_ignored_word(&word)?;
                settings.warnings.push("Ignoring a word that follows no flag".into());
            }
        }
        settings.take_variables()?;
        Ok(settings)
    }

    fn take_flag(&mut self, word: &str, mut values: Vec<String>) -> Result<(), String> {
        let (spelling, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let name = spelling.strip_prefix("--").unwrap_or(spelling);
        if let Some(flag) =
            name.strip_prefix("no-").and_then(find).filter(|it| it.takes == Takes::Nothing || it.name == "cors")
        {
            self.values.insert(flag.name, vec!["false".into()]);
            return Ok(());
        }
        let Some(flag) = find(name) else {
            let spelling = protections::flag_name(spelling);
            if let Some(meant) = near_miss(name.strip_prefix("no-").unwrap_or(name)) {
                return Err(format!("unknown flag {spelling}; did you mean --{}?", meant.name));
            }
            protections::check_ignored_word(spelling)?;
            self.warnings.push(format!("Ignoring the unknown flag {spelling}"));
            return Ok(());
        };
        let is_switch_value = attached.is_some() || values.first().is_some_and(|word| units::switch(word).is_some());
        values.splice(..0, attached.map(str::to_owned));
        match flag.takes {
            Takes::Many(_) => {
                let mut pasted = values.iter().filter(|word| word.starts_with(['–', '—']));
                pasted.try_for_each(|word| protections::check_ignored_word(word))?;
                self.values.entry(flag.name).or_default().extend(values);
                return Ok(());
            }
            Takes::Nothing if !is_switch_value => values.insert(0, "true".into()),
            Takes::One(_) if values.is_empty() && VALUE_IS_OPTIONAL.contains(&flag.name) => return Ok(()),
            Takes::One(value) if values.is_empty() => return Err(format!("--{} needs a value: {value}", flag.name)),
            Takes::Nothing | Takes::One(_) => {}
        }
        if values.len() > 1 {
            values[1..].iter().try_for_each(|word| protections::check_ignored_word(word))?;
            self.warnings.push(format!("Ignoring extra words after --{}; quote a value that has spaces", flag.name));
        }
        values.truncate(1);
        self.values.insert(flag.name, values);
        Ok(())
    }

    fn take_variables(&mut self) -> Result<(), String> {
        for (name, value) in &self.environment {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let Some(rest) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            // Images often set TIDEGATE_VERSION and the like for purposes of their own.
            let Some(flag) = near_miss(rest).filter(|flag| {
                !matches!(flag.name, "help" | "version" | "login" | "logout") && !one_off::FLAGS.contains(&flag.name)
            }) else {
                self.unknown_variables.push(name.into_owned());
                continue;
            };
            if variable_name(flag) != name {
                return Err(format!("unknown variable {name}; did you mean {}?", variable_name(flag)));
            }
            // Kubernetes sets TIDEGATE_PORT to a URL wherever a Service is named tidegate.
            let is_service_link = flag.name == "port" && value.starts_with("tcp://");
            // An empty token must be an error, not an open port.
            if is_service_link || (value.is_empty() && !flag.name.starts_with("auth")) {
                continue;
            }
            let separators: &[char] = if flag.name == "header" { &['\n'] } else { &['\n', ','] };
            let values = match flag.takes {
                Takes::Many(_) => value.trim().split(separators).map(|part| part.trim().to_owned()).collect(),
                Takes::Nothing | Takes::One(_) => vec![value.trim().to_owned()],
            };
            self.values.entry(flag.name).or_insert(values);
        }
        Ok(())
    }

    pub(super) fn keep_only(&mut self, flags: &[&str]) {
        self.values.retain(|flag, _| flags.contains(flag));
        self.unknown_variables.clear();
    }

    pub fn list(&self, name: &str) -> Option<&[String]> {
        debug_assert!(find(name).is_some(), "--{name} is not in the table of flags");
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
        self.text(name)
            .map(|text| parse(text).ok_or_else(|| format!("--{name} must be {expected}, not \"{text}\"")))
            .transpose()
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        self.parsed(name, "true or false", units::switch)
    }

    pub fn is_on(&self, name: &str) -> Result<bool, String> {
        Ok(self.switch(name)? == Some(true))
    }

    pub fn time(&self, name: &str) -> Result<Option<Duration>, String> {
        self.parsed(name, units::A_TIME, units::time)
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
        self.environment.get(std::ffi::OsStr::new(name))?.to_str()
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

pub fn help() -> String {
    let mut text = format!(
        "{}\n\nUsage: tidegate [FLAG...] [-- PROGRAM ARG...]\n\nExamples:\n{}\n",
        flags::ABOUT,
        flags::EXAMPLES
    );
    for (title, section) in flags::SECTIONS {
        writeln!(text, "\n{title}:").ok();
        for flag in *section {
            let usage = match flag.takes {
                Takes::Nothing => flag.name.to_owned(),
                Takes::One(value) => format!("{} {value}", flag.name),
                Takes::Many(value) => format!("{} {value}...", flag.name),
            };
            writeln!(text, "  --{usage:<31} {}", flag.help).ok();
        }
    }
    format!("{text}\n{}\n", flags::NOTES)
}
