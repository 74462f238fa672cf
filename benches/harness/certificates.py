"""Certificates for a TLS server on loopback."""

import subprocess
from pathlib import Path

from harness.gateway import HOST


def _certify(folder: Path, name: str, *options: str) -> tuple[str, str]:
    certificate, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    command = ["openssl", "req", "-x509", "-days", "1", "-subj", f"/CN={name}", *new_key, "-out", certificate]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return certificate, key


def certify_loopback(folder: Path) -> tuple[str, str, str]:
    """The files of a new authority, and of a certificate that it has signed, with its key."""
    authority, authority_key = _certify(folder, "authority")
    extensions = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    return authority, *_certify(folder, "remote", "-CA", authority, "-CAkey", authority_key, *extensions)
