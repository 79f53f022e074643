"""Region convolution: gather the windows of the pixels that matter, and run a 1x1 convolution over them.

A plan's dims are fixed, so it takes the pixels in chunks of one size, and the host reads how many there are.
"""

import math
from dataclasses import replace

from ....core.flags import DataType
from ....core.geometry import Window
from ....core.integers import ceil_div, round_up
from ....graph.operands import Output, Slot
from ....graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ..actions import THREADS, Action, Sparse, Zero, blocks, vector_width
from ..arguments import NULL, Address, divisor, window
from ..frame import Frame
from ..nvidia.problem import Pass
from ..pieces import Piece, cut, join
from ..sums import MOST_SUMMING_BLOCKS
from .filters import Filter, Placement
from .forms import Form, slots
from .passes import bias_sums, epilogue, lower_dense
from .problem import Convolution, Operands, Problem

NEARLY_FULL = 0.9  # past this share of the pixels, all are computed
LEAST_CHUNKS = 8  # in a full mask
MOST_CHUNK_BYTES = 32 << 20  # so that a chunk stays in the L2 cache between the gather and the convolution
TILE = (8, 8)  # cuDNN sees a chunk as a batch of such images


def lower_region(step: ConvPass, form: Form, frame: Frame) -> None:
    if isinstance(step, ConvFilter):
        _backward_filter(step, form, frame)
    else:
        assert isinstance(step, ConvForward | ConvData)
        _forward_or_backward_data(step, form, frame)


class _Chunks:
    """Lists the pixels inside `keep` whose `reach` touches the mask. Each has a row of `width` elements."""

    def __init__(self, frame: Frame, step: ConvPass, reach: Window, keep: Slot | None, width: int) -> None:
        x = slots(step)[0]
        self._frame, self._step, self._dtype, self._pixels = frame, step, x.dtype, x.dims[0] * x.pixels
        wanted = min(ceil_div(self._pixels, LEAST_CHUNKS), MOST_CHUNK_BYTES // (width * x.dtype.itemsize))
        self.rows = round_up(max(1, wanted), math.prod(TILE))
        grid = blocks(self._pixels, MOST_SUMMING_BLOCKS)
        counts, listed, self._progress = (frame.temporary(n, DataType.INT32) for n in (grid, self._pixels, 2))
        run = ceil_div(self._pixels, grid * THREADS)
        selection = frame[step.mask], frame[keep], window(reach), self._pixels, run
        frame.launch("region.count_pixels", x.dtype, grid, selection, counts)
        frame.launch("region.list_pixels", x.dtype, grid, selection, counts, listed, self._progress)
        self.struct = listed, self._progress, self.rows

    def gather(self, x: Slot, taps: Window) -> Address:
        count = self.rows * math.prod(taps.kernel) * x.channels
        rows, width = self._frame.temporary(count, x.dtype), vector_width(x.dtype, x.channels)
        arguments = self.struct, window(taps), divisor(x.channels // width), width > 1, self._frame[x], rows
        self._frame.launch("region.gather", x.dtype, blocks(count // width), *arguments)
        return rows

    def convolve(self, direction: Pass, channels: int, filters: int, operands: Operands) -> None:
        batch = self.rows // math.prod(TILE)
        convolution = Convolution(self._dtype, batch, channels, filters, 1, _one_tap(TILE), (0, 0))
        self._frame.convolve(Problem(direction, convolution), operands)

    def run(self, form: Form, before: list[Action], each: list[Action], after: list[Action]) -> None:
        frame = self._frame
        with frame.diverted() as advance:
            frame.launch("region.next_chunk", self._dtype, 1, self._progress, self.rows)
        with frame.diverted() as dense:
            lower_dense(self._step, form, frame)
        most = int(NEARLY_FULL * self._pixels)
        frame.actions.append(Sparse(self._progress, self.rows, most, before, each + advance, after, dense))


def _one_tap(size: tuple[int, ...]) -> Window:
    ones = (1,) * len(size)
    return Window(size, size, ones, ones, ones, (0,) * len(size))


def _forward_or_backward_data(step: ConvForward | ConvData, form: Form, frame: Frame) -> None:
    (geometry,) = step.group.branches
    taps, dims = geometry.window, geometry.filter_dims
    x, y = (step.x, step.y) if isinstance(step, ConvForward) else (step.dy, step.dx)
    width = math.prod(taps.kernel) * x.channels
    placement = Placement(Output(step.weights[0]), dims, dims, (width, x.channels, 1), flipped=geometry.flipped)
    if isinstance(step, ConvForward):
        chunks, bias = _Chunks(frame, step, _one_tap(taps.input), None, width), step.biases[0]
    else:
        # A convolution of dy with the kernel mirrored and transposed, at each pixel that an active one read.
        taps = replace(taps, before=taps.after)
        placement = replace(placement, strides=(1, x.channels, width), flipped=not geometry.flipped)
        chunks, bias = _Chunks(frame, step, taps, step.keep, width), None
    w = Filter(frame.temporary(math.prod(dims), x.dtype), x.dtype)
    with frame.diverted() as before:
        w.repack(frame, [placement], x.dtype, unpacks=False)
        join(frame, [Piece(NULL, y.dims, range(y.channels))], y, epilogue(step))  # for the pixels not listed
    with frame.diverted() as each:
        count = chunks.rows * y.channels
        result = frame.temporary(count, y.dtype)
        chunks.convolve(Pass.FORWARD, width, y.channels, Operands(chunks.gather(x, taps), w.address, result))
        arguments = chunks.struct, divisor(y.channels), result, frame[bias], epilogue(step).struct(frame, y)
        frame.launch("region.scatter", y.dtype, blocks(count), *arguments)
    chunks.run(form, before, each, [])


def _backward_filter(step: ConvFilter, form: Form, frame: Frame) -> None:
    (geometry,), x, dy = step.group.branches, step.x, step.dy
    cut(frame, dy, [], bias_sums(step))
    if not step.weights[0]:
        return
    taps, dims, count = geometry.window, geometry.filter_dims, math.prod(geometry.filter_dims)
    centre, width = _one_tap(taps.input), math.prod(dims[1:])
    chunks = _Chunks(frame, replace(step, biases=(None,)), centre, None, width)
    share, total = frame.temporary(count, x.dtype), Filter(frame.temporary(count, x.dtype.master), x.dtype.master)
    with frame.diverted() as each:
        operands = Operands(chunks.gather(x, taps), share, chunks.gather(dy, centre))
        chunks.convolve(Pass.BACKWARD_FILTER, width, dy.channels, operands)
        frame.launch("region.add_chunk", x.dtype, blocks(count), share, total.address, count)
    with frame.diverted() as after:
        placement = Placement(step.weights[0], dims, dims, (width, x.channels, 1), flipped=geometry.flipped)
        total.repack(frame, [placement], x.dtype, unpacks=True)
    chunks.run(form, [Zero(total.address, count * total.dtype.itemsize)], each, after)
