//! The keys by which an entry chooses its own URLs.

use super::entry::must_be;
use crate::config::read::dialect::{at, strings};
use crate::config::settings::Settings;
use crate::config::settings::http::{HttpConfig, Mount, checks_servers, is_plain, route};
use serde_json::Value;

const KEYS: [&str; 5] = ["path", "streamableHttpPath", "ssePath", "messagePath", "healthEndpoint"];

/// `None` for an entry without any. One that `has_stdio` to itself is served as if its `path` were `/`.
pub fn read(name: &str, entry: &Value, http: &HttpConfig, has_stdio: bool) -> Result<Option<Mount>, String> {
    if !has_stdio && KEYS.iter().all(|key| at(entry, key).is_none()) {
        return Ok(None);
    }
    let paths = |key: &str| {
        let texts =
            at(entry, key).map_or(Some(Vec::new()), strings).filter(|texts| texts.iter().all(|text| is_plain(text)));
        let texts = texts.ok_or_else(|| must_be(key, "a URL path"))?;
        Ok::<Vec<String>, String>(texts.iter().map(|text| route(text)).collect())
    };
    let base = paths("path")?.pop().unwrap_or_else(|| route(name));
    let under = |key: &str, usual: &str| {
        Ok::<String, String>(format!("{base}{}", paths(key)?.last().map_or(usual, String::as_str)))
    };
    let mut own = Settings { is_entry: true, ..Settings::default() };
    own.default_to("healthCheck", at(entry, "healthCheck").and_then(strings).unwrap_or_default());
    Ok(Some(Mount {
        server: name.into(),
        is_root: has_stdio || base.is_empty(),
        streamable_path: under("streamableHttpPath", &http.streamable_path)?,
        sse_path: under("ssePath", &http.sse_path)?,
        message_path: under("messagePath", &http.message_path)?,
        health_paths: paths("healthEndpoint")?.iter().map(|path| format!("{base}{path}")).collect(),
        checks_server: checks_servers(&own)?.unwrap_or(http.checks_servers),
    }))
}
