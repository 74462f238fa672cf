//! The pool alone, with no call or client behind the ids that it is given.

use super::LinkPool;
use crate::base::Time;
use crate::hub::context::testing::{SECOND, id};
use crate::hub::context::{Alarm, Context};
use crate::hub::events::Event;
use crate::hub::facts::{Attendance, Need, Role};
use crate::hub::ports::{Action, Caller, Ending, LinkId, ServerId};
use crate::mcp::abilities::Abilities;
use crate::mcp::handshake::{Hello, Terms};
use crate::mcp::version::{Era, Version};
use crate::rpc::fault::Fault;
use std::ffi::CString;

struct Scene {
    pool: LinkPool,
    cx: Context,
    server: ServerId,
}

impl Scene {
    fn new(flags: &str) -> Self {
        let cx = Context::with_flags(&format!("--outputTransport all {flags}"));
        let mut pool = LinkPool::default();
        let server = pool.servers.add(cx.config.servers[0].clone());
        Self { pool, cx, server }
    }

    fn need<'a>(&self, caller: &'a Caller, session: Option<u64>) -> Need<'a> {
        let attendance =
            session.map(|it| Attendance { session: id(it), is_only_for_merging: false, is_channel: false });
        Need { server: self.server, caller, attendance, stream: id(1), is_initialize: false, has_server_state: false }
    }

    fn try_acquire(&mut self, need: Need) -> Result<LinkId, Fault> {
        let hello = Hello::Composed(Terms::plain(Era::Legacy, Version::NEWEST, Abilities::NONE));
        let link = self.pool.acquire(&mut self.cx, &need, |_: &_, _, _: &_| Ok(hello))?;
        self.admit();
        Ok(link)
    }

    fn admit(&mut self) {
        self.pool.admit(&mut self.cx, |_| Vec::new()).unwrap();
    }

    fn acquire(&mut self, caller: &Caller, session: Option<u64>) -> LinkId {
        self.try_acquire(self.need(caller, session)).unwrap()
    }

    fn release(&mut self, link: LinkId) {
        self.pool.release_call(&mut self.cx, link, id(1), false).unwrap();
    }

    fn is_retired(&self, link: LinkId) -> bool {
        self.pool.links.has_role(link, Role::Retired)
    }

    fn exit(&mut self, link: LinkId) {
        self.pool.handle_down(&mut self.cx, link, &Ending { description: "exited".into(), code: 3 }).unwrap();
    }
}

#[test]
fn a_batch_shares_one_child_until_its_last_call_has_ended() {
    let mut scene = Scene::new("");
    let caller = Caller::default();
    let link = scene.acquire(&caller, None);
    assert_eq!(scene.acquire(&caller, None), link);
    assert_ne!(scene.try_acquire(Need { stream: id(2), ..scene.need(&caller, None) }).unwrap(), link);
    scene.release(link);
    assert!(!scene.is_retired(link));
    scene.release(link);
    assert!(scene.is_retired(link));
}

#[test]
fn a_shared_child_serves_only_its_own_variables() {
    let mut scene = Scene::new("--shared");
    let mut link_for = |entry: &str| scene.acquire(&Caller::new(None, vec![CString::new(entry).unwrap()]), None);
    let [first, other, again] = ["KEY=a", "KEY=b", "KEY=a"].map(&mut link_for);
    assert!(first == again && first != other);
}

#[test]
fn a_callers_child_expires_when_its_last_session_has_been_silent_for_the_timeout() {
    let mut scene = Scene::new("--perCaller --sessionTimeout 100s");
    let link = scene.acquire(&Caller::for_test(1), Some(7));
    scene.release(link);
    assert_eq!(scene.pool.caller_link(scene.server, &Caller::for_test(2)), None);
    scene.cx.now = 60 * SECOND;
    scene.pool.release_session(&mut scene.cx, id(7), 10 * SECOND).unwrap();
    assert_eq!((scene.cx.skip_to_alarm(), scene.cx.now), (Some(Alarm::Stop(link)), 110 * SECOND));
    scene.pool.handle_stop_timeout(&mut scene.cx, link).unwrap();
    assert!(scene.is_retired(link));
}

#[test]
fn a_second_initialize_gets_a_new_child() {
    let mut scene = Scene::new("--stateful");
    let caller = Caller::default();
    let first = scene.acquire(&caller, Some(7));
    scene.release(first);
    let second = scene.try_acquire(Need { is_initialize: true, ..scene.need(&caller, Some(7)) }).unwrap();
    assert!(scene.is_retired(first));
    assert_eq!(scene.acquire(&caller, Some(7)), second);
}

#[test]
fn a_new_child_is_not_started_for_another_childs_state() {
    let mut scene = Scene::new("");
    assert!(scene.try_acquire(Need { has_server_state: true, ..scene.need(&Caller::default(), None) }).is_err());
    assert_eq!(scene.pool.links.len(), 0);
}

#[test]
fn the_end_of_a_sessions_child_is_told_in_order() {
    let mut scene = Scene::new("--stateful");
    let link = scene.acquire(&Caller::default(), Some(7));
    scene.exit(link);
    let events: Vec<Event> = std::iter::from_fn(|| scene.cx.events.pop()).collect();
    assert!(matches!(events[..], [Event::Trouble(..), Event::LinkFailed(..), Event::LinkDone(_), Event::Orphaned(_)]));
}

#[test]
fn five_failed_starts_end_only_an_sse_or_ws_gateway() {
    for (output, is_over) in [("sse", true), ("streamableHttp", false)] {
        let mut scene = Scene::new(&format!("--shared --outputTransport {output}"));
        let link = scene.acquire(&Caller::default(), None);
        for _ in 0..4 {
            scene.exit(link);
            scene.cx.skip_to_alarm();
            scene.pool.handle_timeout(&mut scene.cx, link).unwrap();
            scene.admit();
        }
        assert_eq!(scene.cx.now, Time::from_millis(100 + 200 + 400 + 800));
        scene.exit(link);
        assert_eq!(std::iter::from_fn(|| scene.cx.poll_action()).any(|it| matches!(it, Action::Exit(3))), is_over);
    }
}
