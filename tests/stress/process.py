"""What Linux says of this process's memory, and a way to run one of this folder's scripts in another."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 2**20

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads what only Linux tells")


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def run_script(name, *arguments):
    """Its output. It fails with status 1, or dies."""
    command = [sys.executable, "-m", f"tests.stress.{name}", *map(str, arguments)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout
