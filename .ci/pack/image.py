"""One OCI image for all platforms, as an archive of the standard layout. It holds the binary and its licences."""

import hashlib
import json
from datetime import UTC, datetime

from pack.archives import File, Tree, compress, plain_files, program, tar, under
from pack.release import PLATFORMS, Platform, Release

Json = dict[str, object]

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"

# The Dockerfile says the same.
PROCESS: Json = {
    "User": "65534:65534",
    "ExposedPorts": {"8000/tcp": {}},
    "Entrypoint": ["/tidegate"],
    "Cmd": ["--demo", "--outputTransport", "streamableHttp"],
}


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _document(media_type: str, fields: Json) -> bytes:
    return json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()


def _store(layout: Tree, media_type: str, content: bytes) -> Json:
    """Adds a blob, and returns the descriptor that points at it."""
    digest = _digest(content)
    layout[f"blobs/{digest.replace(':', '/')}"] = File(content)
    return {"mediaType": media_type, "digest": digest, "size": len(content)}


def _store_platform(layout: Tree, release: Release, platform: Platform) -> Json:
    root = {"tidegate": program(platform.binary()), **under("licenses", plain_files(release.notices))}
    layer = tar(root, release.time)
    system = {"os": "linux", **platform.image}
    labels = {"title": "tidegate", "description": release.description, "version": release.version}
    config = {
        **system,
        "created": datetime.fromtimestamp(release.time, UTC).isoformat(),
        "config": {**PROCESS, "Labels": {f"org.opencontainers.image.{key}": text for key, text in labels.items()}},
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        "history": [{"created_by": "make dist"}],
    }
    parts: Json = {
        "config": _store(layout, CONFIG, json.dumps(config).encode()),
        "layers": [_store(layout, LAYER, compress(layer))],
    }
    return {**_store(layout, MANIFEST, _document(MANIFEST, parts)), "platform": system}


def pack(release: Release) -> tuple[str, bytes]:
    layout = {"oci-layout": File(b'{"imageLayoutVersion": "1.0.0"}')}
    manifests = [_store_platform(layout, release, platform) for platform in PLATFORMS]
    image = _store(layout, INDEX, _document(INDEX, {"manifests": manifests}))
    image["annotations"] = {"org.opencontainers.image.ref.name": release.version}
    layout["index.json"] = File(_document(INDEX, {"manifests": [image]}))
    return f"tidegate-{release.version}-oci.tar", tar(layout, release.time)
