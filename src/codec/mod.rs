//! Bytes to frames and back. A decoder takes bytes from the front of its input and keeps what is unfinished,
//! so any split of the input gives the same frames.

pub mod body;
pub mod fields;
pub mod http_head;
pub mod inflate;
pub mod lines;
pub mod sse;
pub mod websocket;

/// Takes up to `count` bytes from the front of `input`.
fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    taken
}
