//! npm takes an installation that was killed halfway for a whole one, and that server would then never start again.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// It tells the probe to mend, and not to report.
pub const MENDING_VARIABLE: &str = "TIDEGATE_PROBE_MENDS";
/// npm writes these last, and a user's settings can switch some of them off.
const LAST_FILES: [&str; 3] = ["package.json", "package-lock.json", "node_modules/.package-lock.json"];

/// A file in the server's cache that is empty unless npm is running for it, or was killed while it ran.
pub struct InstallMark {
    file: File,
    pub was_left: bool,
}

impl InstallMark {
    /// `None` while another gateway's npm is at work, whose installation is rightly unfinished.
    pub fn set(cache: &Path) -> Option<Self> {
        let file = File::options().create(true).append(true).open(cache.join("installing-1")).ok()?;
        file.try_lock().ok()?;
        let was_left = file.metadata().ok()?.len() > 0;
        file.set_len(1).ok()?;
        Some(Self { file, was_left })
    }
}

impl Drop for InstallMark {
    fn drop(&mut self) {
        self.file.set_len(0).ok();
    }
}

/// `search_path` is the `PATH` that npm gives a command, which names the installation that it has chosen.
pub fn remove_if_unfinished(search_path: &str) {
    let installation = |programs: PathBuf| {
        let folder = programs.ancestors().nth(2).filter(|_| programs.ends_with("node_modules/.bin"))?;
        folder.parent()?.ends_with("_npx").then(|| folder.to_owned())
    };
    if let Some(folder) = std::env::split_paths(search_path).find_map(installation)
        && !LAST_FILES.iter().any(|name| folder.join(name).exists())
    {
        fs::remove_dir_all(folder).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unfinished_installation_of_npx_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["_npx/whole", "_npx/half", "project"].map(|name| root.path().join(name));
        folders.iter().for_each(|folder| fs::create_dir_all(folder.join("node_modules/.bin")).unwrap());
        fs::write(folders[0].join("node_modules/.package-lock.json"), "").unwrap();
        folders.iter().for_each(|it| remove_if_unfinished(&format!("/bin:{}/node_modules/.bin", it.display())));
        assert_eq!(folders.map(|folder| folder.exists()), [true, false, true]);
    }

    #[test]
    fn a_mark_is_left_only_by_a_process_that_did_not_end_by_itself() {
        let cache = tempfile::tempdir().unwrap();
        let first = InstallMark::set(cache.path()).unwrap();
        assert!(!first.was_left && InstallMark::set(cache.path()).is_none());
        first.file.unlock().unwrap();
        std::mem::forget(first);
        let second = InstallMark::set(cache.path()).unwrap();
        assert!(second.was_left);
        second.file.unlock().unwrap();
        drop(second);
        assert!(!InstallMark::set(cache.path()).unwrap().was_left);
    }
}
