//! Connections to remote servers. Each carries one request at a time, and is kept for the next.

use super::duplex::Duplex;
use super::os::Os;
use super::{Alarm, Back, BackKind, Peer, Reactor, UpstreamId};
use crate::back::remote::{Job, Remote};
use crate::base::arena::Key;
use crate::base::budget::{Charge, Pool};
use crate::base::text::Frame;
use crate::base::timers::Timer;
use crate::base::{Time, earliest};
use crate::config::remote::RemoteConfig;
use crate::fetch::response::{Part, Response};
use crate::hub::ports::{Command, Ending, LinkId};
use crate::limits;
use std::net::IpAddr;
use std::rc::Rc;

pub(super) enum State {
    Resolving,
    /// With the addresses that are left to try.
    Connecting(Vec<IpAddr>),
    Tunnelling(Box<Response>),
    Open,
}

pub(super) struct Upstream {
    pub config: Rc<RemoteConfig>,
    pub state: State,
    pub duplex: Duplex,
    /// `None` while it is idle, when any link to the same remote may take it.
    pub link: Option<LinkId>,
    job: Option<Box<Job>>,
    pub was_refused: bool,
    pub timer: Timer,
    #[cfg_attr(not(test), expect(dead_code, reason = "held for its refund"))]
    pub charge: Charge,
}

pub(super) struct RemoteBack {
    remote: Remote,
    pub upstreams: Vec<UpstreamId>,
    /// When a stopping session is given up on.
    farewell_by: Option<Time>,
    timer: Timer,
}

/// A free function, so that the hub can be borrowed beside what it returns.
fn remote_of(backs: &mut [Option<Back>], link: Option<LinkId>) -> Option<&mut RemoteBack> {
    let back = backs.get_mut(link?.index())?.as_mut().filter(|back| Some(back.link) == link)?;
    if let BackKind::Remote(remote) = &mut back.kind { Some(remote) } else { None }
}

impl<O: Os> Reactor<O> {
    pub(super) fn start_remote(&mut self, link: LinkId, config: Rc<RemoteConfig>) {
        match Remote::new(config, link) {
            Ok(remote) => {
                let back = RemoteBack { remote, upstreams: Vec::new(), farewell_by: None, timer: Timer::default() };
                self.add_back(link, BackKind::Remote(Box::new(back)));
            }
            Err(error) => {
                self.hub.handle_down(link, &Ending { description: format!("has no headers to send: {error}"), code: 1 })
            }
        }
    }

    pub(super) fn command_remote(&mut self, link: LinkId, command: Command) {
        let Some(back) = remote_of(&mut self.backs, Some(link)) else { return };
        match command {
            Command::Send(message, Some(post)) => back.remote.send(message, post),
            Command::Abandon => back.remote.needs_sweep = true,
            Command::Stop => {
                (back.remote.is_stopping, back.remote.needs_sweep) = (true, true);
                back.farewell_by = Some(self.hub.now + limits::FAREWELL);
                self.resume_back(link);
            }
            Command::Send(_, None) | Command::Start(..) | Command::Measure => return,
        }
        self.stir(link);
    }

    fn stir(&mut self, link: LinkId) {
        if self.restless.back() != Some(&link) {
            self.restless.push_back(link);
        }
    }

    /// Closes what the remote no longer wants, and starts what it has ready.
    pub(super) fn pump_remote(&mut self, link: LinkId) {
        let now = self.hub.now;
        let Some(back) = remote_of(&mut self.backs, Some(link)) else { return };
        let is_overdue = back.farewell_by.is_some_and(|deadline| deadline <= now);
        if back.remote.needs_sweep || is_overdue {
            let is_unwanted = |id: &UpstreamId| {
                self.upstreams
                    .get(*id)
                    .and_then(|it| it.job.as_ref())
                    .is_some_and(|job| !back.remote.wants(&self.hub, job))
            };
            for id in back.upstreams.iter().copied().filter(|id| is_overdue || is_unwanted(id)).collect::<Vec<_>>() {
                self.discard_upstream(id);
            }
        }
        while let Some(back) = remote_of(&mut self.backs, Some(link)).filter(|_| !is_overdue) {
            let job = back.remote.poll_job(&self.hub);
            back.remote.needs_sweep = false;
            let Some(job) = job else { break };
            let config = back.remote.config.clone();
            self.start_job(link, config, job);
        }
        let Some(back) = remote_of(&mut self.backs, Some(link)) else { return };
        if is_overdue || back.remote.is_finished() {
            self.timers.clear(&mut back.timer);
            self.remove_back(link);
            return self.hub.handle_down(link, &Ending { description: "was disconnected".into(), code: 0 });
        }
        self.timers.set(&mut back.timer, Alarm::Remote(link), earliest(back.farewell_by, back.remote.next_due(now)));
    }

