//! A simulated stdio server of either era, with every bad habit that real ones have.

use super::wire::{Sending, receive};
use super::world::{End, World};
use crate::base::Time;
use crate::mcp::{meta, version::MODERN};
use crate::reactor::os::{Role, Token};
use serde_json::{Value, json};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Default)]
pub struct Process {
    pub node: usize,
    /// `None` is the gateway.
    pub parent: Option<i32>,
    pub status: Option<ExitStatus>,
    pipes: Option<[End; 3]>,
    input: Vec<u8>,
    output: Sending,
    scheduled: Vec<(Time, Value)>,
    deaf_until: Time,
    exits_once_written: bool,
    ignores_eof: bool,
    ignores_term: bool,
    is_initialized: bool,
    /// Calls that wait for an answer, by the question's id.
    asking: Vec<Value>,
    listens: Vec<Value>,
}

impl Process {
    pub fn start(world: &mut World, node: usize, pipes: [End; 3]) -> i32 {
        world.last_pid += 2;
        let pid = world.last_pid;
        let deaf_until = if world.fault(10) { world.soon(3000) } else { world.soon(5) };
        let mut process = Self {
            node,
            pipes: Some(pipes),
            deaf_until,
            ignores_eof: world.fault(4),
            ignores_term: world.fault(4),
            ..Self::default()
        };
        if world.fault(5) {
            process.output.push(b"starting up\n\n{oops\n{\"level\":\"info\"}\n");
            world.write(pipes[2], b"a warning without a line break").ok();
        }
        if world.fault(5) {
            let daemon = Self { node, parent: Some(pid), ignores_term: world.fault(2), ..Self::default() };
            world.processes.insert(pid + 1, daemon);
        }
        world.processes.insert(pid, process);
        pid
    }

    pub fn signal(world: &mut World, pid: i32, signal: i32) {
        if signal == libc::SIGKILL || (signal == libc::SIGTERM && !world.processes[&pid].ignores_term) {
            Self::exit(world, pid, signal);
        }
    }

    fn exit(world: &mut World, pid: i32, status: i32) {
        let process = world.processes.get_mut(&pid).unwrap();
        process.status.get_or_insert(ExitStatus::from_raw(status));
        let node = process.node;
        process.pipes.take().into_iter().flatten().for_each(|end| world.close(end));
        world.processes.values_mut().for_each(|other| other.parent = other.parent.filter(|&parent| parent != pid));
        world.nodes[node].signals.push_back(libc::SIGCHLD);
        world.raise(Some((node, Token(Role::Processes, 0))), true, false);
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.scheduled
            .iter()
            .map(|it| it.0)
            .chain([self.deaf_until])
            .filter(|&due| due > now && self.status.is_none())
            .min()
    }

    pub fn step(world: &mut World, pid: i32) {
        let Some([stdin, stdout, _]) = world.processes[&pid].pipes else { return };
        let mut process = world.processes.remove(&pid).unwrap();
        let is_at_end = process.deaf_until <= world.now && !receive(world, stdin, &mut process.input);
        while let Some(end) = memchr::memchr(b'\n', &process.input) {
            let message = serde_json::from_slice(&process.input[..end]).expect("a server gets one JSON value a line");
            process.input.drain(..=end);
            process.handle(world, &message);
        }
        for (_, mut message) in process.scheduled.extract_if(.., |(due, _)| *due <= world.now) {
            message["jsonrpc"] = "2.0".into();
            process.output.push(super::wire::render(&message).as_bytes());
            process.output.push(b"\n");
        }
        process.output.flush(world, stdout);
        let exits = (is_at_end && !process.ignores_eof)
            || (process.exits_once_written && (process.output.is_empty() || world.fault(2)));
        world.processes.insert(pid, process);
        if exits {
            Self::exit(world, pid, 3 << 8);
        }
    }

    fn send(&mut self, due: Time, message: Value) {
        self.scheduled.push((due, message));
    }

    fn handle(&mut self, world: &mut World, message: &Value) {
        let (id, params, is_modern) = (&message["id"], &message["params"], world.is_server_modern);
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
            Some("subscriptions/listen") => return self.listens.push(id.clone()),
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
        let (arguments, due) = (&params["arguments"], world.soon(40));
        let mark = &arguments["mark"];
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
            "Hang" | "Cancel" | "Leave" => return,
            _ => {}
        }
        self.send(due, json!({ "id": id, "result": { "mark": mark, "padding": arguments["reply_bytes"] } }));
    }
}
