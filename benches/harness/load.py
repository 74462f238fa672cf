"""Load from wrk, and what it cost the gateway."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

from harness import mcp, paths, procfs
from harness.client import HEADERS, TIMEOUT_SECONDS, head
from harness.errors import GatewayError
from harness.gateway import HOST, Gateway

CONNECTIONS = 32
SERIAL = "#" * 10
# A session may never reuse an id, so each run of wrk has a range of ten-digit numbers to itself.
_first_serials = count(10**9, 10**7)


@dataclass(frozen=True)
class Figures:
    correct: int
    failed: int
    calls_per_second: float
    cpu_microseconds: float
    median_microseconds: float
    p99_microseconds: float
    wrong_reply: str


def _request(
    headers: dict[str, str], meta: mcp.Json | None = None, tool: str = "echo", more: mcp.Json | None = None
) -> bytes:
    body = mcp.encode(mcp.tool_call(f"w{SERIAL}", tool, {"message": f"m{SERIAL}", **(more or {})}, meta))
    return head(HEADERS | headers, len(body)) + body


def session_request(
    session: str, tool: str = "echo", headers: dict[str, str] | None = None, more: mcp.Json | None = None
) -> bytes:
    """`more` is further arguments."""
    return _request({"Mcp-Session-Id": session, **(headers or {})}, tool=tool, more=more)


STATELESS_REQUEST = _request({})
MODERN_REQUEST = _request(
    {"MCP-Protocol-Version": mcp.MODERN_VERSION, "Mcp-Method": "tools/call", "Mcp-Name": "echo"}, mcp.MODERN_META
)


@dataclass(frozen=True)
class Load:
    gateway: Gateway
    requests: Sequence[bytes]

    def run(self, seconds: int, connections: int = CONNECTIONS) -> Figures:
        options = [f"-c{connections}", f"-d{seconds}s", "-t1", f"--timeout={TIMEOUT_SECONDS}s"]
        script, url = Path(__file__).with_name("calls.lua"), f"http://{HOST}:{self.gateway.port}"
        with NamedTemporaryFile(dir=paths.OUTPUT) as requests:
            Path(requests.name).write_bytes(b"\0".join(self.requests))
            command = ["wrk", *options, f"-s{script}", url, "--", str(next(_first_serials)), requests.name]
            cpu_before = procfs.cpu_seconds(self.gateway.pid)
            wrk = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            cpu_seconds = procfs.cpu_seconds(self.gateway.pid) - cpu_before
        if wrk.returncode != 0:
            raise GatewayError(f"wrk failed: {wrk.stderr}")
        *numbers, wrong_reply = wrk.stdout.splitlines()[-1].split("\t")
        correct, failed, microseconds, middle, p99 = map(int, numbers)
        if correct == 0:
            raise GatewayError(f"no correct reply, {failed} failures {wrong_reply}")
        rate, cpu = correct * 1e6 / microseconds, cpu_seconds * 1e6 / correct
        return Figures(correct, failed, rate, cpu, middle, p99, wrong_reply)


def combine(rounds: Sequence[Figures]) -> Figures:
    """Counts add up. Every other figure is the median of the rounds."""
    return Figures(
        sum(figures.correct for figures in rounds),
        sum(figures.failed for figures in rounds),
        median(figures.calls_per_second for figures in rounds),
        median(figures.cpu_microseconds for figures in rounds),
        median(figures.median_microseconds for figures in rounds),
        median(figures.p99_microseconds for figures in rounds),
        max(figures.wrong_reply for figures in rounds),
    )