    fn start_job(&mut self, link: LinkId, config: Rc<RemoteConfig>, job: Job) {
        let is_free = |upstream: &Upstream| {
            upstream.link.is_none() && Rc::ptr_eq(&upstream.config, &config) && !upstream.duplex.is_readable
        };
        let idle = self.upstreams.iter().filter(|(_, upstream)| is_free(upstream)).map(|(id, _)| id).max();
        let new = || {
            let (duplex, charge) = (
                Duplex::new(&self.budget, Pool::Reply, None, None),
                self.budget.record(size_of::<Upstream>() + 4 * limits::KIB)?,
            );
            Some(Upstream {
                config,
                state: State::Resolving,
                duplex,
                link: None,
                job: None,
                was_refused: false,
                timer: Timer::default(),
                charge,
            })
        };
        let id = idle.or_else(|| new().map(|upstream| self.upstreams.insert(upstream)));
        let Some(back) = remote_of(&mut self.backs, Some(link)) else { return };
        let Some((id, upstream)) = id.and_then(|id| Some((id, self.upstreams.get_mut(id)?))) else {
            return back.remote.handle_end(
                &mut self.hub,
                job,
                Err("the gateway has no memory for another connection (--maxMemory)".into()),
            );
        };
        back.upstreams.push(id);
        (upstream.link, upstream.job) = (Some(link), Some(Box::new(job)));
        if idle.is_some() { self.send_job(id) } else { self.dial(id) }
    }

