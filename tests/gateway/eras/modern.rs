//! Messages and requests of a 2026-07-28 client.

use crate::support::*;

pub const MODERN: &str = "2026-07-28";
pub const MODERN_FIXTURE: &str = "{fixture} --modern";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";

pub fn with_meta(mut request: Value, key: &str, value: impl Into<Value>) -> Value {
    request["params"]["_meta"][key] = value.into();
    request
}

/// Makes a request describe itself, as from a client that answers questions.
pub fn modern(request: Value) -> Value {
    let request = with_meta(request, CLIENT_INFO, json!({"name": "modern-tests", "version": "2"}));
    with_meta(with_meta(request, VERSION, MODERN), CAPABILITIES, answers_questions())
}

pub fn discover() -> Value {
    modern(request("discover", "server/discover", json!({})))
}

pub fn listen(id: impl Into<Value>, filter: Value) -> Value {
    modern(request(id, "subscriptions/listen", json!({"notifications": filter})))
}

/// A POST with the headers that mirror its body.
pub fn post(gateway: &Gateway, message: &Value) -> Request {
    mirror(gateway.post(message), message)
}

pub fn mirror(post: Request, message: &Value) -> Request {
    let post = post.header("MCP-Protocol-Version", MODERN).header("Mcp-Method", message["method"].as_str().unwrap());
    match message["params"]["name"].as_str().or(message["params"]["uri"].as_str()) {
        Some(name) => post.header("Mcp-Name", name),
        None => post,
    }
}

/// A call that makes the modern fixture ask each of `methods` in a round of its own.
pub fn ask_in_rounds(id: impl Into<Value>, tag: &str, methods: &[&str]) -> Value {
    let round = |method: &&str| json!({"question": {"method": method, "params": {"message": tag}}});
    call(id, "ask", json!({"tag": tag, "rounds": methods.iter().map(round).collect::<Vec<_>>()}))
}

#[track_caller]
pub fn questions(reply: &Value) -> &serde_json::Map<String, Value> {
    assert_eq!(reply["result"]["resultType"], "input_required", "in {reply}");
    reply["result"]["inputRequests"].as_object().expect("questions")
}

/// The request again, with the state of `reply` and `text` as the answer to each of its questions.
#[track_caller]
pub fn retry(original: &Value, reply: &Value, text: &str) -> Value {
    let mut retry = original.clone();
    retry["id"] = format!("retry-{text}").into();
    retry["params"]["requestState"] = reply["result"]["requestState"].clone();
    retry["params"]["inputResponses"] = questions(reply).keys().map(|key| (key, json!({"text": text}))).collect();
    retry
}

/// The texts that reached either fixture as answers, in order.
#[track_caller]
pub fn answer_texts(reply: &Value) -> Vec<&str> {
    let answers = content(reply)["answers"].as_array().unwrap().iter();
    answers.map(|it| it.get("result").unwrap_or(&it["question"])["text"].as_str().unwrap_or("no answer")).collect()
}

/// Steps that make a fixture answer with these members in place of its own result.
pub fn replying(members: Value) -> Value {
    let members = members.to_string();
    json!([{"write": format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,{}\n", &members[1..])}, {"no_reply": true}])
}
