"""What a test sees of a simulation: its knobs, counters and logs."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files


class Violation(AssertionError):
    """The caller did something that a real GPU refuses, or answers with garbage."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Violation(message)


@dataclass(frozen=True)
class Algorithm:
    """One way in which cuDNN was asked to run a convolution."""

    api: str  # "legacy" or "graph"
    direction: str  # "forward", "backward_data" or "backward_filter"
    name: str  # as "implicit_gemm", "algo_1" or "eng7": without math type or knobs
    fused: bool = False  # a plan of several operations
    deterministic: bool = True
    rounds_inputs: bool = False  # float32 runs as TF32 or float16


@dataclass
class Counts:
    """Calls by the host. Work that is captured, or replayed by a graph, is not counted again."""

    allocations: int = 0
    pinned_allocations: int = 0
    synchronizations: int = 0
    copies: int = 0
    memsets: int = 0
    kernel_launches: int = 0
    cudnn_executions: int = 0
    graph_launches: int = 0
    find_calls: int = 0
    plans_built: int = 0
    plans_compiled: int = 0  # those of them that run a compiler
    timings: int = 0


@dataclass
class SimulatedGpu:
    # The machine, fixed when the simulation starts.
    device: str = "h100"  # or "a100"
    device_count: int = 1
    sms: tuple[int, ...] = ()  # each device's compute capability, as the driver alone reports it
    seed: int = 0  # of the orders in which a graph's nodes, blocks, warps and threads run
    remembers_plans: bool = True  # one that takes compiling is built once, for all tests: see graph_api.py

    # Faults.
    total_bytes: int | None = None  # of each device; by default what the real one has
    capture_fails: bool = False
    keeps_up: bool = True  # asked, it has done all that came before the latest graph; else nothing
    fails: Callable[[Algorithm], bool] = lambda algorithm: False  # in Find, when built, and when run
    wrong: Callable[[Algorithm], bool] = lambda algorithm: False  # succeeds, with wrong numbers
    crashes: Callable[[Algorithm], bool] = lambda algorithm: False  # when run, in Find too: see `lost`
    slowdown: Callable[[Algorithm], float] = lambda algorithm: 1.0  # scales its time, to choose a winner

    # What happened.
    counts: Counts = field(default_factory=Counts)
    log: list[str] = field(default_factory=list)  # what was counted, in order, as "kernel scale"
    algorithms: list[Algorithm] = field(default_factory=list)  # each one enqueued or captured
    graphs: list[list[str]] = field(default_factory=list)  # the nodes of each instantiated graph
    chains: list[int] = field(default_factory=list)  # the longest of dependent nodes in each of them
    replayed: Counter[str] = field(default_factory=Counter)  # the nodes that graph launches ran
    lost: bool = False  # after an illegal address, every call that needs the context fails
    most_building: int = 0  # plans at one time
    live_bytes: int = 0
    peak_bytes: int = 0
    violations: list[Violation] = field(default_factory=list)

    def __post_init__(self) -> None:
        devices = files("cudnngraph.backends.cuda.nvidia") / "devices"
        self.description = (devices / f"{self.device}.json").read_text()
        self.properties = json.loads(self.description)
        self._lock = threading.RLock()

    @property
    def capacity(self) -> int:
        return self.properties["totalGlobalMem"] if self.total_bytes is None else self.total_bytes

    def reset_counts(self) -> None:
        self.counts = Counts()
        self.log.clear()
        self.replayed.clear()
        self.algorithms.clear()
        self.peak_bytes = self.live_bytes

    @contextmanager
    def expect_violation(self, pattern: str) -> Iterator[None]:
        """Demand that the block commits a violation that matches, and forgive it."""
        try:
            yield
        except Violation as violation:
            if not re.search(pattern, str(violation)):
                raise
            self.violations.remove(violation)
        else:
            raise AssertionError(f"There was no violation like {pattern!r}.")

    def run_if_sound(self, algorithm: Algorithm, run: Callable[[], object]) -> Callable[[], object]:
        return (lambda: setattr(self, "lost", True)) if self.crashes(algorithm) else run

    @contextmanager
    def letting_others_in(self) -> Iterator[None]:
        """Within `serving`, for a long call into the real library."""
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()

    def count(self, counter: str, label: str) -> None:
        setattr(self.counts, counter, getattr(self.counts, counter) + 1)
        self.log.append(label)

    @contextmanager
    def serving(self, function: str) -> Iterator[None]:
        """Serve one call at a time, and keep a record of any violation in it."""
        with self._lock:
            try:
                yield
            except Violation as violation:
                violation.args = (f"{function}: {violation}",)
                self.violations.append(violation)
                raise


@dataclass(eq=False)
class Resource:
    """Anything that enqueued or captured work depends on."""

    label: str
    alive: bool = field(default=True, kw_only=True)
