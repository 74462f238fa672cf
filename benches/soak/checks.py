"""What the soak demands of a gateway, whatever the scenario."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from harness import markdown, procfs
from harness.client import visit
from harness.errors import GatewayError, RefusedError
from harness.gateway import Gateway
from harness.units import MIB

# Sessions that clients abandon must expire within the soak's patience.
FLAGS = ("--metricsEndpoint", "/metrics", "--sessionTimeout", "2s")
RECORDS = ("connections", "sessions", "calls_open", "links", "children", "questions_open", "queued_calls")
IDLE_ALLOWANCE = 1 * MIB
PEAK_ALLOWANCE = 4 * MIB
DEFAULT_BUDGET = 96 * MIB
# Longer than a session's expiry and the five seconds that a child has to stop.
SETTLE_SECONDS = 10


def mib(size: int) -> str:
    return f"{markdown.number(size / MIB)} MiB"


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise GatewayError(complaint)


def metric(gateway: Gateway, *names: str) -> dict[str, int]:
    with visit(gateway.port) as client:
        values = dict(re.findall(r"^tidegate_(\w+) (\S+)$", client.get("/metrics").decode(), re.MULTILINE))
    require(values.keys() >= set(names), f"metrics are missing: {sorted(set(names) - values.keys())}")
    return {name: int(float(values[name])) for name in names}


def whole_or_refused(call: Callable[[], object]) -> bool:
    """Whether a call was answered. The only other outcome allowed is an error that names a limit's flag."""
    try:
        call()
    except RefusedError as refusal:
        require(re.search(r"--[a-z]\w+", str(refusal)), f"a refusal names no flag: {refusal}")
        return False
    return True


@dataclass(frozen=True)
class Holdings:
    resident: int
    counts: dict[str, int]

    @staticmethod
    def of(gateway: Gateway) -> "Holdings":
        # Time for the gateway to see that the last connection closed.
        time.sleep(0.1)
        require(procfs.is_alive(gateway.pid), "the gateway died")
        counts = {"processes": len(gateway.children()), "descriptors": procfs.descriptors(gateway.pid)}
        return Holdings(procfs.resident_bytes(gateway.pid), counts | metric(gateway, *RECORDS))

    def excess_over(self, idle: "Holdings") -> list[str]:
        excess = [
            f"{name} {idle.counts[name]} -> {now}" for name, now in self.counts.items() if now != idle.counts[name]
        ]
        if self.resident > idle.resident + IDLE_ALLOWANCE:
            excess.append(f"resident {mib(idle.resident)} -> {mib(self.resident)}")
        return excess


def warm_up(gateway: Gateway, *, stateful: bool) -> Holdings:
    """What the gateway holds when idle, once a call has paged in its code and started any shared child."""
    with visit(gateway.port, stateful=stateful) as client:
        client.echo()
    time.sleep(0.2)
    return Holdings.of(gateway)


def require_bounded(gateway: Gateway, idle: Holdings, budget: int) -> str:
    """Requires a peak within the budget and a return to idle. Returns the figures."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while (excess := (now := Holdings.of(gateway)).excess_over(idle)) and time.monotonic() < deadline:
        pass
    peak = procfs.peak_resident_bytes(gateway.pid)
    if peak > budget + PEAK_ALLOWANCE:
        excess.append(f"peak {mib(peak)} is over {mib(budget + PEAK_ALLOWANCE)}")
    require(not excess, ", ".join(excess))
    return f"idle {mib(idle.resident)}, peak {mib(peak)}, then {mib(now.resident)}"
