//! Reads flags by supergateway's rules, which no argument parser has: lists swallow words, switches take an
//! optional value, the last of a repeated flag wins, and most unknown flags are ignored.

use crate::config::flags::{self, Flag, Mark, Takes, find};
use crate::config::protections::{self, squash};
use crate::config::settings::{API_KEY_VARIABLE, Environment, Settings, VARIABLE_PREFIX};
use crate::config::units;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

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

/// The flag that a word spells, with or without a value.
fn flag_in(word: &str) -> Option<&'static Flag> {
    let name = if word == "-h" { "help" } else { protections::flag_name(word).strip_prefix("--")? };
    find(name).or_else(|| find(name.strip_prefix("no-")?))
}

fn takes_token(word: &str) -> bool {
    flag_in(word).is_some_and(|flag| flag.name != "header" && flag.marks.contains(&Mark::Secret))
}

/// Splits the words before `--` into flags, each with the words that follow it. A token may begin with a dash.
fn groups(arguments: &[String]) -> Vec<&[String]> {
    let mut rest = arguments.split(|word| word == "--").next().unwrap_or_default();
    let mut groups = Vec::new();
    while let Some((first, following)) = rest.split_first() {
        let is_value = |(position, word): &(usize, &String)| {
            let is_first_value = *position == 0 && !first.contains('=');
            let is_list = flag_in(first).is_some_and(|flag| flag.name == "authToken");
            let may_be_token =
                || flag_in(word).is_none() && (is_first_value || (is_list && !is_shaped_like_a_flag(word)));
            !is_flag(word) || (takes_token(first) && may_be_token())
        };
        let length = 1 + following.iter().enumerate().take_while(is_value).count();
        groups.push(&rest[..length]);
        rest = &rest[length..];
    }
    groups
}

/// Such a word must not become a token by mistake, since anyone could guess it.
fn is_shaped_like_a_flag(word: &str) -> bool {
    match protections::flag_name(word).strip_prefix("--") {
        Some(name) => name.len() < 24 && name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'),
        None => word.len() < "-abcd".len() || flag_in(&format!("-{word}")).is_some(),
    }
}

fn variable_name(flag: &Flag) -> String {
    format!("{VARIABLE_PREFIX}{}", flag.kebab_name().replace('-', "_").to_uppercase())
}

/// Where the arguments hold secrets: the number of each such argument, and the bytes of it.
pub fn secret_parts(arguments: &[String]) -> Vec<(usize, Range<usize>)> {
    let mut parts = Vec::new();
    let words = groups(arguments).into_iter().flat_map(|group| group.iter().map(|word| (&group[0], word)));
    for (number, (first, word)) in words.enumerate() {
        let flag = flag_in(first).map_or("", |flag| flag.name);
        let mut start = 0;
        if std::ptr::eq(first, word) {
            start = word.len().min(protections::flag_name(word).len() + 1);
        }
        if matches!(flag, "streamableHttp" | "sse") {
            // Credentials may be before the host, or anywhere in the path and the query.
            start += word[start..].find("://").map_or(0, |at| at + "://".len());
            if !word.contains('@') {
                start += word[start..].find(['/', '?']).map_or(word.len() - start, |at| at + 1);
            }
        } else if !flags::marked(Mark::Secret).any(|secret| secret == flag) {
            continue;
        }
        parts.push((number, start..word.len()));
    }
    parts
}

impl Settings {
    pub fn parse(arguments: Vec<String>, environment: Environment) -> Result<Self, String> {
        let mut settings = Self { environment, ..Self::default() };
        settings.argv = arguments.iter().skip_while(|word| *word != "--").skip(1).cloned().collect();
        let mut follows_token = false;
        for group in groups(&arguments) {
            let word = if group[0] == "-h" { "--help" } else { &group[0] };
            if !is_flag(word) {
                group.iter().try_for_each(|word| protections::check_ignored_word(word))?;
                settings.warnings.push("Ignoring a word that follows no flag".into());
            } else if follows_token && flag_in(word).is_none() {
                // It may be a token all the same, so it is not named.
                let complaint =
                    "the word after --authToken is an unknown flag; if it is a token, write --authToken=WORD";
                Self::default().take_flag(word, group[1..].to_vec()).map_err(|_| complaint)?;
                settings.warnings.push(format!("Ignoring a word: {complaint}"));
            } else {
                settings.take_flag(word, group[1..].to_vec())?;
            }
            follows_token = flag_in(word).is_some_and(|flag| flag.name == "authToken");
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
                if values.is_empty() && flag.name == "allowTools" && !self.values.contains_key(flag.name) {
                    if name != "tools" {
                        return Err("--allowTools needs at least one value".into());
                    }
                    self.warnings.push("--tools names no tool, so none is offered".into());
                }
                self.values.entry(flag.name).or_default().extend(values);
                return Ok(());
            }
            Takes::Nothing if !is_switch_value => values.insert(0, "true".into()),
            Takes::One(_) if values.is_empty() && flag.marks.contains(&Mark::ValueIsOptional) => return Ok(()),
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
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            let Some(rest) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            // Images often set TIDEGATE_VERSION and the like for purposes of their own.
            let Some(flag) = near_miss(rest).filter(|flag| !flag.marks.contains(&Mark::NoVariable)) else {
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
        // As in supergateway, these add to the keys of the flags.
        for (ending, flag) in [("", "authToken"), ("_FILE", "authTokenFile")] {
            let name = format!("{API_KEY_VARIABLE}{ending}");
            let Some(value) = self.environment.get(std::ffi::OsStr::new(&name)) else { continue };
            let value = value.to_string_lossy().trim().to_owned();
            if value.is_empty() {
                return Err(format!("{name} is empty; give it a value, or unset it"));
            }
            self.values.entry(flag).or_default().push(value);
        }
        Ok(())
    }
}

/// A launcher may keep variables of its own under the prefix, so one is an error only where the port would be open.
pub(super) fn check_variables(
    settings: &Settings,
    expanded: &BTreeSet<String>,
    is_port_open: bool,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    for name in &settings.unknown_variables {
        let rest = &name[VARIABLE_PREFIX.len()..];
        let value = settings.variable(name).unwrap_or_default();
        // Kubernetes sets these for a Service with a name such as tidegate-auth.
        let is_service_link = rest.contains("SERVICE_HOST") || rest.split('_').any(|word| word == "PORT");
        let is_used = rest.starts_with("INPUT_") || expanded.contains(name) || settings.has_in_a_value(value);
        if !protections::is_suggested_by(rest) || is_service_link || is_used || value.is_empty() {
            continue;
        }
        let complaint = format!("the unknown variable {name} {}; see Access in --help", protections::HINT);
        if is_port_open {
            return Err(complaint);
        }
        warnings.push(complaint);
    }
    Ok(())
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
