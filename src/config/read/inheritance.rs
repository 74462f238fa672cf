//! Which of the gateway's variables a child inherits. A secret reaches only the children that it was written for.

use super::mentions::Mentions;
use crate::config::access::Access;
use crate::config::command::Launch;
use crate::config::protections;
use crate::config::remote::{self, Route};
use crate::config::sandbox::CERTIFICATE_VARIABLES;
use crate::config::settings::{API_KEY_VARIABLE, Environment, VARIABLE_PREFIX};
use crate::limits::SHORTEST_SECRET;
use std::collections::BTreeSet;
use std::ffi::{CString, OsStr};
use std::rc::Rc;

/// They describe the machine and the user's session, so a file that expands one does not make it a secret.
const ORDINARY: &str = "HOME PATH USER USERNAME LOGNAME SHELL PWD HOSTNAME LANG LANGUAGE TZ TERM TMPDIR TMP TEMP \
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS LD_LIBRARY_PATH NODE_PATH NODE_ENV NODE_OPTIONS \
    NVM_DIR NVM_BIN PYTHONPATH VIRTUAL_ENV CONDA_PREFIX GOPATH GOROOT CLASSPATH CLAUDE_PROJECT_DIR NO_PROXY no_proxy";

fn is_ordinary(name: &str, value: &str) -> bool {
    ORDINARY.split_whitespace().chain(CERTIFICATE_VARIABLES).any(|ordinary| ordinary == name)
        || name.starts_with("LC_")
        || name.starts_with("XDG_")
        || (name.ends_with("_HOME") && value.starts_with('/'))
        || (is_proxy(name) && !value.contains('@'))
}

fn is_proxy(name: &str) -> bool {
    ["http_proxy", "https_proxy", "all_proxy"].contains(&name.to_lowercase().as_str())
}

/// The texts of the files that are mentioned, and the values of the variables whose names suggest a secret.
pub fn secret_values<'a>(mentions: &'a Mentions, environment: &'a Environment) -> impl Iterator<Item = &'a str> {
    let names = mentions.variables.iter().filter(|name| protections::is_suggested_by(name));
    let values = names.filter_map(|name| environment.get(OsStr::new(name))?.to_str());
    values.chain(mentions.file_texts.iter().map(String::as_str))
}

/// Everything that belongs to the gateway, a caller or one entry.
pub struct Secrets<'a> {
    pub environment: &'a Environment,
    pub access: &'a Access,
    /// By the whole of the servers file and the callers file.
    pub mentions: &'a Mentions,
    /// The `secret_values` of those.
    pub values: BTreeSet<&'a str>,
    /// Where the gateway itself connects.
    pub routes: Vec<Rc<Route>>,
    pub sends_traces: bool,
}

impl Secrets<'_> {
    /// `own` is what the child's entry mentions.
    pub fn withhold_from(&self, launch: &mut Launch, own: &Mentions, warnings: &mut BTreeSet<String>) {
        let mut kept = Vec::new();
        for entry in std::mem::take(&mut launch.environment) {
            let text = entry.to_string_lossy().into_owned();
            let (name, value) = text.split_once('=').unwrap_or_default();
            if launch.own_variables.iter().any(|set| set == name) {
                kept.push(entry);
            } else if self.access.has_token_in(value) {
                warnings.insert(format!("{name} holds a token of the gateway, so children do not get it"));
            } else if own.variables.contains(name) || own.passed.contains(name) {
                kept.push(entry);
            } else if self.is_trace_credential(name, value) {
                warnings.insert(format!("{name} holds the gateway's credentials, so children do not get it"));
            } else if let Some(address) = self.proxy_without_password(name, value) {
                warnings.insert(format!("{name} holds the gateway's password, so children get only its address"));
                kept.extend(CString::new(format!("{name}={address}")).ok());
            } else if is_ordinary(name, value) || !self.is_anothers(name, value, own) {
                kept.push(entry);
            }
        }
        launch.environment = kept;
    }

    /// Whether a file expands it, or it is a copy of a secret that only others are given.
    fn is_anothers(&self, name: &str, value: &str, own: &Mentions) -> bool {
        let is_own = || secret_values(own, self.environment).any(|secret| secret == value);
        self.mentions.variables.contains(name)
            || (value.len() >= SHORTEST_SECRET && self.values.contains(value) && !is_own())
    }

    fn is_trace_credential(&self, name: &str, value: &str) -> bool {
        let setting = name.strip_prefix("OTEL_EXPORTER_OTLP_").filter(|_| self.sends_traces);
        match setting.map(|setting| setting.trim_start_matches("TRACES_")) {
            Some("HEADERS") => !value.trim().is_empty(),
            Some("ENDPOINT") => remote::parse_url(value).is_ok_and(|url| url.authorization.is_some()),
            Some(_) | None => false,
        }
    }

    /// The address stays, so that a child does not go around the proxy.
    fn proxy_without_password(&self, name: &str, value: &str) -> Option<String> {
        let (start, address) = value.rsplit_once('@').filter(|_| name.to_lowercase().ends_with("_proxy"))?;
        let user = start.split_once("://").map_or(start, |(_, user)| user);
        let authorization = remote::parse_url(&format!("http://{user}@{address}")).ok()?.authorization?;
        let mut proxies = self.routes.iter().filter_map(|route| route.proxy.as_ref());
        let is_used = proxies.any(|proxy| proxy.authorization.trim_end().ends_with(&authorization));
        is_used.then(|| format!("{}{address}", &start[..start.len() - user.len()]))
    }
}

/// Whether the variable is one of the gateway's settings, which no child inherits.
pub fn is_setting(name: &OsStr) -> bool {
    [VARIABLE_PREFIX, API_KEY_VARIABLE, "LISTEN_FD", "LISTEN_PID"]
        .iter()
        .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// For a program that is no server, such as the browser.
pub fn without_tokens(all: &Environment, access: &Access) -> Environment {
    let mut environment = all.clone();
    environment.retain(|name, value| !is_setting(name) && !access.has_token_in(&value.to_string_lossy()));
    environment
}
