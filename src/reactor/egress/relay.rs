//! One direction of a tunnel. It takes from a socket only what the other has accepted, so the rest waits in the kernel.

use crate::limits;
use mio::net::TcpStream;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

/// `None` if the socket has to be waited for.
pub fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Default)]
pub struct Relay {
    /// The gateway's own bytes, which go first.
    pub preface: Vec<u8>,
    /// How much more is passed on, if not all. The rest is dropped.
    pub allowance: Option<u64>,
    /// It is put in after the first line of the input.
    pub second_line: Option<&'static [u8]>,
    pub has_ended: bool,
}

impl Relay {
    /// Returns whether all of it has gone.
    pub fn send_preface(&mut self, mut to: &TcpStream) -> io::Result<bool> {
        while !self.preface.is_empty() {
            let Some(count) = unless_blocked(to.write(&self.preface))? else { return Ok(false) };
            self.preface = self.preface.split_off(count);
        }
        Ok(true)
    }

    pub fn drop_the_rest(&mut self) {
        self.preface = Vec::new();
        self.allowance = Some(0);
    }

    /// Returns whether more could be moved at once. An error is that of `to`, since one of `from` only ends the input.
    pub fn pump(&mut self, from: Option<&TcpStream>, to: Option<&TcpStream>, scratch: &mut [u8]) -> io::Result<bool> {
        if self.has_ended || !to.map_or(Ok(true), |to| self.send_preface(to))? {
            return Ok(false);
        }
        for _ in 0..limits::READS_A_TURN {
            let peeked = from.map_or(Ok(Some(0)), |from| unless_blocked(from.peek(scratch)));
            let Some(count) = peeked.unwrap_or(Some(0)) else { return Ok(false) };
            let Some(mut from) = from.filter(|_| count > 0) else {
                self.has_ended = true;
                return to.map_or(Ok(()), |to| to.shutdown(Shutdown::Write)).map(|()| false);
            };
            let line_end = self.second_line.and_then(|_| memchr::memchr(b'\n', &scratch[..count])).map(|at| at + 1);
            let count = line_end.unwrap_or(count);
            let wanted = self.allowance.map_or(count, |left| left.min(count as u64) as usize);
            let taken = match to.filter(|_| wanted > 0) {
                Some(mut to) => {
                    let Some(written) = unless_blocked(to.write(&scratch[..wanted]))? else { return Ok(false) };
                    self.allowance = self.allowance.map(|left| left - written as u64);
                    written
                }
                None => count,
            };
            from.read_exact(&mut scratch[..taken])?;
            if let Some(line) = self.second_line.take_if(|_| line_end == Some(taken)) {
                self.preface = line.into();
                return Ok(true);
            }
        }
        Ok(true)
    }
}
