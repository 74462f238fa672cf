//! Reads who may call: tokens, web origins and host names.

use super::callers::Callers;
use super::mentions::Mentions;
use crate::codec::http_head::is_token;
use crate::config::access::{Access, Cors, Hosts, OAuthAccess};
use crate::config::command::is_variable_name;
use crate::config::holders::Holders;
use crate::config::identity::{JwtRule, Rights, TokenDigest, digest};
use crate::config::protections;
use crate::config::remote::parse_url;
use crate::config::settings::Settings;
use crate::config::settings::http::HttpConfig;
use crate::config::text_file::read_lines;
use crate::config::units;
use regex_lite::Regex;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

impl Access {
    /// `file_keys` are those of the servers file, each with the servers that it opens. It also returns what the callers
    /// file takes values from, with the files of tokens. `tokens` gets the text of each static token.
    pub(super) fn new(
        settings: &Settings,
        file_keys: &[(String, Option<Vec<String>>)],
        tokens: &mut Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<(Self, Mentions), String> {
        let mapping = |pair: &String| {
            let names =
                pair.split_once('=').filter(|(header, variable)| is_token(header) && is_variable_name(variable));
            names
                .map(|(header, variable)| (header.to_owned(), variable.to_owned()))
                .ok_or("--headerToEnv takes HEADER=VARIABLE")
        };
        let callers = settings.text("callers").map(|path| Callers::load(Path::new(path), settings)).transpose()?;
        let holders = holders(settings, file_keys, callers.as_ref(), tokens)?;
        let mut mentions = callers.as_ref().map(|callers| callers.mentions.clone()).unwrap_or_default();
        mentions.files.extend(settings.list("authTokenFile").into_iter().flatten().map(PathBuf::from));
        let mut access = Self {
            callers_secrets: BTreeSet::new(),
            oauth: OAuthAccess::new(settings, !holders.is_empty())?,
            holders,
            jwt_rules: callers.map(|callers| callers.by_jwt),
            cors: cors(settings.list("cors"), warnings)?,
            hosts: settings.names("allowedHosts")?.map_or(Hosts::Any, Hosts::Listed),
            header_to_env: settings.names("headerToEnv")?.iter().flatten().map(mapping).collect::<Result<_, _>>()?,
        };
        access.callers_secrets = access.all_rights().flat_map(|(_, rights)| secrets_of(rights)).collect();
        if access.oauth.is_some() && access.header_to_env.iter().any(|it| it.0.eq_ignore_ascii_case("authorization")) {
            return Err("--headerToEnv Authorization would give callers' OAuth tokens to the server".into());
        }
        if access.jwt_rules.iter().flatten().next().is_some() && settings.text("oauthIssuer").is_none() {
            warnings.push("--callers has entries for JWTs, which match nobody without --oauthIssuer".into());
        }
        let is_in_doubt = |rule: &&JwtRule| rule.subject.is_some() && rule.claims.iter().all(|(name, _)| name != "iss");
        if let Some(rule) = access.jwt_rules.iter().flatten().find(is_in_doubt).filter(|_| access.issuers().len() > 1) {
            let name = rule.name.escape_debug();
            return Err(format!(
                "--callers: caller \"{name}\" needs \"claims\": {{\"iss\": URL}}, since two issuers may use one subject"
            ));
        }
        Ok((access, mentions))
    }

    /// Without a token, the address is all that keeps strangers out.
    pub(super) fn guard_loopback(&mut self, http: &HttpConfig, settings: &Settings) -> Result<(), String> {
        // No web page can reach a Unix socket.
        let address = http.host.filter(|_| http.port.is_some() || http.passed_sockets > 0);
        let is_loopback = address.is_some_and(|address| address.to_canonical().is_loopback());
        if is_loopback && !self.demands_token() && matches!(self.hosts, Hosts::Any) {
            let public = settings.text("baseUrl").and_then(|url| parse_url(url).ok());
            let of_entries = http.endpoint_rules.values().filter_map(|rules| rules.public_host.clone());
            self.hosts = Hosts::Loopback { more: of_entries.chain(public.map(|url| url.origin.authority())).collect() };
        }
        let added = settings.names("allowHost")?.unwrap_or_default();
        if let Hosts::Loopback { more: names } | Hosts::Listed(names) = &mut self.hosts {
            names.extend(added);
        }
        Ok(())
    }
}

fn checked_digest(place: &str, token: &str, texts: &mut Vec<String>) -> Result<TokenDigest, String> {
    texts.push(token.trim().into());
    match token.trim() {
        "" => Err(format!("{place}: the token is empty")),
        // An unquoted "Bearer TOKEN" would make that well-known word a token.
        word if word.eq_ignore_ascii_case("bearer") => Err(format!("{place}: give the token without the word Bearer")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(digest(token.as_bytes())),
        _ => Err(format!("{place}: a token is printable ASCII without spaces")),
    }
}

fn plain_tokens(settings: &Settings, texts: &mut Vec<String>) -> Result<Vec<TokenDigest>, String> {
    let mut tokens = Vec::new();
    if let Some(given) = settings.list("authToken") {
        for token in given.iter().map(String::as_str).chain(given.is_empty().then_some("")) {
            tokens.push(checked_digest("--authToken", token, texts)?);
        }
    }
    for path in settings.list("authTokenFile").unwrap_or_default() {
        let lines = read_lines(Path::new(path))?;
        if lines.is_empty() {
            return Err(format!("--authTokenFile: {path} holds no token"));
        }
        for (number, token) in lines {
            tokens.push(checked_digest(&format!("{path}, line {number}"), &token, texts)?);
        }
    }
    Ok(tokens)
}

fn holders(
    settings: &Settings,
    file_keys: &[(String, Option<Vec<String>>)],
    callers: Option<&Callers>,
    texts: &mut Vec<String>,
) -> Result<Holders, String> {
    let mut holders = Holders::default();
    let plain = plain_tokens(settings, texts)?;
    for (number, &token) in (1..).zip(&plain) {
        holders.add(token, &format!("token-{number}"), None);
    }
    for (number, (key, servers)) in (plain.len() + 1..).zip(file_keys) {
        let token = checked_digest("a key in the file of --config", key, texts)?;
        let rights = servers.clone().map(|servers| Rc::new(Rights { servers: Some(servers), ..Rights::default() }));
        holders.add(token, &format!("token-{number}"), rights);
    }
    for rule in callers.iter().flat_map(|callers| &callers.by_token) {
        let place = format!("--callers: caller \"{}\"", rule.name.escape_debug());
        let token = checked_digest(&place, &rule.token, texts)?;
        if let Some(other) = holders.find(&token) {
            return Err(format!("{place} has the same token as {}, so its rights would be in doubt", other.name));
        }
        holders.add(token, &rule.name, Some(rule.rights.clone()));
    }
    Ok(holders)
}

fn secrets_of(rights: &Rights) -> impl Iterator<Item = String> {
    let variables = rights.environment.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
    let headers = rights.headers.values().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
    let secrets = variables.chain(headers).filter(|(name, _)| protections::is_suggested_by(name));
    let words = secrets.flat_map(|(_, value)| [value, value.strip_prefix("Bearer ").unwrap_or(value)]);
    words.filter(|word| !word.is_empty()).map(str::to_owned)
}

pub(super) fn cors(origins: Option<&[String]>, warnings: &mut Vec<String>) -> Result<Cors, String> {
    let Some(origins) = origins else { return Ok(Cors::Off) };
    match origins.last().map(|last| units::switch(last)) {
        Some(Some(false)) => return Ok(Cors::Off),
        None | Some(Some(true)) => return Ok(Cors::Any),
        Some(None) if origins.iter().any(|origin| origin == "*") => return Ok(Cors::Any),
        Some(None) => {}
    }
    let mut exact = Vec::new();
    let mut patterns = Vec::new();
    for origin in origins {
        match origin.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
            Some(pattern) => patterns.push(Regex::new(pattern).map_err(|error| format!("--cors {origin}: {error}"))?),
            None => exact.extend(origin.split(',').map(|origin| origin.trim().trim_end_matches('/').to_owned())),
        }
    }
    for origin in exact.iter().filter(|origin| !origin.contains("://") && *origin != "null") {
        warnings.push(format!("--cors {origin} matches nothing, because an origin starts with http:// or https://"));
    }
    Ok(Cors::Listed { exact, patterns })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::Config;
    use serde_json::{Value, json};

    fn access(callers: Value) -> Access {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"callers": callers}).to_string()).unwrap();
        Config::for_test(&format!("--demo --callers {}", file.path().display())).access
    }

    #[test]
    fn a_file_without_callers_lets_nobody_in() {
        let access = access(json!({}));
        assert!(access.demands_token() && access.bearer_of(&"".into(), "anyone", "", &json!({})).is_none());
    }

    #[test]
    fn a_reload_ends_only_what_a_caller_may_no_longer_be() {
        let staff = json!({"claims": {"groups": "staff"}});
        let before = access(json!({"staff": staff}));
        let identity = Rc::new(before.bearer_of(&"".into(), "me", "app", &json!({"groups": ["staff"]})).unwrap());
        assert_eq!(&*identity.name, "staff/me");
        let may_use = |callers: Value| {
            [true, false].map(|again| Some(access(callers.clone()).renew(&identity, &before, again)?.may_use("a")))
        };
        assert_eq!(may_use(json!({"staff": staff, "a": {"token": "t"}})), [Some(true); 2]);
        assert_eq!(may_use(json!({"b": {"subject": "b"}, "staff": staff})), [Some(true), None]);
        assert_eq!(may_use(json!({"staff": {"claims": {"groups": "staff"}, "servers": []}})), [Some(false); 2]);
        assert_eq!(may_use(json!({"staff": {"claims": {"groups": "other"}}})), [None; 2]);
        assert_eq!(may_use(json!({"staff": {"claims": {"groups": "staff"}, "env": {"A": "b"}}})), [None; 2]);
    }
}
