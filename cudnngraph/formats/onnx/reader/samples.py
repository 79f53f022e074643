"""Whether layers keep samples apart, so that a batch can be cut up or filled out.

Each value is followed from the inputs on. Its samples must lie along one axis, which is (blocks, samples, step): a join
along the batch makes more blocks, and heads or windows that are folded into the batch make a longer step. Whatever is
not seen to leave them so counts as mixing them.
"""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....graph import ops
from ....graph.ops.base import Pointwise, Reach
from ....graph.ops.sized import resolved
from ....graph.polynomials import is_whole
from ....graph.sizes import Size, Sizes, compute, dims_in, substitute
from .call import Context
from .formulas import Assumption, now, product
from .messages import title
from .values import Draft, ancestors

TRIED_BATCHES = (2, 3, 4099)  # for a size whose formula does not show how it grows


class _MixedError(Exception):
    pass


class Counts(NamedTuple):
    """The multiples of `least` that divide `most`. Only a constant that is spread over the batch suits several."""

    least: Size
    most: Size


class Place(NamedTuple):
    """Where a value has its samples."""

    axis: int
    blocks: Counts


def conditions(context: Context, outputs: Sequence[Draft]) -> list[Assumption]:
    """The sizes at which samples stay apart, or else that the batch stays as it is."""
    first = context.starts[0]
    if isinstance(first.sizes[0], int):
        return []
    follower = _Follower(first)
    titles = {node.name or node.output[0]: title(node) for node in context.source.nodes if node.output}
    places: dict[Draft, Place | None] = {}
    try:
        for draft in ancestors(outputs, with_lenders=False):
            follower.subject = title(draft.node) if draft.node else titles.get(draft.name, f'"{draft.name}"')
            places[draft] = follower.place(draft, [places[each] for each in draft.data])
        for name, draft in zip(context.source.outputs, outputs, strict=True):
            follower.subject = f'output "{name}"'
            _require((place := places[draft]) and place.axis == 0)
    except (_MixedError, ArithmeticError):
        return [Assumption(f"{follower.subject}: the batch, whose samples it mixes,", first.dims[0], first.sizes[0])]
    return follower.assumptions


def _require(is_apart: object) -> None:
    if not is_apart:
        raise _MixedError


