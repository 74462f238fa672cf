//! The rules by which the gateway stops a link that works. Each says when, and all share one timer. They are asked
//! whenever a link becomes ready or is left, and when that timer fires.

use super::links::Link;
use super::records::LinkPool;
use crate::base::Time;
use crate::base::bug::Checked;
use crate::hub::context::{Alarm, Context};
use crate::hub::facts::{Restart, Role};
use crate::hub::ports::LinkId;
use crate::limits;

/// When the link is to stop as things stand now, and what its clients are told. A rule that only waits for work to
/// end gives a later time, and not `None`, since work can also end by a time-out.
type StopRule = fn(&Link, Time) -> Option<(Time, Restart)>;

const RULES: &[StopRule] = &[when_idle, when_unused, when_surveyed];

fn when_idle(link: &Link, now: Time) -> Option<(Time, Restart)> {
    let timeout = link.config().policy.idle_timeout.filter(|_| link.role().is_lasting())?;
    let since = if link.is_at_work(now) || link.is_being_surveyed() { now } else { link.activity.last_use };
    Some((since + timeout, Restart("after it had been idle for --idleTimeout")))
}

fn when_unused(link: &Link, _: Time) -> Option<(Time, Restart)> {
    let due = link.activity.last_held + link.config().policy.session_timeout;
    link.is_unused().then_some((due, Restart("after it had been unused for --sessionTimeout")))
}

/// A link that has given its lists stays a moment, for a first call.
fn when_surveyed(link: &Link, _: Time) -> Option<(Time, Restart)> {
    let is_done = link.role() == Role::Survey && !link.is_being_surveyed();
    is_done.then_some((link.activity.last_use + limits::SURVEY_STAY, Restart("after it had given its lists")))
}

fn first_stop(link: &Link, now: Time) -> Option<(Time, Restart)> {
    RULES.iter().filter_map(|rule| rule(link, now)).min_by_key(|(due, _)| *due)
}

impl LinkPool {
    /// The link has just been of use.
    pub(super) fn note_use(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        link.activity.last_use = cx.now;
        if let Some((due, _)) = first_stop(link, cx.now) {
            cx.timers.advance(&mut link.activity.stop_timer, Alarm::Stop(id), due);
        }
        Ok(())
    }

    /// Use only ever puts a stop off, so the timer may fire early, and is then set again.
    pub fn handle_stop_timeout(&mut self, cx: &mut Context, id: LinkId) -> Checked {
        let link = self.links.get_mut(id)?;
        match first_stop(link, cx.now) {
            Some((due, restart)) if due <= cx.now => {
                if link.role().is_lasting() {
                    log::info!("Stopping server {} {}", link.config().name, restart.0);
                }
                self.stop_for(cx, id, restart)
            }
            later => {
                cx.timers.set(&mut link.activity.stop_timer, Alarm::Stop(id), later.map(|(due, _)| due));
                Ok(())
            }
        }
    }
}
