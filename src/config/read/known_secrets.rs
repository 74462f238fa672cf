//! Gathers the secrets that the configuration holds, so that they can be masked in what the gateway shows or stores.

use super::mentions::Mentions;
use crate::base::masking::{Masker, names_secret};
use crate::config::access::Access;
use crate::config::command::Launch;
use crate::config::flags::{self, Mark};
use crate::config::model::{ServerConfig, Source};
use crate::config::settings::Settings;
use crate::json;
use crate::mcp::rules::ToolRules;

/// Masking a repository or a time zone would hide from the user what a call does, so a value needs a secret's name or its look.
fn is_secret(name: &str, value: &str) -> bool {
    let has_word = ["SECRET", "TOKEN", "PASSW", "KEY", "CREDENTIAL"].iter().any(|word| name.contains(word));
    let is_mixed = value.contains(|it: char| it.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let looks_random = value.len() >= 16 && is_mixed && !value.contains(['/', ' ']);
    !value.starts_with('/') && (names_secret(name) || has_word || looks_random)
}

fn password_in(url: &str) -> Option<&str> {
    let credentials = url.split_once("://")?.1.split('/').next()?.rsplit_once('@')?.0;
    credentials.rsplit(':').next()
}

fn of_launch(launch: &Launch) -> Vec<&str> {
    let variables = launch.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
    let counts = |name: &str| names_secret(name) || launch.own_variables.iter().any(|own| own == name);
    let words: Vec<&str> = launch.argv.iter().filter_map(|word| word.to_str().ok()).collect();
    let after_flags =
        words.windows(2).filter(|it| it[0].starts_with('-') && !it[0].contains('=')).map(|it| (it[0], it[1]));
    let flags = after_flags.chain(words.iter().filter_map(|word| word.split_once('='))).filter(|it| names_secret(it.0));
    let passwords = variables.clone().map(|it| it.1).chain(words.iter().copied()).filter_map(password_in);
    let named = variables.filter(|(name, _)| counts(name)).chain(flags).filter(|(name, value)| is_secret(name, value));
    named.map(|(_, value)| value).chain(passwords).collect()
}

/// `value` is JSON from the configuration, whose depth its reader has bounded.
fn gather_within(value: &str, is_named: bool, secrets: &mut Vec<String>) {
    json::elements(value).for_each(|element| gather_within(element, is_named, secrets));
    for member in json::members(value) {
        gather_within(
            member.value,
            is_named || json::string(member.key).is_some_and(|key| names_secret(&key)),
            secrets,
        );
    }
    if let Some(text) = json::string(value) {
        secrets.extend(if is_named { Some(last_word(&text)) } else { password_in(&text) }.map(Into::into));
    }
}

fn of_rules(rules: &ToolRules) -> Vec<String> {
    let mut secrets = Vec::new();
    for argument in rules.iter().flat_map(|rule| &rule.arguments) {
        gather_within(argument.fixed.as_deref().unwrap_or_default(), names_secret(&argument.name), &mut secrets);
    }
    secrets
}

/// Without the scheme of an `Authorization`.
fn last_word(value: &str) -> &str {
    value.rsplit(' ').next().unwrap_or(value)
}

/// `tokens` are those that the gateway demands.
pub fn gather(
    settings: &Settings,
    servers: &[ServerConfig],
    access: &Access,
    mentions: &Mentions,
    tokens: &[String],
) -> Masker {
    let expanded =
        mentions.variables.iter().filter_map(|name| settings.variable(name).filter(|it| is_secret(name, it)));
    let mut secrets: Vec<&str> = expanded.chain(mentions.file_texts.iter().map(String::as_str)).collect();
    let flags = flags::marked(Mark::Secret).flat_map(|flag| settings.list(flag).unwrap_or_default());
    secrets.extend(flags.chain(tokens).chain(&access.callers_secrets).map(|value| last_word(value)));
    for server in servers {
        match &server.source {
            Source::Command(launch) => secrets.extend(of_launch(launch)),
            Source::Remote(remote) => secrets.extend(remote.header_values().map(last_word)),
            Source::Merged => {}
        }
    }
    let filters = servers.iter().map(|it| &it.policy.tools).chain(access.tool_filters());
    secrets.into_iter().map(String::from).chain(filters.flat_map(|it| of_rules(&it.rules))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::Config;

    #[test]
    fn a_commands_secrets_are_found_and_its_paths_and_words_are_not() {
        let command = "OWN=a1b2c3d4e5f6a7b8 REPO=acme/website-2000 MODE=production ROOT=/srv/site server --api-key flag-value --token=joined \
            --port 12345678 postgres://me:in-a-url@db/x";
        let environment = [("GITHUB_PAT".into(), "inherited".into()), ("LANG".into(), "en_GB.UTF-8".into())].into();
        let config =
            Config::new(Settings::parse(vec!["--stdio".into(), command.into()], environment).unwrap()).unwrap();
        let mut found = of_launch(config.servers[0].launch().unwrap());
        found.sort_unstable();
        assert_eq!(found, ["a1b2c3d4e5f6a7b8", "flag-value", "in-a-url", "inherited", "joined"]);
    }
}
