"""What other clients' heavy work costs a quiet one, since one thread serves them all."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import median, quantiles

from bench.run import Run
from harness import markdown
from harness.client import Client, visit
from harness.contenders import tidegate
from harness.gateway import launch
from harness.units import MIB

PAUSE_SECONDS = 0.002
ALONE = "alone"
LARGE_REPLY = "x" * 8 * MIB

Chore = Callable[[Client], object]


def _rest(_: Client) -> None:
    time.sleep(0.1)


def _start_child(client: Client) -> None:
    client.open_session()
    client.end_session()


def _scrape(client: Client) -> None:
    client.get("/metrics")


def _move(client: Client) -> None:
    client.call("bytes", {"size": len(LARGE_REPLY)}, LARGE_REPLY)


CHORES: dict[str, Chore] = {
    ALONE: _rest,
    "while another starts children": _start_child,
    "while another scrapes metrics": _scrape,
    "while another gets 8 MiB replies": _move,
}


def _repeat(chore: Chore, port: int, until: float) -> None:
    with visit(port, stateful=chore is _move) as client:
        while time.monotonic() < until:
            chore(client)


@contextmanager
def _neighbour() -> Iterator[ProcessPoolExecutor]:
    """Another process, at low priority, so that the quiet client waits for the gateway and not for Python."""
    with ProcessPoolExecutor(1, initializer=os.nice, initargs=(19,)) as pool:
        pool.submit(os.getpid).result()
        yield pool


def _p99_milliseconds(client: Client, until: float) -> float:
    seconds = []
    while time.monotonic() < until:
        seconds.append(client.echo())
        time.sleep(PAUSE_SECONDS)
    return 1000 * quantiles(seconds, n=100)[-1]


def neighbours(run: Run) -> None:
    method = f"It calls `echo` in a session of its own, {1000 * PAUSE_SECONDS:g} ms after each reply."
    markdown.table("A quiet client beside a busy one", method, "", "99th percentile (ms)")
    rounds: dict[str, list[float]] = {name: [] for name in CHORES}
    with (
        _neighbour() as neighbour,
        launch("neighbours", tidegate("--metricsEndpoint", "/metrics", stateful=True)) as gateway,
        visit(gateway.port, stateful=True) as client,
    ):
        for _ in range(run.rounds):
            for name, chore in CHORES.items():
                until = time.monotonic() + run.round_seconds
                work = neighbour.submit(_repeat, chore, gateway.port, until)
                rounds[name].append(_p99_milliseconds(client, until))
                work.result()
    for name, figures in rounds.items():
        markdown.row(name, median(figures))
        if name != ALONE:
            added = median(figures) - median(rounds[ALONE])
            run.target(f"Added to a quiet client's 99th percentile {name}", added, "below", 2, " ms")
