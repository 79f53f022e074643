"""Checking and timing the candidates for one pass."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ...backends.interface import Algorithm, Backend, Memory, Segment, WholeStep
from ...core.errors import Error, OutOfMemoryError
from ...graph.steps import ConvPass
from .crashes import Crash, watching
from .report import Candidate
from .step_trial import StepTrial
from .trial import Trial

# Candidates take turns, so that a busy moment slows them all alike.
LEAST_ROUNDS, MOST_ROUNDS = 4, 20  # the check is the first, though it may be slowed by first uses
SECONDS_PER_PASS = 0.04  # past the least rounds
HOPELESS = 1.3  # times the best so far, after three rounds
OUT_OF_REACH = 1.6  # likewise, for the first of a family. The others are then not tried
FAR_COSTLIER = 1.8  # by the back end's estimates, than one that is right. It is then not tried
LEAST_ESTIMATED = 1e-3  # seconds. Estimates leave out overheads, and quicker passes are cheap to try


def contest(
    backend: Backend, step: ConvPass | WholeStep, algorithms: Sequence[Algorithm], timed: bool
) -> list[Candidate]:
    """The algorithms that give the right numbers, fastest first, then those that do not.

    Unless it is `timed`, the first that is right wins, and the rest are not run.
    """
    # NumPy's BLAS threads would go on spinning after the check, and take cores from what is being timed.
    with _thread_pools().limit(limits=1, user_api="blas"):
        entrants = _Contest(backend, step, algorithms)
        return entrants.fastest_first() if timed else entrants.first_right()


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _Contest:
    def __init__(self, backend: Backend, step: ConvPass | WholeStep, algorithms: Sequence[Algorithm]) -> None:
        self._backend, self._algorithms = backend, algorithms
        most = max(each.workspace_bytes for each in algorithms)
        self._trial = StepTrial(backend, step, most) if isinstance(step, WholeStep) else Trial(backend, step)
        self._workspace = _largest_workspace(backend, algorithms)
        self._running: dict[Algorithm, Segment] = {}
        self._seconds: dict[Algorithm, list[float]] = {}  # of those that are right
        self._dropped: list[Candidate] = []

    def first_right(self) -> list[Candidate]:
        for index, algorithm in enumerate(self._algorithms):
            if self._enter(algorithm, timed=False):
                return [Candidate(each.name, each.workspace_bytes) for each in self._algorithms[index:]] + self._dropped
        return self._dropped

    def fastest_first(self) -> list[Candidate]:
        firsts: dict[str, Algorithm] = {}
        for algorithm in self._algorithms:
            firsts.setdefault(algorithm.family or algorithm.name, algorithm)
        self._first_rounds(firsts.values())
        others = []
        for algorithm in self._algorithms:
            first = firsts[algorithm.family or algorithm.name]
            if first is not algorithm and first in self._seconds and self._lag(first) > OUT_OF_REACH:
                self._drop(algorithm, f"not tried, since {first.name} is far too slow")
            elif first is not algorithm:
                others.append(algorithm)
        self._first_rounds(others)
        for rounds in range(3, MOST_ROUNDS):
            spent = sum(map(sum, self._seconds.values()))
            if len(self._running) < 2 or (rounds >= LEAST_ROUNDS and spent > SECONDS_PER_PASS):
                break
            self._round(self._running)
        ranked = sorted((min(seconds), index, each) for index, (each, seconds) in enumerate(self._seconds.items()))
        return [Candidate(each.name, each.workspace_bytes, seconds) for seconds, _, each in ranked] + self._dropped

    def _first_rounds(self, algorithms: Iterable[Algorithm]) -> None:
        """Three, of which the check is one; or two, with nothing to compare."""
        right = [each for each in algorithms if self._enter(each, timed=True)]
        self._round(right * 2 if len(self._seconds) > 1 else right)

    def _round(self, algorithms: Iterable[Algorithm]) -> None:
        for algorithm in algorithms:
            with watching(self._backend, algorithm):
                self._seconds[algorithm].append(self._backend.time(self._running[algorithm]))
        self._running = {each: segment for each, segment in self._running.items() if self._lag(each) <= HOPELESS}

    def _lag(self, algorithm: Algorithm) -> float:
        best, own = min(map(min, self._seconds.values())), min(self._seconds[algorithm])
        return 1 if own == best else own / max(best, 1e-12)

    def _enter(self, algorithm: Algorithm, timed: bool) -> bool:
        """Whether it passes the check."""
        if algorithm.workspace_bytes > self._workspace.nbytes:
            return self._drop(algorithm, "no memory for its workspace")
        for rival, taken in self._seconds.items():
            if rival.cost and (algorithm.cost or 0) > FAR_COSTLIER * rival.cost and min(taken) > LEAST_ESTIMATED:
                return self._drop(algorithm, f"not tried, since it does far more work than {rival.name}")
        seconds: list[float] = []

        def run(segment: Segment) -> None:
            return seconds.append(self._backend.time(segment)) if timed else segment()

        try:
            with watching(self._backend, algorithm):
                segment = self._trial.compile(algorithm, self._workspace)
                error = self._trial.error(segment, run)
        except Crash:
            raise
        except OutOfMemoryError as problem:  # no fault of the algorithm's
            if not self._seconds:
                raise
            return self._drop(algorithm, str(problem))
        except Error as problem:
            return self._drop(algorithm, str(problem), failed=True)
        if not error <= (bound := self._trial.tolerance(algorithm)):
            return self._drop(algorithm, f"wrong result: relative error {error:.1e}, above {bound:.0e}", failed=True)
        self._running[algorithm], self._seconds[algorithm] = segment, seconds
        return True

    def _drop(self, algorithm: Algorithm, reason: str, failed: bool = False) -> bool:
        self._dropped.append(Candidate(algorithm.name, algorithm.workspace_bytes, rejected=reason, failed=failed))
        return False


def _largest_workspace(backend: Backend, algorithms: Sequence[Algorithm]) -> Memory:
    for nbytes in sorted({each.workspace_bytes for each in algorithms}, reverse=True):
        try:
            return backend.allocate(nbytes)
        except OutOfMemoryError:
            continue
    return backend.allocate(0)
