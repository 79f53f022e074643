"""gocunets' modules: y = activation(concat(dilated convolutions of x))."""

from collections.abc import Sequence
from typing import Any

from ..builder import Builder, Value
from ..builder.layer_methods import Sizes
from ..core import checks
from ..core.errors import ArgumentError, ShapeError, blaming
from .module import Module


def default_dilation(branch: int, kernel: int, stride: int) -> int:
    """Even kernels take every other dilation, so that all branches can be padded to one size."""
    if kernel % 2:
        return branch + 1
    return 2 * (branch + 1) if stride == 1 else 2 * branch + 1


def branch_padding(kernel: int, dilation: int, stride: int, offset: int) -> int:
    if kernel % 2 == 0 and stride == 1 and offset % 2 == 0:
        raise ArgumentError(f"an even kernel at stride 1 needs an odd padding_offset, not {offset}. -1 keeps the size.")
    padding = ((kernel - 1) * dilation + 1 + offset) // 2
    if padding < 0:
        raise ArgumentError(
            f"padding_offset {offset} gives kernel {kernel} at dilation {dilation} a padding of {padding}. "
            "Raise the offset."
        )
    return padding


class ParallelModule(Module):
    def __init__(
        self,
        b: Builder,
        channels: Sequence[int],
        kernel: Sizes,
        padding_offset: Sizes,
        dilations: Sequence[Sizes] | None,
        name: str | None,
        stride: int,
        transposed: bool,
    ) -> None:
        super().__init__(b, name)
        with blaming(self._title):
            widths = checks.several(checks.integer, checks.MAX_BRANCHES)("channels", channels)
            make = b.deconv if checks.boolean("transposed", transposed) else b.conv
            windows = _branch_windows(len(widths), kernel, stride, padding_offset, dilations)
            self.branches = [
                make(width, kernel, stride=stride, padding=padding, dilation=dilation, name=str(index))
                for index, (width, (dilation, padding)) in enumerate(zip(widths, windows, strict=True))
            ]
        self.concat = b.concat()
        self.activation = b.activation()

    def call(self, x: Value, like: Value | None = None) -> Any:
        outputs = [branch(x, like=like) for branch in self.branches]
        if len({output._slot.dims[2:] for output in outputs}) > 1:
            raise ShapeError(f"its branches differ in size: {[output.shape for output in outputs]}. {_SAME_PARITY}")
        return self.activation(self.concat(outputs))


_SAME_PARITY = "With an even kernel, give dilations that are all odd or all even."


def _branch_windows(
    count: int, kernel: Sizes, stride: int, offset: Sizes, dilations: Sequence[Sizes] | None
) -> list[tuple[Sizes, Sizes]]:
    """Each branch's dilation and padding: one int each, or one per axis if any argument is."""
    given = [
        checks.per_axis("kernel", kernel),
        checks.per_axis("padding_offset", offset, least=-checks.MAX_SIZE),
    ]
    given += () if dilations is None else checks.several(checks.per_axis, checks.MAX_BRANCHES)("dilations", dilations)
    if dilations is not None and len(dilations) != count:
        raise ArgumentError(f"there are {len(dilations)} dilations for {count} branches. Give one for each.")
    axes = max((len(each) for each in given if isinstance(each, tuple)), default=0)
    if axes > checks.MAX_SPATIAL_AXES:
        raise ShapeError(f"a size has {axes} entries. Give one number, or one for each of up to 3 spatial axes.")
    kernels, offsets, *gaps = (checks.spread("a size", each, axes or 1) for each in given)
    gaps = gaps or [tuple(default_dilation(branch, k, stride) for k in kernels) for branch in range(count)]
    if stride == 1 and len({tuple((k - 1) * d % 2 for k, d in zip(kernels, gap, strict=True)) for gap in gaps}) > 1:
        raise ShapeError(f"dilations {dilations} give branches of different sizes. {_SAME_PARITY}")
    pads = [
        tuple(branch_padding(k, d, stride, o) for k, d, o in zip(kernels, gap, offsets, strict=True)) for gap in gaps
    ]
    return [(gap, pad) if axes else (gap[0], pad[0]) for gap, pad in zip(gaps, pads, strict=True)]


class CompressionModule(ParallelModule):
    """Parallel dilated convolutions at stride 2, which are joined along the channels and activated.

    By default an axis of size n becomes n / 2, rounded up for an odd kernel and down for an even one. The convolutions
    are named `name.0`, `name.1` and so on, and are listed in `branches`.

    Args:
        channels: The output channels of each branch.
        padding_offset: Each branch pads both sides by `((kernel - 1) * dilation + 1 + padding_offset) // 2`, which must
            not be negative. So adding 2 adds a pixel on each side.
        dilations: One for each branch, under which they all come out the same size. By default they are 1, 2, 3, ...
            for an odd kernel and 1, 3, 5, ... for an even one.
    """

    def __init__(
        self,
        b: Builder,
        channels: Sequence[int],
        kernel: Sizes = 3,
        *,
        padding_offset: Sizes = -1,
        dilations: Sequence[Sizes] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(b, channels, kernel, padding_offset, dilations, name, stride=2, transposed=False)


class DecompressionModule(ParallelModule):
    """Parallel deconvolutions at stride 2: the way back from a `CompressionModule`, with the same arguments.

    By default an axis of size n becomes 2n for an even kernel, and 2n - 1 for an odd one. Called as
    `module(x, like=skip)`, it takes the spatial size of `skip`. Prefer even kernels, since a branch with an even
    dilation outputs only its bias at three pixels in four.
    """

    def __init__(
        self,
        b: Builder,
        channels: Sequence[int],
        kernel: Sizes = 3,
        *,
        padding_offset: Sizes = -1,
        dilations: Sequence[Sizes] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(b, channels, kernel, padding_offset, dilations, name, stride=2, transposed=True)


class NeutralModule(ParallelModule):
    """Parallel convolutions as in a `CompressionModule`, but at stride 1. By default they keep the size.

    Args:
        padding_offset: It must be odd for an even kernel.
        dilations: By default they are 1, 2, 3, ... for an odd kernel and 2, 4, 6, ... for an even one.
        transposed: Makes the branches deconvolutions.
    """

    def __init__(
        self,
        b: Builder,
        channels: Sequence[int],
        kernel: Sizes = 3,
        *,
        padding_offset: Sizes = -1,
        dilations: Sequence[Sizes] | None = None,
        transposed: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(b, channels, kernel, padding_offset, dilations, name, stride=1, transposed=transposed)
