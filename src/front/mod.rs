//! Fronts turn a client's transport into hub input, and the hub's orders into bytes. They know no back.

mod admin;
mod channel;
mod guard;
pub mod http;
mod request;
mod responder;
mod response;
mod router;
mod sse;
pub mod stdio;
mod streamable;
mod websocket;

use crate::base::Time;
use crate::base::inbox::Inbox;
use crate::base::outbox::Outbox;
use crate::hub::Hub;
use crate::hub::ports::{ConnId, Order};
use crate::rpc::fault::Fault;

pub struct Context<'a> {
    pub hub: &'a mut Hub,
    pub conn: ConnId,
    pub outbox: &'a mut Outbox,
    /// Holds whatever message is partly read.
    pub inbox: &'a mut Inbox,
    /// For the `Date` header.
    pub date: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Appetite {
    /// Between requests, with nothing under way.
    Idle,
    Head,
    /// In a body, of which this many more bytes have been announced.
    Reading(u64),
    /// A channel, which is read while its replies are written.
    Always,
    /// Further input waits for the response to end.
    Responding,
    Metrics,
    /// The connection ends once its output has left.
    Closing,
}

pub enum Front {
    Http(http::Http),
    WebSocket(Box<websocket::WebSocket>),
    Stdio(Box<stdio::Stdio>),
}

impl Front {
    pub fn appetite(&self) -> Appetite {
        match self {
            Self::Http(http) => http.appetite(),
            Self::WebSocket(socket) => socket.appetite(),
            Self::Stdio(stdio) => stdio.appetite(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match self {
            Self::Http(http) => http.deadline,
            Self::WebSocket(socket) => socket.deadline,
            Self::Stdio(_) => None,
        }
    }

    /// Takes at most one message from the front of `input`.
    pub fn handle_input(&mut self, context: &mut Context, input: &mut &[u8]) {
        match self {
            Self::Http(http) => {
                if let Some(socket) = http.handle_input(context, input) {
                    *self = Self::WebSocket(socket);
                }
            }
            Self::WebSocket(socket) => socket.handle_input(context, input),
            Self::Stdio(stdio) => stdio.handle_input(context, input),
        }
    }

    pub fn handle_order(&mut self, context: &mut Context, order: Order) {
        match self {
            Self::Http(http) => http.handle_order(context, order),
            Self::WebSocket(socket) => socket.handle_order(context, order),
            Self::Stdio(stdio) => stdio.handle_order(context, order),
        }
    }

    pub fn handle_timeout(&mut self, context: &mut Context) {
        match self {
            Self::Http(http) => http.handle_timeout(context),
            Self::WebSocket(socket) => socket.handle_timeout(context),
            Self::Stdio(_) => {}
        }
    }

    /// Gives up on the message that is being read.
    pub fn refuse(&mut self, context: &mut Context, fault: &Fault) {
        match self {
            Self::Http(http) => http.refuse_and_close(context, fault),
            Self::WebSocket(socket) => socket.close_for_memory(context),
            Self::Stdio(stdio) => stdio.skip_line(context, fault),
        }
    }

    pub fn handle_closed(&self, hub: &mut Hub, conn: ConnId) {
        let stream = match self {
            Self::Http(http) => http.stream(),
            Self::WebSocket(socket) => Some(socket.channel.stream),
            Self::Stdio(stdio) => Some(stdio.channel.stream),
        };
        if let Some(stream) = stream {
            hub.handle_detached(stream, conn);
        }
    }
}
