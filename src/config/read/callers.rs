//! Reads a callers file. It fails closed: whatever it does not understand is an error.

use super::allowance::Allowance;
use super::dialect::Dialect;
use super::formats;
use super::mentions::Mentions;
use super::tool_rules::RuleReader;
use super::variables::{Expander, Locals, TextUse};
use crate::config::command::is_variable_name;
use crate::config::identity::{JwtRule, Rights};
use crate::config::remote::{Headers, set_header};
use crate::config::settings::Settings;
use crate::config::text_file::read_text;
use crate::config::units;
use crate::mcp::rules::RuleOwner;
use serde_json::Value;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::rc::Rc;

const KEYS: [&str; 12] = [
    "token",
    "subject",
    "claims",
    "servers",
    "allowTools",
    "denyTools",
    "toolRules",
    "callsPerMinute",
    "maxChildren",
    "env",
    "headers",
    "status",
];

pub struct TokenRule {
    pub name: String,
    pub token: String,
    pub rights: Rc<Rights>,
}

#[derive(Default)]
pub struct Callers {
    pub by_token: Vec<TokenRule>,
    /// Those with a subject first, in its order, and then the narrowest first.
    pub by_jwt: Vec<JwtRule>,
    pub mentions: Mentions,
}

impl Callers {
    pub fn load(path: &Path, settings: &Settings) -> Result<Self, String> {
        Self::parse(path, &read_text(path)?, settings).map_err(|error| format!("{}: {error}", path.display()))
    }

    pub fn parse(path: &Path, text: &str, settings: &Settings) -> Result<Self, String> {
        let mut doubts = Vec::new();
        let root = formats::parse(path, text, &mut doubts)?;
        if let Some(doubt) = doubts.pop() {
            return Err(format!("{doubt}, which a callers file does not allow"));
        }
        let entries = root["callers"].as_object().ok_or("it needs an object named \"callers\"")?;
        check_keys(&root, &["callers", "$schema"])?;
        let absolute = std::path::absolute(path).map_err(|error| error.to_string())?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let allowance = Allowance::default();
        let variables =
            Expander { settings, folder, workspace: folder, inputs: &Value::Null, dialect: Dialect::Common, allowance };
        let mut callers = Self::default();
        for (name, value) in entries {
            variables.allowance.begin_entry();
            let entry = CallerEntry { value, variables: &variables };
            entry.add_to(&mut callers, name).map_err(|error| format!("caller \"{}\": {error}", name.escape_debug()))?;
        }
        callers.by_jwt.sort_by_cached_key(|it| (it.subject.is_none(), it.subject.clone(), Reverse(it.claims.len())));
        callers.mentions = Mentions::of(&root, &variables);
        Ok(callers)
    }
}

fn check_keys(object: &Value, known: &[&str]) -> Result<(), String> {
    let mut keys = object.as_object().ok_or("an entry must be an object")?.keys();
    let Some(unknown) = keys.find(|key| !known.contains(&key.as_str())) else { return Ok(()) };
    Err(format!("\"{}\" is not a known key; the keys are {}", unknown.escape_debug(), known.join(", ")))
}

/// `$NAME` is not expanded, and was hardly meant as it stands.
fn is_filled(text: &str) -> bool {
    !text.is_empty() && !text.strip_prefix('$').is_some_and(is_variable_name)
}

struct CallerEntry<'a> {
    value: &'a Value,
    variables: &'a Expander<'a>,
}

