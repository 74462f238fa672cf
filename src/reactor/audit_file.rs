//! Appends the audit trail to `--auditFile`. A pipe that is full, or has no reader, is tried again later.

use super::os::Os;
use super::parts::{LoopAlarm, Reactor};
use crate::base::logging;
use crate::config::model::Output;
use crate::limits;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

fn identity(metadata: io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// A full disk or a crash may have left half a line, which must not swallow the next.
fn ends_within_a_line(path: &Path) -> bool {
    let Some(last) = fs::metadata(path).ok().filter(fs::Metadata::is_file).and_then(|it| it.len().checked_sub(1))
    else {
        return false;
    };
    let mut byte = [b'\n'];
    File::open(path).and_then(|file| file.read_exact_at(&mut byte, last)).is_ok() && byte != *b"\n"
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

impl<O: Os> Reactor<O> {
    /// A pipe may get its reader later. Any other file must open now.
    pub(super) fn start_audit(&mut self) -> Result<(), String> {
        let Some(path) = self.io.config.oversight.audit_file.clone() else { return Ok(()) };
        let is_stdout =
            identity(fs::metadata(&path)).is_some_and(|it| Some(it) == identity(fs::metadata("/dev/stdout")));
        if is_stdout && self.io.config.output == Output::Stdio {
            return Err("--auditFile cannot be stdout, which carries the messages".into());
        }
        crate::sys::signals::survive_file_size_limit();
        let is_pipe = fs::metadata(&path).is_ok_and(|metadata| metadata.file_type().is_fifo());
        match self.open_audit_file(&path) {
            Err(error) if !is_pipe => return Err(format!("cannot open {} (--auditFile): {error}", path.display())),
            Ok(()) | Err(_) => self.write_audit(),
        }
        Ok(())
    }

    fn open_audit_file(&mut self, path: &Path) -> io::Result<()> {
        let mut file = open(path)?;
        if self.audit.file.as_ref().is_none_or(|old| identity(old.metadata()) != identity(file.metadata())) {
            if ends_within_a_line(path) {
                file.write_all(b"\n")?;
            }
            self.hub.audit_trail().into_iter().for_each(|trail| trail.begin_line_again());
        }
        self.audit.file = Some(file);
        Ok(())
    }

    /// After a rotation. If the new file cannot be opened, the old one goes on taking the lines.
    pub(super) fn reopen_audit_file(&mut self) {
        let Some(path) = self.io.config.oversight.audit_file.clone() else { return };
        if let Err(error) = self.open_audit_file(&path) {
            log::error!("Cannot open {} again (--auditFile): {error}", path.display());
        }
        self.write_audit();
    }

    pub(super) fn write_audit(&mut self) {
        let config = self.io.config.clone();
        let Some(path) = &config.oversight.audit_file else { return };
        // Lines in a file that has been deleted would be lost.
        let is_gone = |file: &File| file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 0);
        let opened = if self.audit.file.as_ref().is_none_or(is_gone) { self.open_audit_file(path) } else { Ok(()) };
        let mut failure = opened.err();
        let Some(trail) = self.hub.audit_trail() else { return };
        let is_well = trail.flush_with(self.io.now, |bytes| match (failure.take(), &mut self.audit.file) {
            (None, Some(file)) => file.write(bytes),
            (failure, _) => Err(failure.unwrap_or(io::ErrorKind::NotFound.into())),
        });
        self.timers.set(&mut self.audit.timer, LoopAlarm::Audit, (!is_well).then(|| self.io.now + limits::AUDIT_RETRY));
    }

    /// Returns whether the file has every line. Those that it has not taken go to stderr.
    pub(super) fn close_audit_file(&mut self) -> bool {
        self.timers.clear(&mut self.audit.timer);
        let lines = self.hub.audit_trail().map(|trail| trail.take_unwritten(self.io.now)).unwrap_or_default();
        if !lines.is_empty() {
            log::error!("--auditFile has not taken its last {} lines, which follow here", lines.len());
            logging::flush_now();
            logging::write_briefly(io::stderr().as_fd(), lines.concat().as_bytes());
        }
        lines.is_empty()
    }
}
