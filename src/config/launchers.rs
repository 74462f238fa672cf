//! Which commands are launchers, and how each is asked what it would start. A command with an option that is not listed
//! here is left as written.

use std::path::Path;

/// The argument that makes the binary report its own command, variables and folder.
pub const PROBE: &str = "--report-command";

struct LauncherOptions {
    switches: &'static str,
    with_value: &'static str,
}

const NPM: LauncherOptions = LauncherOptions {
    switches: "-y --yes --no --no-install -q --quiet -s --silent --offline --prefer-offline --prefer-online \
        --ignore-scripts --no-audit --no-fund --no-update-notifier --legacy-peer-deps",
    with_value: "-p --package --registry --loglevel --cache --prefix --userconfig",
};
/// Those that make an environment for one run are missing, and so is `--env-file`, which each start must read.
const UV: LauncherOptions = LauncherOptions {
    switches: "-q --quiet -v --verbose --offline --no-progress --no-config --native-tls --system-certs --no-index \
        --managed-python --no-managed-python --no-python-downloads --compile-bytecode --no-sources --no-build \
        --no-env-file -U --upgrade --refresh --all-extras --no-dev --all-groups --no-default-groups --no-editable \
        --exact --active --no-sync --locked --frozen --all-packages --no-project -m --module -s --script",
    with_value: "--from -w --with --with-editable --with-requirements -c --constraints --overrides -p --python \
        --directory --project --config-file --cache-dir --color --index --default-index -i --index-url \
        --extra-index-url -f --find-links --index-strategy --keyring-provider --allow-insecure-host --resolution \
        --prerelease --exclude-newer --link-mode --refresh-package -P --upgrade-package --extra --group --no-group \
        --package",
};
/// Each does what one of the missing options does.
const UNFOLLOWED_VARIABLES: [&str; 4] = ["NPM_CONFIG_SCRIPT_SHELL", "UV_ENV_FILE", "UV_NO_CACHE", "UV_ISOLATED"];

impl LauncherOptions {
    /// The names of the options at the start of `words`, and the words after them.
    fn read<'a>(&self, mut words: &'a [&'a str]) -> Option<(Vec<&'a str>, &'a [&'a str])> {
        let mut names = Vec::new();
        while let Some(word) = words.first().filter(|word| word.starts_with('-') && **word != "--") {
            let name = word.split('=').next()?;
            let is_in = |list: &str| list.split(' ').any(|known| known == name);
            if !is_in(self.switches) && !is_in(self.with_value) {
                return None;
            }
            names.push(name);
            words = words.get(if is_in(self.with_value) && name == *word { 2 } else { 1 }..)?;
        }
        Some((names, words))
    }
}

#[derive(Debug, PartialEq)]
pub enum ProbePlace {
    /// npm takes the probe for its shell, and hands it the command.
    Shell,
    /// uv runs the probe in place of the command, which follows as its arguments.
    Command,
    /// uv chooses the environment by this script, so the command stays, and Python runs the probe as it starts up.
    Script(String),
}

/// A command that has the launcher run the probe where it would have run the server.
#[derive(Debug, PartialEq)]
pub struct ProbeCommand {
    pub argv: Vec<String>,
    pub method: ProbePlace,
}

impl ProbeCommand {
    pub fn new(argv: &[&str], probe: &str) -> Option<Self> {
        let after = |count: usize| argv.get(count..);
        match Path::new(argv.first()?).file_name()?.to_str()? {
            "npx" => Self::for_npm(argv, after(1)?, probe),
            "npm" if matches!(argv.get(1), Some(&("exec" | "x"))) => Self::for_npm(argv, after(2)?, probe),
            "uvx" => Self::for_uv_tool(argv, after(1)?, probe),
            "uv" => match UV.read(after(1)?)?.1 {
                ["tool", "run", rest @ ..] => Self::for_uv_tool(argv, rest, probe),
                ["run", rest @ ..] => Self::for_uv_run(argv, rest, probe),
                _ => None,
            },
            _ => None,
        }
    }

    fn of(parts: &[&[&str]], method: ProbePlace) -> Option<Self> {
        Some(Self { argv: parts.concat().into_iter().map(str::to_owned).collect(), method })
    }

