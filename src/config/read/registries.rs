//! Where a server's launcher fetches it, as far as its command and its variables say.

use super::program;
use crate::config::command::Launch;
use crate::config::remote::parse_url;
use crate::config::sandbox::hosts::HostPattern;

const OF_NODE: &[&str] = &["https://registry.npmjs.org"];
const OF_PYTHON: &[&str] = &["https://pypi.org", "https://files.pythonhosted.org"];
/// Each is followed by a URL, or by a package that may be one.
const OPTIONS: [&str; 8] =
    ["--registry", "--index", "--index-url", "--default-index", "--extra-index-url", "--from", "--with", "--package"];
const VARIABLES: [&str; 7] = [
    "npm_config_registry",
    "uv_index",
    "uv_index_url",
    "uv_default_index",
    "uv_extra_index_url",
    "pip_index_url",
    "pip_extra_index_url",
];

/// A URL may follow a name, as in `mirror=https://` and `git+https://`.
fn host_in(word: &str) -> Option<HostPattern> {
    let start = ["https://", "http://"].iter().filter_map(|scheme| word.find(scheme)).min()?;
    let origin = parse_url(&word[start..]).ok()?.origin;
    HostPattern::exactly(&origin.host, origin.port)
}

pub fn of(launch: &Launch) -> Vec<HostPattern> {
    let Some(fetcher) = program::fetcher(launch) else { return Vec::new() };
    let usual = if ["uv", "uvx", "pipx"].contains(&fetcher) { OF_PYTHON } else { OF_NODE };
    let words: Vec<&str> = launch.argv.iter().filter_map(|word| word.to_str().ok()).collect();
    let words: Vec<&str> = words.iter().flat_map(|word| word.split_whitespace()).collect();
    let spaced = words.windows(2).map(|pair| (pair[0], pair[1]));
    let joined = words.iter().filter_map(|word| word.split_once('='));
    let variables = launch.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
    let names_one = |name: &str| OPTIONS.contains(&name) || VARIABLES.contains(&name.to_lowercase().as_str());
    let named = spaced.chain(joined).chain(variables).filter(|(name, _)| names_one(name));
    let repositories = words.iter().copied().filter(|word| word.starts_with("git+"));
    let urls = usual.iter().copied().chain(named.flat_map(|(_, value)| value.split_whitespace())).chain(repositories);
    let mut hosts = Vec::new();
    for host in urls.filter_map(host_in) {
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::command::split;

    #[test]
    fn a_launcher_gets_its_usual_registry_and_those_that_are_named_to_it() {
        for (line, expected) in [
            ("node a.js --registry https://a.test", ""),
            ("npx -y a https://remote.test/mcp", "registry.npmjs.org:443"),
            ("NPM_CONFIG_REGISTRY=http://me:word@10.0.0.1:81/ npx a", "registry.npmjs.org:443 10.0.0.1:81"),
            (
                "uvx --index=own=https://a.test/simple --from git+https://b.test/c d",
                "pypi.org:443 files.pythonhosted.org:443 b.test:443 a.test:443",
            ),
        ] {
            let launch = Launch::new(split(line), &Default::default(), None).unwrap();
            assert_eq!(of(&launch).iter().map(HostPattern::to_string).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
