//! The rules of docs/architecture.md that the compiler does not know.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&[&str]; 13] = [
    &["limits"],
    &["sys"],
    &["json"],
    &["base"],
    &["codec"],
    &["rpc"],
    &["mcp"],
    &["config"],
    &["fetch"],
    &["observe"],
    &["oauth"],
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

const SHARED: [&str; 8] = ["auditing", "caller", "context", "events", "facts", "holds", "origins", "ports"];
const RECORD_PARTS: [&str; 3] = ["calls", "clients", "pool"];
const WORKING_PARTS: [&str; 5] = ["dialogue", "merged", "pipeline", "report", "sessions"];

/// The word after each `prefix`. After `prefix{`, the first word of each item in the braces.
fn names_after<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    let word = |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    text.split(prefix).skip(1).flat_map(names).collect()
}

#[track_caller]
fn assert_imports_only(part: &str, allowed: &[&str]) {
    for (path, text) in sources(&project("src/hub").join(part)) {
        let foreign = names_after(&text, "hub::").into_iter().find(|name| !allowed.contains(name));
        assert_eq!(foreign, None, "in {}", path.display());
        let leaves_part =
            text.contains("super::super") || (path.ends_with(format!("{part}/mod.rs")) && text.contains("super::"));
        assert!(!leaves_part, "in {}", path.display());
    }
}

#[test]
fn a_part_of_the_hub_that_owns_records_knows_no_other_part() {
    for part in RECORD_PARTS {
        assert_imports_only(part, &[&SHARED[..], &[part]].concat());
    }
}

#[test]
fn a_part_of_the_hub_that_works_on_records_knows_no_other_such_part() {
    for part in WORKING_PARTS {
        assert_imports_only(part, &[&SHARED[..], &RECORD_PARTS].concat());
    }
}

#[test]
fn the_hub_itself_is_one_file_that_makes_no_rule() {
    let files = sources(&project("src/hub")).into_iter().filter(|(_, text)| text.contains("impl Hub"));
    let [(path, text)] = &files.collect::<Vec<_>>()[..] else { panic!("`impl Hub` is not in exactly one file") };
    assert!(path.ends_with("inputs.rs"));
    // A rule needs a limit, a setting, a revision or a method to go by, or writes a message of its own.
    for sign in ["limits", "policy", "Era", "Method", "json", "format", "Fault::new", "Fault::failed", "Fault::http"] {
        assert!(!text.contains(sign), "inputs.rs has {sign}, which belongs in a part");
    }
}

/// A stand-in in `absent` has the name of the type that it replaces, and each file of tests has its own `Scene`.
#[test]
fn no_two_types_have_one_name() {
    let mut places = std::collections::BTreeMap::new();
    let is_exempt = |path: &Path| path.starts_with(project("src/absent")) || path.ends_with("tests.rs");
    for (path, text) in sources(&project("src")).into_iter().filter(|(path, _)| !is_exempt(path)) {
        for line in text.lines().filter(|line| !line.starts_with([' ', '/'])) {
            for name in ["struct ", "enum ", "trait ", "type "].iter().flat_map(|word| names_after(line, word)) {
                assert_eq!(places.insert(name.to_owned(), path.clone()), None, "{name} is in {} too", path.display());
            }
        }
    }
}
