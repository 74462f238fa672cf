//! Where a remote server is, which headers it gets, and which proxy leads there.

use super::cli::Settings;
use super::read_lines;
use crate::codec::http_head::is_token;
use base64::prelude::{BASE64_STANDARD, Engine};
use fluent_uri::{Uri, UriRef};
use std::net::IpAddr;
use std::path::PathBuf;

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
}

#[derive(PartialEq)]
pub struct Proxy {
    pub origin: Origin,
    /// A whole `Proxy-Authorization` line, or nothing.
    pub authorization: String,
}

#[derive(PartialEq)]
pub struct RemoteConfig {
    pub origin: Origin,
    /// The path and query.
    pub target: String,
    pub transport: Transport,
    pub proxy: Option<Proxy>,
    headers: Headers,
    header_file: Option<PathBuf>,
}

fn target_of(uri: &Uri<String>) -> String {
    let path = if uri.path().is_empty() { "/" } else { uri.path().as_str() };
    uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}"))
}

fn basic_credentials(uri: &Uri<String>) -> Option<String> {
    Some(format!("Basic {}", BASE64_STANDARD.encode(uri.authority()?.userinfo()?.decode().to_bytes())))
}

/// The error does not repeat the URL, which may hold a secret.
fn parse_url(url: &str) -> Result<(Uri<String>, Origin), String> {
    let uri = Uri::parse(url.trim().to_owned()).map_err(|(error, _)| format!("the URL is not valid: {error}"))?;
    let origin =
        Origin::of(&uri).ok_or("the URL must start with http:// or https://, and name a host and a valid port")?;
    Ok((uri, origin))
}

impl RemoteConfig {
    pub fn new(
        url: &str,
        transport: Transport,
        mut headers: Headers,
        file: Option<PathBuf>,
        settings: &Settings,
    ) -> Result<Self, String> {
        let (uri, origin) = parse_url(url)?;
        let implied = [
            ("User-Agent", Some(concat!("tidegate/", env!("CARGO_PKG_VERSION")).into())),
            ("Host", Some(origin.authority())),
        ];
        for (name, value) in implied.into_iter().chain([("Authorization", basic_credentials(&uri))]) {
            if let Some(value) = value.filter(|_| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name))) {
                headers.insert(0, (name.into(), value));
            }
        }
        let proxy = proxy_for(&origin, settings)?;
        let remote = Self { target: target_of(&uri), origin, transport, proxy, headers, header_file: file };
        remote.read_headers().map(|_| remote)
    }

    pub fn has_header_file(&self) -> bool {
        self.header_file.is_some()
    }

    /// The header lines for every request, with the header file as it is now.
    pub fn read_headers(&self) -> Result<String, String> {
        let mut headers = self.headers.clone();
        if let Some(path) = &self.header_file {
            for (number, line) in read_lines(path)? {
                let header = line.split_once(':').filter(|(_, value)| !value.trim().is_empty());
                let outcome = header
                    .map_or(Err("expected NAME: VALUE".into()), |(name, value)| set_header(&mut headers, name, value));
                outcome.map_err(|error| format!("{}, line {number}: {error}", path.display()))?;
            }
        }
        Ok(header_lines(&headers))
    }

    /// The target that `reference` names from `base`, unless it is on another origin.
    pub fn resolve(&self, base: &str, reference: &str) -> Option<String> {
        let scheme = if self.origin.is_tls { "https" } else { "http" };
        let base = Uri::parse(format!("{scheme}://{}{base}", self.origin.authority())).ok()?;
        let uri = UriRef::parse(reference.trim()).ok()?.resolve_against(&base).ok()?;
        (Origin::of(&uri)? == self.origin).then(|| target_of(&uri))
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

fn proxy_for(origin: &Origin, settings: &Settings) -> Result<Option<Proxy>, String> {
    let variable = |name: &str| {
        [name.to_lowercase(), name.into()].iter().find_map(|it| settings.variable(it).filter(|it| !it.is_empty()))
    };
    let name = if origin.is_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let mut exemptions = variable("NO_PROXY").unwrap_or_default().split([',', ' ']).filter(|entry| !entry.is_empty());
    let Some(url) = variable(name).filter(|_| !exemptions.any(|entry| is_exempt(origin, &entry.to_lowercase()))) else {
        return Ok(None);
    };
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let (uri, origin) = parse_url(&url).map_err(|error| format!("{name}: {error}"))?;
    if origin.is_tls {
        return Err(format!("{name}: only http:// proxies are supported"));
    }
    let authorization =
        basic_credentials(&uri).map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    Ok(Some(Proxy { origin, authorization }))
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
