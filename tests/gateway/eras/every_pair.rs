//! One set of scenarios, run for all four pairs of eras over every front and every policy.

use super::modern::*;
use crate::remotes::host::Host;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Era {
    Legacy,
    Modern,
}

enum Wire {
    Connected(Client),
    /// A modern client over HTTP has only the response to its present request.
    Posts(Option<Connection>, Option<Response>),
    Stdio(Host),
}

struct Pair {
    gateway: Gateway,
    wire: Wire,
    client: Era,
    server: Era,
}

impl Pair {
    /// Without a front, the gateway serves its own stdio.
    fn start(flags: &str, front: Option<Front>, client: Era, server: Era) -> Self {
        let setup = Setup::new(flags).command(if server == Era::Modern { MODERN_FIXTURE } else { "{fixture}" });
        let Some(front) = front else {
            let (gateway, mut host) = Host::start(setup);
            if client == Era::Legacy {
                host.shake_hands();
            }
            return Self { gateway, wire: Wire::Stdio(host), client, server };
        };
        let gateway = setup.start();
        let wire = match (client, front) {
            (Era::Legacy, _) => Wire::Connected(Client::open(&gateway, front)),
            (Era::Modern, Front::Streamable) => Wire::Posts(None, None),
            (Era::Modern, _) => Wire::Connected(Client::connect(&gateway, front)),
        };
        Self { gateway, wire, client, server }
    }

    fn send_as_is(&mut self, message: &Value) {
        match &mut self.wire {
            Wire::Connected(client) => client.send(message),
            Wire::Posts(..) => self.wire = Wire::Posts(Some(post(&self.gateway, message).begin()), None),
            Wire::Stdio(host) => host.send(message),
        }
    }

    /// Returns the request as it was sent.
    fn send(&mut self, request: Value) -> Value {
        let request = if self.client == Era::Modern { modern(request) } else { request };
        self.send_as_is(&request);
        request
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        match &mut self.wire {
            Wire::Connected(client) => client.receive(),
            Wire::Posts(sent, response) => response.get_or_insert_with(|| sent.take().unwrap().response()).message(),
            Wire::Stdio(host) => host.receive(),
        }
    }

    #[track_caller]
    fn call(&mut self, request: Value) -> Value {
        let request = self.send(request);
        let reply = self.receive();
        assert_eq!(reply["id"], request["id"], "in {reply}");
        reply
    }
}

fn a_result_has_the_shape_of_the_clients_era(mut pair: Pair) {
    let is_modern = pair.client == Era::Modern;
    let list = pair.call(list_tools("7"));
    assert!(tool_names(&list).contains(&"echo"));
    for member in ["resultType", "ttlMs", "cacheScope", "_meta"] {
        assert_eq!(list["result"].get(member).is_some(), is_modern, "{member} in {list}");
    }
    let reply = pair.call(with_meta(echo(0, "héllo"), "traceparent", "00-1-2-01"));
    assert_eq!(echoed(&reply), "héllo");
    assert_eq!(reply["result"]["resultType"] == "complete", is_modern);

    let meta = &pair.gateway.journal.received("tools/call")[0]["params"]["_meta"];
    assert_eq!(meta["traceparent"], "00-1-2-01");
    for key in [VERSION, CAPABILITIES, CLIENT_INFO] {
        assert_eq!(meta.get(key).is_some(), pair.server == Era::Modern, "{key} in {meta}");
    }
}

fn progress_keeps_its_token_and_order(mut pair: Pair) {
    pair.send(with_progress(run(1, "job", json!([{"progress": 1}, {"progress": 2}])), "token"));
    for step in [1, 2] {
        assert_eq!(pair.receive()["params"], json!({"progressToken": "token", "progress": step, "message": "job"}));
    }
    assert_eq!(content(&pair.receive())["tag"], "job");
}

