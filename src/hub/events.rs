//! What the parts tell each other. A part never calls another: it returns a call's next `Step`, or queues an `Event`.

use super::facts::{Findings, Outcome};
use super::ports::{CallId, LinkId, OfferId, ServerId, SessionId, Trial};
use crate::base::message::Message;
use crate::base::text::Shared;
use crate::mcp::handshake::{Greeting, Tenure};
use crate::mcp::listen::Lists;
use crate::rpc::fault::Fault;

/// Whether the server's tools have just been listed for the calls that waited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schemas {
    Unasked,
    /// Those calls go on even if the server gave no list, and the next one asks again.
    Asked,
    PastLimit,
}

/// What a call needs next, in the order in which a call meets them.
pub enum Step {
    /// Waits for its session, and asks whether the catalog has a say.
    Resolve,
    /// The catalog answers it, or names its server.
    Consult,
    /// Its server is known, and it passes that server's rules.
    Inspect,
    /// The catalog says whether its tool is marked as read-only.
    ReadMark,
    /// Its user is asked whether it may run.
    Confirm,
    /// It gets a link, and waits until that is ready.
    Dispatch(Schemas),
    /// It goes to its server, with the members that a later round adds to its parameters.
    Forward(Option<Message>),

    /// The gateway answers this `initialize`.
    Greet {
        greeting: Greeting,
        tenure: Tenure,
    },
    SetLevel,
    Subscribe,
    Unsubscribe,
    Listen,
    /// A subscription at the merged endpoint, with the server of each of its URIs.
    ListenToAll(Vec<Option<ServerId>>),
    /// It is a parked call's retry, with the answers to a legacy server's questions.
    Answer {
        backlog: Vec<Shared>,
    },
    /// It is a parked call's retry, with the answer to the gateway's own question.
    TakeConsent,

    /// It has ended, or waits for something.
    Rest,
}

/// A call's one outcome.
pub struct Conclusion {
    pub outcome: Outcome,
    pub reply: CallReply,
}

pub enum CallReply {
    /// Its client has cancelled it, or gone.
    None,
    /// With its HTTP status.
    Message(Message, u16),
    Fault(Fault),
}

/// Why a link's calls will get no reply.
#[derive(Clone)]
pub struct Loss {
    pub fault: Fault,
    pub outcome: Outcome,
    /// The gateway stopped it, so the server is not to blame.
    pub is_planned: bool,
}

impl Loss {
    pub fn failed(fault: Fault) -> Self {
        Self { fault, outcome: Outcome::Failed, is_planned: false }
    }

    pub fn planned(reason: &'static str) -> Self {
        Self { is_planned: true, ..Self::failed(Fault::failed(reason)) }
    }
}

/// A session has lost a child, and the state that it had there.
pub struct Orphan {
    pub session: SessionId,
    pub server: ServerId,
    pub fault: Fault,
    /// What a gateway on stdio exits with. `None` if the session is to go on in any case.
    pub exit_code: Option<u8>,
}

/// What an event causes is handled before the event after it. One about a call or a link that has gone is dropped.
pub enum Event {
    /// A call that has kept its request goes on.
    Continue(CallId, Step),
    End(CallId, Conclusion),
    /// A modern client's call has waited long enough for more questions.
    Park(CallId),
    /// A legacy client has answered all that a modern server asked.
    RoundAnswered(CallId),
    /// What a server sent while the call was parked, about this request.
    Replay(LinkId, Shared, Option<u64>),
    /// A retry has been taken in, and what it left unanswered makes the next round.
    Resumed(CallId),

    /// A subscription ends, to free the child that it alone holds.
    EvictListener(CallId),
    Orphaned(Orphan),
    InitializeFailed(SessionId),
    /// It began in another process, whose lists may have been others.
    Revived(SessionId),
    SessionEnding(SessionId, Fault),
    /// Its calls and questions have ended.
    SessionDone(SessionId, Fault),

    /// Its back is running, and these calls wait for it.
    LinkStarted(LinkId, Vec<CallId>),
    /// Its handshake is over.
    LinkReady(LinkId),
    /// A client's notification has waited for the handshake.
    HeldNotice(LinkId, Shared),
    WatchesLapsed(LinkId),
    /// A remote has forgotten the conversation, but may still reply to calls of it.
    ConversationLost(LinkId),
    /// What to show as the server's last failure.
    Trouble(LinkId, String),
    LinkFailed(LinkId, Loss),
    /// It is retired, and nothing is left on it.
    LinkDone(LinkId),
    Tried(Box<Trial>),

    Surveyed(LinkId, OfferId, Box<Findings>),
    /// `is_startup` says that the server announces this at every start.
    ListsChanged {
        link: LinkId,
        lists: Lists,
        is_startup: bool,
    },
    /// A call has failed as it would if the server no longer had what it lists.
    ListsInDoubt(LinkId),
    /// The merged endpoint's clients should hear that servers with these names have come, gone or changed.
    Announce(Vec<String>, Lists),
    /// The pins have changed which of its tools are offered, and the clients of all its endpoints should hear.
    ToolsChanged(ServerId),
}

impl Event {
    pub fn call(&self) -> Option<CallId> {
        match *self {
            Self::Continue(call, _)
            | Self::End(call, _)
            | Self::Park(call)
            | Self::EvictListener(call)
            | Self::RoundAnswered(call)
            | Self::Resumed(call) => Some(call),
            _ => None,
        }
    }

    pub fn link(&self) -> Option<LinkId> {
        match *self {
            Self::Replay(link, ..)
            | Self::LinkStarted(link, _)
            | Self::LinkReady(link)
            | Self::HeldNotice(link, _)
            | Self::WatchesLapsed(link)
            | Self::ConversationLost(link)
            | Self::Trouble(link, _)
            | Self::LinkFailed(link, _)
            | Self::LinkDone(link)
            | Self::Surveyed(link, ..)
            | Self::ListsInDoubt(link)
            | Self::ListsChanged { link, .. } => Some(link),
            _ => None,
        }
    }
}

/// Hands out the events that were added since the last one was taken, in their order, and then the older ones.
#[derive(Default)]
pub struct Events {
    stack: Vec<Event>,
    /// How many at the bottom are in the order of their turn.
    ordered: usize,
}

impl Events {
    pub fn push(&mut self, event: Event) {
        self.stack.push(event);
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.stack[self.ordered..].reverse();
        let event = self.stack.pop();
        self.ordered = self.stack.len();
        if event.is_none() {
            self.stack.shrink_to(16);
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::arena::Key;

    #[test]
    fn what_an_event_causes_comes_before_the_next_one() {
        let mut events = Events::default();
        let push =
            |events: &mut Events, number: u64| events.push(Event::Park(CallId::from_bits(number.try_into().unwrap())));
        push(&mut events, 1);
        push(&mut events, 4);
        let mut order = vec![events.pop().unwrap().call().unwrap()];
        push(&mut events, 2);
        push(&mut events, 3);
        order.extend(std::iter::from_fn(|| events.pop()?.call()));
        assert!(order.is_sorted() && order.len() == 4);
    }
}
