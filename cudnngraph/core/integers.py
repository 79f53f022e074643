"""Arithmetic on counts and sizes."""

import math
from collections.abc import Sequence


def ceil_div(count: int, size: int) -> int:
    return int(-(-count // size))  # a plain int, even from NumPy's


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def packed_strides(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    """Of an array whose last axis is the innermost, with no gaps."""
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
