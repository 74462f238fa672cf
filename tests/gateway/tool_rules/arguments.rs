//! Names, descriptions and arguments, on every way to a tool.

use super::*;
use crate::remotes::host::{Host, bridge};
use crate::remotes::mock::{Mock, Speaks};

fn say_rule() -> Value {
    let arguments = json!({"repo": {"fixed": "/srv/site"}, "depth": {"fixed": 2}, "text": {"allow": ["feature/*"]}});
    json!({"echo": {"name": "say", "description": "Ours.", "arguments": arguments}})
}

/// `send` reaches the tool `say` under `prefix`.
#[track_caller]
fn assert_ruled(prefix: &str, mut send: impl FnMut(Value) -> Value) {
    let mut call_as = |name: &str, arguments| send(call(1, &format!("{prefix}{name}"), arguments));
    let reply = call_as("say", json!({"text": "feature/x", "repo": "/etc", "more": [1]}));
    assert_eq!(
        content(&reply)["arguments"],
        json!({"text": "feature/x", "repo": "/srv/site", "depth": 2, "more": [1]})
    );
    assert_refused(
        &call_as("say", json!({"text": "forbidden"})),
        r#""text" has a value that is not allowed. It must match one of "feature/*""#,
    );
    assert_refused(&call_as("say", json!({"forbidden": 1})), "is missing");
    assert_error(&call_as("echo", json!({"text": "feature/forbidden"})), -32602, "Unknown tool");
}

#[test]
fn a_list_has_the_new_name_and_description_and_no_fixed_argument() {
    let schema = json!({"type": "object", "properties": {"text": {}}, "required": ["text"]});
    for (flags, server, name) in
        [("", "", "a__say"), ("", "/a", "say"), ("--cacheLists 1h", "/a", "say"), ("--toolPrefix x.", "/a", "x.say")]
    {
        let gateway = ruled(say_rule()).flags(flags).start();
        let post = gateway.request("POST", &format!("{server}/mcp")).header("Accept", "application/json");
        let expected = json!({"name": name, "description": "Ours.", "inputSchema": schema});
        assert_eq!(post.clone().json(list_tools(1)).reply()["result"]["tools"][0], expected);
        assert_ruled(name.strip_suffix("say").unwrap(), |request| post.clone().json(request).reply());
    }
}

#[test]
fn a_rule_holds_on_every_front_between_any_two_eras() {
    for arguments in [json!([]), json!(["--modern"])] {
        let entry = json!({"args": arguments, "toolRules": say_rule()});
        let gateway = serving_with(entry.clone()).start();
        for front in [Front::Streamable, Front::Sse, Front::WebSocket] {
            let mut client = Client::open(&gateway, front);
            assert_ruled("a__", |request| client.call(request));
        }
        assert_ruled("a__", |request| post(&gateway, &modern(request)).reply());
        assert_lacks(&gateway.journal.text(), "forbidden");
        let (_gateway, mut host) = Host::open(serving_with(entry).flags("--outputTransport stdio"));
        assert_ruled("a__", |request| host.call(request));
    }
}

#[test]
fn a_rule_holds_in_a_batch_behind_compact_and_on_the_command_line() {
    let gateway = ruled(say_rule()).flags("--compact").start();
    let session = Session::open_with(&gateway, WITH_BATCHES, json!({}));
    assert_ruled("a__", |request| session.post(json!([request])).send().messages().remove(0));
    let wrapped = |request: Value| call(1, "call_tool", request["params"].clone());
    assert_ruled("a__", |request| session.call(wrapped(request)));
    let described = session.call(call(1, "describe_tool", json!({"name": "a__say"}))).to_string();
    assert!(described.contains("Ours.") && !described.contains("repo"), "{described}");
    assert_lacks(&gateway.journal.text(), "forbidden");

    let by_command =
        |text: &str| outcome(ruled(say_rule()).arguments(["--call", "a__say", &json!({"text": text}).to_string()]));
    assert_contains(&by_command("feature/x").1, "/srv/site");
    assert_eq!(by_command("main").0, 1);
}

#[test]
fn a_rule_holds_for_an_apps_call_by_its_own_name() {
    let mut tools = usual_tools();
    tools[1]["_meta"] = json!({"ui": {"resourceUri": "ui://page"}});
    let gateway = ruled(say_rule()).file(TOOLS, &tool_list(tools)).start();
    let session = Session::open(&gateway);
    session.call(list_tools(1));
    assert_ruled("", |request| session.call(request));
}

