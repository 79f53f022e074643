"""The memory planner: one function over first and last use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lifetime:
    nbytes: int
    first: int  # step
    last: int


def pack(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """An offset for each buffer, such that none overlap while both live, and the bytes that they span.

    Largest first, each into the lowest gap that holds it. Offsets are sums of sizes, so they keep any
    alignment that all the sizes have.
    """
    size, first, last = (
        np.array([getattr(each, field) for each in lifetimes], np.int64) for field in ("nbytes", "first", "last")
    )
    offset = np.zeros_like(size)
    placed = np.zeros(len(size), bool)
    for index in np.argsort(-size, kind="stable")[: np.count_nonzero(size)]:
        rivals = np.flatnonzero(placed & (first <= last[index]) & (last >= first[index]))
        rivals = rivals[np.argsort(offset[rivals])]
        gap_starts = np.maximum.accumulate(np.append(0, offset[rivals] + size[rivals]))
        fits = np.append(gap_starts[:-1] + size[index] <= offset[rivals], True)
        offset[index], placed[index] = gap_starts[fits.argmax()], True
    return offset.tolist(), int((offset + size).max(initial=0))
