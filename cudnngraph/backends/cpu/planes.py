"""Steps that move the pixels or channels of a slot about."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.checks import Dims
from ...core.integers import ceil_div
from ...graph import steps
from ...graph.operands import Slot
from ...graph.resampling import Taps
from ..interface import Task
from .direct import finish_arguments
from .machine import Launch, Launches, Machine, address, indices, launch, lowers, positions


def over(kernel: str, slot: Slot, machine: Machine, /, whole_samples: bool = False, **arguments: Any) -> Launch:
    """A launch of a PlaneKernel."""
    count = positions(slot)
    chunk = machine.chunk(count)
    if whole_samples:
        chunk = max(1, chunk // slot.pixels) * slot.pixels
    sizes = {"channels": slot.channels, "pixels": slot.pixels, "positions": count, "plane": machine.plane(count)}
    return launch(kernel, machine.blocks(slot.channels) * ceil_div(count, chunk), chunk=chunk, **sizes, **arguments)


@lowers(steps.Splice)
def _splice(step: steps.Splice, task: Task, machine: Machine) -> Launches:
    sources = np.zeros(step.y.channels, np.int64)
    for part in step.parts:
        block, lane = np.divmod(part.start + np.arange(part.count), machine.block)
        offsets = (block * machine.slot_plane(part.x) + lane) * machine.dtype.itemsize
        sources[part.to : part.to + part.count] = address(task, part.x) + offsets
    yield over("Splice", step.y, machine, sources=sources, y=step.y)


def _sampling_arguments(x: Slot, sizes: tuple[Dims, Dims], machine: Machine) -> dict[str, Any]:
    x_size, y_size = (indices((1, 1, *size)[-3:]) for size in sizes)
    return {"x_size": x_size, "y_size": y_size, "x_plane": machine.slot_plane(x)}


@lowers(steps.Resample)
def _resample(step: steps.Resample, task: Task, machine: Machine) -> Launches:
    tables = [taps.table() for taps in (Taps(1, 1), Taps(1, 1), *step.axes)[-3:]]
    arrays = [array for each in tables for array in (*each[:2], each.weights.astype(machine.dtype.storage))]
    axes, sizes = indices([address(task, each) for each in arrays]), _sampling_arguments(step.x, step.sizes, machine)
    arguments: dict[str, Any] = {"x": step.x, "y": step.y, "axes": axes, "keeps_columns": step.axes[-1].copies}
    yield replace(over("Resample", step.y, machine, **arguments, **sizes), holds=arrays)


def _pooling_arguments(step: steps.MaxPool | steps.MaxPoolGradient, y: Slot, machine: Machine) -> dict[str, Any]:
    window = step.window.lifted(3)
    sizes = {"window": indices(window.kernel), "stride": indices(window.stride), "before": indices(window.before)}
    sampling = _sampling_arguments(step.x, (step.x.dims[2:], y.dims[2:]), machine)
    return {"x": step.x, "propagate_nan": step.propagate_nan, **sizes, **sampling}


@lowers(steps.MaxPool)
def _max_pool(step: steps.MaxPool, task: Task, machine: Machine) -> Launches:
    yield over("MaxPool", step.y, machine, y=step.y, **_pooling_arguments(step, step.y, machine))


@lowers(steps.MaxPoolGradient)
def _max_pool_gradient(step: steps.MaxPoolGradient, task: Task, machine: Machine) -> Launches:
    arguments = _pooling_arguments(step, step.dy, machine) | finish_arguments(step, machine, None)
    yield over("MaxPoolGradient", step.dy, machine, whole_samples=True, dy=step.dy, **arguments)
