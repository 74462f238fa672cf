"""Very many calls and children, with faults among them, must leave nothing behind."""

import time
from collections.abc import Callable

from harness.background import repeating
from harness.client import visit
from harness.contenders import tidegate
from harness.gateway import Gateway, launch
from harness.load import STATELESS_REQUEST, Load, session_request
from soak.checks import DEFAULT_BUDGET, FLAGS, metric, require, require_bounded, warm_up
from soak.faults import small_faults

CALLS = 1_000_000
CHILDREN = 50_000
ROUND_SECONDS = 3
DEADLINE_SECONDS = 120


def _load_round(gateway: Gateway, request: bytes) -> int:
    figures = Load(gateway, [request]).run(ROUND_SECONDS)
    require(figures.failed == 0, f"{figures.failed} good calls failed. {figures.wrong_reply}")
    return figures.correct


def _session_round(gateway: Gateway) -> int:
    with visit(gateway.port, stateful=True) as client:
        return _load_round(gateway, session_request(client.headers["Mcp-Session-Id"]))


def _endure(goal: int, one_round: Callable[[Gateway], int], *, stateful: bool) -> str:
    with launch("endurance", tidegate(*FLAGS, stateful=stateful)) as gateway:
        idle = warm_up(gateway, stateful=stateful)
        correct, deadline = 0, time.monotonic() + DEADLINE_SECONDS
        with repeating(lambda: small_faults(gateway.port, stateful=stateful), 0.25) as fault_rounds:
            while correct < goal:
                require(time.monotonic() < deadline, f"only {correct:,} calls in {DEADLINE_SECONDS} s")
                correct += one_round(gateway)
        figures = require_bounded(gateway, idle, DEFAULT_BUDGET)
        (started,) = metric(gateway, "children_started_total").values()
    require(stateful or started >= correct, f"{correct:,} stateless calls had only {started:,} children")
    return f"{correct:,} calls, {started:,} children, {len(fault_rounds)} rounds of faults; {figures}"


def many_calls() -> str:
    return _endure(CALLS, _session_round, stateful=True)


def many_children() -> str:
    return _endure(CHILDREN, lambda gateway: _load_round(gateway, STATELESS_REQUEST), stateful=False)
