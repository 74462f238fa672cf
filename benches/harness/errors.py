"""What a gateway under test can do wrong, as opposed to a bug in the harness."""

from http.client import HTTPException


class GatewayError(Exception):
    """A gateway did not start, or did not answer as it must."""


class RefusedError(GatewayError):
    """A gateway answered with an HTTP or JSON-RPC error."""


FAILURES = (GatewayError, HTTPException, OSError)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
