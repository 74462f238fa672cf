//! The least that any gateway must do for a call: move a body from a socket to a pipe, and a line back.
//!
//! It parses nothing, so it suits only the benchmark's load: a body arrives in one read, a reply fits one write,
//! and the child answers every line, in order.

use std::collections::VecDeque;
use std::env;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};

use memchr::{memchr_iter, memrchr};
use mio::net::{TcpListener, TcpStream};
use mio::unix::pipe::Receiver;
use mio::{Events, Interest, Poll, Registry, Token};

const LISTENER: Token = Token(usize::MAX);
const CHILD: Token = Token(usize::MAX - 1);

fn main() -> io::Result<()> {
    let mut arguments = env::args().skip(1);
    let (Some(Ok(port)), Some(program)) = (arguments.next().map(|port| port.parse()), arguments.next()) else {
        return Err(io::Error::other("usage: bench-floor PORT PROGRAM [ARGUMENT...]"));
    };
    let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut to_child = child.stdin.take().expect("stdin is piped");
    let mut from_child = Receiver::from(child.stdout.take().expect("stdout is piped"));
    from_child.set_nonblocking(true)?;
    let mut listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;

    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    poll.registry().register(&mut from_child, CHILD, Interest::READABLE)?;
    let mut events = Events::with_capacity(256);
    let mut scratch = vec![0; 64 * 1024];
    let mut relay = Relay::default();
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            match event.token() {
                LISTENER => relay.accept(&listener, poll.registry())?,
                CHILD if event.is_read_closed() => return Err(io::Error::other("the child ended")),
                CHILD => relay.forward_replies(&mut from_child, &mut scratch)?,
                Token(conn) => relay.read_request(conn, &mut scratch),
            }
        }
        to_child.write_all(&relay.requests)?;
        relay.requests.clear();
    }
}

#[derive(Default)]
struct Relay {
    /// Slots are never reused, so a late reply cannot reach a newer connection.
    conns: Vec<Option<TcpStream>>,
    waiting: VecDeque<usize>,
    requests: Vec<u8>,
    replies: Vec<u8>,
    response: Vec<u8>,
}

impl Relay {
    fn accept(&mut self, listener: &TcpListener, registry: &Registry) -> io::Result<()> {
        while let Ok((mut socket, _)) = listener.accept() {
            socket.set_nodelay(true)?;
            registry.register(&mut socket, Token(self.conns.len()), Interest::READABLE)?;
            self.conns.push(Some(socket));
        }
        Ok(())
    }

    fn read_request(&mut self, conn: usize, scratch: &mut [u8]) {
        let Some(socket) = &mut self.conns[conn] else { return };
        match socket.read(scratch) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.conns[conn] = None,
            Ok(length) => {
                let body_start = memrchr(b'\n', &scratch[..length]).map_or(0, |head_end| head_end + 1);
                if body_start < length {
                    self.requests.extend_from_slice(&scratch[body_start..length]);
                    self.requests.push(b'\n');
                    self.waiting.push_back(conn);
                }
            }
        }
    }

    fn forward_replies(&mut self, from_child: &mut Receiver, scratch: &mut [u8]) -> io::Result<()> {
        // The scratch area is as large as a pipe, so one read empties it.
        match from_child.read(scratch) {
            Ok(length) => self.replies.extend_from_slice(&scratch[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let mut start = 0;
        for end in memchr_iter(b'\n', &self.replies) {
            let body = &self.replies[start..end];
            start = end + 1;
            let conn = self.waiting.pop_front().ok_or_else(|| io::Error::other("the child spoke unasked"))?;
            self.response.clear();
            write!(self.response, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
            self.response.extend_from_slice(body);
            self.conns[conn].take_if(|socket| socket.write_all(&self.response).is_err());
        }
        self.replies.drain(..start);
        Ok(())
    }
}
