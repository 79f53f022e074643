"""evaluate and predict, on any number of samples."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.checks import Dims
from ..core.errors import ShapeError
from ..core.flags import Layout
from ..interchange.arrays import Array
from ..runtime.batch import Batch
from ..runtime.plans import Plans
from ..system.memory import require_room
from . import batches
from .metrics import Tally, parse_metrics
from .ranks import ALONE, Ranks


def evaluate(
    plans: Plans, x: Any, target: Any, metrics: Any, weight: Any = None, ranks: Ranks = ALONE
) -> dict[str, float]:
    """Every rank passes all the data and scores its share."""
    parsed = parse_metrics("metrics", metrics)
    tally, source = Tally(plans.lowering, parsed), batches.source_for(plans, parsed)
    if batches.is_iterable(plans.lowering, source, x, target):
        stream = batches.IterableBatches(plans.lowering, source, x, ranks).rest_of_pass()
    else:
        whole = batches.as_batch(plans.lowering, source, x, target, weight)
        stream = batches.Samples(plans.lowering, whole).in_order(plans.samples_at_once(whole.x), ranks)
    for batch in stream:
        if batch.has_samples:
            loss, outputs = plans.score(batch, with_outputs=bool(parsed))
            tally.add_loss(loss)
            tally.add_metrics(batch, outputs)
    return tally.figures(ranks)


def predict(plans: Plans, x: Any) -> list[Array]:
    inputs, layout = batches.as_inputs(plans.lowering, x, plans.source), plans.lowering.graph.layout
    size = plans.samples_at_once(inputs)
    samples = batches.Samples(plans.lowering, Batch(inputs))
    chunks = (plans.predict(batch.x) for batch in samples.in_order(size))
    first, count = next(chunks), samples.count
    if count <= size:
        return first
    outputs = empty_outputs(layout, count, [layout.to_nchw(each.shape)[1:] for each in first], first[0].dtype)
    for start, parts in zip(range(0, count, size), itertools.chain([first], chunks), strict=True):
        for name, output, part in zip(plans.lowering.graph.outputs, outputs, parts, strict=True):
            place = output[(slice(None),) * layout.batch_axis(part.ndim) + (slice(start, start + size),)]
            if place.shape != part.shape:
                raise ShapeError(f'"{name}" has no axis of samples to join batches on. Predict at most {size} at once.')
            place[...] = part
    return outputs


def empty_outputs(layout: Layout, count: int, samples: Sequence[Dims], dtype: np.dtype[Any]) -> list[Array]:
    """Room for `count` samples of each output, whose dims are (channels, *spatial)."""
    nbytes = count * sum(map(math.prod, samples)) * dtype.itemsize
    what = f"the result for {count:,} sample{'s' * (count > 1)}"
    require_room(what, nbytes, "Give fewer samples at a time, or smaller ones.")
    return [np.empty(layout.from_nchw((count, *dims)), dtype) for dims in samples]
