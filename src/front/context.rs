//! What a front is lent for one step, and what it tells the reactor about its connection.

use crate::base::inbox::Inbox;
use crate::base::outbox::Outbox;
use crate::hub::Hub;
use crate::hub::ports::ConnId;
use crate::oauth::gate::Gate;

pub struct FrontContext<'a> {
    pub hub: &'a mut Hub,
    pub conn: ConnId,
    pub outbox: &'a mut Outbox,
    /// Holds whatever message is partly read.
    pub inbox: &'a mut Inbox,
    /// For the `Date` header.
    pub date: &'a str,
    pub gate: &'a mut Option<Box<Gate>>,
}

impl FrontContext<'_> {
    /// For a command's report, in which a server's text must stay on its line.
    pub(super) fn print_line(&mut self, line: &str) {
        self.outbox.push(format!("{}\n", line.replace(char::is_control, " ")));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Appetite {
    /// Between requests, with nothing under way.
    Idle,
    Head,
    /// In a body, of which this many more bytes have been announced.
    Reading(u64),
    /// A channel, which is read while its replies are written.
    Always,
    /// Further input waits for the response to end.
    Responding,
    Reporting,
    /// The connection ends once its output has left.
    Closing,
}
