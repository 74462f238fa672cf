//! A client's message, scanned for everything that the gateway acts on.

use super::level::Level;
use super::version::{Era, MODERN};
use super::{code, meta};
use crate::base::text::clip;
use crate::json::{self, Quoted};
use crate::limits::{ID_BYTES, LABEL_BYTES};
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::Fault;
use std::borrow::Cow;

/// The methods that the gateway does more with than pass on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Initialize,
    Discover,
    Ping,
    SetLevel,
    Subscribe,
    Unsubscribe,
    Listen,
    CallTool,
    GetPrompt,
    ReadResource,
    ListTools,
    OtherList,
    Tasks,
    Other,
}

impl Method {
    pub fn parse(name: &str) -> Self {
        match name {
            "tools/call" => Self::CallTool,
            "initialize" => Self::Initialize,
            "server/discover" => Self::Discover,
            "ping" => Self::Ping,
            "logging/setLevel" => Self::SetLevel,
            "resources/subscribe" => Self::Subscribe,
            "resources/unsubscribe" => Self::Unsubscribe,
            "subscriptions/listen" => Self::Listen,
            "prompts/get" => Self::GetPrompt,
            "resources/read" => Self::ReadResource,
            "tools/list" => Self::ListTools,
            "prompts/list" | "resources/list" | "resources/templates/list" => Self::OtherList,
            _ if name.starts_with("tasks/") => Self::Tasks,
            _ => Self::Other,
        }
    }

    /// Whether a modern server may answer it with `input_required`.
    pub fn may_need_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether it only asks what the server offers.
    pub fn is_listing(self) -> bool {
        matches!(self, Self::ListTools | Self::OtherList | Self::Discover | Self::Initialize)
    }

    pub fn is_cacheable(self) -> bool {
        matches!(self, Self::ListTools | Self::OtherList | Self::Discover | Self::ReadResource)
    }

    fn is_legacy_only(self) -> bool {
        matches!(self, Self::Initialize | Self::Ping | Self::SetLevel | Self::Subscribe | Self::Unsubscribe)
    }
}

pub fn checked_uri(uri: Option<Cow<str>>) -> Result<Cow<str>, Fault> {
    let uri = uri.filter(|uri| uri.len() <= ID_BYTES);
    uri.ok_or_else(|| Fault::invalid_params("params.uri must be a string of at most 64 KiB").with_status(200))
}

/// Every slice is JSON text from the message.
pub struct Incoming<'a> {
    pub envelope: Envelope<'a>,
    pub method: Method,
    pub name: Option<&'a str>,
    pub uri: Option<&'a str>,
    pub arguments: Option<&'a str>,
    pub task: Option<&'a str>,
    pub request_state: Option<&'a str>,
    pub input_responses: Option<&'a str>,
    pub meta: Option<&'a str>,
    pub progress_token: Option<&'a str>,
    pub version: Option<&'a str>,
    pub capabilities: Option<&'a str>,
    pub log_level: Option<&'a str>,
    /// Whether `params` has any member besides these.
    pub has_other_params: bool,
}

impl<'a> Incoming<'a> {
    pub fn scan(text: &'a str) -> Result<Self, Fault> {
        let envelope = Envelope::scan(text)?;
        let names = ["name", "uri", "arguments", "task", "requestState", "inputResponses", "_meta"];
        let ([name, uri, arguments, task, request_state, input_responses, meta], has_other_params) =
            json::pick_and_note_others(envelope.params.unwrap_or_default(), &names).map_err(Fault::duplicate)?;
        let names = ["progressToken", meta::VERSION, meta::CAPABILITIES, meta::LOG_LEVEL];
        let [progress_token, version, capabilities, log_level] =
            json::pick(meta.unwrap_or_default(), &names).map_err(Fault::duplicate)?;
        if progress_token.is_some_and(|token| token.len() > ID_BYTES) {
            return Err(Fault::invalid_request("a progress token must be at most 64 KiB"));
        }
        let given = |value: Option<&'a str>| value.filter(|&value| value != "null");
        Ok(Self {
            method: Method::parse(&envelope.method),
            envelope,
            name,
            uri,
            arguments,
            task,
            request_state: given(request_state),
            input_responses: given(input_responses),
            meta,
            progress_token: given(progress_token),
            version,
            capabilities,
            log_level: given(log_level),
            has_other_params,
        })
    }

    pub fn era(&self) -> Era {
        if self.version.is_some() { Era::Modern } else { Era::Legacy }
    }

    /// The `requestState` of a modern client's retry. In a legacy request that name means nothing.
    pub fn retry_state(&self) -> Option<&'a str> {
        self.request_state.filter(|_| self.era() == Era::Modern)
    }

    /// Whether this begins a legacy conversation.
    pub fn is_initialize(&self) -> bool {
        self.method == Method::Initialize && self.era() == Era::Legacy && self.envelope.id.is_some()
    }

    /// Whether a server, however lax, would take the method for one of MCP's requests.
    pub fn is_known_request(&self) -> bool {
        let start = clip(self.envelope.method.trim(), LABEL_BYTES);
        let name = start.split(char::is_control).next().unwrap_or_default().to_lowercase();
        Method::parse(&name) != Method::Other || matches!(&*name, "logging/setlevel" | "completion/complete")
    }

    pub fn param(&self, name: &str) -> Option<&'a str> {
        json::get(self.envelope.params?, name)
    }

    /// The tool, prompt or resource that the request is about.
    pub fn subject(&self) -> Option<Cow<'a, str>> {
        match self.method {
            Method::CallTool | Method::GetPrompt => json::string(self.name?),
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => json::string(self.uri?),
            _ => None,
        }
    }

    /// The resource of a request about a subscription.
    pub fn subscribed_uri(&self) -> Result<Cow<'a, str>, Fault> {
        checked_uri(self.subject())
    }

    /// What a modern request over HTTP repeats in `Mcp-Name`, by which load balancers route.
    pub fn header_name(&self) -> Option<Cow<'a, str>> {
        match self.method {
            Method::Tasks => json::string(self.param("taskId")?),
            method if method.may_need_input() => self.subject(),
            _ => None,
        }
    }

    /// The version that a modern request states, once its `_meta` is seen to be complete.
    pub fn stated_version(&self) -> Result<Cow<'a, str>, Fault> {
        let version = self.version.and_then(json::string).filter(|_| self.capabilities.is_some_and(json::is_object));
        version.ok_or_else(|| {
            Fault::invalid_params(format!("params._meta needs {} and {}", meta::VERSION, meta::CAPABILITIES))
        })
    }

    pub fn check_modern_version(&self) -> Result<(), Fault> {
        let version = self.stated_version()?;
        if version == MODERN {
            return Ok(());
        }
        let data = format!(r#"{{"supported":["{MODERN}"],"requested":{}}}"#, Quoted(clip(&version, LABEL_BYTES)));
        Err(Fault::new(400, code::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(data))
    }

    /// What any modern request must satisfy, whatever carried it.
    pub fn check_modern(&self) -> Result<(), Fault> {
        self.check_modern_version()?;
        if self.method.is_legacy_only() {
            return Err(Fault::method_not_found(404, &self.envelope.method));
        }
        if self.log_level.is_some_and(|level| Level::from_json(level).is_none()) {
            return Err(Fault::invalid_params(format!("{} is not a known level", meta::LOG_LEVEL)));
        }
        Ok(())
    }
}
