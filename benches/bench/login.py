"""What OAuth costs: a bridge that has logged in, and a call that bears a JWT."""

import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.calls import CPU, load_rows, load_table
from bench.footprint import CALLS, SETTLE_SECONDS
from bench.run import Run, ratio
from harness import markdown, paths, procfs
from harness.certificates import certify_loopback
from harness.client import Client
from harness.contenders import PORT, TIDEGATE, tidegate
from harness.errors import GatewayError
from harness.gateway import HOST, launch
from harness.load import CONNECTIONS, Load, session_request
from harness.stdio import stdio_session
from harness.units import MIB

MCP_REMOTE = "mcp-remote 0.15.1"
SERVER = paths.BENCHES / "peers/protected-server.mjs"
ISSUER = paths.BENCHES / "peers/issuer.mjs"
AUDIENCE = "https://gateway.test"


def _resident(command: Sequence[str], port: int) -> float:
    with stdio_session(command) as client:
        for call in range(CALLS):
            client.call("echo", {"message": str(call)}, str(call))
        time.sleep(SETTLE_SECONDS)
        if procfs.connections_to(port) == 0:
            raise GatewayError("the bridge kept no connection open")
        return procfs.resident_bytes(client.pid) / MIB


def _user(home: Path, authority: str) -> list[str]:
    """The start of a command line that gives a bridge a new home, a log file, and curl as its browser."""
    home.mkdir()
    browser = home / "browser"
    browser.write_text(f'#!/bin/sh\n(sleep 0.5; curl -sL --cacert {shlex.quote(authority)} "$1") >/dev/null 2>&1 &\n')
    browser.chmod(0o700)
    variables = [f"HOME={home}", f"BROWSER={browser}", f"NODE_EXTRA_CA_CERTS={authority}"]
    return ["env", *variables, "sh", "-c", 'exec "$@" 2>"$0"', str(paths.OUTPUT / f"login-{home.name}.log")]


def login(run: Run) -> None:
    method = f"From stdio to a server behind OAuth and TLS. Resident MiB after {CALLS} calls, with a connection open."
    markdown.table("A bridge that is logged in", method, "", "The process that logged in", "The next one")
    results: dict[str, tuple[float, float]] = {}
    with TemporaryDirectory(dir=paths.OUTPUT) as folder:
        authority, *identity = certify_loopback(Path(folder))
        bridges = {
            TIDEGATE.name: [str(paths.TIDEGATE), "--caFile", authority, "--streamableHttp"],
            MCP_REMOTE: ["node", str(paths.NODE_MODULES / "mcp-remote/dist/proxy.js")],
        }
        with launch("protected", ["node", str(SERVER), PORT, *identity]) as remote:
            for name, bridge in bridges.items():
                command = [*_user(Path(folder) / name.split()[0], authority), *bridge]
                command.append(f"https://{HOST}:{remote.port}/mcp")
                with run.attempt(name):
                    results[name] = _resident(command, remote.port), _resident(command, remote.port)
                    markdown.row(name, *results[name])
    own = max(results[TIDEGATE.name]) if TIDEGATE.name in results else None
    run.target("Resident as a logged-in bridge with TLS open", own, "below", 3, " MiB")


def jwt(run: Run) -> None:
    with ExitStack() as stack:
        issuer = stack.enter_context(launch("issuer", ["node", str(ISSUER), PORT, AUDIENCE]))
        with closing(Client(issuer.port)) as client:
            token = client.get("/token").decode()
        protection = ["--oauthIssuer", f"http://{HOST}:{issuer.port}", "--baseUrl", AUDIENCE]
        loads = {}
        bearer = {"Authorization": f"Bearer {token}"}
        rows = [("No token", [], {}), ("A JWT that is ignored", [], bearer), ("A JWT", protection, bearer)]
        for name, flags, headers in rows:
            gateway = stack.enter_context(launch(name, tidegate(*flags, stateful=True)))
            with closing(Client(gateway.port)) as client:
                loads[name] = Load(gateway, [session_request(client.open_session(headers), headers=headers)])
        method = f"{CONNECTIONS} connections in one session. The JWT has {len(token)} bytes, and is signed with RS256."
        load_table("Calls that bear a JWT", method)
        results = load_rows(run, loads)
    run.target(
        "CPU a call with a JWT, to that with no token", ratio(results, "A JWT", "No token", CPU), "at most", 1.15, "×"
    )
