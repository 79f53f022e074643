"""A sliding window as NumPy slices."""

import itertools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ...core.checks import Dims
from ...core.geometry import Window

Index: TypeAlias = tuple[slice | int, ...]


def taps(window: Window) -> Iterator[tuple[Dims, Index, Index]]:
    """Each position in the kernel, the real inputs that it meets, and the outputs that they go to."""
    per_axis = [list(_axis_taps(window, axis)) for axis in range(len(window.kernel))]
    for axes in itertools.product(*per_axis):
        yield tuple(a[0] for a in axes), tuple(a[1] for a in axes), tuple(a[2] for a in axes)


def _axis_taps(window: Window, axis: int) -> Iterator[tuple[int, slice, slice]]:
    stride = window.stride[axis]
    for tap in _useful_taps(window, axis):
        shift = tap * window.dilation[axis] - window.before[axis]  # output o reads o * stride + shift
        first = max(0, -(shift // stride))
        last = min(window.output[axis] - 1, (window.input[axis] - 1 - shift) // stride)
        yield tap, slice(first * stride + shift, last * stride + shift + 1, stride), slice(first, last + 1)


def _useful_taps(window: Window, axis: int) -> list[int]:
    """Those that meet a real input. A window may be almost all padding, so they are found from the outputs."""
    starts = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
    firsts, stops = (
        np.clip(-((starts - edge) // window.dilation[axis]), 0, window.kernel[axis]).tolist()
        for edge in (0, window.input[axis])
    )
    return sorted({tap for span in set(map(range, firsts, stops)) for tap in span})
