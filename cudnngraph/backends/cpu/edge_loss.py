"""A large output's way out to its loss and back, as one pass over memory in place of three or four."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.flags import Layout
from ...graph import steps
from ...graph.losses import CrossEntropy
from ...graph.operands import Slot, operands
from ..interface import Memory, Task
from .machine import Launches, Machine, lowers
from .planes import dense_arguments, over
from .training import loss_launches

LEAST_BYTES = 2**21  # a smaller output stays in the cache from step to step


@dataclass(frozen=True)
class EdgeLoss(steps.Step):
    y: Slot
    alpha: float
    loss: steps.Loss
    mask: Slot | None
    dy: Slot


def fused(tasks: Sequence[Task]) -> list[Task]:
    """The tasks, with a Store, Loss, Load and perhaps Mask that follow one another as one."""
    for index in (index for index, task in enumerate(tasks[1:]) if isinstance(task.step, steps.Loss)):
        for length in (4, 3):
            run, rest = tasks[index : index + length], tasks[index + length :]
            if task := _as_one(run, rest):
                return [*tasks[:index], task, *rest]
    return list(tasks)


def _as_one(run: Sequence[Task], rest: Sequence[Task]) -> Task | None:
    match [task.step for task in run]:
        case [steps.Store() as store, steps.Loss() as loss, steps.Load() as load]:
            mask, dy = None, load.y
        case [steps.Store() as store, steps.Loss() as loss, steps.Load() as load, steps.Mask() as masking]:
            mask, dy = masking.mask, masking.y
            # The unmasked gradient is never written, so nothing may want it between here and the step's end.
            later = [task.step for task in rest]
            if masking.x != load.y or not later or not isinstance(later[-1], steps.Update) or load.y in operands(later):
                return None
        case _:
            return None
    chained = (store.y.array, store.y.beta, load.x, load.alpha) == (loss.y, 0, loss.dy, store.y.alpha)
    plain = not isinstance(loss.loss, CrossEntropy) and not loss.pixel_weights and loss.y.layout is Layout.NCHW
    memory = {name: each for task in run for name, each in task.memory.items()}
    if not (
        chained and plain and loss.y.nbytes >= LEAST_BYTES and _apart_or_same(memory[store.x.name], memory[dy.name])
    ):
        return None
    return replace(run[0], step=EdgeLoss(loss.layer, store.x, load.alpha, loss, mask, dy), memory=memory)


def _apart_or_same(a: Memory, b: Memory) -> bool:
    """The arena may have given the gradient the memory that y has just left."""
    return a.address == b.address or a.address + a.nbytes <= b.address or b.address + b.nbytes <= a.address


@lowers(EdgeLoss)
def _edge_loss(step: EdgeLoss, task: Task, machine: Machine) -> Launches:
    loss = step.loss
    terms, mean = loss_launches(loss, machine)
    given = {name: terms.arguments[name] for name in ("kind", "delta", "target", "dy")}
    slots = {"slot": step.y, "dy_slot": step.dy, "mask": step.mask}
    whole = over("LossAtEdge", step.y, machine, False, alpha=step.alpha, factor=1 / loss.y.size, **given, **slots)
    sums = {"value_sums": np.zeros(whole.items), "items": whole.items}
    yield replace(whole, arguments={**whole.arguments, **dense_arguments(loss.y), **sums})
    yield replace(mean, arguments={**mean.arguments, **sums})
