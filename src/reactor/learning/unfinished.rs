//! npm takes an installation that was interrupted for a whole one, and then never finds its program.

use std::fs;
use std::path::Path;

/// Only from a sandboxed server's own cache, which lies beside its `code_cache`. Other programs may be installing in
/// any other. Returns whether there was one.
pub fn remove_installations(npm_cache: &Path, code_cache: &Path) -> bool {
    if npm_cache.ancestors().nth(2) != code_cache.parent() {
        return false;
    }
    let installations = fs::read_dir(npm_cache.join("_npx")).into_iter().flatten().flatten().map(|entry| entry.path());
    // npm writes that file last.
    let unfinished = installations.filter(|folder| !folder.join("package-lock.json").exists());
    unfinished.filter(|folder| fs::remove_dir_all(folder).is_ok()).count() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unfinished_installation_in_the_servers_own_cache_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let npm_cache = root.path().join("0123/npm");
        let [whole, half] = ["_npx/whole", "_npx/half"].map(|name| npm_cache.join(name));
        [&whole, &half].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(whole.join("package-lock.json"), "").unwrap();
        assert!(!remove_installations(&npm_cache, Path::new("/elsewhere/code-1")) && half.exists());
        assert!(remove_installations(&npm_cache, &root.path().join("code-1")));
        assert_eq!([whole.exists(), half.exists()], [true, false]);
    }
}
