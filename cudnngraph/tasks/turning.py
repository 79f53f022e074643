"""The mean of a model's results over the flips and turns of an image."""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ..interchange.arrays import Array

Pieces = Iterator[tuple[Any, Array]]  # parts of a result, each with its place


def mean_over_turns(run: Callable[[Array], Pieces], page: Array, channels: int, used: Collection[str]) -> Array:
    """`page` is (channels, *space). `used` has the letters of the axes to flip, and "swap" for the last two."""
    total = np.zeros((channels, *page.shape[1:]), np.float32)
    flips = [(1, -1)[: 1 + (axis in used)] for axis in "ZYX"[1 - page.ndim :]]
    turns = list(itertools.product((False, True)[: 1 + ("swap" in used)], *flips))
    for swapped, *ways in turns:
        given, sums = (each[:, *(slice(None, None, way) for way in ways)] for each in (page, total))
        if swapped:
            given, sums = given.swapaxes(-1, -2), sums.swapaxes(-1, -2)
        for place, piece in run(given):
            sums[place] += piece / len(turns)
    return total
