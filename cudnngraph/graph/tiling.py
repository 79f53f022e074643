"""Where an image can be cut so that a graph gives the same on the tiles as on the whole.

A tile is the whole image with some periods taken off each end of an axis, a period being the shift that moves every
value by whole pixels. Each stride then keeps its phase, and each "same" padding, ceil mode and `like=` its rounding.
So a tile differs from the whole only in a margin at each cut, where it has padding in place of neighbours.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ..core.checks import Dims
from ..core.errors import ShapeError, UnsupportedError
from .graph import Graph, Node, output_dims
from .operands import Slot
from .ops import Broadcasting, Sized
from .ops.base import EVERYTHING, Reach

Box = tuple[slice, ...]  # one slice for each spatial axis
Reaches = Mapping[str, tuple[Reach, ...]]


@dataclass(frozen=True)
class Tile:
    windows: tuple[Box, ...]  # of each whole input
    kept: tuple[Box, ...]  # of each of the tile's outputs
    places: tuple[Box, ...]  # of each whole output, where the kept part goes


@dataclass(frozen=True)
class _Extent:
    """One value along one axis."""

    size: int
    pitch: int  # pixels in a period
    margins: tuple[int, int]  # pixels that a cut spoils, at the start and at the end


class Tiling:
    """A graph at one set of sizes. It is refused if an output could depend on all of an input."""

    def __init__(self, graph: Graph, input_dims: Sequence[Dims]) -> None:
        self._graph = graph
        self.slots = graph.slots(input_dims)
        graph = _without_stored(graph, self.slots)
        reaches = self._reaches = _local_reaches(graph, self.slots)
        self._axes: list[dict[str, _Extent]] = []
        for axis in range(len(input_dims[0]) - 2):
            pitches, margins = _pitches(graph, reaches, axis), _margins(graph, self.slots, reaches, axis)
            sizes = {name: self.slots[name].dims[2 + axis] for name in pitches}
            self._axes.append({name: _Extent(size, pitches[name], margins[name]) for name, size in sizes.items()})
        self._require_alike([-1] * len(self._axes))

    @property
    def overlap(self) -> int:
        """The most pixels of the first output that a tile computes in vain along an axis, rounding apart."""
        return max(sum(axis[self._graph.outputs[0]].margins) for axis in self._axes)

    @property
    def periods(self) -> Dims:
        """In pixels of the first input."""
        return tuple(axis[self._graph.inputs[0]].pitch for axis in self._axes)

    @property
    def margins(self) -> Dims:
        """The most pixels of the first output that one cut spoils, along each axis."""
        return tuple(max(axis[self._graph.outputs[0]].margins) for axis in self._axes)

    def tile_dims(self, side: int) -> tuple[Dims, ...]:
        """Of the inputs. Every tile has the same."""
        removed = [self._starts(axis, side)[-1] for axis in self._axes]
        return tuple(self._shrunk(name, removed) for name in self._graph.inputs)

    def tiles(self, side: int) -> Iterator[Tile]:
        """Each keeps at most about `side` pixels of the first output along each axis; more at the image's edges."""
        self._require_alike([self._starts(axis, side)[-1] for axis in self._axes])
        for cuts in itertools.product(*(self._cuts(axis, side) for axis in self._axes)):
            yield Tile(*(tuple(zip(*role, strict=True)) for role in zip(*cuts, strict=True)))

    def _starts(self, axis: Mapping[str, _Extent], side: int) -> list[int]:
        """In periods. The last tile ends with the image, so its start is also how much shorter each tile is."""
        outputs = [axis[name] for name in self._graph.outputs]
        sound = min((each.size - sum(each.margins)) // each.pitch for each in outputs)
        removable = min(sound - 1, *((each.size - 1) // each.pitch for each in axis.values()))
        if removable < 1:
            return [0]
        count = math.ceil(sound / math.ceil(side / outputs[0].pitch))
        stride = max(math.ceil(sound / count), sound - removable)  # even shares waste the least
        return [*range(0, sound - stride, stride), sound - stride]

    def _cuts(self, axis: Mapping[str, _Extent], side: int) -> list[tuple[list[slice], list[slice], list[slice]]]:
        """The three parts of each `Tile`, along one axis."""
        inputs, outputs = ([axis[name] for name in names] for names in (self._graph.inputs, self._graph.outputs))
        starts, done, cuts = self._starts(axis, side), [0] * len(outputs), []
        for start in starts:
            left = starts[-1] - start
            windows = [slice(start * each.pitch, each.size - left * each.pitch) for each in inputs]
            ends = [each.size - (left * each.pitch + each.margins[1] if left else 0) for each in outputs]
            places = list(map(slice, done, ends))
            shifts = [start * each.pitch for each in outputs]
            kept = [slice(place.start - shift, place.stop - shift) for place, shift in zip(places, shifts, strict=True)]
            cuts.append((windows, kept, places))
            done = ends
        return cuts

    def _shrunk(self, name: str, periods: Sequence[int]) -> Dims:
        sizes = (axis[name].size - count * axis[name].pitch for axis, count in zip(self._axes, periods, strict=True))
        return (*self.slots[name].dims[:2], *sizes)

    def _require_alike(self, periods: Sequence[int]) -> None:
        """With so many periods less, every value must shrink by as many pitches, and be made in the same way."""
        shrunk = self.slots | {
            name: replace(self.slots[name], dims=self._shrunk(name, periods)) for name in self._axes[0]
        }
        for node in self._graph.nodes:
            try:
                inputs = tuple(shrunk[name] for name in node.inputs)
                follows = output_dims(node.op, inputs) == shrunk[node.name].dims
                follows = follows and (
                    not isinstance(node.op, Sized) or node.op.reach(inputs) == self._reaches[node.name]
                )
            except ShapeError:
                follows = False
            if not follows:
                raise _refusal(node.title, "works at one size only")


def _refusal(subject: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{subject} {reason}, so tiles cannot give what the whole does. Predict without tile=.")


def _without_stored(graph: Graph, slots: Mapping[str, Slot]) -> Graph:
    """Values that come from no input are the same in every tile, and may be broadcast from one pixel."""
    placed, nodes = set(graph.inputs), []
    for node in graph.nodes:
        inputs = tuple(name for name in node.inputs if name in placed)
        stored = [slots[name] for name in node.inputs if name not in placed]
        if inputs and stored and not (isinstance(node.op, Broadcasting) and all(x.pixels == 1 for x in stored)):
            raise _refusal(node.title, f'takes "{stored[0].name}" at one size only')
        if inputs:
            placed.add(node.name)
            nodes.append(replace(node, inputs=inputs))
        elif node.name in graph.outputs:
            raise _refusal(node.title, "is an output that comes from no input")
    return replace(graph, nodes=tuple(nodes))


def _local_reaches(graph: Graph, slots: Mapping[str, Slot]) -> Reaches:
    reaches = {node.name: node.op.reach(tuple(slots[name] for name in node.inputs)) for node in graph.nodes}
    for node in graph.nodes:
        if EVERYTHING in reaches[node.name] or not reaches[node.name]:
            raise _refusal(node.title, "may look at the whole of its input")
    for name in graph.inputs:
        if not 2 < len(slots[name].dims) == len(slots[graph.inputs[0]].dims):
            raise _refusal(f'input "{name}"', "lacks the spatial axes of an image, or those of the other inputs")
    return reaches


def _pitches(graph: Graph, reaches: Reaches, axis: int) -> dict[str, int]:
    """Inputs may be at different scales, which come to light where their paths meet."""
    scales = {name: Fraction(1) for name in graph.inputs}
    anchors = {name: name for name in graph.inputs}  # the input that each scale is relative to

    def join(name: str, anchor: str, scale: Fraction) -> None:
        old, ratio = anchors[name], scale / scales[name]
        for each in [each for each in scales if anchors[each] == old != anchor]:
            scales[each], anchors[each] = scales[each] * ratio, anchor

    for node in graph.nodes:
        first = node.inputs[0]
        scales[node.name], anchors[node.name] = scales[first] / reaches[node.name][axis].step, anchors[first]
        for index, name in enumerate(node.inputs):  # one that only lends its size is at the scale of the output
            join(name, anchors[first], scales[first if index < len(node.data_inputs) else node.name])
    period = math.lcm(*(scale.denominator for scale in scales.values()))
    return {name: int(scale * period) for name, scale in scales.items()}


def _margins(graph: Graph, slots: Mapping[str, Slot], reaches: Reaches, axis: int) -> dict[str, tuple[int, int]]:
    margins = dict.fromkeys(graph.inputs, (0, 0))

    def spread(node: Node, reach: Reach) -> tuple[int, int]:
        head, tail = (max(margins[name][end] for name in node.data_inputs) for end in (0, 1))
        stop = slots[node.inputs[0]].dims[2 + axis] - tail  # the sound inputs are head:stop
        if reach.transposed:
            head, stop = (head - 1) * reach.stride + reach.span - reach.before, stop * reach.stride - reach.before
        else:
            head = -((-head - reach.before) // reach.stride)
            stop = (stop + reach.before - reach.span) // reach.stride + 1
        return max(head, 0), max(slots[node.name].dims[2 + axis] - stop, 0)

    for node in graph.nodes:
        margins[node.name] = spread(node, reaches[node.name][axis])
    return margins
