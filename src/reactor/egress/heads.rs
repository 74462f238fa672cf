//! What a child asks of the proxy in HTTP: a tunnel, or one plain request.

use crate::config::remote::{Proxy, UrlOrigin, parse_url};
use crate::config::sandbox::hosts::plain_host;
use crate::limits;

/// They are for the proxy, or are written anew.
const OWN_HEADERS: [&str; 5] = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];

/// A request that is passed on. Its connection carries no other, since the next might be meant for another host.
pub struct PlainRequest {
    method: String,
    target: String,
    headers: Vec<u8>,
    /// `None` if it has chunks, or leaves HTTP.
    pub body_bytes: Option<u64>,
    pub is_upgrade: bool,
}

pub struct ProxyRequest {
    pub head_bytes: usize,
    /// Its host is plain.
    pub origin: UrlOrigin,
    /// `None` asks for a tunnel.
    pub plain: Option<PlainRequest>,
}

/// `None` until the head is whole. The error holds nothing of the request, which may have secrets.
pub fn parse(input: &[u8]) -> Result<Option<ProxyRequest>, &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; limits::HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = request.parse(input).map_err(|_| "it is not HTTP")? else {
        return if input.len() < limits::HEAD_BYTES { Ok(None) } else { Err("its head is too long") };
    };
    let method = request.method.unwrap_or_default();
    let target = request.path.unwrap_or_default();
    if method.eq_ignore_ascii_case("TRACE") {
        return Err("TRACE is not passed on, since another proxy would send its password back");
    }
    let is_tunnel = method == "CONNECT";
    let url = if is_tunnel { parse_url(&format!("https://{target}")) } else { parse_url(target) };
    let url = url.map_err(|_| "it names no host")?;
    if url.origin.is_tls && !is_tunnel {
        return Err("it asks for https:// without a tunnel; set NO_PROXY=* for this server");
    }
    let origin = UrlOrigin { host: plain_host(&url.origin.host).ok_or("it names no host")?, ..url.origin };
    let plain = (!is_tunnel).then(|| PlainRequest::new(method, url.target, request.headers)).transpose()?;
    Ok(Some(ProxyRequest { head_bytes, origin, plain }))
}

impl PlainRequest {
    fn new(method: &str, target: String, given: &[httparse::Header]) -> Result<Self, &'static str> {
        let values = |name: &'static str| given.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
        let length = match values("content-length").collect::<Vec<_>>()[..] {
            [] => Some(0),
            [only] => str::from_utf8(only.value).ok().and_then(|text| text.trim().parse().ok()),
            _ => None,
        };
        let length = length.ok_or("its Content-Length is not valid")?;
        let is_upgrade = values("upgrade").next().is_some();
        let mut headers = Vec::new();
        for header in given.iter().filter(|it| !OWN_HEADERS.iter().any(|own| it.name.eq_ignore_ascii_case(own))) {
            headers.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        headers.extend(if is_upgrade { "Connection: upgrade\r\n\r\n" } else { "Connection: close\r\n\r\n" }.bytes());
        let has_length = !is_upgrade && values("transfer-encoding").next().is_none();
        Ok(Self { method: method.into(), target, headers, body_bytes: has_length.then_some(length), is_upgrade })
    }

    /// As it goes to its host, or to another proxy.
    pub fn head(&self, origin: &UrlOrigin, proxy: Option<&Proxy>) -> Vec<u8> {
        let target = if proxy.is_some() { &origin.url_of(&self.target) } else { &self.target };
        let authorization = proxy.map_or("", |proxy| &proxy.authorization);
        let start = format!("{} {target} HTTP/1.1\r\nHost: {}\r\n{authorization}", self.method, origin.authority());
        [start.as_bytes(), &self.headers].concat()
    }
}

/// `reason` is the gateway's own text.
pub fn refusal(status: &str, reason: &str) -> Vec<u8> {
    let body = format!("The sandbox has not made this connection: {reason}\n");
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", body.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").into_bytes()
}

/// The length of another proxy's answer to a `CONNECT`, once that is whole.
pub fn tunnel_answer(input: &[u8]) -> Result<Option<usize>, String> {
    let mut headers = [httparse::EMPTY_HEADER; limits::HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(input), response.code) {
        (Ok(httparse::Status::Complete(length)), Some(200..300)) => Ok(Some(length)),
        (Ok(httparse::Status::Complete(_)), Some(status)) => Err(format!("the proxy refused with HTTP {status}")),
        (Ok(_), _) => Ok(None),
        (Err(_), _) => Err("the proxy's answer is not HTTP".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_request_goes_on_under_the_name_that_was_judged_and_alone() {
        let text =
            "POST http://A.test./x?y HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: p\r\nContent-Length: 2\r\n\r\nhi";
        let ProxyRequest { head_bytes, origin, plain } = parse(text.as_bytes()).unwrap().unwrap();
        let plain = plain.unwrap();
        let expected = "POST /x?y HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\nConnection: close\r\n\r\n";
        assert_eq!(String::from_utf8(plain.head(&origin, None)).unwrap(), expected);
        assert_eq!((&text[head_bytes..], plain.body_bytes), ("hi", Some(2)));
    }

    #[test]
    fn a_head_is_awaited_until_it_is_whole_and_a_bad_one_is_refused() {
        let text = b"CONNECT a.test:5432 HTTP/1.1\r\n\r\n";
        assert!((0..text.len()).all(|length| matches!(parse(&text[..length]), Ok(None))));
        assert!(parse(text).unwrap().is_some_and(|it| it.plain.is_none() && it.origin.port == 5432));
        let long = format!("GET http://a.test HTTP/1.1\r\nA: {}", "a".repeat(limits::HEAD_BYTES));
        let trace = "TRACE http://a.test HTTP/1.1\r\n\r\n";
        let twice = "GET http://a.test HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n";
        for text in ["\x16\x03\x01", "GET / HTTP/1.1\r\n\r\n", "CONNECT 127.1:80 HTTP/1.1\r\n\r\n", &long, twice, trace]
        {
            assert!(parse(text.as_bytes()).is_err(), "{text:.40}");
        }
    }
}