    fn for_npm(argv: &[&str], rest: &[&str], probe: &str) -> Option<Self> {
        let (_, command) = NPM.read(rest)?;
        without_dashes(command).first()?;
        // `npm exec` takes options from anywhere before the dashes.
        let mut before_dashes = command.iter().take_while(|word| **word != "--");
        if before(argv, rest).len() > 1 && before_dashes.any(|word| word.starts_with('-')) {
            return None;
        }
        Self::of(&[before(argv, rest), &[&format!("--script-shell={probe}")], rest], ProbePlace::Shell)
    }

    fn for_uv_tool(argv: &[&str], rest: &[&str], probe: &str) -> Option<Self> {
        let (options, command) = UV.read(rest)?;
        let (target, arguments) = without_dashes(command).split_first()?;
        let name = target.split(['@', '[', '=', '<', '>', '~', '!']).next()?;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let is_interpreter = ["python", "pythonw", "cpython", "pypy", "graalpy", "pyodide", ""]
            .contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let source: &[&str] = match options.contains(&"--from") {
            true if is_plain && name == *target => &[],
            false if is_plain && !is_interpreter => &["--from", target],
            _ => return None,
        };
        Self::of(&[before(argv, command), source, &[probe, PROBE, name], arguments], ProbePlace::Command)
    }

    fn for_uv_run(argv: &[&str], rest: &[&str], probe: &str) -> Option<Self> {
        let (options, command) = UV.read(rest)?;
        let words = without_dashes(command);
        let target = *words.first().filter(|target| !target.starts_with('-') && !target.contains("://"))?;
        let has = |names: [&str; 2]| names.iter().any(|name| options.contains(name));
        let start = before(argv, command);
        if has(["-m", "--module"]) {
            let start: Vec<&str> = start.iter().copied().filter(|word| !["-m", "--module"].contains(word)).collect();
            Self::of(&[&start, &[probe, PROBE, "python", "-m"], words], ProbePlace::Command)
        } else if has(["-s", "--script"]) || target.ends_with(".py") {
            Self::of(&[argv], ProbePlace::Script(Path::new(target).file_name()?.to_str()?.to_owned()))
        } else if target.contains('.') && !target.starts_with("python") {
            None
        } else {
            Self::of(&[start, &[probe, PROBE], words], ProbePlace::Command)
        }
    }

    /// The variable that keeps the launcher from its registry.
    pub fn offline_variable(&self) -> &'static str {
        if self.method == ProbePlace::Shell { "npm_config_offline" } else { "UV_OFFLINE" }
    }
}

pub fn is_unfollowed_variable(name: &[u8]) -> bool {
    UNFOLLOWED_VARIABLES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

fn before<'a>(argv: &'a [&'a str], end: &[&str]) -> &'a [&'a str] {
    &argv[..argv.len() - end.len()]
}

fn without_dashes<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    words.strip_prefix(&["--"]).unwrap_or(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(line: &str) -> Option<String> {
        let question = ProbeCommand::new(&line.split(' ').collect::<Vec<_>>(), "P")?;
        Some(question.argv.join(" ").replace(PROBE, "R"))
    }

    #[test]
    fn the_probe_takes_the_place_of_the_server() {
        for (line, question) in [
            ("/bin/npx -y a@1 -c x", "/bin/npx --script-shell=P -y a@1 -c x"),
            ("npm exec --package=a -- b --port 1", "npm exec --script-shell=P --package=a -- b --port 1"),
            ("uvx --with b<2 a[x]==1 --from c", "uvx --with b<2 --from a[x]==1 P R a --from c"),
            ("uv tool run --from git+https://h/a b c", "uv tool run --from git+https://h/a P R b c"),
            ("uv --directory d run -- a -m", "uv --directory d run P R a -m"),
            ("uv run -m a.b c", "uv run P R python -m a.b c"),
            ("uv run --with a src/b.py c", "uv run --with a src/b.py c"),
        ] {
            assert_eq!(asked(line).as_deref(), Some(question));
        }
    }

    #[test]
    fn what_is_not_fully_understood_is_not_asked() {
        let lines = "npx|npx -y|npx -c a|npx --new a|npm exec a --workspaces|npm start|uvx --with|uvx python@3.12|\
            uvx git+https://h/a|uvx --no-cache a|uv run --env-file e a|uv run --isolated a|uv run -|uv run a.zip|\
            uv run https://h/a.py|uv sync|node npx";
        lines.split('|').for_each(|line| assert_eq!(asked(line), None, "{line}"));
    }
}