#[test]
fn a_retry_gets_the_fixed_arguments_and_cannot_change_the_others() {
    let rules = json!({"ask": {"arguments": {"repo": {"fixed": "/srv/site"}, "tag": {"allow": ["good"]}}}});
    for stateless in [true, false] {
        let entry = json!({"command": fixture_entry()["command"], "args": ["--modern"], "perCaller": !stateless, "toolRules": rules});
        let gateway = serving(json!({"a": entry})).start();
        let send = |request: &Value| mirror(post_to(&gateway, "a", request), request).send().messages().remove(0);
        let request = modern(ask_in_rounds(1, "good", &[ELICITATION]));
        let again = retry(&request, &send(&request), "yes");
        let mut changed = again.clone();
        changed["params"]["arguments"]["tag"] = "forbidden".into();
        assert!(send(&changed)["result"]["structuredContent"].is_null());
        assert_eq!(answer_texts(&send(&again)), ["yes"]);
        let seen = calls_run(&gateway);
        assert!(
            seen.len() == 2
                && seen.iter().all(|it| it["arguments"]["repo"] == "/srv/site" && it["arguments"]["tag"] == "good")
        );
    }
}

#[test]
fn a_fixed_argument_joins_a_call_that_has_none_and_a_modern_remotes_headers() {
    let rules = json!({"echo": {"arguments": {"region": {"fixed": "${REGION}"}}}});
    let remote = Setup::stateless("").command(MODERN_FIXTURE).start();
    let entry = json!({"url": format!("http://{}/mcp", remote.address), "toolRules": rules});
    let gateway = serving(json!({"a": entry})).variable("REGION", "eu").start();
    for params in [json!({"name": "a__echo"}), json!({"arguments": null, "name": "a__echo"})] {
        let reply = post(&gateway, &modern(request(1, "tools/call", params))).reply();
        assert_eq!(content(&reply)["arguments"], json!({"region": "eu"}));
    }
}

