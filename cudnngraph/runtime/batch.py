"""What goes into a step, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..core.checks import Dims
from ..core.lazy import cached_property
from ..graph.losses.sheet import Sheet
from ..interchange import arrays
from ..interchange.arrays import Array

Values: TypeAlias = Any  # an array on the host, or what stands for one that is on the device


@dataclass(frozen=True)
class Pending:
    """An array that its batch makes on the device."""

    shape: Dims
    values: Callable[[], Array]  # the same, made on the host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.values(), dtype)


@dataclass(frozen=True)
class Batch:
    """Arrays in the network's layout: one for each input, and one or None for each output."""

    x: Sequence[Values]
    target: Sequence[Values] = ()
    weight: Sequence[Values] = ()
    make: Callable[[Callable[[str], Any]], None] | None = None  # writes the pending ones, given each role's Tensor

    @property
    def has_samples(self) -> bool:
        """Only a rank's share of a batch may have none."""
        return 0 not in self.x[0].shape

    def map(self, change: Callable[[Values], Values]) -> "Batch":
        target, weight = (
            [None if each is None else change(each) for each in role] for role in (self.target, self.weight)
        )
        return Batch(list(map(change, self.x)), target, weight)


class StepLoss(NDArrayOperatorsMixin):
    """The loss of one step. Making it does not wait for the device; `float()`, arithmetic and comparisons do."""

    __array_ufunc__: Any  # there is none, so the operators go by way of `__array__`

    def __init__(self, read: Callable[[], Array], sheet: Sheet) -> None:
        """`read` gives the bytes of a plan's `results`."""
        self._read, self._sheet = read, sheet

    @cached_property
    def _results(self) -> Array:
        raw = self._read()
        self._read = raw.copy  # lets go of the device, and still serves a thread that is here too
        return arrays.decode(raw, self._sheet.dtype).astype(np.float64)

    def sums(self) -> Array:
        """They add up over batches, and `Sheet.figures` turns them into losses."""
        return self._sheet.additive(self._results)

    def __float__(self) -> float:
        return float(self._results[0])

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    def __bool__(self) -> bool:
        return bool(float(self))

    def __hash__(self) -> int:
        return hash(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __iadd__(self, other: Any) -> Any:
        return NotImplemented  # as for a float, `loss += 1` makes a new number

    __isub__ = __imul__ = __itruediv__ = __iadd__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(float(self), dtype)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        return repr(float(self))
