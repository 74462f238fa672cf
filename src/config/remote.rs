//! Where a remote server is, which headers it gets, and which proxy leads there.

use super::cli::Settings;
use super::oauth::OAuthConfig;
use super::read_lines;
use crate::codec::http_head::is_token;
use base64::prelude::{BASE64_STANDARD, Engine};
use fluent_uri::{Uri, UriRef};
use std::fmt::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

/// The gateway writes these itself, and a second one would make a message ambiguous.
const OWN_HEADERS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
];

pub type Headers = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Streamable,
    Sse,
    /// Streamable HTTP, unless the server turns out not to speak it.
    Detect,
}

#[derive(Clone, PartialEq)]
pub struct Origin {
    pub is_tls: bool,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Origin {
    fn of(uri: &Uri<String>) -> Option<Self> {
        let is_tls = ["http", "https"].iter().position(|name| uri.scheme().as_str().eq_ignore_ascii_case(name))? == 1;
        let authority = uri.authority().filter(|authority| !authority.host().is_empty())?;
        let port = authority.port_to_u16().ok()?.unwrap_or(if is_tls { 443 } else { 80 });
        Some(Self { is_tls, host: authority.host().trim_matches(['[', ']']).to_lowercase(), port })
    }

    pub fn host_and_port(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// The value of `Host`.
    pub fn authority(&self) -> String {
        let full = self.host_and_port();
        full.strip_suffix(if self.is_tls { ":443" } else { ":80" }).unwrap_or(&full).to_owned()
    }

    /// The origin and target that `reference` names, seen from the target `base` on this origin.
    pub fn resolve(&self, base: &str, reference: &str) -> Option<(Self, String)> {
        let scheme = if self.is_tls { "https" } else { "http" };
        let (base, base_query) = split_query(base);
        let (reference, query) = split_query(reference.trim());
        let query = if reference.is_empty() && query.is_empty() { base_query } else { query };
        let base = Uri::parse(format!("{scheme}://{}{base}", self.authority())).ok()?;
        let uri = UriRef::parse(reference).ok()?.resolve_against(&base).ok()?;
        Some((Self::of(&uri)?, target_of(&uri, &query)))
    }

    /// Whether it is this machine, which a proxy would take for its own.
    pub fn is_local(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => is_localhost(&self.host),
        }
    }
}

#[derive(PartialEq)]
pub struct Proxy {
    pub origin: Origin,
    /// A whole `Proxy-Authorization` line, or nothing.
    pub authorization: String,
}

/// Where a connection goes. Requests with equal routes may share connections.
#[derive(PartialEq)]
pub struct Route {
    pub origin: Origin,
    pub proxy: Option<Proxy>,
}

impl Route {
    /// Where the TCP connection goes.
    pub fn first_hop(&self) -> &Origin {
        self.proxy.as_ref().map_or(&self.origin, |proxy| &proxy.origin)
    }
}

/// What the operator has every request carry.
pub struct Credentials {
    /// Whole header lines.
    pub lines: String,
    /// The value of `Cookie`, which has to share its line with the server's own cookies.
    pub cookies: String,
    pub has_authorization: bool,
    /// The words of the values that could be a secret.
    secrets: Vec<String>,
}

impl Credentials {
    fn new(mut headers: Headers) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in &headers {
            if !["host", "user-agent"].contains(&name.to_lowercase().as_str()) {
                let is_secret = |word: &&str| word.len() >= 4 && !["Bearer", "Basic"].contains(word);
                secrets.extend(value.split([' ', '\t', ';', '=']).filter(is_secret).map(str::to_owned));
            }
        }
        let position = headers.iter().position(|(name, _)| name.eq_ignore_ascii_case("cookie"));
        let cookies = position.map(|position| headers.remove(position).1).unwrap_or_default();
        let has_authorization = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        Self { lines: header_lines(&headers), cookies, has_authorization, secrets }
    }

    pub fn are_quoted_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }
}

#[derive(PartialEq)]
pub struct RemoteConfig {
    pub origin: Origin,
    /// The path and query.
    pub target: String,
    pub transport: Transport,
    pub route: Rc<Route>,
    /// For a plain URL on port 80, the same host over TLS: the one other origin that it may redirect to.
    pub secure_route: Option<Rc<Route>>,
    /// `None` if the gateway never logs in to it.
    pub oauth: Option<Rc<OAuthConfig>>,
    headers: Headers,
    header_file: Option<PathBuf>,
}

