//! What the pipeline is lent for one step.

use super::rates::Rates;
use crate::hub::calls::Calls;
use crate::hub::clients::Clients;
use crate::hub::context::Context;
use crate::hub::pool::LinkPool;

pub struct Pipeline<'a> {
    pub cx: &'a mut Context,
    pub clients: &'a mut Clients,
    pub calls: &'a mut Calls,
    pub pool: &'a mut LinkPool,
    pub rates: &'a mut Rates,
}
