"""Weights into the packed, channels-last filters that engines take, and gradients back out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....core.checks import Dims
from ....core.flags import DataType
from ....graph.operands import Dense, Output
from ..actions import Repack
from ..arguments import Address, Struct, divisor, extent, three_axes
from ..frame import Frame
from .forms import Lane


@dataclass(frozen=True)
class Placement:
    """Weights of `dims` fill a `block` of a packed filter from its element `start`, with zeros to spare."""

    weights: Output | None
    dims: Dims  # (filters, channels, *kernel), as is `block`
    block: Dims
    strides: tuple[int, int, int]  # of a filter, a tap and a channel
    start: int = 0
    flipped: bool = False
    origin: Dims = ()
    spacing: Dims = ()


@dataclass(frozen=True)
class Filter:
    address: Address
    dtype: DataType
    lasts: bool = False

    def repack(self, frame: Frame, placements: Sequence[Placement], network: DataType, unpacks: bool) -> None:
        structs = tuple(self._struct(frame, each, network) for each in placements)
        largest = max(math.prod(each.block) for each in placements)
        frame.actions.append(Repack(unpacks, network, structs, largest, self.lasts))

    def _struct(self, frame: Frame, placement: Placement, network: DataType) -> Struct:
        dims, block = placement.dims, placement.block
        return (
            frame.output(placement.weights),
            self.address + placement.start * self.dtype.itemsize,
            self.dtype is network.master,
            *(dims[0], placement.flipped, divisor(dims[1]), extent(dims[2:])),
            *(block[0], divisor(block[1]), extent(block[2:])),
            *(placement.strides, three_axes(placement.origin, 0), extent(placement.spacing)),
        )


def new_filter(frame: Frame, count: int, dtype: DataType, may_last: bool) -> Filter:
    # The temporary is taken either way, so that the others lie where they were planned to.
    temporary = frame.temporary(count, dtype)
    lasting = frame.lasting(count, dtype) if may_last else None
    return Filter(lasting or temporary, dtype, lasting is not None)


def placements(lane: Lane, weights: Sequence[Output | None]) -> list[Placement]:
    """Of those members that have an entry in `weights`, which is by branch."""
    filters, channels, *kernel = lane.convolution.w_dims
    strides = math.prod(kernel) * channels, channels, 1
    found = []
    for member in lane.members:
        # Members lie side by side along the filters, or a deconvolution's channels. The last takes the padding.
        start = member.channels.start - lane.channels.start
        room = (channels if lane.transposed else filters) - start
        share = room if member is lane.members[-1] else len(member.channels)
        block = (filters, share, *kernel) if lane.transposed else (share, channels, *kernel)
        start *= 1 if lane.transposed else strides[0]
        geometry = member.geometry
        if output := weights[member.index]:
            places = geometry.flipped, member.origin, member.spacing
            found.append(Placement(output, geometry.filter_dims, block, strides, start, *places))
    return found


def packed_weights(frame: Frame, lane: Lane, weights: Sequence[Dense], may_last: bool) -> Address:
    dtype = lane.convolution.dtype
    settled = not any(weights[member.index].temporary for member in lane.members)  # when the segment starts
    packed = new_filter(frame, math.prod(lane.convolution.w_dims), dtype, may_last and settled)
    packed.repack(frame, placements(lane, [Output(each) for each in weights]), dtype, unpacks=False)
    return packed.address


def packed_biases(frame: Frame, lane: Lane, biases: Sequence[Dense | None], rounded: bool) -> Address:
    """The members' biases side by side, with zeros for any that has none. If `rounded`, in the activations' type."""
    dtype, found = lane.convolution.dtype, []
    stored = dtype if rounded else dtype.master
    if len(lane.members) == 1 and stored is dtype.master:
        return frame[biases[lane.members[0].index]]
    for member in lane.members:
        bias, dims = biases[member.index], (len(member.channels), 1)
        start = member.channels.start - lane.channels.start
        found.append(Placement(Output(bias) if bias else None, dims, dims, (1, 1, 1), start))
    packed = new_filter(frame, len(lane.channels), stored, may_last=True)
    packed.repack(frame, found, dtype, unpacks=False)
    return packed.address
