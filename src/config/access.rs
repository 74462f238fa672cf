//! Who may call: tokens, web origins and host names.

use super::cli::Settings;
use super::{read_lines, units};
use crate::codec::http_head::is_token;
use regex_lite::Regex;
use std::path::Path;

/// Tokens are compared as digests, which all have one length.
pub type TokenDigest = [u8; 20];

pub fn digest(token: &[u8]) -> TokenDigest {
    sha1_smol::Sha1::from(token).digest().bytes()
}

pub enum Cors {
    Off,
    Any,
    Listed { exact: Vec<String>, patterns: Vec<Regex> },
}

pub struct Access {
    pub tokens: Vec<TokenDigest>,
    pub cors: Cors,
    pub allowed_hosts: Option<Vec<String>>,
    /// Header names, each with its variable.
    pub header_to_env: Vec<(String, String)>,
}

impl Access {
    pub(super) fn new(settings: &Settings, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mapping = |pair: &String| {
            let names = pair
                .split_once('=')
                .filter(|(header, variable)| is_token(header) && super::command::is_variable_name(variable));
            names
                .map(|(header, variable)| (header.to_owned(), variable.to_owned()))
                .ok_or("--headerToEnv takes HEADER=VARIABLE")
        };
        Ok(Self {
            tokens: tokens(settings)?,
            cors: cors(settings.list("cors"), warnings)?,
            allowed_hosts: settings.names("allowedHosts")?,
            header_to_env: settings.names("headerToEnv")?.iter().flatten().map(mapping).collect::<Result<_, _>>()?,
        })
    }

    /// Whether `text` is a token, a list with one, or a header with one.
    pub(super) fn has_token_in(&self, text: &str) -> bool {
        let mut words = text.split([' ', ',', '\n']).chain([text.trim()]);
        !self.tokens.is_empty() && words.any(|word| self.tokens.contains(&digest(word.as_bytes())))
    }
}

fn tokens(settings: &Settings) -> Result<Vec<TokenDigest>, String> {
    let mut tokens = Vec::new();
    if let Some(given) = settings.list("authToken") {
        let none = given.is_empty().then(String::new);
        tokens.extend(given.iter().cloned().chain(none).map(|token| ("--authToken".to_owned(), token)));
    }
    if let Some(path) = settings.text("authTokenFile") {
        let lines = read_lines(Path::new(path))?;
        if lines.is_empty() {
            return Err(format!("--authTokenFile: {path} holds no token"));
        }
        tokens.extend(lines.into_iter().map(|(number, token)| (format!("{path}, line {number}"), token)));
    }
    let check = |(place, token): (String, String)| match token.trim() {
        "" => Err(format!("{place}: the token is empty")),
        // An unquoted "Bearer TOKEN" would make that well-known word a token.
        word if word.eq_ignore_ascii_case("bearer") => Err(format!("{place}: give the token without the word Bearer")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(digest(token.as_bytes())),
        _ => Err(format!("{place}: a token is printable ASCII without spaces")),
    };
    tokens.into_iter().map(check).collect()
}

fn cors(origins: Option<&[String]>, warnings: &mut Vec<String>) -> Result<Cors, String> {
    let Some(origins) = origins else { return Ok(Cors::Off) };
    match origins.last().map(|last| units::switch(last)) {
        Some(Some(false)) => return Ok(Cors::Off),
        None | Some(Some(true)) => return Ok(Cors::Any),
        Some(None) if origins.iter().any(|origin| origin == "*") => return Ok(Cors::Any),
        Some(None) => {}
    }
    let (mut exact, mut patterns) = (Vec::new(), Vec::new());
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
