//! `--list` and `--call` reach any server, print its result, and tell by their exit code how it went.

use super::servers::*;
use super::status::outcome;
use crate::eras::modern::MODERN_FIXTURE;
use crate::remotes::host::bridge;
use crate::support::*;

fn running(steps: Value) -> Setup {
    Setup::bare().command("{fixture}").arguments([
        "--call".into(),
        "run".into(),
        json!({"tag": "t", "steps": steps}).to_string(),
    ])
}

#[test]
fn every_kind_of_server_is_listed_and_called() {
    let remote = Setup::stateful("").start();
    let setups = || {
        [
            (Setup::bare().command("{fixture}"), "echo"),
            (Setup::bare().command(MODERN_FIXTURE), "echo"),
            (bridge(&format!("--streamableHttp http://{}/mcp", remote.address)), "echo"),
            (serving(json!({"a": fixture_entry()})), "a__echo"),
        ]
    };
    for (setup, tool) in setups() {
        let (code, list, said) = outcome(setup.flags("--list"));
        assert_eq!((code, &parse(&list)["tools"][0]["name"], &*said), (0, &json!(tool), ""));
    }
    for (setup, tool) in setups() {
        let (code, result, _) = outcome(setup.arguments(["--call", tool, "{\n\"text\": \"é\"}"]));
        assert_eq!((code, &parse(&result)["structuredContent"]["arguments"]), (0, &json!({"text": "é"})));
    }
    remote.assert_nothing_left();
}

#[test]
fn progress_goes_to_stderr_and_a_question_is_declined() {
    let (code, result, said) = outcome(running(json!([{"progress": 1}, {"log": "hello"}, {"ask": ELICITATION}])));
    assert_eq!((code, &parse(&result)["structuredContent"]["answers"][0]["error"]["code"]), (0, &json!(-32601)));
    assert_contains(&said, "progress 1: t\ninfo: hello\nThe server asks for elicitation/create");
}

#[test]
fn every_kind_of_failure_exits_1() {
    let tool_error =
        json!([{"write": "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{\"isError\":true}}\n"}, {"no_reply": true}]);
    assert_eq!(outcome(running(tool_error)), (1, "{\"isError\":true}\n".into(), String::new()));
    let cases = [
        (running(json!([{"fail": -32050}])), "told to fail (-32050)"),
        (running(json!([{"exit": 0}])), "exited with code 0"),
        (running(json!([])).flags("--denyTools run"), "not available"),
        (Setup::bare().command("echo KEY is missing >&2; exit 1").flags("--list"), "wrote: KEY is missing"),
        (Setup::bare().command("/no/such/program").flags("--list"), "could not be started"),
        (Setup::bare().command("{fixture}").flags("--call echo {text:1}"), "must be a JSON object"),
    ];
    for (setup, cause) in cases {
        let (code, printed, said) = outcome(setup);
        assert!((code, &*printed) == (1, "") && said.contains(cause), "{code}, {printed}, {said}");
    }
    let mut interrupted = running(json!([{"await": "never"}])).flags("--drainTimeout 0").spawn();
    interrupted.journal.wait_for_call("t");
    assert_eq!(interrupted.stop(Signal::INT).code(), Some(1));
}

#[test]
fn with_a_file_a_call_starts_only_its_server_and_a_list_that_lacks_one_fails() {
    let servers = json!({"a": fixture_entry(), "b": {"command": "/no/such/program"}});
    assert_eq!(outcome(serving(servers.clone()).flags("--call a__echo")).2, "");
    let (code, list, said) = outcome(serving(servers).flags("--list"));
    assert!(code == 1 && list.contains("a__echo") && said.contains("lacks the tools of b"), "{said}");
}

#[test]
fn a_large_result_is_printed_whole() {
    let line = "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{\"text\":\"";
    let (code, result, _) =
        outcome(running(json!([{"write": line}, {"write_filler": MIB}, {"write": "\"}}\n"}, {"no_reply": true}])));
    assert_eq!((code, parse(&result)["text"].as_str().unwrap().len()), (0, MIB));
}

#[cfg(feature = "oauth")]
#[test]
fn a_login_to_a_server_without_oauth_says_what_else_it_may_want() {
    let open = Setup::stateless("").start();
    let (code, _, said) = outcome(bridge(&format!("--streamableHttp http://{}/mcp --login", open.address)));
    assert!(code == 1 && said.contains("may want a static token (--oauth2Bearer) or no login at all"), "{said}");
}
