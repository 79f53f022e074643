"""What a step is lowered against: it gives addresses, and takes actions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...core.errors import UnsupportedError
from ...core.flags import DataType
from ...core.geometry import Window
from ...graph.operands import Operand, Output, Slot
from ..interface import aligned
from .actions import Action, Launch
from .arguments import LARGEST_INDEX, NULL, Address, Struct
from .convolution.problem import Operands, Problem


def require_indexable(what: str, elements: int) -> None:
    if elements > LARGEST_INDEX:
        raise UnsupportedError(
            f"{what} has {elements:,} elements, and the limit on cuda is {LARGEST_INDEX:,} (2^31 - 1). "
            "Use a smaller batch or image; predict() takes large images in pieces with tile=."
        )


def require_short(window: Window) -> None:
    for size, before, after in zip(window.input, window.before, window.after, strict=True):
        if (padded := before + size + max(before, after)) > LARGEST_INDEX:
            raise UnsupportedError(
                f"an axis is {padded:,} long with its padding, and the limit on cuda is "
                f"{LARGEST_INDEX:,}. Use less padding or dilation."
            )


@dataclass
class Share:
    """One branch's channels of a gradient, and what its readers ask of the step that writes it."""

    channels: range
    piece: Address = NULL  # gets them packed
    total: Struct | None = None  # an `Output`, which gets their sums over the pixels


class Frame:
    """This one has no memory: lowering a step against it tells what the step needs.

    Temporaries go in the scratch while they fit `scratch_bytes`, and otherwise in the workspace.
    """

    def __init__(self, scratch_bytes: int | None = None) -> None:
        self._scratch_bytes = scratch_bytes
        self._scratch = self._workspace = NULL
        self.scratch_used = self.workspace_used = 0
        self.actions: list[Action] = []
        self.problems: list[Problem] = []  # the distinct ones

    def __getitem__(self, operand: Operand | None) -> Address:
        return NULL

    def output(self, output: Output | None) -> Struct:
        if not output:
            return NULL, NULL, 0.0, 0.0
        return self[output.array], self[output.loss_scale], float(output.alpha), float(output.beta)

    def temporary(self, count: int, dtype: DataType) -> Address:
        """Garbage, for this step alone."""
        require_indexable("a temporary array", count)
        nbytes = aligned(count * dtype.itemsize)
        if self._scratch_bytes is None or self.scratch_used + nbytes <= self._scratch_bytes:
            address = self._scratch + self.scratch_used
            self.scratch_used += nbytes
        else:
            address = self._workspace + self.workspace_used
            self.workspace_used += nbytes
        return address

    def lasting(self, count: int, dtype: DataType) -> Address | None:
        """Memory that no other step touches, if there is some to spare."""
        return None

    def launch(self, kernel: str, dtype: DataType, grid: int | tuple[int, int], *arguments: Any) -> None:
        self.actions.append(Launch(kernel, dtype, grid, arguments))

    def convolve(self, problem: Problem, operands: Operands) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    # Only a frame that serves all the steps lets one do work for another.

    def shares(self, dy: Slot, ranges: Sequence[range]) -> Mapping[range, Share]:
        """For a reader to fill in. They are of these ranges, unless another reader has cut it otherwise."""
        return {}

    def shares_owed(self, dx: Slot) -> list[Share]:
        """For the writer, which must then see to them. They cover all its channels, if there are any."""
        return []

    def is_read_later(self, slot: Slot) -> bool:
        """Other than through its shares. Ask before taking its address."""
        return True

    @contextmanager
    def diverted(self) -> Iterator[list[Action]]:
        """Collect the block's actions apart from the rest."""
        outer, self.actions = self.actions, []
        yield self.actions
        self.actions = outer
