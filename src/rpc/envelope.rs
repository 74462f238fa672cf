//! The outer members of a JSON-RPC message, as slices of its text.

use super::fault::Fault;
use crate::base::validation::Invalid;
use crate::json;
use crate::limits::{BATCH_MEMBERS, ID_BYTES};
use std::borrow::Cow;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Request,
    Notification,
    Response,
}

pub struct Envelope<'a> {
    pub text: &'a str,
    pub kind: Kind,
    pub id: Option<&'a str>,
    /// Empty in a response.
    pub method: Cow<'a, str>,
    pub params: Option<&'a str>,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
    /// Whether it has any that JSON-RPC does not know.
    pub has_other_members: bool,
    has_null_member: bool,
}

fn is_id(value: &str) -> bool {
    value.len() <= ID_BYTES && matches!(value.as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'))
}

/// The id of a message that may be invalid, for the error to echo.
pub fn readable_id(text: &str) -> Option<&str> {
    json::pick(text, &["id"]).ok().and_then(|[id]| id).filter(|id| is_id(id))
}

/// The number that the gateway gave a request, even if the server has turned it into a string.
pub fn upstream_id(value: &str) -> Option<u64> {
    let digits = value.trim_matches('"');
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}

/// Whether two ids are the same, however their strings are escaped.
pub fn same_id(left: &str, right: &str) -> bool {
    left == right || json::string(left).is_some_and(|left| Some(left) == json::string(right))
}

impl<'a> Envelope<'a> {
    pub fn scan(text: &'a str) -> Result<Self, Fault> {
        let names = ["jsonrpc", "id", "method", "params", "result", "error"];
        let ([version, id, method, params, result, error], has_other_members) =
            json::pick_and_note_others(text, &names).map_err(Fault::duplicate)?;
        if version.and_then(json::string).is_none_or(|version| version != "2.0") {
            return Err(Fault::invalid_request(r#"a message must be an object with "jsonrpc":"2.0""#));
        }
        let usable_id = id.filter(|id| is_id(id));
        let (kind, has_null_member) = match (method, id) {
            (Some(_), Some(_)) if usable_id.is_some() => (Kind::Request, params == Some("null")),
            // Some serialisers write every member, and the official Python and Go SDKs accept that.
            (Some(method), Some("null")) if method.starts_with(r#""notifications/"#) => (Kind::Notification, true),
            (Some(_), Some(_)) => {
                return Err(Fault::invalid_request("an id must be a string or a number, of at most 64 KiB"));
            }
            (Some(_), None) => (Kind::Notification, params == Some("null")),
            (None, _) if error.is_some() || (result.is_some() && id.is_some()) => (Kind::Response, false),
            (None, _) => return Err(Fault::invalid_request("a message needs a method, a result or an error")),
        };
        let method = method.map_or(Some(Cow::Borrowed("")), json::string);
        let method = method.ok_or_else(|| Fault::invalid_request("a method must be a string"))?;
        // Some serialisers write both members, and null for the one that does not apply.
        let error = error.filter(|&error| error != "null" || result.is_none());
        Ok(Self {
            text,
            kind,
            has_other_members,
            has_null_member,
            id: usable_id,
            method,
            params,
            result: result.filter(|_| error.is_none()),
            error,
        })
    }

    /// The message without an `id` or `params` of null, for which a strict reader would drop it without a word.
    /// `None` if it needs no such repair.
    pub fn without_nulls(&self) -> Option<String> {
        if !self.has_null_member || self.text.len() > ID_BYTES {
            return None;
        }
        let kept = json::members(self.text).filter(|member| member.value != "null");
        let kept: Vec<String> = kept.map(|member| format!("{}:{}", member.key, member.value)).collect();
        Some(format!("{{{}}}", kept.join(",")))
    }

    pub fn error_code(&self) -> Option<i32> {
        json::get(self.error?, "code")?.parse().ok()
    }
}

/// The members of a batch, if `text` is one.
pub fn batch(text: &str) -> Option<Result<Vec<&str>, Fault>> {
    text.starts_with('[').then(|| batch_members(text))
}

fn batch_members(array: &str) -> Result<Vec<&str>, Fault> {
    let members: Vec<&str> = json::elements(array).take(BATCH_MEMBERS + 1).collect();
    let fits = (1..=BATCH_MEMBERS).contains(&members.len());
    fits.then_some(members)
        .ok_or_else(|| Fault::invalid_request(format!("a batch holds 1 to {BATCH_MEMBERS} messages")))
}

/// What the start of a message that cannot be read whole gives away.
#[derive(Debug, PartialEq)]
pub enum Clue {
    Reply(u64),
    NotAReply,
    Unknown,
}

impl Clue {
    pub fn from_start(start: &[u8]) -> Self {
        Self::of_object(&String::from_utf8_lossy(start))
    }

    /// For text that is not JSON at all.
    pub fn of_invalid(invalid: &Invalid) -> Self {
        let is_json_rpc =
            [&invalid.start, &invalid.end].iter().any(|it| memchr::memmem::find(it, br#""jsonrpc""#).is_some());
        match Self::from_start(&invalid.start) {
            _ if !is_json_rpc => Self::Unknown,
            Self::Unknown => Self::from_end(&invalid.end),
            clue => clue,
        }
    }

    pub fn of_object(start: &str) -> Self {
        if json::get(start, "method").is_some() {
            return Self::NotAReply;
        }
        // A number at the very end may have been cut.
        let id = json::get(start, "id").filter(|id| !start.ends_with(id));
        id.and_then(upstream_id).map_or(Self::Unknown, Self::Reply)
    }

    /// The TypeScript SDK writes a reply's id last.
    pub fn from_end(end: &[u8]) -> Self {
        let end = String::from_utf8_lossy(end).replace([' ', '\r'], "");
        let members = end.strip_suffix('}').map(|members| members.trim_end_matches(r#","jsonrpc":"2.0""#));
        members.and_then(|members| upstream_id(members.rsplit_once(r#""id":"#)?.1)).map_or(Self::Unknown, Self::Reply)
    }
}
