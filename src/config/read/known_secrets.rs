//! Gathers the secrets that the configuration holds, so that they can be masked in what the gateway shows or stores.

use super::inheritance::secret_values;
use super::mentions::Mentions;
use crate::base::masking::Masker;
use crate::config::access::Access;
use crate::config::command::Launch;
use crate::config::flags::{self, Mark};
use crate::config::model::{ServerConfig, Source};
use crate::config::protections::names_secret;
use crate::config::settings::Settings;
use crate::json;
use crate::mcp::rules::ToolRules;

/// A value that is written for one server counts whatever its name, unless it is a path or a word.
fn is_secret(name: &str, value: &str) -> bool {
    let is_word = value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    !value.starts_with('/') && (names_secret(name) || !is_word)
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

fn of_rules(rules: &ToolRules) -> impl Iterator<Item = String> {
    let arguments = rules.iter().flat_map(|rule| &rule.arguments);
    arguments.filter_map(|argument| {
        let value = json::string(argument.fixed.as_deref()?)?;
        if names_secret(&argument.name) { Some(value.into()) } else { password_in(&value).map(Into::into) }
    })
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
    let mut secrets: Vec<&str> = secret_values(mentions, &settings.environment).collect();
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
        let command = "OWN=a1b2c3d4 MODE=production ROOT=/srv/site server --api-key flag-value --token=joined \
            --port 12345678 postgres://me:in-a-url@db/x";
        let environment = [("GITHUB_PAT".into(), "inherited".into()), ("LANG".into(), "en_GB.UTF-8".into())].into();
        let config =
            Config::new(Settings::parse(vec!["--stdio".into(), command.into()], environment).unwrap()).unwrap();
        let mut found = of_launch(config.servers[0].launch().unwrap());
        found.sort_unstable();
        assert_eq!(found, ["a1b2c3d4", "flag-value", "in-a-url", "inherited", "joined"]);
    }
}
