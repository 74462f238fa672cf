//! A supergateway command line works with only the program's name changed.

use crate::support::*;
use std::net::TcpListener;

/// Checks for exit code 1 and an error that names the cause, with no stack trace.
#[track_caller]
fn assert_fails(setup: Setup, cause: &str) {
    let mut gateway = setup.spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(1), "{cause}");
    assert_contains(&gateway.stderr(), cause);
    assert_lacks(&gateway.stdout(), "Listening");
}

fn is_stateful(gateway: &Gateway) -> bool {
    gateway.post(initialize(LATEST, json!({}))).send().expect_status(200).header("Mcp-Session-Id").is_some()
}

fn described(setup: Setup, variables: &[&str]) -> (Gateway, Value) {
    let gateway = setup.start();
    let reply = gateway.post(call(1, "describe", json!({"variables": variables}))).reply();
    (gateway, content(&reply).clone())
}

#[test]
fn help_has_examples_and_the_version_is_bare() {
    let output = |flag: &str| {
        let mut gateway = Setup::bare().flags(flag).spawn();
        assert_eq!(gateway.wait_for_exit().code(), Some(0));
        gateway.stdout()
    };
    assert_eq!(output("--version"), concat!(env!("CARGO_PKG_VERSION"), "\n"));
    for part in ["Examples:", "tidegate --stdio", "--maxChildren"] {
        assert_contains(&output("--help"), part);
    }
}

#[test]
fn bad_flags_exit_1_with_one_clear_error() {
    assert_fails(Setup::bare(), "--stdio");
    assert_fails(Setup::bare().flags("--streamableHttp not-a-url"), "--streamableHttp");
    for (flags, cause) in [
        ("--sse http://127.0.0.1:1/sse", "--sse"),
        ("--outputTransport streamable-http", "--outputTransport"),
        ("--port abc", "--port"),
        ("--baseUrl localhost:8000", "--baseUrl"),
        ("--port 65536", "--port"),
        ("--stateful --sessionTimeout abc", "--sessionTimeout"),
        ("--stateful --sessionTimeout 0", "--sessionTimeout"),
        ("--stateful --sessionTimeout -1", "--sessionTimeout"),
        ("--logLevel verbose", "--logLevel"),
        ("--logLevel none --maxChildren 0", "--maxChildren"),
        ("--maxMemory 1KiB", "--maxMemory"),
        ("--maxMemory 8MiB --maxMessage 7MiB", "--maxMessage"),
        ("--cors '/(?=x)/'", "--cors"),
        ("--authTokn secret", "--authToken"),
    ] {
        assert_fails(Setup::stateless(flags), cause);
    }
}

#[test]
fn a_port_in_use_is_reported_even_with_logging_off() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port().to_string();
    assert_fails(Setup::stateless("--logLevel none --port").flags(&port), &port);
}

#[test]
fn a_switch_has_every_spelling_and_the_last_one_wins() {
    for on in ["--stateful", "--stateful true", "--stateful=true", "--stateful=1", "--no-stateful --stateful"] {
        assert!(is_stateful(&Setup::stateless(on).start()), "{on}");
    }
    for off in ["--stateful false", "--stateful --no-stateful", "--stateful=false", "--sessionTimeout -1"] {
        assert!(!is_stateful(&Setup::stateless(off).start()), "{off}");
    }
}

#[test]
fn values_may_be_attached_repeated_or_in_kebab_case() {
    let flags = "--port 1 --port=0 --port --output-transport=streamableHttp --stateful --session-timeout 1e2";
    let gateway = Setup::new("--outputTransport ws").flags(flags).start();
    assert!(is_stateful(&gateway));
    gateway.wait_for_metric("sessions", 0);
}

#[test]
fn an_attached_stdio_command_still_defaults_to_sse() {
    let stdio = format!("--stdio={}", shlex::try_quote(&setup::fixture_path()).unwrap());
    let gateway = Setup::new("--stdio overridden").arguments([stdio]).start();
    Client::open(&gateway, Front::Sse).assert_nothing_received();
}

#[test]
fn unknown_flags_and_stray_words_only_warn() {
    let gateway = Setup::stateless("--frobnicate 3 --oauth2Bearer '' --stateful stray -- --no-stateful").start();
    assert!(is_stateful(&gateway));
    assert_contains(&gateway.stderr(), "--frobnicate");
}

#[test]
fn variables_stand_in_for_flags_and_flags_beat_them() {
    assert!(is_stateful(&Setup::stateless("").variable("TIDEGATE_STATEFUL", "true").start()));
    assert!(!is_stateful(&Setup::stateless("--no-stateful").variable("TIDEGATE_STATEFUL", "true").start()));
}

#[test]
fn the_variables_that_kubernetes_sets_for_a_service_named_tidegate_are_not_flags() {
    let mut gateway = Setup::bare()
        .command("{fixture}")
        .flags("--check")
        .variable("TIDEGATE_PORT", "tcp://127.0.0.1:8000")
        .variable("TIDEGATE_PORT_8000_TCP", "tcp://127.0.0.1:8000")
        .variable("TIDEGATE_SERVICE_HOST", "127.0.0.1")
        .variable("TIDEGATE_SERVICE_PORT", "8000")
        .spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(0), "{}", gateway.stderr());
}

