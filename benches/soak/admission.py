"""More calls than the limits on children admit must wait their turn, and all be answered."""

from harness import procfs
from harness.background import at_once, repeating
from harness.client import visit
from harness.contenders import EVERYTHING, tidegate
from harness.gateway import Gateway, launch
from harness.units import MIB
from soak.checks import mib, require

MAX_CHILDREN = 4
MAX_CHILD_MEMORY = 200 * MIB


def _call(gateway: Gateway, tool: str, **arguments: int) -> float:
    with visit(gateway.port) as client:
        return client.echo(tool, **arguments)


def _alive(gateway: Gateway) -> list[int]:
    # A listing is not atomic. Those still alive after it were all alive at its end.
    return [pid for pid in gateway.children() if procfs.is_alive(pid)]


def max_children() -> str:
    with (
        launch("max-children", tidegate("--maxChildren", str(MAX_CHILDREN))) as gateway,
        repeating(lambda: len(_alive(gateway)), 0.002) as alive,
    ):
        waits = at_once(30, lambda: _call(gateway, "sleep", ms=300))
    figures = f"{len(waits)} calls answered within {max(waits):.1f} s, by at most {max(alive)} children at once"
    require(max(alive) <= MAX_CHILDREN, figures)
    return figures


def max_child_memory() -> str:
    with (
        launch("max-child-memory", tidegate("--maxChildMemory", str(MAX_CHILD_MEMORY), server=EVERYTHING)) as gateway,
        repeating(lambda: procfs.proportional_bytes(gateway.children()), 0.02) as memory,
    ):
        waits = at_once(16, lambda: _call(gateway, "echo"))
    figures = f"{len(waits)} calls answered within {max(waits):.1f} s, in at most {mib(max(memory))} (PSS)"
    require(max(memory) <= MAX_CHILD_MEMORY, figures)
    return figures
