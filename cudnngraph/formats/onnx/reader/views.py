"""Reshapes and transposes, put off until a layer needs the elements moved. Most chains of them cancel out first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....core.checks import MAX_SPATIAL_AXES, Dims
from ....core.lazy import cached_property
from ....core.wording import show_dims
from ....graph import ops
from ....graph.polynomials import is_whole, quotients
from ....graph.sizes import Formula, Size, Sizes, compute, dims_in
from .formulas import MismatchError, now, product
from .values import Draft, Value, apply, lent

MOST_AXES = MAX_SPATIAL_AXES + 2  # of a layer that computes
Groups = tuple[Dims, ...]
Assume = Callable[[str, Size, Size], None]


@dataclass(frozen=True, eq=False)
class Viewed(Value):
    """x, reshaped to `factors`. Each axis of the tensor is then made of some of those, outermost first."""

    x: Draft
    factors: Sizes  # none is 1
    axes: Groups

    @classmethod
    def of(cls, name: str, x: Draft, factors: Sequence[Size], axes: Sequence[Sequence[int]]) -> Value:
        dims = tuple(now(product(factors[index] for index in axis)) for axis in axes)
        view = cls(name, dims, x, tuple(factors), tuple(map(tuple, axes)))
        return x if view.in_order and view.sizes == x.sizes else view

    @cached_property
    def sizes(self) -> Sizes:
        return tuple(product(self.factors[index] for index in axis) for axis in self.axes)

    @property
    def order(self) -> list[int]:
        return [index for axis in self.axes for index in axis]

    @property
    def in_order(self) -> bool:
        return self.order == sorted(self.order)

    @property
    def keeps_samples(self) -> bool:
        """Whether it only reshapes each sample of x."""
        return self.in_order and self.sizes[:1] == self.x.sizes[:1]

    @cached_property
    def draft(self) -> Draft:
        return _shuffled(self) or self.copied(self.sizes)

    def copied(self, sizes: Sizes | None) -> Draft:
        """A draft with its elements in its order: of these sizes, or else of any."""
        x = self.x
        if self.in_order:
            return x if sizes is None else _in_other_dims(self.name, x, sizes)
        if self.factors == tuple(size for size in x.sizes if size != 1):
            long, spare = ([axis for axis, size in enumerate(x.sizes) if (size == 1) == one] for one in (False, True))
            split, order = x.sizes, []
            for axis in self.axes:
                order += [long[index] for index in axis] or ([spare.pop(0)] if spare else [])
            order += spare
        else:
            split, order = _runs(self.factors, self.order)
        moved = tuple(split[axis] for axis in order)
        views = [each if each not in (None, own) else () for each, own in ((split, x.sizes), (sizes, moved))]
        settings, inputs = lent([size for each in views for size in _with_rest(each or (), x)], x)
        first, last = settings[: len(views[0] or ())], settings[len(views[0] or ()) :]
        y = apply(self.name, ops.Transpose(axes=tuple(order), split=first or None, dims=last or None), *inputs)
        return replace(y, known=sizes or moved)

    def over(self, name: str, y: Draft) -> Value:
        """The same view of another draft of the size of x."""
        return Viewed.of(name, y, self.factors, self.axes)


def as_view(value: Value) -> Viewed:
    return value if isinstance(value, Viewed) else _plain(value.name, value.draft, value.sizes)


def _plain(name: str, x: Draft, sizes: Sizes) -> Viewed:
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    axes = tuple((long.index(axis),) if axis in long else () for axis in range(len(sizes)))
    return Viewed(name, tuple(map(now, sizes)), x, tuple(sizes[axis] for axis in long), axes)


def transposed(name: str, value: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return value
    view = as_view(value)
    return Viewed.of(name, view.x, view.factors, [view.axes[axis] for axis in order])


def reshaped(name: str, value: Value, wanted: Sequence[Size | None], assume: Assume) -> Value:
    """None is the axis that takes the rest."""
    if tuple(wanted) == value.sizes:
        return value
    view, given = as_view(value), [size for size in wanted if size is not None]
    total, taken = product(value.sizes), product(given)
    if min(map(now, given), default=1) < 1 or (now(total) % now(taken) if None in wanted else now(total - taken)):
        shown = show_dims(-1 if size is None else now(size) for size in wanted)
        gap = compute("mod", total, taken) if None in wanted and now(taken) else total - taken
        raise MismatchError(f"{show_dims(value.dims)} cannot be reshaped to {shown}.", [gap])
    for start in (as_view(view.x), view) if view.in_order else (view,):
        if (pieces := matched([start.factors[index] for index in start.order], wanted, assume)) is not None:
            ranked = sorted(range(len(pieces)), key=lambda index: start.order[pieces[index].old])
            factors = [pieces[index] for index in ranked]
            axes = [
                [ranked.index(index) for index, piece in enumerate(pieces) if piece.new == axis]
                for axis in range(len(wanted))
            ]
            return Viewed.of(name, view.x, [piece.size for piece in factors], axes)
    sizes = tuple(total // taken if size is None else size for size in wanted)
    assume("its number of elements", product(sizes), total)
    plain = _plain(name, view.copied(None), sizes)
    return plain.over(name, plain.x)


class Piece(NamedTuple):
    """A factor that two shapes have in common, and the axis that it is part of in each."""

    size: Size
    old: int
    new: int


def matched(old: Sequence[Size], new: Sequence[Size | None], assume: Assume) -> list[Piece] | None:
    """The factors of both shapes, in order, if the same ones serve at every size.

    Where one shape has h and the other (h // 8, 8), they do once h is assumed to be a multiple of 8.
    """
    rest = new.index(None) if None in new else len(new)
    waiting = [(size, index) for index, size in enumerate(old) if size != 1]
    ends: tuple[list[Piece], list[Piece]] = [], []
    equal = []
    for end, axes in ((0, range(rest)), (-1, range(len(new) - 1, rest, -1))):
        for axis in axes:
            wanted = new[axis]
            while wanted is not None and wanted != 1:
                if not waiting:
                    return None
                size, index = waiting[end]
                if (more := _quotient(wanted, size)) is not None:
                    equal.append((wanted, size * more))
                    wanted = more
                    del waiting[end]
                elif (left := _quotient(size, wanted) or _other_part(size, wanted, new)) is not None:
                    equal.append((wanted * left, size))
                    waiting[end], size, wanted = (left, index), wanted, 1
                else:
                    return None
                ends[end].append(Piece(size, index, axis))
    if waiting and rest == len(new):
        return None
    for pair in equal:
        assume("the size that it splits or joins", *pair)
    return [*ends[0], *(Piece(size, index, rest) for size, index in waiting), *reversed(ends[1])]


def _quotient(size: Size, divisor: Size) -> Size | None:
    if is_whole(exact := compute("divide", size, divisor)):
        return exact
    if isinstance(size, Formula) and isinstance(divisor, Formula):
        ratio = compute("divide", _unrounded(size), _unrounded(divisor))
        if isinstance(ratio, int) and now(size) == ratio * now(divisor):
            return ratio
    return None


def _other_part(size: Size, part: Size, shape: Sequence[Size | None]) -> Size | None:
    """size // part, if that is in the shape too and nothing is left over now."""
    return size // part if size // part in shape and now(size) % now(part) == 0 else None


def _unrounded(size: Size) -> Size:
    for part, coefficient in quotients(size):
        size += (compute("divide", *part.arguments) - compute("floor_divide", *part.arguments)) * coefficient
    return size


def _runs(factors: Sequence[Size], order: Sequence[int]) -> tuple[Sizes, list[int]]:
    """The same permutation, with factors that stay together made one."""
    order = [index for index in order if factors[index] != 1]
    ranks = [sorted(order).index(index) for index in order]
    firsts = [index for at, index in enumerate(order) if at == 0 or ranks[at] != ranks[at - 1] + 1]
    starts = sorted(firsts)
    runs = (product(factors[start:stop]) for start, stop in zip(starts, [*starts[1:], None], strict=True))
    return tuple(runs), [starts.index(index) for index in firsts]


def _in_other_dims(name: str, x: Draft, sizes: Sizes) -> Draft:
    if sizes == x.sizes:
        return x
    if sizes[:1] == x.sizes[:1] and 2 <= len(sizes) <= MOST_AXES >= len(x.dims) and not dims_in(*sizes[1:]):
        return apply(name, ops.Reshape(sample=tuple(map(now, sizes[1:]))), x)
    dims, inputs = lent(_with_rest(sizes, x), x)
    return replace(apply(name, ops.View(dims=dims), *inputs), known=sizes)


def _with_rest(sizes: Sizes, x: Draft) -> list[Size]:
    """With -1 for a size that no other value then has to lend."""
    foreign = [size for size in sizes if isinstance(size, Formula) and size not in x.sizes]
    return [-1 if [size] == foreign else size for size in sizes]


def _shuffled(view: Viewed) -> Draft | None:
    """The layer for a view that is a pixel shuffle, or its inverse."""
    x, rank = view.x, len(view.dims)
    if view.in_order or not 2 < rank == len(x.dims) <= MOST_AXES or view.sizes[0] != x.sizes[0]:
        return None
    small, large = sorted((x, view), key=lambda each: each.dims[2])
    factor, axes = large.dims[2] // small.dims[2], rank - 2
    deep = (*large.sizes[:2], *[factor] * axes, *small.sizes[2:])
    order = [0, 1, *(axis + shift for axis in range(2, rank) for shift in (axes, 0))]
    if small is view:
        deep, order = tuple(deep[index] for index in order), [order.index(index) for index in range(len(order))]
    fits = factor > 1 and tuple(size * factor for size in small.dims[2:]) == large.dims[2:]
    if not fits or dims_in(x.sizes[1], view.sizes[1]) or _runs(deep, order) != _runs(view.factors, view.order):
        return None
    op = ops.PixelShuffle(factor=factor) if small is x else ops.PixelUnshuffle(factor=factor)
    return replace(apply(view.name, op, x), known=view.sizes)
