//! Fronts turn a client's transport into hub input, and the hub's orders into bytes. They know no back.

mod admin;
mod channel;
pub mod check;
pub mod command;
mod context;
mod guard;
mod head;
pub mod http;
mod mcp_headers;
mod oauth;
mod repin;
mod request;
mod responder;
mod response;
mod router;
mod sse;
pub mod stdio;
mod streamable;
mod websocket;

pub use context::{Appetite, FrontContext};
pub use guard::not_local;
pub use response::Report;

use crate::base::{Time, earliest};
use crate::config::identity::Identity;
use crate::hub::Hub;
use crate::hub::ports::{ConnId, Order};
use crate::rpc::fault::Fault;
use std::rc::Rc;

/// Its tag is asked for many times a call, and is quicker to read as a word of its own.
#[repr(usize)]
pub enum Front {
    Http(http::Http),
    WebSocket(Box<websocket::WebSocket>),
    Stdio(Box<stdio::Stdio>),
    Command(Box<command::CommandFront>),
    Check(Box<check::CheckFront>),
    Repin(Box<repin::RepinFront>),
}

impl Front {
    pub fn appetite(&self) -> Appetite {
        match self {
            Self::Http(http) => http.appetite(),
            Self::WebSocket(socket) => socket.appetite(),
            Self::Stdio(stdio) => stdio.appetite(),
            Self::Command(command) => command.appetite(),
            Self::Check(check) => check.appetite(),
            Self::Repin(repin) => repin.appetite(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match self {
            Self::Http(http) => earliest(http.deadline, http.token_end()),
            Self::WebSocket(socket) => earliest(socket.deadline, socket.token_end),
            Self::Stdio(_) | Self::Command(_) | Self::Check(_) | Self::Repin(_) => None,
        }
    }

    /// Takes at most one message from the front of `input`.
    pub fn handle_input(&mut self, context: &mut FrontContext, input: &mut &[u8]) {
        match self {
            Self::Http(http) => {
                if let Some(socket) = http.handle_input(context, input) {
                    *self = Self::WebSocket(socket);
                }
            }
            Self::WebSocket(socket) => socket.handle_input(context, input),
            Self::Stdio(stdio) => stdio.handle_input(context, input),
            Self::Command(_) | Self::Check(_) | Self::Repin(_) => *input = &[],
        }
    }

    pub fn awaits_keys(&self) -> bool {
        matches!(self, Self::Http(http) if http.awaits_keys())
    }

    /// The fetch of the provider's keys has ended, one way or the other.
    pub fn handle_keys(&mut self, context: &mut FrontContext) {
        if let Self::Http(http) = self
            && let Some(socket) = http.handle_keys(context)
        {
            *self = Self::WebSocket(socket);
        }
    }

    /// `None` for a front that serves, and has no one result.
    pub fn has_succeeded(&self) -> Option<bool> {
        match self {
            Self::Command(command) => Some(command.has_succeeded()),
            Self::Check(check) => Some(check.has_succeeded()),
            Self::Repin(repin) => Some(repin.has_succeeded()),
            Self::Http(_) | Self::WebSocket(_) | Self::Stdio(_) => None,
        }
    }

    /// Who has been let in for a request whose body is still on its way.
    pub fn uploader(&self) -> Option<&Rc<Identity>> {
        if let Self::Http(http) = self { http.uploader() } else { None }
    }

    pub fn handle_order(&mut self, context: &mut FrontContext, order: &Order) {
        match self {
            Self::Http(http) => http.handle_order(context, order),
            Self::WebSocket(socket) => socket.handle_order(context, order),
            Self::Stdio(stdio) => stdio.handle_order(context, order),
            Self::Command(command) => command.handle_order(context, order),
            Self::Check(check) => check.handle_order(context, order),
            Self::Repin(repin) => repin.handle_order(context, order),
        }
    }

    pub fn handle_timeout(&mut self, context: &mut FrontContext) {
        match self {
            Self::Http(http) => http.handle_timeout(context),
            Self::WebSocket(socket) => socket.handle_timeout(context),
            Self::Stdio(_) | Self::Command(_) | Self::Check(_) | Self::Repin(_) => {}
        }
    }

    /// Gives up on the message that is being read.
    pub fn refuse(&mut self, context: &mut FrontContext, fault: &Fault) {
        match self {
            Self::Http(http) => http.refuse_and_close(context, fault),
            Self::WebSocket(socket) => socket.close_for_memory(context),
            Self::Stdio(stdio) => stdio.skip_line(context, fault),
            Self::Command(_) | Self::Check(_) | Self::Repin(_) => {}
        }
    }

    pub fn handle_closed(&self, hub: &mut Hub, conn: ConnId) {
        let stream = match self {
            Self::Http(http) => http.stream(),
            Self::WebSocket(socket) => Some(socket.channel.stream),
            Self::Stdio(stdio) => Some(stdio.channel.stream),
            Self::Command(command) => Some(command.channel.stream),
            Self::Check(_) | Self::Repin(_) => None,
        };
        if let Some(stream) = stream {
            hub.handle_detached(stream, conn);
        }
    }
}
