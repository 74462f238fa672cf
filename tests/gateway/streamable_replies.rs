//! What a Streamable HTTP POST is answered with, with and without sessions.

use crate::support::*;

fn in_both_modes(flags: &str, check: impl Fn(&Gateway, &Session)) {
    for setup in [Setup::stateless(flags), Setup::stateful(flags)] {
        let gateway = setup.start();
        check(&gateway, &Session::open(&gateway));
    }
}

#[test]
fn accept_chooses_between_a_stream_and_plain_json() {
    in_both_modes("", |_, session| {
        let post = || session.post(echo(1, "hello"));
        for (request, media_type) in [
            (post(), "text/event-stream"),
            (post().header("Accept", "text/event-stream"), "text/event-stream"),
            (post().header("Accept", "Application/JSON;q=0.9,Text/Event-Stream;q=0.8"), "text/event-stream"),
            (post().header("Accept", "application/json"), "application/json"),
            (post().header("Accept", "*/*"), "application/json"),
            (post().without("Accept"), "application/json"),
        ] {
            let response = request.send();
            assert!(response.has_type(media_type), "{} got {:?}", request.head(), response.headers);
            assert_eq!(echoed(&response.reply()), "hello");
        }
    });
}

#[test]
fn json_response_gives_everyone_the_reply_alone() {
    in_both_modes("--jsonResponse --keepAlive 20", |_, session| {
        let response = session.post(with_progress(run(1, "plain", json!([{"progress": 1}, {"sleep": 80}])), 1)).send();
        assert!(response.has_type("application/json"));
        assert_eq!(content(&response.reply())["tag"], "plain");
    });
}

#[test]
fn streams_tell_proxies_not_to_buffer() {
    in_both_modes("", |_, session| {
        for steps in [json!([]), json!([{"sleep": 60}])] {
            let response = session.post(run(1, "", steps)).send();
            assert_eq!(response.header("Cache-Control"), Some("no-cache, no-transform"));
            assert_eq!(response.header("X-Accel-Buffering"), Some("no"));
        }
    });
}

#[test]
fn quiet_streams_carry_comments() {
    let assert_comments = |stream: &mut Response| {
        let comments = std::iter::repeat_with(|| stream.event()).take(4).filter(|event| event.comment.is_some());
        assert!(comments.inspect(|event| assert_eq!((&event.name, &event.data), (&None, &None))).count() >= 3);
    };
    in_both_modes("--keepAlive 30", |gateway, session| {
        let mut stream = session.post(held(1, "slow")).send();
        assert_comments(&mut stream);
        gateway.open_gate("slow");
        assert_eq!(content(&stream.reply())["tag"], "slow");
    });
    let gateway = Setup::stateful("--keepAlive 30").start();
    assert_comments(&mut Session::open(&gateway).listen());
}

#[test]
fn a_stream_with_nothing_to_say_still_has_first_bytes_for_a_proxy_to_pass_on() {
    for flags in ["", "--stateful"] {
        let gateway = Setup::stateless("--keepAlive 1h").flags(flags).start();
        let session = Session::open_with(&gateway, "2025-06-18", answers_questions());
        assert!(session.post(held(1, "never")).send().event().comment.is_some(), "{flags}");
    }
    let gateway = Setup::stateful("--keepAlive 1h").start();
    assert!(Session::open_with(&gateway, "2025-06-18", json!({})).listen().event().comment.is_some());
}

#[test]
fn only_uncompressed_json_is_taken() {
    in_both_modes("", |_, session| {
        let post = || session.post(list_tools(1));
        post().header("Content-Type", "text/plain").send().assert_refused(415, -32000, "Content-Type");
        post().without("Content-Type").send().assert_refused(415, -32000, "Content-Type");
        post().header("Content-Encoding", "gzip").send().assert_refused(415, -32000, "Content-Encoding");
        assert_eq!(post().header("Content-Type", "Application/JSON; charset=utf-8").status(), 200);
        assert_eq!(post().header("Content-Encoding", "identity").status(), 200);
    });
}

