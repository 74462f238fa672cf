//! A remote server on loopback. It serves `echo` by itself, and hands the test any request that the test claims.

use crate::eras::modern::{MODERN, VERSION};
use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

/// Runs `serve` on a thread for each connection, until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    is_closed: Arc<AtomicBool>,
    /// Keeps the port ours until the accepting thread has been woken.
    _socket: TcpListener,
}

impl Listener {
    pub fn start(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, is_closed) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(false)));
        let (flag, socket) = (is_closed.clone(), listener.try_clone().unwrap());
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !flag.load(Ordering::SeqCst)) {
                let serve = serve.clone();
                socket.set_nodelay(true).ok();
                thread::spawn(move || serve(socket));
            }
        });
        Self { address, is_closed, _socket: socket }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        TcpStream::connect(self.address).ok();
    }
}

/// A port that refuses connections, and that no other process can take meanwhile.
pub struct ClosedPort {
    pub address: SocketAddr,
    _holders: (TcpListener, TcpStream),
}

impl ClosedPort {
    pub fn reserve() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        Self { address: client.local_addr().unwrap(), _holders: (listener, client) }
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Value,
}

impl Seen {
    pub fn read(reader: &mut impl BufRead) -> Option<Self> {
        let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next()?;
        let [method, target, "HTTP/1.1"] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let split = |line: String| line.split_once(':').map(|(name, value)| (name.into(), value.trim().into()));
        let headers = lines.map(split).collect::<Option<_>>()?;
        let mut seen = Self { method: method.into(), target: target.into(), headers, body: Value::Null };
        if let Some(length) = seen.header("Content-Length") {
            seen.body = serde_json::from_reader(reader.take(length.parse().ok()?)).ok()?;
        }
        Some(seen)
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.iter().filter(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1.as_str());
        let first = values.next();
        assert_eq!(values.next(), None, "a second {name}");
        first
    }

    /// Whether this is the HTTP method or the JSON-RPC one.
    pub fn is(&self, method: &str) -> bool {
        self.method == method || self.body["method"] == method
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speaks {
    Legacy,
    Modern,
    Sse,
}

struct State {
    speaks: Speaks,
    claims: Box<dyn FnMut(&Seen) -> bool + Send>,
    claimed: Sender<Exchange>,
    seen: Vec<Seen>,
    refusal: Option<u16>,
    connections: usize,
    sessions: usize,
    session: Option<String>,
    sse_stream: Option<TcpStream>,
}

/// A request that has yet to be answered. Writes to a gateway that has left are not errors.
pub struct Exchange {
    pub request: Seen,
    socket: TcpStream,
    state: Arc<Mutex<State>>,
}

fn write_chunk(mut socket: &TcpStream, text: &str) {
    socket.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).ok();
}

pub fn event(message: &Value) -> String {
    format!("event: message\ndata: {message}\n\n")
}

impl Exchange {
    pub fn write(&self, bytes: impl AsRef<[u8]>) {
        (&self.socket).write_all(bytes.as_ref()).ok();
    }

    /// Each of `headers` ends with CRLF.
    pub fn respond(&self, status: u16, headers: &str, body: &str) {
        let kind = if body.starts_with('{') { "application/json" } else { "text/plain" };
        let length = body.len();
        self.write(format!(
            "HTTP/1.1 {status} X\r\n{headers}Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
    }

    /// The reply that `echo` would give to this request.
    pub fn echo_reply(&self) -> Value {
        self.reply_with(
            json!({"content": [], "structuredContent": {"arguments": self.request.body["params"]["arguments"]}}),
        )
    }

    fn reply_with(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.request.body["id"], "result": result})
    }

    pub fn open_stream(self) -> Self {
        self.write("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        self
    }

    /// The empty text ends the stream.
    pub fn stream(&self, text: &str) {
        write_chunk(&self.socket, text);
    }

    pub fn cut(&self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }

    pub fn is_closed(&self) -> bool {
        (&self.socket).write_all(b"3\r\n:\n\n\r\n").is_err()
    }

    /// Answers as a server that nobody interferes with.
    pub fn serve(self) {
        let shared = self.state.clone();
        let mut state = shared.lock().unwrap();
        match state.speaks {
            Speaks::Legacy => self.serve_legacy(&mut state),
            Speaks::Modern => self.serve_modern(),
            Speaks::Sse => self.serve_sse(&mut state),
        }
    }

    fn legacy_reply(&self) -> Option<Value> {
        let (body, info) = (&self.request.body, json!({"name": "mock", "version": "1"}));
        let version = &body["params"]["protocolVersion"];
        Some(match body.get("id").and(body["method"].as_str())? {
            "initialize" => {
                self.reply_with(json!({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}))
            }
            "tools/call" => self.echo_reply(),
            "tools/list" => self.reply_with(json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})),
            "resources/subscribe" | "logging/setLevel" => self.reply_with(json!({})),
            _ => json!({"jsonrpc": "2.0", "id": body["id"], "error": {"code": -32601, "message": "Method not found"}}),
        })
    }

