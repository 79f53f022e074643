"""An array in memory that something else owns, and the CUDA array interface's way of describing one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.checks import Dims
from ..core.errors import UnsupportedError
from ..core.integers import packed_strides


class Bounds(NamedTuple):
    """What the values of an array should be."""

    low: float
    high: float
    ignore: int | None = None  # which may lie outside
    whole: bool = False


@dataclass(frozen=True, eq=False)
class Borrowed:
    """It keeps `owner`, and so the memory, alive. Indexing and reshaping read nothing."""

    address: int  # of the element at index 0
    shape: Dims
    strides: Dims  # in bytes
    dtype: np.dtype[Any]  # uint16 for bfloat16, which NumPy lacks
    bfloat16: bool
    gpu: int | None  # None on the host
    owner: Any = field(repr=False)
    picks: NDArray[np.int64] | None = None  # the indices that are taken along one axis
    picked_axis: int = 0
    within: tuple[Bounds, ...] = ()  # those that its values are known to keep

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Self:
        """By slices and None; or by an array of indices from 0, for the first axis or after `...` for the last."""
        *others, last = parts = index if isinstance(index, tuple) else (index,)
        assert self.picks is None and not any(isinstance(each, int) for each in parts)
        if not isinstance(last, np.ndarray):
            view = self.view()[index]
            return replace(self, address=view.ctypes.data, shape=view.shape, strides=view.strides)
        if len(last) == 1:
            return self[*others, slice(last[0], last[0] + 1)]
        axis = self.ndim - 1 if others else 0
        shape = (*self.shape[:axis], len(last), *self.shape[axis + 1 :])
        return replace(self, shape=shape, picks=last.astype(np.int64), picked_axis=axis)

    def reshape(self, shape: Dims) -> Self:
        """Only axes of size 1 may come or go."""
        old, new = ([axis for axis, size in enumerate(each) if size > 1] for each in (self.shape, shape))
        assert [self.shape[axis] for axis in old] == [shape[axis] for axis in new]
        strides = tuple(self.strides[old[new.index(axis)]] if axis in new else 0 for axis in range(len(shape)))
        picked_axis = 0 if self.picks is None else new[old.index(self.picked_axis)]
        return replace(self, shape=shape, strides=strides, picked_axis=picked_axis)

    def unpicked(self) -> Self:
        """All that the picks reach."""
        if self.picks is None:
            return self
        shape = (*self.shape[: self.picked_axis], int(self.picks.max()) + 1, *self.shape[self.picked_axis + 1 :])
        return replace(self, shape=shape, picks=None)

    def overlaps(self, address: int, nbytes: int) -> bool:
        span = self.span
        return span.start < address + nbytes and address < span.stop

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, packed_strides(self.shape, self.dtype.itemsize), strict=True)
        return self.picks is None and all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        reaches = [(size - 1) * stride for size, stride in zip(self.unpicked().shape, self.strides, strict=True)]
        below, above = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return range(self.address + below, self.address + above + self.dtype.itemsize)

    @property
    def interface(self) -> dict[str, Any]:
        """What NumPy's array interface and CUDA's have in common."""
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": None if self.is_dense else self.strides,
            "typestr": self.dtype.str,
        }

    def view(self) -> NDArray[Any]:
        """An array over the same addresses, which keeps them alive. On a GPU, it must not be read."""
        return np.asarray(SimpleNamespace(__array_interface__=self.interface, borrowed=self))


def from_cuda_interface(interface: Mapping[str, Any], gpu: int, owner: object) -> Borrowed:
    if interface.get("mask") is not None:
        raise UnsupportedError("it has a mask. Fill in the masked elements first.")
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    strides = tuple(map(int, interface.get("strides") or packed_strides(shape, dtype.itemsize)))
    return Borrowed(int(interface["data"][0]), shape, strides, dtype, False, gpu, owner)
