"""A stdio client, for a server on its own and for the bridge."""

import os
import select
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness import mcp
from harness.client import TIMEOUT_SECONDS, new_id, room_for
from harness.errors import GatewayError
from harness.gateway import ENVIRONMENT


class StdioClient:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid, self._stdin, self._stdout = process.pid, process.stdin, process.stdout

    def handshake(self) -> None:
        call_id = new_id()
        self._send(mcp.initialize(call_id))
        mcp.result_of(bytes(self._read_line(room_for(""))), call_id)
        self._send(mcp.INITIALIZED)

    def call(self, tool: str, arguments: mcp.Json, expected: str) -> float:
        """Returns the seconds from the first byte sent to the last received."""
        call_id, room = new_id(), room_for(expected)
        began = time.perf_counter()
        self._send(mcp.tool_call(call_id, tool, arguments))
        line = self._read_line(room)
        seconds = time.perf_counter() - began
        mcp.expect_text(mcp.result_of(bytes(line), call_id), expected)
        return seconds

    def _send(self, message: mcp.Json) -> None:
        self._stdin.write(mcp.encode(message) + b"\n")
        self._stdin.flush()

    def _read_line(self, room: memoryview) -> memoryview:
        readable = select.poll()
        readable.register(self._stdout, select.POLLIN)
        length = 0
        while length == 0 or room[length - 1] != ord("\n"):
            received = readable.poll(TIMEOUT_SECONDS * 1000) and os.readv(self._stdout.fileno(), [room[length:]])
            if not received:
                raise GatewayError(f"no whole reply on stdout, only {length} bytes")
            length += received
        return room[:length]


@contextmanager
def stdio_session(command: Sequence[str]) -> Iterator[StdioClient]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        try:
            client = StdioClient(process)
            client.handshake()
            yield client
        finally:
            process.kill()
