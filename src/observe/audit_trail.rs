//! The lines that wait for `--auditFile`, and whether a new call's line would be sure to get there.

use super::audit_entry::line_start;
use crate::base::Time;
use crate::base::budget::Charge;
use crate::limits::{AUDIT_BACKLOG_BYTES, AUDIT_QUEUE_BYTES, AUDIT_STALL};
use crate::rpc::fault::Fault;
use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};

#[derive(Clone, Copy, Default, PartialEq)]
enum Intake {
    #[default]
    Clear,
    /// The file has taken nothing since then.
    Slow(Time),
    Failing,
}

#[derive(Default)]
pub struct AuditTrail {
    /// The wall clock when the gateway started.
    pub epoch: Time,
    /// What the entries of open calls take from the pool of requests.
    pub open_bytes: Cell<usize>,
    lines: VecDeque<(String, Option<Charge>)>,
    /// Of the first line.
    written: usize,
    bytes: usize,
    intake: Intake,
    /// Calls that were refused while there was no room even for their lines.
    unrecorded: u64,
}

impl AuditTrail {
    pub fn check(&self, now: Time) -> Result<(), Fault> {
        match self.intake {
            Intake::Clear => Ok(()),
            Intake::Slow(since) if now < since + AUDIT_STALL && self.bytes < AUDIT_BACKLOG_BYTES => Ok(()),
            Intake::Slow(_) | Intake::Failing => Err(Fault::busy("The call cannot be recorded now (--auditFile)")),
        }
    }

    pub fn push(&mut self, line: String, charge: Charge, is_promised: bool) {
        if is_promised
            || self.intake == Intake::Clear
            || self.bytes + line.len() <= AUDIT_QUEUE_BYTES.min(charge.pool_limit() / 8)
        {
            self.bytes += line.len();
            self.lines.push_back((line, Some(charge)));
        } else {
            self.unrecorded += 1;
        }
    }

    fn sum_up_unrecorded(&mut self, now: Time) {
        if self.unrecorded > 0 {
            let count = std::mem::take(&mut self.unrecorded);
            let line = format!("{}\n", line_start(self.epoch + now).number("refusedWithoutLine", count));
            self.bytes += line.len();
            self.lines.push_back((line, None));
        }
    }

    /// Offers the lines to `write` until it takes no more. With none, an empty write tries the file. Returns whether
    /// all is well, and else this must be called again.
    pub fn flush_with(&mut self, now: Time, mut write: impl FnMut(&[u8]) -> io::Result<usize>) -> bool {
        loop {
            let rest = self.lines.front().map_or(&[][..], |(line, _)| &line.as_bytes()[self.written..]);
            let length = rest.len();
            match write(rest) {
                Ok(count) if count > 0 || length == 0 => self.advance(count, length),
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    if std::mem::replace(&mut self.intake, Intake::Failing) != Intake::Failing {
                        log::error!("Tool calls are refused, because --auditFile cannot be written: {error}");
                    }
                    return false;
                }
                Ok(_) | Err(_) => {
                    if !matches!(self.intake, Intake::Slow(_)) {
                        self.intake = Intake::Slow(now);
                    }
                    return false;
                }
            }
            if self.lines.is_empty() {
                self.sum_up_unrecorded(now);
            }
            if self.lines.is_empty() {
                self.lines.shrink_to(16);
                return true;
            }
        }
    }

    fn advance(&mut self, count: usize, rest_of_line: usize) {
        if std::mem::take(&mut self.intake) == Intake::Failing {
            log::warn!("--auditFile can be written again");
        }
        self.written += count;
        if count == rest_of_line {
            self.bytes -= std::mem::take(&mut self.written);
            self.lines.pop_front();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Another file gets the whole of a line that the last one has only begun.
    pub fn begin_line_again(&mut self) {
        self.written = 0;
    }

    /// For an exit with lines that the file has not taken.
    pub fn take_unwritten(&mut self, now: Time) -> Vec<String> {
        self.sum_up_unrecorded(now);
        self.bytes = 0;
        self.written = 0;
        self.lines.drain(..).map(|(line, _)| line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::budget::{Budget, Pool};

    #[test]
    fn calls_are_refused_while_the_file_stalls_and_no_promised_line_is_lost() {
        let budget = Budget::new(96 << 20, 1 << 20);
        let mut trail = AuditTrail::default();
        let push = |trail: &mut AuditTrail, line: &str, is_promised| {
            trail.push(line.into(), budget.nothing(Pool::Record), is_promised)
        };
        push(&mut trail, "first\n", true);
        assert!(!trail.flush_with(Time::ZERO, |_| Err(ErrorKind::WouldBlock.into())));
        assert!(trail.check(Time::ZERO).is_ok() && trail.check(AUDIT_STALL).is_err());
        let long = "x".repeat(AUDIT_QUEUE_BYTES) + "\n";
        push(&mut trail, &long, true);
        push(&mut trail, "refused\n", false);
        assert!(trail.check(Time::ZERO).is_err());
        let mut file = Vec::new();
        assert!(trail.flush_with(AUDIT_STALL, |bytes| io::Write::write(&mut file, &bytes[..bytes.len().min(999)])));
        let summary = "{\"format\":1,\"time\":1.000,\"refusedWithoutLine\":1}\n";
        assert!(file == format!("first\n{long}{summary}").as_bytes() && trail.check(AUDIT_STALL).is_ok());
    }
}
