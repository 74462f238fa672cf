//! What fronts and backs say to the hub, and what it tells them to do. They never meet each other.

use crate::base::Time;
use crate::base::arena::keys;
use crate::base::message::Message;
use crate::config::model::ServerConfig;
use crate::mcp::headers::ParamHeaders;
use crate::mcp::names::{EventId, Secret, SessionName, Visitor};
use crate::mcp::pins::Definitions;
use crate::mcp::rules::ToolOutline;
use crate::mcp::tools::Pattern;
use crate::mcp::version::{Era, Version};
use crate::observe::spans::Trace;
use crate::observe::trace_context::Parent;
use crate::rpc::fault::Fault;
use compact_str::CompactString;
use std::rc::Rc;

pub use super::caller::{Caller, Quota, Revocation, Variables};

keys!(ConnId, ServerId, SessionId, StreamId, CallId, LinkId, QuestionId, OfferId);

/// What the transport knows about where a message came from.
pub struct Sender {
    pub server: ServerId,
    pub caller: Caller,
    pub session: Option<SessionId>,
    pub visitor: Option<Visitor>,
    pub version: Option<Version>,
    /// Present for a modern request over HTTP, whose parameters must agree with them.
    pub param_headers: Option<ParamHeaders>,
    pub trace_header: Option<Box<Parent>>,
    /// Made by the hub for the request that is coming in, and taken by its call.
    pub(super) trace: Option<Box<Trace>>,
    /// The same, if the request had a server's mark.
    pub(super) marked_server: Option<ServerId>,
}

impl Sender {
    pub fn new(server: ServerId, caller: Caller) -> Self {
        Self {
            server,
            caller,
            session: None,
            visitor: None,
            version: None,
            param_headers: None,
            trace_header: None,
            trace: None,
            marked_server: None,
        }
    }
}

/// How a response can carry messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    /// One JSON body.
    Json(ConnId),
    Events(ConnId),
    /// The connection of a session, which outlives the exchange.
    Channel(ConnId),
}

pub enum Order {
    /// A channel's session has been admitted.
    Opened(Secret),
    /// The response must carry this session id.
    Identify(SessionName),
    /// If the response has status 429, it must name these seconds.
    RetryAfter(u8),
    /// The call will not be refused any more, so its response may begin.
    Accepted,
    Send(Delivery),
    /// The stream, or the channel, ends with nothing more to say.
    Finish,
    /// A channel's session was not admitted.
    Refuse(Fault),
    /// The server that this front asked to try has been started and stopped.
    Tried(Box<Trial>),
}

/// What came of starting a server for `--check`.
pub struct Trial {
    pub server: Rc<ServerConfig>,
    /// The error is why the server does not work.
    pub outcome: Result<Passed, String>,
}

pub struct Passed {
    pub era: Era,
    pub version: String,
    pub start: Time,
    pub tools: ToolCount,
    /// What its children share, what one was seen to hold besides, and what the next is expected to need.
    pub bytes: Option<[u64; 3]>,
}

#[derive(Default)]
pub struct ToolCount {
    /// The merged names of the tools that the filter lets through, and the outlines of all, for `--check` alone.
    pub names: Option<Vec<CompactString>>,
    pub outlines: Vec<ToolOutline>,
    /// With `--pinFile`, if the list is whole.
    pub definitions: Option<Definitions>,
    /// The patterns of the filter that match no tool.
    pub unmatched: Vec<Pattern>,
    /// The list went past a limit, so the headers of some tools are not known.
    pub is_cut_short: bool,
}

pub struct Delivery {
    pub message: Message,
    pub event: Option<EventId>,
    /// For a response that has not begun.
    pub status: u16,
    pub is_last: bool,
}

/// What a message is to an HTTP back.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It goes without a session, and may be given one.
    Handshake(u64),
    /// Later messages wait until the server has taken this one.
    Initialized,
    Request(u64),
    Notice,
}

pub struct Post {
    pub purpose: Purpose,
    pub is_modern_request: bool,
    /// Whole lines: the protocol version and what a modern request mirrors.
    pub headers: String,
}

pub enum Command {
    Start(Rc<ServerConfig>, Variables),
    /// The `Post` is there for remotes only.
    Send(Message, Option<Box<Post>>),
    /// A request that a remote is working on is no longer awaited.
    Abandon,
    Measure,
    Stop,
}

pub enum Action {
    Front(ConnId, Order),
    Back(LinkId, Command),
    /// What is to be kept of this server's lists has changed.
    SaveCatalog(ServerId),
    /// The server of this name has new pins.
    SavePins(String),
    WriteAudit,
    Exit(u8),
}

/// How a back ended.
pub struct Ending {
    pub description: String,
    /// The code that the gateway exits with, if it exits because of this.
    pub code: u8,
}

/// Whether a child takes what is written to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Clear,
    /// By this many bytes.
    Behind(usize),
    Stalled,
}

/// Why a request to a remote has no reply.
pub struct Failure {
    /// The HTTP status, if it got that far.
    pub status: Option<u16>,
    pub description: String,
}
