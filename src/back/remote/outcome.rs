//! What a remote's responses mean. A request is sent again only when the server has said that it did not run it.

use super::{Job, Kind, Remote};
use crate::base::Time;
use crate::base::text::{Frame, clip};
use crate::codec::sse::Event;
use crate::config::remote::Transport;
use crate::fetch::response::Response;
use crate::hub::Hub;
use crate::hub::ports::{Failure, Purpose};
use crate::limits;
use crate::mcp::code::{HEADER_MISMATCH, UNSUPPORTED_VERSION};
use crate::rpc::envelope::{Envelope, upstream_id};
use crate::rpc::fault::METHOD_NOT_FOUND;
use crate::rpc::json;

impl Remote {
    pub fn handle_head(&mut self, job: &mut Job, now: Time) {
        let Some(head) = job.response.head.as_mut().filter(|head| (200..300).contains(&head.status)) else { return };
        (job.body, job.opened_at) = (None, Some(now));
        if job.epoch != self.epoch {
            return;
        }
        if self.transport == Transport::Detect {
            self.transport = Transport::Streamable;
        }
        match job.kind {
            Kind::Post(Purpose::Handshake(_)) if self.transport == Transport::Streamable => {
                self.session = head.session.take()
            }
            Kind::Post(Purpose::Initialized) => self.pass_gate(),
            Kind::Listen => self.has_listened |= head.is_event_stream,
            Kind::Post(_) | Kind::Resume(_) | Kind::Delete => {}
        }
    }

    fn pass_gate(&mut self) {
        self.is_gated = false;
        if !self.is_stopping {
            self.listen();
        }
    }

    pub fn handle_event(&mut self, hub: &mut Hub, job: &mut Job, event: Event) -> Result<(), String> {
        job.failures = 0;
        match &*event.name {
            "" | "message" => hub.handle_server_frame(self.link, Frame::Owned(event.data), job.upstream()),
            "endpoint" if self.transport == Transport::Sse && job.kind == Kind::Listen => {
                let reference =
                    str::from_utf8(&event.data).ok().filter(|reference| reference.len() <= limits::HEAD_BYTES / 4);
                let endpoint = reference.and_then(|reference| self.config.resolve(self.target(job), reference));
                self.endpoint =
                    Some(endpoint.ok_or("its endpoint event names another origin, where credentials must not go")?);
            }
            _ => {}
        }
        Ok(())
    }

    fn failure(&self, status: Option<u16>, cause: &str) -> Failure {
        Failure {
            status,
            description: format!("The remote server at {} failed: {cause}", self.config.origin.host_and_port()),
        }
    }

    /// The job is over: with the body of its response, or with the reason why there is no whole one.
    pub fn handle_end(&mut self, hub: &mut Hub, job: Job, outcome: Result<Frame, String>) {
        self.under_way -= 1;
        if job.kind == Kind::Listen && !self.wants(hub, &job) {
            return;
        }
        match (job.response.head.as_ref().map(|head| head.status), outcome) {
            (Some(status @ 200..300), Ok(body)) => {
                if job.upstream().is_some() && self.transport != Transport::Sse {
                    hub.handle_server_frame(self.link, body, job.upstream());
                }
                let failure =
                    self.failure(Some(status), &format!("its response (HTTP {status}) ended without a reply"));
                if self.transport != Transport::Sse || job.kind == Kind::Listen {
                    self.give_up_or_resume(hub, job, &failure);
                }
            }
            (Some(200..300) | None, Err(cause)) => self.give_up_or_resume(hub, job, &self.failure(None, &cause)),
            (Some(status), body) => {
                let body = body.as_deref().ok().filter(|body| body.len() <= limits::READ_BYTES).unwrap_or_default();
                self.handle_refusal(hub, job, status, String::from_utf8_lossy(body).trim());
            }
            (None, Ok(_)) => {}
        }
    }

    fn send_again(&mut self, mut job: Job) {
        let (last_id, retry) = (job.response.events.last_id.take(), job.response.events.retry);
        job.response = Response::default();
        (job.response.events.last_id, job.response.events.retry) = (last_id, retry);
        self.queue.push_front(job);
    }

