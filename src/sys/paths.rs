//! Where a path leads, whether or not there is a file at its end.

use crate::limits::{PATH_ENTRIES, PATH_LOOKUPS};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

/// The kernel's own limit.
const MOST_LINKS: u32 = 40;

/// `path` without `.` and `..`, by its text alone.
pub fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir { _ = tidy.pop() } else { tidy.push(component) }
    }
    tidy
}

/// Whether the kernel, in one look, finds no link in a path that has no `..`. An old kernel cannot tell.
pub fn is_free_of_links(path: &str) -> bool {
    // With a name behind it that no file has, the last link is met too, and no descriptor comes back.
    let path = [path.as_bytes(), b"/\x01\0"].concat();
    let how: [u64; 3] = [(libc::O_PATH | libc::O_CLOEXEC) as u64, 0, libc::RESOLVE_NO_SYMLINKS];
    // SAFETY: the path ends with a NUL, `how` has the layout of open_how, and a new descriptor is ours alone.
    unsafe {
        let fd = libc::syscall(libc::SYS_openat2, libc::AT_FDCWD, path.as_ptr(), &raw const how, size_of_val(&how));
        if fd >= 0 {
            return libc::close(fd as i32) == 0;
        }
    }
    matches!(io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR))
}

/// Whether Unicode may count some other text as the same. Three characters of ASCII have a double.
pub fn has_other_spellings(text: &str) -> bool {
    !text.is_ascii() || text.contains(['K', ';', '`'])
}

/// The same for all spellings of a name.
fn letters(name: &str) -> Vec<char> {
    let mut letters = Vec::new();
    name.chars().for_each(|character| decompose_canonical(character, |letter| letters.push(letter)));
    letters.split_mut(|letter| !is_combining_mark(*letter)).for_each(<[char]>::sort_unstable);
    letters
}

/// Follows every link in absolute paths, a dangling one too, since a write would create its target.
pub struct PathWalk {
    lookups_left: usize,
    entries_left: usize,
    links: u32,
    /// A name that is not there leads to the file that has another spelling of it, as some servers have it.
    pub tries_other_spellings: bool,
}

impl Default for PathWalk {
    fn default() -> Self {
        Self { lookups_left: PATH_LOOKUPS, entries_left: PATH_ENTRIES, links: 0, tries_other_spellings: false }
    }
}

impl PathWalk {
    /// All the paths of one walk share its lookups.
    pub fn spend_lookup(&mut self) -> io::Result<()> {
        self.lookups_left = self.lookups_left.checked_sub(1).ok_or(ErrorKind::ArgumentListTooLong)?;
        Ok(())
    }

    pub fn resolve(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::new();
        self.links = 0;
        self.follow(&mut resolved, path).map(|()| resolved)
    }

    fn follow(&mut self, resolved: &mut PathBuf, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::ParentDir => _ = resolved.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => resolved.push(component),
                Component::Normal(name) => {
                    self.spend_lookup()?;
                    let other = self.other_spelling(resolved, name)?;
                    resolved.push(other.as_deref().unwrap_or(name));
                    let Some(target) = link_target(resolved)? else { continue };
                    self.links += 1;
                    // A link in /proc leads somewhere else for each process.
                    if self.links > MOST_LINKS || resolved.starts_with("/proc") {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                    resolved.pop();
                    // The kernel reads a link, and knows no other spellings.
                    let tries = std::mem::take(&mut self.tries_other_spellings);
                    let followed = self.follow(resolved, &target);
                    self.tries_other_spellings = tries;
                    followed?;
                }
            }
        }
        Ok(())
    }

    /// Two of them are an error.
    fn other_spelling(&mut self, folder: &Path, name: &OsStr) -> io::Result<Option<OsString>> {
        let name = name.to_str().filter(|name| self.tries_other_spellings && has_other_spellings(name));
        let Some(wanted) = name.filter(|name| folder.join(name).symlink_metadata().is_err()).map(letters) else {
            return Ok(None);
        };
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            entries => entries?,
        };
        let mut found = None;
        for entry in entries {
            self.entries_left = self.entries_left.checked_sub(1).ok_or(ErrorKind::ArgumentListTooLong)?;
            let other = entry?.file_name();
            if other.to_str().is_some_and(|other| letters(other) == wanted) && found.replace(other).is_some() {
                return Err(ErrorKind::InvalidFilename.into());
            }
        }
        Ok(found)
    }
}

fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read_link(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT)) => Ok(None),
        target => target.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_are_followed_before_the_dots_behind_them_and_also_where_they_dangle() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        for (link, target) in [("deep", "a/b"), ("dangling", "/nowhere/x"), ("circle", "circle")] {
            symlink(target, root.join(link)).unwrap();
        }
        let resolved = |path: &str| PathWalk::default().resolve(&root.join(path)).ok();
        assert_eq!(resolved("deep/../new/./file"), Some(root.join("a/new/file")));
        assert_eq!(resolved("missing/../deep"), Some(root.join("a/b")));
        assert_eq!(resolved("dangling"), Some("/nowhere/x".into()));
        assert_eq!(["circle", "/proc/self/cwd", &"a/../".repeat(PATH_LOOKUPS)].map(resolved), [None, None, None]);
        let has_link = |path| !is_free_of_links(root.join(path).to_str().unwrap());
        assert_eq!(["deep", "deep/x", "dangling", "circle"].map(has_link), [true; 4]);
        assert_eq!(tidied(Path::new("/a/b/../../../c/.")), Path::new("/c"));
    }
}
