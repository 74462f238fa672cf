//! What the launcher tells people: how each server is confined, and why a start has failed.

use super::entrance::variable_name;
use crate::config::command::{Launch, SHELL};
use crate::sys::container::Container;
use crate::sys::spawn::SpawnStep;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Names what was missing, which the system's error does not.
pub fn explain(step: SpawnStep, error: io::Error, launch: &Launch) -> io::Error {
    let directory = launch
        .directory
        .as_ref()
        .map(|path| Path::new(OsStr::from_bytes(path.to_bytes())))
        .filter(|path| !path.is_dir());
    let cause = match (step, error.raw_os_error(), directory) {
        (SpawnStep::JoinCgroup, ..) => return io::Error::other(format!("it cannot join its cgroup: {error}")),
        (SpawnStep::ChangeUser, ..) => return io::Error::other(format!("it cannot become --childUser: {error}")),
        (SpawnStep::EnterSandbox, ..) => return io::Error::other(format!("it cannot enter its sandbox: {error}")),
        (_, Some(libc::ENOENT | libc::ENOTDIR), Some(directory)) => {
            format!("its cwd {} is not a directory", directory.display())
        }
        (_, Some(libc::ENOENT), None) if launch.program() == SHELL => {
            format!("the command needs a shell, and {SHELL} was not found")
        }
        (_, Some(libc::ENOENT), None) => format!("{}, or its interpreter, was not found", launch.program()),
        (_, Some(libc::EACCES), _) => format!("{}: permission denied", launch.program()),
        _ => return error,
    };
    io::Error::new(error.kind(), cause)
}

/// Where nothing is confined, the report keeps its one line for each server.
pub fn describe(launches: &[(&str, &Launch)], cgroup: Option<&Path>, container: Option<&Container>) -> Vec<String> {
    let mut lines = Vec::new();
    if launches.iter().all(|(_, launch)| launch.confinement == Default::default()) {
        return lines;
    }
    for (name, launch) in launches {
        lines.push(format!("Confinement of {name}"));
        lines.extend(launch.confinement.describe(cgroup).iter().map(|line| format!("  {line}")));
        let is_own = |entry: &&CString| launch.own_variables.iter().any(|it| it.as_bytes() == variable_name(entry));
        let words = launch.argv.iter().skip(1).chain(launch.environment.iter().filter(is_own));
        let words = || words.clone().filter_map(|word| word.to_str().ok());
        let suggestions = launch.confinement.sandbox.iter().flat_map(|sandbox| sandbox.suggestions(words()));
        lines.extend(suggestions.map(|line| format!("  {line}")));
        let room = container.and_then(Container::room);
        lines.extend(room.map(|room| format!("  container: {} MiB, by sampling", room.limit >> 20)));
    }
    lines
}
