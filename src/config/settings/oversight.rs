//! The files in which the gateway keeps track of tools: their pins, and their calls.

use super::Settings;
use crate::config::flags::{self, Mark};
use std::path::{Path, PathBuf};

pub struct Oversight {
    pub pin_file: Option<PathBuf>,
    /// The servers whose tools `--repin` accepts. No name means all.
    pub repin: Option<Vec<String>>,
    pub audit_file: Option<PathBuf>,
}

fn real_path(path: &str) -> Option<PathBuf> {
    std::fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok()
}

/// The file of `flag`, which the gateway writes, unless it is that of another flag too.
fn own_file(settings: &Settings, flag: &str) -> Result<Option<PathBuf>, String> {
    let Some(file) = settings.text(flag) else { return Ok(None) };
    if file.trim().is_empty() {
        return Err(format!("--{flag} needs the name of a file"));
    }
    let is_same = |other: &&str| *other != flag && settings.text(other).and_then(real_path) == real_path(file);
    match flags::marked(Mark::SecretFile).find(is_same) {
        Some(other) => Err(format!("--{flag} and --{other} cannot be one file")),
        None => Ok(Some(Path::new(file).into())),
    }
}

impl Oversight {
    pub fn from_flags(settings: &Settings) -> Result<Self, String> {
        let pin_file = own_file(settings, "pinFile")?;
        let repin = settings.list("repin").map(<[String]>::to_vec);
        if repin.is_some() && pin_file.is_none() {
            return Err("--repin needs --pinFile".into());
        }
        Ok(Self { pin_file, repin, audit_file: own_file(settings, "auditFile")? })
    }

    pub fn has_files(&self) -> bool {
        self.pin_file.is_some() || self.audit_file.is_some()
    }
}
