//! One server in a servers file, in any client's spelling.

use super::command::{self, Launch, Words};
use super::model::{Policy, ServerConfig, Source};
use super::remote::{self, Headers, RemoteConfig, Transport};
use super::variables::Variables;
use super::{read_text, units};
use serde_json::Value;
use std::rc::Rc;
use std::time::Duration;

const UNSUPPORTED_PROTECTIONS: [&str; 7] =
    ["sandboxEnabled", "sandbox", "oauth", "auth", "authProviderType", "headersHelper", "options/authTokens"];
const OWN_KEYS: [&str; 7] =
    ["stateful", "shared", "spares", "declareRoots", "sessionTimeout", "requestTimeout", "questionTimeout"];
const ALLOW_KEYS: [&str; 2] = ["allowTools", "includeTools"];
const DENY_KEYS: [&str; 3] = ["denyTools", "excludeTools", "disabledTools"];

pub struct Entry<'a> {
    pub name: &'a str,
    pub value: &'a Value,
    pub variables: &'a Variables<'a>,
    pub warnings: Vec<String>,
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn must_be(key: &str, expected: &str) -> String {
    format!("\"{}\" must be {expected}", key.replace('/', "."))
}

impl<'a> Entry<'a> {
    /// `None` is an entry that is switched off, or that the gateway cannot serve.
    pub fn read(&mut self, defaults: &Policy) -> Result<Option<ServerConfig>, String> {
        if !self.value.is_object() || self.name.is_empty() {
            return Err("an entry must be an object with a name".into());
        }
        if self.switch("disabled")? == Some(true)
            || self.switch("enabled")?.or(self.switch("options/enabled")?) == Some(false)
        {
            return Ok(None);
        }
        for key in UNSUPPORTED_PROTECTIONS {
            if self.get(key).is_some_and(|value| value != false) {
                self.warnings
                    .push(format!("\"{}\" is not supported, and protects nothing here", key.replace('/', ".")));
            }
        }
        if self.get("timeout").is_some() {
            self.warnings
                .push("ignoring \"timeout\", whose unit differs between clients; use \"requestTimeout\"".into());
        }
        let policy = self.policy(defaults)?;
        Ok(self.source()?.map(|source| ServerConfig { name: self.name.to_owned(), source, policy }))
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.value.pointer(&format!("/{key}")).filter(|value| !value.is_null())
    }

