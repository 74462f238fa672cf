//! What one argument may be. A rule judges only the types of value that it lists, and refuses any other.

use crate::base::masking::names_secret;
use crate::json::{self, Quoted};
use crate::limits::JUDGED_BYTES;
use crate::sys::paths::{self, PathWalk};
use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};
use wildmatch::WildMatch;

/// An `allow` or a `deny`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ValueList {
    pub patterns: Vec<WildMatch>,
    pub numbers: Vec<f64>,
    pub switches: Vec<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArgumentRule {
    pub name: String,
    /// As JSON.
    pub fixed: Option<String>,
    pub allow: Option<ValueList>,
    pub deny: Option<ValueList>,
    /// Without links.
    pub under: Option<Vec<PathBuf>>,
}

enum Scalar<'a> {
    Text(Cow<'a, str>),
    Number(f64),
    Switch(bool),
}

impl<'a> Scalar<'a> {
    fn read(value: &'a str) -> Option<Self> {
        // A server in C would read a string only up to its first NUL.
        let text = || json::string(value).filter(|text| !text.contains('\0')).map(Self::Text);
        text().or_else(|| value.parse().ok().map(Self::Switch)).or_else(|| value.parse().ok().map(Self::Number))
    }
}

impl ValueList {
    /// `None` if it lists no value of that type.
    fn has(&self, value: &Scalar) -> Option<bool> {
        match value {
            Scalar::Text(text) => (!self.patterns.is_empty()).then(|| self.patterns.iter().any(|it| it.matches(text))),
            Scalar::Number(number) => (!self.numbers.is_empty()).then(|| self.numbers.contains(number)),
            Scalar::Switch(switch) => (!self.switches.is_empty()).then(|| self.switches.contains(switch)),
        }
    }

    /// Servers trim a string, and those of the Python SDK read a list out of one.
    fn has_any_reading_of(&self, value: &Scalar) -> Option<bool> {
        let Scalar::Text(text) = value else { return self.has(value) };
        let elements = json::elements(text.trim()).filter_map(json::string);
        let has = |reading: Cow<str>| self.has(&Scalar::Text(reading.trim().into())) == Some(true);
        let trimmed = Some(Cow::Borrowed(text.trim())).filter(|trimmed| trimmed != text);
        Some(self.has(value)? || trimmed.into_iter().chain(elements).any(has))
    }

    fn describe(&self) -> String {
        let patterns = self.patterns.iter().map(|it| Quoted(&it.pattern()).to_string());
        let others = self.numbers.iter().map(f64::to_string).chain(self.switches.iter().map(bool::to_string));
        patterns.chain(others).collect::<Vec<_>>().join(", ")
    }
}

/// Some servers trim a path, strip its quotes or turn its backslashes, after which it leads elsewhere.
fn is_plain_path(text: &str) -> bool {
    let has_odd_end = text.ends_with(|it: char| it.is_whitespace() || matches!(it, '"' | '\'' | '\u{feff}'));
    text.starts_with('/') && !has_odd_end && !text.contains(|it: char| it.is_control() || it == '\\')
}

/// The kernel follows a link before the `..` behind it, and Node drops the `..` first. The official filesystem server also
/// takes a missing name for one that Unicode counts as the same. Each reading must end inside.
fn lies_under(text: &str, folders: &[PathBuf], walk: &mut PathWalk) -> bool {
    if !is_plain_path(text) || walk.spend_lookup().is_err() {
        return false;
    }
    let is_inside = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
    let path = Path::new(text);
    let has_dots = text.contains("..") && path.components().any(|it| it == Component::ParentDir);
    let has_doubles = paths::has_other_spellings(text);
    if !has_dots && !has_doubles && paths::is_free_of_links(text) {
        return is_inside(path);
    }
    let tidied = paths::tidied(path);
    let readings = [(path, false, true), (&tidied, false, has_dots), (&tidied, true, has_doubles)];
    readings.into_iter().filter(|(.., differs)| *differs).all(|(path, tries_other_spellings, _)| {
        walk.tries_other_spellings = tries_other_spellings;
        walk.resolve(path).is_ok_and(|path| is_inside(&path))
    })
}

impl ArgumentRule {
    pub fn has_bounds(&self) -> bool {
        self.allow.is_some() || self.deny.is_some() || self.under.is_some()
    }

    /// An array passes if it has elements, and each of them does. The error follows the argument's name.
    pub fn judge(&self, value: Option<&str>, walk: &mut PathWalk) -> Result<(), String> {
        match value {
            None | Some("null") => Err(format!("is missing. {}", self.demands())),
            Some(value) if value.len() > JUDGED_BYTES => Err(format!("is longer than {JUDGED_BYTES} bytes")),
            Some(list) if json::elements(list).next().is_some() => {
                json::elements(list).try_for_each(|value| self.judge_one(value, walk))
            }
            Some(value) => self.judge_one(value, walk),
        }
    }

