//! All open calls, with those that are parked or listen.

use super::call::Call;
use super::call::Stage;
use super::ruled::Consent;
use super::speaker::Speaker;
use crate::base::arena::Arena;
use crate::base::bug::Checked;
use crate::hub::context::{BySecret, Context};
use crate::hub::ports::{CallId, Sender, ServerId, StreamId};
use crate::limits::Share;
use crate::mcp::incoming::Incoming;
use crate::mcp::listen::Lists;
use crate::mcp::names::Secret;
use crate::rpc::fault::Fault;
use std::collections::BTreeSet;
use std::hash::RandomState;

#[derive(Default)]
pub struct Calls {
    pub(super) calls: Arena<CallId, Call>,
    pub(super) parked: BySecret<Secret, CallId>,
    /// Those whose users are being asked, by the question's id.
    pub(super) confirming: BySecret<Secret, CallId>,
    /// Open `subscriptions/listen` requests.
    listeners: BTreeSet<(ServerId, CallId)>,
    pub(super) digest_key: RandomState,
}

impl Calls {
    /// `siblings` is the other calls of the sender's session.
    pub fn add(
        &mut self,
        cx: &Context,
        sender: &mut Sender,
        stream: StreamId,
        request: &Incoming,
        speaker: Speaker,
        siblings: &[CallId],
    ) -> Result<CallId, Fault> {
        // A session's calls outlive their connections, so once the pool is half full it gets only a share of it.
        if !cx.budget.fits(0, Share::UNRATIONED) {
            let mut taken = 0;
            for &sibling in siblings {
                taken += self.get(sibling)?.charged_bytes();
            }
            if taken > cx.budget.share(Share::ONE_USER) {
                return Err(Fault::busy("This session has too many calls open (--maxMemory)"));
            }
        }
        let call = Call::new(cx, self.calls.next_id(), sender, stream, request, speaker)?;
        Ok(self.calls.insert(call))
    }

    pub fn remove(&mut self, cx: &mut Context, id: CallId) -> Checked {
        let call = self.calls.require_mut(id)?;
        cx.timers.clear(&mut call.timer);
        if let Consent::Asked(secret) = call.consent() {
            self.confirming.remove(&secret);
        }
        match call.stage {
            Stage::Parked { secret, .. } => self.parked.remove(&secret),
            Stage::Listening { .. } => drop(self.listeners.remove(&(call.server(), id))),
            Stage::Arriving | Stage::Held { .. } | Stage::Sent(_) | Stage::Gathering(_) | Stage::BetweenRounds(_) => {}
        }
        self.calls.discard(id);
        Ok(())
    }

    /// For an id that was noted before something happened that may have ended the call.
    pub fn is_open(&self, id: CallId) -> bool {
        self.calls.get(id).is_some()
    }

    #[track_caller]
    pub fn get(&self, id: CallId) -> Checked<&Call> {
        self.calls.require(id)
    }

    #[track_caller]
    pub fn get_mut(&mut self, id: CallId) -> Checked<&mut Call> {
        self.calls.require_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallId, &Call)> {
        self.calls.iter()
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Call) -> bool) -> Vec<CallId> {
        self.calls.ids_where(is_wanted)
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn parked_count(&self) -> usize {
        self.parked.len()
    }

    /// Makes the call a subscription to these lists, or changes which they are.
    pub fn listen(&mut self, id: CallId, lists: Lists) -> Checked {
        let call = self.calls.require_mut(id)?;
        call.stage = Stage::Listening { lists, upstream: call.upstream() };
        self.listeners.insert((call.server(), id));
        Ok(())
    }

    pub fn listeners(&self, server: ServerId) -> impl Iterator<Item = CallId> {
        self.listeners.iter().filter(move |(other, _)| *other == server).map(|(_, call)| *call)
    }

    pub fn has_listeners(&self, server: ServerId) -> bool {
        !self.listeners.is_empty() && self.listeners(server).next().is_some()
    }
}
