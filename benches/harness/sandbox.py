"""Private network and process namespaces.

Some peers listen on every interface and some leak children. In here only loopback exists, /proc lists only what
the run started, and the kernel ends all of it when the run ends.
"""

import os
import resource
import sys

from harness import paths, procfs

MARKER = "BENCH_SANDBOX"
NAMESPACES = ["--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
# The shell stays as PID 1 to reap orphans.
INIT = '"$@"; exit $?'
LOOPBACK_UP = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && '


def is_entered() -> bool:
    return MARKER in os.environ


def enter(*, keeps_network: bool = False) -> None:
    """Starts this program again inside the sandbox, and returns only there."""
    if not is_entered():
        init = ["sh", "-c", INIT] if keeps_network else ["--net", "sh", "-c", LOOPBACK_UP + INIT]
        command = ["unshare", *NAMESPACES, *init, "sh", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {MARKER: "1"})
    if procfs.pids() != {1, os.getpid()}:
        sys.exit(f"{MARKER} is set, but other processes are visible: unset it")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    paths.OUTPUT.mkdir(parents=True, exist_ok=True)
