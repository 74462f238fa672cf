//! Asking a server for changes, in its era's way: `resources/subscribe`, or `subscriptions/listen`.

use super::link::{Link, OwnRequest};
use crate::base::budget::Budget;
use crate::base::bug::{Checked, required};
use crate::hub::context::Context;
use crate::hub::facts::Subscriber;
use crate::hub::ports::CallId;
use crate::json::Quoted;
use crate::mcp::handshake::OWN_META;
use crate::mcp::listen::{Filter, Lists};
use crate::mcp::version::Era;
use crate::rpc::fault::Fault;
use std::collections::BTreeMap;

const LISTEN: &str = "subscriptions/listen";

fn resource_filter(uri: &str) -> String {
    format!(r#""notifications":{{"resourceSubscriptions":[{}]}}"#, Quoted(uri))
}

impl Link {
    pub fn is_watching(&self, uri: &str) -> bool {
        self.watches.has(uri)
    }

    pub fn check_room_to_watch(&self, budget: &Budget, uri: &str) -> Result<(), Fault> {
        self.watches.check_room(budget, uri)
    }

    pub fn subscribers_of(&self, uri: &str) -> BTreeMap<Subscriber, bool> {
        self.watches.concerned_by(uri)
    }

    /// Counts a subscriber, and asks the server if it is the first.
    pub fn subscribe(
        &mut self,
        cx: &mut Context,
        uri: &str,
        subscriber: Subscriber,
        is_marked: bool,
    ) -> Result<(), Fault> {
        if self.watches.add(&cx.budget, uri, subscriber, is_marked)? {
            self.start_watching(cx, uri);
        }
        Ok(())
    }

    /// Counts a subscriber whose own request the server has agreed to.
    pub fn note_subscribed(
        &mut self,
        budget: &Budget,
        uri: &str,
        subscriber: Subscriber,
        is_marked: bool,
    ) -> Result<bool, Fault> {
        self.watches.add(budget, uri, subscriber, is_marked)
    }

    /// Stops counting a subscriber, and leaves it to the caller to tell the server. Returns whether it was the last.
    pub fn note_unsubscribed(&mut self, uri: &str, subscriber: Subscriber) -> bool {
        !self.watches.remove(Some(uri), subscriber).is_empty()
    }

    /// The server is told only if it will live on.
    pub fn unsubscribe_from_all(&mut self, cx: &mut Context, subscriber: Subscriber) {
        for uri in self.watches.remove(None, subscriber) {
            if !self.lease.is_over() {
                self.stop_watching(cx, &uri);
            }
        }
    }

    /// Asks a modern server on a legacy client's behalf. The call waits for the acknowledgment.
    pub fn listen_for_call(&mut self, cx: &mut Context, call: CallId, uri: &str) -> Checked {
        let (request, mirrored) = self.compose(&cx.budget, LISTEN, &resource_filter(uri), OWN_META);
        self.send_call(cx, call, request, &mirrored)
    }

    /// The request of `listen_for_call` outlives its call.
    pub fn take_over_listen(&mut self, upstream: u64, uri: &str) -> Checked {
        self.take_call(upstream);
        required(self.own_requests_mut())?.push((upstream, OwnRequest::ListenToResource(uri.into())));
        Ok(())
    }

    fn start_watching(&mut self, cx: &mut Context, uri: &str) {
        match self.era() {
            Era::Legacy => self.request(cx, None, "resources/subscribe", &format!(r#""uri":{}"#, Quoted(uri))),
            Era::Modern => {
                self.request(cx, Some(OwnRequest::ListenToResource(uri.into())), LISTEN, &resource_filter(uri))
            }
        }
    }

    fn listen_id(&self, uri: &str) -> Option<u64> {
        let is_for_uri = |request: &OwnRequest| matches!(request, OwnRequest::ListenToResource(it) if **it == *uri);
        self.own_requests().iter().find(|(_, request)| is_for_uri(request)).map(|(upstream, _)| *upstream)
    }

    pub fn stop_watching(&mut self, cx: &mut Context, uri: &str) {
        if let Some(upstream) = self.listen_id(uri) {
            self.take_own_request(upstream);
            self.cancel(cx, upstream, None);
        } else if self.era() == Era::Legacy {
            self.request(cx, None, "resources/unsubscribe", &format!(r#""uri":{}"#, Quoted(uri)));
        }
    }

    /// A modern server says nothing of its lists unless it is asked.
    pub fn listen_to_lists(&mut self, cx: &mut Context) {
        let Some(greeting) = self.greeting().filter(|greeting| greeting.era == Era::Modern) else { return };
        if self.own_requests().iter().any(|(_, request)| matches!(request, OwnRequest::ListenToLists)) {
            return;
        }
        let lists = Lists::announced(greeting.capabilities());
        if !lists.is_empty() {
            let params = format!(r#""notifications":{}"#, Filter { lists, uris: Vec::new() });
            self.request(cx, Some(OwnRequest::ListenToLists), LISTEN, &params);
        }
    }

    /// A modern server has cancelled a request. If that is one of the gateway's own, it is made again later.
    pub fn handle_listen_cancelled(&mut self, cx: &mut Context, upstream: u64) {
        let is_meant = |(id, request): &(u64, OwnRequest)| {
            *id == upstream && matches!(request, OwnRequest::ListenToLists | OwnRequest::ListenToResource(_))
        };
        if self.own_requests().iter().any(is_meant) {
            self.take_own_request(upstream);
            self.try_again_later(cx);
        }
    }

    /// Asks again for every resource that the server is not known to be watching.
    pub fn renew_watches(&mut self, cx: &mut Context) {
        let lapsed = self.watches.uris().filter(|uri| self.listen_id(uri).is_none());
        for uri in lapsed.map(str::to_owned).collect::<Vec<_>>() {
            self.start_watching(cx, &uri);
        }
    }
}
