//! `--pinFile`: the definitions of tools that have been accepted, and how a server's present ones differ.
//!
//! `definitions` is one server's tools in the form in which they are compared, `file` is all of them as text, and
//! `keeper` is what a running gateway knows.

mod definitions;
mod difference;
mod file;
mod keeper;

pub use definitions::Definitions;
pub use file::PinFile;
pub use keeper::{PinKeeper, terms_for_repinning};
