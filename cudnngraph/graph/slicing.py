"""A training step on part of its batch. Where samples do not meet, the gradient is the mean of such parts."""

import dataclasses
from collections.abc import Sequence

from . import steps
from .losses import CrossEntropy
from .operands import Operand, Slot, map_operands, operands
from .steps import Step


def sliceable_batch(program: Sequence[Step]) -> int | None:
    """The batch of forward, loss and backward, if every sample goes its own way and counts alike."""
    batches = {each.dims[0] for each in operands(list(program)) if isinstance(each, Slot)}
    made = {step.dy.name for step in program if isinstance(step, steps.Loss) and step.dy}
    read = {step.x.name for step in program if isinstance(step, steps.Load) and step.x.name.startswith("dy:")}
    return batches.pop() if len(batches) == 1 and made and read <= made and all(map(_allows, program)) else None


def per_sample(program: Sequence[Step]) -> set[str]:
    """The names of the operands that have a batch axis."""
    names = {each.name for each in operands(list(program)) if isinstance(each, Slot)}
    for step in program:
        if isinstance(step, steps.Load | steps.Store):
            names.update(each.name for each in operands(step))
        elif isinstance(step, steps.Loss):
            names.update(each.name for each in operands([step.y, step.target, step.dy]))
    return names


def sliced(program: Sequence[Step], samples: int) -> list[Step]:
    batched = per_sample(program)

    def shorter(operand: Operand) -> Operand:
        return dataclasses.replace(operand, dims=(samples, *operand.dims[1:])) if operand.name in batched else operand

    def slice_of(step: Step) -> Step:
        if isinstance(step, steps.ConvPass):
            step = dataclasses.replace(step, group=step.group.with_batch(samples))
        return map_operands(step, shorter)

    return list(map(slice_of, program))


def _allows(step: Step) -> bool:
    match step:
        case steps.Host() | steps.Dropout() | steps.BatchNorm(from_batch=True):
            return False
        case steps.ConvPass():  # with masks, the parts would be unequal work
            return step.mask is None
        case steps.Load():
            return step.x.layout.batch_axis(len(step.x.dims)) == 0
        case steps.Store():
            return step.y.beta == 0 and step.y.array.layout.batch_axis(len(step.x.dims)) == 0
        case steps.Loss(loss=loss):
            unequal = isinstance(loss, CrossEntropy) and (loss.weights or loss.ignore is not None)
            return not unequal and not step.pixel_weights
    return True
