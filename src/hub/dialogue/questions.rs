//! A server's requests to a client, and who may answer them. Each goes out under an unguessable id, which alone
//! routes the answer.

use crate::base::Time;
use crate::base::arena::Arena;
use crate::base::budget::{Charge, Pool};
use crate::base::bug::{Checked, required};
use crate::base::message::Message;
use crate::base::table::Table;
use crate::base::text::{Shared, Text};
use crate::base::timers::Timer;
use crate::hub::context::{Alarm, BySecret, Context};
use crate::hub::facts::Addressee;
use crate::hub::holds::Hold;
use crate::hub::ports::{CallId, Caller, LinkId, QuestionId, Sender, SessionId};
use crate::json::{self, Member};
use crate::limits;
use crate::mcp::abilities::Abilities;
use crate::mcp::names::Secret;
use crate::mcp::{for_legacy_client, for_modern_client};
use crate::rpc::envelope::{Envelope, same_id};
use crate::rpc::fault::{Fault, METHOD_NOT_FOUND};
use compact_str::CompactString;

pub const NO_STREAM: &str = "its response is plain JSON, which cannot carry a request";
pub const NO_CAPABILITY: &str = "it has not declared the capability";

pub fn cannot_ask(reason: &str) -> Fault {
    Fault::new(200, METHOD_NOT_FOUND, format!("The client cannot be asked: {reason}"))
}

