"""From what a caller passes to a stream of batches."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from ..core import checks
from ..core.errors import ArgumentError, ShapeError
from ..graph.ends import number_inputs
from ..graph.losses import Target
from ..graph.lowering import Lowering
from ..graph.site import name_hash
from ..interchange import arrays
from ..interchange.arrays import Array
from ..runtime.batch import Batch, Values
from ..runtime.model import Position
from ..runtime.plans import Plans
from .ranks import ALONE, Ranks

SAME_DATA = "Give every rank the same data, in the same order: each takes its own share."


ArrayReader = Callable[[str, Any], Values]  # takes up a caller's array in the role "x", "target" or "weight"


def source_for(plans: Plans, metrics: Any = (), augment: Any = None) -> ArrayReader:
    """Arrays stay on the device, but for those that NumPy code is to read."""
    on_host = ("x", "target", "weight") if augment else ("target",) if metrics else ()
    return lambda role, value: (arrays.real_array if role in on_host else plans.source)(role, value)


def as_inputs(lowering: Lowering, x: Any, source: ArrayReader) -> list[Values]:
    dims = lowering.input_dims
    found = [x] if len(dims) == 1 and _is_one_sample(x, len(dims[0])) else _one_each("x", x, len(dims), "inputs")
    graph, given = lowering.graph, [source("x", each) for each in found]
    pairs = zip(graph.inputs, given, strict=True)
    return [each[:, None] if each.ndim == 1 and name in number_inputs(graph) else each for name, each in pairs]


def as_batch(lowering: Lowering, source: ArrayReader, x: Any, target: Any, weight: Any = None) -> Batch:
    """`train_step`'s arguments, checked."""
    names, losses = lowering.graph.outputs, lowering.losses
    samples_listed = len(names) == len(lowering.input_dims) == 1 and _is_one_sample(x, len(lowering.input_dims[0]))

    def per_output(role: str, given: Any) -> list[Array | None]:
        if given is None and not takes_targets(lowering):
            return [None] * len(names)
        found = [given] if samples_listed else _one_each(role, given, len(names), "outputs")
        for name, loss, kind, each in zip(names, losses, lowering.targets, found, strict=True):
            if each is not None and not loss and any(losses):
                raise ArgumentError(f'output "{name}" has no loss, so its {role} must be None.')
            if each is not None and loss and role == "target" and kind is Target.NONE:
                raise ArgumentError(f'the loss of output "{name}" is its own mean, so its target must be None.')
            if each is None and role == "target" and kind is not Target.NONE:
                raise ArgumentError(f'output "{name}" needs a target. For an autoencoder, pass x again.')
        return [None if each is None else source(role, each) for each in found]

    return Batch(
        as_inputs(lowering, x, source),
        per_output("target", target),
        () if weight is None else per_output("weight", weight),
    )


def takes_targets(lowering: Lowering) -> bool:
    return any(target is not Target.NONE for target in lowering.targets)


def holds_batches(lowering: Lowering, source: ArrayReader, data: Any) -> bool:
    """Whether `data` is an iterable of (x, target), and not x or one (x, target). Any may be lists or tuples."""
    if not isinstance(data, list | tuple):
        return isinstance(data, Iterable) and not isinstance(data, str) and not hasattr(data, "shape")
    if not data or not isinstance(data[0], list | tuple) or len(data[0]) not in (2, 3):
        return False
    try:
        return len(as_inputs(lowering, data[0][0], source)[0].shape) == len(lowering.input_dims[0])
    except ArgumentError:  # not the x of a batch, so one of several inputs
        return False


def is_iterable(lowering: Lowering, source: ArrayReader, x: Any, target: Any) -> bool:
    """Whether the arguments of `fit` or `evaluate` are batches, and not arrays."""
    return target is None and (takes_targets(lowering) or not lowering.scored or holds_batches(lowering, source, x))


def _lone_shape(given: Any) -> Any:
    """The shape of the array in [array], or None for anything else."""
    return getattr(given[0], "shape", None) if isinstance(given, list | tuple) and len(given) == 1 else None