    fn parsed<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        self.get(key)
            .map(|value| scalar(value).and_then(|text| parse(&text)).ok_or_else(|| must_be(key, expected)))
            .transpose()
    }

    fn switch(&self, key: &str) -> Result<Option<bool>, String> {
        self.parsed(key, "true or false", units::switch)
    }

    fn expand(&mut self, key: &str, text: &str) -> Result<String, String> {
        if self.variables.is_unexpanded(text) {
            self.warnings
                .push(format!("\"{key}\" holds a $NAME, which is passed as it is; write ${{NAME}} for a variable"));
        }
        self.variables.expand(text).map_err(|error| format!("\"{key}\": {error}"))
    }

    fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        let text = self.get(key).map(|value| value.as_str().ok_or_else(|| must_be(key, "a string"))).transpose()?;
        text.map(str::trim).filter(|text| !text.is_empty()).map(|text| self.expand(key, text)).transpose()
    }

    fn list(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let strings = |value: &Value| value.as_array()?.iter().map(scalar).collect::<Option<Vec<_>>>();
        self.get(key).map(|value| strings(value).ok_or_else(|| must_be(key, "an array of strings"))).transpose()
    }

    fn pairs(&mut self, key: &str) -> Result<Vec<(String, Option<String>)>, String> {
        let map = self.get(key).map(|value| value.as_object().ok_or_else(|| must_be(key, "an object"))).transpose()?;
        let pair = |(name, value): (&String, &Value)| {
            let key = format!("{key}.{name}");
            let text =
                (!value.is_null()).then(|| scalar(value).ok_or_else(|| must_be(&key, "a string"))).transpose()?;
            Ok((name.clone(), text.map(|text| self.expand(&key, &text)).transpose()?))
        };
        map.into_iter().flatten().map(pair).collect()
    }

    fn policy(&mut self, defaults: &Policy) -> Result<Policy, String> {
        let time = |key: &str| self.parsed(key, units::A_TIME, units::time);
        let session_timeout = time("sessionTimeout")?.unwrap_or(defaults.session_timeout);
        if session_timeout.is_zero() {
            return Err(must_be("sessionTimeout", "more than 0"));
        }
        let mut policy = Policy {
            stateful: self.switch("stateful")?.unwrap_or(defaults.stateful),
            shared: self.switch("shared")?.unwrap_or(defaults.shared),
            spares: self.parsed("spares", "a whole number", units::count)?.unwrap_or(defaults.spares),
            declare_roots: self.switch("declareRoots")?.unwrap_or(defaults.declare_roots),
            session_timeout,
            request_timeout: time("requestTimeout")?
                .or(defaults.request_timeout)
                .filter(|&time| time != Duration::ZERO),
            question_timeout: time("questionTimeout")?.unwrap_or(defaults.question_timeout),
            ..defaults.clone()
        };
        for key in ALLOW_KEYS {
            self.list(key)?.inspect(|names| policy.tools.allow_only(names));
        }
        for key in DENY_KEYS {
            self.list(key)?.inspect(|names| policy.tools.deny(names));
        }
        if let Some(names) = self.list("options/toolFilter/list")?.filter(|names| !names.is_empty()) {
            match self.text("options/toolFilter/mode")?.map(|mode| mode.to_lowercase()).as_deref() {
                Some("allow") => policy.tools.allow_only(&names),
                Some("block") => policy.tools.deny(&names),
                Some(_) | None => return Err(must_be("options/toolFilter/mode", "allow or block")),
            }
        }
        for key in self.value.as_object().into_iter().flat_map(|entry| entry.keys()) {
            let is_near =
                |known: &&str| known != key && strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase()) <= 1;
            if let Some(meant) = OWN_KEYS.into_iter().find(is_near) {
                self.warnings.push(format!("ignoring \"{key}\"; did you mean \"{meant}\"?"));
            }
            // A misspelt filter would expose what it was meant to hide.
            if key.to_lowercase().contains("tool") && !ALLOW_KEYS.contains(&&**key) && !DENY_KEYS.contains(&&**key) {
                self.warnings.push(format!(
                    "\"{key}\" is not supported, and hides no tool; use \"allowTools\" or \"denyTools\""
                ));
            }
        }
        Ok(policy)
    }

    fn source(&mut self) -> Result<Option<Source>, String> {
        let kind =
            self.text("type")?.or(self.text("transportType")?).map(|kind| kind.replace(['-', '_'], "").to_lowercase());
        let transport = match kind.as_deref() {
            Some("http" | "streamablehttp") => Transport::Streamable,
            Some("sse") => Transport::Sse,
            None if self.get("httpUrl").is_some() => Transport::Streamable,
            None if self.get("command").is_none_or(|command| command == "") => Transport::Detect,
            Some("stdio") | None => return self.launch().map(|launch| Some(Source::Command(launch))),
            Some("ws" | "websocket") => {
                self.warnings.push("skipped: a remote must speak Streamable HTTP or SSE".into());
                return Ok(None);
            }
            Some(_) => return Err(must_be("type", "stdio, http or sse")),
        };
        let url = self.text("httpUrl")?.or(self.text("serverUrl")?).or(self.text("url")?);
        let url =
            url.ok_or(if kind.is_some() { "it needs a \"url\"" } else { "it needs a \"command\" or a \"url\"" })?;
        if url.starts_with("unix:") || url.starts_with("pipe:") {
            self.warnings.push("skipped: a remote must be at an http or https URL".into());
            return Ok(None);
        }
        let mut headers = Headers::new();
        for (name, value) in self.pairs("headers")? {
            value.map(|value| remote::set_header(&mut headers, &name, &value)).transpose()?;
        }
        Ok(Some(Source::Remote(Rc::new(RemoteConfig::new(&url, transport, headers, None, self.variables.settings)?))))
    }

    fn launch(&mut self) -> Result<Launch, String> {
        let program = self.text("command")?.ok_or("it needs a \"command\"")?;
        let arguments = self.list("args")?.unwrap_or_default();
        let arguments = arguments.iter().map(|word| self.expand("args", word)).collect::<Result<Vec<_>, _>>()?;
        let directory = self.text("cwd")?.map(|path| self.variables.path(&path)).transpose()?;
        // People write whole lines here, and also paths that have spaces.
        let is_line = program.contains(' ') && !directory.clone().unwrap_or_default().join(&program).exists();
        let mut words = if is_line { command::split(&program) } else { Words::from(vec![program]) };
        if is_line && words.argv.first().is_some_and(|word| word == command::SHELL) && !arguments.is_empty() {
            return Err("\"command\" is a shell line, so it cannot have \"args\" too".into());
        }
        words.argv.extend(arguments);
        let mut variables = self.env_file()?;
        variables.extend(self.pairs("env")?);
        words.variables.splice(..0, variables);
        Launch::new(words, &self.variables.settings.environment, directory.as_deref())
    }

    fn env_file(&mut self) -> Result<Vec<(String, Option<String>)>, String> {
        let Some(path) = self.text("envFile")? else { return Ok(Vec::new()) };
        let path = self.variables.path(&path)?;
        let text = read_text(&path)?;
        let pairs = dotenvy::from_read_iter(text.as_bytes()).map(|pair| pair.map(|(name, value)| (name, Some(value))));
        // The parser's own message would print the line, secret and all.
        pairs.collect::<Result<_, _>>().map_err(|error| {
            let culprit = if let dotenvy::Error::LineParse(line, _) = error { line } else { String::new() };
            let number = text
                .lines()
                .position(|line| line.contains(culprit.lines().next().unwrap_or_default().trim()))
                .unwrap_or(0)
                + 1;
            format!(
                "{}, line {number}: expected NAME=value, with quotes around a value that has spaces",
                path.display()
            )
        })
    }
}