/// Tells a legacy client that the question with this id is over.
pub fn cancellation(cx: &Context, id: Secret) -> Message {
    let text =
        format_args!(r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":"{id}"}}}}"#);
    cx.format(Pool::Reply, text)
}

/// Ids, tokens and keys are JSON text.
enum QuestionForm {
    /// A legacy server's request, passed on to a legacy client.
    Relayed { id: CompactString, progress_token: Option<CompactString> },
    /// A legacy server's request, which goes out to a modern client inside `input_required`.
    Held { id: CompactString, request: Shared },
    /// An entry of a modern server's `inputRequests`, put to a legacy client.
    Round { key: CompactString },
}

/// Who asks whom.
#[derive(Clone)]
pub struct Parties {
    pub link: LinkId,
    /// The question ends with the call. In a session it may have nothing to do with any call, and has none.
    pub addressee: Addressee,
    pub caller: Caller,
    pub timeout: Time,
    /// They keep the link, and the session if there is one, from being taken for idle.
    pub _holds: [Option<Hold>; 2],
}

struct Question {
    parties: Parties,
    secret: Secret,
    form: QuestionForm,
    timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    charge: Charge,
}

pub enum Answer {
    ForServer(LinkId, Message),
    ForRound { call: CallId, key: CompactString },
}

/// What each side should hear of a question that ends without an answer.
pub struct Unanswered {
    pub link: LinkId,
    pub addressee: Addressee,
    /// Absent if the client has not been sent the question as a request.
    pub cancellation: Option<Message>,
    /// The id of the server's request. Absent if the question was part of a round, which fails with it.
    pub server_id: Option<CompactString>,
}

#[derive(Default)]
pub struct Questions {
    questions: Arena<QuestionId, Question>,
    by_secret: BySecret<Secret, QuestionId>,
    by_link: Table<LinkId, Vec<QuestionId>>,
}

impl Questions {
    fn add(&mut self, cx: &mut Context, parties: &Parties, form: QuestionForm) -> Result<Secret, Fault> {
        if self.of_link(parties.link).len() >= limits::QUESTIONS_A_LINK {
            return Err(Fault::failed(format!("The server has {} questions open already", limits::QUESTIONS_A_LINK)));
        }
        let text_bytes = match &form {
            QuestionForm::Relayed { id, progress_token } => {
                id.len() + progress_token.as_ref().map_or(0, CompactString::len)
            }
            QuestionForm::Held { id: name, .. } | QuestionForm::Round { key: name } => name.len(),
        };
        let charge = cx.budget.waiting_record(size_of::<Question>() + text_bytes + limits::LABEL_BYTES);
        let charge = charge.ok_or_else(|| Fault::out_of_memory().with_status(200))?;
        let id = self.questions.next_id();
        let secret = cx.secret();
        let mut timer = Timer::default();
        cx.timers.set(&mut timer, Alarm::Question(id), cx.now + parties.timeout);
        self.by_link.get_or_default(parties.link).push(id);
        self.by_secret.insert(secret, id);
        self.questions.insert(Question { parties: parties.clone(), secret, form, timer, charge });
        Ok(secret)
    }

    fn remove(&mut self, cx: &mut Context, id: QuestionId) -> Checked<Question> {
        let mut question = required(self.questions.remove(id))?;
        cx.timers.clear(&mut question.timer);
        self.by_secret.remove(&question.secret);
        let siblings = self.by_link.require_mut(question.parties.link)?;
        siblings.retain(|other| *other != id);
        if siblings.is_empty() {
            self.by_link.remove(question.parties.link);
        }
        Ok(question)
    }

    /// Returns the request for a legacy client. One that does not `own_server` must not see the server's token.
    pub fn relay(
        &mut self,
        cx: &mut Context,
        parties: &Parties,
        text: &Text,
        request: &Envelope,
        owns_server: bool,
    ) -> Result<Message, Fault> {
        let token = request.params.and_then(|params| json::at_path(params, &["_meta", "progressToken"]));
        let token = token.filter(|_| !owns_server);
        let form =
            QuestionForm::Relayed { id: request.id.unwrap_or_default().into(), progress_token: token.map(Into::into) };
        let own_id = format!(r#""{}""#, self.add(cx, parties, form)?);
        for old in [request.id, token].into_iter().flatten() {
            cx.splice.replace(old, &own_id);
        }
        cx.edited(text, request.text, Pool::Reply)
    }

    /// Keeps a legacy server's request for a modern client.
    pub fn hold(&mut self, cx: &mut Context, parties: &Parties, text: &Text, request: &Envelope) -> Result<(), Fault> {
        if cx.budget.is_tight(Pool::Reply) {
            return Err(Fault::out_of_memory());
        }
        let id = request.id.unwrap_or_default().into();
        let request = cx.keep(text, request.text, Pool::Reply);
        self.add(cx, parties, QuestionForm::Held { id, request }).map(drop)
    }

    /// Returns the request that puts an entry of `inputRequests` to a legacy client.
    pub fn put_entry(
        &mut self,
        cx: &mut Context,
        parties: &Parties,
        text: &Text,
        entry: Member,
        abilities: Option<Abilities>,
    ) -> Result<Message, Fault> {
        let method = json::get_string(entry.value, "method").unwrap_or_default();
        let needed = Abilities::needed(&method, json::get(entry.value, "params").unwrap_or_default());
        let Some(needed) = needed.filter(|_| entry.key.len() <= limits::ID_BYTES) else {
            return Err(Fault::failed("The server's inputRequests holds something that is not a question"));
        };
        if abilities.is_some_and(|abilities| !abilities.covers(needed)) {
            return Err(for_modern_client::missing_capability(needed).with_status(200));
        }
        let own_id = format!(r#""{}""#, self.add(cx, parties, QuestionForm::Round { key: entry.key.into() })?);
        for_legacy_client::edit_question(&mut cx.splice, entry.value, needed, &own_id);
        cx.edited(text, entry.value, Pool::Reply)
    }

    pub fn len(&self) -> usize {
        self.questions.len()
    }

    pub fn of_link(&self, link: LinkId) -> &[QuestionId] {
        self.by_link.get(link).map_or(&[], Vec::as_slice)
    }

    fn select(&self, link: LinkId, is_wanted: impl Fn(&Question) -> bool) -> Vec<QuestionId> {
        self.of_link(link).iter().copied().filter(|&id| self.questions.require(id).is_ok_and(&is_wanted)).collect()
    }

    pub fn of_call(&self, link: LinkId, call: CallId) -> Vec<QuestionId> {
        self.select(link, |question| question.parties.addressee.call == Some(call))
    }

    pub fn of_session(&self, link: LinkId, session: SessionId) -> Vec<QuestionId> {
        self.select(link, |question| question.parties.addressee.session == Some(session))
    }

    pub fn by_server_id(&self, link: LinkId, server_id: &str) -> Option<QuestionId> {
        let is_meant = |question: &Question| match &question.form {
            QuestionForm::Relayed { id, .. } | QuestionForm::Held { id, .. } => same_id(id, server_id),
            QuestionForm::Round { .. } => false,
        };
        self.select(link, is_meant).first().copied()
    }

    /// The requests that wait for a modern client's call, each with its key in `inputRequests`.
    pub fn held_for(&self, link: LinkId, call: CallId) -> Vec<(Secret, Shared)> {
        let held = |id: QuestionId| match self.questions.get(id)? {
            Question { secret, form: QuestionForm::Held { request, .. }, .. } => Some((*secret, request.clone())),
            _ => None,
        };
        self.of_call(link, call).into_iter().filter_map(held).collect()
    }

    pub fn pass_to(&mut self, id: QuestionId, call: CallId) -> Checked {
        self.questions.require_mut(id)?.parties.addressee.call = Some(call);
        Ok(())
    }

    /// The question that `name`, a JSON string, stands for.
    fn named(&self, name: &str) -> Option<(QuestionId, &Question)> {
        let id = self.by_secret.get(&Secret::parse(&json::string(name)?)?)?;
        Some((id, self.questions.require(id).ok()?))
    }

    fn put_to(&self, sender: &Sender, name: &str) -> Option<(QuestionId, &Question)> {
        let (id, question) = self.named(name)?;
        let is_theirs =
            question.parties.addressee.session == sender.session && question.parties.caller == sender.caller;
        (is_theirs && !matches!(question.form, QuestionForm::Held { .. })).then_some((id, question))
    }

    /// An answer to no open question is `None`: it may simply be late.
    pub fn take_answer(
        &mut self,
        cx: &mut Context,
        sender: &Sender,
        text: &Text,
        answer: &Envelope,
    ) -> Result<Option<Answer>, Fault> {
        let Some(own_id) = answer.id else { return Ok(None) };
        let Some((id, _)) = self.put_to(sender, own_id) else { return Ok(None) };
        let question = self.remove(cx, id)?;
        Ok(Some(match question.form {
            QuestionForm::Relayed { id, .. } | QuestionForm::Held { id, .. } => {
                cx.splice.replace(own_id, &id);
                Answer::ForServer(question.parties.link, cx.edited(text, answer.text, Pool::Request)?)
            }
            QuestionForm::Round { key } => Answer::ForRound { call: required(question.parties.addressee.call)?, key },
        }))
    }

    /// Turns a member of a retry's `inputResponses` into the response to the server's request.
    pub fn take_held_answer(
        &mut self,
        cx: &mut Context,
        call: CallId,
        text: &Text,
        answer: Member,
    ) -> Checked<Option<Message>> {
        let Some((id, question)) = self.named(answer.key) else { return Ok(None) };
        let (QuestionForm::Held { id: server_id, .. }, true) =
            (&question.form, question.parties.addressee.call == Some(call))
        else {
            return Ok(None);
        };
        let mut response = cx.format(Pool::Request, format_args!(r#"{{"jsonrpc":"2.0","id":{server_id},"result":"#));
        response.push_slice(text, answer.value);
        response.push("}");
        self.remove(cx, id)?;
        Ok(Some(response))
    }

    /// The link and the server's own token, if `token` is one that the gateway gave this sender in its place.
    pub fn original_token(&self, sender: &Sender, token: &str) -> Option<(LinkId, &str)> {
        match self.put_to(sender, token)?.1 {
            Question { parties, form: QuestionForm::Relayed { progress_token: Some(original), .. }, .. } => {
                Some((parties.link, original))
            }
            _ => None,
        }
    }

    pub fn end_unanswered(&mut self, cx: &mut Context, id: QuestionId) -> Checked<Unanswered> {
        let Question { parties: Parties { link, addressee, .. }, secret, form, .. } = self.remove(cx, id)?;
        let cancellation = || Some(cancellation(cx, secret));
        let (cancellation, server_id) = match form {
            QuestionForm::Relayed { id, .. } => (cancellation(), Some(id)),
            QuestionForm::Held { id, .. } => (None, Some(id)),
            QuestionForm::Round { .. } => (cancellation(), None),
        };
        Ok(Unanswered { link, addressee, cancellation, server_id })
    }
}

#[cfg(test)]
impl Questions {
    pub fn parties(&self) -> impl Iterator<Item = (LinkId, Addressee)> {
        assert_eq!(self.by_secret.len(), self.questions.len());
        assert_eq!(self.by_link.iter().map(|(_, ids)| ids.len()).sum::<usize>(), self.questions.len());
        self.questions.iter().map(|(_, question)| (question.parties.link, question.parties.addressee))
    }

    pub fn charged_bytes(&self) -> usize {
        self.questions.iter().map(|(_, question)| question.charge.bytes()).sum()
    }
}

#[cfg(test)]
mod tests;
