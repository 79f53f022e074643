"""How everything here is timed."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)

ROUNDS = 8
HEATS = 2  # rounds, after which a variant is dropped if it is HOPELESS times slower than the best
HOPELESS = 1.25
SECONDS_PER_TURN = 0.3
PAUSE = 0.1  # so that one contender's spinning threads do not slow the next


def race(contenders: Mapping[Name, Callable[[], object]], rounds: int = ROUNDS) -> dict[Name, float]:
    """The least seconds that each takes."""
    return {name: min(seconds) for name, seconds in laps(contenders, rounds).items()}


def finalists(contenders: Mapping[Name, Callable[[], object]]) -> dict[Name, Callable[[], object]]:
    """Those that come near the best in a short race."""
    best = race(contenders, HEATS)
    return {name: run for name, run in contenders.items() if best[name] <= HOPELESS * min(best.values())}


def laps(contenders: Mapping[Name, Callable[[], object]], rounds: int = ROUNDS) -> dict[Name, list[float]]:
    """The seconds of every run. They take turns, so a busy spell on the machine hits them alike."""
    seconds: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(PAUSE)
            deadline, runs = time.perf_counter() + SECONDS_PER_TURN, 0
            while (start := time.perf_counter()) < deadline or runs < 2:
                run()
                seconds[name].append(time.perf_counter() - start)
                runs += 1
    return seconds


def fma_peak(threads: int) -> float:
    """This processor's float32 FLOP/s, measured."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "fma_peak"), Path(__file__).with_name("fma_peak.cpp")
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return 1e9 * float(subprocess.check_output([program, str(threads)]))
