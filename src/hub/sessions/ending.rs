//! The one way in which a session ends, and what brings that about.

use super::parts::Sessions;
use crate::base::budget::Pool;
use crate::base::bug::Checked;
use crate::hub::clients::{Departure, Session};
use crate::hub::events::{CallReply, Event, Orphan};
use crate::hub::facts::Outcome;
use crate::hub::ports::{Action, Caller, ConnId, Revocation, SessionId, StreamId};
use crate::json::Quoted;
use crate::rpc::fault::Fault;

impl Sessions<'_> {
    /// DELETE, expiry, eviction, a closed channel, a dead child and shutdown all come here.
    /// A session that has ended already is left alone, since the failure of its last call may have ended it.
    pub fn close(&mut self, id: SessionId, cause: &Fault) -> Checked {
        let Some(session) = self.clients.live_session(id) else { return Ok(()) };
        if session.is_revived() {
            self.places.revivals.note_end(session.secret());
        }
        self.places.queue.remove(&id);
        self.cx.needs_admission |= !self.places.queue.is_empty();
        self.cx.emit(Event::SessionEnding(id, cause.clone()));
        for id in self.clients.begin_ending(id)? {
            let call = self.calls.get(id)?;
            if call.stream().is_none_or(|stream| !self.clients.is_attached(stream)) {
                self.cx.end_call(id, Outcome::Cancelled, CallReply::None);
            } else if call.is_listening() && self.cx.is_draining {
                call.finish_listen(self.cx);
            } else {
                self.cx.fail_call(id, cause.clone());
            }
        }
        self.cx.emit(Event::SessionDone(id, cause.clone()));
        Ok(())
    }

    pub fn remove(&mut self, id: SessionId, cause: &Fault) -> Checked {
        let last_active = self.clients.session(id)?.last_active(self.cx.now);
        self.clients.remove_session(self.cx, id, cause)?;
        self.pool.release_session(self.cx, id, last_active)
    }

    pub fn close_where(&mut self, is_meant: impl Fn(&Session) -> bool, cause: &Fault) -> Checked {
        self.clients.sessions_where(is_meant).into_iter().try_for_each(|id| self.close(id, cause))
    }

    /// A session whose caller only has other rights now goes on with those.
    pub fn revoke(&mut self, revocation: &Revocation) -> Checked {
        for id in self.clients.sessions_where(|session| session.caller().identity.is_some()) {
            let session = self.clients.session(id)?;
            let endpoint = session.server();
            let may_stay = |caller: &Caller| self.pool.servers.is_open_to(caller, endpoint);
            match revocation.renew(session.caller(), !session.is_channel()).filter(may_stay) {
                Some(caller) => {
                    self.pool.release_forbidden(self.cx, id, &caller)?;
                    self.clients.renew_caller(id, caller)?;
                }
                None => self.close(id, &Revocation::fault())?,
            }
        }
        Ok(())
    }

    pub fn handle_timeout(&mut self, id: SessionId) -> Checked {
        self.clients.handle_timeout(self.cx, id)?.map_or(Ok(()), |cause| self.close(id, &cause))
    }

    /// The stream's connection has closed.
    pub fn handle_detached(&mut self, id: StreamId, conn: ConnId) -> Checked {
        match self.clients.handle_detached(self.cx, id, conn)? {
            None | Some(Departure::MayReturn) => {}
            Some(Departure::EndsSession(session)) => self.close(session, &Fault::failed("The client has gone"))?,
            Some(Departure::EndsCalls(calls)) => {
                calls.into_iter().for_each(|call| self.cx.end_call(call, Outcome::Cancelled, CallReply::None));
            }
        }
        Ok(())
    }

    /// A channel may try again. Any other session's id was never sent.
    pub fn fail_initialize(&mut self, id: SessionId) -> Checked {
        let Some(session) = self.clients.live_session(id).filter(|it| !it.profile().is_initialized()) else {
            return Ok(());
        };
        if session.is_channel() {
            self.clients.profile_mut(id)?.forget_initialize();
            return Ok(());
        }
        self.close(id, &Fault::failed("The session's initialize failed"))
    }

    /// At the merged endpoint a session has other servers, so it is only told.
    pub fn orphan(&mut self, Orphan { session: id, server, fault, exit_code }: Orphan) -> Checked {
        let Some(session) = self.clients.live_session(id) else { return Ok(()) };
        if let Some(code) = exit_code.filter(|_| !self.pool.servers.is_merged(session.server())) {
            if session.is_stdio() {
                self.cx.act(Action::Exit(code));
            }
            return self.close(id, &fault);
        }
        let Some(stream) = self.clients.session_stream(id, None) else { return Ok(()) };
        let name = &self.pool.servers.config(server)?.name;
        let text = format!("Server {name} has lost its state and subscriptions. {}", fault.message);
        let params = format_args!(r#"{{"level":"warning","logger":"tidegate","data":{}}}"#, Quoted(&text));
        let warning = format_args!(r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{params}}}"#);
        let warning = self.cx.format(Pool::Reply, warning);
        self.clients.notify(self.cx, stream, warning)
    }
}
