"""Runs each flood against a gateway of its own, with a well-behaved client beside it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from harness.background import repeating
from harness.client import visit
from harness.contenders import tidegate
from harness.gateway import launch
from soak import faults
from soak.checks import DEFAULT_BUDGET, FLAGS, require, require_bounded, warm_up, whole_or_refused

STALL_SECONDS = 1.5


class Bystander(Enum):
    """What the flood may do to a good call."""

    UNHARMED = "answered, and never stalled"
    # The flood rightly uses up the budget.
    QUEUED = "answered late, or refused by a limit"
    # Nothing can be accepted or started, so only recovery is checked.
    ABSENT = "not tried until afterwards"


@dataclass(frozen=True)
class Flood:
    fault: Callable[[faults.Target], None]
    bystander: Bystander = Bystander.UNHARMED
    flags: tuple[str, ...] = ()
    stateful: bool = False
    log_level: str = "none"
    read_log: bool = True


FLOODS = {
    "endless-lines": Flood(faults.endless_lines),
    "slow-readers": Flood(faults.slow_readers),
    "unread-replies": Flood(faults.unread_replies, Bystander.QUEUED),
    "large-replies": Flood(faults.large_replies, Bystander.QUEUED),
    "large-requests": Flood(faults.large_requests, Bystander.QUEUED),
    "oversize-requests": Flood(faults.oversize_requests),
    "deaf-child": Flood(faults.deaf_child, stateful=True),
    "stderr-flood": Flood(faults.stderr_flood, log_level="info"),
    "unread-log": Flood(faults.stderr_flood, log_level="info", read_log=False),
    "trickled-heads": Flood(faults.trickled_heads),
    "endless-heads": Flood(faults.endless_heads),
    "trickled-bodies": Flood(faults.trickled_bodies),
    "replay-logs": Flood(faults.replay_logs, stateful=True),
    "unanswered-questions": Flood(faults.unanswered_questions),
    "abandoned-sessions": Flood(faults.abandoned_sessions, Bystander.QUEUED, ("--shared",), stateful=True),
    "no-descriptors": Flood(faults.no_descriptors, Bystander.ABSENT),
}


def run(flood: Flood, budget: int) -> str:
    budget_flags = () if budget == DEFAULT_BUDGET else ("--maxMemory", str(budget))
    command = tidegate(*FLAGS, *flood.flags, *budget_flags, stateful=flood.stateful, log_level=flood.log_level)
    with launch(flood.fault.__name__, command, read_log=flood.read_log) as gateway:

        def good_call() -> None:
            with visit(gateway.port, stateful=flood.stateful) as client:
                client.echo()

        def bystander_seconds() -> float:
            began = time.monotonic()
            if flood.bystander is Bystander.UNHARMED:
                good_call()
            elif flood.bystander is Bystander.QUEUED:
                whole_or_refused(good_call)
            return time.monotonic() - began

        idle = warm_up(gateway, stateful=flood.stateful)
        with repeating(bystander_seconds, 0.05) as waits:
            flood.fault(faults.Target(gateway, budget))
        good_call()
        figures = require_bounded(gateway, idle, budget)
    if flood.bystander is Bystander.ABSENT:
        return figures
    figures += f"; the slowest of {len(waits)} good calls took {1000 * max(waits):,.0f} ms"
    require(flood.bystander is Bystander.QUEUED or max(waits) < STALL_SECONDS, f"stalled: {figures}")
    return figures
