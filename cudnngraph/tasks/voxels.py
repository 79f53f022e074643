"""What follows from the size of a voxel: the shape of a crop, and a network's kernels and strides."""

import warnings
from collections.abc import Sequence

import numpy as np

from ..builder.layer_methods import Sizes
from ..core.checks import Dims
from ..core.wording import show_names
from ..data.collection import Source
from ..interchange.arrays import Array

LEAST_DEPTH, CROP_STEP = 8, 4  # of a crop along any axis, for three halvings
COARSE = 2  # an axis whose voxels are this many times as long as the shortest
UNLIKE_SIDES, UNLIKE_VOXELS = 1.2, 1.5  # the ratios of two sides of a voxel, and of one side in two files


def usual_voxel(sources: Sequence[Source]) -> tuple[float, ...] | None:
    if not (voxels := {source.path.name: source.voxel for source in sources if source.voxel}):
        return None
    usual = tuple(np.median(list(voxels.values()), axis=0).tolist())
    if odd := [name for name, voxel in voxels.items() if unlike_voxels(voxel, usual)]:
        warnings.warn(f"of another voxel size than is usual, and not resampled: {show_names(odd, 5)}", stacklevel=1)
    return usual


def unlike_voxels(one: Sequence[float], other: Sequence[float]) -> bool:
    return bool(np.abs(np.log(np.divide(one, other))).max() > np.log(UNLIKE_VOXELS))


def is_square(voxel: Sequence[float] | None) -> bool:
    """Along Y and X."""
    return not voxel or max(voxel[1:]) < UNLIKE_SIDES * min(voxel[1:])


def crop_size(count: int, sizes: Array, voxel: Sequence[float] | None, square: bool) -> Dims:
    """Of about so many voxels, and as near to a cube in space as volumes of those `sizes` allow."""
    limits, sides = np.median(sizes, axis=0), np.array(voxel or (1, 1, 1))
    if square:
        limits[1:], sides[1:] = limits[1:].min(), sides[1]
    size = np.full(3, LEAST_DEPTH)
    while size.prod() < count and (free := size + CROP_STEP <= limits).any():
        lengths = np.where(free, size * sides, np.inf)
        size += CROP_STEP * (lengths == lengths.min())
    return tuple(size.tolist())


def windows(voxel: Sequence[float] | None, levels: int) -> tuple[list[Sizes], list[Sizes]]:
    """The kernel and the stride of each level. A coarse axis is left alone until the others have caught up with it."""
    if voxel is None:
        return [3] * levels, [2] * levels
    kernels, strides = list[Sizes](), list[Sizes]()
    for _ in range(levels):
        kernels.append([3 if size <= COARSE * min(voxel) else 1 for size in voxel])
        strides.append(stride := [2 if size < COARSE * min(voxel) else 1 for size in voxel])
        voxel = [size * step for size, step in zip(voxel, stride, strict=True)]
    return kernels, strides
