//! The desktop application at the other end of the gateway's stdio.

use crate::support::*;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

/// `Setup` can choose only stderr, so the launcher makes that the gateway's stdout.
pub const STDERR_AS_STDOUT: &str = r#"exec "$@" >&2 2>stderr"#;

/// A gateway that reaches its remotes directly, whatever proxy the machine has.
pub fn bridge(flags: &str) -> Setup {
    Setup::bare().variable("no_proxy", "*").flags(flags)
}

pub struct Host {
    input: Option<Box<dyn Write>>,
    lines: Receiver<String>,
}

impl Host {
    pub fn start(setup: Setup) -> (Gateway, Self) {
        let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        (Self::spawn(setup, stdin, stdout), Self::new(input, output))
    }

    #[track_caller]
    pub fn open(setup: Setup) -> (Gateway, Self) {
        let (gateway, mut host) = Self::start(setup);
        host.shake_hands();
        (gateway, host)
    }

    pub fn spawn(setup: Setup, stdin: impl Into<Stdio>, stdout: impl Into<Stdio>) -> Gateway {
        setup.launched_by(STDERR_AS_STDOUT).stdin(stdin).stderr(stdout).spawn()
    }

    pub fn new(input: impl Write + 'static, output: impl Read + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it)));
        Self { input: Some(Box::new(input)), lines }
    }

    /// Returns the result of `initialize`.
    #[track_caller]
    pub fn shake_hands(&mut self) -> Value {
        let mut reply = self.call(initialize(LATEST, answers_questions()));
        assert_eq!(reply["result"]["protocolVersion"], LATEST, "in {reply}");
        self.send(initialized());
        reply["result"].take()
    }

    pub fn send(&mut self, message: impl Display) {
        self.input.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).expect("the gateway reads its stdin");
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        parse(&self.lines.recv_timeout(PATIENCE).expect("a line on stdout"))
    }

    /// Sends a request, and insists that its reply is the very next message.
    #[track_caller]
    pub fn call(&mut self, request: Value) -> Value {
        self.send(&request);
        expect_reply(self.receive(), &request)
    }

    #[track_caller]
    pub fn assert_served(&mut self) {
        assert_eq!(echoed(&self.call(echo("marker", "marker"))), "marker");
    }

    #[track_caller]
    pub fn assert_output_ends(&self) {
        assert_eq!(self.lines.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    }
}

/// Checks for supergateway's code for a failure of the transport, with its cause.
#[track_caller]
pub fn assert_failed(reply: &Value, cause: &str) {
    assert_error(reply, -32000, cause);
}
