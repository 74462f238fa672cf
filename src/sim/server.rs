//! A simulated stdio server of either era, with every bad habit that real ones have.

use super::wire::{Unsent, receive};
use super::world::{End, Habits, Process, World};
use crate::base::Time;
use crate::mcp::{meta, version::MODERN};
use serde_json::{Value, json};

#[derive(Default)]
pub struct SimServer {
    input: Vec<u8>,
    output: Unsent,
    scheduled: Vec<(Time, Value)>,
    deaf_until: Time,
    exits_once_written: bool,
    ignores_eof: bool,
    is_initialized: bool,
    /// Calls that wait for an answer, by the question's id.
    asking: Vec<Value>,
    listens: Vec<Value>,
    owner: Option<String>,
    pid: i32,
}

impl SimServer {
    pub fn new(pid: i32, habits: Habits, owner: Option<String>) -> Self {
        let mut server =
            Self { deaf_until: habits.deaf_until, ignores_eof: habits.ignores_eof, owner, pid, ..Self::default() };
        if habits.prints_banner {
            server.output.push(b"starting up\n\n{oops\n{\"level\":\"info\"}\n");
        }
        server
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.scheduled.iter().map(|it| it.0).chain([self.deaf_until]).filter(|&due| due > now && due != Time::MAX).min()
    }

    pub fn step(&mut self, world: &mut World, [stdin, stdout, _]: [End; 3]) {
        let is_at_end = self.deaf_until <= world.now && !receive(world, stdin, &mut self.input);
        while let Some(end) = memchr::memchr(b'\n', &self.input) {
            let message = serde_json::from_slice(&self.input[..end]).expect("a server gets one JSON value a line");
            self.input.drain(..=end);
            self.handle(world, &message);
        }
        for (_, mut message) in self.scheduled.extract_if(.., |(due, _)| *due <= world.now) {
            message["jsonrpc"] = "2.0".into();
            self.output.push(super::wire::render(&message).as_bytes());
            self.output.push(b"\n");
        }
        self.output.flush(world, stdout);
        let exits =
            (is_at_end && !self.ignores_eof) || (self.exits_once_written && (self.output.is_empty() || world.fault(2)));
        if exits {
            Process::exit(world, self.pid, 3 << 8);
        }
    }

    fn send(&mut self, due: Time, message: Value) {
        self.scheduled.push((due, message));
    }

    fn handle(&mut self, world: &mut World, message: &Value) {
        let id = &message["id"];
        let params = &message["params"];
        let is_modern = world.is_server_modern;
        let capabilities = json!({ "tools": { "listChanged": true } });
        let result = match message["method"].as_str() {
            None => return self.handle_answer(world, message),
            Some(_) if id.is_null() => return,
            Some("initialize") if !is_modern => {
                assert!(!std::mem::replace(&mut self.is_initialized, true), "a child is initialized once");
                json!({ "protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": { "name": "sim", "version": "1" } })
            }
            Some("server/discover") if is_modern => {
                json!({ "supportedVersions": [MODERN], "capabilities": capabilities })
            }
            Some("server/discover") if world.random.bool() => return self.exits_once_written = world.random.bool(),
            Some("initialize" | "server/discover") => {
                return self
                    .send(world.now, json!({ "id": id, "error": { "code": -32601, "message": "Method not found" } }));
            }
            Some("ping") => json!({}),
            Some("subscriptions/listen") => return self.listens.push(id.clone()),
            Some("tools/list") if world.has_paged_lists && params["cursor"].is_null() => {
                let description = "x".repeat(world.description_bytes);
                json!({ "tools": [{ "name": "first", "description": description, "owner": self.owner }], "nextCursor": "next" })
            }
            Some("tools/list") if world.has_paged_lists && world.fault(4) => {
                let error = json!({ "id": id, "error": { "code": -32603, "message": "Failed halfway" } });
                return match world.random.u8(..3) {
                    0 => self.exits_once_written = true,
                    1 => self.send(world.now, error),
                    _ => {}
                };
            }
            Some("tools/list") => json!({ "tools": [{ "name": "work", "inputSchema": { "type": "object" } }] }),
            Some(_) => {
                assert_eq!(
                    (params["_meta"][meta::VERSION] == MODERN, self.is_initialized),
                    (is_modern, !is_modern),
                    "one era is spoken"
                );
                return self.call(world, id, params);
            }
        };
        self.send(world.now, json!({ "id": id, "result": result }));
    }

    fn handle_answer(&mut self, world: &mut World, answer: &Value) {
        let position =
            self.asking.iter().position(|call| call["question"] == answer["id"]).expect("an answer has its question");
        let call = self.asking.swap_remove(position);
        let result = json!({ "mark": call["mark"], "answer": answer["result"]["content"]["mark"], "isError": !answer["error"].is_null() });
        self.send(world.now, json!({ "id": call["id"], "result": result }));
    }

    fn call(&mut self, world: &mut World, id: &Value, params: &Value) {
        let arguments = &params["arguments"];
        let due = world.soon(40);
        let mark = &arguments["mark"];
        assert_eq!(params["name"], "work", "a server gets its own name for a tool");
        if let Some(confirmed) = &world.marks_confirmed {
            assert!(
                confirmed.contains(&mark.to_string()) && arguments["site"] == "ours",
                "{mark} runs against its rule"
            );
        }
        if !params["requestState"].is_null() {
            assert_eq!(params["requestState"], *mark, "a server gets its own state back");
            let result = json!({ "mark": mark, "answer": params["inputResponses"]["key"]["content"]["mark"] });
            return self.send(due, json!({ "id": id, "result": result }));
        }
        assert!(world.marks_run.insert(mark.to_string()), "{mark} has run twice");
        let question = json!({ "method": "elicitation/create", "params": { "message": "?", "mark": mark } });
        match arguments["kind"].as_str().unwrap() {
            "Progress" => {
                let progress = |done: u32| json!({ "progressToken": params["_meta"]["progressToken"], "progress": done, "mark": mark });
                (1..=3).for_each(|done| {
                    self.send(world.now, json!({ "method": "notifications/progress", "params": progress(done) }))
                });
            }
            "Announce" => {
                let tags = if world.is_server_modern {
                    self.listens.iter().map(|id| json!({ meta::SUBSCRIPTION: id })).collect()
                } else {
                    vec![json!({})]
                };
                tags.into_iter().for_each(|tag| {
                    self.send(
                        world.now,
                        json!({ "method": "notifications/tools/list_changed", "params": { "_meta": tag } }),
                    )
                });
            }
            "Ask" | "LeaveAsked" if world.is_server_modern => {
                let result = json!({ "resultType": "input_required", "inputRequests": { "key": question }, "requestState": mark });
                return self.send(due, json!({ "id": id, "result": result }));
            }
            "Ask" | "LeaveAsked" => {
                self.asking.push(json!({ "question": mark, "id": id, "mark": mark }));
                return self
                    .send(due, json!({ "id": mark, "method": question["method"], "params": question["params"] }));
            }
            "Crash" => return self.exits_once_written = true,
            "Deafen" => self.deaf_until = world.soon(8000),
            "Freeze" => return self.deaf_until = Time::MAX,
            "Hang" | "Cancel" | "Leave" => return,
            _ => {}
        }
        let result = json!({
            "mark": mark, "padding": arguments["reply_bytes"], "owner": self.owner, "content": [], "pid": self.pid,
        });
        self.send(due, json!({ "id": id, "result": result }));
    }
}
