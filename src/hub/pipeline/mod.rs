//! A call's way. Every request takes it, whether it comes alone, in a batch or as a retry.
//!
//! 1. `rewriting` gives the request the form in which it is judged and sent.
//! 2. `admitting` makes its record, or finds its parked one, and applies what holds for any server, such as `rates`.
//! 3. `resolving` waits for its session, and has the catalog answer it or name its server.
//! 4. `inspecting` applies that server's rules: its filter of tools, its tool rules and its pins.
//! 5. `dispatching` gets a link from the pool, waits for it, and sends the request.
//! 6. `replying` reads the server's reply. All that a server sends comes in through `reading`.
//! 7. `concluding` ends the call, whatever its outcome.
//!
//! Each step returns the next one. `notices` is for what a client sends that gets no reply.

mod admitting;
mod concluding;
mod dispatching;
mod inspecting;
mod notices;
mod parts;
mod rates;
mod reading;
mod replying;
mod resolving;
mod rewriting;

pub use parts::Pipeline;
pub use rates::Rates;
pub use reading::read_frame;
