use super::*;

#[test]
fn an_idle_child_stops_and_the_next_call_replays_the_handshake() {
    for mode in ["", "--shared"] {
        let gateway = Setup::stateful("--idleTimeout 200ms").flags(mode).start();
        let session = Session::open_with(&gateway, LATEST, answers_questions());
        let before = content(&session.call(describe())).clone();
        gateway.wait_for_children(0);
        let after = content(&session.call(describe())).clone();
        assert!(before["pid"] != after["pid"] && before["handshake"] == after["handshake"], "{mode}");
    }
}

#[test]
fn a_child_with_a_call_a_question_a_subscription_or_a_task_stays() {
    let gateway = Setup::stateful("--idleTimeout 300ms").start();
    let answering = |result| run(1, "", answers(result));
    let related = json!({"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "t"}}});
    let cases = [
        (
            request(1, "resources/subscribe", json!({"uri": "a:b"})),
            request(2, "resources/unsubscribe", json!({"uri": "a:b"})),
        ),
        (answering(json!({"task": {"taskId": "t"}})), answering(related)),
    ];
    let sessions = cases.map(|(opening, closing)| {
        let session = Session::open(&gateway);
        session.call(opening);
        (session, closing)
    });
    let asked = Session::open_with(&gateway, LATEST, answers_questions());
    let question = asked.post(run(1, "", json!([{"ask_without_waiting": ELICITATION}]))).send().message();
    let _calling = Session::open(&gateway).post(held(1, "held")).begin();
    gateway.journal.wait_for_call("held");
    let_time_pass(900);
    assert_eq!(gateway.metric("children"), 4);

    sessions.iter().for_each(|(session, closing)| drop(session.call(closing)));
    asked.tell(answer(&question, "yes"));
    gateway.open_gate("held");
    gateway.wait_for_children(0);
    assert_eq!(gateway.metric("sessions"), 4);
}
