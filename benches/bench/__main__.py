"""Measures tidegate beside its peers. A missed target is reported; only a failure of tidegate's fails the run."""

import os
import platform
import re
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

from bench import (
    calls,
    catalog,
    confinement,
    footprint,
    growth,
    login,
    observing,
    real,
    rules,
    scale,
    sizes,
    spares,
    timeline,
)
from bench.run import Run
from harness import contenders, markdown, paths, sandbox
from harness.options import add_choice_list

SIDE_BY_SIDE = {
    "real-servers": real.real_servers,
    "idle": footprint.idle,
    "session": calls.session,
    "latency": calls.latency,
    "child-each": calls.child_each,
    "large-reply": sizes.large_reply,
    "spares": spares.spares,
    "timeline": timeline.timeline,
}
TIDEGATE_ALONE = {
    "sessions": scale.sessions,
    "translation": scale.translation,
    "connections": scale.connections,
    "message-size": sizes.message_size,
    "reply-size": sizes.reply_size,
    "bridge": footprint.bridge,
    "login": login.login,
    "jwt": login.jwt,
    "merged": catalog.merged,
    "rules": rules.rules,
    "growth": growth.growth,
    "observing": observing.observing,
    "config": footprint.config,
    "confinement": confinement.confinement,
}
SECTIONS = SIDE_BY_SIDE | TIDEGATE_ALONE
# It runs only when it is named, and without the peers, since it keeps the machine's network.
ONLINE = "real-servers-online"


def _print_setting(run: Run) -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(
        f"# Benchmark\n\n{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release()}, Node {node}, Python {platform.python_version()}. "
        f"Load average at the start: {os.getloadavg()[0]:.2f}.\n"
        f"Load comes from wrk on loopback. Figures under load are the median of {run.rounds} rounds of "
        f"{run.round_seconds} s after a warm-up, and count only correct replies."
    )
    if run.chosen(contenders.TIDEGATE):
        print(f"tidegate is `{os.path.relpath(paths.TIDEGATE)}`.")
    if left_out := [key for key in contenders.KEYS if key not in run.contender_keys]:
        print(f"Not in this run: {', '.join(left_out)}.")


def _print_outcome(run: Run) -> None:
    if run.failures:
        markdown.table("Failures", f"Each gateway's last log is in `{paths.OUTPUT}`.", "", "What happened")
        for failure in run.failures:
            markdown.row(*failure)
    markdown.table("Targets", "Ratios compare figures of this run only.", "tidegate", "Target", "Measured", "")
    for target in run.targets:
        markdown.row(*target)


def main() -> int:
    parser = ArgumentParser(prog="bench", description=__doc__)
    add_choice_list(parser, "--only", [*SECTIONS, ONLINE])
    add_choice_list(parser, "--contenders", contenders.KEYS)
    parser.add_argument("--mcpway", action="store_true", help="add mcpway to the usual contenders")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 21), metavar="1..20")
    parser.add_argument("--seconds", type=int, default=2, choices=range(1, 21), metavar="1..20", help="of a round")
    parser.add_argument("--svg", type=Path, default=paths.OUTPUT / "memory.svg")
    options = parser.parse_args()
    is_online = ONLINE in (options.only or [])
    if is_online and (options.only != [ONLINE] or options.contenders or options.mcpway):
        parser.error(f"{ONLINE} runs alone")
    sandbox.enter(keeps_network=is_online)

    keys = options.contenders or [key for key in contenders.KEYS if key != contenders.MCPWAY.key]
    if is_online:
        keys = [contenders.TIDEGATE.key]
    run = Run(keys + [contenders.MCPWAY.key] * options.mcpway, options.rounds, options.seconds, options.svg)
    _print_setting(run)
    for name in options.only or SECTIONS:
        if name in TIDEGATE_ALONE and not run.chosen(contenders.TIDEGATE):
            print(f"\nLeft out: {name}, which measures only tidegate.")
            continue
        with run.attempt(name):
            (real.with_registries if is_online else SECTIONS[name])(run)
    _print_outcome(run)
    peers = {peer.name for peer in (*contenders.PEERS, contenders.SUPERGATEWAY_3, contenders.MCP_HUB)} | {
        login.MCP_REMOTE
    }
    return int(any(name not in peers for name, _ in run.failures))


sys.exit(main())
