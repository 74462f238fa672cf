//! What operators see: traces, and the status as a page and as tables.

pub mod audit_entry;
pub mod audit_trail;
pub mod spans;
pub mod tables;
pub mod trace_context;
pub mod tracer;

const PAGE: &str = include_str!("status.html");

/// The page, and the header lines that go with it. Only its own style and script carry the `nonce`.
pub fn status_page(nonce: &str) -> (String, String) {
    let policy = format!(
        "Content-Security-Policy: default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'\r\nReferrer-Policy: no-referrer\r\n"
    );
    let page = PAGE.replace("/* status.js */", include_str!("status.js"));
    (page.replace("NONCE", nonce), policy)
}
