//! Clients whose id is the URL of a document that describes them. Anyone can name any URL, so few are fetched at once,
//! and only from public addresses.

use super::client::Description;
use super::form::{OAuthError, ReceivedForm};
use crate::base::Time;
use crate::base::budget::{Budget, Charge, Pool};
use crate::config::remote::{Proxies, Route, Url, parse_url};
use crate::fetch::fetched::Fetched;
use crate::fetch::names::may_be_public;
use crate::fetch::request::Request;
use crate::limits;
use crate::oauth::metadata;
use crate::oauth::web::{lists, printable};
use std::rc::Rc;

/// It says no more, so that the page tells a stranger nothing of the gateway's network.
const NOT_FETCHED: OAuthError =
    ("invalid_client", "The client's metadata document could not be fetched from a public https address.");

enum DocumentFetch {
    Wanted,
    Fetching,
    Known { outcome: Result<Description, OAuthError>, until: Time },
}

struct Document {
    id: String,
    progress: DocumentFetch,
}

pub struct Documents {
    places: Vec<Document>,
    charge: Charge,
}

/// `None` if `id` is not the kind of URL that a client may have.
pub fn url_of(id: &str) -> Option<Url> {
    let is_plain =
        id.len() <= limits::SUBJECT_BYTES && !id.contains('#') && !id.split('/').any(|it| it == "." || it == "..");
    let url = parse_url(id).ok().filter(|url| url.origin.is_tls && url.authorization.is_none() && url.target != "/")?;
    (is_plain && id.starts_with("https://")).then_some(url)
}

fn read(id: &str, fetched: &Fetched) -> Result<Description, OAuthError> {
    let document = metadata::document(fetched).filter(|_| fetched.status == 200).ok_or(NOT_FETCHED)?;
    if document["client_id"] != id {
        return Err(("invalid_client", "The client's metadata document names another client_id."));
    }
    let is_public = document["token_endpoint_auth_method"].as_str().is_none_or(|method| method == "none");
    if !is_public && !lists(&document, "token_endpoint_auth_methods_supported", "none") {
        return Err(("invalid_client", "A client with a metadata document must take the auth method none."));
    }
    Description::read(&document)
}

impl Document {
    fn known_until(&self) -> Option<Time> {
        if let DocumentFetch::Known { until, .. } = self.progress { Some(until) } else { None }
    }
}

impl Documents {
    pub fn new(budget: &Budget) -> Self {
        Self { places: Vec::new(), charge: budget.nothing(Pool::Record) }
    }

    /// Begins to fetch the document of the client that an authorization request names, unless it is known.
    pub fn must_wait_for(&mut self, query: &str, now: Time) -> bool {
        let Ok(query) = ReceivedForm::parse(query.as_bytes()) else { return false };
        let is_fetchable = |id: &&str| url_of(id).is_some_and(|url| may_be_public(&url.origin.host));
        let Some(id) = query.get("client_id").filter(is_fetchable) else { return false };
        let own = self.places.iter().position(|document| document.id == id);
        match own.map(|place| self.places[place].known_until()) {
            Some(None) => return true,
            Some(Some(until)) if now < until => return false,
            Some(Some(_)) | None => {}
        }
        if self.places.iter().filter(|it| it.known_until().is_none()).count() >= limits::DOCUMENT_FETCHES {
            return false;
        }
        let wanted = Document { id: id.into(), progress: DocumentFetch::Wanted };
        if own.is_none() && self.places.len() < limits::DOCUMENTS && self.charge.try_add(limits::DOCUMENT_PLACE_BYTES) {
            self.places.push(wanted);
            return true;
        }
        let known = self.places.iter().enumerate().filter_map(|(place, it)| Some((it.known_until()?, place)));
        own.or(known.min().map(|(_, place)| place)).map(|place| self.places[place] = wanted).is_some()
    }

