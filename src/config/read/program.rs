//! The files that a server's command needs in order to start.

use crate::config::command::{Launch, find_program};
use crate::config::launchers::{ProbeCommand, is_unfollowed_variable};
use crate::config::sandbox::paths::{in_real_folder, resolve};
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What belongs to a program in PREFIX/bin. PREFIX itself may be a home folder.
const IN_PREFIX: [&str; 7] = ["bin", "lib", "lib64", "libexec", "pyvenv.cfg", "ssl/openssl.cnf", "ssl/cacert.pem"];
/// Their first argument that is no option is a part of the program.
const INTERPRETERS: [&str; 9] = ["node", "python", "bun", "deno", "ruby", "perl", "php", "sh", "bash"];
/// They download the server, and would do so at every start if they had no cache.
const FETCHERS: [&str; 7] = ["npx", "npm", "pnpm", "bunx", "uvx", "uv", "pipx"];

fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// Whether a word is `env`, or one of its options or assignments, and so comes before the real program.
fn is_preamble(word: &str) -> bool {
    Path::new(word).ends_with("env") || word.starts_with('-') || word.contains('=')
}

/// What the #! line of a script runs.
fn interpreter(script: &Path) -> Option<CString> {
    let mut start = [0; 256];
    let length = File::open(Some(script).filter(|it| it.is_file())?).ok()?.read(&mut start).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    CString::new(str::from_utf8(line).ok()?.split_whitespace().find(|word| !is_preamble(word))?).ok()
}

/// A program's file, and the packages or the installation that it is a part of.
fn parts_of(program: &Path) -> Vec<PathBuf> {
    let mut parts = vec![program.to_owned()];
    for path in [in_real_folder(program), resolve(program)] {
        parts.extend(path.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Path::to_owned));
        if let Some(prefix) = path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent) {
            parts.extend(IN_PREFIX.map(|name| prefix.join(name)));
        }
    }
    parts
}

/// From the real program on.
fn command(launch: &Launch) -> &[CString] {
    let start = launch.argv.iter().position(|word| !word.to_str().is_ok_and(is_preamble));
    &launch.argv[start.filter(|_| as_path(&launch.argv[0]).ends_with("env")).unwrap_or(0)..]
}

/// Any of them may be the name of a program.
fn shell_words(command: &[CString]) -> impl Iterator<Item = &str> {
    let line = command.get(2).filter(|_| command[1].to_bytes() == b"-c").and_then(|line| line.to_str().ok());
    line.unwrap_or_default().split(|c: char| c.is_whitespace() || ";&|()".contains(c)).filter(|word| !word.is_empty())
}

pub fn own_files(launch: &Launch) -> Vec<PathBuf> {
    let environment: Vec<&CStr> = launch.environment.iter().map(CString::as_c_str).collect();
    let directory = launch.directory.as_deref().map_or(Path::new(""), as_path);
    let find = |name: &CStr| Some(directory.join(as_path(&find_program(name, &environment).ok()?)));
    let command = command(launch);
    // A shell passes over a closed folder of PATH, and would run another version of the program.
    let in_path = shell_words(command).filter(|word| !word.contains('/')).filter_map(|word| CString::new(word).ok());
    let mut files = Vec::new();
    for program in in_path.chain([launch.argv[0].clone(), command[0].clone()]) {
        // An interpreter may be a script itself.
        files.extend(std::iter::successors(find(&program), |file| find(&interpreter(file)?)).take(3));
    }
    let name = as_path(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    if INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        let script = command[1..].iter().find(|word| !word.to_bytes().starts_with(b"-"));
        files.extend(script.map(|word| directory.join(as_path(word))).filter(|path| path.is_file()));
    }
    files.dedup();
    files.iter().flat_map(|file| parts_of(file)).collect()
}

pub fn can_be_learned(launch: &Launch) -> bool {
    let mut names = launch.environment.iter().filter_map(|entry| entry.to_bytes().split(|&byte| byte == b'=').next());
    let argv: Option<Vec<&str>> = launch.argv.iter().map(|word| word.to_str().ok()).collect();
    argv.is_some_and(|argv| ProbeCommand::new(&argv, "").is_some()) && !names.any(is_unfollowed_variable)
}

/// Whether the command names this interpreter, in any version, or is a script for it.
pub fn is_run_by(launch: &Launch, name: &str) -> bool {
    let is_it = |program: &CStr| {
        let file = as_path(program).file_name().unwrap_or_default().to_string_lossy();
        file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == name
    };
    let environment: Vec<&CStr> = launch.environment.iter().map(CString::as_c_str).collect();
    let directory = launch.directory.as_deref().map_or(Path::new(""), as_path);
    let program = &command(launch)[0];
    let of_script = || interpreter(&directory.join(as_path(&find_program(program, &environment).ok()?)));
    is_it(program) || of_script().is_some_and(|interpreter| is_it(&interpreter))
}

/// The name of the program that downloads the server.
pub fn fetcher(launch: &Launch) -> Option<&'static str> {
    let command = command(launch);
    let mut words = command[0].to_str().into_iter().chain(shell_words(command));
    words.find_map(|word| FETCHERS.into_iter().find(|fetcher| Path::new(word).ends_with(fetcher)))
}

/// Where it runs, which may be the gateway's own folder.
pub fn working_folder(launch: &Launch) -> Option<PathBuf> {
    launch.directory.as_deref().map(|folder| as_path(folder).to_owned()).or_else(|| std::env::current_dir().ok())
}

/// The folder of a fetcher that may run a project there, and so be another server in another folder.
pub fn project_folder(launch: &Launch) -> Option<PathBuf> {
    let has_relative_path = launch.argv.iter().any(|word| word.to_bytes().starts_with(b"."));
    working_folder(launch).filter(|_| has_relative_path || matches!(fetcher(launch), Some("uv" | "npm" | "pnpm")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_brings_its_installation_and_never_the_home_around_it() {
        let has = |program: &str, part: &str| parts_of(Path::new(program)).contains(&part.into());
        assert!(has("/none/venv/bin/server", "/none/venv/lib"));
        assert!(has("/none/app/node_modules/a/node_modules/b/index.js", "/none/app/node_modules"));
        assert!(!has("/none/home/bin/server", "/none/home") && !has("/none/home/server", "/none/home"));
    }

    #[test]
    fn a_package_is_the_same_server_in_every_folder_and_a_project_is_not() {
        let launch = |line| Launch::new(crate::config::command::split(line), &Default::default(), None).unwrap();
        let lines = ["npx -y a", "uvx a", "uv run server.py", "npm start", "uvx --from . a"];
        assert_eq!(lines.map(|line| project_folder(&launch(line)).is_some()), [false, false, true, true, true]);
    }

    #[test]
    fn only_a_command_that_downloads_gets_a_cache() {
        let launch = |line| Launch::new(crate::config::command::split(line), &Default::default(), None).unwrap();
        let lines = ["/usr/bin/npx -y server", "cd /srv && uvx server", "env A=1 npx server", "server npx"];
        assert_eq!(lines.map(|line| fetcher(&launch(line)).is_some()), [true, true, true, false]);
    }
}
