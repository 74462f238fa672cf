//! When a link was last of use, what it has done, and what its server still has under way.

use crate::base::Time;
use crate::base::timers::Timer;
use crate::hub::facts::ToolUse;
use crate::limits;
use crate::mcp::tasks::{self, TaskNews};
use crate::mcp::version::Era;
use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Default)]
pub struct Activity {
    /// For the first of the rules that stop it.
    pub stop_timer: Timer,
    pub last_use: Time,
    /// When the last of its clients showed any life.
    pub last_held: Time,
    /// When it was last asked for its lists.
    pub surveyed_at: Time,
    pub usage: ToolUse,
    /// Runs from a ping until the server is heard again.
    pub ping_timer: Timer,
    pub is_in_doubt: bool,
    /// How many `input_required` results wait for a client's retry, and until when the last one may.
    open_rounds: u32,
    rounds_end: Time,
    /// Hashes of the ids of tasks whose results no client has fetched.
    open_tasks: Vec<u64>,
    pub has_had_tasks: bool,
    /// There were too many to tell when the last has ended.
    has_lost_count: bool,
}

impl Activity {
    /// Follows tasks by the results that name them.
    pub fn note_result(&mut self, result: &str, era: Era) {
        let Some((task, news)) = tasks::news_in(result, era == Era::Modern) else { return };
        self.has_had_tasks = true;
        let mut hasher = DefaultHasher::new();
        task.hash(&mut hasher);
        self.open_tasks.retain(|other| *other != hasher.finish());
        match news {
            TaskNews::Created if self.open_tasks.len() == limits::TASK_TOKENS => self.has_lost_count = true,
            TaskNews::Created => self.open_tasks.push(hasher.finish()),
            TaskNews::Collected => {}
        }
    }

    pub fn note_round(&mut self, now: Time, patience: Time) {
        self.open_rounds = if now < self.rounds_end { self.open_rounds.saturating_add(1) } else { 1 };
        self.rounds_end = now + patience;
    }

    pub fn note_retry(&mut self) {
        self.open_rounds = self.open_rounds.saturating_sub(1);
    }

    /// Whether a client will come back for a task or a round.
    pub fn is_awaited(&self, now: Time) -> bool {
        self.has_lost_count || !self.open_tasks.is_empty() || (self.open_rounds > 0 && now < self.rounds_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::context::testing::SECOND;

    #[test]
    fn a_round_is_open_until_its_retry_or_its_deadline() {
        let mut activity = Activity::default();
        activity.note_round(SECOND, 10 * SECOND);
        assert_eq!([10, 11].map(|second| activity.is_awaited(second * SECOND)), [true, false]);
        activity.note_round(20 * SECOND, 10 * SECOND);
        activity.note_retry();
        assert!(!activity.is_awaited(20 * SECOND));
    }
}
