//! Limits wrong tokens on the consent page. Clients are spread over a few counts, which bounds all guesses together,
//! while a stranger's client seldom shares its count with the owner's.

use crate::base::Time;
use crate::config::identity::digest;
use crate::limits::{GUESS_COUNTS, GUESS_PAUSE, GUESSES_AT_ONCE};

/// When each count will have earned all its guesses back.
#[derive(Default)]
pub struct Guesses([Time; GUESS_COUNTS]);

fn slot(client_id: &str) -> usize {
    usize::from(digest(client_id.as_bytes())[0]) % GUESS_COUNTS
}

impl Guesses {
    /// How long this client's user must wait before a token is looked at.
    pub fn wait(&self, client_id: &str, now: Time) -> Time {
        self.0[slot(client_id)].saturating_sub(now + GUESS_PAUSE * (GUESSES_AT_ONCE - 1))
    }

    pub fn count_wrong(&mut self, client_id: &str, now: Time) {
        let rested_at = &mut self.0[slot(client_id)];
        *rested_at = now.max(*rested_at) + GUESS_PAUSE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_short_and_falls_on_the_client_that_guessed() {
        let mut guesses = Guesses::default();
        for _ in 0..GUESSES_AT_ONCE {
            assert_eq!(guesses.wait("stranger", Time::ZERO), Time::ZERO);
            guesses.count_wrong("stranger", Time::ZERO);
        }
        assert_eq!(guesses.wait("stranger", Time::ZERO), GUESS_PAUSE);
        assert_eq!([guesses.wait("stranger", GUESS_PAUSE), guesses.wait("owner", Time::ZERO)], [Time::ZERO; 2]);
    }
}
