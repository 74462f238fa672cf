//! Where the gateway listens, and what it serves there.

use super::Settings;
use crate::config::access::Cors;
use crate::config::units;
use crate::limits;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Stdio,
    Sse,
    WebSocket,
    Streamable,
    All,
}

impl Output {
    pub fn chosen(settings: &Settings) -> Result<Option<Self>, String> {
        use Output::{All, Sse, Stdio, Streamable, WebSocket};
        let choices = [("stdio", Stdio), ("sse", Sse), ("ws", WebSocket), ("streamableHttp", Streamable), ("all", All)];
        settings.choice("outputTransport", &choices)
    }

    pub fn from_flags(settings: &Settings, is_bridge: bool) -> Result<Self, String> {
        Ok(match Self::chosen(settings)? {
            Some(output) => output,
            None if settings.text("config").is_some() => Self::All,
            None if is_bridge => Self::Stdio,
            None => Self::Sse,
        })
    }

    /// What a client is best given: the transport as its file names it, and which of the three paths.
    pub fn first_choice(self, [streamable, sse, messages]: [&String; 3]) -> (&'static str, &String) {
        match self {
            Self::Sse => ("sse", sse),
            Self::WebSocket => ("ws", messages),
            Self::Streamable | Self::All | Self::Stdio => ("http", streamable),
        }
    }

    pub fn serves(self, transport: Self) -> bool {
        self == transport || self == Self::All
    }
}

/// Where an entry's own keys put its endpoints. Each is a whole path.
pub struct Mount {
    pub server: String,
    /// Its `path` is `/`, or it is the one entry of a file that asks for stdio.
    pub is_root: bool,
    pub streamable_path: String,
    pub sse_path: String,
    pub message_path: String,
    pub health_paths: Vec<String>,
    /// Its own `healthCheck`.
    pub checks_server: bool,
}

impl Mount {
    pub fn paths(&self) -> [&String; 3] {
        [&self.streamable_path, &self.sse_path, &self.message_path]
    }
}

/// How one entry's URLs answer. What is `None` is as for the whole gateway.
pub struct EndpointRules {
    pub output: Option<Output>,
    pub endpoint_prefix: Option<String>,
    /// The host of its `baseUrl`.
    pub public_host: Option<String>,
    pub cors: Option<Cors>,
    pub response_headers: Option<String>,
}

/// What the flags and the file together say about responses.
pub struct Endpoints {
    pub response_headers: String,
    pub rules: BTreeMap<String, Rc<EndpointRules>>,
}

pub struct HttpConfig {
    /// What is served wherever an entry has not chosen.
    pub usual_output: Output,
    /// By the name of an entry or a group, for those that have any.
    pub endpoint_rules: BTreeMap<String, Rc<EndpointRules>>,
    /// `None` is every interface.
    pub host: Option<IpAddr>,
    pub port: Option<u16>,
    pub socket: Option<PathBuf>,
    /// How many sockets systemd has passed. They take the place of the port and the socket.
    pub passed_sockets: usize,
    pub streamable_path: String,
    pub sse_path: String,
    pub message_path: String,
    /// What the SSE endpoint event puts before the message path.
    pub endpoint_prefix: String,
    pub health_paths: Vec<String>,
    /// Whether those start the servers.
    pub checks_servers: bool,
    pub mounts: Vec<Mount>,
    pub ready_path: Option<String>,
    pub metrics_path: Option<String>,
    pub status_path: Option<String>,
    pub json_response: bool,
    pub keep_alive: Option<Duration>,
    /// Whole header lines for every response.
    pub response_headers: String,
    /// What every session id starts with.
    pub session_prefix: String,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// With one slash in front and none behind, so the root is empty.
pub fn route(path: &str) -> String {
    format!("/{}", path.trim_matches('/')).trim_end_matches('/').to_owned()
}

/// The variables may have been meant for a program that has started the gateway.
fn passed_sockets(settings: &Settings) -> usize {
    let number = |name: &str| settings.variable(name)?.parse::<usize>().ok();
    number("LISTEN_FDS").filter(|_| number("LISTEN_PID") == Some(std::process::id() as usize)).unwrap_or(0)
}

pub fn checks_servers(settings: &Settings) -> Result<Option<bool>, String> {
    settings.choice("healthCheck", &[("gateway", false), ("server", true)])
}

pub fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte))
}

