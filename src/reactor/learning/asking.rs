//! Runs a launcher with the probe, and makes a `Program` of the report.

use super::errand::Errand;
use super::overlay::Overlay;
use super::probe::{self, MARK, SHELL_VARIABLE};
use super::program::{Program, TextVariables, own_variables};
use super::unfinished::{InstallMark, MENDING_VARIABLE};
use crate::config::launchers::{ProbeCommand, ProbePlace};
use crate::limits::{LAUNCHER_POLL, NPM_HASTE, REGISTRY_PATIENCE};
use crate::sys::note::Note;
use crate::sys::signals;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// How a launcher is to treat its registry.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Usual,
    /// npm gives up each request after this silence.
    Within(Duration),
    Offline,
    /// Offline, and only to remove an installation that was killed halfway.
    Mending,
}

/// One run of the launcher.
struct Attempt {
    process: Child,
    output: Note,
    /// The variables that only the question has set.
    additions: TextVariables,
}

impl Attempt {
    fn begin(question: &ProbeCommand, cache: Option<&Path>, errand: Errand, reach: Reach) -> Option<Self> {
        let is_offline = matches!(reach, Reach::Offline | Reach::Mending);
        let mut additions = match &question.method {
            ProbePlace::Script(name) => hook_python(name, cache?)?,
            ProbePlace::Shell => [(SHELL_VARIABLE.into(), probe::path())].into(),
            ProbePlace::Command => TextVariables::new(),
        };
        if let Reach::Within(timeout) = reach {
            additions.insert("npm_config_fetch_retries".into(), "0".into());
            additions.insert("npm_config_fetch_timeout".into(), timeout.as_millis().to_string());
        }
        additions.extend(is_offline.then(|| (question.offline_variable().into(), "true".into())));
        additions.extend((reach == Reach::Mending).then(|| (MENDING_VARIABLE.into(), "1".into())));
        let output = Note::new().ok()?;
        let mut command = Command::new(&question.argv[0]);
        command.args(&question.argv[1..]).envs(&additions).stdin(Stdio::null()).stdout(output.0.try_clone().ok()?);
        // Nobody reads a learner's pipes, and a second attempt would say the same again.
        if is_offline || errand != Errand::Serve {
            command.stderr(Stdio::null());
        }
        Some(Self { process: command.spawn().ok()?, output, additions })
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    fn finish(mut self, cache: Option<&Path>) -> Option<Program> {
        // npm gets the same TERM, and needs its time and its pipes to take back what it has begun to install.
        signals::with_term_put_off(|| self.process.wait()).ok()?;
        self.program(cache)
    }

    fn program(&self, cache: Option<&Path>) -> Option<Program> {
        let output = self.output.read()?;
        let output = String::from_utf8_lossy(&output);
        let (program, overlay): (_, Option<_>) =
            serde_json::from_str(output.split_once(MARK)?.1.lines().next()?).ok()?;
        let mut program = Program::from_json(program)?;
        let environment = program.changes.get("VIRTUAL_ENV").cloned().flatten();
        self.keep_only_changes(&mut program);
        if let Some(gone) =
            environment.filter(|it| program.changes.contains_key("VIRTUAL_ENV") && !Path::new(it).exists())
        {
            program.move_folder(&gone, &Overlay(overlay?).keep(&gone, cache?)?);
        }
        let is_exact = !program.changes.values().flatten().any(|value| value.contains(char::REPLACEMENT_CHARACTER));
        (is_exact && program.is_there()).then_some(program)
    }

    fn keep_only_changes(&self, program: &mut Program) {
        let own = own_variables();
        if self.additions.contains_key(SHELL_VARIABLE) {
            // npm's real shell would have set it.
            program.changes.insert("PWD".into(), Some(program.directory.clone()));
        }
        for name in own.keys() {
            program.changes.entry(name.clone()).or_default();
        }
        program.changes.retain(|name, value| value.as_ref() != own.get(name) && !self.additions.contains_key(name));
        program.home = own.get("HOME").cloned();
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn hook_python(script: &str, cache: &Path) -> Option<TextVariables> {
    let folder = cache.join("probe-1");
    let draft = folder.join(std::process::id().to_string());
    fs::create_dir_all(&folder).ok()?;
    fs::write(&draft, include_str!("sitecustomize.py")).ok()?;
    fs::rename(draft, folder.join("sitecustomize.py")).ok()?;
    let others = std::env::var("PYTHONPATH").map(|paths| format!(":{paths}")).unwrap_or_default();
    Some(TextVariables::from([
        ("PYTHONPATH".into(), format!("{}{others}", folder.to_str()?)),
        ("TIDEGATE_PROBE".into(), probe::path()),
        ("TIDEGATE_PROBE_SCRIPT".into(), script.into()),
    ]))
}

/// Except for a refresh, a launcher that fails or is slow is also asked for what it has without its registry.
pub fn ask(question: &ProbeCommand, cache: Option<&Path>, errand: Errand) -> Option<Program> {
    let begin = |reach: Reach| Attempt::begin(question, cache, errand, reach);
    let run = |reach: Reach| begin(reach)?.finish(cache);
    let mark = cache.filter(|_| question.method == ProbePlace::Shell).and_then(InstallMark::set);
    if mark.as_ref().is_some_and(|mark| mark.was_left) {
        run(Reach::Mending);
    }
    let began = Instant::now();
    match question.method {
        _ if errand == Errand::Refresh => run(Reach::Usual),
        // A second npm would take a package that is half installed for a whole one, so each must end by itself.
        ProbePlace::Shell => run(Reach::Within(NPM_HASTE)).or_else(|| {
            let may_have_timed_out = began.elapsed() >= NPM_HASTE;
            run(Reach::Offline).or_else(|| may_have_timed_out.then(|| run(Reach::Within(REGISTRY_PATIENCE)))?)
        }),
        ProbePlace::Command | ProbePlace::Script(_) => {
            let mut running = vec![begin(Reach::Usual)?];
            let mut may_go_offline = true;
            while !running.is_empty() {
                std::thread::sleep(LAUNCHER_POLL);
                if let Some(program) = running.extract_if(.., Attempt::has_ended).find_map(|it| it.program(cache)) {
                    return Some(program);
                }
                if may_go_offline && (running.is_empty() || began.elapsed() > REGISTRY_PATIENCE) {
                    may_go_offline = false;
                    running.extend(begin(Reach::Offline));
                }
            }
            None
        }
    }
}
