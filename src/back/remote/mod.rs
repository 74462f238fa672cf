//! A session with a remote server, over Streamable HTTP or legacy SSE. It decides which HTTP requests to
//! make; the reactor finds each a connection.

mod outcome;

use crate::base::Time;
use crate::base::message::Message;
use crate::base::outbox::Outbox;
use crate::config::remote::{RemoteConfig, Transport};
use crate::fetch::response::Response;
use crate::hub::Hub;
use crate::hub::ports::{LinkId, Post, Purpose};
use crate::limits;
use std::collections::VecDeque;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Post(Purpose),
    /// A GET for the rest of a request's broken stream.
    Resume(u64),
    /// The GET for messages that belong to no request. In legacy SSE that is all of them.
    Listen,
    Delete,
}

/// One HTTP request, from the queue to the end of its response.
pub struct Job {
    kind: Kind,
    /// Where a redirect has sent it.
    target: Option<String>,
    headers: String,
    is_modern_request: bool,
    body: Option<Message>,
    /// Which of the remote's sessions it was sent in.
    epoch: u32,
    not_before: Time,
    redirects: u8,
    has_reread_headers: bool,
    /// Since its stream last brought anything.
    failures: u32,
    opened_at: Option<Time>,
    resumed_after: Option<String>,
    pub response: Response,
}

impl Job {
    fn new(kind: Kind, headers: String, body: Option<Message>) -> Self {
        let response = Response::default();
        Self {
            kind,
            target: None,
            headers,
            is_modern_request: false,
            body,
            epoch: 0,
            not_before: Time::ZERO,
            redirects: 0,
            has_reread_headers: false,
            failures: 0,
            opened_at: None,
            resumed_after: None,
            response,
        }
    }

    pub fn is_standing(&self) -> bool {
        self.kind == Kind::Listen
    }

    /// The request whose reply this is to bring.
    fn upstream(&self) -> Option<u64> {
        match self.kind {
            Kind::Post(Purpose::Handshake(upstream) | Purpose::Request(upstream)) | Kind::Resume(upstream) => {
                Some(upstream)
            }
            Kind::Post(Purpose::Initialized | Purpose::Notice) | Kind::Listen | Kind::Delete => None,
        }
    }
}

pub struct Remote {
    pub config: Rc<RemoteConfig>,
    link: LinkId,
    /// The operator's header lines.
    credentials: String,
    transport: Transport,
    session: Option<String>,
    epoch: u32,
    /// The version header, for requests that do not come from the hub.
    version_line: String,
    /// Where legacy SSE takes its POSTs.
    endpoint: Option<String>,
    is_listening: bool,
    has_listened: bool,
    /// `notifications/initialized` is on its way, and nothing may overtake it.
    is_gated: bool,
    queue: VecDeque<Job>,
    under_way: usize,
    pub is_stopping: bool,
    /// Some job that is under way may no longer be wanted.
    pub needs_sweep: bool,
}

impl Remote {
    pub fn new(config: Rc<RemoteConfig>, link: LinkId) -> Result<Self, String> {
        Ok(Self {
            credentials: config.read_headers()?,
            transport: config.transport,
            config,
            link,
            session: None,
            epoch: 0,
            version_line: String::new(),
            endpoint: None,
            is_listening: false,
            has_listened: false,
            is_gated: false,
            queue: VecDeque::new(),
            under_way: 0,
            is_stopping: false,
            needs_sweep: false,
        })
    }

    pub fn send(&mut self, message: Message, post: Post) {
        if matches!(post.purpose, Purpose::Handshake(_)) && self.transport != Transport::Sse {
            self.forget_session();
        }
        // Nothing waits for a notification, so nothing else would bound them.
        if post.purpose == Purpose::Notice && self.queue.len() >= 4 * limits::REMOTE_CALLS {
            return log::warn!("Dropping a notification for a remote server that is not keeping up");
        }
        if !post.is_modern_request {
            self.version_line.clone_from(&post.headers);
        }
        let job = Job::new(Kind::Post(post.purpose), post.headers, Some(message));
        self.queue.push_back(Job { is_modern_request: post.is_modern_request, ..job });
    }

    fn forget_session(&mut self) {
        (self.session, self.endpoint, self.epoch) = (None, None, self.epoch + 1);
        (self.is_listening, self.has_listened, self.is_gated, self.needs_sweep) = (false, false, false, true);
        self.queue.retain(|job| job.kind != Kind::Listen);
    }

