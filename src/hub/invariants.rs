//! What must hold between the parts after any step, and faults to plant in them.

use super::inputs::Hub;
use crate::base::budget::Pool;
use crate::hub::facts::Role;
use crate::hub::pool::Link;
use crate::limits::KIB;

pub fn check(hub: &Hub) {
    hub.clients.check_invariants();
    for (id, call) in hub.calls.iter() {
        assert!(call.stream().is_none_or(|stream| hub.clients.owes_reply(stream, id)), "a stream knows its calls");
        let is_in_session = |session| hub.clients.live_session(session).is_some_and(|it| it.calls().contains(&id));
        assert!(call.session().is_none_or(is_in_session), "a session knows its calls");
        let Some(link) = call.link() else { continue };
        let link = hub.pool.links.find(link).expect("a call's link exists");
        assert!(call.upstream().is_none_or(|upstream| link.call(upstream) == Some(id)), "a link knows what it owes");
        assert_eq!(
            link.held_calls().any(|held| held == id),
            call.is_held(),
            "held calls, and no others, wait on their link"
        );
    }
    for (id, link) in hub.pool.links.iter() {
        let role = link.role();
        let calls = link.call_count();
        let watchers = hub.pool.watchers(id);
        assert_eq!(calls, hub.calls.ids_where(|call| call.link() == Some(id)).len() + watchers.len());
        assert!(watchers.iter().all(|&call| hub.calls.is_open(call)));
        let is_surveying = hub.catalog.offers().any(|(surveyor, _)| surveyor == Some(id));
        assert!(role != Role::Survey || is_surveying || link.is_ready(), "only a child that has listed stays");
        assert!(link.calls().all(|(_, call)| hub.calls.get(call).is_ok_and(|call| call.link() == Some(id))));
        for &session in link.sessions() {
            assert!(hub.clients.live_session(session).is_some() && hub.pool.session_links(session).contains(&id));
        }
        assert!(role != Role::Request || calls > 0, "a one-request child has its request");
        assert!(!(link.has_back() && hub.pool.is_queued(id)), "a link in the queue has no back");
        assert!(link.has_back() || hub.pool.is_queued(id) || role == Role::Shared, "only a shared link rests");
        assert_eq!(hub.pool.sizes().is_child(id), link.has_back() && !link.config().is_remote());
    }
    for (id, _) in hub.clients.sessions() {
        assert!(
            hub.pool.session_links(id).iter().all(|&link| hub.pool.links.get(link).unwrap().sessions().contains(&id))
        );
    }
    for (surveyor, offer) in hub.catalog.offers() {
        assert!(hub.pool.servers.find(offer.key().server).is_some());
        assert!(
            surveyor.is_none_or(|link| hub.pool.links.get(link).unwrap().role() != Role::Retired),
            "a survey has its link"
        );
    }
    for (link, addressee) in hub.questions.parties() {
        assert!(hub.pool.links.find(link).is_some() && addressee.call.is_none_or(|call| hub.calls.is_open(call)));
        assert!(addressee.session.is_none_or(|session| hub.clients.live_session(session).is_some()));
    }
    assert!(hub.pool.links.ids_where(|link| link.has_back()).len() <= hub.config.limits.children);
    assert!(hub.clients.open_count() <= hub.config.limits.sessions);
    assert_eq!(hub.places.first_in_queue(), hub.clients.sessions_where(|it| it.is_queued()).into_iter().min());
    assert_eq!(hub.calls.parked_count(), hub.calls.ids_where(|call| call.is_parked()).len());
    assert_eq!(hub.calls.confirming_count(), hub.calls.ids_where(|call| call.is_confirming()).len());
    assert!(
        hub.calls.iter().all(|(_, call)| !call.is_confirming() || call.link().is_none()),
        "nothing starts before a yes"
    );
    let audited = hub.calls.iter().filter_map(|(_, call)| call.audit.as_ref());
    assert_eq!(
        hub.cx.audit.as_ref().map_or(0, |trail| trail.open_bytes.get()),
        audited.map(|entry| entry.charged_bytes(Pool::Request)).sum::<usize>()
    );
    assert_eq!(hub.cx.pending_actions(), 0, "every action has been carried out");
}

/// What the records are charged, and the most that the handshakes and subscriptions of a scenario add.
pub fn record_bytes(hub: &Hub) -> (usize, usize) {
    let calls: usize = hub.calls.iter().map(|(_, call)| call.charged_bytes()).sum();
    let links: usize = hub.pool.links.iter().map(|(_, link)| link.charged_bytes()).sum();
    let holders = hub.pool.servers.iter().count()
        + hub.clients.sessions().count()
        + hub.pool.links.len()
        + hub.catalog.offers().count();
    (
        hub.catalog.charged_bytes()
            + hub.pins().map_or(0, |pins| pins.charged_bytes())
            + hub.cx.origins.charged_bytes()
            + hub.clients.charged_bytes()
            + calls
            + links
            + hub.questions.charged_bytes()
            + hub.pool.restarts.charged_bytes(),
        holders * KIB,
    )
}

/// Everything but what a server keeps running without a client.
pub fn client_records(hub: &Hub) -> usize {
    let is_for_client =
        |link: &Link| !matches!(link.role(), Role::Shared | Role::Caller | Role::Spare | Role::Survey | Role::Retired);
    let links = hub.pool.links.ids_where(is_for_client).len();
    hub.clients.record_count() + hub.calls.len() + hub.questions.len() + links
}

pub fn remaining_records(hub: &Hub) -> usize {
    client_records(hub) + hub.pool.links.len() + hub.pool.servers.iter().count() + hub.cx.timers.len()
}

/// Never refunds one call's record. Returns whether there was one.
pub fn plant_leak(hub: &mut Hub) -> bool {
    let Some(&id) = hub.calls.ids_where(|_| true).first() else { return false };
    hub.calls.get_mut(id).unwrap().forget_charge(&hub.cx);
    true
}

/// Swaps the callers of two requests that one server owes, in a way that no invariant can see.
pub fn plant_misrouting(hub: &mut Hub) -> bool {
    let is_sent = |&(_, call): &(u64, _)| hub.calls.get(call).unwrap().is_sent();
    let busy = hub.pool.links.iter().find(|(_, link)| link.calls().take(2).filter(is_sent).count() == 2);
    let Some((id, _)) = busy else { return false };
    let link = hub.pool.links.get_mut(id).unwrap();
    link.swap_first_calls();
    for (upstream, call) in link.calls().take(2) {
        hub.calls.get_mut(call).unwrap().swap_upstream(upstream);
    }
    true
}
