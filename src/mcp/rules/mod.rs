//! `toolRules`: what a tool is called, which arguments it may get, and whether its user is asked first.
//!
//! `rule` is the rules as they are written, and `judging` holds a call against those that match its tool, with `bounds`
//! for one argument. `schemas` takes fixed arguments out of a definition, `confirmation` is the question for the user,
//! and `review` is what `--check` says of the rules.

mod bounds;
pub mod confirmation;
mod judging;
mod outline;
mod review;
mod rule;
pub mod schemas;

pub use bounds::{ArgumentRule, ValueList};
pub use judging::{MatchingRules, RuleRefusal};
pub use outline::ToolOutline;
pub use review::RuleReview;
pub use rule::{Confirm, RuleOwner, ToolRule, ToolRules};
