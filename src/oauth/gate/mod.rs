//! OAuth towards the gateway's own callers: it checks their tokens, and serves the pages that get them one.
//! It has no socket and no clock. docs/callers.md describes the rules.

mod built_in;
mod checked;
pub mod jwt;
pub mod keys;
pub mod pages;
mod provider;
mod resource;
mod terms;

pub use terms::{Clock, GateFetch, Rejection};

use crate::base::Time;
use crate::base::budget::Budget;
use crate::config::identity::{Identity, Proof};
use crate::config::model::Config;
use crate::fetch::fetched::Fetched;
use crate::fetch::request::Request;
use crate::limits;
use built_in::BuiltIn;
use checked::{CheckedTokens, ValidToken};
use pages::{BuiltInPage, OAuthPage, PageRequest, Reply};
use provider::IssuerKeys;
use std::rc::Rc;

pub struct Gate {
    config: Rc<Config>,
    pub clock: Clock,
    checked: CheckedTokens,
    /// One for each issuer. They come from flags, so a reload leaves them as they are.
    providers: Vec<IssuerKeys>,
    /// Whether some remote exchanges JWTs, for which they have to be kept.
    keeps_jwts: bool,
    built_in: BuiltIn,
}

fn exchanges_jwts(config: &Config) -> bool {
    config.servers.iter().filter_map(|it| it.remote()?.oauth.as_ref()).any(|oauth| oauth.options.exchanges_tokens())
}

impl Gate {
    pub fn new(config: Rc<Config>, budget: &Budget) -> Self {
        Self {
            built_in: BuiltIn::new(&config, budget),
            providers: config.access.issuers().iter().map(IssuerKeys::new).collect(),
            keeps_jwts: exchanges_jwts(&config),
            config,
            clock: Clock::default(),
            checked: CheckedTokens::new(budget),
        }
    }

    /// After a reload every token is checked afresh. The provider's keys, used codes and wrong guesses stay.
    pub fn follow(&mut self, config: &Rc<Config>) {
        if !Rc::ptr_eq(&self.config, config) {
            self.config = config.clone();
            self.keeps_jwts = exchanges_jwts(config);
            self.checked.clear();
            self.built_in.forget_holders();
        }
    }

    /// Who bears `token` in a request for `path`.
    pub fn identify(&mut self, token: &str, path: &str) -> Result<Rc<Identity>, Rejection> {
        let digest = checked::digest(token);
        if let Some(pass) = self.checked.find(&digest, self.clock.unix_seconds) {
            self.providers.iter_mut().for_each(|provider| provider.refresh_if_old(self.clock.now));
            return pass.admit(&self.config, path);
        }
        let pass = self.check(token)?;
        let outcome = pass.admit(&self.config, path);
        self.checked.keep(digest, pass, self.clock.unix_seconds);
        outcome
    }

    fn check(&mut self, token: &str) -> Result<ValidToken, Rejection> {
        let access = &self.config.access;
        if let Some(holder) = access.holder_of(&crate::config::identity::digest(token.as_bytes())) {
            return Ok(ValidToken { identity: holder.clone(), paths: None, expires: u64::MAX, jwt: None });
        }
        if token.len() > limits::TOKEN_BYTES {
            return Err(Rejection::Invalid("it is too long"));
        }
        match (token.matches('.').count(), self.providers.len()) {
            (2, 1..) => self.check_jwt(token),
            _ => self.built_in.check(&self.config, token, self.clock),
        }
    }

