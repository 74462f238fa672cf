use super::*;
use crate::hub::context::testing::{SECOND, id, parse};
use crate::hub::facts::Client;

const REQUEST: &str = r#"{"jsonrpc":"2.0","id":"server's","method":"roots/list"}"#;

fn caller(token: u8) -> Caller {
    Caller::for_test(token)
}

fn sender(token: u8, session: u64) -> Sender {
    Sender { session: Some(id(session)), ..Sender::new(id(1), caller(token)) }
}

/// Asks session 1 of caller 1.
fn relay(questions: &mut Questions, cx: &mut Context, request: &str) -> Result<serde_json::Value, Fault> {
    let addressee = Addressee { call: None, session: Some(id(1)) };
    let parties = Parties { link: id(1), addressee, caller: &caller(1), timeout: 10 * SECOND };
    questions
        .relay(cx, &parties, &Text::Borrowed(request), &Envelope::scan(request).unwrap(), false)
        .map(|it| parse(&it))
}

#[test]
fn only_the_one_who_was_asked_can_answer_and_only_once() {
    let (mut questions, mut cx) = (Questions::default(), Context::for_test());
    let answer =
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{}}}}"#, relay(&mut questions, &mut cx, REQUEST).unwrap()["id"]);
    let mut answer_as = |sender: Sender| match questions
        .take_answer(&mut cx, &sender, &Text::Borrowed(&answer), &Envelope::scan(&answer).unwrap())
        .unwrap()?
    {
        Answer::ForServer(_, response) => Some(parse(&response)["id"].take()),
        Answer::ForRound { .. } => panic!("not a round"),
    };
    assert_eq!([answer_as(sender(2, 1)), answer_as(sender(1, 2))], [None, None]);
    assert_eq!([answer_as(sender(1, 1)), answer_as(sender(1, 1))], [Some("server's".into()), None]);
}

#[test]
fn a_question_expires_and_both_sides_can_be_told() {
    let (mut questions, mut cx) = (Questions::default(), Context::for_test());
    let asked = relay(&mut questions, &mut cx, REQUEST).unwrap();
    let Some(Alarm::Question(question)) = cx.skip_to_alarm() else { panic!("no alarm") };
    let ended = questions.end_unanswered(&mut cx, question).unwrap();
    assert_eq!(parse(&ended.cancellation.unwrap())["params"]["requestId"], asked["id"]);
    assert_eq!((cx.now, ended.server_id.as_deref(), cx.budget.total_used()), (10 * SECOND, Some(r#""server's""#), 0));
}

#[test]
fn a_long_progress_token_comes_back_whole() {
    let (mut questions, mut cx, token) =
        (Questions::default(), Context::for_test(), format!(r#""{}""#, "t".repeat(500)));
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"roots/list","params":{{"_meta":{{"progressToken":{token}}}}}}}"#);
    let replacement = relay(&mut questions, &mut cx, &request).unwrap()["params"]["_meta"]["progressToken"].to_string();
    assert_eq!(questions.original_token(&sender(1, 1), &replacement), Some((id(1), &*token)));
    assert_eq!(questions.original_token(&sender(2, 1), &replacement), None);
}

#[test]
fn a_server_has_only_so_many_questions_open() {
    let (mut questions, mut cx) = (Questions::default(), Context::for_test());
    let asked = (0..=limits::QUESTIONS_A_LINK).filter(|_| relay(&mut questions, &mut cx, REQUEST).is_ok());
    assert_eq!(asked.count(), limits::QUESTIONS_A_LINK);
}

fn open(number: u64, session: u64) -> OpenCall {
    OpenCall {
        id: id(number),
        upstream: number,
        client: Client::Session(id(session)),
        is_suitable: true,
        is_reachable: true,
    }
}

fn shared(audiences: &Audiences, now: Time, open: &[OpenCall], evidence: Evidence) -> Option<CallId> {
    audiences.of_shared(now, id(1), open, evidence, None).and_then(|addressee| addressee.call)
}

#[test]
fn a_shared_servers_message_goes_to_the_only_client_with_calls_open() {
    let audiences = Audiences::default();
    assert_eq!(shared(&audiences, Time::ZERO, &[open(1, 1), open(2, 1)], Evidence::Hint(2)), Some(id(2)));
    assert_eq!(shared(&audiences, Time::ZERO, &[open(1, 1), open(2, 2)], Evidence::Hint(2)), None);
}

#[test]
fn an_abandoned_call_counts_until_its_reply_or_its_time_is_up() {
    let mut audiences = Audiences::default();
    audiences.note_abandoned(Time::ZERO, id(1), 9, Client::Session(id(2)), 10 * SECOND);
    assert_eq!(
        [9, 10].map(|time| shared(&audiences, time * SECOND, &[open(1, 1)], Evidence::None)),
        [None, Some(id(1))]
    );
    audiences.note_late_reply(id(1), 9);
    assert_eq!(shared(&audiences, Time::ZERO, &[open(1, 1)], Evidence::None), Some(id(1)));
}

#[test]
fn after_two_callers_only_proof_counts_until_the_server_restarts() {
    let mut audiences = Audiences::default();
    [1, 2, 1].into_iter().for_each(|token| audiences.note_call(id(1), &caller(token)));
    let evidence = [Evidence::None, Evidence::Hint(1), Evidence::Proof(2), Evidence::Proof(1)];
    assert_eq!(evidence.map(|it| shared(&audiences, Time::ZERO, &[open(1, 1)], it)), [None, None, None, Some(id(1))]);
    audiences.forget(id(1));
    assert_eq!(shared(&audiences, Time::ZERO, &[open(1, 1)], Evidence::None), Some(id(1)));
}

#[test]
fn the_only_session_hears_nothing_of_another_callers_work() {
    let mut audiences = Audiences::default();
    audiences.note_call(id(1), &caller(1));
    let hears =
        |token| audiences.of_shared(Time::ZERO, id(1), &[], Evidence::None, Some((id(5), &caller(token)))).is_some();
    assert_eq!([hears(1), hears(2)], [true, false]);
}
