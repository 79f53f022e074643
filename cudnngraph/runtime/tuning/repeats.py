"""The channels of a trial repeat, so the reference need compute only a narrow pass to check all of a wide one."""

import dataclasses
import math

import numpy as np

from ...core.checks import Dims
from ...graph.operands import Dense, Operand, Slot, map_operands, operands
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ...interchange.arrays import Array

# A prime, so that no two blocks, registers or tiles near each other hold the same values.
PERIOD = 13


class Repeats:
    """A weight repeats only along the result's channels. Each term of a sum thus stays unlike the others."""

    def __init__(self, step: ConvPass) -> None:
        assert isinstance(step, ConvForward | ConvData | ConvFilter)
        group = step.group
        period = PERIOD if all(each.groups == 1 for each in group.branches) else math.inf
        narrow = [
            dataclasses.replace(
                each, in_channels=int(min(each.in_channels, period)), out_channels=int(min(each.out_channels, period))
            )
            for each in group.branches
        ]
        self._step, self._group = step, dataclasses.replace(group, branches=tuple(narrow)).with_batch(1)
        ranges = list(zip(group.channel_ranges, self._group.channel_ranges, strict=True))
        own = [np.arange(len(wide)) % len(kept) for wide, kept in ranges]
        joined = np.concatenate([picks + kept.start for picks, (_, kept) in zip(own, ranges, strict=True)])
        inputs = (step.dx if isinstance(step, ConvData) else step.x).channels
        shared = np.arange(inputs) % int(min(inputs, period))

        # For some axes of each operand, the distinct channel that each of its channels has.
        self._picks: dict[Operand, dict[int, Array]] = {}
        self._summed: dict[Operand, int] = {}  # the axis of a weight that does not repeat
        if period != PERIOD:
            return
        source = step.dy if isinstance(step, ConvData) else step.x
        of_source, of_others = (joined, shared) if isinstance(step, ConvData) else (shared, joined)
        for slot in operands(step):
            if isinstance(slot, Slot) and slot.channels > 1:  # masks have one
                self._picks[slot] = {1: of_source if slot == source else of_others}
        for index, picks in enumerate(own):
            for weight in operands(step.weights[index]):
                self._picks[weight] = dict(enumerate((shared, picks) if group.transposed else (picks, shared)))
                if not isinstance(step, ConvFilter):
                    self._summed[weight] = int(isinstance(step, ConvForward) != group.transposed)
            for bias in () if isinstance(step, ConvData) else operands(step.biases[index]):
                self._picks[bias] = {int(np.argmax(bias.dims)): picks}

    @property
    def narrow_step(self) -> ConvPass:
        """On one sample."""
        return dataclasses.replace(map_operands(self._step, self.narrow), group=self._group)

    def narrow(self, operand: Operand) -> Dense:
        return Dense(operand.name, self._dims(operand, 1, whole_axis=None), operand.dtype.master)

    def drawn_dims(self, operand: Operand, samples: int) -> Dims:
        """Of the distinct values of an input."""
        return self._dims(operand, samples, self._summed.get(operand))

    def folded(self, operand: Operand, values: Array) -> Array:
        """Drawn values, for the narrow pass: the weights that meet equal channels are added."""
        if (axis := self._summed.get(operand)) is None:
            return values
        lines = np.moveaxis(values, axis, 0)
        sums = [lines[first::PERIOD].sum(axis=0, dtype=np.float64) for first in range(min(PERIOD, len(lines)))]
        return np.stack(sums, axis)

    def widened(self, operand: Operand, values: Array) -> Array:
        """Distinct values, in full along all axes but the first."""
        for axis, picks in self._picks.get(operand, {}).items():
            if axis and axis != self._summed.get(operand):
                values = values.take(picks, axis)
        return values

    def rows(self, operand: Dense) -> Array:
        """Which of its `widened` values each index of the first axis has."""
        picks = None if self._summed.get(operand) == 0 else self._picks.get(operand, {}).get(0)
        return np.arange(operand.dims[0]) if picks is None else picks

    def _dims(self, operand: Operand, samples: int, whole_axis: int | None) -> Dims:
        picks = self._picks.get(operand, {})
        dims = (samples, *operand.dims[1:]) if isinstance(operand, Slot) else operand.dims
        return tuple(
            int(picks[axis].max()) + 1 if axis in picks and axis != whole_axis else size
            for axis, size in enumerate(dims)
        )
