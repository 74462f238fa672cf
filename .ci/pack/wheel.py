"""A wheel whose only script is the binary itself, so that no Python process runs."""

import base64
import hashlib

from pack.archives import File, plain_files, program, under, zip_in_order
from pack.release import Platform, Release

# The binary is static, so it suits every C library. Older installers know only the second spelling.
SYSTEMS = ("manylinux_2_17", "manylinux2014", "musllinux_1_1")


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _record(path: str, file: File) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(file.content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(file.content)}"


def pack(release: Release, platform: Platform) -> tuple[str, bytes]:
    name = f"tidegate-{release.version}"
    systems = sorted(f"{system}_{platform.wheel}" for system in SYSTEMS)
    metadata = _lines(
        "Metadata-Version: 2.4",
        "Name: tidegate",
        f"Version: {release.version}",
        f"Summary: {release.description}",
        f"License-Expression: {release.license}",
        *(f"License-File: {notice}" for notice in release.notices),
        "Classifier: Operating System :: POSIX :: Linux",
        "Description-Content-Type: text/markdown",
        "",
    )
    tags = (f"Tag: py3-none-{system}" for system in systems)
    wheel = _lines("Wheel-Version: 1.0", "Generator: tidegate", "Root-Is-Purelib: false", *tags)
    tree = {
        f"{name}.data/scripts/tidegate": program(platform.binary()),
        **under(f"{name}.dist-info/licenses", plain_files(release.notices)),
        f"{name}.dist-info/METADATA": File(metadata + release.readme),
        f"{name}.dist-info/WHEEL": File(wheel),
    }
    record = f"{name}.dist-info/RECORD"
    tree[record] = File(_lines(*(_record(path, file) for path, file in tree.items()), f"{record},,"))
    return f"{name}-py3-none-{'.'.join(systems)}.whl", zip_in_order(tree, release.time)
