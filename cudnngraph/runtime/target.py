"""Planning a network's training for a GPU that is not here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..backends.interface import aligned
from ..backends.registry import open_target
from ..core.errors import OutOfMemoryError
from ..core.wording import show_bytes
from ..graph.lowering import Lowering
from ..graph.optimizers import Optimizer
from .handle import require_dtype
from .plan import gradient_steps
from .tuning.report import Report
from .tuning.settings import Search, Settings
from .tuning.tuner import Tuner


@dataclass(frozen=True)
class TargetPlan:
    target: str
    cudnn_version: str
    report: Report
    memory: Mapping[str, int]  # bytes by purpose, without what the driver and cuDNN take for themselves

    @property
    def total_bytes(self) -> int:
        return sum(self.memory.values())


def plan(name: str, lowering: Lowering, wanted: Sequence[bool], optimizer: Optimizer, limit: int | None) -> TargetPlan:
    """`wanted` tells which inputs get a gradient."""
    backend = open_target(name)
    require_dtype(backend, lowering.graph.dtype)
    steps, arena_bytes = gradient_steps(backend, lowering, wanted)
    memory = _tensor_bytes(lowering, wanted, optimizer) | {"arena": arena_bytes}
    needed, free = sum(memory.values()), backend.free_bytes()
    if needed > free:
        raise OutOfMemoryError(
            f"training needs {show_bytes(needed)}, but {name} has {show_bytes(free)}. Use a smaller batch or image."
        )
    tuner = Tuner(backend, Settings(limit, Search.HEURISTIC), spare_bytes=(free - needed) // 2)
    report = tuner.tune(steps, arena_bytes, saved={})
    version = ".".join(map(str, backend.cudnn_version))
    return TargetPlan(name, version, report, memory | {"workspace": report.workspace_bytes})


def _tensor_bytes(lowering: Lowering, wanted: Sequence[bool], optimizer: Optimizer) -> dict[str, int]:
    specs, edges = lowering.parameters.values(), lowering.edges
    learned, statistics = (
        sum(
            aligned(math.prod(spec.dims) * lowering.graph.dtype.master.itemsize)
            for spec in specs
            if spec.is_statistic == is_statistic
        )
        for is_statistic in (False, True)
    )
    dx = [edge for edge, is_wanted in zip(edges["dx"], wanted, strict=True) if is_wanted]
    ends = [*edges["x"], *dx, *edges["y"], *edges["dy"], *edges["target"]]
    return {
        "weights": learned + statistics,
        "gradients": learned,
        "optimizer_state": learned * optimizer.state_arrays + statistics,  # a skipped step restores statistics
        "inputs_and_outputs": sum(aligned(edge.nbytes) for edge in ends if edge),
    }
