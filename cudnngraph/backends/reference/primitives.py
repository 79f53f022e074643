"""Copies, and the primitives."""

import functools
import math

import numpy as np

from ...graph import steps
from ...graph.cropping import PLACE, TONE, Crop, cut, row_type
from ...graph.operands import Applied, Dense, Input, Noise, Slot, Space
from ...graph.random_numbers import uniform
from ...interchange.arrays import Array
from .formulas import FORMULAS
from .frame import Frame, kernel


@kernel(Crop)
def _crop(step: Crop, frame: Frame) -> None:
    words = frame.raw(step.rows)
    rows = words.view(row_type((words[0].nbytes - PLACE.itemsize) // TONE.itemsize))[:, 0]
    frame[step.y] = cut(step.cutting, frame.raw(step.pages), rows)


@kernel(steps.Load)
def _load(step: steps.Load, frame: Frame) -> None:
    frame[step.y] = frame[step.x] * step.alpha * (frame[step.loss_scale][0] if step.loss_scale else 1)


@kernel(steps.Store)
def _store(step: steps.Store, frame: Frame) -> None:
    frame[step.y] = frame[step.x]


@kernel(steps.Splice)
def _splice(step: steps.Splice, frame: Frame) -> None:
    y = np.zeros(step.y.dims)
    for part in step.parts:
        y[:, part.to : part.to + part.count] = frame[part.x][:, part.start : part.start + part.count]
    frame[step.y] = y


@kernel(steps.Rearrange)
def _rearrange(step: steps.Rearrange, frame: Frame) -> None:
    x = frame[step.x].ravel()
    offsets = [np.where(taps.picks() < 0, -x.size, taps.picks() * stride) for taps, stride in step.axes]
    sources = functools.reduce(np.add.outer, offsets).reshape(step.y.dims)
    frame[step.y] = np.where(sources < 0, step.fill, x[np.maximum(sources, 0)])


def _input(value: Input, frame: Frame) -> Array:
    if isinstance(value, Applied):
        return np.asarray(FORMULAS[value.formula](*(_input(each, frame) for each in value.inputs)))
    if isinstance(value, Noise):
        array = uniform(value.key, int(frame.raw(value.draws)[0]), np.arange(math.prod(value.dims)))
    else:
        array = frame[value] if isinstance(value, Slot | Dense) else np.array(value, np.float64)
    return array.reshape(Space.of(value))


@kernel(steps.Map)
def _map(step: steps.Map, frame: Frame) -> list[Array]:
    """Gives the results that follow the outputs."""
    found = FORMULAS[step.formula](*(_input(each, frame) for each in step.inputs))
    results = [np.broadcast_to(each, step.space) for each in (found if isinstance(found, tuple) else [found])]
    for output, result in zip(step.outputs, results, strict=False):
        if output:
            frame[output] = result.reshape(output.dims)
    return results[len(step.outputs) :]


@kernel(steps.Reduce)
def _reduce(step: steps.Reduce, frame: Frame) -> None:
    terms, axes = _map(step, frame), tuple(axis for axis, size in enumerate(step.kept) if size == 1)
    if step.combine is steps.Combine.MOMENTS:
        totals = [terms[0].mean(axes), terms[0].var(axes)]
    else:
        totals = [term.max(axes) if step.combine is steps.Combine.MAX else term.sum(axes) for term in terms]
    for destinations, total in zip(step.totals, totals, strict=False):
        for destination in destinations:
            frame[destination] = total


@kernel(steps.Resample)
def _resample(step: steps.Resample, frame: Frame) -> None:
    x = frame[step.x].reshape(step.x.dims[:2] + step.sizes[0])
    for axis, taps in enumerate(step.axes, 2):
        (starts, sources, weights), rows = taps.table(), np.moveaxis(x, axis, 0)
        sums, counts = np.zeros((taps.length, *rows.shape[1:])), np.diff(starts)
        for tap in range(counts.max()):
            places = starts[:-1][counts > tap] + tap
            sums[counts > tap] += (rows[sources[places]].T * weights[places]).T
        x = np.moveaxis(sums, 0, axis)
    frame[step.y] = x.reshape(step.y.dims)


@kernel(steps.MatMul)
def _matmul(step: steps.MatMul, frame: Frame) -> None:
    a, b = (frame[each].reshape(each.dims[0], step.heads, -1, each.pixels) for each in (step.a, step.b))
    a, b = (each.swapaxes(2, 3) if flag else each for each, flag in zip((a, b), step.transposed, strict=True))
    frame[step.y] = step.alpha * (a @ b).reshape(step.y.dims)
