//! The keys by which an entry says how its own URLs answer: `outputTransport`, `baseUrl`, `cors` and `headers`.

use super::entry::must_be;
use super::groups::is_group;
use crate::config::access::Cors;
use crate::config::protections;
use crate::config::read::access::cors;
use crate::config::read::dialect::{at, scalar, strings};
use crate::config::read::variables::{Expander, Locals, TextUse};
use crate::config::remote::{self, Headers};
use crate::config::settings::Settings;
use crate::config::settings::http::{EndpointRules, Output, endpoint_prefix};
use serde_json::Value;

pub const OPEN_TO_EVERY_PAGE: &str =
    "ignoring \"cors\", which would let every web page call without a token; give --cors if that is meant";
/// A word of this many letters and digits may be a key, under whatever name.
const KEY_LENGTH: usize = 20;

pub struct EndpointReader<'a> {
    pub variables: &'a Expander<'a>,
    /// Those of `--header`, which win over the file's.
    pub flag_headers: &'a Headers,
    /// A token is demanded, or a flag has admitted every page already.
    pub may_admit_every_page: bool,
}

pub fn asks_for_stdio(object: &Value) -> bool {
    object["outputTransport"] == "stdio"
}

pub fn admits_every_page(object: &Value) -> bool {
    let origins = at(object, "cors").and_then(strings).filter(|origins| !origins.is_empty());
    origins.is_some_and(|origins| matches!(cors(Some(&origins), &mut Vec::new()), Ok(Cors::Any)))
}

/// Its `headers` are not for a remote.
pub fn is_local(entry: &Value) -> bool {
    let has = |key: &str| at(entry, key).is_some();
    is_group(entry) || ((has("command") || has("stdio")) && !has("url"))
}

fn may_be_secret(name: &str, value: &str) -> bool {
    let is_key = |word: &str| word.len() >= KEY_LENGTH && word.contains(|c: char| c.is_ascii_digit());
    let lower = name.to_lowercase();
    let is_about_pages = lower.starts_with("cross-origin-");
    (protections::is_suggested_by(name) && !is_about_pages)
        || lower.contains("cookie")
        || value.contains('$')
        || value.split([' ', ',', ';', '=']).any(is_key)
}

impl EndpointReader<'_> {
    /// `None` for an entry that answers as the gateway does. An error turns the entry off.
    pub fn read(&self, entry: &Value, warnings: &mut Vec<String>) -> Result<Option<EndpointRules>, String> {
        let mut own = Settings { is_entry: true, ..Settings::default() };
        // Beside a URL, some clients repeat it as `baseUrl`.
        for key in ["outputTransport", "baseUrl"].into_iter().filter(|&key| entry[key] != entry["url"]) {
            if let Some(values) = self.texts(entry, key)?.filter(|values| values != &[""]) {
                own.default_to(key, values);
            }
        }
        let has_headers = is_local(entry) && at(entry, "headers").is_some();
        let is_absolute = self.variables.settings.is_on("absoluteEndpoint")?;
        let rules = EndpointRules {
            output: Output::chosen(&own)?,
            endpoint_prefix: own.text("baseUrl").map(|_| endpoint_prefix(&own, is_absolute)).transpose()?,
            public_host: own.text("baseUrl").and_then(|url| Some(remote::parse_url(url).ok()?.origin.authority())),
            cors: self.cors(entry, warnings)?,
            response_headers: has_headers.then(|| self.response_headers(entry, warnings)),
        };
        if rules.output == Some(Output::Stdio) {
            return Err("it asks for stdio, and this gateway listens; give it a file of its own".into());
        }
        let has_any = rules.output.is_some() || rules.endpoint_prefix.is_some() || rules.cors.is_some() || has_headers;
        Ok(has_any.then_some(rules))
    }

    fn texts(&self, entry: &Value, key: &str) -> Result<Option<Vec<String>>, String> {
        let Some(value) = at(entry, key) else { return Ok(None) };
        let texts = strings(value).ok_or_else(|| must_be(key, "a string or an array of strings"))?;
        let expand = |text: &String| self.variables.expand(text, TextUse::Value, &Locals::new());
        texts.iter().map(expand).collect::<Result<_, _>>().map(Some).map_err(|error| format!("\"{key}\": {error}"))
    }

    fn cors(&self, entry: &Value, warnings: &mut Vec<String>) -> Result<Option<Cors>, String> {
        let Some(origins) = self.texts(entry, "cors")? else { return Ok(None) };
        if origins.is_empty() {
            return Ok(Some(Cors::Off));
        }
        Ok(match cors(Some(&origins), warnings)? {
            Cors::Any if !self.may_admit_every_page => {
                warnings.push(OPEN_TO_EVERY_PAGE.into());
                None
            }
            chosen => Some(chosen),
        })
    }

    /// Whole lines, with the flags' own. The same key holds a remote's credentials, and anyone can get a response.
    pub fn response_headers(&self, object: &Value, warnings: &mut Vec<String>) -> String {
        let mut headers = Headers::new();
        for (name, value) in object["headers"].as_object().into_iter().flatten() {
            let outcome = match scalar(value) {
                Some(value) if may_be_secret(name, &value) => Err("it may be a secret; give --header if not".into()),
                Some(value) => remote::set_header(&mut headers, name, &value),
                None => Err("it is not a string".into()),
            };
            if let Err(reason) = outcome {
                warnings.push(format!("the header {} is not put on responses: {reason}", name.escape_debug()));
            }
        }
        headers.retain(|(name, _)| !self.flag_headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
        remote::header_lines(&headers) + &remote::header_lines(self.flag_headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_name_a_variable_or_its_shape() {
        let secrets = [("Authorization", "a"), ("Cookie", "a"), ("X-A", "${A}"), ("X-Pat", "pat_1234567890abcdefghij")];
        assert!(secrets.iter().all(|(name, value)| may_be_secret(name, value)));
        let plain = [
            ("X-Accel-Buffering", "no"),
            ("Strict-Transport-Security", "max-age=31536000; includeSubDomains"),
            ("Cross-Origin-Resource-Policy", "same-site"),
        ];
        assert!(!plain.iter().any(|(name, value)| may_be_secret(name, value)));
    }
}
