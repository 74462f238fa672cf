//! JSON as text. A pass checks it, a walk finds slices in it, and nothing is parsed into values.

mod canonical;
mod pass;
mod respell;
mod strings;
mod walk;

pub use canonical::{push_indented, sorted};
pub use pass::{Flaw, Pass};
pub use respell::{respell, respell_plainly};
pub use strings::{Quoted, string};
pub use walk::{
    Member, at_path, by_key, elements, get, get_string, is_object, members, nests_deeper, object_of, pick,
    pick_and_note_others,
};