    fn judge_one(&self, value: &str, walk: &mut PathWalk) -> Result<(), String> {
        match Scalar::read(value).and_then(|value| self.permits(&value, walk)) {
            Some(true) => Ok(()),
            Some(false) => Err(format!("has a value that is not allowed. {}", self.demands())),
            None => Err(format!("has a type of value that its rule cannot judge. {}", self.demands())),
        }
    }

    fn permits(&self, value: &Scalar, walk: &mut PathWalk) -> Option<bool> {
        let is_allowed = self.allow.as_ref().map_or(Some(true), |list| list.has(value))?;
        let is_denied = self.deny.as_ref().map_or(Some(false), |list| list.has_any_reading_of(value))?;
        let is_inside = match (&self.under, value) {
            (None, _) => true,
            (Some(folders), Scalar::Text(text)) => lies_under(text, folders, walk),
            (Some(_), Scalar::Number(_) | Scalar::Switch(_)) => return None,
        };
        Some(is_allowed && !is_denied && is_inside)
    }

    /// What a model needs to know to try again.
    fn demands(&self) -> String {
        if names_secret(&self.name) {
            return "Its rule is not shown, because it may hold a secret".into();
        }
        let within = |folders: &Vec<PathBuf>| {
            let folders: Vec<String> = folders.iter().map(|folder| folder.display().to_string()).collect();
            format!("be an absolute path within {}", folders.join(" or "))
        };
        let demands = [
            self.allow.as_ref().map(|list| format!("match one of {}", list.describe())),
            self.deny.as_ref().map(|list| format!("match none of {}", list.describe())),
            self.under.as_ref().map(within),
        ];
        format!("It must {}", demands.into_iter().flatten().collect::<Vec<_>>().join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    fn patterns(texts: &[&str]) -> Option<ValueList> {
        Some(ValueList { patterns: texts.iter().map(|it| WildMatch::new(it)).collect(), ..ValueList::default() })
    }

    fn passes(rule: &ArgumentRule, value: &str) -> bool {
        rule.judge(Some(value), &mut PathWalk::default()).is_ok()
    }

    #[test]
    fn a_denial_refuses_whatever_it_cannot_judge_and_whatever_a_server_could_read_as_denied() {
        let rule = ArgumentRule { deny: patterns(&["main"]), ..ArgumentRule::default() };
        assert!(passes(&rule, r#""dev""#) && passes(&rule, r#"["dev","test"]"#));
        let refused = r#""main" "m\u0061in" "main\n" "main\u0000x" "[\"main\"]" ["dev","main"] [["dev"]] [] {} 5 true null "\ud800""#;
        assert_eq!(refused.split(' ').find(|value| passes(&rule, value)), None);
        assert!(
            rule.judge(None, &mut PathWalk::default())
                .unwrap_err()
                .contains(r#"missing. It must match none of "main""#)
        );
    }

    #[test]
    fn a_number_is_judged_by_its_value_and_a_string_is_no_number() {
        let list = ValueList { numbers: vec![22.0], switches: vec![true], ..ValueList::default() };
        let rule = ArgumentRule { deny: Some(list), ..ArgumentRule::default() };
        assert_eq!(
            ["80", "false", "2.2e1", "true", r#""80""#].map(|it| passes(&rule, it)),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn a_path_must_end_inside_however_a_server_reads_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("site/a/b")).unwrap();
        symlink(&root, root.join("site/out")).unwrap();
        symlink("a/b", root.join("site/deep")).unwrap();
        for link in ["site/Keys", "site/caf\u{e9}"] {
            symlink(&root, root.join(link)).unwrap();
        }
        let rule = ArgumentRule { under: Some(vec![root.join("site")]), ..ArgumentRule::default() };
        let is_inside = |path: &&str| passes(&rule, &Quoted(&format!("{}/{path}", root.display())).to_string());
        assert!(
            ["site", "site/new/file", "site/a/../x", "site/deep/x", "site/out/site/x", "site/a..b"]
                .iter()
                .all(is_inside)
        );
        let outside =
            ["site2", "site/..", "site/out/x", "site/out/../x", "site/deep/../../x", "site/.. ", r"site/..\x"];
        assert_eq!(outside.into_iter().find(is_inside), None);
        assert_eq!(
            ["site/\u{212a}eys/x", "site/cafe\u{301}/x", "site/cafe\u{300}/x"].map(|it| is_inside(&it)),
            [false, false, true]
        );
        assert!(!passes(&rule, r#""site/x""#) && !passes(&rule, r#""~/x""#));
    }
}