pub fn is_localhost(host: &str) -> bool {
    host == "localhost" || host.ends_with(".localhost")
}

/// Percent-encodes `unwanted`, spaces, controls, whatever is not ASCII, and a `%` that begins no escape.
fn escape(text: &str, unwanted: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in text.bytes().enumerate() {
        let digits = text.as_bytes().get(index + 1..index + 3);
        let is_stray = byte == b'%' && !digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        if is_stray || !byte.is_ascii_graphic() || unwanted.contains(char::from(byte)) {
            write!(escaped, "%{byte:02X}").ok();
        } else {
            escaped.push(byte.into());
        }
    }
    escaped
}

/// Browsers take more in a URL than RFC 3986 does. This returns what comes before the query in a form that a strict
/// parser takes, and the query, with its `?`, as a browser would send it.
fn split_query(url: &str) -> (String, String) {
    const NOT_IN_A_PATH: &str = "\"<>\\^`{|}[]";
    let url = url.split('#').next().unwrap_or_default();
    let (rest, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let query = escape(query, "\"<>");
    let (scheme, rest) = match rest.split_once("//") {
        Some((scheme, rest)) if !scheme.contains('/') && (scheme.is_empty() || scheme.ends_with(':')) => (scheme, rest),
        Some(_) | None => return (escape(rest, NOT_IN_A_PATH), query),
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let authority = match authority.rsplit_once('@') {
        Some((user, host)) => format!("{}@{host}", escape(user, NOT_IN_A_PATH).replace('@', "%40")),
        None => authority.to_owned(),
    };
    (format!("{scheme}//{authority}{}", escape(path, NOT_IN_A_PATH)), query)
}

fn target_of(uri: &Uri<String>, query: &str) -> String {
    let path = if uri.path().is_empty() { "/" } else { uri.path().as_str() };
    format!("{path}{query}")
}

pub struct Url {
    pub origin: Origin,
    pub target: String,
    /// From its `user:password@`.
    pub authorization: Option<String>,
}

/// The error does not repeat the URL, which may hold a secret.
pub fn parse_url(url: &str) -> Result<Url, String> {
    let (start, query) = split_query(url.trim());
    let uri = Uri::parse(start).map_err(|(error, _)| format!("the URL is not valid: {error}"))?;
    let origin =
        Origin::of(&uri).ok_or("the URL must start with http:// or https://, and name a host and a valid port")?;
    let user = uri.authority().and_then(|authority| authority.userinfo());
    let authorization = user.map(|user| format!("Basic {}", BASE64_STANDARD.encode(user.decode().to_bytes())));
    Ok(Url { origin, target: target_of(&uri, &query), authorization })
}

impl RemoteConfig {
    pub fn new(
        url: &str,
        transport: Transport,
        mut headers: Headers,
        file: Option<PathBuf>,
        settings: &Settings,
    ) -> Result<Self, String> {
        let Url { origin, target, authorization } = parse_url(url)?;
        if let Some(value) = authorization
            && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            headers.insert(0, ("Authorization".into(), value));
        }
        let proxies = Proxies::new(settings);
        let secure_route = match origin {
            Origin { is_tls: false, port: 80, .. } => {
                proxies.route(Origin { is_tls: true, port: 443, host: origin.host.clone() }).ok()
            }
            _ => None,
        };
        let route = proxies.route(origin.clone())?;
        let remote = Self { origin, target, transport, route, secure_route, oauth: None, headers, header_file: file };
        remote.read_credentials().map(|_| remote)
    }

    /// Whether nothing else fills the `Authorization` header.
    pub fn may_log_in(&self) -> Result<bool, String> {
        Ok(cfg!(feature = "oauth") && !self.read_credentials()?.has_authorization)
    }

    pub(super) fn header_values(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().map(|(_, value)| value.as_str())
    }

    pub fn has_header_file(&self) -> bool {
        self.header_file.is_some()
    }

    /// With the header file as it is now.
    pub fn read_credentials(&self) -> Result<Credentials, String> {
        let mut headers = self.headers.clone();
        if let Some(path) = &self.header_file {
            for (number, line) in read_lines(path)? {
                let header = line.split_once(':').filter(|(_, value)| !value.trim().is_empty());
                let outcome = header
                    .map_or(Err("expected NAME: VALUE".into()), |(name, value)| set_header(&mut headers, name, value));
                outcome.map_err(|error| format!("{}, line {number}: {error}", path.display()))?;
            }
        }
        Ok(Credentials::new(headers))
    }
}

/// Replaces any header of that name. The error names no value.
pub fn set_header(headers: &mut Headers, name: &str, value: &str) -> Result<(), String> {
    let (name, value) = (name.trim(), value.trim());
    if !is_token(name) {
        return Err("a header's name holds a character that HTTP does not allow".into());
    }
    if value.contains(|c: char| c.is_control() && c != '\t') {
        return Err(format!("the value of {name} holds a line break or a control character"));
    }
    headers.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
    headers.push((name.to_owned(), value.to_owned()));
    Ok(())
}

pub fn header_lines(headers: &Headers) -> String {
    let sent = headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(&name.to_lowercase().as_str()));
    sent.flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect()
}

