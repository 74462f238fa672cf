"""Clients and children that misbehave. Each function floods one gateway for a bounded time, then leaves."""

import resource
import select
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from harness import mcp, procfs
from harness.background import at_once
from harness.client import HEADERS, TIMEOUT_SECONDS, Client, connect, head, new_id, send_unread, visit
from harness.errors import GatewayError, RefusedError
from harness.gateway import Gateway
from harness.units import KIB, MIB
from soak.checks import require, whole_or_refused

HOLD_SECONDS = 2
# More than twice the default budget, so that a gateway which kept it all would show.
FLOOD_BYTES = 256 * MIB


@dataclass(frozen=True)
class Target:
    gateway: Gateway
    budget: int

    @property
    def port(self) -> int:
        return self.gateway.port

    @property
    def large_message(self) -> int:
        """Just under the default `--maxMessage`, which is a third of the budget."""
        return self.budget * 3 // 10


def _hold(connections: Iterable[socket.socket], step: Callable[[socket.socket], object] = lambda _: None) -> None:
    """Keeps connections open, takes a small step on each ten times a second, then hangs up."""
    with ExitStack() as stack:
        held = [stack.enter_context(connection) for connection in connections]
        for connection in held:
            connection.setblocking(False)
        deadline = time.monotonic() + HOLD_SECONDS
        while time.monotonic() < deadline:
            for connection in held:
                # The gateway may push back, or drop such a client.
                with suppress(BlockingIOError, ConnectionError):
                    step(connection)
            time.sleep(0.1)


def _begun(port: int, first_bytes: bytes) -> socket.socket:
    connection = connect(port)
    with suppress(ConnectionError):
        connection.sendall(first_bytes)
    return connection


def _streams(target: Target, count: int, tool: str, size: int) -> list[socket.socket]:
    """Makes calls, and waits for one response to begin: a flood that was turned away would prove nothing."""
    streams = [send_unread(target.port, tool, {"size": size}) for _ in range(count)]
    silent = set(streams)
    while silent and (begun := select.select(silent, [], [], TIMEOUT_SECONDS)[0]):
        if any(stream.recv(12) == b"HTTP/1.1 200" for stream in begun):
            return streams
        silent -= set(begun)
    raise GatewayError(f"no call to {tool} was served")


def _answered(port: int, tool: str, arguments: mcp.Json, expected: str) -> bool:
    with visit(port) as client:
        return whole_or_refused(lambda: client.call(tool, arguments, expected))


def _abandoned_session(port: int) -> Client:
    with closing(Client(port)) as client:
        client.open_session()
        return client


def endless_lines(target: Target) -> None:
    at_once(8, lambda: _answered(target.port, "endless-line", {"size": FLOOD_BYTES}, "no reply is correct"))


def slow_readers(target: Target) -> None:
    _hold(_streams(target, 16, "flood-progress", FLOOD_BYTES), lambda stream: stream.recv(16 * KIB))


def unread_replies(target: Target) -> None:
    _hold(_streams(target, 16, "bytes", target.large_message))


def large_replies(target: Target) -> None:
    text = "x" * target.large_message
    require(any(at_once(8, lambda: _answered(target.port, "bytes", {"size": len(text)}, text))), "all were refused")


def large_requests(target: Target) -> None:
    arguments = {"message": "small", "padding": "x" * target.large_message}
    require(any(at_once(8, lambda: _answered(target.port, "echo", arguments, "small"))), "all were refused")


def oversize_requests(target: Target) -> None:
    arguments = {"message": "small", "padding": "x" * (target.budget * 2 // 5)}
    require(not any(at_once(2, lambda: _answered(target.port, "echo", arguments, "small"))), "one was accepted")


def deaf_child(target: Target) -> None:
    with closing(_abandoned_session(target.port)) as client:
        client.echo("stop-reading")
    unsent = {}
    for _ in range(FLOOD_BYTES // MIB):
        body = mcp.encode(mcp.tool_call(new_id(), "echo", {"message": "x" * MIB}))
        unsent[connect(target.port)] = memoryview(head(client.headers, len(body)) + body)

    def push(connection: socket.socket) -> None:
        unsent[connection] = unsent[connection][connection.send(unsent[connection]) :]

    _hold(list(unsent), push)


def stderr_flood(target: Target) -> None:
    def flood() -> None:
        with visit(target.port) as client:
            client.echo("flood-stderr", size=FLOOD_BYTES // 4)

    at_once(4, flood)


def trickled_heads(target: Target) -> None:
    beginning = b"POST /mcp HTTP/1.1\r\nX-Padding: " + b"x" * 6 * KIB
    _hold((_begun(target.port, beginning) for _ in range(2000)), lambda connection: connection.send(b"x"))


def endless_heads(target: Target) -> None:
    beginning, more = b"POST /mcp HTTP/1.1\r\nX-Padding: ", b"x" * 64 * KIB
    _hold((_begun(target.port, beginning) for _ in range(200)), lambda connection: connection.send(more))


def trickled_bodies(target: Target) -> None:
    beginning = head(HEADERS, MIB) + b"{"
    _hold((_begun(target.port, beginning) for _ in range(200)), lambda connection: connection.send(b" " * KIB))


def replay_logs(target: Target) -> None:
    """In a session a hang-up is not a cancel, so what the child goes on sending is kept for a resume."""
    for _ in range(16):
        headers = _abandoned_session(target.port).headers
        with send_unread(target.port, "flood-progress", {"size": FLOOD_BYTES // 16}, headers) as stream:
            require(stream.recv(12) == b"HTTP/1.1 200", "a call to flood-progress was not served")
    time.sleep(HOLD_SECONDS)


def unanswered_questions(target: Target) -> None:
    _hold(_streams(target, 8, "flood-questions", FLOOD_BYTES), lambda stream: stream.recv(4 * MIB))


def abandoned_sessions(target: Target) -> None:
    with closing(Client(target.port)) as client:
        for _ in range(5000):
            if not whole_or_refused(client.open_session):
                break


def no_descriptors(target: Target) -> None:
    pid = target.gateway.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (procfs.descriptors(pid) + 40, limits[1]))
    try:
        _hold(send_unread(target.port, "sleep", {"ms": 60_000}) for _ in range(100))
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def small_faults(port: int, *, stateful: bool) -> None:
    """One of each fault that costs only its own call."""
    with visit(port, stateful=stateful) as client:
        client.echo("junk")
        client.echo("orphan")
        client.echo("flood-stderr", size=256 * KIB)
        with send_unread(port, "sleep", {"ms": 60_000}, client.headers):
            time.sleep(0.02)
    for rubbish in (b"not HTTP\r\n\r\n", head(HEADERS, 9) + b"not JSON!", head(HEADERS, 100) + b'{"cut short'):
        _begun(port, rubbish).close()
    with closing(_abandoned_session(port) if stateful else Client(port)) as client, suppress(RefusedError):
        client.echo("crash")
        raise GatewayError("a child that crashed gave a result")
