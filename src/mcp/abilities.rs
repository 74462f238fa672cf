//! The client capabilities that decide which questions a server may ask.

use crate::json;
use std::fmt;

/// Stateless session ids hold these bits, so they keep their values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Abilities(pub u8);

const SAMPLING: u8 = 1;
const SAMPLING_TOOLS: u8 = 2;
const SAMPLING_CONTEXT: u8 = 4;
const FORM: u8 = 8;
const URL: u8 = 16;
const ROOTS: u8 = 32;

impl Abilities {
    pub const NONE: Self = Self(0);
    pub const FORM: Self = Self(FORM);
    /// What a shared child is told, since its clients are not known yet.
    pub const COMMON: Self = Self(SAMPLING | FORM | ROOTS);

    pub fn declared(capabilities: &str) -> Self {
        let bits = json::members(capabilities).filter(|member| json::is_object(member.value)).map(|member| {
            let has =
                |name: &str, bit: u8| if json::get(member.value, name).is_some_and(json::is_object) { bit } else { 0 };
            match json::string(member.key).as_deref() {
                Some("sampling") => SAMPLING | has("tools", SAMPLING_TOOLS) | has("context", SAMPLING_CONTEXT),
                // An object that names no mode means forms.
                Some("elicitation") => (has("form", FORM) | has("url", URL)).max(FORM),
                Some("roots") => ROOTS,
                _ => 0,
            }
        });
        Self(bits.fold(0, |all, bits| all | bits))
    }

    /// What a server's request needs. Other requests are not questions.
    pub fn needed(method: &str, params: &str) -> Option<Self> {
        Some(Self(match method {
            "sampling/createMessage" if json::get(params, "tools").is_some() => SAMPLING | SAMPLING_TOOLS,
            "sampling/createMessage" => SAMPLING,
            "elicitation/create" if json::get_string(params, "mode").is_some_and(|mode| mode == "url") => URL,
            "elicitation/create" => FORM,
            "roots/list" => ROOTS,
            _ => return None,
        }))
    }

    pub fn covers(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }

    pub fn with(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    /// Told of roots, some servers let the client replace the directories that the operator gave them.
    pub fn for_handshake(self, declare_roots: bool) -> Self {
        if declare_roots { self } else { Self(self.0 & !ROOTS) }
    }

    pub fn is_url_elicitation(self) -> bool {
        self.0 == URL
    }
}

/// As a capabilities object.
impl fmt::Display for Abilities {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sampling = match (self.0 & SAMPLING != 0, self.0 & SAMPLING_TOOLS != 0, self.0 & SAMPLING_CONTEXT != 0) {
            (false, ..) => None,
            (true, false, false) => Some(r#""sampling":{}"#),
            (true, true, false) => Some(r#""sampling":{"tools":{}}"#),
            (true, false, true) => Some(r#""sampling":{"context":{}}"#),
            (true, true, true) => Some(r#""sampling":{"tools":{},"context":{}}"#),
        };
        let elicitation = match (self.0 & FORM != 0, self.0 & URL != 0) {
            (false, false) => None,
            (true, false) => Some(r#""elicitation":{}"#),
            (false, true) => Some(r#""elicitation":{"url":{}}"#),
            (true, true) => Some(r#""elicitation":{"form":{},"url":{}}"#),
        };
        let members = [sampling, elicitation, (self.0 & ROOTS != 0).then_some(r#""roots":{}"#)];
        out.write_str("{")?;
        for (index, member) in members.into_iter().flatten().enumerate() {
            write!(out, "{}{member}", if index == 0 { "" } else { "," })?;
        }
        out.write_str("}")
    }
}
