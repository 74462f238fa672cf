//! The command line, the environment and the servers file, read into one validated `Config`.

pub mod access;
pub mod build;
mod cgroup;
pub mod cli;
pub mod command;
mod entry;
mod file;
mod flags;
pub mod model;
pub mod remote;
mod units;
mod variables;

use std::path::Path;

/// A file that a person wrote, without the byte order mark and the carriage returns that some editors add.
pub fn read_text(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The numbered lines of a file, without blank ones and `#` comments.
fn read_lines(path: &Path) -> Result<Vec<(usize, String)>, String> {
    let text = read_text(path)?;
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(lines.map(|(number, line)| (number, line.to_owned())).collect())
}
