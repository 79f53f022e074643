"""Between a slot and pieces that each hold some of its channels: the launches of kernels/pieces.cu."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ...core.checks import Dims
from ...core.flags import ActivationMode, DataType
from ...graph.activations import IDENTITY, Activation
from ...graph.operands import Dense, Output, Slot
from .actions import MOST_JOBS, blocks, by_launch, jobs, vector_width
from .arguments import NULL, Address, Struct, divisor, extent
from .frame import Frame, Share
from .sums import Columns, column_sums


@dataclass(frozen=True)
class Piece:
    """The slot's `channels`, from channel `offset` of a channels-last array, which may have more pixels."""

    array: Address  # null for zeros
    dims: Dims
    channels: range
    offset: int = 0
    bias: Dense | None = None


@dataclass(frozen=True)
class Epilogue:
    """activation(x + addend) or, given `activated`, (x + addend) times the slope there; 0 outside `mask`."""

    addend: Slot | None = None
    activation: Activation = IDENTITY
    activated: Slot | None = None
    mask: Slot | None = None
    unactivated: Slot | None = None

    def struct(self, frame: Frame, y: Slot, stores: bool = True) -> Struct:
        arrays, mode = (
            (y if stores else None, self.unactivated, self.addend, self.activated, self.mask),
            self.activation.mode,
        )
        real = ctypes.c_double if y.dtype is DataType.FLOAT64 else ctypes.c_float
        function = real(self.activation.coefficient), list(ActivationMode).index(mode)
        return *(frame[each] for each in arrays), *function, y.channels


NOTHING = Epilogue()


def join(frame: Frame, pieces: Sequence[Piece], y: Slot, epilogue: Epilogue = NOTHING) -> None:
    """The pieces must cover every channel."""
    for some in by_launch(pieces):
        width = _width(some, y)
        structs = [_struct(frame, piece, y, len(piece.channels) // width) for piece in some]
        threads = y.dims[0] * y.pixels * max(len(piece.channels) for piece in some) // width
        frame.launch(
            "pieces.join",
            y.dtype,
            (blocks(threads), len(some)),
            *(jobs(structs, structs[0]), extent(y.dims[2:]), y.dims[0], width > 1),
            epilogue.struct(frame, y),
        )


def cut(frame: Frame, x: Slot, pieces: Sequence[Piece], sums: Sequence[tuple[range, Output]] = ()) -> None:
    """Fill each piece's whole array, with zeros where x ends, and put the `sums` of some channels."""
    no_piece = _struct(frame, Piece(NULL, x.dims, range(0)), x, 1)
    no_sum = frame.output(None), Columns(NULL, 0, 0, 0, 0, divisor(1), divisor(1), False), 0
    for some, summed in zip_longest(by_launch(pieces), by_launch(sums), fillvalue=()):
        width = _width(some, x)
        structs = [_struct(frame, piece, x, piece.dims[1] // width) for piece in some]
        totals = [
            (frame.output(to), column_sums(frame, x.dims[0] * x.pixels, len(of), x.dtype.master), of.start)
            for of, to in summed
        ]
        needed = [blocks(math.prod(piece.dims) // width) for piece in some]
        needed += [columns.blocks for _, columns, _ in totals]
        frame.launch(
            "pieces.cut",
            x.dtype,
            (max(needed), len(needed)),
            *(jobs(structs, no_piece), extent(x.dims[2:]), x.dims[0], width > 1, frame[x], x.channels),
            *(jobs(totals, no_sum), len(totals)),
        )


def spread(
    frame: Frame,
    terms: Sequence[Address],
    dims: Dims,
    dx: Slot,
    epilogue: Epilogue,
    shares: Sequence[Share],
    whole: bool,
) -> None:
    """Add up arrays of `dims`, finish the result as dx, and see to its shares. It is stored only if `whole`."""
    added = (*terms, *[NULL] * (MOST_JOBS - len(terms))), len(terms), extent(dims[2:]), dims[1]
    width = vector_width(dx.dtype, dims[1], *(len(each.channels) for each in shares))
    for some in by_launch([each for each in shares if whole or each.piece or each.total]):
        structs = []
        for share in some:
            sizes = dx.dims[0] * dx.pixels, len(share.channels) // width
            columns = column_sums(frame, *sizes, dx.dtype.master, width, urgent=True)
            structs.append((share.piece, share.total or frame.output(None), columns, share.channels.start))
        grid = max(columns.blocks for _, _, columns, _ in structs), len(some)
        arguments = jobs(structs, structs[0]), added, extent(dx.dims[2:]), width > 1, epilogue.struct(frame, dx, whole)
        frame.launch("pieces.spread", dx.dtype, grid, *arguments)


def _width(pieces: Sequence[Piece], slot: Slot) -> int:
    counts = (n for p in pieces for n in (p.dims[1], p.channels.start, len(p.channels), p.offset))
    return vector_width(slot.dtype, slot.channels, *counts)


def _struct(frame: Frame, piece: Piece, slot: Slot, vectors: int) -> Struct:
    data = piece.array + piece.offset * slot.dtype.itemsize
    place = piece.dims[1], piece.channels.start, len(piece.channels)
    return data, frame[piece.bias], extent(piece.dims[2:]), *place, divisor(vectors)
