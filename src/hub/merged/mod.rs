//! Many servers as one: their names, the way from a name or a URI back to its server, and the catalog of what they
//! list. A single server with `--cacheLists` uses the catalog too.
//!
//! `routing` is where a call comes in, with `naming` for names and `locating` for URIs, and `giving` sees its result.
//! `gathering` gets the lists that a call needs, and `answering` and `compacting` write the gateway's own replies.
//! `surveying` has lists read, and `upkeep` is the catalog's life apart from that. `marking` tells a tool rule
//! whether a tool is read-only.

mod answering;
mod catalog;
mod compacting;
mod gathering;
mod giving;
mod locating;
mod marking;
mod naming;
mod parts;
mod routing;
mod surveying;
mod upkeep;

pub use catalog::Catalog;
pub use giving::edit_result;
pub use parts::Merged;
