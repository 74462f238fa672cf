//! Stands in for oauth.rs in a build without the `oauth` feature, whose configuration never leads here.

use super::context::Context;
use super::head::Head;
use super::responder::{Denial, Responder};
use super::response::Served;
use crate::config::identity::Identity;
use crate::config::model::Config;
use std::rc::Rc;

pub enum Visit {}

pub fn visit(_: &Config, _: &Head, _: &mut Responder) -> Option<Box<Visit>> {
    None
}

pub fn serve(_: &mut Context, _: &mut Responder, visit: &Visit, _: &[u8]) -> Served {
    match *visit {}
}

pub fn identify(_: &mut Context, _: &Head, _: &str, _: &mut Responder) -> Result<Rc<Identity>, Denial> {
    Err(Denial::lacks_keys().into())
}

pub fn challenge(_: &mut Context, _: &Head) -> String {
    String::new()
}
