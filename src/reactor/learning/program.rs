//! What a launcher would start.

use crate::sys::note::Note;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub type TextVariables = BTreeMap<String, String>;

pub fn own_variables() -> TextVariables {
    std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())).collect()
}

#[derive(Debug, PartialEq)]
pub struct Program {
    pub path: String,
    pub argv: Vec<String>,
    pub directory: String,
    /// What the launcher changes. `None` removes a variable.
    pub changes: BTreeMap<String, Option<String>>,
    /// `HOME` at that time. Each sandboxed child has another.
    pub home: Option<String>,
}

impl Program {
    pub fn to_json(&self) -> Value {
        json!([self.path, self.argv, self.directory, self.changes, self.home])
    }

    pub fn from_json(value: Value) -> Option<Self> {
        let (path, argv, directory, changes, home) = serde_json::from_value(value).ok()?;
        Some(Self { path, argv, directory, changes, home }).filter(|it| it.path.len() < libc::PATH_MAX as usize)
    }

    pub fn is_there(&self) -> bool {
        Path::new(&self.path).is_file()
    }

    pub fn move_folder(&mut self, old: &str, new: &str) {
        let texts = self.argv.iter_mut().chain(self.changes.values_mut().flatten()).chain([&mut self.path]);
        texts.for_each(|text| *text = text.replace(old, new));
    }

    pub fn into_command(self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(self.argv.first().unwrap_or(&self.path)).args(self.argv.iter().skip(1));
        if std::env::current_dir().is_ok_and(|current| current != Path::new(&self.directory)) {
            command.current_dir(&self.directory);
        }
        let homes = self.home.zip(std::env::var("HOME").ok());
        for (name, value) in self.changes {
            match (value, &homes) {
                (Some(value), Some((old, new))) => command.env(name, value.replace(old, new)),
                (Some(value), None) => command.env(name, value),
                (None, _) => command.env_remove(name),
            };
        }
        command
    }
}

/// What a server's note holds.
pub enum Lesson {
    Blank,
    Learned(Program),
    AsWritten,
}

impl Lesson {
    pub fn read(note: &Note) -> Self {
        match note.read().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(value) => Program::from_json(value).map_or(Self::AsWritten, Self::Learned),
            None => Self::Blank,
        }
    }

    /// A note that cannot be written stays blank, and the next child asks again.
    pub fn write(note: &Note, program: Option<&Program>) {
        note.write(&program.map_or(Value::Null, Program::to_json).to_string()).ok();
    }
}
