"""Running steps one after another, each within its time, whatever becomes of the others."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

GRACE_SECONDS = 4  # between the interrupt, on which pytest still reports, and the kill


@dataclass(frozen=True)
class Step:
    title: str
    command: Sequence[object]
    seconds: float  # it also gets what the steps before it have left
    proof: str = ""  # a pattern in its output, where a status of 0 is too little


@dataclass(frozen=True)
class Outcome:
    title: str
    verdict: str
    seconds: float
    output: str

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


def run_all(steps: Sequence[Step], folder: Path, environment: dict[str, str]) -> Iterator[Outcome]:
    deadline = time.monotonic()
    for step in steps:
        deadline += step.seconds
        yield _run(step, deadline - time.monotonic(), folder, environment)


def _run(step: Step, limit: float, folder: Path, environment: dict[str, str]) -> Outcome:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            list(map(str, step.command)),
            cwd=folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that its children can be ended with it
        )
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _end(process)
        log.seek(0)
        output = log.read()
    return Outcome(step.title, _verdict(step, status, output), time.monotonic() - start, output)


def _end(process: subprocess.Popen) -> None:
    for how in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(GRACE_SECONDS)


def _verdict(step: Step, status: int | None, output: str) -> str:
    if status is None:
        return "ran out of time"
    if status:
        return f"failed with status {status}"
    return "passed" if re.search(step.proof, output) else "checked nothing"
