//! What servers offer, remembered so that no child need run to say it, and merged into one server's lists.
//! It holds links and waiting calls only as ids.

mod changes;
mod composed;
mod file;
mod items;
mod merge;
mod offer;
mod registry;
mod stand_ins;
mod surveys;

#[cfg(test)]
mod tests;

pub use changes::ChangeReach;
pub use composed::{Recipe, Topic};
pub use file::ConfiguredServer;
pub use merge::{MergedList, Portion, likely_server};
pub use offer::{Availability, Offer, OfferKey, Provenance, Want};
pub use registry::{Catalog, Chore};
