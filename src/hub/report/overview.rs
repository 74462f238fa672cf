//! What the status and the metrics are made from.

use super::noting::Reporter;
use crate::hub::calls::Calls;
use crate::hub::clients::Clients;
use crate::hub::context::Context;
use crate::hub::pool::LinkPool;
use crate::observe::tracer::Tracer;

pub struct Overview<'a> {
    pub cx: &'a Context,
    pub clients: &'a Clients,
    pub calls: &'a Calls,
    pub pool: &'a LinkPool,
    pub report: &'a Reporter,
    pub tracer: Option<&'a Tracer>,
    pub open_questions: usize,
    pub evicted_clients: u64,
    /// `None` while the catalog is empty.
    pub catalog_bytes: Option<usize>,
}
