//! Names that the gateway does not know, but that someone may be counting on. Ignoring one would fail open.

const MARKS: [&str; 33] = [
    "allowed",
    "allowhost",
    "allowip",
    "allowlist",
    "allownet",
    "auth",
    "bearer",
    "bind",
    "blacklist",
    "blocklist",
    "cert",
    "childmem",
    "childproc",
    "cors",
    "credential",
    "deny",
    "hostname",
    "https",
    "jwt",
    "key",
    "listen",
    "oidc",
    "origin",
    "passw",
    "ratelimit",
    "readonly",
    "sandbox",
    "secret",
    "ssl",
    "tls",
    "token",
    "tool",
    "whitelist",
];
pub const HINT: &str = "looks like a protection, and would protect nothing";

/// Without what differs between the spellings of one name.
pub fn squash(name: &str) -> String {
    name.replace(['-', '_'], "").to_lowercase()
}

pub fn is_suggested_by(name: &str) -> bool {
    let name = squash(name).replace("authors", "");
    name != "author" && MARKS.iter().any(|mark| name.contains(mark))
}

/// For a word that is about to be ignored. Its dashes may be those of a word processor.
pub fn check_ignored_word(word: &str) -> Result<(), String> {
    let flag = flag_name(word);
    if flag.starts_with(['-', '–', '—']) && !flag.starts_with("--no-") && is_suggested_by(flag) {
        return Err(format!("{flag} is not read as a flag of tidegate. It {HINT}; see Access in --help"));
    }
    Ok(())
}

/// Without any value that shares its word, which may be a secret.
pub fn flag_name(word: &str) -> &str {
    word.split(['=', ' ', ':']).next().unwrap_or(word)
}
