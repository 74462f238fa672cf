use super::*;
use crate::base::Time;
use crate::hub::context::Context;
use crate::hub::context::testing::{SECOND, id, server};
use crate::hub::facts::Role;
use crate::hub::facts::Subscriber;
use crate::hub::ports::LinkId;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::Hello;
use crate::mcp::handshake::Terms;
use crate::mcp::version::{Era, MODERN, Version};
use crate::rpc::envelope::Envelope;
use serde_json::{Value, json};

struct Scene {
    links: Links,
    cx: Context,
    link: LinkId,
    sent: Vec<Value>,
}

impl Scene {
    fn new(client: Era) -> Self {
        let mut scene = Self { links: Links::default(), cx: Context::for_test(), link: id(1), sent: Vec::new() };
        assert!(matches!(scene.start_child(client), Progress::Nothing));
        scene
    }

    fn ready(era: Era) -> Self {
        let mut scene = Self::new(era);
        assert!(matches!(scene.answer_last(greeting(era)), Progress::Ready));
        scene.methods();
        scene.sent.clear();
        scene
    }

    fn start_child(&mut self, client: Era) -> Progress {
        let hello = Hello::Composed(Terms::plain(client, Version::NEWEST, Abilities::NONE));
        self.link =
            self.links.add(&self.cx, id(1), server("--requestTimeout 60s"), Role::Shared, None, Some(hello)).unwrap();
        self.with_link(|link, cx| (link.start(cx), link.note_run()));
        self.links.greet(&mut self.cx, self.link).unwrap()
    }

    /// Of everything that has been sent.
    fn methods(&mut self) -> Vec<&str> {
        self.sent.extend(self.cx.take_messages());
        self.sent.iter().map(|message| message["method"].as_str().unwrap()).collect()
    }

    fn answer(&mut self, index: usize, mut reply: Value) -> Progress {
        self.methods();
        reply["jsonrpc"] = "2.0".into();
        reply["id"] = self.sent[index]["id"].clone();
        let upstream = reply["id"].as_u64().unwrap();
        let text = reply.to_string();
        self.links.handle_own_reply(&mut self.cx, self.link, upstream, &Envelope::scan(&text).unwrap()).unwrap()
    }

    fn answer_last(&mut self, reply: Value) -> Progress {
        let last = self.methods().len() - 1;
        self.answer(last, reply)
    }

    fn wait(&mut self) -> Progress {
        self.cx.skip_to_alarm().unwrap();
        self.links.handle_handshake_timeout(&mut self.cx, self.link).unwrap()
    }

    fn with_link<T>(&mut self, step: impl FnOnce(&mut Link, &mut Context) -> T) -> T {
        step(self.links.get_mut(self.link).unwrap(), &mut self.cx)
    }
}

fn greeting(era: Era) -> Value {
    match era {
        Era::Legacy => json!({"result": {"protocolVersion": "2025-11-25"}}),
        Era::Modern => json!({"result": {"supportedVersions": [MODERN]}}),
    }
}

fn error(code: i32) -> Value {
    json!({"error": {"code": code, "message": "no"}})
}

#[test]
fn silence_after_the_probe_means_legacy_and_the_next_child_is_not_probed() {
    let mut scene = Scene::new(Era::Modern);
    assert!(matches!(scene.wait(), Progress::Nothing) && scene.cx.now == SECOND);
    assert!(matches!(scene.answer_last(greeting(Era::Legacy)), Progress::Ready));
    assert!(matches!(scene.start_child(Era::Modern), Progress::Nothing));
    assert_eq!(scene.methods(), ["server/discover", "initialize", "notifications/initialized", "initialize"]);
}

#[test]
fn a_late_answer_to_the_probe_still_counts_and_spares_the_next_child_its_handshake() {
    let mut scene = Scene::new(Era::Modern);
    assert!(matches!(scene.wait(), Progress::Nothing));
    assert!(matches!(scene.answer(0, greeting(Era::Modern)), Progress::Nothing));
    assert!(matches!(scene.answer(1, error(-32022)), Progress::Ready));
    assert!(matches!(scene.start_child(Era::Legacy), Progress::Ready));
    assert_eq!(scene.methods(), ["server/discover", "initialize"]);
}

#[test]
fn a_server_that_refuses_both_handshakes_fails_with_its_own_words() {
    let mut scene = Scene::new(Era::Legacy);
    assert!(matches!(scene.answer_last(error(-32602)), Progress::Nothing));
    let Progress::HandshakeFailed { fault, .. } = scene.answer_last(error(-32601)) else { panic!("no failure") };
    assert_eq!((fault.code, &*fault.message), (-32602, "no"));
}

#[test]
fn a_handshake_has_the_request_timeout() {
    let mut scene = Scene::new(Era::Legacy);
    assert!(matches!(scene.wait(), Progress::HandshakeFailed { is_broken: true, .. }) && scene.cx.now == 60 * SECOND);
}

