//! JSON-RPC messages to send, and checks on those that come back.

use serde_json::{Value, json};

pub const LATEST: &str = "2025-11-25";
pub const WITH_BATCHES: &str = "2025-03-26";
pub const SAMPLING: &str = "sampling/createMessage";
pub const ELICITATION: &str = "elicitation/create";

#[track_caller]
pub fn parse(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("{error} in {text:.500}"),
    }
}

#[track_caller]
pub fn expect_reply(message: Value, request: &Value) -> Value {
    assert!(message["id"] == request["id"] && message.get("method").is_none(), "expected a reply, got {message}");
    message
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn initialize(version: &str, capabilities: Value) -> Value {
    let info = json!({"name": "tests", "version": "1"});
    request(
        "hello",
        "initialize",
        json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}),
    )
}

pub fn answers_questions() -> Value {
    json!({"sampling": {}, "elicitation": {}})
}

pub fn initialized() -> Value {
    notification("notifications/initialized", json!({}))
}

pub fn list_tools(id: impl Into<Value>) -> Value {
    request(id, "tools/list", json!({}))
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    request(id, "tools/call", json!({"name": tool, "arguments": arguments}))
}

pub fn echo(id: impl Into<Value>, text: &str) -> Value {
    call(id, "echo", json!({"text": text}))
}

pub fn describe() -> Value {
    call("describe", "describe", json!({}))
}

/// A call that makes the fixture perform `steps`. The tag comes back in its result, progress and questions.
pub fn run(id: impl Into<Value>, tag: &str, steps: Value) -> Value {
    call(id, "run", json!({"tag": tag, "steps": steps}))
}

/// A call that stays open until the gate named by its tag is opened.
pub fn held(id: impl Into<Value>, tag: &str) -> Value {
    run(id, tag, json!([{"await": tag}]))
}

/// A call whose `result.filler` is a string of this many bytes.
pub fn large_reply(id: impl Into<Value>, bytes: usize) -> Value {
    let opening = r#"{"jsonrpc":"2.0","id":$ID,"result":{"filler":""#;
    run(id, "large", json!([{"write": opening}, {"write_filler": bytes}, {"write": "\"}}\n"}, {"no_reply": true}]))
}

/// Steps that write `times` log messages of about `bytes` each.
pub fn log_flood(times: usize, bytes: usize) -> Value {
    let opening = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":""#;
    json!({"repeat": {"times": times, "steps": [{"write": opening}, {"write_filler": bytes}, {"write": "\"}}\n"}]}})
}

pub fn with_progress(mut request: Value, token: impl Into<Value>) -> Value {
    request["params"]["_meta"] = json!({"progressToken": token.into()});
    request
}

pub fn cancel(id: impl Into<Value>) -> Value {
    notification("notifications/cancelled", json!({"requestId": id.into()}))
}

pub fn answer(question: &Value, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": question["id"], "result": {"text": text}})
}

/// What one of the fixture's tools returned.
#[track_caller]
pub fn content(reply: &Value) -> &Value {
    let content = &reply["result"]["structuredContent"];
    assert!(content.is_object(), "not a tool's result: {reply}");
    content
}

#[track_caller]
pub fn echoed(reply: &Value) -> &str {
    content(reply)["arguments"]["text"].as_str().expect("a result of echo")
}

#[track_caller]
pub fn tool_names(reply: &Value) -> Vec<&str> {
    let Some(tools) = reply["result"]["tools"].as_array() else { panic!("not a list of tools: {reply}") };
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_error(reply: &Value, code: i64, part_of_message: &str) {
    assert_eq!(reply["error"]["code"], code, "in {:.500}", reply.to_string());
    super::assert_contains(reply["error"]["message"].as_str().unwrap(), part_of_message);
}
