"""Moving weights and their gradients between their dense order and a packed one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ...core.flags import DataType
from ...core.integers import ceil_div
from ...graph import steps
from ...graph.operands import Dense, Output
from ...interchange.arrays import Array
from ..interface import Memory, Task
from .machine import CACHE_LINE, Launch, Launches, Machine, address, bits, indices, kept_while_used, launch, on_a_line

PIECE = 8192  # elements that one item moves
ONE_PATCH = np.zeros(2, np.int32)


@dataclass(frozen=True)
class Patches:
    """The packed positions of a matrix whose patches have a few patterns. They take far less room than a full list."""

    patterns: Array  # int32 (patterns, rows, columns)
    patches: Array  # int32 (down, across, 2): as the C++ struct Patch


Positions: TypeAlias = Array | Patches


def output_row(task: Task, output: Output) -> tuple[int, int, int]:
    """The C++ struct Output."""
    return address(task, output.array), bits(output.alpha), bits(output.beta)


def move(
    kernel: str, task: Task, packed: Array | Memory, pairs: Iterable[tuple[Dense | Output | None, Positions]]
) -> Launch:
    """PackWeights or UnpackGradients, for pairs of a dense array and the packed positions of its elements."""
    tables, held = [np.empty((0, 8), np.int64)], []
    for dense, positions in pairs:
        if dense:
            tables.append(_pieces(task, dense if isinstance(dense, Output) else Output(dense), positions))
            held.append(positions)
    pieces = np.concatenate(tables)
    return Launch(kernel, len(pieces), {"pieces": pieces, "packed": packed}, holds=held)


def _pieces(task: Task, output: Output, positions: Positions) -> Array:
    """Rows of the C++ struct Piece."""
    fields: tuple[Array | int, ...]
    if isinstance(positions, Patches):
        height, width = positions.patterns.shape[1:]
        rows, columns = output.array.dims[0], output.array.size // output.array.dims[0]
        down = np.arange(len(positions.patches))
        patches = address(task, positions.patches) + down * positions.patches[0].nbytes
        firsts, heights = down * height * columns, np.minimum(height, rows - down * height)
        fields = address(task, positions.patterns), patches, heights, columns, width
    else:
        firsts = np.arange(0, len(positions), PIECE)
        patterns, counts = address(task, positions) + firsts * 4, np.minimum(PIECE, len(positions) - firsts)
        fields = patterns, address(task, ONE_PATCH), 1, counts, PIECE
    start, *scalars = output_row(task, output)
    return indices(
        np.column_stack(np.broadcast_arrays(start + firsts * output.array.dtype.itemsize, *scalars, *fields))
    )


def bias_places(group: steps.ConvGroup, positions: Array) -> list[Array]:
    """Each branch's part of `positions`, which has an entry for each output channel."""
    return [positions[channels.start : channels.stop] for channels in group.channel_ranges]


def transient(task: Task, machine: Machine, count: int) -> Array:
    """Garbage that lasts for this task alone. Tasks with one workspace never run at once, so they share it."""
    return on_a_line(_shared(task.workspace.address, machine.dtype, count.bit_length()), count)


@kept_while_used
def _shared(workspace: int, dtype: DataType, size_class: int) -> Array:
    return np.empty(2**size_class + CACHE_LINE, dtype.storage)


def pack_forward(
    step: steps.ConvForward | steps.ConvData,
    task: Task,
    machine: Machine,
    size: int,
    positions: Sequence[Positions],
    unread: int = 0,
) -> tuple[Launch, Array, Array | None]:
    """The launch that packs a pass's weights, the packed array, and the biases at its end, in whole blocks.

    If the weights fill it but for `unread` places, no zeros have to last from one run to the next.
    """
    biases = step.biases if isinstance(step, steps.ConvForward) and any(step.biases) else ()
    bias_count = machine.blocks(step.group.channel_ranges[-1].stop) * machine.block if biases else 0
    is_full = size - unread + bias_count == sum(
        each.size for each in (*step.weights[: len(positions)], *biases) if each
    )
    packed = transient(task, machine, size + bias_count) if is_full else machine.zeros(size + bias_count)
    places = bias_places(step.group, np.arange(size, size + bias_count, dtype=np.int32))
    pairs = [*zip(step.weights, positions, strict=False), *zip(biases, places, strict=False)]
    return move("PackWeights", task, packed, pairs), packed, packed[size:] if biases else None


def sum_copies(packed: Array | Memory, others: Array | Memory, count: int, machine: Machine) -> Launches:
    """Adds `count` other copies to `packed`."""
    size = packed.nbytes // machine.dtype.itemsize
    chunk = machine.chunk(size, least=PIECE)
    if count:
        yield launch(
            "SumCopies",
            ceil_div(size, chunk),
            packed=packed,
            others=others,
            other_count=count,
            size=size,
            chunk=chunk,
        )
