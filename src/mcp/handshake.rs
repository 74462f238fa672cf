//! How a conversation with a server begins, and what the server says of itself.

use super::abilities::Abilities;
use super::meta;
use super::version::{Era, MODERN, Version};
use crate::base::budget::{Budget, Pool};
use crate::base::message::Message;
use crate::base::text::{Shared, Text};
use crate::rpc::json;
use crate::rpc::splice::Splice;
use std::fmt;

pub const GATEWAY_INFO: &str = concat!(r#"{"name":"tidegate","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// What the gateway tells a server when it makes the handshake for a client.
#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    /// The era to try first.
    pub era: Era,
    pub version: Version,
    pub abilities: Abilities,
}

#[derive(Clone)]
pub enum Hello {
    Composed(Terms),
    /// A stateless client's `initialize`, sent with the capabilities that its later requests will have.
    Adapted(Terms, Shared),
    /// The `initialize` of the session that owns the server, sent as it is.
    Verbatim(Shared),
}

impl Hello {
    pub fn terms(&self) -> Option<Terms> {
        match self {
            Self::Composed(terms) | Self::Adapted(terms, _) => Some(*terms),
            Self::Verbatim(_) => None,
        }
    }

    pub fn era(&self) -> Era {
        self.terms().map_or(Era::Legacy, |terms| terms.era)
    }

    pub fn initialize(&self, id: u64, splice: &mut Splice, budget: &Budget) -> Message {
        let request = match self {
            Self::Adapted(_, request) | Self::Verbatim(request) => request,
            Self::Composed(Terms { version, abilities, .. }) => {
                let version = version.as_str();
                let params = format_args!(
                    r#""protocolVersion":"{version}","capabilities":{abilities},"clientInfo":{GATEWAY_INFO}"#
                );
                return request(budget, id, "initialize", params);
            }
        };
        if let Some(old) = json::get(request, "id") {
            splice.replace_with_number(old, id);
        }
        if let Some((terms, old)) = self.terms().zip(json::at_path(request, &["params", "capabilities"])) {
            splice.replace(old, &terms.abilities.to_string());
        }
        splice.finish(&Text::Shared(request.clone()), request, budget, Pool::Request)
    }
}

pub fn request(budget: &Budget, id: u64, method: &str, params: fmt::Arguments) -> Message {
    Message::format(
        budget,
        Pool::Request,
        format_args!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#),
    )
}

/// Displays as the `_meta` member of a modern request that the gateway makes for itself.
pub struct OwnMeta;

impl fmt::Display for OwnMeta {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        use meta::{CAPABILITIES, CLIENT_INFO, VERSION};
        write!(out, r#""_meta":{{"{VERSION}":"{MODERN}","{CAPABILITIES}":{{}},"{CLIENT_INFO}":{GATEWAY_INFO}}}"#)
    }
}

pub fn lists_modern(versions: Option<&str>) -> bool {
    json::elements(versions.unwrap_or_default())
        .any(|version| json::string(version).is_some_and(|version| version == MODERN))
}

pub fn lists_legacy(versions: Option<&str>) -> bool {
    json::elements(versions.unwrap_or_default())
        .filter_map(json::string)
        .any(|version| Version::parse(&version).is_some())
}

/// Removes both eras' tasks, and the other named members, from either side's capabilities.
pub fn hide_tasks(splice: &mut Splice, capabilities: &str, also: &[&str]) {
    if json::is_object(capabilities) {
        splice.remove(capabilities, &[&["tasks"], also].concat());
    }
    if let Some(extensions) = json::get(capabilities, "extensions").filter(|it| json::is_object(it)) {
        splice.remove(extensions, &[TASKS_EXTENSION]);
    }
}

/// A server's result for `initialize` or `server/discover`.
#[derive(Clone)]
pub struct Intro {
    pub era: Era,
    pub result: Shared,
}

impl Intro {
    pub fn capabilities(&self) -> &str {
        json::get(&self.result, "capabilities").filter(|it| json::is_object(it)).unwrap_or("{}")
    }

    pub fn server_info(&self) -> &str {
        let info = match self.era {
            Era::Legacy => json::get(&self.result, "serverInfo"),
            Era::Modern => json::at_path(&self.result, &["_meta", meta::SERVER_INFO]),
        };
        info.filter(|it| json::is_object(it)).unwrap_or(r#"{"name":"unnamed","version":"unknown"}"#)
    }

    /// The revision that the server chose. It goes into headers, so anything odd counts as none.
    pub fn version(&self) -> &str {
        let stated = json::get(&self.result, "protocolVersion").map(|version| version.trim_matches('"'));
        match self.era {
            Era::Legacy => {
                stated.filter(|it| it.len() <= 32 && crate::codec::http_head::is_token(it)).unwrap_or_default()
            }
            Era::Modern => MODERN,
        }
    }

    /// The members that an introduction has in either era.
    pub fn push_offer(&self, message: &mut Message, splice: &mut Splice) {
        let source = Text::Shared(self.result.clone());
        message.push(r#""capabilities":"#);
        match json::get(&self.result, "capabilities") {
            Some(capabilities) => {
                hide_tasks(splice, capabilities, &[]);
                splice.finish_into(message, &source, capabilities);
            }
            None => message.push("{}"),
        }
        if let Some(instructions) = json::get(&self.result, "instructions") {
            message.push(r#","instructions":"#);
            message.push_slice(&source, instructions);
        }
    }

    /// The result for a legacy client's `initialize`. A client that owns a legacy server gets it untouched.
    pub fn push_initialize_result(
        &self,
        message: &mut Message,
        splice: &mut Splice,
        asked: Option<Version>,
        is_owner: bool,
    ) {
        if self.era == Era::Modern {
            let version = asked.unwrap_or(Version::NEWEST).as_str();
            message
                .push_format(format_args!(r#"{{"protocolVersion":"{version}","serverInfo":{},"#, self.server_info()));
            self.push_offer(message, splice);
            return message.push("}");
        }
        if !is_owner {
            let older = asked.filter(|asked| asked.as_str() < self.version());
            if let Some((older, stated)) = older.zip(json::get(&self.result, "protocolVersion")) {
                splice.replace(stated, &format!(r#""{}""#, older.as_str()));
            }
            hide_tasks(splice, json::get(&self.result, "capabilities").unwrap_or_default(), &[]);
        }
        splice.finish_into(message, &Text::Shared(self.result.clone()), &self.result);
    }
}
