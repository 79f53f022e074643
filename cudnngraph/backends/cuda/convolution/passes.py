"""A pass of a group of convolutions in a given form, as actions."""

import math

from ....core.checks import Dims
from ....graph.activations import IDENTITY
from ....graph.operands import Output, Slot
from ....graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..actions import MOST_JOBS
from ..arguments import Address
from ..frame import Frame, Share
from ..nvidia.operations import alignment_of
from ..nvidia.problem import Pass
from ..pieces import NOTHING, Epilogue, Piece, cut, join, spread
from .direct import FilterGradient, filter_gradients
from .filters import Filter, new_filter, packed_biases, packed_weights, placements
from .forms import Form, Lane, lanes, lifted
from .problem import Convolution, Fusion, Operands, Problem


def lower_dense(step: ConvPass, form: Form, frame: Frame) -> None:
    """The whole pass, computing every pixel."""
    match step:
        case ConvForward():
            _forward(step, form, frame)
        case ConvData():
            _backward_data(step, form, frame)
        case ConvFilter() if form.split:
            _split_backward_filter(step, frame)
        case ConvFilter():
            _backward_filter(step, form, frame)


def epilogue(step: ConvForward | ConvData) -> Epilogue:
    if isinstance(step, ConvForward):
        return Epilogue(step.addend, step.activation, mask=step.mask, unactivated=step.unactivated)
    return Epilogue(step.addend, step.activation if step.activated else IDENTITY, step.activated, step.keep)


def bias_sums(step: ConvFilter) -> list[tuple[range, Output]]:
    pairs = zip(step.group.channel_ranges, step.biases, strict=True)
    return [(channels, output) for channels, output in pairs if output]


def _array(frame: Frame, slot: Slot, dims: Dims) -> Address:
    """The slot itself if it has these dims, else a temporary."""
    return frame[slot] if dims == lifted(slot.dims) else frame.temporary(math.prod(dims), slot.dtype)


def _shared_input(frame: Frame, x: Slot, dims: Dims) -> Address:
    array = _array(frame, x, dims)
    if dims != lifted(x.dims):
        cut(frame, x, [Piece(array, dims, range(x.channels))])
    return array


def _own_inputs(frame: Frame, step: ConvData | ConvFilter, arranged: list[Lane]) -> list[Address]:
    """Each lane's part of dy, and the bias gradients. One launch does whatever the writer of dy cannot."""
    dy, arrays, pieces, sums = step.dy, [], [], []
    shares = frame.shares(dy, step.group.channel_ranges)
    for lane in arranged:
        if _is_whole(lane, dy):
            arrays.append(frame[dy])
        elif _is_exact(lane, dy) and (share := shares.get(lane.channels)):
            share.piece = share.piece or _own_array(frame, dy, lane)
            arrays.append(share.piece)
        else:
            arrays.append(_own_array(frame, dy, lane))
            pieces.append(Piece(arrays[-1], lane.own, lane.channels))
    for channels, output in bias_sums(step) if isinstance(step, ConvFilter) else ():
        # A sum that adds to another must keep its turn.
        if (share := shares.get(channels)) and not (share.total or output.beta):
            share.total = frame.output(output)
        else:
            sums.append((channels, output))
    cut(frame, dy, pieces, sums)
    return arrays


def _is_exact(lane: Lane, slot: Slot) -> bool:
    """Whether its own side has no padding."""
    return lane.own == lifted((slot.dims[0], len(lane.channels), *slot.dims[2:]))


def _is_whole(lane: Lane, slot: Slot) -> bool:
    return len(lane.channels) == slot.channels and _is_exact(lane, slot)


def _own_array(frame: Frame, slot: Slot, lane: Lane) -> Address:
    return frame[slot] if _is_whole(lane, slot) else frame.temporary(math.prod(lane.own), slot.dtype)


def _operands(lane: Lane, shared: Address, w: Address, own: Address, *fused: Address) -> Operands:
    return Operands(own, w, shared, fused) if lane.transposed else Operands(shared, w, own, fused)


def _forward(step: ConvForward, form: Form, frame: Frame) -> None:
    arranged, y = lanes(step, form), step.y
    direction = Pass.BACKWARD_DATA if step.group.transposed else Pass.FORWARD
    x = _shared_input(frame, step.x, arranged[0].shared)
    pieces = []
    for lane in arranged:
        w = packed_weights(frame, lane, step.weights, may_last=not step.mask)
        if form.fused:
            offset = lane.channels.start * y.dtype.itemsize
            has_bias = any(step.biases[member.index] for member in lane.members)
            fusion = Fusion(y.channels, alignment_of(offset), has_bias, int(bool(step.addend)), step.activation)
            fused = [packed_biases(frame, lane, step.biases, fusion.is_classic)] if has_bias else []
            fused += [frame[step.addend] + offset] if step.addend else []
            problem = Problem(direction, lane.convolution, fusion=fusion)
            frame.convolve(problem, _operands(lane, x, w, frame[y] + offset, *fused))
        else:
            result = _own_array(frame, y, lane)
            frame.convolve(Problem(direction, lane.convolution), _operands(lane, x, w, result))
            for member in lane.members:
                offset = member.channels.start - lane.channels.start
                pieces.append(Piece(result, lane.own, member.channels, offset, step.biases[member.index]))
    if not form.fused and (not _is_whole(arranged[0], y) or any(step.biases) or epilogue(step) != NOTHING):
        join(frame, pieces, y, epilogue(step))