class _Follower:
    """What formulas do not prove is decided at the size in hand, and noted in `assumptions`."""

    def __init__(self, first: Draft) -> None:
        self._first, self.subject = first, ""
        self.assumptions: list[Assumption] = []
        self._growths: dict[Size, tuple[Size, bool]] = {}

    def place(self, y: Draft, given: Sequence[Place | None]) -> Place | None:
        """None for a value that is the same at every batch. `given` are the places of its data."""
        if not (op := y.op):
            return Place(0, Counts(1, 1))
        sizes = tuple(each.sizes for each in y.inputs)
        held = [(index, place) for index, place in enumerate(given) if place]
        if held and isinstance(op, ops.View | ops.Reshape):
            return self._reshaped(held[0][1], sizes[0], y.sizes)
        if held and isinstance(op, ops.Transpose):
            split, order = op.permutation(sizes)
            axis, blocks = self._reshaped(held[0][1], sizes[0], split)
            return self._reshaped(Place(order.index(axis), blocks), tuple(split[each] for each in order), y.sizes)

        own = self._batch_axis(y.sizes)
        _require(not any(self._growth(each)[1] for each in _offsets(op, sizes, own)))
        if own is None:
            _require(not held)
            return None
        rows = self._single(y.sizes[own])
        if not held:
            _require(isinstance(op, ops.Expand | ops.Repeat))
            return Place(own, Counts(1, self._divided(rows, self._single(sizes[0][own]))))
        _require(all(place.axis == own and own not in _worked_axes(op, y, index) for index, place in held))
        if not (isinstance(op, ops.Repeat) or own in _cut_axes(op)):
            return Place(own, functools.reduce(self._both, (place.blocks for _, place in held)))
        each_steps = (self._cofactors(place.blocks, self._single(sizes[index][own])) for index, place in held)
        steps = functools.reduce(self._both, each_steps)
        if isinstance(op, ops.Slice):
            start, _, stride = op.ranges(sizes)[own]
            steps = self._sliced(steps, start, stride, self._single(sizes[0][own]), rows)
        return Place(own, self._cofactors(self._both(steps, Counts(1, rows)), rows))

    def _sliced(self, steps: Counts, start: Size, stride: int, before: Size, after: Size) -> Counts:
        """A slice may take whole blocks, or the same rows of every step."""
        first, grows = self._growth(start)
        if stride == 1 and grows:
            return self._both(steps, Counts(1, first))
        _require(not grows and isinstance(first, int) and first < stride)
        if stride == 1:
            return steps
        _require(now(before) == now(after) * stride)
        return Counts(*(self._divided(each, stride) for each in self._both(steps, Counts(stride, before))))

    def _reshaped(self, place: Place, old: Sizes, new: Sizes) -> Place:
        """The number of blocks in the whole value stays."""
        if (axis := self._batch_axis(new)) is None:
            raise _MixedError
        before, outer = (product(map(self._single, each)) for each in (old[: place.axis], new[:axis]))
        had = Counts(*(before * each for each in place.blocks))
        blocks = self._both(had, Counts(outer, outer * self._single(new[axis])))
        return Place(axis, Counts(*(self._divided(each, outer) for each in blocks)))

    # Sizes

    def _batch_axis(self, sizes: Sizes) -> int | None:
        axes = [axis for axis, size in enumerate(sizes) if self._growth(size)[1]]
        _require(len(axes) < 2)
        return axes[0] if axes else None

    def _single(self, size: Size) -> Size:
        return self._growth(size)[0]

    def _growth(self, size: Size) -> tuple[Size, bool]:
        """A size at a batch of 1, and whether it is in proportion to the batch. If not, it must stay as it is."""
        if size not in self._growths:
            self._growths[size] = self._new_growth(size)
        return self._growths[size]

    def _new_growth(self, size: Size) -> tuple[Size, bool]:
        first, batch = self._first, (self._first, 0)
        if batch not in dims_in(size):
            return size, False

        def at(count: int) -> Size:
            return substitute(size, lambda draft, axis: count if (draft, axis) == batch else draft.dims[axis])

        single = substitute(size, lambda draft, axis: 1 if (draft, axis) == batch else draft.sizes[axis])
        grows = at(2) != at(1)
        _require(all(at(count) == at(1) * (count if grows else 1) for count in TRIED_BATCHES))
        self._assume(size, single * first.sizes[0] if grows else single)
        return single, grows

    def _both(self, a: Counts, b: Counts) -> Counts:
        least, most = self._ordered(a.least, b.least)[1], self._ordered(a.most, b.most)[0]
        self._divided(most, least)
        return Counts(least, most)

    def _cofactors(self, counts: Counts, rows: Size) -> Counts:
        """The steps that go with these numbers of blocks, or the other way round."""
        return Counts(self._divided(rows, counts.most), self._divided(rows, counts.least))

    def _ordered(self, a: Size, b: Size) -> tuple[Size, Size]:
        """So that the first divides the second."""
        if is_whole(compute("divide", a, b)) or (now(b) < now(a) and not is_whole(compute("divide", b, a))):
            a, b = b, a
        self._divided(b, a)
        return a, b

    def _divided(self, size: Size, divisor: Size) -> Size:
        if is_whole(exact := compute("divide", size, divisor)):
            return exact
        _require(now(size) % now(divisor) == 0)
        self._assume(size, size // divisor * divisor)
        return size // divisor

    def _assume(self, theirs: Size, ours: Size) -> None:
        self.assumptions.append(Assumption(f"{self.subject}: a size that keeps its samples apart", theirs, ours))


def _offsets(op: ops.Op, sizes: tuple[Sizes, ...], batch_axis: int | None) -> Sequence[Size]:
    """The settings that the sizes of its output do not give away."""
    if isinstance(op, ops.Slice):
        return [start for axis, (start, _, _) in enumerate(op.ranges(sizes)) if axis != batch_axis]
    if isinstance(op, ops.Sized) and not isinstance(op, ops.Expand | ops.Repeat):
        return resolved(op.formulas, sizes)
    return ()


def _cut_axes(op: ops.Op) -> Collection[int]:
    return op.axes if isinstance(op, ops.Slice) else (op.axis,) if isinstance(op, ops.Join) else ()


def _worked_axes(op: ops.Op, y: Draft, index: int) -> Collection[int]:
    """Those along which elements of this input meet or move, other than by slices, joins and repeats."""
    slots = tuple(each.slot for each in y.inputs)
    rank = len(slots[index].dims)
    match op:
        case ops.Softmax():
            return range(1, rank) if op.flattens else (op.axis,)
        case ops.Reduction():
            return op.axes(slots[0])
        case ops.Take():
            return (op.axis,)
        case ops.Interpolate():
            return op.axes
        case ops.PadAxes():
            return [axis for axis, pair in enumerate(op.pairs) if tuple(pair) != (0, 0)]
        case ops.MatMul():
            return (rank - 1 - index,)
        case Pointwise() | ops.ScaleBySize() | ops.Slice() | ops.Join() | ops.Expand() | ops.Repeat():
            return ()
    spatial = [axis for axis, reach in enumerate(op.reach(slots), 2) if reach != Reach()]
    has_channels_apart = isinstance(op, ops.InstanceNorm | ops.GlobalPool | ops.Pad | ops.Upsample | ops.Resize)
    return spatial if has_channels_apart else [1, *spatial]
