//! Where a remote server is, which headers it gets, and which proxy leads there.

mod headers;
pub(super) mod proxies;
pub(super) mod url;

pub(super) use headers::parse_header_flags;
pub use headers::{Credentials, Headers, header_lines, parse_printed_headers, set_header};
pub use proxies::{Proxies, Proxy, Route};
pub use url::{Url, UrlOrigin, is_localhost, parse_url};

use super::command::{Launch, Words};
use super::oauth::{HAS_OAUTH, OAuthConfig};
use super::settings::{Environment, Settings};
use super::text_file::read_lines;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// By these Claude Code tells a header command which server it is run for.
pub const COMMAND_VARIABLES: [&str; 2] = ["CLAUDE_CODE_MCP_SERVER_NAME", "CLAUDE_CODE_MCP_SERVER_URL"];

#[derive(Clone, Copy, PartialEq)]
pub enum RemoteTransport {
    Streamable,
    Sse,
    /// Streamable HTTP, unless the server turns out not to speak it.
    Detect,
}

#[derive(PartialEq)]
pub struct RemoteConfig {
    pub origin: UrlOrigin,
    /// The path and query.
    pub target: String,
    pub transport: RemoteTransport,
    pub route: Rc<Route>,
    /// For a plain URL on port 80, the same host over TLS: the one other origin that it may redirect to.
    pub secure_route: Option<Rc<Route>>,
    /// `None` if the gateway never logs in to it.
    pub oauth: Option<Rc<OAuthConfig>>,
    /// The program that prints more headers.
    pub header_command: Option<Launch>,
    headers: Headers,
    header_file: Option<PathBuf>,
}

impl RemoteConfig {
    pub fn new(
        url: &str,
        transport: RemoteTransport,
        mut headers: Headers,
        file: Option<PathBuf>,
        settings: &Settings,
    ) -> Result<Self, String> {
        let proxies = Proxies::new(settings);
        let (Url { origin, target, authorization }, route) = proxies.locate(url)?;
        if let Some(value) = authorization
            && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            headers.insert(0, ("Authorization".into(), value));
        }
        let secure_route = match origin {
            UrlOrigin { is_tls: false, port: 80, .. } if route.socket.is_none() => {
                proxies.route(UrlOrigin { is_tls: true, port: 443, host: origin.host.clone() }).ok()
            }
            _ => None,
        };
        let remote = Self {
            origin,
            target,
            transport,
            route,
            secure_route,
            oauth: None,
            header_command: None,
            headers,
            header_file: file,
        };
        remote.read_credentials().map(|_| remote)
    }

    /// Whether it has a URL to log in for, and nothing else fills the `Authorization` header.
    pub fn may_log_in(&self) -> Result<bool, String> {
        Ok(HAS_OAUTH && self.route.socket.is_none() && !self.read_credentials()?.has_authorization)
    }

    /// Whether it is used only with a login of the caller's own.
    pub fn is_per_caller(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.options.is_per_caller || oauth.options.exchanges_tokens())
    }

    pub(super) fn launch_for_headers(
        &self,
        name: &str,
        mut words: Words,
        directory: Option<&Path>,
        inherited: &Environment,
    ) -> Result<Launch, String> {
        let values = [name.to_owned(), self.origin.url_of(&self.target)];
        words.variables.extend(COMMAND_VARIABLES.map(String::from).into_iter().zip(values.map(Some)));
        Launch::new(words, inherited, directory)
    }

    pub(super) fn header_values(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().map(|(_, value)| value.as_str())
    }

    pub fn has_header_file(&self) -> bool {
        self.header_file.is_some()
    }

    pub fn read_credentials(&self) -> Result<Credentials, String> {
        self.read_credentials_with(&[])
    }

    /// With the header file as it is now, and `more` in place of any of their names.
    pub fn read_credentials_with(&self, more: &[&Headers]) -> Result<Credentials, String> {
        let mut headers = self.headers.clone();
        if let Some(path) = &self.header_file {
            for (number, line) in read_lines(path)? {
                let outcome = headers::set_line(&mut headers, &line);
                outcome.map_err(|error| format!("{}, line {number}: {error}", path.display()))?;
            }
        }
        more.iter().copied().flatten().try_for_each(|(name, value)| set_header(&mut headers, name, value))?;
        Ok(Credentials::new(headers))
    }
}
