"""Where `prepare` puts the programs, and where a run leaves its files."""

import os
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
TARGET = BENCHES.parent / "target"
STATIC = TARGET / "x86_64-unknown-linux-musl/release"
PEERS = TARGET / "tools/peers"
NODE_MODULES = PEERS / "npm/node_modules"
OUTPUT = TARGET / "bench"

TIDEGATE = Path(os.environ.get("BINARY") or STATIC / "tidegate").resolve()
ECHO = STATIC / "examples/bench-echo"
FLOOR = STATIC / "examples/bench-floor"