    fn give_up_or_resume(&mut self, hub: &mut Hub, mut job: Job, failure: &Failure) {
        let is_current = job.epoch == self.epoch && !self.is_stopping;
        // A modern stream cannot be resumed, and an oversized event would only come again.
        let can_resume = job.response.events.last_id.is_some() && !job.is_modern_request && !job.response.is_oversized;
        let is_stream = job.response.head.as_ref().is_none_or(|head| head.is_event_stream || head.status >= 500);
        // A stream that moved on, or stayed open for a while, was closed by a server that works.
        let has_worked = job.response.events.last_id != job.resumed_after
            || job.opened_at.take().is_some_and(|at| at + limits::STEADY_STREAM <= hub.now);
        job.failures = if has_worked { 1 } else { job.failures + 1 };
        job.resumed_after.clone_from(&job.response.events.last_id);
        let pause = job.response.events.retry.filter(|_| job.failures == 1).unwrap_or(limits::back_off(job.failures));
        (job.not_before, job.target, job.redirects, job.has_reread_headers) =
            (hub.now + pause.max(limits::REOPEN_DELAY), None, 0, false);
        match (job.kind, job.upstream().filter(|&upstream| hub.is_awaiting(self.link, upstream))) {
            (Kind::Listen, _) if self.transport == Transport::Sse => self.lose_session(hub, Some(failure)),
            (Kind::Listen, _) if is_stream || (self.has_listened && failure.status != Some(405)) => {
                // The id may be what the server objects to.
                job.response.events.last_id.take_if(|_| !can_resume || matches!(failure.status, Some(400 | 410)));
                self.send_again(job);
            }
            (_, Some(upstream)) if can_resume && is_current && is_stream && job.failures <= limits::RESUME_ATTEMPTS => {
                job.kind = Kind::Resume(upstream);
                self.send_again(job);
            }
            (_, Some(upstream)) => hub.handle_failure(self.link, upstream, failure),
            (Kind::Post(Purpose::Initialized), None) if job.epoch == self.epoch => self.pass_gate(),
            (Kind::Post(Purpose::Notice), None) if !matches!(failure.status, Some(200..300)) => {
                log::warn!("A notification or answer was not delivered. {}", failure.description);
            }
            (Kind::Delete, None) => self.session = None,
            (_, None) => {}
        }
    }

    /// Tells the hub, which makes a new handshake. What was never sent goes out in the new session.
    fn lose_session(&mut self, hub: &mut Hub, failure: Option<&Failure>) {
        let had_endpoint = self.endpoint.is_some();
        self.forget_session();
        let (resumed, unsent): (Vec<Job>, Vec<Job>) =
            self.queue.drain(..).partition(|job| matches!(job.kind, Kind::Resume(_)));
        let unsent: Vec<u64> =
            unsent.iter().filter_map(Job::upstream).filter(|_| had_endpoint || failure.is_none()).collect();
        if !had_endpoint && self.config.transport == Transport::Detect && self.transport == Transport::Sse {
            self.transport = Transport::Detect;
        }
        let gone = self.failure(None, "it lost the session while a call was running");
        resumed.iter().filter_map(Job::upstream).for_each(|upstream| hub.handle_failure(self.link, upstream, &gone));
        if self.transport == Transport::Sse || failure.is_some() {
            hub.handle_failure_of_all(self.link, failure.unwrap_or(&gone), &unsent);
        }
        hub.handle_session_lost(self.link);
        unsent.into_iter().for_each(|upstream| hub.handle_turned_away(self.link, upstream));
    }

