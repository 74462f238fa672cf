//! What one tree may reach through the proxy.

use crate::base::budget::{Budget, Charge};
use crate::base::text::clip;
use crate::config::sandbox::hosts::{FIRST_STAND_IN, HostLeave, HostRules};
use crate::fetch::names::is_public;
use crate::limits;
use crate::reactor::learning;
use crate::sys::note::Note;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

pub(super) const NOT_ALLOWED: &str = "allowNet does not open it";
const STAND_IN_ADDRESSES: u32 = 0x1_fff0;

/// The address that a child has been told for a name.
struct StandIn {
    address: Ipv4Addr,
    name: String,
    _charge: Charge,
}

pub struct Permit {
    pub rules: Rc<HostRules>,
    /// The gateway's own, if it asks for no token.
    closed_port: Option<u16>,
    leader: i32,
    /// If the child began as a starter.
    note: Option<Rc<Note>>,
    may_fetch: Cell<bool>,
    stand_ins: RefCell<VecDeque<StandIn>>,
    stand_ins_given: Cell<u32>,
    pub(super) tunnels: Cell<usize>,
}

impl Permit {
    pub fn new(rules: Rc<HostRules>, closed_port: Option<u16>, leader: i32, note: Option<Rc<Note>>) -> Self {
        Self {
            may_fetch: Cell::new(!rules.registries.is_empty()),
            rules,
            closed_port,
            leader,
            note,
            stand_ins: RefCell::default(),
            stand_ins_given: Cell::new(0),
            tunnels: Cell::new(0),
        }
    }

    pub fn end_fetching(&self) {
        self.may_fetch.set(false);
    }

    /// A starter holds the note's lock while it asks the launcher, and gives it up before it becomes the server.
    fn is_fetching(&self) -> bool {
        let may_be_launcher = |note: &Rc<Note>| note.is_locked_by(self.leader) || !learning::has_program(note);
        self.may_fetch.get() && self.note.as_ref().is_none_or(may_be_launcher)
    }

    pub(super) fn is_open(&self, name: &str) -> bool {
        self.rules.judge(name, None, self.is_fetching()).is_some()
    }

    /// `host` is plain. A refusal is logged, and the error is its reason.
    pub(super) fn judge(&self, host: &str, port: u16) -> Result<HostLeave, &'static str> {
        let leave = match self.rules.judge(host, Some(port), self.is_fetching()) {
            Some(_) if self.closed_port == Some(port) => Err("that is the port of a gateway without a token"),
            leave => leave.ok_or(NOT_ALLOWED),
        };
        leave.inspect_err(|reason| self.log_refusal(&format!("{host}, port {port}"), reason))
    }

    /// Whether an open name may stand for this address.
    pub(super) fn may_lead_to(&self, address: IpAddr, port: u16) -> bool {
        is_public(address) || self.rules.judge(&address.to_canonical().to_string(), Some(port), false).is_some()
    }

    /// Whether a connection that has reached `address` would be open without the launcher's leave.
    pub(super) fn is_on_list(&self, host: &str, address: SocketAddr) -> bool {
        self.rules.judge(host, Some(address.port()), false).is_some() && self.may_lead_to(address.ip(), address.port())
    }

    /// `place` may be any text of the child's.
    pub(super) fn log_refusal(&self, place: &str, reason: &str) {
        let place = clip(place, limits::REFUSED_HOST_BYTES).escape_debug();
        log::warn!("Server {} may not reach {place}: {reason}", self.rules.server);
    }

    pub(super) fn stand_in_for(&self, name: &str, budget: &Budget) -> Option<Ipv4Addr> {
        let mut stand_ins = self.stand_ins.borrow_mut();
        let known = stand_ins.iter().position(|it| it.name == name).and_then(|index| stand_ins.remove(index));
        let stand_in = known.or_else(|| {
            let serial = self.stand_ins_given.get() % STAND_IN_ADDRESSES + 1;
            self.stand_ins_given.set(serial);
            let address = Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + serial);
            let charge = budget.waiting_record(size_of::<StandIn>() + name.len())?;
            stand_ins.retain(|other| other.address != address);
            Some(StandIn { address, name: name.into(), _charge: charge })
        })?;
        let address = stand_in.address;
        stand_ins.truncate(limits::STAND_INS - 1);
        stand_ins.push_front(stand_in);
        Some(address)
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<String> {
        self.stand_ins.borrow().iter().find(|it| address == it.address).map(|it| it.name.clone())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::config::remote::Proxies;
    use crate::config::sandbox::hosts::{HostList, HostPattern};

    pub fn permit_for(pattern: &str) -> Permit {
        let list = HostList { allowed: vec![HostPattern::parse(pattern).unwrap()], denied: Vec::new() };
        let proxies = Proxies::new(&Default::default());
        Permit::new(
            Rc::new(HostRules { server: "a".into(), list, registries: Vec::new(), proxies }),
            Some(8000),
            0,
            None,
        )
    }

    #[test]
    fn a_name_keeps_its_address_while_it_is_asked_for_and_the_others_are_forgotten_and_refunded() {
        let budget = Budget::new(64 << 20, 1 << 20);
        let permit = permit_for("*");
        let kept = permit.stand_in_for("kept.test", &budget).unwrap();
        let lost = permit.stand_in_for("lost.test", &budget).unwrap();
        for number in 0..2 * limits::STAND_INS {
            assert_ne!(permit.stand_in_for(&format!("{number}.test"), &budget), Some(lost));
            assert_eq!(permit.stand_in_for("kept.test", &budget), Some(kept));
        }
        assert_eq!((permit.name_of(lost.into()), permit.stand_ins.borrow().len()), (None, limits::STAND_INS));
        drop(permit);
        assert_eq!(budget.total_used(), 0);
    }

    #[test]
    fn a_name_leads_to_a_private_address_only_if_that_is_on_the_list() {
        let permit = permit_for("10.0.0.1:80");
        let places = [("11.0.0.1", 81), ("10.0.0.1", 80), ("10.0.0.1", 81), ("10.0.0.2", 80)];
        assert_eq!(places.map(|(ip, port)| permit.may_lead_to(ip.parse().unwrap(), port)), [true, true, false, false]);
    }

    #[test]
    fn a_registry_that_is_on_the_list_stays_open_only_at_a_public_address() {
        let is_on_list = |host, address: &str| permit_for("a.test").is_on_list(host, address.parse().unwrap());
        assert!(is_on_list("a.test", "11.0.0.1:443"));
        assert!(!is_on_list("a.test", "10.0.0.1:443") && !is_on_list("b.test", "11.0.0.1:443"));
    }

    #[test]
    fn the_gateways_own_port_is_closed_on_an_allowed_host_too() {
        assert_eq!([80, 8000].map(|port| permit_for("127.0.0.1").judge("127.0.0.1", port).is_ok()), [true, false]);
    }
}
