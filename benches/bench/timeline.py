"""Memory of the whole process tree over time, under calls, hang-ups and a slow reader."""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from bench import chart
from bench.run import Run
from harness import markdown, procfs
from harness.background import repeating
from harness.client import send_unread, visit
from harness.contenders import ECHO, MCPWAY, SUPERGATEWAY, SUPERGATEWAY_3, TIDEGATE
from harness.errors import FAILURES
from harness.gateway import Gateway, launch
from harness.units import KIB, MIB

CALLS_PER_SECOND = 20
HANG_UPS_PER_SECOND = 4
SLOW_STREAM_MIB = 256
SAMPLE_SECONDS = 0.2
# The harness stops a gateway that passes either cap, as a container's limits would.
CAP_MIB = 1024
CAP_PROCESSES = 1000
PHASES = (
    chart.Phase("idle", 0, 2),
    chart.Phase("calls and hang-ups", 2, 8),
    chart.Phase("and a slow reader", 8, 16),
    chart.Phase("clients gone", 16, 22),
)


@dataclass
class Trace:
    series: chart.Series
    answered: list[bool]


def _call(port: int) -> bool:
    with suppress(*FAILURES), visit(port) as client:
        client.connection.timeout = 2
        client.echo()
        return True
    return False


def _hang_up(port: int) -> None:
    with suppress(OSError), send_unread(port, "sleep", {"ms": 60_000}):
        time.sleep(0.1)


def _record(name: str, gateway: Gateway) -> Trace:
    trace, port, began = Trace(chart.Series(name), []), gateway.port, time.monotonic()

    def sample_through(phase: chart.Phase) -> None:
        while trace.series.ending is None and (now := time.monotonic() - began) < phase.end:
            children = gateway.children()
            try:
                sample = chart.Sample(now, procfs.tree_bytes(gateway.pid, children) / MIB, 1 + len(children))
            except ProcessLookupError:
                trace.series.ending = "crashed"
                return
            trace.series.samples.append(sample)
            if sample.mib > CAP_MIB or sample.processes > CAP_PROCESSES:
                trace.series.ending = "hit the cap"
            time.sleep(SAMPLE_SECONDS)

    idle, calls, slow_reader, gone = PHASES
    sample_through(idle)
    with ExitStack() as clients:
        trace.answered = clients.enter_context(repeating(lambda: _call(port), 1 / CALLS_PER_SECOND))
        clients.enter_context(repeating(lambda: _hang_up(port), 1 / HANG_UPS_PER_SECOND))
        sample_through(calls)
        if trace.series.ending is None:
            stream = clients.enter_context(send_unread(port, "flood-progress", {"size": SLOW_STREAM_MIB * MIB}))
            stream.setblocking(False)

            def sip() -> None:
                with suppress(OSError):
                    stream.recv(16 * KIB)

            clients.enter_context(repeating(sip, 0.1))
            sample_through(slow_reader)
    sample_through(gone)
    return trace


def timeline(run: Run) -> None:
    method = (
        f"Stateless. Each second, up to {CALLS_PER_SECOND} calls and {HANG_UPS_PER_SECOND} hang-ups on a one-minute "
        f"call. One client reads {SLOW_STREAM_MIB} MiB of progress slowly. "
        f"Cap: {CAP_MIB:,} MiB, {CAP_PROCESSES:,} processes."
    )
    columns = ("Peak (MiB)", "At the end (MiB)", "Processes at the end", "Correct calls", "Failed calls", "Outcome")
    markdown.table("Memory over time", f"{method} Memory is the gateway's RSS and its children's PSS.", "", *columns)
    drawn = []
    for contender in run.chosen(TIDEGATE, SUPERGATEWAY, SUPERGATEWAY_3, MCPWAY):
        with run.attempt(contender.name), launch(contender.name, contender.command(ECHO, False)) as gateway:
            trace = _record(contender.name, gateway)
            series, last = trace.series, trace.series.samples[-1]
            peak, calls = max(sample.mib for sample in series.samples), map(trace.answered.count, (True, False))
            markdown.row(series.name, peak, last.mib, last.processes, *calls, series.ending or "ran to the end")
            drawn.append(series)
    if drawn:
        run.picture.write_text(chart.draw(drawn, PHASES, method))
        print(f"\nDrawn in `{run.picture}`.")
