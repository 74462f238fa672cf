use super::*;
use crate::config::model::Config;
use crate::hub::context::testing::{SECOND, id};
use crate::hub::facts::ToolUse;
use crate::hub::pool::Cost;

const MIB: u64 = limits::MIB as u64;
const LATER: Time = Time::from_secs(600);

struct Scene {
    admission: Admission,
    limits: Limits,
    occupants: Vec<Occupant>,
}

impl Scene {
    fn new(flags: &str) -> Self {
        Self {
            admission: Admission::default(),
            limits: Config::for_test(&format!("--demo {flags}")).limits,
            occupants: Vec::new(),
        }
    }

    /// A back that started at time zero. Without a size it is a remote.
    fn occupy(&mut self, link: u64, bytes: Option<u64>) {
        let link = id(link);
        let server = id(if bytes.is_some() { 1 } else { 2 });
        let started = Time::ZERO;
        self.occupants.push(Occupant {
            link,
            server,
            started,
            is_starting: false,
            has_handshake: true,
            is_leaving: false,
            survey: None,
        });
        if let Some(bytes) = bytes {
            self.admission.sizes.add_child(started, link);
            self.admission.sizes.record(SECOND, link, bytes, Some(server), false);
            self.admission.sizes.record(10 * SECOND, link, bytes, Some(server), false);
        }
    }

    fn apply(&mut self, link: u64, urgency: Urgency) {
        self.admission.queue_link(id(link), Applicant { server: id(1), is_remote: false, urgency });
    }

    fn step(&self, now: Time) -> Decision {
        self.admission.decide(now, &self.limits, &self.occupants, |_| Rivalry::None)
    }

    fn make_room(&mut self, waiting: u64, links: &[u64]) -> Option<LinkId> {
        let candidates = links.iter().copied().map(idle).collect();
        self.admission.make_room(LATER, &self.limits, id(waiting), &self.occupants, candidates).map(|it| it.link)
    }
}

fn idle(link: u64) -> Candidate {
    Candidate { link: id(link), cost: Cost::Idle(ToolUse::Stateful), last_use: Time::ZERO, is_stalled: false }
}

#[test]
fn the_first_child_starts_however_large_even_beside_a_remote() {
    let mut scene = Scene::new("--maxChildMemory 10MiB");
    scene.occupy(1, Some(50 * MIB));
    scene.occupy(2, None);
    scene.apply(3, Urgency::Call);
    assert_eq!(scene.step(LATER), Decision::MakeRoom(id(3)));
    assert_eq!(scene.admission.reason_to_wait(LATER, &scene.limits, id(3), &scene.occupants), "--maxChildMemory");
    scene.occupants.remove(0);
    assert_eq!(scene.step(LATER), Decision::Start(id(3)));
}

#[test]
fn a_child_that_never_answers_holds_the_others_back_for_15_seconds() {
    let mut scene = Scene::new("");
    let link = id(1);
    let server = id(1);
    scene.occupants.push(Occupant {
        link,
        server,
        started: Time::ZERO,
        is_starting: true,
        has_handshake: false,
        is_leaving: false,
        survey: None,
    });
    scene.apply(2, Urgency::Call);
    assert_eq!([scene.step(14 * SECOND), scene.step(15 * SECOND)], [Decision::Wait, Decision::Start(id(2))]);
}

#[test]
fn nothing_makes_way_for_a_spare_or_a_trial() {
    let mut scene = Scene::new("--maxChildren 1");
    scene.occupy(1, Some(MIB));
    scene.apply(2, Urgency::Optional);
    assert_eq!(scene.step(LATER), Decision::Drop(id(2)));
    scene.admission.hasten(id(2), Urgency::Call);
    assert_eq!(scene.step(LATER), Decision::MakeRoom(id(2)));
    scene.occupants[0].is_leaving = true;
    assert_eq!(scene.step(LATER), Decision::Wait);
}

#[test]
fn a_remote_is_evicted_for_the_count_but_not_for_memory() {
    for (flags, victim) in [("--maxChildren 2", 1), ("--maxChildMemory 60MiB", 2)] {
        let mut scene = Scene::new(flags);
        scene.occupy(1, None);
        scene.occupy(2, Some(40 * MIB));
        scene.apply(3, Urgency::Call);
        assert_eq!(scene.make_room(3, &[1, 2]), Some(id(victim)), "{flags}");
    }
}

