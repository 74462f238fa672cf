//! A file's attributes and place change only where its content could, and the resolver's file stays open when it is replaced.

use super::charter::{Charter, resolver_file};
use crate::config::sandbox::RESOLVER_FILE;
use crate::sys::attributes::AttributeChange;
use crate::sys::moves::{FileMove, FolderEntry};
use crate::sys::notices::Ruling;
use crate::sys::waiter::WaitingThread;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};

pub fn change_attribute(thread: &WaitingThread, charter: &Charter) -> io::Result<Ruling> {
    charter.as_child(|| {
        let change = AttributeChange::asked_by(thread)?;
        // Every child may write to /dev/null.
        let kind = change.file.0.metadata()?.file_type();
        if kind.is_char_device() || kind.is_block_device() || !charter.may_change(&change.file.real_path()?) {
            return Ok(Ruling::Fail(libc::EACCES));
        }
        change.make().map(|()| Ruling::Return(0))
    })
}

/// What the gateway does not do is left to Landlock, which allows only a move within one folder.
pub fn move_file(thread: &WaitingThread, charter: &Charter) -> io::Result<Ruling> {
    let may_change = |entry: &FolderEntry| entry.folder.real_path().is_ok_and(|folder| charter.may_change(&folder));
    charter.as_child(|| match FileMove::asked_by(thread) {
        Some(asked) if may_change(&asked.from) && may_change(&asked.to) => asked.make().map(|()| Ruling::Return(0)),
        _ => Ok(Ruling::Proceed),
    })
}

/// Every other file is left to Landlock. `flags` is the argument that holds those, and the path comes before it.
pub fn open(thread: &WaitingThread, flags: usize, charter: &Charter) -> Ruling {
    if resolver_file() == charter.resolver {
        return Ruling::Proceed;
    }
    let given = charter.as_child(|| {
        if thread.text(flags - 1)? != RESOLVER_FILE {
            return Ok(Ruling::Proceed);
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(RESOLVER_FILE)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.permissions().mode() & libc::S_IROTH == 0 {
            return Ok(Ruling::Proceed);
        }
        thread.give(&file, None, thread.call.int(flags)).map(Ruling::Return)
    });
    given.unwrap_or(Ruling::Proceed)
}
