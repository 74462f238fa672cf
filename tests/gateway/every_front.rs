//! One set of scenarios, run over every front and every policy.

use crate::questions::first_answer;
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum ChildFor {
    Request,
    Client,
    Everyone,
}

struct Mode {
    gateway: Gateway,
    front: Front,
    child_for: ChildFor,
}

impl Mode {
    fn client(&self) -> Client {
        Client::open(&self.gateway, self.front)
    }

    /// Starts a call that waits at the gate `tag`, and returns the id that the child saw.
    fn hold(&self, client: &mut Client, id: impl Into<Value>, tag: &str) -> Value {
        client.send(held(id, tag));
        self.gateway.journal.wait_for_call(tag)["id"].take()
    }
}

fn children_follow_the_policy(mode: &Mode) {
    let (mut first, mut second) = (mode.client(), mode.client());
    let pid = |client: &mut Client| content(&client.call(describe()))["pid"].clone();
    let one = pid(&mut first);
    assert_eq!(one == pid(&mut first), mode.child_for != ChildFor::Request);
    assert_eq!(one == pid(&mut second), mode.child_for == ChildFor::Everyone);
    assert_eq!(first.call(request(1, "ping", json!({})))["result"], json!({}));
}

fn ids_come_back_byte_for_byte(mode: &Mode) {
    let mut client = mode.client();
    let ids = r#""1" 1 0 "" "abc" -7 9007199254740993 123456789012345678901234567890 1.0 1e2 "\u0041\"é""#;
    for id in ids.split(' ') {
        client.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list"}}"#));
        assert_contains(&client.receive_text(), &format!(r#""id":{id},"#));
    }
}

fn payloads_pass_byte_for_byte(mode: &Mode) {
    const ODD: &str = r#"{"z":9007199254740993, "a":[1.0,1e2,-0],"s":"\ud800\u00e9é\/","id":5}"#;
    let mut client = mode.client();
    let reply = format!("{{\"result\":{ODD},\"extra\":true,\"jsonrpc\":\"2.0\",\"id\":$ID}}");
    let steps = json!([{"write": reply.replace(r"\ud800", r"\udc00") + "\n"}, {"no_reply": true}]);
    let params = format!(r#"{{"name":"run","arguments":{{"steps":{steps},"odd":{ODD}}}}}"#);
    client.send(format!(
        "{{\r\n  \"jsonrpc\": \"2.0\", \"vendor\": 1,\n  \"params\":{params},\"method\":\"tools/call\",\"id\":7}}"
    ));
    assert_eq!(client.receive_text(), reply.replace(r"\ud800", r"\udc00").replace("$ID", "7"));
    assert_contains(&mode.gateway.journal.text(), &params);
    assert_contains(&mode.gateway.journal.text(), r#""vendor": 1"#);
}

fn progress_keeps_its_token_and_order(mode: &Mode) {
    let (mut client, mut bystander) = (mode.client(), mode.client());
    for token in [json!("7"), json!(7), json!(0)] {
        client.send(with_progress(run(1, "job", json!([{"progress": 1}, {"progress": 2}])), token.clone()));
        for step in [1, 2] {
            assert_eq!(client.receive()["params"], json!({"progressToken": token, "progress": step, "message": "job"}));
        }
        assert_eq!(content(&client.receive())["tag"], "job");
    }
    bystander.assert_nothing_received();
}

fn a_cancel_reaches_only_its_own_call(mode: &Mode) {
    let (mut client, mut other) = (mode.client(), mode.client());
    mode.hold(&mut other, "job", "kept");
    let upstream_id = mode.hold(&mut client, "job", "cancelled");
    client.send(cancel("job"));
    assert_eq!(mode.gateway.journal.wait_for(1, "notifications/cancelled")[0]["params"]["requestId"], upstream_id);
    mode.gateway.open_gate("cancelled");
    mode.gateway.open_gate("kept");
    assert_eq!(content(&other.receive())["tag"], "kept");
    client.assert_nothing_received();
    assert_eq!(mode.gateway.journal.received("notifications/cancelled").len(), 1);
}

fn a_question_is_answered(mode: &Mode) {
    let (mut client, mut bystander) = (mode.client(), mode.client());
    for method in [SAMPLING, ELICITATION] {
        client.send(run(0, "asker", json!([{"ask": method}])));
        let question = client.receive();
        assert_eq!(question["method"], method);
        client.send(answer(&question, method));
        assert_eq!(first_answer(&client.receive())["result"]["text"], method);
    }
    bystander.assert_nothing_received();
}

fn a_crash_fails_the_call_and_the_next_client_is_served(mode: &Mode) {
    let (mut client, mut bystander) = (mode.client(), mode.client());
    let reply = client.call(run("doomed", "", json!([{"exit": 42}])));
    assert_error(&reply, -32603, "MCP server process failed");
    assert_error(&reply, -32603, "42");
    assert_eq!(content(&mode.client().call(run(1, "next", json!([]))))["tag"], "next");
    bystander.send(echo(1, "unharmed"));
    let reply = std::iter::repeat_with(|| bystander.receive()).find(|message| message["id"] == 1).unwrap();
    assert_eq!(echoed(&reply), "unharmed");
}

fn a_disconnect_mid_call_leaves_no_record(mode: &Mode) {
    let mut client = mode.client();
    mode.hold(&mut client, 1, "abandoned");
    let server = mode.gateway.journal.entries("line").into_iter().find(|(_, line)| line.contains("abandoned"));
    let server = Process::find(server.unwrap().0).unwrap();
    drop(client);
    mode.gateway.assert_no_client_left();
    wait_until_equal("whether the child exists", mode.child_for == ChildFor::Everyone, || server.exists());
    mode.gateway.open_gate("abandoned");
    mode.client().assert_nothing_received();
}

fn overlapping_equal_ids_each_get_their_own_reply(mode: &Mode) {
    let mut client = mode.client();
    mode.hold(&mut client, 1, "first");
    mode.hold(&mut client, 1, "second");
    client.send(cancel(1));
    client.assert_nothing_received();
    for tag in ["second", "first"] {
        mode.gateway.open_gate(tag);
        let reply = client.receive();
        assert_eq!((&reply["id"], &content(&reply)["tag"]), (&json!(1), &json!(tag)));
    }
    assert_eq!(mode.gateway.journal.received("notifications/cancelled").len(), 0, "the cancel fitted two calls");
}

macro_rules! scenarios {
    ($start:expr; $($scenario:ident $($flags:literal)?),*) => {$(
        #[test]
        fn $scenario() {
            super::$scenario(&$start(concat!($($flags)?)));
        }
    )*};
}

macro_rules! modes {
    ($($name:ident: $front:ident, $child_for:ident, $flags:literal;)*) => {$(
        mod $name {
            use super::{ChildFor, Front, Mode, Setup};

            fn start(flags: &str) -> Mode {
                let gateway = Setup::new($flags).flags(flags).start();
                Mode { gateway, front: Front::$front, child_for: ChildFor::$child_for }
            }

            scenarios!(start;
                children_follow_the_policy,
                ids_come_back_byte_for_byte,
                payloads_pass_byte_for_byte,
                progress_keeps_its_token_and_order,
                a_cancel_reaches_only_its_own_call,
                a_question_is_answered,
                a_crash_fails_the_call_and_the_next_client_is_served,
                a_disconnect_mid_call_leaves_no_record "--sessionTimeout 1s",
                overlapping_equal_ids_each_get_their_own_reply
            );
        }
    )*};
}

modes! {
    stateless: Streamable, Request, "--outputTransport streamableHttp";
    stateless_with_spares: Streamable, Request, "--outputTransport streamableHttp --spares 1";
    stateless_shared: Streamable, Everyone, "--outputTransport streamableHttp --shared";
    stateful: Streamable, Client, "--outputTransport streamableHttp --stateful";
    stateful_with_spares: Streamable, Client, "--outputTransport streamableHttp --stateful --spares 1";
    stateful_shared: Streamable, Everyone, "--outputTransport streamableHttp --stateful --shared";
    sse: Sse, Everyone, "";
    sse_stateful: Sse, Client, "--stateful";
    sse_among_all_with_spares: Sse, Client, "--outputTransport all --spares 1";
    websocket: WebSocket, Everyone, "--outputTransport ws";
    websocket_stateful: WebSocket, Client, "--outputTransport ws --stateful";
    websocket_among_all: WebSocket, Client, "--outputTransport all";
}
