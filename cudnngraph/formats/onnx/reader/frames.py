"""The axes in which a layer takes a tensor.

A node on a view can mostly work on the draft behind it, along other axes, and give a view of its result. That is how a
channels-last stretch of a file, or a sequence of tokens, runs without a copy.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ....core.errors import UnsupportedError
from ....graph.sizes import Size, Sizes
from .call import Call
from .formulas import now, product
from .lifting import is_trained, lifted
from .values import Constant, Draft, Empty, Item, Value
from .views import MOST_AXES, Viewed, as_view, matched

Member = tuple[int, int]  # an axis of the tensor, and one of its parts


@dataclass(frozen=True)
class Frame:
    call: Call
    parts: Sequence[Sizes]  # of each axis of the tensor
    members: Sequence[Sequence[Member]]  # of each axis of the layer's input

    def axes(self, *own: int) -> tuple[int, ...]:
        """The layer's axes that hold these of the tensor."""
        return tuple(index for index, group in enumerate(self.members) if any(axis in own for axis, _ in group))

    def holds_alone(self, axis: int) -> bool:
        return len(self.parts[axis]) == 1 and any(list(group) == [(axis, 0)] for group in self.members)

    def with_size(self, axis: int, size: Size) -> "Frame":
        return replace(self, parts=[(size,) if index == axis else own for index, own in enumerate(self.parts)])

    def enter(self, item: Item) -> Draft | Constant:
        """An operand of the tensor's rank, in the layer's axes."""
        split: dict[Member, Size] = {}
        for axis, (size, parts) in enumerate(zip(item.sizes, self.parts, strict=True)):
            is_spread = size == 1 or now(size) < now(product(parts))
            own = [size] if len(parts) == 1 else [1] * len(parts) if is_spread else parts
            split |= {(axis, index): part for index, part in enumerate(own)}
        order = [list(split).index(member) for group in self.members for member in group]
        sizes = [product(split[member] for member in group) for group in self.members]
        if isinstance(item, Constant):
            entered = item.reshaped(list(map(now, split.values()))).transposed(order).reshaped(list(map(now, sizes)))
            if entered.origin or not item.origin or not is_trained(self.call, item):
                return entered
            item = lifted(self.call, item)
        return self.call.reshaped(self.call.transposed(self.call.reshaped(item, [*split.values()]), order), sizes).draft

    def draft(self, item: Item) -> Draft:
        return lifted(self.call, self.enter(item)).draft

    def leave(self, y: Draft) -> Value:
        """The tensor that a layer's output stands for."""
        factors: dict[Member, Size] = {}
        for group, size in zip(self.members, y.sizes, strict=True):
            for axis, index in group if size != 1 else ():
                if (part := size if len(group) == 1 else self.parts[axis][index]) != 1:
                    factors[axis, index] = part
        places = {member: place for place, member in enumerate(factors)}
        axes = [[places[each] for each in sorted(places) if each[0] == axis] for axis in range(len(self.parts))]
        return Viewed.of(self.call.name, y, list(factors.values()), axes)


def frame_of(
    call: Call, item: Item, roles: Sequence[Hashable] = (), alone: Collection[int] = (), sizes: Sizes | None = None
) -> Frame:
    """A frame in which only axes of one role share an axis, and those in `alone` have one each.

    `sizes` are the result's, if it has more than `item` on an axis of size 1.
    """
    sizes = item.sizes if sizes is None else sizes
    roles = [(axis,) if axis in alone else (None, roles and roles[axis]) for axis in range(len(sizes))]
    needed = [axis for axis, size in enumerate(sizes) if size != 1 or axis in alone]
    own = _own_frame(call, item, needed, sizes)
    unmixed = own and all(len({roles[axis] for axis, _ in group}) < 2 for group in own.members)
    if own and unmixed and all(map(own.holds_alone, alone)):
        return own
    groups = [[axis] for axis in range(len(sizes))]
    if len(groups) > MOST_AXES:
        groups = [[axis] for axis in needed]
    if len(groups) > MOST_AXES:
        groups = [list(run) for _, run in groupby(needed, roles.__getitem__)]
    if len(groups) > MOST_AXES:
        groups = [[axis for axis in needed if roles[axis] == role] for role in dict.fromkeys(roles)]
    if len(groups) > MOST_AXES:
        raise UnsupportedError(f"it treats more than {MOST_AXES} axes differently, which is not supported.")
    spare: list[list[int]] = [[]] * (2 - len(groups))
    return _frame(call, sizes, groups + spare if call.context.reads_batch(*sizes) else spare + groups)


def outermost_channels(call: Call, value: Value, axis: int) -> Frame | None:
    """The value's own frame, if this axis is the outermost part of a fixed number of channels."""
    own = _own_frame(call, value, [axis], value.sizes)
    fits = own and len(own.parts[axis]) == 1 and own.members[1][:1] == [(axis, 0)]
    return own if fits and isinstance(as_view(value).x.sizes[1], int) else None


def channels_frame(call: Call, item: Item, axis: int) -> Frame:
    """A frame in which this axis is the channels."""
    own = _own_frame(call, item, [axis], item.sizes)
    if own and own.holds_alone(axis) and own.axes(axis) == (1,):
        return own
    others = [each for each in range(len(item.dims)) if each != axis]
    last = MOST_AXES - 2
    return _frame(call, item.sizes, [others[:1], [axis], *([each] for each in others[1:last]), *_some(others[last:])])


def on_elements(call: Call, value: Value, layers: Callable[[Draft], Draft]) -> Value:
    """`layers` treat each element alone, so any frame will do."""
    if isinstance(value, Empty):
        return value
    view = as_view(value)
    if len(view.x.dims) <= MOST_AXES:
        return view.over(call.name, layers(view.x))
    frame = frame_of(call, value)
    return frame.leave(layers(frame.draft(value)))


def _some(axes: list[int]) -> list[list[int]]:
    return [axes] if axes else []


def _frame(call: Call, sizes: Sizes, groups: Sequence[Sequence[int]]) -> Frame:
    placed = {axis for group in groups for axis in group}
    parts = [(size,) if axis in placed else () for axis, size in enumerate(sizes)]
    return Frame(call, parts, [[(axis, 0) for axis in group] for group in groups])


def _own_frame(call: Call, item: Item, needed: Sequence[int], sizes: Sizes) -> Frame | None:
    """That of the draft behind a value, if its axes are whole factors of the view, with room for all in `needed`."""
    if isinstance(item, Constant) or len((view := as_view(item)).x.dims) > MOST_AXES:
        return None
    pieces = matched(view.factors, view.x.sizes, call.assume)
    if pieces is None or len(pieces) != len(view.factors):
        return None
    parts: list[Sizes] = []
    firsts: dict[int, Member] = {}  # by the factor that each starts with
    for axis, factors in enumerate(view.axes):
        own: list[Size] = []
        for at, index in enumerate(factors):
            if at and factors[at - 1] == index - 1 and pieces[index - 1].new == pieces[index].new:
                own[-1] *= view.factors[index]
            else:
                firsts[index] = axis, len(own)
                own.append(view.factors[index])
        parts.append(tuple(own))
    members = [[firsts[at] for at in sorted(firsts) if pieces[at].new == axis] for axis in range(len(view.x.dims))]
    empty, units = [group for group in members if not group], [axis for axis, own in enumerate(parts) if not own]
    if len(units) != len(empty):
        units = [axis for axis in units if axis in needed]
    for axis, group in zip(units, empty, strict=False):
        parts[axis] = (sizes[axis],)
        group.append((axis, 0))
    return Frame(call, parts, members) if len(units) <= len(empty) else None
