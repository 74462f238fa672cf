use super::*;
use crate::eras::modern::*;

fn compact() -> Gateway {
    serving(json!({"a": and(fixture_entry(), "denyTools", json!(["describe"])), "b": modern_entry()}))
        .flags("--compact")
        .start()
}

fn through(request: Value) -> Value {
    call(request["id"].clone(), "call_tool", request["params"].clone())
}

#[test]
fn three_tools_find_describe_and_call_the_others_past_the_same_filters() {
    let gateway = compact();
    let ask = |tool, arguments| gateway.post(call(1, tool, arguments)).reply()["result"].take();
    assert_eq!(listed(&gateway.post(list_tools(1)).reply()), "search_tools describe_tool call_tool");
    assert_eq!(gateway.journal.starts(), 0);
    assert_eq!(ask("search_tools", json!({"query": "Echo describe"}))["content"][0]["text"], "a__echo: \nb__echo: ");
    let definition = parse(ask("describe_tool", json!({"name": "a__echo"}))["content"][0]["text"].as_str().unwrap());
    assert_eq!(definition, json!({"name": "a__echo", "inputSchema": {"type": "object"}}));
    assert_eq!(echoed(&gateway.post(through(at("a", echo(1, "inner")))).reply()), "inner");

    assert_eq!(ask("describe_tool", json!({"name": "a__describe"}))["isError"], true);
    assert_error(&gateway.post(through(at("a", describe()))).reply(), -32602, "not available");
    assert_error(&gateway.post(through(through(echo(1, "")))).reply(), -32602, "another tool");
    assert_error(
        &gateway.post(call(1, "call_tool", json!({"name": "a__echo", "text": "lost"}))).reply(),
        -32602,
        "inside",
    );
}

#[test]
fn a_modern_client_needs_no_header_for_a_parameter_and_can_be_asked() {
    let gateway = compact();
    let marked = modern(through(call(1, "b__echo", json!({"region": "north"}))));
    assert_eq!(content(&post(&gateway, &marked).reply())["arguments"]["region"], "north");
    let asking = modern(through(at("a", run(1, "", json!([{"ask": ELICITATION}])))));
    let first = post(&gateway, &asking).reply();
    assert_eq!(answer_texts(&post(&gateway, &retry(&asking, &first, "yes")).reply()), ["yes"]);
}
