//! What the tool rules have made of a call, as plain values.

use crate::mcp::names::Secret;
use compact_str::CompactString;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Consent {
    #[default]
    Unasked,
    Asked(Secret),
    Given,
    Withheld,
    /// The client could not be asked.
    Impossible,
}

impl Consent {
    /// For the audit file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unasked => "",
            Self::Asked(_) => "unanswered",
            Self::Given => "yes",
            Self::Withheld => "no",
            Self::Impossible => "impossible",
        }
    }
}

/// Only a call that a rule changes or holds back has one.
#[derive(Default)]
pub(super) struct RuleEffects {
    /// The JSON of the server's own name for a tool that a rule has renamed.
    pub own_name: Option<CompactString>,
    /// An object of the fixed arguments, or nothing.
    pub fixed: String,
    /// `None` until the catalog has been asked.
    pub is_read_only: Option<bool>,
    pub consent: Consent,
}
