"""The sizes of image that a network takes, and the halo that a tile needs."""

from contextlib import suppress

import numpy as np

from ...core.checks import Dims
from ...core.errors import ShapeError, UnsupportedError
from ...formats.bioimage import Sizes
from ...formats.model import ModelRecord
from ...formats.onnx.writer.free_sizes import free_values
from ...graph.ends import without_levelling
from ...graph.graph import Graph
from ...graph.tiling import Tiling
from ..applying import STRIDES
from ..networks import LEAST_SIDE
from ..voxels import LEAST_DEPTH

TRIED_STEPS = 8
TEST_SIDES = {2: 128, 3: 32}
VOLUME_HALO = 16  # an image must be over twice the halo, and few volumes are as deep as a network's full reach


def sizes_of(model: ModelRecord, most: int | None) -> Sizes:
    """For a network from image to image, with a halo of about `most` at most.

    Steps and halo are whole periods, so that each stride keeps its phase from tile to tile.
    """
    graph, (_, channels, *planned) = without_levelling(model.graph)[0], model.input_dims[0]
    (periods, margins), volume = _reach(graph, model.input_dims[0]), len(planned) == 3
    if most is None:
        most = 0 if not margins else VOLUME_HALO if volume else max(margins)
    for stride in STRIDES if graph.inputs[0] in free_values(graph, model.input_dims) else ():
        step = tuple(stride * period for period in periods)
        halo = _rounded_up(tuple(min(side, most) for side in margins or [most] * len(step)), step)
        least = _rounded_up(tuple(max(2 * side + 1, LEAST_DEPTH if volume else LEAST_SIDE) for side in halo), step)
        tried = (np.add(least, np.multiply(step, count)).tolist() for count in range(TRIED_STEPS))
        if all(_keeps_size(graph, (1, channels, *size)) for size in tried):
            return Sizes(least, step, halo, margins)
    return Sizes(tuple(planned))


def size_for_testing(sizes: Sizes) -> Dims:
    if not sizes.step:
        return sizes.least
    return _rounded_up(tuple(max(side, TEST_SIDES[len(sizes.least)]) for side in sizes.least), sizes.step)


def _reach(graph: Graph, dims: Dims) -> tuple[Dims, Dims]:
    """The periods, and the margins at a size of whole periods. There are no margins if it cannot be tiled."""
    with suppress(UnsupportedError, ShapeError):
        periods = Tiling(graph, [dims]).periods
        return periods, Tiling(graph, [(*dims[:2], *_rounded_up(dims[2:], periods))]).margins
    return (1,) * len(dims[2:]), ()


def _keeps_size(graph: Graph, dims: Dims) -> bool:
    with suppress(ShapeError):
        return graph.slots([dims])[graph.outputs[0]].dims[2:] == dims[2:]
    return False


def _rounded_up(sizes: Dims, steps: Dims) -> Dims:
    return tuple(-(-size // step) * step for size, step in zip(sizes, steps, strict=True))