def _is_one_sample(x: Any, rank: int) -> bool:
    """[array] is a list of one input, unless it has an axis too few."""
    shape = _lone_shape(x)
    return shape is not None and len(shape) == rank - 1


def _one_each(role: str, given: Any, count: int, what: str) -> Sequence[Any]:
    if count == 1:
        is_listed = _lone_shape(given) or (isinstance(given, list | tuple) and len(given) == 1 and given[0] is None)
        return [given[0] if is_listed else given]
    if not isinstance(given, list | tuple) or len(given) != count:
        raise ArgumentError(f"there are {count} {what}, so {role} must be a list of {count}.")
    return list(given)


class Samples:
    """Arrays that hold the same number of samples."""

    def __init__(self, lowering: Lowering, whole: Batch) -> None:
        self._layout = lowering.graph.layout
        self._whole = whole
        ranks = [len(lowering.slots[name].dims) for name in lowering.graph.outputs]
        roles = zip((whole.x, whole.target, whole.weight), (map(len, lowering.input_dims), ranks, ranks), strict=True)
        # Labels lack a channel axis, so in CHWN the batch is last whatever their rank.
        self._axes = [
            [-1 if self._layout.batch_axis(rank) else 0 for rank, _ in zip(each, role, strict=False)]
            for role, each in roles
        ]
        counts = {array.shape[axis] if array.ndim else 0 for array, axis in self._arrays()}
        if len(counts) > 1 or 0 in counts:
            shapes = ", ".join(str(array.shape) for array, _ in self._arrays())
            raise ShapeError(f"arrays of shapes {shapes} do not hold the same number of samples in {self._layout}.")
        self.count: int = counts.pop()

    def take(self, which: slice | Array) -> Batch:
        def pick(array: Array | None, axis: int) -> Any:
            return None if array is None else array[..., which] if axis else array[which]

        roles = zip((self._whole.x, self._whole.target, self._whole.weight), self._axes, strict=True)
        x, target, weight = (list(map(pick, role, axes)) for role, axes in roles)
        return Batch(x, target, weight)

    def in_order(self, size: int, ranks: Ranks = ALONE) -> Iterator[Batch]:
        """This rank's share, in batches."""
        share = ranks.share(self.count)
        return (self.take(slice(start, min(start + size, share.stop))) for start in share[::size])

    def require_same(self, ranks: Ranks) -> None:
        """Data that was split among the ranks beforehand would be split again, and most of it lost."""
        if ranks.size > 1:
            checksum = zlib.crc32(arrays.real_array("x", self.take(slice(1)).x[0]).tobytes())
            ranks.require_same(f"{self.count} samples (the first with checksum {checksum:08x})", SAME_DATA)

    def _arrays(self) -> Iterator[tuple[Array, int]]:
        for role, axes in zip((self._whole.x, self._whole.target, self._whole.weight), self._axes, strict=True):
            yield from ((array, axis) for array, axis in zip(role, axes, strict=True) if array is not None)


class ArrayBatches:
    """This rank's share of each batch of some arrays, pass after pass."""

    def __init__(
        self, lowering: Lowering, samples: Samples, size: int, shuffle: bool, position: Position, ranks: Ranks = ALONE
    ) -> None:
        samples.require_same(ranks)
        ranks.require_same(f"batch={size}, shuffle={shuffle}", "The batch is that of all the ranks together.")
        self._samples, self._size, self._shuffle, self._position, self._ranks = samples, size, shuffle, position, ranks
        self._seed = ranks.from_first(lowering.seed)
        position.passes, position.offset, position.samples = ranks.from_first(astuple(position))
        # A last batch of one sample joins the one before, where batch norm could not train on it.
        self._least = min(size, _least_samples(lowering))
        if position.samples != samples.count or position.offset >= samples.count:
            position.passes += position.offset > 0
            position.offset, position.samples = 0, samples.count

    def steps_left(self) -> int:
        whole, rest = divmod(self._samples.count - self._position.offset, self._size)
        return max(whole + (rest >= self._least), 1)

    def rest_of_pass(self) -> Iterator[Batch]:
        position, count = self._position, self._samples.count
        random = np.random.default_rng(name_hash(self._seed, f"shuffle:{position.passes}"))
        order = random.permutation(count) if self._shuffle else np.arange(count)
        for left in range(self.steps_left(), 0, -1):
            start = position.offset
            stop = start + self._size if left > 1 else count
            position.passes, position.offset = position.passes + (stop == count), stop % count
            share = self._ranks.share(stop - start, self._least)
            yield self._samples.take(order[start + share.start : start + share.stop])


