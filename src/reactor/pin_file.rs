//! Reads and writes `--pinFile`. Several gateways may share one, so each changes only the server that it has pinned.

use super::os::Os;
use super::parts::Reactor;
use crate::config::model::Config;
use crate::config::text_file::read_text;
use crate::limits;
use crate::mcp::pins::{Definitions, PinFile, PinKeeper};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

fn read(path: &Path) -> Result<PinFile, String> {
    match path.try_exists() {
        Ok(false) => Ok(PinFile::default()),
        Ok(true) | Err(_) => PinFile::parse(&read_text(path)?),
    }
}

/// The file itself, and not a link to it, and the name under which its next text is written.
fn with_draft(path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    if fs::metadata(&path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    Ok((path, draft))
}

fn try_writing(path: &Path) -> io::Result<()> {
    let (path, draft) = with_draft(path)?;
    if path.exists() {
        File::options().write(true).open(&path)?;
    }
    File::create_new(&draft).and_then(|_| fs::remove_file(&draft))
}

fn replace(path: &Path, draft: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create_new(draft)?;
    fs::metadata(path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
    file.write_all(text.as_bytes())?;
    file.sync_data()?;
    match fs::rename(draft, path) {
        // A container may have this one file mounted.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => fs::write(path, text),
        renamed => renamed,
    }
}

/// Another gateway holds it only while it writes. Past a moment, a lost pin is the lesser harm than a loop that stands.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..limits::PIN_LOCK_TRIES {
        if !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(limits::PIN_LOCK_PAUSE);
    }
    Some(folder)
}

/// Pins that another gateway has made meanwhile stay, unless they are to be `replaced`.
fn save(path: &Path, server: &str, pins: &Definitions, is_replaced: bool) -> Result<(), String> {
    let (path, draft) = with_draft(path).map_err(|error| error.to_string())?;
    let _lock = lock_folder(&path);
    let mut file = read(&path)?;
    if file.0.insert(server.into(), pins.clone()).is_some() && !is_replaced {
        return Ok(());
    }
    let text = Some(file.text()).filter(|text| text.len() <= limits::FILE_BYTES).ok_or("it would be too large")?;
    let written = replace(&path, &draft, &text);
    fs::remove_file(&draft).ok();
    written.map_err(|error| error.to_string())
}

impl<O: Os> Reactor<O> {
    /// A file that is there and cannot be written still serves the servers that it has.
    pub(super) fn read_pins(&self, config: &Config) -> Result<Option<PinKeeper>, String> {
        let Some(path) = &config.oversight.pin_file else { return Ok(None) };
        let within = |error: String| format!("--pinFile {}: {error}", path.display());
        let file = read(path).map_err(within)?;
        let may_record = match try_writing(path) {
            Err(error) if !path.exists() || config.oversight.repin.is_some() => {
                return Err(within(format!("it cannot be written: {error}")));
            }
            outcome => outcome.is_ok(),
        };
        PinKeeper::new(file, may_record, config.secrets.clone(), &self.io.budget).map(Some).map_err(within)
    }

    pub(super) fn save_pins(&mut self, server: &str) {
        let oversight = &self.io.config.oversight;
        let Some((path, pins)) = oversight.pin_file.as_ref().zip(self.hub.pins().and_then(|it| it.of(server))) else {
            return;
        };
        if let Err(error) = save(path, server, pins, oversight.repin.is_some()) {
            log::error!(
                "Hiding all tools of server {server}, whose pins cannot be saved in {}: {error}",
                path.display()
            );
            self.hub.give_up_pins(server);
            if self.io.config.is_one_off() {
                self.shutdown.has_failed = true;
            }
        }
    }
}
