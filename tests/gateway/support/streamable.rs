//! A Streamable HTTP client after its handshake, for tests that look at the HTTP itself.

use super::{Gateway, LATEST, Request, Response, answers_questions, initialize, initialized};
use serde_json::Value;
use std::fmt::Display;
use std::net::SocketAddr;

pub struct Session {
    address: SocketAddr,
    version: String,
    pub id: String,
    /// The result of `initialize`.
    pub server: Value,
}

impl Session {
    #[track_caller]
    pub fn open(gateway: &Gateway) -> Self {
        Self::open_with(gateway, LATEST, answers_questions())
    }

    #[track_caller]
    pub fn open_with(gateway: &Gateway, version: &str, capabilities: Value) -> Self {
        let response = gateway.post(initialize(version, capabilities)).send().expect_status(200);
        let id = response.header("Mcp-Session-Id").expect("a session id").to_owned();
        let server = response.reply()["result"].take();
        assert_eq!(server["protocolVersion"], version);
        let session = Self { address: gateway.address, version: version.into(), id, server };
        session.tell(initialized());
        session
    }

    pub fn request(&self, method: &str) -> Request {
        let request = Request::new(self.address, method, "/mcp").header("Mcp-Session-Id", &self.id);
        request.header("MCP-Protocol-Version", &self.version).header("Accept", "application/json, text/event-stream")
    }

    pub fn post(&self, message: impl Display) -> Request {
        self.request("POST").json(message)
    }

    #[track_caller]
    pub fn call(&self, request: impl Display) -> Value {
        self.post(request).reply()
    }

    /// Sends a notification or an answer.
    #[track_caller]
    pub fn tell(&self, message: impl Display) {
        assert_eq!(self.post(message).send().expect_status(202).text(), "");
    }

    #[track_caller]
    pub fn listen(&self) -> Response {
        self.request("GET").header("Accept", "text/event-stream").send().expect_status(200)
    }

    #[track_caller]
    pub fn delete(&self) {
        assert_eq!(self.request("DELETE").send().expect_status(200).text(), "");
    }
}
