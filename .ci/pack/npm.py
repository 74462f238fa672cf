"""A package with the launcher, and one optional package for each platform. None has an install script."""

import json
from pathlib import Path

from pack.archives import File, Tree, compress, plain_files, program, tar, under
from pack.release import PLATFORMS, Platform, Release


def _name(platform: Platform) -> str:
    return f"tidegate-linux-{platform.npm}"


def _package(release: Release, name: str, fields: dict[str, object], tree: Tree) -> tuple[str, bytes]:
    manifest = {"name": name, "version": release.version, "license": release.license, **fields}
    tree = {"package.json": File(json.dumps(manifest, indent=2).encode() + b"\n"), **tree}
    # npm's registry refuses an archive that has entries for folders.
    return f"{name}-{release.version}.tgz", compress(tar(under("package", tree), release.time, with_folders=False))


def pack_binary(release: Release, platform: Platform) -> tuple[str, bytes]:
    fields: dict[str, object] = {
        "description": f"The binary that the package tidegate runs on {platform.npm} Linux",
        "os": ["linux"],
        "cpu": [platform.npm],
        # Otherwise Yarn leaves the binary inside a zip file.
        "preferUnplugged": True,
    }
    tree = {"tidegate": program(platform.binary()), **plain_files(release.notices)}
    return _package(release, _name(platform), fields, tree)


def pack_launcher(release: Release) -> tuple[str, bytes]:
    """It names no system, so that it installs everywhere and can say what to do where it cannot run."""
    fields: dict[str, object] = {
        "description": release.description,
        "bin": {"tidegate": "tidegate.mjs"},
        "engines": {"node": ">=18"},
        "optionalDependencies": {_name(platform): release.version for platform in PLATFORMS},
    }
    tree = {
        "tidegate.mjs": program(Path(".ci/npm/tidegate.mjs").read_bytes()),
        **plain_files({"README.md": release.readme, "LICENSE": release.notices["LICENSE"]}),
    }
    return _package(release, "tidegate", fields, tree)