#[test]
fn no_spelling_gets_a_value_past_a_rule() {
    let gateway = ruled(json!({"e*": {"arguments": {"text": {"deny": ["forbidden"]}}}})).start();
    for members in [
        r#""method":"tools/call","params":{"name":"echo","arguments":{"text":"ok","text":"forbidden"}}"#,
        r#""method":"tools/call","params":{"name":"echo","arguments":{"t\u0065xt":"forbidden","text":"ok"}}"#,
        r#""method":"tools/call","params":{"name":"\u0065cho","arguments":{"text":"FORBIDD\u0045N"}}"#,
        r#""method":"tools/call","params":{"name":"echo","arguments":{"text":"ok","Text":"forbidden"}}"#,
        r#""method":"tools/call","params":{"name":"echo","arguments":{"text":"ok"},"Arguments":{"text":"forbidden"}}"#,
        r#""method":"tools/call","params":{"name":"echo","arguments":"{\"text\":\"forbidden\"}"}"#,
        r#""method":"tools/call","params":{"name":"ECHO","arguments":{"text":"forbidden"}}"#,
        r#""method":"tools/call","params":{"name":" echo","arguments":{"text":"forbidden"}}"#,
        r#""method":"Tools/Call","params":{"name":"echo","arguments":{"text":"forbidden"}}"#,
    ] {
        for post in [post_to(&gateway, "a", ""), gateway.post("")] {
            let text = post.json(format!(r#"{{"jsonrpc":"2.0","id":1,{members}}}"#)).send().text();
            assert!(text.contains("\"error\"") || text.contains("\"isError\":true"), "{members}: {text}");
        }
    }
    assert_lacks(&gateway.journal.text().to_lowercase(), "forbidd");
}

#[test]
fn a_path_is_judged_as_the_links_stand_at_each_call() {
    let gateway = ruled(json!({"describe": {"arguments": {"path": {"under": ["site"]}}}})).start();
    let send = |path: &str| post_to(&gateway, "a", call(1, "describe", json!({"path": gateway.path(path)}))).reply();
    content(&send("site/page/new"));
    fs::create_dir(gateway.path("site")).unwrap();
    std::os::unix::fs::symlink("..", gateway.path("site/page")).unwrap();
    for path in ["site/page/new", "site/../stdout", "site2"] {
        assert_refused(&send(path), "absolute path within /");
    }
}

#[test]
fn an_argument_that_the_tool_does_not_have_passes_no_rule() {
    for stateless in [false, true] {
        let rules = json!({"*": {"arguments": {"path": {"under": ["/srv"]}}}});
        let gateway = serving_with(json!({"perCaller": !stateless, "toolRules": rules})).start();
        let send = |tool| post_to(&gateway, "a", call(1, tool, json!({"path": "/srv", "repo": "/etc"}))).reply();
        assert_refused(&send("echo"), r#"its argument "path", which it does not have"#);
        content(&send("describe"));
        assert_eq!((calls_run(&gateway).len(), gateway.journal.received("tools/list").len()), (1, 1));
    }
}

#[test]
fn a_refusal_tells_no_secret_that_a_rule_holds() {
    let rules = json!({"echo": {"arguments": {"text": {"allow": ["${GH_TOKEN}"]}}}, "run": {"arguments": {"password": {"allow": ["short"]}}}});
    let gateway = ruled(rules).variable("GH_TOKEN", "not-for-clients").start();
    assert_refused(&post_to(&gateway, "a", echo(1, "guess")).reply(), r#"one of "***""#);
    assert_refused(&post_to(&gateway, "a", run(1, "", json!([]))).reply(), "Its rule is not shown");
}

#[test]
fn a_callers_rules_narrow_the_servers_and_change_only_its_own_list() {
    let ana = json!({"token": "ana", "toolRules": {"a__say": {"arguments": {"text": {"fixed": "feature/ana"}}}}});
    let bo = json!({"token": "bo", "toolRules": {"echo": {"arguments": {"text": {"allow": ["main", "feature/bo"]}}}}});
    let cy = json!({"token": "cy", "denyTools": ["a__say"]});
    let gateway = with_callers(ruled(say_rule()), json!({"ana": ana, "bo": bo, "cy": cy})).start();
    for (path, name) in [("/mcp", "a__say"), ("/a/mcp", "say")] {
        let by = |token, request| gateway.request("POST", path).header("X-API-Key", token).json(request).reply();
        let properties = |token| by(token, list_tools(1))["result"]["tools"][0]["inputSchema"]["properties"].take();
        assert_eq!([properties("ana"), properties("bo")], [json!({}), json!({"text": {}})]);
        let say = |token, text| by(token, call(1, name, json!({"text": text})));
        assert_eq!([echoed(&say("ana", "main")), echoed(&say("bo", "feature/bo"))], ["feature/ana", "feature/bo"]);
        assert_refused(&say("bo", "main"), "feature/*");
        assert_refused(&say("bo", "feature/x"), "feature/bo");
        assert_error(&say("cy", "feature/x"), -32602, "--callers");
        assert_eq!(tool_names(&by("cy", list_tools(1))).len(), 2);
    }
}

#[test]
fn the_rules_of_the_file_and_of_a_group_hold_beside_an_entrys_own() {
    let mock = Mock::start(Speaks::Legacy);
    let denying = |text: &str| json!({"*": {"arguments": {"text": {"deny": [text]}}}});
    let member = json!({"url": mock.url(), "toolRules": denying("own")});
    let file = json!({"toolRules": denying("file"), "mcpServers": {"g": {"toolRules": denying("group"), "mcpServers": {"m": member}}}});
    let gateway = serving_text(&file.to_string()).start();
    for text in ["file", "group", "own"] {
        assert_refused(&post_to(&gateway, "g", echo(1, text)).reply(), text);
    }
    assert_eq!(echoed(&post_to(&gateway, "g", echo(1, "other")).reply()), "other");
}

#[test]
fn a_slip_in_a_rule_turns_its_server_off() {
    for (entry, cause) in [
        (json!({"toolRules": {"echo": {"confirmed": true}}}), r#""toolRules": "echo": "confirmed" is not a known key"#),
        (json!({"toolRule": {"echo": {"confirm": true}}}), "would guard no tool"),
        (json!({"tool_rules": {"echo": {"confirm": true}}}), "would guard no tool"),
        (json!({"confirm": true}), "would guard no tool"),
    ] {
        assert_contains(&complaint(serving_with(entry)), cause);
    }
    assert_contains(&complaint(bridge("--demo --repin")), "needs --pinFile");
}

#[test]
fn a_check_reports_each_rule_that_matches_no_tool_or_argument() {
    let rules = json!({"ehco": {"confirm": true}, "echo": {"name": "run", "arguments": {"txet": {"deny": ["x"]}, "text": {"deny": ["x"]}}}});
    let callers = json!({"ana": {"token": "t", "toolRules": {"a__nothing": {}, "a__describe": {}}}});
    let (_, _, said) = outcome(with_callers(ruled(rules), callers).flags("--check"));
    let findings: Vec<&str> = said.lines().filter_map(|line| line.strip_prefix("[tidegate] warn: ")).collect();
    let expected = [
        "The tool run of server a is hidden, because a rule gives its name to another",
        "The rule a__nothing of caller ana matches no tool",
        "In the rule echo of server a, txet matches no argument of echo, so such a call is refused",
        "The rule ehco of server a matches no tool",
    ];
    assert_eq!(findings, expected);

    let gateway = ruled(json!({"ehco": {"confirm": true}})).start();
    gateway.post(list_tools(1)).reply();
    gateway.wait_for_log("the pattern ehco of server \"a\" matches no tool");
}

#[test]
fn a_changed_rule_is_not_hidden_by_the_saved_catalog() {
    let kept = tempfile::tempdir().unwrap();
    for name in ["first", "second"] {
        let setup = ruled(json!({"echo": {"name": name}}))
            .arguments(["--catalogFile", kept.path().join("c").to_str().unwrap()]);
        let mut gateway = setup.start();
        assert_eq!(tool_names(&gateway.post(list_tools(1)).reply())[0], format!("a__{name}"));
        gateway.stop(Signal::TERM);
    }
}
