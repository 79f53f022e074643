"""The update of all parameters."""

from collections.abc import Iterator

import numpy as np

from ...graph import steps
from ...graph.operands import Dense
from ..interface import Task
from .machine import Launches, Machine, address, bits, indices, launch, lowers

SPAN = 8192  # elements of a parameter that one item updates


@lowers(steps.Update)
def _update(step: steps.Update, task: Task, machine: Machine) -> Launches:
    def spans_of(*arrays: Dense | None) -> Iterator[tuple[int, ...]]:
        """The address of each array's span, then its length."""
        assert arrays[0]
        for start in range(0, arrays[0].size, SPAN):
            starts = (address(task, array) + start * machine.dtype.itemsize if array else 0 for array in arrays)
            yield *starts, min(SPAN, arrays[0].size - start)

    rows = [
        (*span, address(task, each.updates), each.decays, bits(each.rate_factor))
        for each in step.parameters
        for span in spans_of(*(each.value, each.grad, *each.moments, None, None)[:4])
    ]
    statistics = [(address(task, running), address(task, good), running.size) for running, good in step.statistics]
    spans, squares, verdict = indices(rows), np.zeros(len(rows)), np.zeros(1)
    yield launch("GradientNorm", len(rows), spans=spans, squares=squares, clips=bool(step.rule.clip_norm))
    yield launch(
        "PrepareUpdate",
        1,
        squares=squares,
        square_count=len(squares),
        squared_norm=verdict,
        guard=step.guard,
        counters=indices([address(task, each.updates) for each in step.parameters]),
        counter_count=len(step.parameters),
        statistics=indices(statistics),
        statistic_count=len(statistics),
    )
    settings = {"rate": step.rate, "clear_gradients": step.clear_gradients, **vars(step.rule)}
    yield launch("Update", len(rows), spans=spans, squared_norm=verdict, **settings)
    if means := [span for pair in step.averages for span in spans_of(*pair)]:
        yield launch("Average", len(means), spans=indices(means), squared_norm=verdict, share=1 - step.rule.average)
