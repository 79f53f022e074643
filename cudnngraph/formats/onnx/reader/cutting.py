"""Nodes that take parts of a tensor, join tensors or pad them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ....core.checks import MAX_BRANCHES, MAX_SIZE
from ....core.errors import FormatError, ShapeError, UnsupportedError
from ....graph import ops
from ....graph.resampling import PadMode
from ....graph.sizes import Formula, Size, Sizes, compute
from . import lifting
from .call import Call, Rule
from .formulas import MismatchError, SizePairs, now, paired, unpaired
from .frames import frame_of, outermost_channels
from .patterns import deconvolution_like
from .values import Draft, Empty, Item, Value, lent

PAD_MODES = {"constant": PadMode.ZEROS, "reflect": PadMode.REFLECT, "edge": PadMode.REPLICATE, "wrap": PadMode.CIRCULAR}
END = MAX_SIZE
Cut = tuple[Size, Size, int]  # start, stop and step


@dataclass(frozen=True, eq=False)
class Pieces(Value):
    """An ONNX sequence."""

    items: Sequence[Item]

    @property
    def draft(self) -> Draft:
        raise UnsupportedError(f'the sequence "{self.name}" is supported only in SequenceAt and ConcatFromSequence.')

    @property
    def sizes(self) -> Sizes:
        return self.draft.sizes


def slices(call: Call, rank: int) -> list[slice]:
    """What a `Slice` takes of each axis of a constant."""
    starts, ends = call.setting(1, "starts"), call.setting(2, "ends")
    axes, steps = call.setting(3, "axes", range(len(starts))), call.setting(4, "steps", [1] * len(starts))
    taken = {call.axis(axis, rank): slice(*each) for axis, *each in zip(axes, starts, ends, steps, strict=True)}
    return [taken.get(axis, slice(None)) for axis in range(rank)]


def _slice(call: Call) -> Item:
    value, starts = lifting.value(call), call.formulas(1, "starts")
    axes, steps = call.setting(3, "axes", range(len(starts))), call.setting(4, "steps", [1] * len(starts))
    cuts = {}
    for given, start, stop, step in zip(axes, starts, call.formulas(2, "ends"), steps, strict=True):
        axis = call.axis(given, len(value.dims))
        start, stop = (max(min(each, END), -END) if isinstance(each, int) else each for each in (start, stop))
        cuts[axis] = start, _untraced(call, value, axis, stop) if step > 0 else stop, step
    return sliced(call, value, cuts)


def _untraced(call: Call, value: Value, axis: int, stop: Size) -> Size:
    """Where a file fixes a size, an exporter writes a crop to it as a number."""
    size, rows = value.sizes[axis], value.dims[axis]
    if not (isinstance(stop, int) and 0 < stop < END and isinstance(size, Formula) and call.is_traced(size)):
        return stop
    if (traced := call.input_size(stop, axis)) is not None:
        return traced
    if stop >= rows:
        return END
    x = value
    while isinstance(x, Draft) and isinstance(x.op, ops.Slice | ops.Pad):
        x = x.inputs[0]
    if isinstance(x, Draft) and isinstance(x.op, ops.Deconv):
        return stop - rows
    call.assume(f"the size that it cuts on axis {axis}", rows, size)
    return stop


def sliced(call: Call, value: Value, cuts: Mapping[int, Cut]) -> Item:
    cuts = {axis: cut for axis, cut in cuts.items() if not _keeps_all(cut, value.sizes[axis])}
    if not cuts:
        return value
    kept = {axis: range(value.dims[axis])[now(a) : now(b) : step] for axis, (a, b, step) in cuts.items()}
    if not all(kept.values()):  # only Concat takes an empty tensor
        for axis, (start, stop, _) in cuts.items():
            for each in (start, stop, value.sizes[axis]) if not kept[axis] and start != stop else ():
                call.assume(f"its empty part of axis {axis}", each, now(each))
        sizes = tuple(len(kept[axis]) if axis in kept else size for axis, size in enumerate(value.sizes))
        return Empty(call.name, tuple(map(now, sizes)), sizes)
    for axis, (start, stop, step) in cuts.items():
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and step == 1
            and (own := outermost_channels(call, value, axis))
        ):
            x, rows = own.draft(value), kept[axis]
            parts = [n * x.dims[1] // value.dims[axis] for n in (rows.start, len(rows), value.dims[axis] - rows.stop)]
            y = call.layer(ops.Split(parts=tuple(filter(None, parts)), index=int(rows.start > 0)), x)
            return sliced(call, own.with_size(axis, len(rows)).leave(y), {at: cuts[at] for at in cuts if at != axis})
    frame = frame_of(call, value, alone=cuts)
    return frame.leave(_cropped(call, frame.draft(value), {frame.axes(axis)[0]: cut for axis, cut in cuts.items()}))


def _keeps_all(cut: Cut, size: Size) -> bool:
    start, stop, step = cut
    return (start, step) == (0, 1) and (stop in (END, size) or compute("greater", size, stop) == 0)


def _cropped(call: Call, x: Draft, cuts: Mapping[int, Cut]) -> Draft:
    margins = [cuts.get(axis, (0, END, 1)) for axis in range(len(x.dims))]
    plain = all(
        isinstance(a, int) and isinstance(b, int) and a >= 0 and step == 1 and not 0 <= b < END
        for a, b, step in margins
    )
    if plain and min(cuts) >= 2:
        return padded(call, x, tuple((-start, min(now(stop), 0)) for start, stop, _ in margins))
    starts, stops, steps = zip(*cuts.values(), strict=True)
    bounds, inputs = lent((*starts, *stops), x)
    op = ops.Slice(axes=tuple(cuts), starts=bounds[: len(cuts)], stops=bounds[len(cuts) :], steps=steps)
    y = call.layer(op, *inputs)
    return deconvolution_like(call, y) or y


def _split(call: Call) -> list[Item]:
    value, count = lifting.value(call), len(call.outputs)
    axis = call.axis(call.attribute("axis", 0), len(value.dims))
    call.one_of("num_outputs", count, count)
    size = value.sizes[axis]
    each = -(-size // count)
    return _parts(call, value, axis, call.formulas(1, "split", (*[each] * (count - 1), size - each * (count - 1))))


def _parts(call: Call, value: Value, axis: int, sizes: Sizes) -> list[Item]:
    if len(sizes) > MAX_BRANCHES or now(sum(sizes)) != value.dims[axis] or min(map(now, sizes)) < 0:
        raise ShapeError(
            f"{len(sizes)} parts that add up to {now(sum(sizes))} do not fit an axis of {value.dims[axis]}."
        )
    call.assume("the sum of its parts", sum(sizes), value.sizes[axis])
    frame = outermost_channels(call, value, axis)
    if frame and frame.holds_alone(axis) and len(sizes) > 1 and all(isinstance(each, int) and each for each in sizes):
        x, parts = frame.draft(value), tuple(map(now, sizes))
        return [frame.leave(call.layer(ops.Split(parts=parts, index=index), x)) for index in range(len(parts))]
    return [sliced(call, value, {axis: (start, stop, 1)}) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _split_to_sequence(call: Call) -> Value:
    value, keeps_axis = lifting.value(call), call.attribute("keepdims", 1) or call.has(1)
    axis = call.axis(call.attribute("axis", 0), len(value.dims))
    size, sizes = value.sizes[axis], call.formulas(1, "split", (1,))
    if not call.has(1) or not call.constant(1).dims:
        count = -(-size // sizes[0])
        call.assume("the number of its parts", count, now(count))
        whole = min(now(count) - 1, MAX_BRANCHES)
        sizes = (*sizes * whole, size - sizes[0] * whole)
    parts = _parts(call, value, axis, sizes)
    return Pieces(call.name, (), parts if keeps_axis else [_without(call, each, axis) for each in parts])


def _pieces(call: Call) -> Sequence[Item]:
    if not isinstance(pieces := call.item(), Pieces):
        raise FormatError(f'"{pieces.name}" is not a sequence.')
    return pieces.items


def _without(call: Call, item: Item, axis: int) -> Value:
    return call.reshaped(lifting.lifted(call, item), (*item.sizes[:axis], *item.sizes[axis + 1 :]))


def joined(call: Call, items: Sequence[Item], axis: int) -> Value:
    items = [each for each in items if 0 not in each.dims] or items
    first = next((each for each in items if isinstance(each, Value)), items[0])
    axis = call.axis(axis, len(first.dims))
    if len({(len(each.dims), *each.dims[:axis], *each.dims[axis + 1 :]) for each in items}) > 1:
        shown = " and ".join(f'"{each.name}" {each.dims}' for each in items)
        pairs = (
            pair for each in items for at, pair in enumerate(zip(each.sizes, first.sizes, strict=False)) if at != axis
        )
        raise MismatchError(f"{shown} do not fit together on axis {axis}.", (a - b for a, b in pairs))
    frame = frame_of(call, first, alone=[axis])
    (place,), inputs = frame.axes(axis), list(map(frame.draft, items))
    is_concat = place == 1 and all(isinstance(x.sizes[1], int) for x in inputs)
    return frame.leave(call.layer(ops.Concat() if is_concat else ops.Join(axis=place), *inputs))


def _concat_from_sequence(call: Call) -> Value:
    items, axis = _pieces(call), call.attribute("axis")
    if call.attribute("new_axis"):
        axis = call.axis(axis, len(items[0].dims) + 1)
        items = [call.reshaped(lifting.lifted(call, x), (*x.sizes[:axis], 1, *x.sizes[axis:])) for x in items]
    return joined(call, items, axis)


def _pad(call: Call) -> Value:
    value, pads = lifting.value(call), call.formulas(1, "pads")
    axes = [call.axis(axis, len(value.dims)) for axis in call.setting(3, "axes", range(len(value.dims)))]
    given = zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True)
    pairs = {axis: pair for axis, pair in given if pair != (0, 0)}
    mode, fill = call.one_of("mode", "constant", *PAD_MODES), np.ravel(call.setting(2, "value", 0)).item()
    if not pairs:
        return value
    if any(value.dims[axis] + sum(min(now(rows), 0) for rows in pair) < 1 for axis, pair in pairs.items()):
        raise UnsupportedError("pads that cut away all of its input are not supported.")
    frame = frame_of(call, value, alone=pairs)
    placed = {frame.axes(axis)[0]: pair for axis, pair in pairs.items()}
    all_pairs = tuple(placed.get(axis, (0, 0)) for axis in range(len(frame.members)))
    return frame.leave(padded(call, frame.draft(value), all_pairs, PAD_MODES[mode], fill if mode == "constant" else 0))


def padded(call: Call, x: Draft, pairs: SizePairs, mode: PadMode = PadMode.ZEROS, fill: float = 0) -> Draft:
    """`pairs` has one for each axis."""
    rows = unpaired(pairs)
    if all(each == 0 for each in rows):
        return x
    most = (size - 1 if mode is PadMode.REFLECT else size for size in x.dims)
    fits = mode is PadMode.ZEROS or all(max(map(now, pair)) <= size for pair, size in zip(pairs, most, strict=True))
    if fits and not fill and rows[:4] == (0,) * 4 and all(isinstance(each, int) for each in rows):
        return call.layer(ops.Pad(padding=tuple((now(a), now(b)) for a, b in pairs[2:]), mode=mode), x)
    settings, inputs = lent(rows, x)
    return call.layer(ops.PadAxes(pairs=paired(settings), mode=mode, value=fill), *inputs)


RULES: dict[str, Rule] = {
    "Slice": _slice,
    "Split": _split,
    "Concat": lambda call: joined(call, lifting.operands(call), call.attribute("axis", 1)),
    "Pad": _pad,
    "SplitToSequence": _split_to_sequence,
    "SequenceConstruct": lambda call: Pieces(call.name, (), lifting.operands(call)),
    "SequenceAt": lambda call: _pieces(call)[call.setting(1, "position")],
    "ConcatFromSequence": _concat_from_sequence,
}
