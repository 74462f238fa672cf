//! The settings that each server has for itself: from the flags, and then from its entry.

use super::Settings;
use crate::config::mode::{Mode, PerCaller};
use crate::config::units;
use crate::limits;
use crate::mcp::tools::ToolFilter;
use crate::mcp::version::Version;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum SpareCount {
    Fixed(usize),
    Auto,
}

impl SpareCount {
    pub const NONE: Self = Self::Fixed(0);
    const EXPECTED: &str = "a whole number, or auto";

    fn parse(text: &str) -> Option<Self> {
        if text.trim().eq_ignore_ascii_case("auto") { Some(Self::Auto) } else { units::count(text).map(Self::Fixed) }
    }
}

#[derive(Clone, PartialEq)]
pub struct Policy {
    pub mode: Mode,
    pub spares: SpareCount,
    pub declare_roots: bool,
    pub protocol_version: Version,
    pub session_timeout: Duration,
    pub request_timeout: Option<Duration>,
    pub question_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    /// Its idle children never make room for others.
    pub is_kept: bool,
    pub cache_lists: Option<Duration>,
    pub list_timeout: Duration,
    pub tools: ToolFilter,
    /// What the server's own endpoint puts before the names of its tools.
    pub tool_prefix: String,
}

impl Policy {
    pub fn from_flags(settings: &Settings) -> Result<Self, String> {
        let per_caller = if settings.text("config").is_some() { PerCaller::ByDefault } else { PerCaller::No };
        let defaults = Self {
            mode: Mode { per_caller, ..Mode::default() },
            spares: SpareCount::NONE,
            declare_roots: false,
            protocol_version: Version::FIRST_PUBLISHED,
            session_timeout: limits::SESSION_TIMEOUT,
            request_timeout: Some(limits::REQUEST_TIMEOUT),
            question_timeout: limits::QUESTION_TIMEOUT,
            idle_timeout: None,
            is_kept: false,
            cache_lists: None,
            // A command cannot be told later of a server that was slow.
            list_timeout: if settings.is_command() { limits::TRIAL_TIMEOUT } else { limits::LIST_TIMEOUT },
            tools: ToolFilter::default(),
            tool_prefix: String::new(),
        };
        defaults.with(settings)
    }

    /// Lays the flags, or one entry's keys, over it.
    pub fn with(&self, settings: &Settings) -> Result<Self, String> {
        let mode =
            self.mode.with(settings.switch("stateful")?, settings.switch("shared")?, settings.switch("perCaller")?);
        let conflict =
            || format!("{} and {} are two modes; give one", settings.spelt("shared"), settings.spelt("perCaller"));
        let mode = mode.ok_or_else(conflict)?;
        let mut tools = self.tools.clone();
        match settings.list("allowTools") {
            Some([]) => tools.allow_only(&[]),
            _ => settings.names("allowTools")?.iter().for_each(|patterns| tools.allow_only(patterns)),
        }
        settings.names("denyTools")?.inspect(|patterns| tools.deny_by_any_name(patterns));
        let version = settings.parsed("protocolVersion", &format!("one of {}", Version::list()), Version::parse)?;
        let list_timeout = settings.time("listTimeout")?.unwrap_or(self.list_timeout);
        if list_timeout.is_zero() {
            return Err(format!("{} must be more than 0", settings.spelt("listTimeout")));
        }
        Ok(Self {
            mode,
            spares: settings.parsed("spares", SpareCount::EXPECTED, SpareCount::parse)?.unwrap_or(self.spares),
            declare_roots: settings.switch("declareRoots")?.unwrap_or(self.declare_roots),
            protocol_version: version.unwrap_or(self.protocol_version),
            session_timeout: session_timeout(settings, mode)?.unwrap_or(self.session_timeout),
            request_timeout: settings.time_or("requestTimeout", self.request_timeout)?,
            question_timeout: settings.time("questionTimeout")?.unwrap_or(self.question_timeout),
            idle_timeout: settings.time_or("idleTimeout", self.idle_timeout)?,
            cache_lists: settings.time("cacheLists")?.or(self.cache_lists),
            is_kept: settings.switch("keep")?.unwrap_or(self.is_kept),
            list_timeout,
            tools,
            tool_prefix: tool_prefix(settings)?.unwrap_or_else(|| self.tool_prefix.clone()),
        })
    }

    /// Whether the server's own endpoint uses the catalog. The merged one always does.
    pub fn caches_lists(&self) -> bool {
        self.cache_lists.is_some_and(|lifetime| !lifetime.is_zero()) && self.tool_prefix.is_empty()
    }

    pub fn list_lifetime(&self) -> Duration {
        self.cache_lists.unwrap_or(limits::LIST_LIFETIME)
    }
}

fn tool_prefix(settings: &Settings) -> Result<Option<String>, String> {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte));
    settings.parsed("toolPrefix", "letters, digits and _-./:", |text| is_plain(text).then(|| text.to_owned()))
}

fn session_timeout(settings: &Settings, mode: Mode) -> Result<Option<Duration>, String> {
    // Without sessions, supergateway accepts any number.
    let is_strict = settings.is_entry || mode.stateful || mode.per_caller == PerCaller::Yes;
    match settings.time("sessionTimeout") {
        Ok(Some(Duration::ZERO)) if is_strict => {
            Err(format!("{} must be more than 0", settings.spelt("sessionTimeout")))
        }
        Err(_) if !is_strict && settings.text("sessionTimeout").is_some_and(|it| it.parse::<i64>().is_ok()) => Ok(None),
        timeout => Ok(timeout?.filter(|timeout| !timeout.is_zero())),
    }
}