    fn handle_refusal(&mut self, hub: &mut Hub, mut job: Job, status: u16, body: &str) {
        let reply = Envelope::scan(body).ok().filter(|reply| reply.error.is_some());
        let stated = reply.as_ref().and_then(|reply| json::get_string(reply.error?, "message"));
        let detail = stated.as_deref().unwrap_or(if body.starts_with('<') { "" } else { body });
        // The cause goes to the log and the caller, and some servers repeat the credential that they refuse.
        let detail = match status {
            401 | 403 => "(check --oauth2Bearer, --header or --headerFile)",
            _ if status == 407 || self.quotes_credentials(detail) => "",
            _ => clip(detail, 256),
        };
        let mut cause = format!("HTTP {status} {detail}");
        let is_current = job.epoch == self.epoch;
        match status {
            307 | 308 if job.redirects < limits::REDIRECTS && is_current => {
                let location = job.response.head.as_ref().and_then(|head| head.location.as_deref());
                if let Some(target) = location.and_then(|location| self.config.resolve(self.target(&job), location)) {
                    (job.target, job.redirects) = (Some(target), job.redirects + 1);
                    return self.send_again(job);
                }
                cause = format!("HTTP {status}, a redirect to another origin, where credentials must not go");
            }
            401 if !std::mem::replace(&mut job.has_reread_headers, true)
                && is_current
                && self.config.has_header_file() =>
            {
                match self.config.read_headers() {
                    Ok(credentials) => {
                        self.credentials = credentials;
                        return self.send_again(job);
                    }
                    Err(error) => log::warn!("--headerFile: {error}"),
                }
            }
            _ if self.means_lost_session(&job, status, body) => {
                if is_current {
                    // The requests in the queue are the ones that are known not to have run.
                    self.queue.push_front(job);
                    self.lose_session(hub, None);
                } else if let Kind::Post(Purpose::Request(upstream)) = job.kind {
                    hub.handle_turned_away(self.link, upstream);
                } else if let Some(upstream) = job.upstream() {
                    hub.handle_failure(self.link, upstream, &self.failure(Some(status), cause.trim_end()));
                }
                return;
            }
            _ => {}
        }
        if let Some((upstream, error)) =
            job.upstream().zip(reply.as_ref()).and_then(|(it, reply)| Some((it, own_error(reply, it, status)?)))
        {
            let reply = format!(r#"{{"jsonrpc":"2.0","id":{upstream},"error":{error}}}"#);
            hub.handle_server_frame(self.link, Frame::Borrowed(reply.as_bytes()), Some(upstream));
        } else if self.transport == Transport::Detect && matches!(status, 400 | 404 | 405) && job.headers.is_empty() {
            (self.transport, job.target) = (Transport::Sse, None);
            return self.send_again(job);
        }
        self.give_up_or_resume(hub, job, &self.failure(Some(status), cause.trim_end()));
    }

    fn quotes_credentials(&self, text: &str) -> bool {
        let mut words = self.credentials.split_whitespace().filter(|word| !word.ends_with(':') && word.len() >= 4);
        words.any(|word| word != "Bearer" && text.contains(word))
    }

    /// The specification says 404. Servers built from the SDK's examples say 400, and name the session.
    fn means_lost_session(&self, job: &Job, status: u16, body: &str) -> bool {
        let was_in_session = match job.kind {
            Kind::Post(Purpose::Handshake(_)) | Kind::Delete => false,
            // A server with no route for GET answers 404 too.
            Kind::Listen => self.has_listened && self.session.is_some(),
            Kind::Post(_) | Kind::Resume(_) => {
                self.session.is_some() || self.endpoint.is_some() || job.epoch != self.epoch
            }
        };
        was_in_session
            && !self.is_stopping
            && (status == 404 || (status == 400 && body.to_lowercase().contains("session")))
    }
}

/// The error in a refusal that is the server's answer to this request, as opposed to the transport's complaint.
fn own_error<'a>(reply: &Envelope<'a>, upstream: u64, status: u16) -> Option<&'a str> {
    let is_modern = matches!(reply.error_code(), Some(UNSUPPORTED_VERSION..=HEADER_MISMATCH | METHOD_NOT_FOUND));
    reply.error.filter(|_| {
        matches!(status, 400 | 404 | 422 | 500) && (is_modern || reply.id.and_then(upstream_id) == Some(upstream))
    })
}
