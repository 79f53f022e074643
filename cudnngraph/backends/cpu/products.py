"""The batched matrix product, for native/kernels/products.h."""

from ...core.integers import ceil_div
from ...graph import steps
from ..interface import Task
from .machine import Launches, Machine, address, indices, launch, lowers

PANEL = 240  # as in products.h


@lowers(steps.MatMul)
def _matmul(step: steps.MatMul, task: Task, machine: Machine) -> Launches:
    operands = [
        (address(task, slot), machine.slot_plane(slot), slot.channels // step.heads, slot.pixels, transposed)
        for slot, transposed in zip((step.a, step.b, step.y), (*step.transposed, False), strict=True)
    ]
    rows = step.y.channels // step.heads
    vectors = 1 if rows <= machine.lanes else 2
    panels = ceil_div(rows, vectors * machine.lanes) * ceil_div(step.y.pixels, PANEL)
    arguments = {"operands": indices(operands), "heads": step.heads, "depth": step.depth, "alpha": float(step.alpha)}
    yield launch(f"MatMul {vectors}", step.y.dims[0] * step.heads * panels, **arguments)
