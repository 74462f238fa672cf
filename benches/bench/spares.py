"""A stateless call to a server that is slow to start."""

import time
from statistics import median

from bench.run import Run, ratio
from harness import markdown
from harness.client import visit
from harness.contenders import EVERYTHING, SUPERGATEWAY, TIDEGATE, TIDEGATE_SPARES
from harness.gateway import launch

CALLS = 7
PAUSE_SECONDS = 1.5


def _call_after_pause(port: int) -> float:
    time.sleep(PAUSE_SECONDS)
    with visit(port) as client:
        return 1000 * client.echo()


def spares(run: Run) -> None:
    method = f"{CALLS} stateless calls to server-everything, {PAUSE_SECONDS} s apart, after a first one."
    markdown.table("Spares", method, "", "First call (ms)", "Median (ms)", "Slowest (ms)")
    results = {}
    for contender in run.chosen(TIDEGATE_SPARES, TIDEGATE, SUPERGATEWAY):
        with run.attempt(contender.name), launch(contender.name, contender.command(EVERYTHING, False)) as gateway:
            first, *later = (_call_after_pause(gateway.port) for _ in range(1 + CALLS))
            results[contender.name] = median(later)
            markdown.row(contender.name, first, median(later), max(later))
    speed_up = ratio(results, SUPERGATEWAY.name, TIDEGATE_SPARES.name, float)
    run.target(f"Speed of a stateless call with spares, against {SUPERGATEWAY.name}", speed_up, "at least", 20, "×")
