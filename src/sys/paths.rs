//! Where a path leads, whether or not there is a file at its end.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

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

/// Follows every link in an absolute path, a dangling one too, since a write would create its target. Each name that is
/// looked up takes one of `lookups`.
pub fn resolve(path: &Path, lookups: &mut usize) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::with_capacity(path.as_os_str().len());
    follow(&mut resolved, path, lookups, &mut 0).map(|()| resolved)
}

fn follow(resolved: &mut PathBuf, path: &Path, lookups: &mut usize, links: &mut u32) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            Component::CurDir | Component::Prefix(_) => {}
            Component::RootDir => resolved.push(component),
            Component::Normal(name) => {
                *lookups = lookups.checked_sub(1).ok_or(ErrorKind::ArgumentListTooLong)?;
                resolved.push(name);
                let Some(target) = link_target(resolved)? else { continue };
                *links += 1;
                // A link in /proc leads somewhere else for each process.
                if *links > MOST_LINKS || resolved.starts_with("/proc") {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
                resolved.pop();
                follow(resolved, &target, lookups, links)?;
            }
        }
    }
    Ok(())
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
        let resolved = |path: &str| resolve(&root.join(path), &mut 100).ok();
        assert_eq!(resolved("deep/../new/./file"), Some(root.join("a/new/file")));
        assert_eq!(resolved("missing/../deep"), Some(root.join("a/b")));
        assert_eq!(resolved("dangling"), Some("/nowhere/x".into()));
        assert_eq!(["circle", "/proc/self/cwd", &"a/../".repeat(100)].map(resolved), [None, None, None]);
        assert_eq!(tidied(Path::new("/a/b/../../../c/.")), Path::new("/c"));
    }
}
