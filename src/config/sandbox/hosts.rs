//! The hosts that a sandboxed child may reach.

use crate::config::remote::proxies::Proxies;
use crate::config::remote::url::is_localhost;
use crate::config::units;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The addresses from this one on are set aside for benchmarks, so no real host has one.
pub const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// What a child's variables name. Nothing listens there, since the gateway makes each connection of the child.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(FIRST_STAND_IN), 3128);
/// Older versions of axios would send the proxy https:// without a tunnel, and with this they connect by name. npm
/// objects to it, so no launcher gets it.
pub const AXIOS_VARIABLE: (&str, &str) = ("npm_config_no_proxy", "*");
/// As DNS has it.
const NAME_BYTES: usize = 253;

pub fn proxy_url() -> String {
    format!("http://{PROXY_ADDRESS}")
}

/// One spelling for each host. `None` for what is neither a name nor an address.
pub fn plain_host(text: &str) -> Option<String> {
    if let Ok(address) = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    // A last label that starts with a digit is some spelling of an address.
    let ends_in_a_word = name.rsplit('.').next()?.starts_with(|it: char| it.is_ascii_alphabetic());
    (name.len() <= NAME_BYTES && name.split('.').all(is_label) && ends_in_a_word).then_some(name)
}

#[derive(Clone, Debug, PartialEq)]
enum HostSet {
    One(String),
    /// Every name with this end, which is empty or begins with a dot.
    Ending(String),
}

/// `HOST`, `*.DOMAIN` or `*`, and perhaps `:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern {
    hosts: HostSet,
    port: Option<u16>,
}

fn is_address(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok()
}

impl HostPattern {
    pub fn exactly(host: &str, port: u16) -> Option<Self> {
        Some(Self { hosts: HostSet::One(plain_host(host)?), port: Some(port) })
    }

    pub fn parse(word: &str) -> Result<Self, String> {
        let word = word.trim();
        let complaint = |advice: &str| format!("{:?} {advice}", word.rsplit('@').next().unwrap_or_default());
        let no_host = || complaint("is no host; write it as api.example.com, *.example.com or 192.0.2.1:5432");
        let (host, port) = match word.rsplit_once(':').filter(|_| plain_host(word).is_none()) {
            Some((host, port)) => (host, Some(units::port(port).filter(|&port| port > 0).ok_or_else(no_host)?)),
            None => (word, None),
        };
        let hosts = match (host.strip_prefix("*.").and_then(plain_host), plain_host(host)) {
            _ if host == "*" => HostSet::Ending(String::new()),
            (Some(domain), _) if !is_address(&domain) => HostSet::Ending(format!(".{domain}")),
            (_, Some(host)) if is_localhost(&host) => {
                return Err(complaint("is a name, and none opens this machine; write 127.0.0.1:PORT"));
            }
            (_, Some(host)) if host.contains(['.', ':']) => HostSet::One(host),
            _ => return Err(no_host()),
        };
        Ok(Self { hosts, port })
    }

    fn covers(&self, host: &str) -> bool {
        match &self.hosts {
            HostSet::One(one) => host == one,
            HostSet::Ending(end) => host.ends_with(end) && !is_address(host),
        }
    }

    fn covers_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.hosts {
            HostSet::One(host) if host.contains(':') => write!(formatter, "[{host}]")?,
            HostSet::One(host) => write!(formatter, "{host}")?,
            HostSet::Ending(end) => write!(formatter, "*{end}")?,
        }
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostList {
    pub allowed: Vec<HostPattern>,
    /// They win.
    pub denied: Vec<HostPattern>,
}

/// Why a host is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostLeave {
    /// Its addresses have yet to be seen to be public, or on the list.
    Name,
    Address,
    /// Only while the launcher runs. A registry is often a mirror in a private network.
    Registry,
}

#[derive(PartialEq)]
pub struct HostRules {
    /// For the log.
    pub server: String,
    pub list: HostList,
    /// Where the server's launcher fetches it.
    pub registries: Vec<HostPattern>,
    /// The gateway's own.
    pub proxies: Proxies,
}

