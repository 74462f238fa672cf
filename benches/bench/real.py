"""Real servers, started by npx and uv: directly, through tidegate with default flags, and through its peers."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from statistics import median

from bench.run import Run, ratio
from harness import exchanges, markdown, paths, procfs
from harness.background import at_once, repeating
from harness.client import Client, visit
from harness.contenders import MCP_HUB, PORT, SUPERGATEWAY, TIDEGATE, tidegate
from harness.errors import GatewayError, RefusedError
from harness.exchanges import Exchange, timed_call
from harness.gateway import Gateway, launch
from harness.real_servers import EVERYTHING, FOLDER, OFFLINE, ONLINE, SERVERS, Server
from harness.units import MIB

DIRECT = "started directly"
AS_WRITTEN = "tidegate --asWritten"
OWN_PROGRAM = "the server's own program, started directly"
FIRST_CALLS = 15
LATER_CALLS = 51
CROWD = 14
METRICS = ("--metricsEndpoint", "/metrics")
LOOPBACK = ("--host", "127.0.0.1")

# What the launchers and the servers get.
Variables = Mapping[str, str]
Connector = Callable[[], AbstractContextManager[Exchange]]


@contextmanager
def _launch(name: str, command: Sequence[str], variables: Variables) -> Iterator[Gateway]:
    own_flags = LOOPBACK if command[0] == str(paths.TIDEGATE) else ()
    with launch(name, [*command, *own_flags], environment=variables) as gateway:
        yield gateway


def _reach(variables: Variables) -> str:
    return "offline" if variables is OFFLINE else "with registries"


def _call(exchange: Exchange, server: Server, prefix: str = "") -> float:
    return timed_call(exchange, prefix + server.tool, server.arguments, server.expected)


def _start_and_call(server: Server, variables: Variables) -> float:
    began = time.perf_counter()
    with exchanges.over_stdio(server.command, variables) as exchange:
        _call(exchange, server)
        return time.perf_counter() - began


def _without_launcher(server: Server, variables: Variables) -> Server:
    """No gateway can start it sooner than this. The server must take no arguments."""
    check = [str(paths.TIDEGATE), "--check", "--", *server.command]
    found = re.search(r"runs (/.*)", subprocess.run(check, env=variables, capture_output=True, text=True).stdout)
    if not found:
        raise GatewayError(f"--check names no program for {server.command[0]}")
    return replace(server, command=(found[1],))


def _first_calls_of(run: Run, server: Server, variables: Variables) -> dict[str, list[float]]:
    """Milliseconds of each round, in which everyone has a turn."""
    commands = {it.name: it.command(server.command, False) for it in run.chosen(SUPERGATEWAY, TIDEGATE)}
    if run.chosen(TIDEGATE) and variables is OFFLINE:
        commands[AS_WRITTEN] = tidegate("--asWritten", server=server.command)

    def through(gateway: Gateway) -> Callable[[], float]:
        def call() -> float:
            with visit(gateway.port) as client:
                return _call(exchanges.over_http(client), server)

        return call

    with ExitStack() as stack:
        ways = {
            name: through(stack.enter_context(_launch(name, command, variables))) for name, command in commands.items()
        }
        ways[DIRECT] = lambda: _start_and_call(server, variables)
        if run.chosen(TIDEGATE):
            alone = _without_launcher(server, variables)
            ways[OWN_PROGRAM] = lambda: _start_and_call(alone, variables)
        rounds: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(1 + FIRST_CALLS):
            for name, way in ways.items():
                # The last child has this long to end.
                time.sleep(0.3)
                rounds[name].append(1000 * way())
        return rounds


def _cold_call(server: Server, variables: Variables) -> float:
    began = time.perf_counter()
    with _launch("cold", tidegate(server=server.command), variables) as gateway, visit(gateway.port) as client:
        _call(exchanges.over_http(client), server)
        return 1000 * (time.perf_counter() - began)


def _first_calls(run: Run, variables: Variables) -> None:
    method = f"Each call starts the server and makes its handshake. Median of {FIRST_CALLS}, after one more."
    markdown.table("A call that starts a real server", method, "", "npx server-memory (ms)", "uvx mcp-server-time (ms)")
    servers = SERVERS["memory"], SERVERS["time"]
    rounds = (_first_calls_of(run, server, variables) for server in servers)
    npx, uvx = ({name: median(times[1:]) for name, times in it.items()} for it in rounds)
    for name in npx:
        markdown.row(name, npx[name], uvx[name])
    if run.chosen(TIDEGATE):
        cold = (median(_cold_call(server, variables) for _ in range(3)) for server in servers)
        markdown.row("tidegate, from its own start (median of 3)", *cold)
    if variables is OFFLINE:
        what = "A stateless call to an npx server, against supergateway"
        run.target(what, ratio(npx, TIDEGATE.name, SUPERGATEWAY.name, float), "at most", 0.35, "×")
    for launcher, results, most in ("npx", npx, 0.4), ("uvx", uvx, 0.7):
        what = f"A first call, against starting {launcher} directly, {_reach(variables)}"
        run.target(what, ratio(results, TIDEGATE.name, DIRECT, float), "at most", most, "×")


@contextmanager
def _started_directly(variables: Variables) -> Iterator[dict[str, Exchange]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(exchanges.over_stdio(it.command, variables)) for name, it in SERVERS.items()}


@contextmanager
def _in_session(port: int) -> Iterator[Exchange]:
    with visit(port, stateful=True) as client:
        yield exchanges.over_http(client)


def _use_all(ways: Mapping[str, Exchange], is_merged: bool) -> None:
    for name, server in SERVERS.items():
        for _ in range(LATER_CALLS):
            _call(ways[name], server, f"{name}__" if is_merged else "")


def _added_milliseconds(connect: Connector, variables: Variables) -> float:
    """Calls through the gateway alternate with direct ones, so that noise on the machine falls on both alike."""
    with _started_directly(variables) as direct:
        _use_all(direct, is_merged=False)
        with connect() as merged:
            added = []
            for name, server in SERVERS.items():
                pairs = [(_call(merged, server, f"{name}__"), _call(direct[name], server)) for _ in range(LATER_CALLS)]
                added.append(median(through for through, _ in pairs) - median(alone for _, alone in pairs))
    return 1000 * median(added)


def _await_hub(port: int) -> None:
    for _ in range(240):
        with closing(Client(port)) as client, suppress(RefusedError):
            states = [server["status"] for server in json.loads(client.get("/api/servers"))["servers"]]
            if states == ["connected"] * len(SERVERS):
                return
        time.sleep(0.5)
    raise GatewayError("mcp-hub did not start every server")


def _counted_bytes(client: Client) -> int:
    """Each scrape measures again what is older than a second, and a child's share follows the others'."""
    for _ in range(2):
        time.sleep(1.1)
        found = re.search(rb"^tidegate_child_memory_bytes (\d+)", client.get("/metrics"), re.MULTILINE)
    if not found:
        raise GatewayError("the metrics have no child_memory_bytes")
    return int(found[1])


def _nine_servers(run: Run, variables: Variables) -> None:
    method = (
        f"Proportional memory of every process, after {LATER_CALLS} calls to each server. "
        "The time is the median, over the servers, of what is added to a call's median."
    )
    markdown.table("Nine real servers", method, "", "Memory (MiB)", "Processes", "A later call, over direct use (ms)")
    # Each gateway passes on what an entry names, but a proxy's password must not reach a file.
    own = OFFLINE if variables is OFFLINE else {}
    entries = {name: {"command": it.command[0], "args": it.command[1:], "env": own} for name, it in SERVERS.items()}
    file = FOLDER / "servers.json"
    file.write_text(json.dumps({"mcpServers": entries}))
    memory: dict[str, float] = {}
    delays: dict[str, float] = {}

    def weigh(name: str, pids: set[int]) -> int:
        memory[name] = procfs.proportional_bytes(pids) / MIB
        return sum(map(procfs.is_alive, pids))

    def report(name: str, gateway: Gateway, connect: Connector) -> None:
        with connect() as merged:
            _use_all(dict.fromkeys(SERVERS, merged), is_merged=True)
            processes = weigh(name, gateway.children() | {gateway.pid})
        delays[name] = _added_milliseconds(connect, variables)
        markdown.row(name, memory[name], processes, delays[name])

    older = procfs.pids()
    with _started_directly(variables) as ways:
        _use_all(ways, is_merged=False)
        processes = weigh(DIRECT, procfs.pids() - older)
        markdown.row(DIRECT, memory[DIRECT], processes, 0.0)
    for hub in run.chosen(MCP_HUB):
        with run.attempt(hub.name), _launch(hub.name, hub.command([str(file)], True), variables) as gateway:
            _await_hub(gateway.port)
            report(hub.name, gateway, partial(exchanges.over_sse, gateway.port, "/mcp"))
    if run.chosen(TIDEGATE):
        command = [str(paths.TIDEGATE), "--config", str(file), "--port", PORT, *METRICS]
        with _launch("nine servers", command, variables) as gateway:
            report(TIDEGATE.name, gateway, partial(_in_session, gateway.port))
            with closing(Client(gateway.port)) as client:
                counted = _counted_bytes(client) / procfs.proportional_bytes(gateway.children())
        run.target("Counted memory, against the children's proportional size", counted, "at least", 0.9, "×")
        run.target("Counted memory, against the children's proportional size", counted, "at most", 1.2, "×")
    run.target("A later call through --config, over direct use", delays.get(TIDEGATE.name), "below", 1, " ms")
    what = f"Memory of nine servers and the gateway, against direct use, {_reach(variables)}"
    run.target(what, ratio(memory, TIDEGATE.name, DIRECT, float), "at most", 0.7, "×")


def _crowd(run: Run, variables: Variables) -> None:
    method = f"{CROWD} stateless calls of 10 s at once to `npx` server-everything, with `--maxChildMemory 400MiB`."
    markdown.table("Children in 400 MiB", method, "", "Most children at once", "Most proportional memory (MiB)")
    command = tidegate("--maxChildMemory", "400MiB", server=EVERYTHING)
    with _launch("crowd", command, variables) as gateway:

        def call(seconds: int) -> None:
            with visit(gateway.port) as client:
                arguments = {"duration": seconds, "steps": 1}
                timed_call(exchanges.over_http(client), "trigger-long-running-operation", arguments, "completed")

        def sample() -> tuple[int, int]:
            children = gateway.children()
            return len(children), procfs.proportional_bytes(children)

        call(1)
        time.sleep(1)
        with repeating(sample, 0.25) as samples:
            at_once(CROWD, lambda: call(10))
    most = max(count for count, _ in samples)
    markdown.row(TIDEGATE.name, most, max(size for _, size in samples) / MIB)
    run.target("server-everything children at once in 400 MiB", most, "at least", 8, "")


def real_servers(run: Run) -> None:
    for part in [_first_calls, _nine_servers, *([_crowd] if run.chosen(TIDEGATE) else [])]:
        with run.attempt("real servers"):
            part(run, OFFLINE)


def with_registries(run: Run) -> None:
    """As people run them: each start of a launcher asks its registry, which is most of what uv costs."""
    for part in _first_calls, _nine_servers:
        with run.attempt("real servers"):
            part(run, ONLINE)