    pub fn find(&self, id: &str, now: Time) -> Result<Description, OAuthError> {
        match self.places.iter().find(|document| document.id == id).map(|document| &document.progress) {
            // The request's body may have come a while after its head was let in.
            Some(DocumentFetch::Known { outcome, until }) if now < *until + limits::BODY_TIMEOUT => outcome.clone(),
            Some(_) | None => Err(NOT_FETCHED),
        }
    }

    pub fn poll_fetch(&mut self, proxies: &Proxies) -> Option<(usize, Request)> {
        let place = self.places.iter().position(|document| matches!(document.progress, DocumentFetch::Wanted))?;
        let document = &mut self.places[place];
        document.progress = DocumentFetch::Fetching;
        let Some(mut request) = url_of(&document.id).and_then(|url| metadata::request(url, proxies).ok()) else {
            document.progress = DocumentFetch::Known { outcome: Err(NOT_FETCHED), until: Time::ZERO };
            return None;
        };
        request.route = Rc::new(Route { is_public_only: true, ..Route::clone(&request.route) });
        request.headers.push_str("Connection: close\r\n");
        Some((
            place,
            Request { timeout: Some(limits::DOCUMENT_TIMEOUT), max_body: Some(limits::FORM_BYTES), ..request },
        ))
    }

    pub fn handle_fetched(&mut self, place: usize, outcome: Result<Fetched, String>, now: Time) {
        let document = &mut self.places[place];
        if let Err(cause) = &outcome {
            log::info!("Cannot fetch the client's metadata at {}: {cause}", printable(&document.id));
        }
        let outcome = outcome.map_err(|_| NOT_FETCHED).and_then(|fetched| read(&document.id, &fetched));
        let until = now + if outcome.is_ok() { limits::DOCUMENT_LIFETIME } else { limits::LOGIN_PAUSE };
        document.progress = DocumentFetch::Known { outcome, until };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings::Settings;
    use serde_json::{Value, json};

    const ID: &str = "https://editor.test/client.json";

    fn documents() -> Documents {
        Documents::new(&Budget::new(limits::MIN_MEMORY, limits::MIB))
    }

    fn outcome_of(status: u16, document: &Value) -> Result<Description, OAuthError> {
        let mut documents = documents();
        let query = format!("client_id={ID}");
        assert!(documents.must_wait_for(&query, Time::ZERO));
        let (place, request) = documents.poll_fetch(&Proxies::new(&Settings::default())).unwrap();
        assert!(request.route.is_public_only);
        let fetched = Fetched { status, body: document.to_string().into(), ..Fetched::default() };
        documents.handle_fetched(place, Ok(fetched), Time::ZERO);
        assert!(!documents.must_wait_for(&query, Time::ZERO));
        let outcome = documents.find(ID, Time::ZERO);
        assert!(documents.must_wait_for(&query, limits::DOCUMENT_LIFETIME));
        outcome
    }

    #[test]
    fn a_document_must_name_itself_and_describe_a_public_client() {
        let good = json!({"client_id": ID, "client_name": "Editor", "redirect_uris": ["http://localhost/done"]});
        assert_eq!(outcome_of(200, &good).unwrap().name, "Editor");
        assert!(outcome_of(302, &good).is_err());
        for (key, value) in [
            ("client_id", json!("https://other.test/client.json")),
            ("token_endpoint_auth_method", json!("client_secret_post")),
            ("redirect_uris", json!(["javascript:run()"])),
        ] {
            let mut document = good.clone();
            document[key] = value;
            assert!(outcome_of(200, &document).is_err(), "{key}");
        }
    }

    #[test]
    fn few_are_fetched_at_once_and_none_from_this_machine() {
        let mut documents = documents();
        let mut is_fetched = |id: &str| documents.must_wait_for(&format!("client_id={id}"), Time::ZERO);
        for id in ["http://a.test/c", "https://a.test", "https://me@a.test/c", "https://localhost/c", "https://[::1]/c"]
        {
            assert!(!is_fetched(id), "{id}");
        }
        let fetched = (0..99).filter(|number| is_fetched(&format!("https://a.test/{number}")));
        assert_eq!(fetched.count(), limits::DOCUMENT_FETCHES);
    }
}