class IterableBatches:
    """This rank's share of each batch of a list, loader or generator."""

    def __init__(self, lowering: Lowering, source: ArrayReader, batches: Iterable[Any], ranks: Ranks = ALONE) -> None:
        if not isinstance(batches, Iterable) or isinstance(batches, str) or hasattr(batches, "shape"):
            raise ArgumentError(
                "pass arrays x and target (x again, for an autoencoder), or an iterable of (x, target)."
            )
        self._lowering, self._source, self._batches, self._ranks = lowering, source, batches, ranks
        self._least = _least_samples(lowering) if ranks.size > 1 else 1

    def steps_left(self) -> int | None:
        try:
            return len(self._batches)  # type: ignore[arg-type]
        except (TypeError, OverflowError):  # a generator, or a loader over one
            return None

    def rest_of_pass(self) -> Iterator[Batch]:
        spent = True
        for arguments in self._batches:
            spent = False
            yield self._share(from_arguments(self._lowering, self._source, arguments, "each batch"))
        self._ranks.require_same("no more batches", SAME_DATA)
        if spent:
            raise ArgumentError(
                "the iterable of batches is empty or spent. For more than one pass, give a list or a loader, "
                "or an endless generator with steps_per_epoch."
            )

    def _share(self, batch: Batch) -> Batch:
        if self._ranks.size == 1:
            return batch
        samples = Samples(self._lowering, batch)
        samples.require_same(self._ranks)
        share = self._ranks.share(samples.count, self._least)
        return samples.take(slice(share.start, share.stop))


def _least_samples(lowering: Lowering) -> int:
    return 1 if lowering.trains_on_one_sample() else 2


def _is_x_alone(lowering: Lowering, given: Any) -> bool:
    """Where no loss takes a target, whether this is an array for each input, as a loader of images gives them."""
    arrays = given if isinstance(given, list | tuple) else [given]
    is_x = len(arrays) == len(lowering.input_dims) and all(hasattr(each, "shape") for each in arrays)
    return is_x and bool(lowering.scored) and not takes_targets(lowering)


def from_arguments(lowering: Lowering, source: ArrayReader, arguments: Any, what: str) -> Batch:
    if _is_x_alone(lowering, arguments):
        return as_batch(lowering, source, arguments, None)
    if not isinstance(arguments, list | tuple) or len(arguments) not in (2, 3):
        raise ArgumentError(f"{what} must be (x, target) or (x, target, weight), not {type(arguments).__name__}.")
    return as_batch(lowering, source, *arguments)


def from_data(
    plans: Plans, source: ArrayReader, x: Any, target: Any, size: int | None, shuffle: bool, ranks: Ranks
) -> ArrayBatches | IterableBatches:
    lowering, shuffle = plans.lowering, checks.boolean("shuffle", shuffle)
    if is_iterable(lowering, source, x, target):
        if size is not None:
            raise ArgumentError("batch= cuts up arrays x and target; an iterable's batches are taken as they come.")
        return IterableBatches(lowering, source, x, ranks)
    whole = plans.checked_targets(as_batch(lowering, source, x, target))
    size = lowering.input_dims[0][0] if size is None else checks.integer("batch", size)
    return ArrayBatches(lowering, Samples(lowering, whole), size, shuffle, plans.model.position, ranks)
