"""Steps that need sums over whole channels: batch norm and the learned activations."""

from dataclasses import replace
from typing import Any

from ...graph import steps
from ...graph.operands import Output, Slot
from ..interface import Task
from .machine import MOST_CHUNKS, Launch, Launches, Machine, address, bits, indices, lowers
from .planes import over

SUMS = 3  # doubles for each channel and chunk


def scratch_bytes(step: steps.Step, machine: Machine) -> int:
    if isinstance(step, steps.BatchNorm | steps.BatchNormGradient | steps.ThresholdGradient):
        return machine.blocks(step.x.channels) * machine.block * MOST_CHUNKS * SUMS * 8
    return 0


def output_row(task: Task, output: Output | None) -> tuple[int, int, int]:
    """As the C++ struct Output."""
    return (address(task, output.array), bits(output.alpha), bits(output.beta)) if output else (0, 0, 0)


def _once_per_block(kernel: str, slot: Slot, machine: Machine, /, **arguments: Any) -> Launch:
    return replace(over(kernel, slot, machine, **arguments), items=machine.blocks(slot.channels))


def _put_sums(slot: Slot, task: Task, machine: Machine, *outputs: Output | None) -> Launches:
    if any(outputs):
        table = indices([output_row(task, each) for each in (*outputs, None)[:SUMS]])
        yield _once_per_block("PutSums", slot, machine, partials=task.scratch, outputs=table)


@lowers(steps.BatchNorm)
def _batch_norm(step: steps.BatchNorm, task: Task, machine: Machine) -> Launches:
    arguments: dict[str, Any] = {**vars(step), "partials": task.scratch}
    del arguments["layer"]
    if step.from_batch:
        yield over("BatchMoments", step.x, machine, **arguments)
    yield _once_per_block("BatchStatistics", step.x, machine, **arguments)
    yield over("BatchNorm", step.x, machine, **arguments)


@lowers(steps.BatchNormGradient)
def _batch_norm_gradient(step: steps.BatchNormGradient, task: Task, machine: Machine) -> Launches:
    arguments: dict[str, Any] = {"x": step.x, "dy": step.dy, "used": step.used, "partials": task.scratch}
    if step.from_batch or step.dscale or step.dshift:
        yield over("BatchNormSums", step.x, machine, **arguments)
    yield from _put_sums(step.x, task, machine, step.dscale, step.dshift)
    if step.dx:
        yield over(
            "BatchNormGradient", step.x, machine, dx=step.dx, scale=step.scale, from_batch=step.from_batch, **arguments
        )


@lowers(steps.Threshold)
def _threshold(step: steps.Threshold, task: Task, machine: Machine) -> Launches:
    yield over("Threshold", step.x, machine, x=step.x, y=step.y, **vars(step.slopes))


@lowers(steps.ThresholdGradient)
def _threshold_gradient(step: steps.ThresholdGradient, task: Task, machine: Machine) -> Launches:
    operands: dict[str, Any] = {"x": step.x, "dy": step.dy, "dx": step.dx, "partials": task.scratch}
    yield over("ThresholdGradient", step.x, machine, **operands, **vars(step.slopes))
    yield from _put_sums(step.x, task, machine, step.below, step.above, step.threshold)
