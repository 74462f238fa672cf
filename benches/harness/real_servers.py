"""Nine servers as people write them. Run as a program, this has their launchers fetch them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import mcp, paths

FOLDER = paths.OUTPUT / "real"
REFERENCE = "2026.8.31"
# The launchers keep their usual caches. All else stays in the run's folder.
VARIABLES = {
    "PATH": f"{paths.TARGET / 'tools/uv/bin'}:{os.environ['PATH']}",
    "HOME": str(Path.home()),
    "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(Path.home() / ".cache/uv")),
    "XDG_CACHE_HOME": str(FOLDER / "cache"),
    "XDG_DATA_HOME": str(FOLDER / "data"),
    "XDG_STATE_HOME": str(FOLDER / "state"),
    "MEMORY_FILE_PATH": str(FOLDER / "memory.jsonl"),
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
# With whatever this machine needs to reach its registries.
ONLINE = {
    name: value
    for name, value in os.environ.items()
    if re.fullmatch(r"(UV_|NPM_CONFIG_|SSL_CERT_|NODE_EXTRA_CA_)\w+|\w+_PROXY", name, re.IGNORECASE)
} | VARIABLES
# A usual run has no network. That spares a launcher its registry, which favours those who run one each time.
OFFLINE = VARIABLES | {"npm_config_offline": "true", "UV_OFFLINE": "true"}


@dataclass(frozen=True)
class Server:
    command: tuple[str, ...]
    tool: str
    arguments: mcp.Json
    # A part of the right result.
    expected: str


def _npx(name: str, *arguments: str) -> tuple[str, ...]:
    return ("npx", "-y", f"@modelcontextprotocol/server-{name}@{REFERENCE}", *arguments)


_CART = str(paths.BENCHES.parent / "tests/interop/python/server_cart.py")
_THOUGHT = {"thought": "so", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
_WORK = str(FOLDER / "work")
SERVERS = {
    "thinking": Server(_npx("sequential-thinking"), "sequentialthinking", _THOUGHT, "thoughtHistoryLength"),
    "memory": Server(_npx("memory"), "read_graph", {}, "entities"),
    "filesystem": Server(_npx("filesystem", _WORK), "list_allowed_directories", {}, "real/work"),
    "cart": Server(
        ("uv", "run", "--no-project", "--with", "fastmcp==4.2.12", "python", _CART), "show_cart", {}, "text"
    ),
    "duckdb": Server(
        ("uvx", "mcp-server-motherduck==1.1.0", "--db-path", ":memory:", "--read-write"),
        "execute_query",
        {"sql": "SELECT 6 * 7"},
        "42",
    ),
    "sqlite": Server(
        ("uvx", "--with", "mcp<2", "mcp-server-sqlite==2025.4.25", "--db-path", str(FOLDER / "tides.db")),
        "list_tables",
        {},
        "[]",
    ),
    "git": Server(
        ("uvx", "mcp-server-git==2026.10.19", "--repository", _WORK), "git_status", {"repo_path": _WORK}, "branch"
    ),
    "time": Server(("uvx", "mcp-server-time==2026.10.19"), "get_current_time", {"timezone": "UTC"}, "datetime"),
    # It refuses this before it makes any connection.
    "fetch": Server(("uvx", "mcp-server-fetch==2026.10.24"), "fetch", {"url": "not a URL"}, "url"),
}
EVERYTHING = _npx("everything")


def fetch() -> None:
    subprocess.run(["git", "init", "--quiet", _WORK], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | VARIABLES
    for command in [EVERYTHING, *(server.command for server in SERVERS.values())]:
        subprocess.run(command, input=b"", capture_output=True, env=environment, check=True, timeout=600)


if __name__ == "__main__":
    fetch()