    fn check_jwt(&mut self, token: &str) -> Result<ValidToken, Rejection> {
        let jwt = jwt::Jwt::parse(token).map_err(Rejection::Invalid)?;
        // These come first, so that a token from elsewhere makes nobody fetch keys.
        let provider = self.providers.iter_mut().find(|provider| jwt.is_from(&provider.issuer));
        let provider = provider.ok_or(Rejection::Invalid("it is from another issuer"))?;
        let expires = jwt.check_times(self.clock.unix_seconds).map_err(Rejection::Invalid)?;
        provider.verify(&jwt, self.clock.now)?;
        let paths = resource::paths_for(&self.config, &jwt).ok_or(match jwt.client_in_place_of_audience() {
            Some(_) => Rejection::Invalid("it has no audience, and --oauthAudience does not name its client"),
            None => checked::WRONG_AUDIENCE,
        })?;
        let (subject, client) = jwt.subject_and_client().map_err(Rejection::Invalid)?;
        let mut required = resource::terms(&self.config).into_iter().flat_map(|terms| &terms.required_scopes);
        if !required.all(|scope| jwt.has_scope(scope)) {
            return Err(Rejection::LacksScope);
        }
        let identity = self.config.access.bearer_of(&provider.issuer, subject, client, &jwt.claims);
        let identity = identity.ok_or(Rejection::Unlisted)?.into();
        Ok(ValidToken { identity, paths, expires, jwt: self.keeps_jwts.then(|| token.into()) })
    }

    /// When a JWT that has just been let in is refused.
    pub fn end_of(&self, token: &str, caller: &Identity) -> Option<Time> {
        let jwt = matches!(caller.proof, Proof::Jwt { .. }).then(|| jwt::Jwt::parse(token).ok())??;
        jwt.check_times(self.clock.unix_seconds).ok().map(|expires| self.clock.time_at(expires))
    }

    /// When the last of the valid tokens that this caller has shown is refused.
    pub fn end_of_all(&self, caller: &Identity) -> Option<Time> {
        self.checked.longest_of(caller, self.clock.unix_seconds).map(|pass| self.clock.time_at(pass.expires))
    }

    pub fn jwt_of(&self, caller: &Identity, unix_seconds: u64) -> Option<Rc<str>> {
        self.checked.longest_of(caller, unix_seconds)?.jwt.clone()
    }

    /// What follows the realm and the error in `WWW-Authenticate`.
    pub fn challenge(&self, path: &str) -> String {
        resource::challenge(&self.config, path)
    }

    /// Whether a page needs something that has to be fetched first. Ask again when a fetch has ended.
    pub fn must_wait_for(&mut self, visit: &PageRequest) -> bool {
        let now = self.clock.now;
        match visit.page {
            OAuthPage::Resource(_) => self.providers.iter_mut().map(|it| it.learn_spelling(now)).max() == Some(true),
            OAuthPage::BuiltIn(BuiltInPage::Authorize) => self.built_in.documents.must_wait_for(&visit.query, now),
            OAuthPage::BuiltIn(_) => false,
        }
    }

    pub fn serve(&mut self, visit: &PageRequest, body: &[u8]) -> Reply {
        match &visit.page {
            OAuthPage::Resource(path) => {
                let issuers = self.providers.iter().map(IssuerKeys::spelling);
                Reply::json(200, &resource::document(&self.config, path, issuers))
            }
            OAuthPage::BuiltIn(step) => self.built_in.serve(&self.config, self.clock, *step, visit, body),
        }
    }

    /// The gate's next request. `handle_fetched` must hear what became of it.
    pub fn poll_fetch(&mut self) -> Option<(GateFetch, Request)> {
        let proxies = &self.config.access.oauth.as_ref()?.proxies;
        let mut providers = self.providers.iter_mut().enumerate();
        let for_keys =
            providers.find_map(|(at, it)| Some((GateFetch::Keys(at), it.poll_fetch(proxies, self.clock.now)?)));
        for_keys.or_else(|| self.built_in.documents.poll_fetch(proxies).map(|(at, it)| (GateFetch::Document(at), it)))
    }

    /// Whether it is under way, or goes on with another request.
    pub fn is_on(&self, errand: GateFetch) -> bool {
        matches!(errand, GateFetch::Keys(number) if self.providers[number].is_fetching())
    }

    pub fn handle_fetched(&mut self, errand: GateFetch, outcome: Result<Fetched, String>, now: Time) {
        match errand {
            GateFetch::Keys(number) => {
                if self.providers[number].handle_fetched(outcome, now) {
                    self.checked.clear();
                }
            }
            GateFetch::Document(place) => self.built_in.documents.handle_fetched(place, outcome, now),
        }
    }
}