    fn listen(&mut self) {
        if !std::mem::replace(&mut self.is_listening, true) {
            self.queue.push_front(Job::new(Kind::Listen, self.version_line.clone(), None));
        }
    }

    /// Whether the job still has a purpose.
    pub fn wants(&self, hub: &Hub, job: &Job) -> bool {
        match job.upstream() {
            Some(upstream) => hub.is_awaiting(self.link, upstream),
            None if job.kind == Kind::Listen => job.epoch == self.epoch && !self.is_stopping,
            None => true,
        }
    }

    /// Whether the job has done what it is for, so that its response should end soon.
    pub fn is_fulfilled(&self, hub: &Hub, job: &Job) -> bool {
        job.kind != Kind::Listen && job.upstream().is_none_or(|upstream| !hub.is_awaiting(self.link, upstream))
    }

    /// A job that is given up without an outcome.
    pub fn drop_job(&mut self) {
        self.under_way -= 1;
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.queue.iter().map(|job| job.not_before).filter(|&due| due > now).min()
    }

    pub fn is_finished(&self) -> bool {
        self.is_stopping && self.under_way == 0 && self.queue.is_empty() && self.session.is_none()
    }

    /// The next request to make.
    pub fn poll_job(&mut self, hub: &Hub) -> Option<Job> {
        if self.needs_sweep {
            let (link, is_stopping, is_cut_off) =
                (self.link, self.is_stopping, self.transport == Transport::Sse && self.endpoint.is_none());
            self.queue.retain(|job| match job.upstream() {
                Some(upstream) => hub.is_awaiting(link, upstream),
                None => !(is_stopping && (job.kind == Kind::Listen || is_cut_off)),
            });
        }
        let lacks_endpoint = self.transport == Transport::Sse && self.endpoint.is_none();
        if lacks_endpoint && !self.queue.is_empty() {
            self.listen();
        }
        // Answers and cancels may pass waiting calls, which they may be needed to finish.
        let has_turn =
            |job: &Job| self.under_way < limits::REMOTE_CALLS + if job.upstream().is_some() { 0 } else { 16 };
        let is_blocked = |job: &Job| matches!(job.kind, Kind::Post(purpose) if lacks_endpoint || (self.is_gated && purpose != Purpose::Initialized));
        let position = self.queue.iter().position(|job| job.not_before <= hub.now && has_turn(job) && !is_blocked(job));
        let is_last = self.is_stopping && self.under_way == 0 && self.queue.is_empty() && self.session.is_some();
        let farewell = || is_last.then(|| Job::new(Kind::Delete, self.version_line.clone(), None));
        let mut job = position.and_then(|position| self.queue.remove(position)).or_else(farewell)?;
        self.is_gated |= job.kind == Kind::Post(Purpose::Initialized);
        self.under_way += 1;
        job.epoch = self.epoch;
        Some(job)
    }

    fn target<'a>(&'a self, job: &'a Job) -> &'a str {
        let endpoint = self.endpoint.as_deref().filter(|_| job.kind != Kind::Listen);
        job.target.as_deref().or(endpoint).unwrap_or(&self.config.target)
    }

    pub fn write_request(&self, job: &Job, outbox: &mut Outbox) {
        let (method, accept) = match job.kind {
            Kind::Post(_) => ("POST", "application/json, text/event-stream"),
            Kind::Resume(_) | Kind::Listen => ("GET", "text/event-stream"),
            Kind::Delete => ("DELETE", "application/json"),
        };
        // With TLS the proxy has a tunnel, and sees none of this.
        let proxy = self.config.proxy.as_ref().filter(|_| !self.config.origin.is_tls);
        let (origin, authorization) = proxy.map_or((String::new(), ""), |it| {
            (format!("http://{}", self.config.origin.authority()), &it.authorization)
        });
        let (target, credentials) = (self.target(job), &self.credentials);
        outbox.push_format(format_args!(
            "{method} {origin}{target} HTTP/1.1\r\n{credentials}{authorization}Accept: {accept}\r\n{}",
            job.headers
        ));
        if let Some(session) = self.session.as_ref().filter(|_| job.epoch == self.epoch) {
            outbox.push_format(format_args!("Mcp-Session-Id: {session}\r\n"));
        }
        if let Some(id) = &job.response.events.last_id {
            outbox.push_format(format_args!("Last-Event-ID: {id}\r\n"));
        }
        match &job.body {
            Some(body) => {
                outbox.push_format(format_args!(
                    "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                ));
                outbox.push_message(body);
            }
            None => outbox.push("\r\n"),
        }
    }
}