impl HostRules {
    /// `host` is plain. Without a port, the question is whether any is open.
    pub fn judge(&self, host: &str, port: Option<u16>, is_fetching: bool) -> Option<HostLeave> {
        let opens = |it: &HostPattern| it.covers(host) && port.is_none_or(|port| it.covers_port(port));
        let closes = |it: &HostPattern| it.covers(host) && port.map_or(it.port.is_none(), |port| it.covers_port(port));
        if self.list.denied.iter().any(closes) {
            return None;
        }
        if is_fetching && self.registries.iter().any(opens) {
            return Some(HostLeave::Registry);
        }
        let leave = if is_address(host) { HostLeave::Address } else { HostLeave::Name };
        let is_own_address =
            |address| !is_address(host) && is_localhost(host) && self.judge(address, port, false).is_some();
        (self.list.allowed.iter().any(opens) || ["127.0.0.1", "::1"].into_iter().any(is_own_address)).then_some(leave)
    }

    pub fn describe(&self) -> String {
        let part = |label: &str, patterns: &[HostPattern]| {
            let words: Vec<String> = patterns.iter().map(HostPattern::to_string).collect();
            if words.is_empty() { String::new() } else { format!("; {label} {}", words.join(" ")) }
        };
        let parts =
            [("to", &self.list.allowed), ("never to", &self.list.denied), ("for its launcher", &self.registries)];
        format!("only TCP, by the gateway's proxy{}", parts.map(|(label, patterns)| part(label, patterns)).concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings::Settings;

    fn rules(allowed: &str, denied: &str) -> HostRules {
        let parse = |words: &str| words.split_whitespace().map(|word| HostPattern::parse(word).unwrap()).collect();
        HostRules {
            server: String::new(),
            list: HostList { allowed: parse(allowed), denied: parse(denied) },
            registries: parse("registry.test:443"),
            proxies: Proxies::new(&Settings::default()),
        }
    }

    #[test]
    fn a_pattern_opens_what_it_names_and_nothing_that_only_looks_like_it() {
        let rules = rules("API.a.test. *.b.test db.test:5432 10.0.0.1:80 [fd00::1]:80", "no.b.test *.b.test:25");
        let is_open = |host: &str, port| rules.judge(&plain_host(host).unwrap(), Some(port), false).is_some();
        let open =
            [("Api.A.test", 1), ("x.y.b.test.", 443), ("db.test", 5432), ("::ffff:10.0.0.1", 80), ("fd00::1", 80)];
        open.into_iter().for_each(|(host, port)| assert!(is_open(host, port), "{host}"));
        for host in ["a.test", "x.api.a.test", "api.a.test.x.test", "b.test", "xb.test", "no.b.test", "db.test"] {
            assert!(!is_open(host, 443), "{host}");
        }
        assert!(!is_open("x.b.test", 25) && !is_open("10.0.0.1", 81));
        assert!(rules.judge("x.b.test", None, false).is_some() && rules.judge("db.test", None, false).is_some());
    }

    #[test]
    fn a_star_is_every_name_and_no_address() {
        let judge = |host| rules("*", "").judge(host, Some(443), false);
        assert_eq!(["a.test", "1.2.3.4"].map(judge), [Some(HostLeave::Name), None]);
    }

    #[test]
    fn a_registry_is_open_only_to_the_launcher() {
        let judge = |is_fetching| rules("", "").judge("registry.test", Some(443), is_fetching);
        assert_eq!([true, false].map(judge), [Some(HostLeave::Registry), None]);
    }

    #[test]
    fn what_is_no_host_is_an_error() {
        let words =
            "https://a.test a.test/x a.*.test *a.test a..test a.test:0 127.1 0x7f.0x1 *.1.2.3.4 any localhost:80";
        words.split(' ').for_each(|word| assert!(HostPattern::parse(word).is_err(), "{word}"));
        assert!(!HostPattern::parse("me:password@a.test").unwrap_err().contains("password"));
    }
}