pub(super) fn parse_header_flags(words: &[String], warnings: &mut Vec<String>) -> Result<Headers, String> {
    let mut headers = Headers::new();
    for (index, word) in words.iter().enumerate() {
        let is_continued = words.get(index + 1).is_some_and(|next| !next.contains(':'));
        match word.split_once(':').map(|(name, value)| (name, value.trim())) {
            Some((name, "" | "Bearer" | "Basic")) if is_continued => {
                return Err(format!(
                    "--header {name}: was split at a space. Quote it as one argument, or use --oauth2Bearer, \
                     --headerFile or TIDEGATE_HEADER"
                ));
            }
            Some((_, "")) | None => warnings.push("Ignoring a --header that is not NAME: VALUE".into()),
            Some((name, value)) => {
                set_header(&mut headers, name, value).map_err(|error| format!("--header: {error}"))?
            }
        }
    }
    Ok(headers)
}

/// The proxy variables.
#[derive(PartialEq)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    all: Option<String>,
    exemptions: String,
}

fn is_http_proxy(url: &str) -> bool {
    url.split_once("://").is_none_or(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))
}

impl Proxies {
    pub fn new(settings: &Settings) -> Self {
        let variable = |name: &str| {
            let value = |name: &str| settings.variable(name).filter(|value| !value.is_empty());
            value(&name.to_lowercase()).or(value(name)).map(|value| value.trim().to_owned())
        };
        Self {
            http: variable("HTTP_PROXY"),
            https: variable("HTTPS_PROXY"),
            all: variable("ALL_PROXY"),
            exemptions: variable("NO_PROXY").unwrap_or_default(),
        }
    }

    /// The name and value of the variable that applies.
    fn variable_for(&self, origin: &Origin) -> Option<(&'static str, &str)> {
        let mut exemptions = self.exemptions.split([',', ' ']).filter(|entry| !entry.is_empty());
        if origin.is_local() || exemptions.any(|entry| is_exempt(origin, &entry.to_lowercase())) {
            return None;
        }
        let own = if origin.is_tls { ("HTTPS_PROXY", &self.https) } else { ("HTTP_PROXY", &self.http) };
        [own, ("ALL_PROXY", &self.all)].into_iter().find_map(|(name, url)| Some((name, url.as_deref()?)))
    }

    /// `ALL_PROXY` often names a SOCKS proxy for the sake of other programs, so that is no error.
    pub fn is_bypassed_for(&self, origin: &Origin) -> bool {
        matches!(self.variable_for(origin), Some(("ALL_PROXY", url)) if !is_http_proxy(url))
    }

    fn proxy_for(&self, origin: &Origin) -> Result<Option<Proxy>, String> {
        let Some((name, url)) = self.variable_for(origin).filter(|_| !self.is_bypassed_for(origin)) else {
            return Ok(None);
        };
        if !is_http_proxy(url) {
            return Err(format!("{name}: only http:// proxies are supported. To go direct, name the host in NO_PROXY"));
        }
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let url = parse_url(&format!("http://{rest}")).map_err(|error| format!("{name}: {error}"))?;
        let authorization = url.authorization.map(|value| format!("Proxy-Authorization: {value}\r\n"));
        Ok(Some(Proxy { origin: url.origin, authorization: authorization.unwrap_or_default() }))
    }

    pub fn route(&self, origin: Origin) -> Result<Rc<Route>, String> {
        Ok(Rc::new(Route { proxy: self.proxy_for(&origin)?, origin }))
    }
}

