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
        let has_link = |path| !is_free_of_links(root.join(path).to_str().unwrap());
        assert_eq!(["deep", "deep/x", "dangling", "circle"].map(has_link), [true; 4]);
        assert_eq!(tidied(Path::new("/a/b/../../../c/.")), Path::new("/c"));
    }
}
