//! Reading a server's lists, page by page, for the catalog.

use super::link::{Link, OwnRequest, Progress, Waiting};
use super::reading::Survey;
use crate::base::budget::Pool;
use crate::base::bug::{Checked, required};
use crate::base::text::{Shared, Text, clip};
use crate::base::{Time, earliest};
use crate::hub::context::Context;
use crate::hub::facts::{Findings, Listed, View};
use crate::hub::ports::OfferId;
use crate::json;
use crate::limits;
use crate::mcp::lists::{ListKind, Page, Pager};
use crate::mcp::tools::ListView;
use crate::rpc::envelope::Envelope;
use crate::rpc::fault::METHOD_NOT_FOUND;

impl Link {
    /// Begins at once, or when the handshake is over.
    pub fn survey(&mut self, cx: &mut Context, mut survey: Box<Survey>) -> Checked<Progress> {
        if self.is_ready() && self.survey_awaits_pins(cx) {
            self.list_tools(cx);
        }
        if !self.is_ready() || self.survey_awaits_pins(cx) {
            self.waiting.push_back(Waiting::Survey(survey));
            return Ok(Progress::Nothing);
        }
        survey.changes_before = self.list_changes();
        survey.attempts += 1;
        survey.found.clear();
        self.ask_for_next_list(cx, survey)
    }

    pub fn give_up_survey(&mut self, cx: &mut Context, offer: OfferId) {
        self.waiting.retain(|waiting| !matches!(waiting, Waiting::Survey(survey) if survey.offer == offer));
        let is_meant =
            |(_, request): &&(u64, OwnRequest)| matches!(request, OwnRequest::Survey(it) if it.offer == offer);
        if let Some(&(upstream, _)) = self.own_requests().iter().find(is_meant) {
            self.take_own_request(upstream);
            self.cancel(cx, upstream, None);
        }
    }

    fn ask_for_next_list(&mut self, cx: &mut Context, mut survey: Box<Survey>) -> Checked<Progress> {
        let greeting = required(self.greeting())?.clone();
        while let Some(kind) = survey.kind() {
            if kind.is_declared_in(greeting.capabilities()) {
                return self.ask_for_page(cx, survey, "");
            }
            survey.found.push((kind, Listed::Absent));
        }
        // Servers register tools as they start, and what was read before that is incomplete.
        if self.list_changes() != survey.changes_before && survey.attempts < limits::SURVEY_ATTEMPTS {
            return self.survey(cx, survey);
        }
        self.doubt_pins();
        let changes = self.list_changes();
        let findings = Findings { greeting, lists: survey.found, changes, stated_lives: survey.stated_lives };
        Ok(Progress::Surveyed(survey.offer, Box::new(findings)))
    }

    fn ask_for_page(&mut self, cx: &mut Context, survey: Box<Survey>, params: &str) -> Checked<Progress> {
        let method = required(survey.kind())?.method();
        self.ask_as_its_client(cx, OwnRequest::Survey(survey), method, params);
        Ok(Progress::Nothing)
    }

    /// The error is why there is no reply.
    pub(super) fn take_survey_reply(
        &mut self,
        cx: &mut Context,
        mut survey: Box<Survey>,
        reply: Result<&Envelope, &str>,
    ) -> Checked<Progress> {
        let kind = required(survey.kind())?;
        let listed = match reply {
            Ok(reply) if reply.error_code() == Some(METHOD_NOT_FOUND) && survey.items.is_empty() => Listed::Absent,
            Ok(reply) => match self.read_page(cx, &mut survey, kind, reply) {
                Ok(Some(params)) => return self.ask_for_page(cx, survey, &params),
                Ok(None) => Listed::Items(Shared::copy(&format!("[{}]", survey.items), &cx.budget, Pool::Reply)),
                Err(reason) => Listed::Failed(reason),
            },
            Err(reason) => Listed::Failed(reason.to_owned()),
        };
        survey.items = String::new();
        survey.pager = Pager::default();
        survey.charge.set(0);
        survey.found.push((kind, listed));
        self.ask_for_next_list(cx, survey)
    }

    /// Returns the parameters that ask for the next page, if there is one.
    fn read_page(
        &self,
        cx: &mut Context,
        survey: &mut Survey,
        kind: ListKind,
        reply: &Envelope,
    ) -> Result<Option<String>, String> {
        let Some(result) = reply.result else {
            let message = reply.error.and_then(|error| json::get_string(error, "message")).unwrap_or_default();
            return Err(clip(&message, limits::KIB).to_owned());
        };
        let stated_life = json::get(result, "ttlMs").and_then(|ttl| ttl.parse().ok()).map(Time::from_millis);
        survey.stated_lives[kind as usize] = earliest(survey.stated_lives[kind as usize], stated_life);
        let array = match json::get(result, kind.member()) {
            Some(array) if array.starts_with('[') => array,
            // Go writes an empty list so.
            Some("null") => return Ok(None),
            Some(_) | None => return Err(format!("its result has no array named {}", kind.member())),
        };
        let next = match survey.pager.turn(self.era(), result, array) {
            Page::Last => None,
            Page::More(params) => Some(params),
            Page::Repeat => return Ok(None),
            Page::TooMany => return Err(format!("it has more than {} pages", limits::TOOL_PAGES)),
        };
        if kind != ListKind::Tools {
            return survey.add_page(cx, array).map(|()| next);
        }
        let View { era, hides_tasks } = survey.view;
        let mut view =
            ListView::new(self.config().tool_access(None), era, self.era(), hides_tasks, self.config().is_remote());
        view.pins = cx.pins.as_deref();
        let edits = view.edit(&mut cx.splice, result).inspect_err(|_| cx.splice.discard());
        let edited = edits.and_then(|()| cx.edited(&Text::Borrowed(result), array, Pool::Reply));
        let edited = edited.map_err(|fault| fault.message.to_string())?.to_string();
        survey.add_page(cx, &edited).map(|()| next)
    }
}
