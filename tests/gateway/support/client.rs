//! One client for all three fronts, so that a scenario is written once.

use super::{Gateway, LATEST, PATIENCE, Request, Response, answers_questions, initialize, initialized, parse};
use serde_json::Value;
use std::fmt::Display;
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;
use tungstenite::{Message, WebSocket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Front {
    Streamable,
    Sse,
    WebSocket,
}

/// Opens the legacy stream, and returns it with the data of its endpoint event.
#[track_caller]
pub fn open_sse(gateway: &Gateway, path: &str) -> (Response, String) {
    let mut stream = gateway.get(path).send().expect_status(200);
    let event = stream.data_event();
    assert_eq!(event.name.as_deref(), Some("endpoint"));
    (stream, event.data.unwrap())
}

#[track_caller]
pub fn open_websocket(gateway: &Gateway, path: &str) -> WebSocket<TcpStream> {
    let socket = gateway.connect().socket().try_clone().unwrap();
    tungstenite::client(format!("ws://{}{path}", gateway.address), socket).expect("the upgrade succeeds").0
}

/// Each response is read by a thread of its own, into one queue.
struct Posts {
    post: Request,
    sockets: Vec<TcpStream>,
    sender: mpsc::Sender<String>,
    received: mpsc::Receiver<String>,
}

impl Posts {
    fn read(&mut self, socket: TcpStream, response: impl FnOnce() -> Option<Response> + Send + 'static) {
        self.sockets.push(socket);
        let sender = self.sender.clone();
        thread::spawn(move || {
            let Some(mut response) = response() else { return };
            while let Ok(Some(text)) = response.try_message_text() {
                sender.send(text).ok();
            }
        });
    }
}

impl Drop for Posts {
    fn drop(&mut self) {
        for socket in &self.sockets {
            socket.shutdown(Shutdown::Both).ok();
        }
    }
}

enum Transport {
    Streamable(Posts),
    Sse { stream: Response, post: Request },
    WebSocket(Box<WebSocket<TcpStream>>),
}

/// Dropping it closes its sockets without a goodbye, as a crash would.
pub struct Client(Transport);

impl Client {
    /// Connects without a handshake.
    #[track_caller]
    pub fn connect(gateway: &Gateway, front: Front) -> Self {
        Self(match front {
            Front::Streamable => {
                let (sender, received) = mpsc::channel();
                Transport::Streamable(Posts { post: gateway.post(""), sockets: Vec::new(), sender, received })
            }
            Front::Sse => {
                let (stream, endpoint) = open_sse(gateway, "/sse");
                Transport::Sse { stream, post: gateway.request("POST", &endpoint) }
            }
            Front::WebSocket => Transport::WebSocket(Box::new(open_websocket(gateway, "/message"))),
        })
    }

    #[track_caller]
    pub fn open(gateway: &Gateway, front: Front) -> Self {
        let mut client = Self::connect(gateway, front);
        assert_eq!(client.shake_hands(LATEST, answers_questions())["protocolVersion"], LATEST);
        client
    }

    /// Returns the result of `initialize`.
    #[track_caller]
    pub fn shake_hands(&mut self, version: &str, capabilities: Value) -> Value {
        let hello = initialize(version, capabilities);
        let mut reply = if let Transport::Streamable(Posts { post, .. }) = &mut self.0 {
            let response = post.clone().json(hello).send();
            *post = post.clone().header("MCP-Protocol-Version", version);
            if let Some(id) = response.header("Mcp-Session-Id") {
                *post = post.clone().header("Mcp-Session-Id", id);
            }
            response.reply()
        } else {
            self.call(hello)
        };
        assert!(reply["result"].is_object(), "the handshake failed: {reply}");
        self.send(initialized());
        reply["result"].take()
    }

    #[track_caller]
    pub fn send(&mut self, message: impl Display) {
        let text = message.to_string();
        match &mut self.0 {
            Transport::Streamable(posts) => {
                // A lone surrogate is valid on the wire, but `Value` cannot hold it.
                let (request, message) = (posts.post.clone().json(&text), parse(&text.replace(r"\ud800", "")));
                if message.get("id").is_none() || message.get("method").is_none() {
                    request.send().expect_status(202);
                } else {
                    let connection = request.begin();
                    posts.read(connection.socket().try_clone().unwrap(), || connection.try_response().ok());
                }
            }
            Transport::Sse { post, .. } => drop(post.clone().json(text).send().expect_status(202)),
            Transport::WebSocket(socket) => socket.send(Message::text(text)).expect("the socket is open"),
        }
    }

    #[track_caller]
    pub fn receive_text(&mut self) -> String {
        match &mut self.0 {
            Transport::Streamable(posts) => posts.received.recv_timeout(PATIENCE).expect("a message"),
            Transport::Sse { stream, .. } => stream.message_text(),
            Transport::WebSocket(socket) => {
                let start = std::time::Instant::now();
                loop {
                    match socket.read().expect("a message") {
                        Message::Text(text) => return text.to_string(),
                        Message::Ping(_) if start.elapsed() < PATIENCE => {}
                        other => panic!("expected a message, got {other:?}"),
                    }
                }
            }
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        parse(&self.receive_text())
    }

    /// Sends a request, and insists that its reply is the very next message.
    #[track_caller]
    pub fn call(&mut self, request: Value) -> Value {
        self.send(&request);
        super::expect_reply(self.receive(), &request)
    }

    /// Makes a round trip to the child, which anything already sent to this client would precede.
    #[track_caller]
    pub fn assert_nothing_received(&mut self) {
        assert_eq!(super::echoed(&self.call(super::echo("marker", "marker"))), "marker");
    }
}