fn two_rounds_of_questions_are_answered(mut pair: Pair) {
    let request = pair.send(match pair.server {
        Era::Legacy => run(1, "asker", json!([{"ask": ELICITATION}, {"ask": SAMPLING}])),
        Era::Modern => ask_in_rounds(1, "asker", &[ELICITATION, SAMPLING]),
    });
    for method in [ELICITATION, SAMPLING] {
        let message = pair.receive();
        let (question, response) = match pair.client {
            Era::Legacy => (&message, answer(&message, method)),
            Era::Modern => (questions(&message).values().next().unwrap(), retry(&request, &message, method)),
        };
        assert_eq!((&question["method"], &question["params"]["message"]), (&json!(method), &json!("asker")));
        pair.send_as_is(&response);
    }
    assert_eq!(answer_texts(&pair.receive()), [ELICITATION, SAMPLING]);
    let expected = if pair.server == Era::Legacy { 1 } else { 3 };
    assert_eq!(pair.gateway.journal.received("tools/call").len(), expected);
}

fn a_cancel_names_the_call_as_the_server_knows_it(mut pair: Pair) {
    pair.send(held("job", "cancelled"));
    let upstream_id = pair.gateway.journal.wait_for_call("cancelled")["id"].take();
    match pair.wire {
        Wire::Posts(..) => pair.wire = Wire::Posts(None, None),
        Wire::Connected(_) | Wire::Stdio(_) => pair.send_as_is(&cancel("job")),
    }
    let cancels = || pair.gateway.journal.received("notifications/cancelled");
    wait_until("the cancel", || cancels().iter().any(|cancel| cancel["params"]["requestId"] == upstream_id));
    pair.gateway.open_gate("cancelled");
    assert_eq!(echoed(&pair.call(echo(2, "next"))), "next");
}

fn errors_keep_their_code_and_a_crash_is_named(mut pair: Pair) {
    assert_error(&pair.call(run(1, "", json!([{"fail": 1234}]))), 1234, "told to fail");
    assert_error(&pair.call(request(2, "vendor/unknown", json!({}))), -32601, "");
    assert_error(&pair.call(run(3, "", json!([{"exit": 42}]))), -32603, "42");
}

macro_rules! scenarios {
    ($flags:expr, $front:expr; $($scenario:ident),*) => {$(
        #[test]
        fn $scenario() {
            for client in [Era::Legacy, Era::Modern] {
                for server in [Era::Legacy, Era::Modern] {
                    println!("{client:?} client, {server:?} server");
                    super::$scenario(Pair::start($flags, $front, client, server));
                }
            }
        }
    )*};
}

macro_rules! modes {
    ($($name:ident: $front:expr, $flags:literal;)*) => {$(
        mod $name {
            use super::*;

            scenarios!($flags, $front;
                a_result_has_the_shape_of_the_clients_era,
                progress_keeps_its_token_and_order,
                two_rounds_of_questions_are_answered,
                a_cancel_names_the_call_as_the_server_knows_it,
                errors_keep_their_code_and_a_crash_is_named
            );
        }
    )*};
}

modes! {
    stateless: Some(Front::Streamable), "--outputTransport streamableHttp";
    stateless_with_spares: Some(Front::Streamable), "--outputTransport streamableHttp --spares 1";
    stateless_shared: Some(Front::Streamable), "--outputTransport streamableHttp --shared";
    stateful: Some(Front::Streamable), "--outputTransport streamableHttp --stateful";
    stateful_with_spares: Some(Front::Streamable), "--outputTransport streamableHttp --stateful --spares 1";
    stateful_shared: Some(Front::Streamable), "--outputTransport streamableHttp --stateful --shared";
    sse: Some(Front::Sse), "";
    sse_stateful: Some(Front::Sse), "--stateful";
    websocket: Some(Front::WebSocket), "--outputTransport ws";
    websocket_stateful: Some(Front::WebSocket), "--outputTransport ws --stateful";
    stdio: None, "--outputTransport stdio";
}