    pub(super) fn send_job(&mut self, id: UpstreamId) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let Some((back, job)) = remote_of(&mut self.backs, upstream.link).zip(upstream.job.as_ref()) else { return };
        back.remote.write_request(job, &mut upstream.duplex.outbox);
        self.timers.set(&mut upstream.timer, Alarm::Peer(Peer::Upstream(id)), self.hub.now + limits::CONNECT_TIMEOUT);
        self.mark_dirty(Peer::Upstream(id));
        self.mark_ready(Peer::Upstream(id));
    }

    pub(super) fn handle_upstream_timeout(&mut self, id: UpstreamId) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let Some((back, job)) = remote_of(&mut self.backs, upstream.link).zip(upstream.job.as_ref()) else {
            return self.discard_upstream(id);
        };
        match upstream.state {
            State::Connecting(_) => self.check_connection(id, true),
            State::Tunnelling(_) => self.fail_upstream(id, "the proxy did not answer in time".into()),
            State::Open if upstream.duplex.tls.as_ref().is_some_and(|tls| tls.is_handshaking()) => {
                self.fail_upstream(id, "the TLS handshake timed out".into());
            }
            // A call may take as long as it likes. Nothing else may.
            State::Open if back.remote.is_fulfilled(&self.hub, job) => {
                self.fail_upstream(id, "its response did not end in time".into())
            }
            // An idle bridge is not woken for its standing stream.
            State::Open if job.is_standing() => {}
            State::Open | State::Resolving => {
                self.timers.set(
                    &mut upstream.timer,
                    Alarm::Peer(Peer::Upstream(id)),
                    self.hub.now + limits::IDLE_UPSTREAM,
                );
            }
        }
    }

    pub(super) fn flush_upstream(&mut self, id: UpstreamId) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        match upstream.duplex.flush(&mut self.os, self.hub.now) {
            Ok(true) => self.mark_dirty(Peer::Upstream(id)),
            Ok(false) => {}
            // A server that refuses a large body closes early, and its reason can still be read.
            Err(_) => {
                upstream.duplex.close_output(&mut self.os);
                (upstream.duplex.is_readable, upstream.duplex.has_hung_up) = (true, true);
                self.mark_ready(Peer::Upstream(id));
            }
        }
    }

    pub(super) fn serve_upstream(&mut self, id: UpstreamId, scratch: &mut [u8]) {
        self.check_connection(id, false);
        for _ in 0..limits::READS_A_TURN {
            let is_paused =
                self.upstreams.get(id).and_then(|upstream| upstream.link).is_some_and(|link| self.is_paused(link));
            let can_read = |it: &&mut Upstream| {
                it.duplex.is_readable && !is_paused && matches!(it.state, State::Open | State::Tunnelling(_))
            };
            let Some(upstream) = self.upstreams.get_mut(id).filter(can_read) else { return };
            let allowance = upstream.duplex.inbox.allowance(0);
            if allowance == 0 {
                return self.starve(Peer::Upstream(id));
            }
            let outcome = upstream.duplex.read(&mut self.os, &mut scratch[..allowance], self.hub.now);
            let (has_output, is_tunnelling) =
                (upstream.duplex.has_output(), matches!(upstream.state, State::Tunnelling(_)));
            if has_output {
                self.mark_dirty(Peer::Upstream(id));
            }
            match outcome {
                Ok(None) => return,
                Ok(Some(0)) => self.handle_upstream_closed(id),
                Ok(Some(count)) if is_tunnelling => self.read_tunnel_reply(id, &scratch[..count]),
                Ok(Some(count)) => self.feed_from_remote(id, &scratch[..count]),
                Err(error) => self.fail_upstream(id, error.to_string()),
            }
        }
        self.mark_ready(Peer::Upstream(id));
    }

    fn feed_from_remote(&mut self, id: UpstreamId, mut input: &[u8]) {
        let mut content = &input[..0];
        while let Some(upstream) = self.upstreams.get_mut(id) {
            let Some((back, job)) = remote_of(&mut self.backs, upstream.link).zip(upstream.job.as_mut()) else {
                return self.discard_upstream(id);
            };
            self.source = upstream.link;
            let outcome = match job.response.decode(&mut upstream.duplex.inbox, &mut input, &mut content) {
                Ok(Some(Part::Head)) => {
                    back.remote.handle_head(job, self.hub.now);
                    Ok(true)
                }
                Ok(Some(Part::Event(event))) => back.remote.handle_event(&mut self.hub, job, event).map(|()| true),
                Ok(Some(Part::End(body))) => {
                    let reusable_for =
                        job.response.head.as_ref().and_then(|head| head.reusable_for).filter(|_| input.is_empty());
                    self.end_job(id, Ok(body), reusable_for);
                    Ok(false)
                }
                Ok(None) => {
                    if back.remote.is_fulfilled(&self.hub, job) {
                        self.timers.advance(
                            &mut upstream.timer,
                            Alarm::Peer(Peer::Upstream(id)),
                            self.hub.now + limits::LINGER,
                        );
                    }
                    Ok(false)
                }
                Err(cause) => Err(cause),
            };
            self.obey();
            self.source.take().into_iter().for_each(|link| self.stir(link));
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(cause) => return self.fail_upstream(id, cause),
            }
        }
    }

    fn handle_upstream_closed(&mut self, id: UpstreamId) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        match upstream.job.as_ref().map(|job| &job.response).filter(|response| response.ends_at_close()) {
            Some(response) => {
                let is_event_stream = response.head.as_ref().is_some_and(|head| head.is_event_stream);
                let body =
                    if is_event_stream { Frame::Borrowed(&[]) } else { Frame::Owned(upstream.duplex.inbox.take()) };
                self.end_job(id, Ok(body), None);
            }
            None => self.fail_upstream(id, "it closed the connection before its response was complete".into()),
        }
    }

    pub(super) fn fail_upstream(&mut self, id: UpstreamId, cause: String) {
        self.end_job(id, Err(cause), None);
    }

    fn end_job(&mut self, id: UpstreamId, outcome: Result<Frame, String>, reusable_for: Option<Time>) {
        let Some(upstream) = self.upstreams.get_mut(id) else { return };
        let link = upstream.link.take();
        if let Some((back, job)) = remote_of(&mut self.backs, link).zip(upstream.job.take()) {
            back.upstreams.retain(|other| *other != id);
            back.remote.handle_end(&mut self.hub, *job, outcome);
        }
        match reusable_for.filter(|_| !upstream.duplex.has_output() && upstream.duplex.output.is_some()) {
            Some(time) => self.timers.set(&mut upstream.timer, Alarm::Peer(Peer::Upstream(id)), self.hub.now + time),
            None => self.discard_upstream(id),
        }
        link.into_iter().for_each(|link| self.stir(link));
    }

    /// Closes a connection whose job, if it has one, needs no outcome.
    fn discard_upstream(&mut self, id: UpstreamId) {
        let Some(mut upstream) = self.upstreams.remove(id) else { return };
        self.timers.clear(&mut upstream.timer);
        upstream.duplex.close(&mut self.os);
        if let Some(back) = remote_of(&mut self.backs, upstream.link) {
            back.upstreams.retain(|other| *other != id);
            back.remote.drop_job();
        }
    }

    pub(super) fn close_idle_upstreams(&mut self) {
        if self.backs.iter().all(Option::is_none) {
            self.upstreams.ids_where(|_| true).into_iter().for_each(|id| self.discard_upstream(id));
        }
    }
}
