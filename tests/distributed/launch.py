"""Real MPI jobs, on this machine's loopback alone."""

import os
import subprocess
import sys
from pathlib import Path

LOOPBACK = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
HANG_SECONDS = 300


def run_ranks(count: int, arguments, **subprocess_options) -> subprocess.CompletedProcess:
    """`python ARGUMENTS` as `count` ranks, with its output as text. A job that hangs is ended, and fails."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    command = [*launcher, "-n", count, sys.executable, *arguments]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": HANG_SECONDS}
    options |= subprocess_options
    options["env"] = {**(options.get("env") or os.environ), **LOOPBACK}
    return subprocess.run(list(map(str, command)), **options)
