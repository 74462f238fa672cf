"""What tool rules, pins and the audit file cost a call."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.calls import CPU, load_rows, load_table
from bench.run import Run, ratio
from harness import mcp, paths
from harness.client import Client
from harness.contenders import ECHO, PORT
from harness.gateway import launch
from harness.load import Load, session_request

PLAIN = "no rule"


def _load(gateways: ExitStack, folder: Path, name: str, rules: mcp.Json, flags: Sequence[str] = ()) -> Load:
    entry = {"command": ECHO[0], "prefix": "", "toolRules": {"echo": {"arguments": rules}} if rules else {}}
    file = folder / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"echo": entry}}))
    command = [str(paths.TIDEGATE), "--config", str(file), "--port", PORT, "--logLevel", "none"]
    gateway = gateways.enter_context(launch(name, [*command, "--catalogFile", "none", *flags]))
    with closing(Client(gateway.port)) as client:
        return Load(gateway, [session_request(client.open_session(), more={"path": str(folder / "page.txt")})])


def rules(run: Run) -> None:
    load_table("Calls under rules", "Calls at `/mcp` in one session, each with a text and a path three levels deep.")
    with TemporaryDirectory(dir="/tmp") as name, ExitStack() as gateways:
        folder = Path(name)
        (folder / "page.txt").touch()
        arguments: dict[str, mcp.Json] = {
            "allow and deny": {"message": {"allow": ["m*"], "deny": ["*secret*"]}},
            "fixed": {"path": {"fixed": "/srv/site"}},
            "under": {"path": {"under": [name]}},
        }
        files = {"--pinFile": folder / "pins.json", "--auditFile": folder / "audit.jsonl"}
        loads = {PLAIN: _load(gateways, folder, PLAIN, {})}
        loads |= {name: _load(gateways, folder, name, rule) for name, rule in arguments.items()}
        loads |= {flag: _load(gateways, folder, flag, {}, [flag, str(file)]) for flag, file in files.items()}
        results = load_rows(run, loads)
    for name in arguments:
        run.target(
            f"CPU a call with a rule of `{name}`, against one without a rule",
            ratio(results, name, PLAIN, CPU),
            "at most",
            1.3,
            "×",
        )