def _backward_data(step: ConvData, form: Form, frame: Frame) -> None:
    arranged, dx, rest = lanes(step, form), step.dx, epilogue(step)
    direction = Pass.FORWARD if step.group.transposed else Pass.BACKWARD_DATA
    dys, dims, whole = _own_inputs(frame, step, arranged), arranged[0].shared, frame.is_read_later(dx)
    # A fused plan must not read what it writes, so the lanes before it sum elsewhere than in dx.
    elsewhere = form.fused and len(arranged) > 1
    totals = [frame.temporary(math.prod(dims), dx.dtype) if elsewhere else _array(frame, dx, dims)]
    totals += [frame.temporary(math.prod(dims), dx.dtype) for _ in arranged[1:MOST_JOBS] if form.apart]
    for index, (lane, dy) in enumerate(zip(arranged, dys, strict=True)):
        w = packed_weights(frame, lane, step.weights, may_last=not step.mask)
        if form.fused and lane is arranged[-1]:
            addends = (totals if elsewhere else []) + ([frame[step.addend]] if step.addend else [])
            activated = [frame[step.activated]] if step.activated else []
            fusion = Fusion(dx.channels, alignment_of(0), False, len(addends), rest.activation, bool(activated))
            problem = Problem(direction, lane.convolution, fusion=fusion)
            frame.convolve(problem, _operands(lane, frame[dx], w, dy, *addends, *activated))
        else:
            problem = Problem(direction, lane.convolution, accumulates=index >= len(totals))
            frame.convolve(problem, _operands(lane, totals[index % len(totals)], w, dy))
    if form.fused or (dims == lifted(dx.dims) and rest == NOTHING and len(totals) == 1):
        return
    if (shares := frame.shares_owed(dx)) or len(totals) > 1:
        spread(frame, totals, dims, dx, rest, shares or [Share(range(dx.channels))], whole)
    else:
        join(frame, [Piece(totals[0], dims, range(dx.channels))], dx, rest)


def _wanted(step: ConvFilter, form: Form) -> list[Lane]:
    return [lane for lane in lanes(step, form) if any(step.weights[each.index] for each in lane.members)]


def _gradient_filter(frame: Frame, step: ConvFilter, lane: Lane) -> Filter:
    return new_filter(frame, math.prod(lane.convolution.w_dims), step.x.dtype, may_last=not step.mask)


def _backward_filter(step: ConvFilter, form: Form, frame: Frame) -> None:
    arranged = _wanted(step, form)
    dys = _own_inputs(frame, step, arranged)
    if not arranged:
        return
    x = _shared_input(frame, step.x, arranged[0].shared)
    for lane, dy in zip(arranged, dys, strict=True):
        dw = _gradient_filter(frame, step, lane)
        frame.convolve(Problem(Pass.BACKWARD_FILTER, lane.convolution), _operands(lane, x, dw.address, dy))
        dw.repack(frame, placements(lane, step.weights), step.x.dtype, unpacks=True)


def _split_backward_filter(step: ConvFilter, frame: Frame) -> None:
    """One launch for all branches, which reads x and the slices of dy where they lie."""
    x, dy, arranged = step.x, step.dy, _wanted(step, Form())
    _own_inputs(frame, step, [])
    filters = [_gradient_filter(frame, step, lane) for lane in arranged]
    gradients = []
    for lane, dw in zip(arranged, filters, strict=True):
        geometry = lane.members[0].geometry
        sizes = geometry.batch, geometry.in_channels, geometry.out_channels, geometry.groups
        exact = Convolution(x.dtype, *sizes, geometry.window, geometry.window.after)
        operands = _operands(lane, frame[x], dw.address, frame[dy] + lane.channels.start * dy.dtype.itemsize)
        pitches = (dy.channels, x.channels) if lane.transposed else (x.channels, dy.channels)
        gradients.append(FilterGradient(exact, operands, pitches))
    frame.actions += filter_gradients(frame, gradients, split=True)
    for lane, dw in zip(arranged, filters, strict=True):
        dw.repack(frame, placements(lane, step.weights), x.dtype, unpacks=True)