impl CallerEntry<'_> {
    fn add_to(&self, callers: &mut Callers, name: &str) -> Result<(), String> {
        if name.is_empty() || name.contains('/') {
            return Err("a name cannot be empty or hold a /".into());
        }
        check_keys(self.value, &KEYS)?;
        let rights = Rc::new(self.rights(name)?);
        let token = self.text("token")?;
        let subject = self.text("subject")?;
        let claims = self.claims()?;
        let matches_jwts = subject.is_some() || !claims.is_empty();
        if token.is_none() && !matches_jwts {
            return Err("it needs a \"token\", a \"subject\" or \"claims\"".into());
        }
        callers.by_token.extend(token.map(|token| TokenRule { name: name.into(), token, rights: rights.clone() }));
        callers.by_jwt.extend(matches_jwts.then(|| JwtRule { name: name.into(), subject, claims, rights }));
        Ok(())
    }

    fn rights(&self, name: &str) -> Result<Rights, String> {
        let positive = |text: &str| units::count(text).filter(|&count| count > 0);
        let mut rights = Rights {
            servers: self.list("servers")?.map(|names| names.iter().map(|name| name.trim().to_owned()).collect()),
            calls_per_minute: self.parsed("callsPerMinute", "1 or more", |text| positive(text)?.try_into().ok())?,
            max_children: self.parsed("maxChildren", "1 or more", positive)?,
            may_see_status: self.parsed("status", "true or false", units::switch)?.unwrap_or(false),
            environment: self.environment()?,
            entry: Some(name.into()),
            has_subject: self.value.get("subject").is_some(),
            ..Rights::default()
        };
        rights.headers = self.headers(rights.servers.as_deref())?;
        self.patterns("allowTools")?.inspect(|patterns| rights.tools.allow_only(patterns));
        self.patterns("denyTools")?.inspect(|patterns| rights.tools.deny_by_any_name(patterns));
        rights
            .tools
            .rules
            .add(RuleReader { owner: RuleOwner::Caller(name.into()), variables: self.variables }.read(self.value)?);
        Ok(rights)
    }

    /// A null is an error like any other wrong value, since a key that was left blank may have meant "none".
    fn scalar(&self, key: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => {
                self.variables.expand(text, TextUse::Value, &Locals::new()).map_err(|it| format!("\"{key}\": {it}"))
            }
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => Err(format!("\"{key}\" must be one value")),
        }
    }

    fn parsed<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let Some(value) = self.value.get(key) else { return Ok(None) };
        parse(self.scalar(key, value)?.trim()).map(Some).ok_or_else(|| format!("\"{key}\" must be {expected}"))
    }

    fn text(&self, key: &str) -> Result<Option<String>, String> {
        self.parsed(key, "a text, or a variable as ${NAME}", |text| {
            Some(text).filter(|it| is_filled(it)).map(str::to_owned)
        })
    }

    fn list(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let Some(value) = self.value.get(key) else { return Ok(None) };
        let items = value.as_array().ok_or_else(|| format!("\"{key}\" must be an array of strings"))?;
        items.iter().map(|item| self.scalar(key, item)).collect::<Result<_, _>>().map(Some)
    }

    /// A pattern that can match no tool would deny nothing.
    fn patterns(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let patterns = self.list(key)?;
        match patterns.iter().flatten().find(|it| !is_filled(it) || it.contains(',') || it.trim() != *it) {
            Some(odd) => Err(format!("\"{key}\": \"{}\" is not one pattern for a tool's name", odd.escape_debug())),
            None => Ok(patterns),
        }
    }

    fn pairs(&self, key: &str) -> Result<impl Iterator<Item = (&String, &Value)>, String> {
        let object = self.value.get(key).map(|it| it.as_object().ok_or_else(|| format!("\"{key}\" must be an object")));
        Ok(object.transpose()?.into_iter().flatten())
    }

    fn claims(&self) -> Result<Vec<(String, Value)>, String> {
        let expand = |name: &str, value: &Value| match value {
            Value::Number(_) | Value::Bool(_) => Ok(value.clone()),
            _ => self.scalar(&format!("claims.{name}"), value).map(Value::String),
        };
        let mut claims = Vec::new();
        for (name, wanted) in self.pairs("claims")? {
            let wanted = match wanted {
                Value::Array(all) if !all.is_empty() => {
                    Value::Array(all.iter().map(|value| expand(name, value)).collect::<Result<_, _>>()?)
                }
                _ => expand(name, wanted)?,
            };
            claims.push((name.clone(), wanted));
        }
        Ok(claims)
    }

    /// They are given for each server, unless the caller has only one, so that no secret goes to another.
    fn headers(&self, servers: Option<&[String]>) -> Result<BTreeMap<String, Headers>, String> {
        let only_server = match servers {
            Some([only]) => Some(only.as_str()),
            _ => self.variables.settings.text("config").is_none().then_some("default"),
        };
        let mut by_server: BTreeMap<String, Headers> = BTreeMap::new();
        for (key, value) in self.pairs("headers")? {
            let (server, pairs): (&str, Vec<(&String, &Value)>) = match (value.as_object(), only_server) {
                (Some(headers), _) => (key, headers.iter().collect()),
                (None, Some(server)) => (server, vec![(key, value)]),
                (None, None) => return Err(r#""headers" must name the server: {"SERVER": {"NAME": "VALUE"}}"#.into()),
            };
            for (name, value) in pairs {
                let key = format!("headers.{}", name.escape_debug());
                let value = Some(self.scalar(&key, value)?).filter(|value| is_filled(value.trim()));
                let value = value.ok_or_else(|| format!("\"{key}\" must be a text, or a variable as ${{NAME}}"))?;
                set_header(by_server.entry(server.into()).or_default(), name, &value)?;
            }
        }
        Ok(by_server)
    }

    fn environment(&self) -> Result<Vec<CString>, String> {
        let entry = |(name, value): (&String, &Value)| {
            let key = format!("env.{}", name.escape_debug());
            let entry = CString::new(format!("{name}={}", self.scalar(&key, value)?)).ok();
            entry.filter(|_| is_variable_name(name)).ok_or_else(|| format!("\"{key}\" is not a valid variable"))
        };
        self.pairs("env")?.map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn parse(callers: &str) -> Result<Callers, String> {
        let settings = Settings::parse(Vec::new(), [("SET".into(), "value".into())].into()).unwrap();
        Callers::parse(Path::new("callers.json"), &format!(r#"{{"callers":{callers}}}"#), &settings)
    }

    #[test]
    fn whatever_could_grant_too_much_is_an_error() {
        let cases = [
            (r#"{"a":{"token":"t","denytools":["x"]}}"#, "not a known key"),
            (r#"{"a":{"token":"t","servers":null}}"#, "must be an array"),
            (r#"{"a":{"token":"t","denyTools":"x"}}"#, "must be an array"),
            (r#"{"a":{"token":"t","denyTools":["x, y"]}}"#, "not one pattern"),
            (r#"{"a":{"token":"t","denyTools":["$SET"]}}"#, "not one pattern"),
            (r#"{"a":{"token":"t","maxChildren":0}}"#, "1 or more"),
            (r#"{"a":{"token":"${UNSET}"}}"#, "UNSET"),
            (r#"{"a":{"token":"$SET"}}"#, "${NAME}"),
            (r#"{"a":{"token":""}}"#, "must be a text"),
            (r#"{"a":{"claims":{}}}"#, "it needs"),
            (r#"{"a":{"claims":{"groups":[]}}}"#, "one value"),
            (r#"{"a":{"token":"t","env":{"A=B":"c"}}}"#, "not a valid variable"),
            (r#"{"a":{"token":"t","headers":{"wiki":{"X-Key":""}}}}"#, "must be a text"),
            (r#"{"a":{"token":"t","servers":[]},"a":{"token":"t"}}"#, "occurs again"),
        ];
        for (text, part) in cases {
            let error = parse(text).err().unwrap_or_default();
            assert!(error.contains(part), "{text}: {error}");
        }
    }

    #[test]
    fn a_claim_may_be_a_number_or_a_boolean() {
        let rules = parse(r#"{"a":{"claims":{"level":3,"verified":true}}}"#).unwrap().by_jwt;
        let matches = |level: Value| rules[0].matches("", &json!({"level": level, "verified": true}));
        assert_eq!([json!(3), json!([2, 3]), json!(30)].map(matches), [true, true, false]);
    }

    #[test]
    fn the_narrowest_entry_that_matches_a_jwt_is_first() {
        let callers = parse(
            r#"{"a":{"claims":{"groups":"staff"}},"b":{"claims":{"groups":["staff"],"realm.role":"${SET}"}},
                "c":{"subject":"me"},"d":{"claims":{"scope":"read"}}}"#,
        );
        let rules = callers.unwrap().by_jwt;
        let first = |subject, claims: Value| rules.iter().find(|it| it.matches(subject, &claims)).map(|it| &*it.name);
        assert_eq!(first("me", json!({"groups": ["staff"]})), Some("c"));
        assert_eq!(first("you", json!({"groups": ["staff"], "realm": {"role": "value"}})), Some("b"));
        assert_eq!(first("you", json!({"groups": "staff"})), Some("a"));
        assert_eq!(first("you", json!({"scope": "write read"})), Some("d"));
        assert_eq!(first("you", json!({"groups": "not staff"})), None);
    }
}
