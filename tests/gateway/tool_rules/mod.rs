//! `toolRules`, `--pinFile` and `--auditFile`.

mod arguments;
mod audit;
mod confirming;
mod pins;

use crate::eras::modern::*;
use crate::operations::servers::*;
use crate::operations::status::outcome;
use crate::support::*;
use std::fs;

const TOOLS: &str = "tools.json";

fn tool_list(tools: Value) -> String {
    json!({"tools": tools}).to_string()
}

fn usual_tools() -> Value {
    let schema = json!({"type": "object", "properties": {"repo": {}, "text": {}}, "required": ["repo", "text"]});
    json!([
        {"name": "echo", "description": "Says it back.", "inputSchema": schema},
        {"name": "run", "inputSchema": {"type": "object"}},
        {"name": "describe", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
    ])
}

/// Serves the fixture as `a`, with these keys in its entry.
fn serving_with(mut entry: Value) -> Setup {
    entry["command"] = fixture_entry()["command"].take();
    serving(json!({"a": entry})).file(TOOLS, &tool_list(usual_tools()))
}

fn ruled(rules: Value) -> Setup {
    serving_with(json!({"toolRules": rules}))
}

fn with_callers(setup: Setup, callers: Value) -> Setup {
    setup.flags("--callers callers.json").file("callers.json", &json!({"callers": callers}).to_string())
}

#[track_caller]
fn assert_refused(reply: &Value, cause: &str) {
    assert_eq!(reply["result"]["isError"], true, "in {reply}");
    assert_contains(reply["result"]["content"][0]["text"].as_str().unwrap(), cause);
}

/// The parameters of each call that has reached a server.
fn calls_run(gateway: &Gateway) -> Vec<Value> {
    gateway.journal.received("tools/call").into_iter().map(|mut call| call["params"].take()).collect()
}

fn respond(question: &Value, action: &str) -> Value {
    assert_eq!(question["method"], ELICITATION, "in {question}");
    json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}})
}

/// A modern client's retry with its user's answer.
fn retry_with(original: &Value, asking: &Value, action: &str) -> Value {
    let mut again = retry(original, asking, action);
    again["params"]["inputResponses"]["confirm"] = json!({"action": action});
    again
}
