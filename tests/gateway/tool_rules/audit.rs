//! `--auditFile` has one line for each tool call, and loses none.

use super::*;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

const AUDIT: &str = "audit.jsonl";

fn lines_in(gateway: &Gateway, name: &str) -> Vec<Value> {
    let timeless = |text| {
        let mut line = parse(text);
        let members = line.as_object_mut().unwrap();
        assert!(members.remove("time").unwrap().as_f64().unwrap() > 1.7e9 && members.remove("format").unwrap() == 1);
        members.remove("durationMs").unwrap();
        line
    };
    fs::read_to_string(gateway.path(name)).unwrap().lines().map(timeless).collect()
}

#[test]
fn each_call_has_one_line_with_its_rule_and_its_outcome_by_the_time_of_its_reply() {
    let say = json!({"name": "say", "arguments": {"repo": {"fixed": "/srv"}, "text": {"deny": ["bad"]}}});
    let setup =
        ruled(json!({"echo": say, "run": {"confirm": true}})).arguments(["--auditFile", AUDIT, "--logLevel", "info"]);
    let gateway = with_callers(setup, json!({"ana": {"token": "t"}})).start();
    let send = |request: &Value| post(&gateway, request).header("X-API-Key", "t").send().messages().remove(0);
    send(&modern(list_tools(1)));
    send(&modern(call(1, "a__say", json!({"text": "a\nb", "repo": "/etc"}))));
    send(&modern(call(1, "a__say", json!({"text": "bad"}))));
    send(&modern(call(1, "nothing", json!({}))));
    let failing = modern(call(1, "a__run", json!({"steps": [{"fail": 7}]})));
    for action in ["decline", "accept"] {
        send(&retry_with(&failing, &send(&failing), action));
    }
    let mut lines = lines_in(&gateway, AUDIT);
    let first = json!({
        "caller": "ana", "server": "a", "tool": "echo", "calledAs": "a__say", "rule": "echo of server a", "outcome": "ok",
        "arguments": {"text": "a\nb", "repo": "/srv"}, "replaced": {"repo": "/etc"},
    });
    assert_eq!(lines.remove(0), first);
    let brief =
        |line: &Value| json!([line["server"], line["tool"], line["rule"], line["confirmation"], line["outcome"]]);
    let others = [
        json!(["a", "echo", "echo of server a", null, "refused"]),
        json!([null, "nothing", null, null, "refused"]),
        json!(["a", "run", "run of server a", "no", "refused"]),
        json!(["a", "run", "run of server a", "yes", "error"]),
    ];
    assert_eq!(lines.iter().map(brief).collect::<Vec<_>>(), others);
    assert_contains(lines[0]["reason"].as_str().unwrap(), "none of \"bad\"");
    assert_eq!(fs::metadata(gateway.path(AUDIT)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_call_that_is_refused_early_or_never_answered_has_its_line() {
    let callers = json!({"ana": {"token": "t", "callsPerMinute": 1}, "bo": {"token": "u", "servers": []}});
    let mut gateway =
        with_callers(serving_with(json!({})), callers).arguments(["--auditFile", AUDIT, "--drainTimeout", "0"]).start();
    let by = |token, request| post_to(&gateway, "a", request).header("X-API-Key", token);
    let _open = by("t", held(1, "open")).begin();
    gateway.journal.wait_for_call("open");
    by("t", echo(1, "x")).send().expect_status(429);
    by("u", echo(1, "x")).send().expect_status(403);
    assert!(gateway.stop(Signal::TERM).success());
    let lines: Vec<String> =
        lines_in(&gateway, AUDIT).iter().map(|it| format!("{} {}", it["caller"], it["outcome"])).collect();
    assert_eq!(lines, [r#""ana" "refused""#, r#""bo" "refused""#, r#""ana" "failed""#]);
}

#[test]
fn no_known_secret_is_in_a_line() {
    let entry =
        json!({"env": {"ANY": "${OF_ENTRY}"}, "toolRules": {"echo": {"arguments": {"x": {"fixed": "${API_KEY}"}}}}});
    let callers = json!({"ana": {"token": "token-s3cret", "env": {"GH_TOKEN": "caller-s3cret"}}});
    let setup =
        with_callers(serving_with(entry), callers).arguments(["--auditFile", AUDIT, "--headerToEnv", "X-Own=OWN"]);
    let gateway = setup.variable("OF_ENTRY", "entry-s3cret-value").variable("API_KEY", "fixed-s3cret").start();
    let arguments =
        json!({"text": "entry-s3cret-value,token-s3cret/caller-s3cret header-s3cret", "password": "new-s3cret"});
    let request = call(1, "echo", arguments).to_string().replace("entry-", r"\u0065ntry-");
    content(
        &post_to(&gateway, "a", request).header("X-API-Key", "token-s3cret").header("X-Own", "header-s3cret").reply(),
    );
    assert_eq!(
        lines_in(&gateway, AUDIT)[0]["arguments"],
        json!({"text": "***,***/*** ***", "password": "***", "x": "***"})
    );
}

#[test]
fn a_large_call_runs_and_its_line_is_cut() {
    let gateway = Setup::stateless("").arguments(["--auditFile", AUDIT]).start();
    content(&gateway.post(call(1, "describe", json!({"content": "é\n".repeat(MIB), "path": "/x"}))).reply());
    let arguments = lines_in(&gateway, AUDIT)[0]["arguments"].take();
    assert_eq!((&arguments["content"]["cutFromBytes"], &arguments["path"]), (&json!(4 * MIB + 2), &json!("/x")));
}

#[test]
fn the_arguments_of_open_calls_take_bounded_room_and_cost_nobody_a_session_or_a_call() {
    let gateway = Setup::stateful("--shared --maxMemory 8MiB").arguments(["--auditFile", AUDIT]).start();
    let idle = Session::open(&gateway);
    let greedy = Session::open(&gateway);
    let unanswered = |index: usize| {
        let mut call = with_progress(run(index, "", json!([{"progress": 1}, {"no_reply": true}])), index);
        call["params"]["arguments"]["text"] = "x".repeat(if index < 40 { 60 * KIB } else { 4 * KIB }).into();
        call
    };
    let firsts: Vec<Value> = (0..80).map(|index| greedy.post(unanswered(index)).send().message()).collect();
    assert_eq!(firsts[0]["method"], "notifications/progress");
    assert_error(&firsts[79], -32603, "no room for them");
    for session in [Session::open(&gateway), idle] {
        content(&session.call(echo(1, "small")));
    }
}

#[test]
fn the_file_is_appended_to_and_opened_again_after_a_rotation_or_a_removal() {
    let gateway = Setup::stateless("").arguments(["--auditFile", AUDIT]).file(AUDIT, "{\"cut").start();
    gateway.post(echo(1, "first")).reply();
    fs::rename(gateway.path(AUDIT), gateway.path("old")).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("Reloaded");
    gateway.post(echo(1, "second")).reply();
    let old = fs::read_to_string(gateway.path("old")).unwrap();
    assert_eq!(parse(old.strip_prefix("{\"cut\n").unwrap())["arguments"]["text"], "first");
    assert_eq!(lines_in(&gateway, AUDIT)[0]["arguments"]["text"], "second");
    fs::remove_file(gateway.path(AUDIT)).unwrap();
    gateway.post(echo(1, "third")).reply();
    assert_eq!(lines_in(&gateway, AUDIT)[0]["arguments"]["text"], "third");
}

#[test]
fn a_pipe_that_is_not_read_stops_tool_calls_and_nothing_else_and_loses_no_line() {
    let gateway = Setup::stateless("--shared")
        .arguments(["--auditFile", AUDIT])
        .launched_by("mkfifo audit.jsonl; exec \"$@\"")
        .start();
    let status = |text: &str| gateway.post(echo(1, text)).header("Accept", "application/json").status();
    assert_eq!(status("no reader"), 503);
    let open = |flags| fs::File::options().read(true).custom_flags(flags).open(gateway.path(AUDIT)).unwrap();
    let _idle_reader = open(libc::O_NONBLOCK);
    gateway.wait_for_log("can be written again");
    let statuses: Vec<u16> = (0..100).map(|_| status(&"x".repeat(4 * KIB))).collect();
    let run = statuses.iter().filter(|it| **it == 200).count();
    assert!(run > 0 && statuses.is_sorted() && statuses[99] == 503 && calls_run(&gateway).len() == run, "{statuses:?}");
    tool_names(&gateway.post(list_tools(1)).reply());

    let lines: Vec<Value> = BufReader::new(open(0)).lines().take(101).map(|line| parse(&line.unwrap())).collect();
    assert_eq!(lines.iter().filter(|line| line["outcome"] == "ok").count(), run);
    assert_eq!(status("again"), 200);
}

#[test]
fn a_full_disk_stops_tool_calls_and_what_it_never_took_goes_to_stderr() {
    let mut gateway = Setup::stateless("--killTimeout 100ms --auditFile /dev/full").start();
    gateway.post(echo(1, "refused")).send().assert_refused(503, -32603, "--auditFile");
    assert_eq!((gateway.stop(Signal::TERM).code(), gateway.journal.starts()), (Some(1), 0));
    assert_contains(&gateway.stderr(), r#""arguments":{"text":"refused"}"#);

    let limited = Setup::stateless("--auditFile audit.jsonl")
        .file(AUDIT, &"\n".repeat(MIB))
        .launched_by("ulimit -f 512; exec \"$@\"")
        .start();
    assert_eq!(echoed(&limited.post(echo(1, "kept")).reply()), "kept");
    limited.post(echo(1, "refused")).send().expect_status(503);
    fs::rename(limited.path(AUDIT), limited.path("old")).unwrap();
    limited.process.signal(Signal::HUP);
    limited.wait_for_log("can be written again");
    assert_eq!(lines_in(&limited, AUDIT).iter().map(|it| it["outcome"].clone()).collect::<Vec<_>>(), ["ok", "refused"]);
    assert_contains(&complaint(Setup::stateless("--auditFile no/such/file")), "--auditFile");
}
