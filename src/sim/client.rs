//! A simulated client on any front and of either era. It checks that all it gets is its own.

use super::wire::{Arrival, Wire, WireFormat, render};
use super::world::World;
use crate::base::Time;
use crate::mcp::{meta, version::MODERN};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientTransport {
    Streamable,
    Sse,
    WebSocket,
    Stdio,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Initialize,
    Echo,
    List,
    Progress,
    Announce,
    Ask,
    Cancel,
    /// The client hangs up while the call runs.
    Leave,
    /// The client never answers the question.
    LeaveAsked,
    /// The stream breaks, and the client resumes it.
    Resume,
    Crash,
    Deafen,
    Hang,
}

pub struct PlannedCall {
    pub kind: Behaviour,
    pub tool: String,
    pub mark: String,
    pub request_bytes: usize,
    pub reply_bytes: usize,
    /// When it is sent, and then when it is cancelled or left.
    pub due: Option<Time>,
    pub is_sent: bool,
    pub outcome: Option<Value>,
    /// It need have no outcome: its client gave it up, or lost its connection.
    pub is_excused: bool,
}

pub struct SimClient {
    pub front: ClientTransport,
    pub is_modern: bool,
    pub token: Option<String>,
    pub calls: Vec<PlannedCall>,
    /// Each with the call whose response it carries.
    pub wires: Vec<(Wire, Option<usize>)>,
    pub reads_from: Time,
    /// The session id, or the SSE endpoint.
    pub session: Option<String>,
    pub is_open: bool,
    pub is_lost: bool,
}

impl SimClient {
    pub fn connect(&mut self, world: &mut World) {
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
        match self.front {
            ClientTransport::Sse => self.request(world, None, WireFormat::Http, "GET /sse", "", ""),
            ClientTransport::WebSocket => self.request(world, None, WireFormat::Upgrading, "GET /message", upgrade, ""),
            ClientTransport::Streamable | ClientTransport::Stdio => self.is_open = true,
        }
    }

    fn request(
        &mut self,
        world: &mut World,
        call: Option<usize>,
        framing: WireFormat,
        line: &str,
        headers: &str,
        body: &str,
    ) {
        let Ok(end) = world.connect(0) else { return self.is_lost = true };
        let session = self
            .session
            .as_ref()
            .filter(|_| self.front == ClientTransport::Streamable)
            .map(|id| format!("Mcp-Session-Id: {id}\r\n"));
        let common = "Host: sim\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
        let body = match world.random.bool() {
            true if !body.is_empty() => {
                format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
            }
            _ => format!("Content-Length: {}\r\n\r\n{body}", body.len()),
        };
        let mut wire = Wire::new(end, framing);
        let key = self.token.as_ref().map(|token| format!("X-API-Key: {token}\r\n"));
        let headers = key.unwrap_or_default() + headers;
        wire.sending
            .push(format!("{line} HTTP/1.1\r\n{common}{}{headers}{body}", session.unwrap_or_default()).as_bytes());
        self.wires.push((wire, call));
    }

    fn send(&mut self, world: &mut World, call: Option<usize>, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let name = message["params"]["name"].as_str().map_or(String::new(), |name| format!("Mcp-Name: {name}\r\n"));
        let method = message["method"].as_str().unwrap_or_default();
        let mirrored = format!("MCP-Protocol-Version: {MODERN}\r\nMcp-Method: {method}\r\n{name}");
        match self.front {
            ClientTransport::Streamable => self.request(
                world,
                call,
                WireFormat::Http,
                "POST /mcp",
                if self.is_modern { &mirrored } else { "" },
                &render(&message),
            ),
            ClientTransport::Sse => self.request(
                world,
                call,
                WireFormat::Http,
                &format!("POST {}", self.session.as_ref().unwrap()),
                "",
                &render(&message),
            ),
            ClientTransport::WebSocket | ClientTransport::Stdio => {
                self.wires.first_mut().into_iter().for_each(|(wire, _)| wire.send_frame(&render(&message)))
            }
        }
    }

    /// Over Streamable HTTP calls overlap under one id, and everywhere different clients use the same ids.
    fn id(&self, index: usize) -> Value {
        json!(if self.front == ClientTransport::Streamable && self.calls[index].kind != Behaviour::Cancel {
            1000
        } else {
            index
        })
    }