#[test]
fn nobody_is_evicted_if_all_who_could_be_would_not_make_room() {
    let mut scene = Scene::new("--maxChildMemory 100MiB");
    scene.occupy(1, Some(5 * MIB));
    scene.occupy(2, Some(80 * MIB));
    scene.apply(3, Urgency::Call);
    assert_eq!(scene.make_room(3, &[1]), None);
    assert!(scene.make_room(3, &[1, 2]).is_some());
}

#[test]
fn only_handshakes_that_succeed_earn_evictions_beside_one_that_is_open() {
    let mut scene = Scene::new("--maxChildren 3");
    (1..=3).for_each(|link| scene.occupy(link, Some(MIB)));
    scene.occupants[0].is_starting = true;
    scene.occupants[0].started = LATER;
    scene.apply(4, Urgency::Call);
    assert_eq!(scene.make_room(4, &[2, 3]), None);
    scene.admission.note_handshake(LATER, true);
    assert_eq!([(); 3].map(|()| scene.make_room(4, &[2, 3]).is_some()), [true, true, false]);
    scene.admission.note_handshake(LATER, false);
    scene.admission.note_handshake(LATER, true);
    assert_eq!(scene.make_room(4, &[2, 3]), None);
}

#[test]
fn a_child_that_grows_with_age_does_not_raise_what_a_new_one_is_thought_to_need() {
    let mut sizes = Sizes::default();
    sizes.add_child(Time::ZERO, id(1));
    sizes.record(SECOND, id(1), 8 * MIB, Some(id(1)), false);
    sizes.record(6 * SECOND, id(1), 70 * MIB, Some(id(1)), false);
    assert_eq!((sizes.expected(id(1)), sizes.total_bytes()), (Some(9 * MIB), 70 * MIB));
}

#[test]
fn the_estimate_recovers_from_a_new_childs_peak_while_others_wait() {
    let mut sizes = Sizes::default();
    sizes.add_child(Time::ZERO, id(1));
    sizes.record(SECOND, id(1), 100 * MIB, Some(id(1)), false);
    let mut measure = |from: u32, others_wait: bool| {
        (from..from + 40).for_each(|time| sizes.record(time * SECOND, id(1), 8 * MIB, Some(id(1)), others_wait));
        sizes.seen(id(1))
    };
    assert_eq!([measure(10, false), measure(50, true)], [Some(100 * MIB), Some(8 * MIB)]);
}

#[test]
fn a_caller_at_its_quota_holds_up_nobody_and_evicts_only_its_own() {
    let mut scene = Scene::new("");
    let quota = Quota { name: "ana".into(), most: 1 };
    [1, 2].into_iter().for_each(|link| scene.occupy(link, Some(MIB)));
    [3, 4].into_iter().for_each(|link| scene.apply(link, Urgency::Call));
    [2, 3].into_iter().for_each(|link| scene.admission.set_quota(id(link), quota.clone()));
    assert_eq!(scene.step(LATER), Decision::Start(id(4)));
    assert_eq!(scene.admission.held_by_quota(&scene.occupants), [id(3)]);
    assert_eq!(scene.admission.own_victim(id(3), vec![idle(1)]), None);
    assert_eq!(scene.admission.own_victim(id(3), vec![idle(1), idle(2)]), Some(idle(2)));
}

#[test]
fn surveys_of_unknown_servers_take_turns_on_a_small_box_and_calls_go_first() {
    for (room, survey, expected) in [
        ("100MiB", SurveyState::Reading, Decision::Wait),
        ("1GiB", SurveyState::Reading, Decision::Start(id(2))),
        ("100MiB", SurveyState::Stalled, Decision::Start(id(2))),
        ("100MiB", SurveyState::Done, Decision::Drop(id(1))),
    ] {
        let mut scene = Scene::new(&format!("--maxChildMemory {room}"));
        scene.occupy(1, Some(MIB));
        scene.occupants[0].survey = Some(survey);
        scene.admission.queue_link(id(2), Applicant { server: id(7), is_remote: false, urgency: Urgency::List });
        assert_eq!(scene.step(LATER), expected);
        scene.apply(3, Urgency::Call);
        assert_eq!(scene.step(LATER), Decision::Start(id(3)));
    }
}

#[test]
fn children_that_have_outgrown_the_limit_are_too_many_unless_one_is_alone() {
    let mut scene = Scene::new("--maxChildMemory 100MiB");
    scene.occupy(1, Some(120 * MIB));
    assert!(!scene.admission.is_overfull(&scene.limits, &scene.occupants));
    scene.occupy(2, Some(MIB));
    assert!(scene.admission.is_overfull(&scene.limits, &scene.occupants));
}
