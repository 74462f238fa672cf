//! The plain values that the parts tell each other.

use super::ports::{CallId, Caller, ServerId, SessionId, StreamId};
use crate::base::Time;
use crate::base::text::Shared;
use crate::config::model::ServerConfig;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Greeting, Tenure};
use crate::mcp::lists::{ByKind, ListKind};
use crate::mcp::names::Secret;
use crate::mcp::version::{Era, Version};

/// Calls with equal values here are known to come from one client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Session(SessionId),
    Visitor(Secret),
    Anonymous(StreamId),
}

impl Client {
    pub fn session(self) -> Option<SessionId> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }
}

/// What a session's `initialize` settled. `None` is a client that has not said.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    pub version: Option<Version>,
    pub abilities: Option<Abilities>,
}

/// How a session came to a server.
#[derive(Clone, Copy)]
pub struct Attendance {
    pub session: SessionId,
    /// The merged endpoint gives every HTTP client a session, which a stateless entry does not heed.
    pub is_only_for_merging: bool,
    pub is_channel: bool,
}

/// All that the pool knows of a call that needs a link.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub server: ServerId,
    pub caller: &'a Caller,
    pub attendance: Option<Attendance>,
    pub stream: StreamId,
    pub is_initialize: bool,
    /// It is a modern retry, with a `requestState` that is not the gateway's.
    pub has_server_state: bool,
}

/// What a call is waiting for, and how long it may.
#[derive(Clone, Copy)]
pub enum Patience {
    Endless,
    ForServer(Time),
    ForProgress(Time),
}

/// What a child has done for its clients, and so how much its end would lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ToolUse {
    /// It has served no tool call.
    #[default]
    Unused,
    /// Every tool that it has run is marked `readOnlyHint`.
    ReadOnly,
    Stateful,
}

/// Why a server has lost the state that its clients' calls had left there, in words that follow "was restarted".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restart(pub &'static str);

/// How much a link's start may cost others, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Call,
    /// A client waits for its lists.
    List,
    /// No client waits for its lists, so only what holds no state makes way for it.
    Background,
    /// Its last survey stalled and had to give its place up, so it takes no other survey's.
    SecondTry,
    /// It starts only if there is room.
    Optional,
}

/// What a link is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// One POST without a session.
    Request,
    Session(SessionId),
    /// It serves all the clients of one caller, and outlives them.
    Caller,
    Shared,
    Spare,
    /// It was started to see whether it can be.
    Trial,
    /// It was started to read its lists for the catalog, and stays a moment for a first call.
    Survey,
    /// It is on its way out.
    Retired,
}

impl Role {
    pub fn is_session(self) -> bool {
        matches!(self, Self::Session(_))
    }

    /// Whether several clients may use it, so that the gateway keeps their settings and subscriptions apart.
    pub fn is_common(self) -> bool {
        matches!(self, Self::Caller | Self::Shared)
    }

    pub fn tenure(self) -> Tenure {
        match self {
            Self::Session(_) => Tenure::Own,
            Self::Caller => Tenure::Lasting,
            _ => Tenure::Brief,
        }
    }

    pub fn hides_tasks(self) -> bool {
        self.tenure() == Tenure::Brief
    }

    /// Whether it outlives the call that it was started for.
    pub fn is_lasting(self) -> bool {
        self.is_session() || self.is_common()
    }
}

/// The server that a call is going to, once that has made its handshake.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub config: &'a ServerConfig,
    pub greeting: &'a Greeting,
    pub role: Role,
}

impl Destination<'_> {
    pub fn era(&self) -> Era {
        self.greeting.era
    }

    /// Told of roots, some servers let the client replace the directories that the operator gave them.
    pub fn takes_roots(&self) -> bool {
        self.role.is_session() || self.config.policy.declare_roots
    }
}

/// Whom a server's message is meant for. At least one of the two is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addressee {
    pub call: Option<CallId>,
    pub session: Option<SessionId>,
}

/// Who wants to hear of a resource. A link counts these without looking inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subscriber {
    Session(SessionId),
    Listener(CallId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    /// The server answered with an error.
    Error,
    Cancelled,
    Timeout,
    /// The gateway turned it down.
    Refused,
    /// The server or the way to it failed.
    Failed,
    /// A tool ran, and its result has `isError`.
    ToolError,
    /// The client asked for a method that is not there, as clients do to see what a server has.
    Unsupported,
}

impl Outcome {
    pub const NAMES: [&str; 8] =
        ["ok", "error", "cancelled", "timeout", "refused", "failed", "tool_error", "unsupported"];

    /// Whether the server has given a result.
    pub fn has_result(self) -> bool {
        matches!(self, Self::Ok | Self::ToolError)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// What about a client changes the list of tools that it gets.
#[derive(Clone, Copy, PartialEq)]
pub struct View {
    pub era: Era,
    pub hides_tasks: bool,
}

pub enum Listed {
    /// All pages, as one array.
    Items(Shared),
    /// The server has no such list.
    Absent,
    Failed(String),
}

/// What a survey of a server has found.
pub struct Findings {
    pub greeting: Greeting,
    pub lists: Vec<(ListKind, Listed)>,
    /// How many list changes the server had announced by the end.
    pub changes: u32,
    /// The shortest `ttlMs` of each list's pages.
    pub stated_lives: ByKind<Option<Time>>,
}