#[test]
fn a_plain_command_runs_without_a_shell() {
    let setup = Setup::stateless("").command(r#"GREETING='a b' exec {fixture} "two words" '$HOME' it\'s"#);
    let (gateway, seen) = described(setup, &["GREETING"]);
    assert_eq!(seen["argv"], json!(["two words", "$HOME", "it's"]));
    assert_eq!(seen["variables"]["GREETING"], "a b");
    assert_eq!(seen["parent"], gateway.process.pid);
}

#[test]
fn shell_syntax_gets_a_shell() {
    let setup = Setup::stateless("").variable("WORD", "expanded").file("a.glob", "");
    let (_, seen) = described(setup.command("true && {fixture} $WORD *.glob 2>/dev/null"), &[]);
    assert_eq!(seen["argv"], json!(["expanded", "a.glob"]));
}

#[test]
fn words_after_the_double_dash_are_an_exact_argv() {
    let argv = ["-y", "--port", "1", "/a path/with spaces", r#"{"a": "$b"}"#, "", "--", "--help"];
    let setup = Setup::stateless("--").without_command().arguments([setup::fixture_path()]).arguments(argv);
    assert_eq!(described(setup, &[]).1["argv"], json!(argv));
}

#[test]
fn a_child_inherits_the_directory_and_all_but_the_gateways_variables() {
    let fixture = std::path::PathBuf::from(setup::fixture_path());
    let path = fixture.parent().unwrap().to_str().unwrap();
    let setup = Setup::stateless("").command("fixture").variable("PATH", path).variable("TIDEGATE_MAX_CHILDREN", "9");
    let (gateway, seen) =
        described(setup.variable("INHERITED", "yes"), &["PATH", "INHERITED", "TIDEGATE_MAX_CHILDREN"]);
    assert_eq!(seen["variables"], json!({"PATH": path, "INHERITED": "yes", "TIDEGATE_MAX_CHILDREN": null}));
    assert_eq!(seen["directory"], json!(gateway.path("").canonicalize().unwrap()));
}

#[test]
fn the_log_names_the_program_the_port_and_the_endpoints() {
    let mut gateway = Setup::new("--outputTransport all").on("start", json!([{"stderr": "from the child\n"}])).start();
    assert_eq!(gateway.post(list_tools(1)).reply()["id"], 1);
    assert_eq!(gateway.stop(Signal::TERM).code(), Some(0));
    let (port, stdout) = (gateway.address.port(), gateway.stdout());
    let (_, after) = stdout.split_once(&format!("[tidegate] Listening on port {port}\n")).unwrap();
    for path in ["/mcp", "/sse", "/message"] {
        assert_contains(after, &format!(":{port}{path}"));
    }
    assert_contains(&gateway.stderr(), "from the child");
    assert!(gateway.log().lines().all(|line| line.starts_with("[tidegate] ")), "{}", gateway.log());
}

#[test]
fn bodies_and_arguments_are_logged_only_at_debug() {
    for (level, is_shown) in [("info", false), ("debug", true)] {
        let mut gateway = Setup::stateless("--logLevel").flags(level).command("{fixture} private-argument").start();
        assert_eq!(echoed(&gateway.post(echo(1, "private-body")).reply()), "private-body");
        gateway.stop(Signal::TERM);
        assert_eq!(gateway.log().contains("private-body"), is_shown, "{level}");
        assert_eq!(gateway.log().contains("private-argument"), is_shown, "{level}");
    }
}

#[test]
fn log_level_none_prints_nothing() {
    let noise = json!([{"stderr": "noise\n"}, {"write": "junk\n"}]);
    let mut gateway = Setup::new("--outputTransport ws --logLevel none").on("start", noise).spawn();
    let port = wait_for("a listening socket", || gateway.process.listening_port());
    gateway.address.set_port(port);
    Client::open(&gateway, Front::WebSocket).assert_nothing_received();
    assert_eq!(gateway.stop(Signal::TERM).code(), Some(0));
    assert_eq!(gateway.log(), "");
}

#[test]
fn the_demo_server_is_a_real_child_with_tools() {
    let gateway = Setup::stateful("--demo").without_command().start();
    let session = Session::open(&gateway);
    assert!(tool_names(&session.call(list_tools(1))).len() >= 2);
    assert_eq!(gateway.process.children().len(), 1);
    session.delete();
    gateway.assert_nothing_left();
}

#[test]
fn a_missing_command_is_reported_even_without_a_log() {
    let mut gateway =
        Setup::bare().flags("--stdio no-such-server --no-restart --port 0 --host 127.0.0.1 --logLevel none").spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(127));
    assert_contains(&gateway.stderr(), "code 127");
}

#[test]
fn a_check_keeps_to_the_request_timeout() {
    let mut gateway = Setup::bare().flags("--check --requestTimeout 200 -- sleep 60").spawn();
    assert_eq!(gateway.wait_for_exit().code(), Some(1));
    assert_contains(&gateway.stdout(), "--requestTimeout");
}

#[test]
fn likely_mistakes_get_a_hint() {
    let gateway = Setup::bare().flags("--demo --port 0 --host 127.0.0.1 --cors app.test:3000").start();
    gateway.wait_for_log("--cors app.test:3000 matches nothing");
    gateway.post(call(1, "echo", json!({}))).send().assert_refused(404, -32000, "GET /sse");
    let client_hello = [0x16, 0x03, 0x01, 0x02, 0x00];
    gateway.connect().write(client_hello).response().assert_refused(400, -32000, "not plain HTTP");
}