fn is_exempt(origin: &Origin, entry: &str) -> bool {
    let bits = |text: &str| match text.parse().ok()? {
        IpAddr::V4(address) => Some((u128::from(address.to_bits()), 32_u32)),
        IpAddr::V6(address) => Some((address.to_bits(), 128)),
    };
    if let Some((network, prefix)) = entry.split_once('/') {
        let (Some((network, width)), Some(host), Ok(prefix)) = (bits(network), bits(&origin.host), prefix.parse())
        else {
            return false;
        };
        return width == host.1 && (network ^ host.0).checked_shr(width.saturating_sub(prefix)).unwrap_or(0) == 0;
    }
    let name = entry.strip_suffix(&format!(":{}", origin.port)).unwrap_or(entry).trim_matches(['*', '.', '[', ']']);
    entry == "*" || origin.host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_host(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let environment = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let settings = Settings::parse(Vec::new(), environment).unwrap();
        Ok(Proxies::new(&settings).proxy_for(&parse_url(url)?.origin)?.map(|proxy| proxy.origin.host))
    }

    #[test]
    fn a_url_is_sent_as_a_browser_would_send_it() {
        for (url, target) in [
            ("http://a.test?tools[]=a&b={c|d}#part", "/?tools[]=a&b={c|d}"),
            ("http://[::1]:1/a b/é/[x]?q=1 2%&r=%5B\r\nX", "/a%20b/%C3%A9/%5Bx%5D?q=1%202%25&r=%5B%0D%0AX"),
        ] {
            assert_eq!(parse_url(url).unwrap().target, target);
        }
        let url = parse_url("http://me@b.test:p^w@a.test/").unwrap();
        assert_eq!(url.origin.host, "a.test");
        assert_eq!(url.authorization, Some(format!("Basic {}", BASE64_STANDARD.encode("me@b.test:p^w"))));
    }

    #[test]
    fn a_reference_is_resolved_as_leniently() {
        let origin = parse_url("http://a.test").unwrap().origin;
        for (reference, target) in [("post?id[]=1", "/x/post?id[]=1"), ("?b", "/x/sse?b"), ("", "/x/sse?a[]")] {
            assert!(origin.resolve("/x/sse?a[]", reference) == Some((origin.clone(), target.into())), "{reference}");
        }
    }

    #[test]
    fn the_schemes_own_proxy_comes_before_all_proxy_and_neither_gets_loopback() {
        let variables = [("HTTPS_PROXY", "secure.test:1"), ("all_proxy", "http://all.test")];
        assert_eq!(proxy_host("https://a.test", &variables), Ok(Some("secure.test".into())));
        assert_eq!(proxy_host("http://a.test", &variables), Ok(Some("all.test".into())));
        assert_eq!(proxy_host("http://a.test", &variables[..1]), Ok(None));
        for host in ["localhost", "a.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert_eq!(proxy_host(&format!("https://{host}:1"), &variables), Ok(None), "{host}");
        }
    }

    #[test]
    fn a_socks_proxy_is_a_warning_in_all_proxy_and_an_error_in_the_schemes_own() {
        let config = |name: &str| {
            let arguments = vec!["--sse".into(), "http://a.test".into()];
            let environment = [(name.into(), "socks5://p.test".into())].into();
            crate::config::model::Config::new(Settings::parse(arguments, environment)?).map(|it| it.warnings)
        };
        assert!(config("ALL_PROXY").unwrap()[0].contains("Ignoring ALL_PROXY"));
        assert_eq!(proxy_host("http://a.test", &[("ALL_PROXY", "socks5://p.test")]), Ok(None));
        assert!(config("HTTP_PROXY").unwrap_err().contains("HTTP_PROXY"));
    }

    #[test]
    fn no_proxy_exempts_the_hosts_that_it_names_and_no_others() {
        for (exemptions, host, is_exempt) in [
            ("*", "a.test", true),
            ("example.test, 192.0.2.1", "192.0.2.1", true),
            ("192.0.2.0/24", "192.0.2.1", true),
            (".A.test", "www.a.test", true),
            ("a.test:80", "a.test", true),
            ("a.test", "nota.test", false),
            ("92.0.2.1", "192.0.2.1", false),
            ("192.0.2.1:1", "192.0.2.1", false),
            ("10.0.0.0/8,.example.test", "192.0.2.1", false),
        ] {
            let proxy = proxy_host(&format!("http://{host}"), &[("HTTP_PROXY", "p.test"), ("NO_PROXY", exemptions)]);
            assert_eq!(proxy.unwrap().is_none(), is_exempt, "{exemptions}");
        }
    }
}
