"""Private network and process namespaces.

Some peers listen on every interface and some leak children. In here only loopback exists, /proc lists only what
the run started, and the kernel ends all of it when the run ends.
"""

import os
import resource
import sys

from harness import paths, procfs

MARKER = "BENCH_SANDBOX"
NAMESPACES = ["--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
# The shell stays as PID 1 to reap orphans.
INIT = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"; exit $?'


def is_entered() -> bool:
    return MARKER in os.environ


def enter() -> None:
    """Starts this program again inside the sandbox, and returns only there."""
    if not is_entered():
        command = ["unshare", *NAMESPACES, "sh", "-c", INIT, "sh", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {MARKER: "1"})
    if procfs.pids() != {1, os.getpid()}:
        sys.exit(f"{MARKER} is set, but other processes are visible: unset it")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    paths.OUTPUT.mkdir(parents=True, exist_ok=True)
