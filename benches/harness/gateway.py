"""Starts a gateway, and ends it with everything that it started."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness import paths, procfs, sandbox
from harness.contenders import PORT
from harness.errors import GatewayError

HOST = "127.0.0.1"
START_SECONDS = 30
STOP_SECONDS = 3
# No proxy or TIDEGATE_* setting may leak in, and mcpway writes under HOME.
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": str(paths.OUTPUT)}


@dataclass(frozen=True)
class Gateway:
    pid: int
    port: int
    start_seconds: float
    older_pids: set[int]

    def children(self) -> set[int]:
        """Every process started since the gateway, so that orphans and zombies count too."""
        return procfs.pids() - self.older_pids - {self.pid}


@contextmanager
def launch(
    name: str, command: Sequence[str], *, read_log: bool = True, environment: Mapping[str, str] = ENVIRONMENT
) -> Iterator[Gateway]:
    if not sandbox.is_entered():
        raise RuntimeError("call sandbox.enter() first: stopping a gateway kills every process that is newer")
    port, older_pids = _free_port(), procfs.pids()
    log_path = paths.OUTPUT / (re.sub(r"[^\w.]+", "-", name).strip("-") + ".log")
    with log_path.open("wb") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            [str(port) if word == PORT else word for word in command],
            stdin=subprocess.DEVNULL,
            stdout=log if read_log else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
        )
    with process:
        try:
            while not _accepts(port):
                if process.poll() is not None or time.perf_counter() - began > START_SECONDS:
                    raise GatewayError(f"{name} did not start: see {log_path}")
                time.sleep(0.0002)
            yield Gateway(process.pid, port, time.perf_counter() - began, older_pids)
        finally:
            _stop(process, older_pids)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        # With nothing listening, a socket that draws the same port connects to itself.
        return probe.connect_ex((HOST, port)) == 0 and probe.getsockname()[1] != port


def _stop(process: subprocess.Popen[bytes], older_pids: set[int]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    process.kill()
    process.wait()
    for leaked in procfs.pids() - older_pids:
        with suppress(ProcessLookupError):
            os.kill(leaked, signal.SIGKILL)
