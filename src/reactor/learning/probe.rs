//! The gateway's binary as a launcher runs it in place of the server. It prints what it was given, and exits.

use super::overlay::Overlay;
use super::program::{Program, own_variables};
use super::unfinished::{MENDING_VARIABLE, remove_if_unfinished};
use crate::config::command::{self, SHELL, find_program};
use serde_json::json;
use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// It begins the report, since a launcher may print lines of its own.
pub const MARK: &str = "\ntidegate-report ";
pub const SHELL_VARIABLE: &str = "npm_config_script_shell";

/// It names the binary even in a folder that the child's user cannot enter.
pub fn path() -> String {
    format!("/proc/{}/exe", std::process::id())
}

pub fn is_path(word: &str) -> bool {
    word.starts_with("/proc/") && word.ends_with("/exe")
}

/// npm runs packages' install scripts with the same shell, and those must really run.
pub fn act_as_shell(line: &str) -> Option<()> {
    if std::env::var("npm_lifecycle_event").as_deref() != Ok("npx") {
        let _failure = Command::new(SHELL).args(["-c", line]).env_remove(SHELL_VARIABLE).exec();
        return None;
    }
    if std::env::var_os(MENDING_VARIABLE).is_some() {
        return std::env::var("PATH").ok().map(|search_path| remove_if_unfinished(&search_path));
    }
    let words = command::split(&format!("exec {line}"));
    report(&words.argv)
}

pub fn report(argv: &[String]) -> Option<()> {
    // uv would run a folder of that name as a Python package.
    let name = argv.first().filter(|name| !Path::new(name).join("__main__.py").exists())?;
    let variables = own_variables();
    let search = CString::new(format!("PATH={}", variables.get("PATH")?)).ok()?;
    let path = find_program(&CString::new(name.as_str()).ok()?, &[&search]).ok()?;
    let overlay = variables.get("VIRTUAL_ENV").and_then(|folder| Overlay::read(folder));
    let program = Program {
        path: std::path::absolute(path.to_str().ok()?).ok()?.to_str()?.to_owned(),
        argv: argv.to_vec(),
        directory: std::env::current_dir().ok()?.to_str()?.to_owned(),
        changes: variables.into_iter().map(|(name, value)| (name, Some(value))).collect(),
        home: None,
    };
    writeln!(io::stdout(), "{MARK}{}", json!([program.to_json(), overlay.map(|overlay| overlay.0)])).ok()
}
