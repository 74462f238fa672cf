//! `--headerToEnv`: a child that was given one caller's value serves no caller with another.

use super::servers::{description, open_session};
use crate::eras::modern::{MODERN, discover, modern, post, replying, retry};
use crate::support::*;

const MAPPING: &str = "--headerToEnv X-Tenant=TENANT";

fn tenant(post: &Request) -> Value {
    description(post, &["TENANT"])["variables"]["TENANT"].take()
}

#[test]
fn each_caller_is_served_by_a_child_with_its_own_value() {
    for policy in ["", "--spares 2", "--shared", "--stateful", "--stateful --spares 2", "--stateful --shared"] {
        let gateway = Setup::stateless(MAPPING).flags(policy).start();
        for value in [Some("ada"), Some("bob"), None, Some("ada")] {
            let post = value.iter().fold(gateway.post(""), |post, value| post.header("x-tenant", value));
            assert_eq!(tenant(&open_session(post)), json!(value), "{policy}");
        }
    }
}

#[test]
fn callers_with_one_value_share_a_child() {
    let gateway = Setup::stateless(MAPPING).flags("--shared").start();
    let pid = |value: &str| description(&gateway.post("").header("X-Tenant", value), &[])["pid"].take();
    let (first, other) = (pid("ada"), pid("bob"));
    assert_eq!((pid("ada"), pid("bob")), (first, other));
}

#[test]
fn a_session_or_a_parked_call_is_closed_to_another_value() {
    let gateway = Setup::stateful(MAPPING).start();
    let session = open_session(gateway.post("").header("X-Tenant", "ada")).json(describe());
    for stranger in [session.clone().header("X-Tenant", "bob"), session.clone().without("X-Tenant")] {
        assert!(matches!(stranger.status(), 403 | 404));
    }
    assert_eq!(tenant(&session), "ada");

    let request = modern(run(1, "", json!([{"ask": SAMPLING}])));
    let asked = post(&gateway, &request).header("X-Tenant", "ada").reply();
    let again = post(&gateway, &retry(&request, &asked, "yes"));
    assert_error(&again.header("X-Tenant", "bob").send().message(), -32602, "");
}

#[test]
fn an_sse_connection_passes_the_header_of_its_stream() {
    let gateway = Setup::new(MAPPING).start();
    for value in ["ada", "bob"] {
        let mut stream = gateway.get("/sse").header("X-Tenant", value).send();
        let post = gateway.request("POST", &stream.data_event().data.unwrap()).header("X-Tenant", value);
        post.json(call(1, "describe", json!({"variables": ["TENANT"]}))).send().expect_status(202);
        assert_eq!(content(&stream.message())["variables"]["TENANT"], value);
    }
}

#[test]
fn a_value_stays_text_under_a_shell_and_out_of_the_log() {
    const VALUE: &str = "secret-word $(touch ran); `touch ran` 'é\" A=b";
    let mut gateway = Setup::stateless(MAPPING).command("true && {fixture}").start();
    assert_eq!(tenant(&gateway.post("").header("X-Tenant", VALUE)), VALUE);
    gateway.stop(Signal::TERM);
    assert!(!gateway.path("ran").exists());
    assert_lacks(&gateway.log(), "secret-word");
}

#[test]
fn one_callers_failing_value_does_not_shut_out_the_others() {
    let setup = Setup::stateless(MAPPING).flags("--shared --readyEndpoint /ready");
    let gateway = setup.command(r#"[ "$TENANT" != bad ] && exec {fixture}"#).start();
    assert_error(&gateway.post(echo(1, "")).header("X-Tenant", "bad").send().message(), -32603, "");
    assert_eq!(tenant(&gateway.post("").header("X-Tenant", "ada")), "ada");
    assert_eq!(gateway.get("/ready").status(), 200);
}

/// A modern server whose result for `method` depends on its tenant.
fn answering_by_tenant(policy: &str, method: &str, result: impl Fn(&str) -> Value) -> Gateway {
    let command = format!(r#"exec {{fixture}} --modern --on {method} "$(cat "$TENANT")""#);
    let steps = |name: &str| replying(json!({"result": result(name)})).to_string();
    let setup = Setup::stateless(MAPPING).flags(policy).command(&command);
    setup.file("ada", &steps("ada")).file("bob", &steps("bob")).start()
}

#[test]
fn what_a_child_says_about_itself_reaches_no_caller_with_another_value() {
    for policy in ["", "--shared", "--stateful"] {
        let gateway = answering_by_tenant(
            policy,
            "server/discover",
            |name| json!({"resultType": "complete", "supportedVersions": [MODERN], "capabilities": {}, "instructions": name}),
        );
        for request in [gateway.post(initialize(LATEST, json!({}))), post(&gateway, &discover())] {
            for name in ["ada", "bob", "ada"] {
                let reply = request.clone().header("X-Tenant", name).reply();
                assert_eq!(reply["result"]["instructions"], name, "{policy}: {reply}");
            }
        }
    }
}

#[test]
fn a_call_is_judged_by_the_schemas_of_its_own_child() {
    for policy in ["", "--shared"] {
        let gateway = answering_by_tenant(policy, "tools/list", |name| {
            let schema = json!({"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": name}}});
            json!({"resultType": "complete", "tools": [{"name": "echo", "inputSchema": schema}]})
        });
        for name in ["ada", "bob", "ada"] {
            println!("{policy} {name}");
            let request = post(&gateway, &modern(echo(1, "hi"))).header("X-Tenant", name);
            let mirroring = |text: &str| request.clone().header(&format!("Mcp-Param-{name}"), text);
            assert_eq!(echoed(&mirroring("hi").reply()), "hi");
            assert_error(&mirroring("other").send().message(), -32020, "");
        }
    }
}