#[test]
fn an_exit_is_put_down_to_the_probe_only_once() {
    let mut scene = Scene::new(Era::Modern);
    assert!(matches!(scene.with_link(Link::handle_down), Ok(BackEnd::DiedOfProbe)));
    scene.with_link(|link, cx| (link.start(cx), link.note_run()));
    assert!(matches!(scene.links.greet(&mut scene.cx, scene.link), Ok(Progress::Nothing)));
    assert_eq!(scene.methods(), ["server/discover", "initialize"]);
    assert!(matches!(scene.with_link(Link::handle_down), Ok(BackEnd::NeverWorked)));
}

#[test]
fn a_child_that_never_ran_did_not_die_of_the_probe() {
    let mut scene = Scene::new(Era::Modern);
    scene.with_link(Link::start);
    assert!(matches!(scene.links.greet(&mut scene.cx, scene.link), Ok(Progress::Nothing)));
    assert_eq!(scene.methods(), ["server/discover"; 2]);
    assert!(matches!(scene.with_link(Link::handle_down), Ok(BackEnd::NeverWorked)));
}

#[test]
fn what_is_known_of_a_server_ends_a_handshake_only_once_the_child_has_run() {
    let mut scene = Scene::ready(Era::Modern);
    scene.with_link(Link::start);
    assert!(matches!(scene.links.greet(&mut scene.cx, scene.link), Ok(Progress::Nothing)));
    scene.with_link(|link, _| link.note_run());
    assert!(matches!(scene.links.greet(&mut scene.cx, scene.link), Ok(Progress::Ready)));
}

#[test]
fn a_child_that_served_nobody_has_proved_itself_after_10_seconds() {
    for (age, expected) in [(9, false), (10, true)] {
        let mut scene = Scene::ready(Era::Legacy);
        scene.cx.now = age * SECOND;
        let end = scene.with_link(|link, cx| (link.note_message(), link.handle_down(cx)).1);
        assert!(matches!(end, Ok(BackEnd::Died { has_proved_itself }) if has_proved_itself == expected));
    }
}

fn page(tool: &str, cursor: Option<&str>) -> Value {
    json!({"result": {"tools": [{"name": tool}], "nextCursor": cursor}})
}

#[test]
fn an_empty_cursor_is_followed_only_in_the_modern_era_and_never_round_in_a_circle() {
    let cases =
        [(Era::Legacy, None, 1), (Era::Modern, Some(page("b", None)), 2), (Era::Modern, Some(page("a", Some(""))), 1)];
    for (era, second_page, tools) in cases {
        let mut scene = Scene::ready(era);
        scene.cx.config = Context::with_flags("--check").config;
        scene.with_link(|link, cx| link.list_tools(cx));
        let first = scene.answer_last(page("a", Some("")));
        let last = second_page.map_or(first, |page| scene.answer_last(page));
        assert!(
            matches!(last, Progress::ToolsListed(survey) if survey.outlines.len() == tools && !survey.is_cut_short)
        );
    }
}

#[test]
fn an_endless_list_is_cut_short_and_teaches_no_schemas() {
    let mut scene = Scene::ready(Era::Modern);
    scene.with_link(|link, cx| link.list_tools(cx));
    let last = (0..limits::TOOL_PAGES).map(|number| scene.answer_last(page(&number.to_string(), Some("more")))).last();
    assert!(matches!(last, Some(Progress::ToolsListed(survey)) if survey.is_cut_short));
    assert!(scene.links.schemas(scene.links.get(scene.link).unwrap()).is_none());
}

#[test]
fn a_server_is_asked_for_the_first_subscriber_and_told_after_the_last() {
    let expected = [
        (Era::Legacy, ["resources/subscribe", "resources/unsubscribe"]),
        (Era::Modern, ["subscriptions/listen", "notifications/cancelled"]),
    ];
    for (era, methods) in expected {
        let mut scene = Scene::ready(era);
        let subscribers = [Subscriber::Session(id(1)), Subscriber::Listener(id(1))];
        subscribers
            .iter()
            .for_each(|&it| scene.with_link(|link, cx| link.subscribe(cx, "file:///a", it, false)).unwrap());
        scene.with_link(|link, cx| link.unsubscribe_from_all(cx, subscribers[0]));
        assert_eq!(scene.methods(), methods[..1]);
        scene.with_link(|link, cx| link.unsubscribe_from_all(cx, subscribers[1]));
        assert_eq!(scene.methods(), methods);
    }
}

#[test]
fn a_listen_that_the_server_ends_is_made_again_after_a_pause() {
    let mut scene = Scene::ready(Era::Modern);
    scene.with_link(|link, cx| link.subscribe(cx, "file:///a", Subscriber::Session(id(1)), false)).unwrap();
    assert!(matches!(scene.answer_last(json!({"result": {}})), Progress::Nothing));
    assert!(scene.cx.skip_to_alarm().is_some() && scene.cx.now == Time::from_millis(100));
    scene.with_link(Link::renew_watches);
    assert_eq!(scene.methods(), ["subscriptions/listen"; 2]);
}