#[test]
fn malformed_json_gets_a_parse_error_without_an_id() {
    in_both_modes("", |_, session| {
        let valid = list_tools(1).to_string();
        let not_utf8 = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}".to_vec();
        for body in [Vec::new(), valid[..valid.len() - 1].into(), valid.repeat(2).into(), not_utf8] {
            assert_eq!(session.post("").body(body).send().assert_refused(400, -32700, "").get("id"), None);
        }
    });
}

#[test]
fn json_that_is_no_message_is_refused_under_its_id_if_it_has_one() {
    in_both_modes("", |_, session| {
        for (body, id) in [
            ("7", None),
            ("{}", None),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, None),
            (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, None),
            (r#"{"jsonrpc":"2.0","id":1,"\u0069d":2,"method":"ping"}"#, None),
            (r#"{"jsonrpc":"1.0","id":5,"method":"ping"}"#, Some(&json!(5))),
            (r#"{"jsonrpc":"2.0","id":"a","method":3}"#, Some(&json!("a"))),
        ] {
            assert_eq!(session.post(body).send().assert_refused(400, -32600, "").get("id"), id, "{body}");
        }
    });
}

#[test]
fn the_version_header_is_optional_but_must_be_known() {
    in_both_modes("", |_, session| {
        let post = || session.post(list_tools(1));
        assert_eq!(post().without("MCP-Protocol-Version").status(), 200);
        for version in ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07"] {
            assert_eq!(post().header("MCP-Protocol-Version", version).status(), 200, "{version}");
        }
        post().header("MCP-Protocol-Version", "1999-01-01").send().assert_refused(400, -32000, "");
    });
}

#[test]
fn a_version_that_client_and_server_agreed_on_is_accepted() {
    let gateway = Setup::stateful("").start();
    let session = Session::open_with(&gateway, "2025-08-01", json!({}));
    assert_eq!(echoed(&session.call(echo(1, "agreed"))), "agreed");
}

#[test]
fn a_servers_errors_pass_with_200() {
    in_both_modes("", |_, session| {
        assert_error(&session.call(run(1, "", json!([{"fail": 1234}]))), 1234, "told to fail");
        let unknown = session.post(request(2, "vendor/unknown", json!({}))).header("Accept", "application/json");
        assert_error(&unknown.reply(), -32601, "Method not found");
    });
}

#[test]
fn progress_goes_to_the_stream_of_its_own_call() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    let start = |tag: &str| {
        let steps = json!([{"await": "go"}, {"progress": 1}]);
        let stream = session.post(with_progress(run(1, tag, steps), "same")).send();
        gateway.journal.wait_for_call(tag);
        stream
    };
    let streams = ["oldest", "middle", "newest"].map(|tag| (tag, start(tag)));
    gateway.open_gate("go");
    for (tag, mut stream) in streams {
        assert_eq!(stream.message()["params"], json!({"progressToken": "same", "progress": 1, "message": tag}));
        assert_eq!(content(&stream.reply())["tag"], tag);
    }
}

#[test]
fn a_cancelled_call_ends_its_stream_without_a_result() {
    in_both_modes("", |gateway, session| {
        let mut stream = session.post(held("job", "never")).send();
        gateway.journal.wait_for_call("never");
        session.tell(cancel("job"));
        assert!(stream.messages().iter().all(|message| message.get("result").is_none()));
        gateway.wait_for_metric("calls_open", 0);
    });
}

#[test]
fn a_cancelled_call_that_awaits_plain_json_is_not_left_hanging() {
    in_both_modes("", |gateway, session| {
        let call = session.post(held("job", "never")).header("Accept", "application/json").begin();
        gateway.journal.wait_for_call("never");
        session.tell(cancel("job"));
        let mut response = call.response();
        assert!((200..300).contains(&response.status), "{}", response.status);
        assert!(response.messages().iter().all(|message| message["id"] == "job" && message["error"].is_object()));
    });
}

#[test]
fn ids_towards_a_child_are_the_gateways_own_and_start_at_1() {
    let gateway = Setup::stateful("").start();
    let session = Session::open(&gateway);
    for id in [json!(0), json!("text"), json!(0)] {
        assert_eq!(session.call(list_tools(id.clone()))["id"], id);
    }
    let ids: Vec<u64> = gateway.journal.messages().iter().filter_map(|message| message.get("id")?.as_u64()).collect();
    assert!(ids.len() == 4 && ids[0] == 1 && ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}
