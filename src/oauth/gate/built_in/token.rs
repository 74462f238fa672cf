//! The token endpoint: it takes a code or a refresh token, and gives a new pair.

use super::client::Client;
use super::form::Form;
use super::grant::Grant;
use super::seal::{Kind, is_same, sha256};
use super::{Office, Problem};
use crate::limits;
use crate::oauth::gate::pages::Visit;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

/// By digest, each until it expires.
#[derive(Default)]
pub struct UsedCodes(BTreeMap<String, u64>);

impl UsedCodes {
    fn spend(&mut self, code: &str, expires: u64, unix_seconds: u64) -> Result<(), Problem> {
        self.0.retain(|_, expires| unix_seconds < *expires);
        if self.0.len() >= limits::USED_CODES {
            return Err(("temporarily_unavailable", "There were too many logins in the last minute."));
        }
        self.0.insert(sha256(code), expires).map_or(Ok(()), |_| Err(("invalid_grant", "The code has been used.")))
    }
}

/// The id and the secret. Neither has a character that a client would have to escape.
fn basic_credentials(header: &str) -> Option<(String, String)> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    pair.split_once(':').map(|(id, secret)| (id.into(), secret.into()))
}

fn check_code(grant: &Grant, client: &Client, form: &Form) -> Result<(), Problem> {
    // OAuth 2.1 lets a client leave the redirect out here, as the verifier already binds the code to it.
    if let Some(named) = form.get("redirect_uri")
        && client.redirect(Some(named)).is_none_or(|redirect| sha256(&redirect) != grant.redirect)
    {
        return Err(("invalid_grant", "The redirect_uri is not the one that the code was sent to."));
    }
    let verifier = form.get("code_verifier").filter(|verifier| (43..=128).contains(&verifier.len()));
    if !verifier.is_some_and(|verifier| is_same(&sha256(verifier), &grant.challenge)) {
        return Err(("invalid_grant", "The code_verifier is wrong."));
    }
    Ok(())
}

pub fn serve(office: &Office, used_codes: &mut UsedCodes, visit: &Visit, body: &[u8]) -> Result<Value, Problem> {
    let (form, now) = (Form::parse(body)?, office.clock.unix_seconds);
    let (kind, field) = match form.get("grant_type") {
        Some("authorization_code") => (Kind::Code, "code"),
        Some("refresh_token") => (Kind::Refresh, "refresh_token"),
        Some(_) => return Err(("unsupported_grant_type", "Use authorization_code or refresh_token.")),
        None => return Err(("invalid_request", "The body must be a form with a grant_type.")),
    };
    let basic = visit.authorization.as_deref().and_then(basic_credentials);
    let (id, secret) = basic.as_ref().map(|(id, secret)| (id.as_str(), secret.as_str())).unzip();
    let client = Client::open(office, id.or(form.get("client_id")))?;
    client.check_secret(office, secret.or(form.get("client_secret")))?;

    let sealed = form.get(field).ok_or(("invalid_request", "The code or refresh_token is missing."))?;
    let (grant, _) = Grant::open(office, kind, sealed).map_err(|reason| ("invalid_grant", reason))?;
    if grant.client != sha256(client.id) {
        return Err(("invalid_grant", "It was issued to another client."));
    }
    let endpoint = match (grant.endpoint.as_str(), office.endpoint(&form)?) {
        (granted, "") => granted,
        (granted, asked) if granted.is_empty() || granted == asked => asked,
        _ => return Err(("invalid_target", "The resource is not the one that was granted.")),
    };
    if matches!(kind, Kind::Code) {
        check_code(&grant, &client, &form)?;
        used_codes.spend(sealed, grant.expires, now)?;
    }
    let issue = |kind, endpoint: &str, seconds| {
        let (holder, client) = (grant.holder.clone(), grant.client.clone());
        Grant { holder, client, endpoint: endpoint.into(), expires: now + seconds, ..Grant::default() }
            .close(office, kind)
    };
    Ok(json!({
        "token_type": "Bearer",
        "access_token": issue(Kind::Access, endpoint, limits::ACCESS_SECONDS),
        "expires_in": limits::ACCESS_SECONDS,
        "refresh_token": issue(Kind::Refresh, &grant.endpoint, limits::REFRESH_SECONDS),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_a_code_rather_than_forget_one() {
        let mut used = UsedCodes::default();
        (0..limits::USED_CODES).for_each(|number| used.spend(&number.to_string(), 60, 0).unwrap());
        assert!(used.spend("0", 60, 59).is_err() && used.spend("new", 119, 59).is_err());
        assert_eq!(used.spend("new", 119, 60), Ok(()));
    }
}