    fn send_call(&mut self, world: &mut World, index: usize, retry: Option<&Value>) {
        let id = self.id(index);
        let call = &self.calls[index];
        let capabilities = json!({ "elicitation": {} });
        if call.kind == Behaviour::Initialize {
            let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": { "name": "sim", "version": "1" } });
            return self.send(world, Some(index), json!({ "id": id, "method": "initialize", "params": params }));
        }
        let arguments = json!({ "kind": format!("{:?}", call.kind), "mark": call.mark, "padding": call.request_bytes, "reply_bytes": call.reply_bytes });
        let (method, mut params) = match call.kind {
            Behaviour::List => ("tools/list", json!({})),
            _ => ("tools/call", json!({ "name": call.tool, "arguments": arguments, "_meta": { "progressToken": id } })),
        };
        if self.is_modern {
            (params["_meta"][meta::VERSION], params["_meta"][meta::CAPABILITIES]) = (MODERN.into(), capabilities);
        }
        if let Some(result) = retry {
            params["requestState"] = result["requestState"].clone();
            for (key, question) in result["inputRequests"].as_object().unwrap() {
                params["inputResponses"][key] = self.answer(world, &question["params"]);
            }
        }
        self.send(world, Some(index), json!({ "id": id, "method": method, "params": params }));
    }

    fn owner_of(&self, mark: &Value) -> usize {
        self.calls
            .iter()
            .position(|call| *mark == *call.mark)
            .unwrap_or_else(|| panic!("{mark} belongs to another call"))
    }