    fn serve_legacy(self, state: &mut State) {
        if self.request.is("initialize") {
            let header = format!("Mcp-Session-Id: {}\r\n", state.open_session());
            return self.respond(200, &header, &self.legacy_reply().unwrap().to_string());
        }
        match (self.request.header("Mcp-Session-Id"), self.legacy_reply()) {
            (None, _) => self.respond(400, "", "No session"),
            (id, _) if id != state.session.as_deref() => self.respond(404, "", "Unknown session"),
            (_, Some(reply)) => self.respond(200, "", &reply.to_string()),
            _ if self.request.is("GET") => self.respond(405, "", ""),
            _ => self.respond(if self.request.is("DELETE") { 200 } else { 202 }, "", ""),
        }
    }

    fn serve_modern(self) {
        let body = &self.request.body;
        let mirrors = self.request.header("Mcp-Method") == body["method"].as_str()
            && self.request.header("Mcp-Name") == body["params"]["name"].as_str()
            && self.request.header("MCP-Protocol-Version") == Some(MODERN);
        if !mirrors || body["params"]["_meta"][VERSION] != MODERN {
            let error = json!({"code": -32020, "message": "Header mismatch"});
            return self.respond(400, "", &json!({"jsonrpc": "2.0", "id": body["id"], "error": error}).to_string());
        }
        let schema = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
        let mut reply = match body["method"].as_str().unwrap() {
            "server/discover" => self.reply_with(json!({"supportedVersions": [MODERN], "capabilities": {"tools": {}}})),
            "tools/list" => self.reply_with(json!({"tools": [{"name": "echo", "inputSchema": schema}]})),
            _ => self.echo_reply(),
        };
        reply["result"]["resultType"] = "complete".into();
        self.respond(200, "", &reply.to_string());
    }

    fn serve_sse(self, state: &mut State) {
        if self.request.is("GET") {
            let stream = self.open_stream();
            stream.stream(&format!("event: endpoint\ndata: /messages?{}\n\n", state.open_session()));
            state.sse_stream = Some(stream.socket);
        } else if state.session.is_some() && self.request.target.strip_prefix("/messages?") == state.session.as_deref()
        {
            self.respond(202, "", "Accepted");
            self.legacy_reply().inspect(|reply| write_chunk(state.sse_stream.as_ref().unwrap(), &event(reply)));
        } else {
            self.respond(404, "", "Not found");
        }
    }
}

impl State {
    fn open_session(&mut self) -> &str {
        self.sessions += 1;
        self.session.insert(format!("session-{}", self.sessions))
    }
}

pub struct Mock {
    listener: Listener,
    state: Arc<Mutex<State>>,
    claimed: Receiver<Exchange>,
}

/// A call that the mock leaves to the test, unless the test has claimed something else.
pub fn manual(id: impl Into<Value>, text: &str) -> Value {
    call(id, "manual", json!({"text": text}))
}

pub fn is_manual(request: &Seen) -> bool {
    request.body["params"]["name"] == "manual"
}

fn serve_connection(socket: TcpStream, shared: &Arc<Mutex<State>>) {
    shared.lock().unwrap().connections += 1;
    let mut reader = BufReader::new(socket.try_clone().unwrap());
    while let Some(request) = Seen::read(&mut reader) {
        let exchange = Exchange { request, socket: socket.try_clone().unwrap(), state: shared.clone() };
        let mut state = shared.lock().unwrap();
        state.seen.push(exchange.request.clone());
        if let Some(status) = state.refusal {
            exchange.respond(status, "", "");
        } else if (state.claims)(&exchange.request) {
            state.claimed.send(exchange).ok();
        } else {
            drop(state);
            exchange.serve();
        }
    }
    socket.shutdown(Shutdown::Both).ok();
}

impl Mock {
    pub fn start(speaks: Speaks) -> Self {
        let (sender, claimed) = mpsc::channel();
        let state = Arc::new(Mutex::new(State {
            speaks,
            claims: Box::new(is_manual),
            claimed: sender,
            seen: Vec::new(),
            refusal: None,
            connections: 0,
            sessions: 0,
            session: None,
            sse_stream: None,
        }));
        let shared = state.clone();
        Self { listener: Listener::start(move |socket| serve_connection(socket, &shared)), state, claimed }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address())
    }

    /// A gateway with this mock as its server.
    pub fn bridge(&self, flags: &str) -> Setup {
        let flag = if self.state().speaks == Speaks::Sse { "--sse" } else { "--streamableHttp" };
        super::host::bridge(flags).arguments([flag.into(), self.url()])
    }

    pub fn claim(&self, claims: impl FnMut(&Seen) -> bool + Send + 'static) {
        self.state().claims = Box::new(claims);
    }

    #[track_caller]
    pub fn next_claimed(&self) -> Exchange {
        self.claimed.recv_timeout(PATIENCE).expect("a request")
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.state().seen.clone()
    }

    pub fn received(&self, method: &str) -> Vec<Seen> {
        self.requests().into_iter().filter(|request| request.is(method)).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize, method: &str) -> Vec<Seen> {
        wait_for(&format!("{count} of {method}"), || Some(self.received(method)).filter(|it| it.len() >= count))
    }

    pub fn connections(&self) -> usize {
        self.state().connections
    }

    pub fn refuse_all(&self, status: Option<u16>) {
        self.state().refusal = status;
    }

    pub fn forget_session(&self) {
        self.state().session = None;
    }

    pub fn cut_sse_stream(&self) {
        self.state().sse_stream.as_ref().unwrap().shutdown(Shutdown::Both).unwrap();
    }
}
