use super::*;
use crate::base::Time;
use crate::base::budget::Pool;
use crate::base::text::Shared;
use crate::config::fingerprint::Fingerprint;
use crate::config::model::ServerConfig;
use crate::hub::context::Context;
use crate::hub::context::testing::{SECOND, id, server};
use crate::hub::facts::View;
use crate::hub::facts::{Findings, Listed};
use crate::hub::ports::OfferId;
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::Hello;
use crate::mcp::handshake::{Greeting, Terms};
use crate::mcp::listen::Lists;
use crate::mcp::lists::ListKind;
use crate::mcp::version::{Era, Version};
use std::rc::Rc;

struct Scene {
    cx: Context,
    catalog: Catalog,
    config: Rc<ServerConfig>,
    fingerprint: Fingerprint,
    stated_life: Option<Time>,
}

fn key(handshake: u64) -> OfferKey {
    let view = View { era: Era::Legacy, hides_tasks: true };
    OfferKey { server: id(1), provenance: Provenance::Fresh { handshake, variables: None }, view }
}

impl Scene {
    fn new() -> Self {
        let config = server("--cacheLists 100s");
        let fingerprint = Fingerprint::of(&config, &Default::default());
        Self { cx: Context::for_test(), catalog: Catalog::default(), config, fingerprint, stated_life: None }
    }

    fn begin(&mut self, handshake: u64) -> OfferId {
        let offer = self.catalog.find_or_add(&mut self.cx, &key(handshake)).unwrap().unwrap();
        let hello = Hello::Composed(Terms::plain(Era::Legacy, Version::NEWEST, Abilities::NONE));
        self.catalog.begin_survey(&mut self.cx, offer, id(1), hello, ListKind::Tools, &self.config).unwrap();
        offer
    }

    fn finish(&mut self, offer: OfferId, tools: &str) {
        let shared = |text| Shared::copy(text, &self.cx.budget, Pool::Reply);
        let greeting = Greeting { era: Era::Legacy, result: shared("{}") };
        let findings = Findings {
            greeting,
            lists: vec![(ListKind::Tools, Listed::Items(shared(tools)))],
            changes: 1,
            stated_lives: [self.stated_life; 6],
        };
        self.catalog.finish_survey(&mut self.cx, offer, &self.config, findings).unwrap();
    }

    fn fill(&mut self, handshake: u64, tools: &str) -> OfferId {
        let offer = self.begin(handshake);
        self.finish(offer, tools);
        offer
    }

    fn availability(&self, handshake: u64) -> Option<Availability> {
        let want = Want { kind: ListKind::Tools, since: self.cx.now, is_for_routing: false, is_cheap: false };
        Some(self.catalog.find(&key(handshake))?.1.availability(self.cx.now, want))
    }

    fn known(&self) -> [ConfiguredServer<'_>; 1] {
        [ConfiguredServer { id: id(1), config: &self.config, fingerprint: &self.fingerprint }]
    }
}

#[test]
fn a_change_ends_a_list_unless_each_child_starts_with_it() {
    for (reach, expected, may_stand_in) in [
        (ChangeReach::Nothing, Availability::Listed, true),
        (ChangeReach::Doubt, Availability::Unknown, true),
        (ChangeReach::All, Availability::Unknown, false),
    ] {
        let mut scene = Scene::new();
        scene.cx.now = SECOND;
        let offer = scene.fill(1, "[]");
        scene.catalog.note_change(&mut scene.cx, id(1), id(2), Lists::TOOLS, reach).unwrap();
        assert_eq!(scene.availability(1), Some(expected));
        assert_eq!(scene.catalog.get(offer).unwrap().has_list(ListKind::Tools), may_stand_in);
    }
}

#[test]
fn a_servers_own_ttl_shortens_a_lists_life_and_never_lengthens_it() {
    for (stated, life) in [(3, 3), (500, 100), (0, 100)] {
        let mut scene = Scene::new();
        scene.stated_life = Some(stated * SECOND);
        scene.fill(1, "[]");
        let is_listed = [life, life + 1].map(|second| {
            scene.cx.now = second * SECOND;
            scene.availability(1) == Some(Availability::Listed)
        });
        assert_eq!(is_listed, [true, false], "{stated}");
    }
}

