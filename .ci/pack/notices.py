"""The licences of everything that is linked into the binaries."""

import json
import re
import subprocess
from pathlib import Path

from pack.release import PLATFORMS

NOTICE_NAME = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# What Zig links in, and where its package keeps the licence.
ZIG_PARTS = {"musl": "lib/libc/musl/COPYRIGHT", "libunwind": "lib/libunwind/LICENSE.TXT", "Zig's runtime": "LICENSE"}


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _section(title: str, files: list[Path]) -> bytes:
    if not files:
        raise SystemExit(f"{title} comes without the text of its licence")
    rule = "=" * 79
    return f"{rule}\n{title}\n{rule}\n\n".encode() + b"".join(file.read_bytes() + b"\n" for file in files)


def _notice_files(crate: Path) -> list[Path]:
    """Subfolders count, since a crate such as ring holds others' code with its own licence."""
    files = (path for path in crate.rglob("*") if path.is_file() and path.suffix != ".rs")
    return sorted(path for path in files if NOTICE_NAME.search(path.name))


def _crate_sections() -> list[bytes]:
    targets = [f"--target={platform.rust}" for platform in PLATFORMS]
    tree = output_of("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", *targets)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    filters = [f"--filter-platform={platform.rust}" for platform in PLATFORMS]
    crates = json.loads(output_of("cargo", "metadata", "--locked", "--format-version=1", *filters))["packages"]
    return sorted(
        _section(f"{it['name']} {it['version']} ({it['license']})", _notice_files(Path(it["manifest_path"]).parent))
        for it in crates
        if it["name"] != "tidegate" and (it["name"], f"v{it['version']}") in linked
    )


def collect(zig: Path) -> dict[str, bytes]:
    runtime = [_section(name, [zig / path]) for name, path in ZIG_PARTS.items()]
    sysroot = Path(output_of("rustc", "--print=sysroot").strip())
    return {
        "LICENSE": Path("LICENSE").read_bytes(),
        "LICENSE-dependencies.txt": b"".join(_crate_sections() + runtime),
        "LICENSE-rust-library.html": (sysroot / "share/doc/rust/COPYRIGHT-library.html").read_bytes(),
    }
