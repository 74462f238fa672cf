//! The address to which a provider sends the browser back, and the page that the browser gets there.

use super::discovery::Provider;
use super::web::printable;
use subtle::ConstantTimeEq;

pub(super) fn uri(port: u16) -> String {
    format!("http://127.0.0.1:{port}/callback")
}

/// The code, or why there is none. `None` is a stray: an address that does not belong to this login.
pub(super) fn read(address: &str, state: &str, provider: &Provider) -> Option<Result<String, String>> {
    let query = address.split('#').next()?.split_once('?')?.1;
    let field = |name: &str| form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == name).map(|it| it.1);
    if !bool::from(field("state")?.as_bytes().ct_eq(state.as_bytes())) {
        return None;
    }
    // RFC 9207. Not even an error is believed if it comes from another provider.
    let is_from_provider = match field("iss") {
        Some(issuer) => issuer == provider.issuer,
        None => !provider.names_itself_in_redirects,
    };
    if !is_from_provider {
        return Some(Err("the browser's answer does not name the provider that was asked (iss)".into()));
    }
    match field("error") {
        Some(error) => {
            let reason = format!("{error} {}", field("error_description").unwrap_or_default());
            Some(Err(format!("the provider refused the login: {}", printable(reason.trim_end()))))
        }
        None => Some(Ok(field("code").filter(|code| !code.is_empty())?.into_owned())),
    }
}

/// What has become of an address that came from the browser or the user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reception {
    Accepted,
    Failed,
    Stray,
}

impl Reception {
    /// A whole HTTP response, which repeats nothing of the request.
    pub fn page(self) -> String {
        let (status, text) = match self {
            Self::Accepted => ("200 OK", "tidegate is finishing the login. You can close this tab.\n"),
            Self::Failed => ("400 Bad Request", "The login has failed. The log of tidegate says why.\n"),
            Self::Stray => ("404 Not Found", "This is not the login that tidegate is waiting for.\n"),
        };
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\nCache-Control: no-store\r\n\
             Connection: close\r\nContent-Length: {}\r\n\r\n{text}",
            text.len()
        )
    }
}

/// The target of a request, once its whole head has come. It is empty for anything but a GET.
pub fn target(head: &[u8]) -> Option<&str> {
    memchr::memmem::find(head, b"\r\n\r\n")?;
    let target = head.strip_prefix(b"GET ").and_then(|rest| rest.split(|&byte| byte == b' ').next());
    Some(target.and_then(|target| str::from_utf8(target).ok()).unwrap_or_default())
}