#[test]
fn a_client_hears_of_its_own_list_only_if_the_one_that_stood_in_differs() {
    for (own_tools, notices) in [(r#"[{"name":"a"}]"#, 0), (r#"[{"name":"b"}]"#, 1)] {
        let mut scene = Scene::new();
        let other = scene.fill(1, r#"[{"name":"a"}]"#);
        let own = scene.begin(2);
        assert_eq!(scene.catalog.nearest(SECOND, id(1), &None, key(2).view, ListKind::Tools), Some(other));
        scene.catalog.note_stand_in(SECOND, own, other, ListKind::Tools).unwrap();
        scene.finish(own, own_tools);
        assert_eq!(scene.catalog.take_news().recovered.len(), notices);
    }
}

#[test]
fn a_failed_server_is_tried_again_unasked_only_for_a_client_that_missed_it() {
    let mut scene = Scene::new();
    let offer = scene.begin(1);
    scene.catalog.fail_link(&mut scene.cx, id(1), id(1), &None, &scene.config, Some("it exited")).unwrap();
    assert_eq!(scene.availability(1), Some(Availability::Unavailable));
    let is_retried = |scene: &mut Scene, has_audience| {
        matches!(scene.catalog.handle_timeout(&mut scene.cx, offer, has_audience).unwrap(), Chore::Retry(_))
    };
    assert!(!is_retried(&mut scene, true));
    scene.catalog.note_missed(offer, ListKind::Tools).unwrap();
    assert_eq!([false, true].map(|has_audience| is_retried(&mut scene, has_audience)), [false, true]);
    scene.fill(1, "[]");
    assert_eq!(scene.catalog.take_news().recovered, [(id(1), Lists::TOOLS)]);
}

#[test]
fn the_catalog_keeps_to_its_share_by_dropping_what_nobody_waits_for() {
    let mut scene = Scene::new();
    let room = limits::catalog_bytes(scene.cx.budget.limit(Pool::Reply));
    let large = format!(r#"[{{"name":"a","description":"{}"}}]"#, "x".repeat(room * 2 / 3));
    scene.fill(1, &large);
    scene.fill(2, &large);
    assert_eq!([1, 2].map(|it| scene.availability(it)), [Some(Availability::Listed), Some(Availability::Unavailable)]);
    scene.cx.now += SECOND;
    scene.fill(2, &large);
    assert_eq!([1, 2].map(|it| scene.availability(it)), [None, Some(Availability::Listed)]);

    for handshake in 3..3 + limits::KINDS_OF_CLIENT as u64 {
        scene.cx.now += SECOND;
        scene.begin(handshake);
    }
    assert_eq!(scene.catalog.find_or_add(&mut scene.cx, &key(0)).unwrap(), None);
}

const SAVED: &str = r#"{"format":1,"offers":[
{"server":"2e9b7a35dabe62c5","handshake":"0000000000000001","modernClient":false,"hidesTasks":true,"modernServer":false,"startupChanges":1,"greeting":{},"tools":{"until":1100,"items":[{"name":"a.b","inputSchema":{"type":"object"}}]}}
]}
"#;

#[test]
fn format_1_is_written_and_read_back_and_an_expired_list_still_stands_in() {
    let mut scene = Scene::new();
    scene.fill(1, r#"[{"name":"a.b","inputSchema":{"type":"object"}}]"#);
    assert_eq!(scene.catalog.to_text(Time::ZERO, 1000 * SECOND, &scene.known()), SAVED);
    for (unix_now, expected) in [(1099, Availability::Listed), (1101, Availability::Unknown)] {
        let mut later = Scene::new();
        later.cx.now = SECOND;
        later.catalog.load(&mut later.cx, SAVED, unix_now * SECOND, &scene.known()).unwrap();
        let tools = later.catalog.find(&key(1)).unwrap().1.items(ListKind::Tools).unwrap();
        assert_eq!(tools.named("a_b").next().unwrap().own_name(), "\"a.b\"");
        assert_eq!(later.availability(1), Some(expected));
    }
}
