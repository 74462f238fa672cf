//! A request's line and headers, as slices of what was read.

use crate::codec::http_head;
use httparse::Header;

pub struct Head<'a> {
    pub method: &'a str,
    /// Without a trailing slash, so the root is empty.
    pub path: &'a str,
    pub has_trailing_slash: bool,
    pub query: &'a str,
    pub headers: &'a [Header<'a>],
}

impl<'a> Head<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        http_head::text(self.headers, name)
    }
}
