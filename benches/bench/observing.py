"""What the status and traces cost."""

import json
import time
from contextlib import ExitStack, closing
from statistics import median

from bench.calls import in_sessions, load_rows, load_table
from bench.run import Run
from harness import markdown, procfs
from harness.client import Client
from harness.contenders import tidegate
from harness.errors import GatewayError
from harness.gateway import launch

SESSIONS = 10_000
SNAPSHOTS = 200
STATUS = ("--statusEndpoint", "/status")
# Nothing listens on this port, so the figure is that of making spans, and of dropping them.
TRACED = ("env", "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1")


def _snapshots(run: Run) -> None:
    method = f"{SNAPSHOTS} snapshots of a gateway with {SESSIONS:,} sessions and a full list of recent calls."
    markdown.table("Status", method, "", "Median (ms)", "Gateway CPU a snapshot (ms)")
    with launch("status", tidegate("--shared", *STATUS, stateful=True)) as gateway:
        in_sessions(gateway, SESSIONS)
        with closing(Client(gateway.port)) as client:
            if SESSIONS not in [limit["used"] for limit in json.loads(client.get("/status"))["limits"]]:
                raise GatewayError("the snapshot does not show the sessions")
            waits, cpu_before = [], procfs.cpu_seconds(gateway.pid)
            for _ in range(SNAPSHOTS):
                began = time.perf_counter()
                client.get("/status")
                waits.append(1000 * (time.perf_counter() - began))
            cpu = 1000 * (procfs.cpu_seconds(gateway.pid) - cpu_before) / SNAPSHOTS
    markdown.row("tidegate", median(waits), cpu)
    run.target(f"Time for a snapshot with {SESSIONS:,} sessions", median(waits), "below", 2, " ms")


def observing(run: Run) -> None:
    _snapshots(run)
    load_table("Calls that are observed", "Calls in one session.")
    commands = {
        "neither": tidegate(stateful=True),
        "with a status endpoint": tidegate(*STATUS, stateful=True),
        "with traces": [*TRACED, *tidegate(stateful=True)],
    }
    with ExitStack() as gateways:
        load_rows(run, {name: in_sessions(gateways.enter_context(launch(name, it))) for name, it in commands.items()})