    fn answer(&self, world: &mut World, params: &Value) -> Value {
        let shown =
            params["message"].as_str().and_then(|text| text.lines().find_map(|it| it.strip_prefix(r#""mark": "#)));
        if let Some(mark) = shown {
            self.owner_of(&mark.parse().unwrap());
            assert!(world.marks_confirmed.as_mut().unwrap().insert(mark.into()), "{mark} is confirmed twice");
            return json!({ "action": "accept" });
        }
        if !world.asks_any_client {
            self.owner_of(&params["mark"]);
        }
        json!({ "action": "accept", "content": { "mark": params["mark"] } })
    }

    fn ignores(&self, question: &Value) -> bool {
        self.calls.iter().any(|call| question["mark"] == *call.mark && call.kind == Behaviour::LeaveAsked)
    }

    fn may_send(&self, index: usize) -> bool {
        self.is_open && !self.is_lost && (self.is_modern || index == 0 || self.calls[0].outcome.is_some())
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.calls.iter().filter_map(|call| call.due).chain([self.reads_from]).filter(|&due| due > now).min()
    }

    pub fn is_done(&self) -> bool {
        self.is_lost || self.calls.iter().all(|call| call.outcome.is_some() || call.is_excused)
    }

    pub fn step(&mut self, world: &mut World) {
        for index in 0..self.calls.len() {
            if self.may_send(index) && self.calls[index].due.take_if(|due| *due <= world.now).is_some() {
                self.act(world, index);
            }
        }
        for position in (0..self.wires.len()).rev() {
            let (wire, call) = &mut self.wires[position];
            wire.sending.flush(world, wire.end);
            let call = *call;
            let arrivals = if self.reads_from <= world.now { wire.receive(world) } else { Vec::new() };
            for arrival in arrivals {
                match arrival {
                    Arrival::Head { status, session } => {
                        (self.is_open, self.session) = (self.is_open || status == 101, session.or(self.session.take()))
                    }
                    Arrival::Endpoint(path) => (self.is_open, self.session) = (true, Some(path)),
                    Arrival::Message(message) => self.handle_message(world, call, &message),
                    Arrival::End { is_whole } => self.end_wire(world, position, is_whole),
                }
            }
        }
    }

    fn act(&mut self, world: &mut World, index: usize) {
        let call = &mut self.calls[index];
        if !std::mem::replace(&mut call.is_sent, true) {
            call.due =
                matches!(call.kind, Behaviour::Cancel | Behaviour::Leave | Behaviour::Resume).then(|| world.soon(60));
            return self.send_call(world, index, None);
        }
        let kind = call.kind;
        let position = self.wires.iter().position(|(_, call)| *call == Some(index));
        let last_event = position.and_then(|position| self.wires[position].0.response.events.last_id.clone());
        if call.outcome.is_some()
            || (kind == Behaviour::Resume && (last_event.is_none() || self.front != ClientTransport::Streamable))
        {
            return;
        }
        call.is_excused = kind != Behaviour::Resume;
        if kind == Behaviour::Cancel && !(self.is_modern && self.front == ClientTransport::Streamable) {
            return self.send(
                world,
                None,
                json!({ "method": "notifications/cancelled", "params": { "requestId": index } }),
            );
        }
        if let Some(position) = position.filter(|_| self.front == ClientTransport::Streamable) {
            let end = self.wires.remove(position).0.end;
            if world.random.bool() { world.reset(end) } else { world.close(end) }
        }
        if let Some(id) = last_event.filter(|_| kind == Behaviour::Resume) {
            self.request(world, Some(index), WireFormat::Http, "GET /mcp", &format!("Last-Event-ID: {id}\r\n"), "");
        }
    }

    fn end_wire(&mut self, world: &mut World, position: usize, is_whole: bool) {
        let (wire, call) = self.wires.remove(position);
        world.close(wire.end);
        self.is_lost |= position == 0 && self.front != ClientTransport::Streamable;
        let Some(index) = call else { return };
        let is_retried = self.wires.iter().any(|(_, other)| *other == call);
        let call = &mut self.calls[index];
        call.is_excused |= !is_whole && world.has_faults;
        self.is_lost |= call.is_excused && call.kind == Behaviour::Initialize;
        let is_settled =
            call.outcome.is_some() || call.is_excused || is_retried || self.front != ClientTransport::Streamable;
        assert!(is_settled, "the response to {} ended without a reply", call.mark);
    }

    fn handle_message(&mut self, world: &mut World, carried: Option<usize>, message: &Value) {
        let params = &message["params"];
        let result = &message["result"];
        match message["method"].as_str() {
            Some("elicitation/create") if self.ignores(params) => {}
            Some("elicitation/create") => {
                let answer = json!({ "id": message["id"], "result": self.answer(world, params) });
                self.send(world, None, answer)
            }
            Some("notifications/progress") => {
                let index = self.owner_of(&params["mark"]);
                assert!(
                    params["progressToken"] == self.id(index) && carried.is_none_or(|it| it == index),
                    "progress belongs to another call"
                );
            }
            Some(_) => {}
            None => {
                let named =
                    message["id"].as_u64().filter(|_| self.front != ClientTransport::Streamable).map(|id| id as usize);
                let Some(index) = carried.or(named) else { return };
                assert!(message["id"].is_null() || message["id"] == self.id(index), "a reply has its request's id");
                if result["resultType"] != "input_required" {
                    self.conclude(world, index, message);
                } else if self.calls[index].kind == Behaviour::LeaveAsked {
                    self.calls[index].is_excused = true;
                } else {
                    self.send_call(world, index, Some(result));
                }
            }
        }
    }

    fn conclude(&mut self, world: &mut World, index: usize, reply: &Value) {
        let call = &mut self.calls[index];
        let result = &reply["result"];
        assert!(call.outcome.replace(reply.clone()).is_none(), "{} has two outcomes", call.mark);
        for mark in [&result["mark"], &result["answer"]] {
            assert!(mark.is_null() || *mark == *call.mark, "{mark} belongs to another call");
        }
        assert!(result["padding"].as_str().is_none_or(|padding| padding.len() == call.reply_bytes), "a reply is whole");
        assert!(
            !reply["error"]["message"].to_string().contains("calls a minute"),
            "a caller has paid for another's calls"
        );
        for item in result["tools"].as_array().into_iter().flatten().chain([result]) {
            assert!(
                item["owner"].as_str().is_none_or(|it| Some(it) == self.token.as_deref()),
                "{item} is another caller's"
            );
        }
        if call.kind == Behaviour::Initialize {
            self.is_lost |= result.is_null();
            self.send(world, None, json!({ "method": "notifications/initialized" }));
            if self.front == ClientTransport::Streamable && world.random.bool() {
                self.request(world, None, WireFormat::Http, "GET /mcp", "", "");
            }
        }
    }

    /// Tries to end another caller's session, which must not be found.
    pub fn intrude(&mut self, world: &mut World, session: &str) -> Option<Wire> {
        let own = self.session.take();
        let before = self.wires.len();
        self.request(world, None, WireFormat::Http, "DELETE /mcp", &format!("Mcp-Session-Id: {session}\r\n"), "");
        self.session = own;
        self.wires.drain(before..).next().map(|(wire, _)| wire)
    }

    /// Some say goodbye, and most just vanish.
    pub fn leave(&mut self, world: &mut World) {
        if self.front == ClientTransport::Streamable && self.session.is_some() && world.random.bool() {
            self.request(world, None, WireFormat::Http, "DELETE /mcp", "", "");
        }
        for (mut wire, _) in self.wires.drain(..) {
            wire.sending.flush(world, wire.end);
            world.close(wire.end);
        }
    }
}
