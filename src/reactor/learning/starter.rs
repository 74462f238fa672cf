//! The gateway's binary as the first program of a child, within the child's confinement. It asks the launcher unless the
//! server's note has the answer, and then becomes the server. So the gateway itself never runs what a launcher reports.

use super::errand::Errand;
use super::program::{Lesson, Program};
use super::{asking, probe};
use crate::config::launchers::{PROBE, ProbeCommand, is_unfollowed_variable};
use crate::config::sandbox::hosts::{AXIOS_VARIABLE, proxy_url};
use crate::sys::note::Note;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The exit code, if these are the arguments of a starter or a probe.
pub fn run(arguments: &[String]) -> Option<u8> {
    let is_probe = std::env::args_os().next().is_some_and(|name| name.to_str().is_some_and(probe::is_path));
    let outcome = match arguments {
        [option, line] if is_probe && option == "-c" => probe::act_as_shell(line),
        [word, argv @ ..] if is_probe && word == PROBE => probe::report(argv),
        [word, cache, argv @ ..] if !argv.is_empty() => {
            let errands = [Errand::Serve, Errand::Learn, Errand::Refresh];
            let errand = errands.into_iter().find(|errand| errand.word().to_bytes() == word.as_bytes())?;
            start(errand, (!cache.is_empty()).then_some(Path::new(cache)), argv)
        }
        _ => return None,
    };
    Some(if outcome.is_some() { 0 } else { 127 })
}

fn start(errand: Errand, cache: Option<&Path>, argv: &[String]) -> Option<()> {
    let program = learn(errand, cache, argv);
    if errand != Errand::Serve {
        return program.map(drop);
    }
    let _failure = program.map(|program| {
        let is_behind_proxy = std::env::var("HTTPS_PROXY").is_ok_and(|url| url == proxy_url());
        program.into_command().envs(is_behind_proxy.then_some(AXIOS_VARIABLE)).exec()
    });
    let error = Command::new(&argv[0]).args(&argv[1..]).exec();
    writeln!(io::stderr(), "{}: {error}", argv[0]).ok();
    None
}

/// Children that start together wait here for the first one's answer.
fn learn(errand: Errand, cache: Option<&Path>, argv: &[String]) -> Option<Program> {
    let note = Note::handed().ok()?;
    // The gateway has looked only at the entry's variables, and not at a caller's.
    if std::env::vars_os().any(|(name, _)| is_unfollowed_variable(name.as_encoded_bytes())) {
        Lesson::write(&note, None);
        return None;
    }
    note.lock().ok()?;
    match Lesson::read(&note) {
        Lesson::Learned(program) if program.is_there() => return Some(program),
        Lesson::AsWritten => return None,
        Lesson::Learned(_) | Lesson::Blank => {}
    }
    let question = ProbeCommand::new(&argv.iter().map(String::as_str).collect::<Vec<_>>(), &probe::path())?;
    let program = asking::ask(&question, cache, errand);
    Lesson::write(&note, program.as_ref());
    program
}
