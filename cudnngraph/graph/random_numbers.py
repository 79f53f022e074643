"""Random numbers as a function of a key and an index, so that there is no state to save. As kernels/random.h."""

import functools
import statistics

import numpy as np
from numpy.typing import ArrayLike

from ..interchange.arrays import Array

GOLDEN = 0x9E3779B97F4A7C15
QUANTILE_BITS = 16


def random_bits(keys: ArrayLike, draw: int, indices: ArrayLike) -> Array:
    """64 for each key and index, which are broadcast together."""
    streams = _scramble(np.atleast_1d(np.asarray(keys, np.uint64)) + np.uint64(draw * GOLDEN % 2**64))
    return _scramble(streams + np.atleast_1d(indices).astype(np.uint64) * np.uint64(GOLDEN))


def uniform(keys: ArrayLike, draw: int, indices: ArrayLike) -> Array:
    """In [0, 1), with 24 bits."""
    return (random_bits(keys, draw, indices) >> np.uint64(40)) / 2**24


@functools.cache
def normal_quantiles() -> Array:
    """Looking one up needs no logarithm, so every device gets the same bits. They reach 4.3 deviations."""
    shares = (np.arange(2**QUANTILE_BITS) + 0.5) / 2**QUANTILE_BITS
    return np.array(list(map(statistics.NormalDist().inv_cdf, shares.tolist())), np.float32)


def _scramble(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))