/// What the SSE endpoint event takes from `baseUrl`.
pub fn endpoint_prefix(settings: &Settings, is_absolute: bool) -> Result<String, String> {
    let base_url =
        settings.parsed("baseUrl", "a URL without a query", |text| is_plain(text).then(|| text.to_owned()))?;
    let base_url = base_url.as_deref().unwrap_or_default().trim_end_matches('/');
    let name = settings.spelt("baseUrl");
    match (base_url.split_once("://"), is_absolute) {
        (Some(_), true) => Ok(base_url.to_owned()),
        (None, true) => Err(format!("--absoluteEndpoint needs a {name} with a scheme and host")),
        (Some((_, rest)), false) => Ok(route(rest.split_once('/').map_or("", |(_, path)| path))),
        (None, false) if !base_url.starts_with('/') && base_url.contains([':', '.']) => {
            Err(format!("{name} must start with http:// or https://, or be a path"))
        }
        (None, false) => Ok(route(base_url)),
    }
}

impl HttpConfig {
    pub fn paths(&self) -> [&String; 3] {
        [&self.streamable_path, &self.sse_path, &self.message_path]
    }

    pub fn output_of(&self, server: &str) -> Output {
        self.endpoint_rules.get(server).and_then(|rules| rules.output).unwrap_or(self.usual_output)
    }

    /// What is served at any of the gateway's URLs.
    pub fn whole_output(&self) -> Output {
        let is_uniform = self.endpoint_rules.keys().all(|server| self.output_of(server) == self.usual_output);
        if is_uniform { self.usual_output } else { Output::All }
    }

    /// The entry that is served in place of all of them, on stdio too.
    pub fn root_entry(&self) -> Option<&str> {
        self.mounts.iter().find(|mount| mount.is_root).map(|mount| &*mount.server)
    }

    pub fn from_flags(
        settings: &Settings,
        usual_output: Output,
        endpoints: Endpoints,
        demands_token: bool,
    ) -> Result<Self, String> {
        let path = |name: &str| settings.parsed(name, "a URL path", |text| is_plain(text).then(|| route(text)));
        let host = settings.parsed("host", "an IP address or localhost", |text| match text {
            "localhost" => Some(IpAddr::V4(Ipv4Addr::LOCALHOST)),
            _ => text.trim_matches(['[', ']']).parse().ok(),
        })?;
        // A container's port is reached only if it is published on purpose.
        let is_private = || !demands_token && !crate::sys::container::is_inside(|name| settings.variable(name));
        let host = host.or_else(|| is_private().then_some(Ipv4Addr::LOCALHOST.into()));
        let instance = settings.parsed("instanceId", "at most 64 letters, digits, - and _", |text| {
            let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            (is_name && (1..=64).contains(&text.len())).then(|| format!("{text}."))
        })?;
        let tls = match (settings.text("tlsCert"), settings.text("tlsKey")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            (Some(_), None) | (None, Some(_)) => return Err("--tlsCert and --tlsKey go together".into()),
        };
        let socket = settings.text("socket").map(std::path::absolute).transpose();
        let socket = socket.map_err(|error| format!("--socket: {error}"))?;
        let wants_port = socket.is_none() || settings.text("host").is_some();
        Ok(Self {
            usual_output,
            endpoint_rules: endpoints.rules,
            host,
            port: settings.parsed("port", units::A_PORT, units::port)?.or(wants_port.then_some(limits::PORT)),
            socket,
            passed_sockets: passed_sockets(settings),
            streamable_path: path("streamableHttpPath")?.unwrap_or("/mcp".into()),
            sse_path: path("ssePath")?.unwrap_or("/sse".into()),
            message_path: path("messagePath")?.unwrap_or("/message".into()),
            endpoint_prefix: endpoint_prefix(settings, settings.is_on("absoluteEndpoint")?)?,
            health_paths: settings.list("healthEndpoint").unwrap_or_default().iter().map(|path| route(path)).collect(),
            checks_servers: checks_servers(settings)?.unwrap_or(false),
            mounts: Vec::new(),
            ready_path: path("readyEndpoint")?,
            metrics_path: path("metricsEndpoint")?,
            status_path: path("statusEndpoint")?,
            json_response: settings.is_on("jsonResponse")?,
            keep_alive: settings.time_or("keepAlive", Some(limits::KEEP_ALIVE))?,
            response_headers: endpoints.response_headers,
            session_prefix: instance.unwrap_or_default(),
            tls,
        })
    }
}
