//! Who may call: tokens, web origins and host names.

use super::holders::Holders;
use super::identity::{Identity, JwtRule, Proof, Rights, TokenDigest, digest};
use super::remote::Proxies;
use crate::limits::SHORTEST_SECRET;
use crate::mcp::tools::ToolFilter;
use regex_lite::Regex;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

pub enum Cors {
    Off,
    Any,
    Listed { exact: Vec<String>, patterns: Vec<Regex> },
}

/// Which values of `Host` are served.
pub enum Hosts {
    Any,
    /// Those of loopback, `--baseUrl` and `--allowHost`. Any other name leads here only if a web page has rebound it.
    Loopback {
        more: Vec<String>,
    },
    Listed(Vec<String>),
}

/// Which JWTs are taken.
#[derive(Default)]
pub struct JwtTerms {
    pub issuers: Vec<Rc<str>>,
    /// `None` is the public URL of the endpoint that is called.
    pub audiences: Option<Vec<String>>,
    pub required_scopes: Vec<String>,
    /// What clients are told to ask for.
    pub advertised_scopes: Vec<String>,
}

pub struct OAuthAccess {
    /// As a client would write it, without a slash at the end.
    pub base_url: String,
    pub jwts: JwtTerms,
    pub proxies: Proxies,
    /// What the built-in login signs with.
    pub key: Option<Vec<u8>>,
    /// Where it may keep its record of refresh tokens, the better place first.
    pub chain_files: Vec<PathBuf>,
}

pub struct Access {
    /// Everyone who has a static token.
    pub holders: Holders,
    /// `None` without `--callers`, when any valid JWT has full rights.
    pub(super) jwt_rules: Option<Vec<JwtRule>>,
    /// The values in callers' entries that look like secrets.
    pub(super) callers_secrets: BTreeSet<String>,
    pub oauth: Option<OAuthAccess>,
    pub cors: Cors,
    pub hosts: Hosts,
    /// Header names, each with its variable.
    pub header_to_env: Vec<(String, String)>,
}

impl Access {
    pub fn demands_token(&self) -> bool {
        !self.holders.is_empty() || self.knows_callers()
    }

    /// Whether there is more to a caller than a shared token.
    pub fn knows_callers(&self) -> bool {
        self.has_callers_file() || self.oauth.is_some()
    }

    pub fn has_several_callers(&self) -> bool {
        self.holders.len() > 1 || self.knows_callers()
    }

    pub fn has_callers_file(&self) -> bool {
        self.jwt_rules.is_some()
    }

    pub fn issuers(&self) -> &[Rc<str>] {
        self.oauth.as_ref().map_or(&[], |oauth| &oauth.jwts.issuers)
    }

    /// Whether the callers file, if there is one, can give this name to anyone.
    pub(super) fn may_have_caller(&self, name: &str) -> bool {
        !self.has_callers_file() || self.all_rights().any(|(entry, _)| name.split('/').next() == Some(entry))
    }

    /// Whether every child that a client asks for may have variables of that client's.
    pub fn always_gives_variables(&self) -> bool {
        let has_plain_token = self.holders.iter().any(|holder| holder.rights.is_none());
        let all_have_own = self.all_rights().all(|(_, rights)| !rights.environment.is_empty());
        !self.header_to_env.is_empty() || (self.has_callers_file() && all_have_own && !has_plain_token)
    }

    pub fn holder_of(&self, offered: &TokenDigest) -> Option<&Rc<Identity>> {
        self.holders.find(offered)
    }

    /// Who the bearer of a valid JWT is. `None` if the callers file has no entry for it.
    pub fn bearer_of(&self, issuer: &Rc<str>, subject: &str, client: &str, claims: &Value) -> Option<Identity> {
        let proof = Proof::Jwt { issuer: issuer.clone(), subject: subject.into(), client: client.into() };
        let person = if self.issuers().len() > 1 { format!("{subject}@{issuer}") } else { subject.to_owned() };
        let Some(rules) = &self.jwt_rules else { return Some(Identity { proof, name: person.into(), rights: None }) };
        let (named, general) = rules.split_at(rules.partition_point(|rule| rule.subject.is_some()));
        let own = &named[named.partition_point(|rule| rule.subject.as_deref() < Some(subject))..];
        let own = own.iter().take_while(|rule| rule.subject.as_deref() == Some(subject));
        let rule = own.chain(general).find(|rule| rule.matches(subject, claims))?;
        Some(Identity { proof, name: format!("{}/{person}", rule.name).into(), rights: Some(rule.rights.clone()) })
    }

    /// Who a caller from before a reload is now, if it may keep what it has. Its claims are not kept, so a connection
    /// that never shows its JWT again must end if another entry could match it now.
    pub fn renew(&self, identity: &Rc<Identity>, before: &Self, shows_token_again: bool) -> Option<Rc<Identity>> {
        let renewed = match &identity.proof {
            Proof::Token(token) => self.holder_of(token)?.clone(),
            Proof::Jwt { .. } if self.jwt_rules == before.jwt_rules => identity.clone(),
            Proof::Jwt { .. } => {
                let (old, new) = before.jwt_rules.as_ref().zip(self.jwt_rules.as_ref())?;
                let is_theirs = |rule: &JwtRule| identity.name.split('/').next() == Some(&rule.name);
                let rule = new.iter().find(|rule| is_theirs(rule))?;
                let place = old.iter().position(|old| old.matches_as(rule))?;
                let is_still_first = old.iter().zip(new).take(place + 1).all(|(old, new)| old.matches_as(new));
                let rights = (shows_token_again || is_still_first).then(|| rule.rights.clone())?;
                Rc::new(Identity { proof: identity.proof.clone(), name: identity.name.clone(), rights: Some(rights) })
            }
        };
        (Rc::ptr_eq(&renewed, identity) || renewed.acts_as(identity)).then_some(renewed)
    }

    pub(super) fn named_servers(&self) -> impl Iterator<Item = &String> {
        let of_callers = self.all_rights().filter(|_| self.has_callers_file());
        of_callers.flat_map(|(_, rights)| rights.servers.iter().flatten())
    }

    /// Each caller's, once, with its name.
    pub fn all_rights(&self) -> impl Iterator<Item = (&str, &Rc<Rights>)> {
        let of_jwts = self.jwt_rules.iter().flatten().map(|rule| (&*rule.name, &rule.rights));
        let with_token: BTreeSet<&str> = self.holders.iter().map(|holder| &*holder.name).collect();
        let of_jwts = of_jwts.filter(move |(name, _)| !with_token.contains(name));
        self.holders.iter().filter_map(|holder| Some((&*holder.name, holder.rights.as_ref()?))).chain(of_jwts)
    }

    pub(super) fn tool_filters(&self) -> impl Iterator<Item = &ToolFilter> {
        self.all_rights().map(|(_, rights)| &rights.tools)
    }

    /// Whether `text` is a token, a list, header or URL with one, the login's key, or a secret in a caller's `env`.
    pub(super) fn has_token_in(&self, text: &str) -> bool {
        if self.oauth.as_ref().is_some_and(|oauth| oauth.key.as_deref() == Some(text.trim().as_bytes())) {
            return true;
        }
        let within_syntax = text.split([' ', '"', ':', '=', '&', '@']).filter(|word| word.len() >= SHORTEST_SECRET);
        let mut words = text.split([' ', ',', '\n']).chain([text.trim()]).chain(within_syntax);
        self.callers_secrets.contains(text)
            || (!self.holders.is_empty() && words.any(|word| self.holder_of(&digest(word.as_bytes())).is_some()))
    }
}
