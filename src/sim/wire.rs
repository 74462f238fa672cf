//! The bytes that simulated peers send and receive.

use super::world::{End, World};
use crate::base::budget::{Budget, Pool};
use crate::base::inbox::Inbox;
use crate::fetch::response::{Response, ResponsePart};
use crate::limits::MAX_MEMORY;
use serde_json::Value;
use std::io::ErrorKind;

/// JSON text in which a member `padding` that holds a number becomes a string of that length.
pub fn render(message: &Value) -> String {
    let text = message.to_string();
    let Some((before, rest)) = text.split_once(r#""padding":"#) else { return text };
    let (length, after) = rest.split_at(rest.find([',', '}']).unwrap());
    format!(r#"{before}"padding":"{}"{after}"#, "x".repeat(length.parse().unwrap()))
}

#[derive(Default)]
pub struct Unsent(std::collections::VecDeque<u8>);

impl Unsent {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn flush(&mut self, world: &mut World, end: End) {
        match (!self.is_empty()).then(|| world.write(end, self.0.as_slices().0)) {
            Some(Ok(count)) => drop(self.0.drain(..count)),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => self.0.clear(),
            Some(Err(_)) | None => {}
        }
    }
}

/// Returns whether more may come.
pub fn receive(world: &mut World, end: End, bytes: &mut Vec<u8>) -> bool {
    let mut buffer = vec![0; world.unread_bytes(end)];
    match world.read(end, &mut buffer) {
        Ok(count) => {
            bytes.extend_from_slice(&buffer[..count]);
            count > 0
        }
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum WireFormat {
    Http,
    Upgrading,
    WebSocket,
    Lines,
}

pub enum Arrival {
    Head {
        status: u16,
        session: Option<String>,
    },
    Endpoint(String),
    Message(Value),
    /// A response has ended in good order, or the connection has ended.
    End {
        is_whole: bool,
    },
}

/// A client's connection.
pub struct Wire {
    pub end: End,
    pub sending: Unsent,
    pub framing: WireFormat,
    pub response: Response,
    received: Vec<u8>,
    inbox: Inbox,
}

fn message(bytes: &[u8]) -> Arrival {
    Arrival::Message(serde_json::from_slice(bytes).expect("a client gets whole JSON"))
}

impl Wire {
    pub fn new(end: End, framing: WireFormat) -> Self {
        let inbox = Inbox::new(&Budget::new(MAX_MEMORY, MAX_MEMORY / 3), Pool::Reply);
        Self { end, sending: Unsent::default(), framing, response: Response::default(), received: Vec::new(), inbox }
    }

    pub fn send_frame(&mut self, text: &str) {
        if self.framing == WireFormat::Lines {
            return self.sending.push(format!("{text}\n").as_bytes());
        }
        // A mask of zeros changes nothing.
        self.sending.push(&[&[0x81, 0xFF][..], &(text.len() as u64).to_be_bytes(), &[0; 4], text.as_bytes()].concat());
    }

    pub fn receive(&mut self, world: &mut World) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        let before = self.received.len();
        let is_open = receive(world, self.end, &mut self.received);
        while self.received.len() > before || !arrivals.is_empty() {
            let Some(count) = self.decode(&mut arrivals) else { break };
            self.received.drain(..count);
        }
        if !is_open && !matches!(arrivals.last(), Some(Arrival::End { .. })) {
            arrivals.push(Arrival::End { is_whole: false });
        }
        arrivals
    }

    /// Returns how many bytes it has used.
    fn decode(&mut self, arrivals: &mut Vec<Arrival>) -> Option<usize> {
        let bytes = &self.received[..];
        match self.framing {
            WireFormat::Lines => {
                memchr::memchr(b'\n', bytes).inspect(|&end| arrivals.push(message(&bytes[..end]))).map(|end| end + 1)
            }
            WireFormat::Upgrading => {
                let end = memchr::memmem::find(bytes, b"\r\n\r\n")? + 4;
                let status = str::from_utf8(&bytes[9..12]).unwrap().parse().unwrap();
                self.framing = if status == 101 { WireFormat::WebSocket } else { WireFormat::Http };
                arrivals.push(Arrival::Head { status, session: None });
                Some(if status == 101 { end } else { 0 })
            }
            WireFormat::WebSocket => {
                let start = [(126, 4), (127, 10)].iter().find(|it| Some(&it.0) == bytes.get(1)).map_or(2, |it| it.1);
                let length = bytes
                    .get(if start == 2 { 1 } else { 2 }..start)?
                    .iter()
                    .fold(0, |sum, &byte| sum << 8 | usize::from(byte));
                let payload = bytes.get(start..start + length)?;
                arrivals.extend((bytes[0] == 0x81).then(|| message(payload)));
                Some(start + length)
            }
            WireFormat::Http => {
                let mut input = bytes;
                let mut content = &bytes[..0];
                while !bytes.is_empty()
                    && let Some(part) =
                        self.response.decode(&mut self.inbox, &mut input, &mut content).expect("a response is valid")
                {
                    let head = self.response.head.as_ref().unwrap();
                    match part {
                        ResponsePart::Head => {
                            arrivals.push(Arrival::Head { status: head.status, session: head.session.clone() })
                        }
                        ResponsePart::Event(event) if event.name == "endpoint" => {
                            arrivals.push(Arrival::Endpoint(String::from_utf8_lossy(&event.data).into()))
                        }
                        ResponsePart::Event(event) => arrivals.push(message(&event.data)),
                        ResponsePart::End(body) => {
                            arrivals.extend(body.starts_with(b"{").then(|| message(&body)));
                            arrivals.push(Arrival::End { is_whole: true });
                            break;
                        }
                    }
                }
                self.received.clear();
                None
            }
        }
    }
}
