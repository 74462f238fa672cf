//! The rules of docs/architecture.md that the compiler does not know.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&[&str]; 10] = [
    &["limits"],
    &["sys"],
    &["base"],
    &["codec"],
    &["rpc"],
    &["mcp"],
    &["config"],
    &["fetch"],
    &["hub"],
    &["front", "back"],
];

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let file = if path.exists() { path.to_owned() } else { path.with_extension("rs") };
    vec![(path.to_owned(), fs::read_to_string(file).unwrap())]
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    for (depth, layer) in LAYERS.iter().enumerate() {
        for folder in *layer {
            let allowed = [&LAYERS[..depth].concat()[..], &[folder]].concat();
            for (path, text) in sources(&project("src").join(folder)) {
                // `pub(crate)` and `$crate` are not paths to another folder.
                for path_text in text.replace("$crate", "").split("crate::").skip(1) {
                    let imported = path_text.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                    assert!(allowed.contains(&imported), "{} imports from {imported}", path.display());
                }
            }
        }
    }
}

#[test]
fn only_sys_allows_unsafe_code() {
    let allowing = sources(&project("src")).into_iter().filter(|(_, text)| text.contains("unsafe_code"));
    assert_eq!(allowing.map(|(path, _)| path).collect::<Vec<_>>(), [project("src/sys/mod.rs")]);
}

#[test]
fn the_reference_has_every_flag_of_the_help() {
    let help = std::process::Command::new(env!("CARGO_BIN_EXE_tidegate")).arg("--help").output().unwrap().stdout;
    let (help, reference) = (String::from_utf8(help).unwrap(), fs::read_to_string(project("docs/flags.md")).unwrap());
    let names = |text: &str, start: &str| -> Vec<String> {
        text.lines().filter_map(|line| line.strip_prefix(start)?.split([' ', '`']).next()).map(str::to_owned).collect()
    };
    assert!(names(&help, "  --").contains(&"maxMemory".to_owned()));
    assert_eq!(names(&reference, "| `--"), names(&help, "  --"));
}
