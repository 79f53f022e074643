"""A chain of Maps as one step, so that a norm, a residual sum and an activation pass over memory once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .fusion import GRADIENT_FORMULAS
from .operands import Applied, Input, Operand, Slot, operands
from .steps import Map, Reduce, Step

MOST_ARRAYS = 14  # of a step, counting those between its formulas. The cpu has a buffer for each


def inline_maps(program: Sequence[Step], needed_later: Callable[[Operand], bool] = lambda slot: False) -> list[Step]:
    """Where only the next step reads a Map's result, that step works it out itself and nothing stores it."""
    mentions = Counter(each.name for each in operands(list(program)))
    inlined: list[Step] = []
    for step in program:
        while inlined and isinstance(step, Map) and (merged := _merged(inlined[-1], step)):
            (between,) = inlined[-1].writes
            if mentions[between.name] != 2 or needed_later(between):
                break
            step = merged
            inlined.pop()
        inlined.append(step)
    return inlined


def recompute_norms(backward: Sequence[Step], forward: Sequence[Step]) -> list[Step]:
    """An activation's gradient works out the norm before it again, so that the norm's result need not be kept."""
    norms: dict[Input | None, Input] = {
        step.outputs[0]: Applied(step.formula, step.inputs)
        for step in forward
        if isinstance(step, Map) and step.formula == "normalise"
    }
    return [
        replace(step, inputs=(norms[step.inputs[0]], *step.inputs[1:]))
        if isinstance(step, Map) and step.formula in GRADIENT_FORMULAS and step.inputs[0] in norms
        else step
        for step in backward
    ]


def _merged(first: Step, second: Map) -> Map | None:
    if type(first) is not Map or len(first.outputs) != 1 or first.space != second.space:
        return None
    (between,) = first.outputs
    if not isinstance(between, Slot) or between not in second.leaves:
        return None

    def substituted(value: Input) -> Input:
        if isinstance(value, Applied):
            return Applied(value.formula, tuple(map(substituted, value.inputs)))
        return Applied(first.formula, first.inputs) if value == between else value

    merged = replace(
        second,
        layer=_joined(first.layer, second.layer),
        part=_joined(first.part, second.part),
        inputs=tuple(map(substituted, second.inputs)),
    )
    folds = 2 * sum(map(len, merged.totals)) if isinstance(merged, Reduce) else 0
    fits = len(list(_arrays(merged.inputs))) + len(merged.outputs) + folds <= MOST_ARRAYS
    return merged if fits and merged.space == second.space else None


def _arrays(inputs: Sequence[Input]) -> Iterator[Input]:
    for each in inputs:
        if not isinstance(each, float | int | tuple):
            yield each
        if isinstance(each, Applied):
            yield from _arrays(each.inputs)


def _joined(first: str, second: str) -> str:
    return "+".join(dict.fromkeys([*first.split("+"), *second.split("+")]))
