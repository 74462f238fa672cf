"""What sessions, translation and idle connections add to the cost of a call through tidegate."""

import select
from contextlib import ExitStack, closing

from bench.calls import CPU, MEDIAN, P99, in_sessions, load_rows, load_table
from bench.neighbours import neighbours
from bench.run import Run, ratio
from harness import markdown, procfs
from harness.client import Client
from harness.contenders import ECHO, MODERN_ECHO, tidegate
from harness.errors import GatewayError
from harness.gateway import launch
from harness.load import MODERN_REQUEST, Load
from harness.units import MIB

IDLE_CONNECTIONS = 10_000
# Two runs of the same load differ by up to this much, so it is what "flat" and "no slower" can mean.
SAME = 1.15


def sessions(run: Run) -> None:
    load_table("Many sessions", "tidegate with `--shared --stateful`. Calls go to each session in turn.")
    few, many = "10 sessions", "10,000 sessions"
    with ExitStack() as gateways:
        loads = {
            name: in_sessions(gateways.enter_context(launch(name, tidegate("--shared", stateful=True))), count)
            for name, count in ((few, 10), (many, 10_000))
        }
        results = load_rows(run, loads)
    run.target(f"CPU a call with {many}, against {few}", ratio(results, many, few, CPU), "at most", SAME, "×")
    run.target(f"99th percentile with {many}, against {few}", ratio(results, many, few, P99), "at most", 2, "×")
    neighbours(run)


def translation(run: Run) -> None:
    load_table("Translation between eras", "tidegate with `--shared --stateful`. Modern is 2026-07-28.")
    with ExitStack() as gateways:
        loads = {}
        for client in ("legacy", "modern"):
            for era, server in (("legacy", ECHO), ("modern", MODERN_ECHO)):
                name = f"{client} client, {era} server"
                gateway = gateways.enter_context(launch(name, tidegate("--shared", server=server, stateful=True)))
                loads[name] = in_sessions(gateway) if client == "legacy" else Load(gateway, [MODERN_REQUEST])
        results = load_rows(run, loads)
    for name in ("legacy client, modern server", "modern client, legacy server"):
        cost = ratio(results, name, "legacy client, legacy server", CPU)
        run.target(f"CPU a call for a {name}, against legacy on both sides", cost, "at most", 1.5, "×")


def connections(run: Run) -> None:
    load_table("Idle connections", "One connection calls tidegate in a session. Each idle one has made one request.")
    alone, crowded = "alone", f"beside {IDLE_CONNECTIONS:,} idle connections"
    command = tidegate("--healthEndpoint", "/health", stateful=True)
    with ExitStack() as stack:
        loads = {name: in_sessions(stack.enter_context(launch(name, command))) for name in (alone, crowded)}
        gateway = loads[crowded].gateway
        before = procfs.resident_bytes(gateway.pid)
        hang_ups = select.poll()
        for _ in range(IDLE_CONNECTIONS):
            client = stack.enter_context(closing(Client(gateway.port)))
            client.get("/health")
            if client.connection.sock is None:
                raise GatewayError("the gateway did not keep a connection alive")
            hang_ups.register(client.connection.sock, select.POLLIN)
        after = procfs.resident_bytes(gateway.pid)
        results = load_rows(run, loads, connections=1)
        if closed := hang_ups.poll(0):
            raise GatewayError(f"{len(closed)} idle connections were closed during the measurement")
    print(f"\nResident: {markdown.number(before / MIB)} MiB without them, {markdown.number(after / MIB)} MiB with.")
    run.target(f"Resident in all, {crowded}", after / MIB, "at most", 8, " MiB")
    run.target(f"Median latency {crowded}, against none", ratio(results, crowded, alone, MEDIAN), "at most", SAME, "×")
