"""The ways to turn a group of convolutions into problems for cuDNN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....core.checks import Dims
from ....core.flags import ActivationMode, DataType
from ....core.geometry import Geometry, Window
from ....core.integers import round_up
from ....graph.activations import IDENTITY
from ....graph.operands import Slot
from ....graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from .describing import pointwise
from .problem import Convolution

CHANNEL_MULTIPLE = 8  # what tensor cores want

# Merging multiplies by zeros, which pays only while launches cost more than arithmetic.
MOST_MERGED_WASTE = 8
MOST_MERGED_FLOPS = 2e10


@dataclass(frozen=True)
class Form:
    """With nothing set, each branch is convolved into a packed buffer, and one kernel does the rest."""

    merged: bool = False  # all branches as one convolution, whose kernel has zeros between theirs
    padded: bool = False  # thin channels are padded with zeros
    fused: bool = False  # cuDNN does what follows the convolution
    split: bool = False  # our own weight gradient, summed over tiles of output positions
    gathered: bool = False  # a region convolution
    asymmetric: bool = False  # the engines can pad the two ends of an axis differently
    apart: bool = False  # each branch's data gradient has a buffer of its own, so that they can run side by side

    @property
    def name(self) -> str:
        words = ("merged", "pad8", "fused", "split", "gather")
        used = (self.merged, self.padded, self.fused, self.split, self.gathered)
        return "+".join(word for word, is_used in zip(words, used, strict=True) if is_used)


_SHAPES = (Form(), Form(padded=True), Form(merged=True), Form(merged=True, padded=True))
FORMS = {
    form.name: form
    for form in (
        *_SHAPES,
        *(replace(shape, fused=True) for shape in _SHAPES),
        Form(split=True),
        Form(gathered=True),
    )
}


@dataclass(frozen=True)
class Member:
    """A branch within its lane. Its tap k is the lane's `origin + k * spacing`."""

    index: int
    geometry: Geometry
    channels: range  # of the concatenated slot
    origin: Dims
    spacing: Dims


@dataclass(frozen=True)
class Lane:
    """One convolution that is run: a branch, or several merged.

    All lanes have one `shared` side, the group's input, and each its `own`. Either may be larger than the
    slot, at the far end of any axis but the batch, and is then a copy.
    """

    convolution: Convolution
    transposed: bool
    members: tuple[Member, ...]

    @property
    def shared(self) -> Dims:
        return self.convolution.y_dims if self.transposed else self.convolution.x_dims

    @property
    def own(self) -> Dims:
        return self.convolution.x_dims if self.transposed else self.convolution.y_dims

    @property
    def channels(self) -> range:
        return range(self.members[0].channels.start, self.members[-1].channels.stop)


def slots(step: ConvPass) -> tuple[Slot, Slot]:
    """The group's input and its concatenated output, or their gradients."""
    match step:
        case ConvForward():
            return step.x, step.y
        case ConvData():
            return step.dx, step.dy
    assert isinstance(step, ConvFilter)
    return step.x, step.dy


def lifted(dims: Dims) -> Dims:
    """With at least the two spatial axes that cuDNN needs."""
    return dims[:2] + (1,) * (4 - len(dims)) + dims[2:]


def baseline(step: ConvPass) -> Form:
    return Form(gathered=step.mask is not None)


def suits(step: ConvPass, form: Form) -> bool:
    """Whether the form can run the step, differs from a simpler one, and stands a chance."""
    if form.gathered or step.mask:
        return form.gathered and step.mask is not None
    if form.split:
        return isinstance(step, ConvFilter)
    branches = step.group.branches
    if (form.merged or form.padded) and any(each.groups > 1 for each in branches):
        return False
    if (form.padded or form.fused) and slots(step)[0].dtype is DataType.FLOAT64:
        return False
    if form.merged and len(branches) == 1:
        return False
    arranged = lanes(step, form)
    if form.merged:
        merged = arranged[0].convolution
        flops = 2 * math.prod(merged.y_dims) * math.prod(merged.w_dims[1:])
        taps = sum(math.prod(each.window.kernel) for each in branches)
        if flops > MOST_MERGED_FLOPS or math.prod(merged.window.kernel) > MOST_MERGED_WASTE * taps:
            return False
    if form.padded and arranged == lanes(step, replace(form, padded=False)):
        return False
    return not form.fused or _can_fuse(step, arranged)


def _can_fuse(step: ConvPass, arranged: Sequence[Lane]) -> bool:
    """There must be something to fuse, and the result must be the slot itself."""
    match step:
        case ConvForward(y=y):
            in_place = all(lane.own == lifted((y.dims[0], len(lane.channels), *y.dims[2:])) for lane in arranged)
            if step.activation != IDENTITY:
                return in_place and not step.unactivated and pointwise(step.activation) is not None
            return in_place and (any(step.biases) or step.addend is not None)
        case ConvData(keep=None) if arranged[0].shared == lifted(step.dx.dims):
            # cuDNN takes the slope at an activation's input. For these, the output has the same sign.
            by_sign = step.activation.mode in (ActivationMode.RELU, ActivationMode.LEAKY)
            return by_sign if step.activated else step.addend is not None
    return False


def lanes(step: ConvPass, form: Form) -> list[Lane]:
    group, (shared, _) = step.group, slots(step)
    axes = len(lifted(shared.dims)) - 2
    members = [
        Member(index, geometry, channels, (0,) * axes, (1,) * axes)
        for index, (geometry, channels) in enumerate(zip(group.branches, group.channel_ranges, strict=True))
    ]
    windows = [geometry.window.lifted(axes) for geometry in group.branches]
    teams = [_merge(windows, members)] if form.merged else [(w, (m,)) for w, m in zip(windows, members, strict=True)]
    paddings = [_trailing_padding(window, form.asymmetric) for window, _ in teams]
    alone = [_grown(window, after) for (window, _), after in zip(teams, paddings, strict=True)]
    common = tuple(map(max, zip(*(w.output if group.transposed else w.input for w in alone), strict=True)))
    multiple = CHANNEL_MULTIPLE if form.padded else 1
    arranged = []
    for (window, team), after in zip(teams, paddings, strict=True):
        window = _grown(replace(window, output=common) if group.transposed else replace(window, input=common), after)
        counts = [round_up(n, multiple) for n in (shared.channels, sum(len(each.channels) for each in team))]
        channels, filters = reversed(counts) if group.transposed else counts
        groups = team[0].geometry.groups
        convolution = Convolution(shared.dtype, shared.dims[0], channels, filters, groups, window, after)
        arranged.append(Lane(convolution, group.transposed, team))
    return arranged


def _merge(windows: Sequence[Window], members: Sequence[Member]) -> tuple[Window, tuple[Member, ...]]:
    """The smallest window that has the taps of all."""
    before = tuple(map(max, zip(*(each.before for each in windows), strict=True)))
    starts = [tuple(b - own for b, own in zip(before, each.before, strict=True)) for each in windows]
    axes = range(len(before))
    taps = [
        [
            start[a] + k * each.dilation[a]
            for each, start in zip(windows, starts, strict=True)
            for k in range(each.kernel[a])
        ]
        for a in axes
    ]
    dilation = tuple(math.gcd(*offsets) or 1 for offsets in taps)
    kernel = tuple(max(taps[a]) // dilation[a] + 1 for a in axes)
    placed = tuple(
        replace(
            member,
            origin=tuple(start[a] // dilation[a] for a in axes),
            spacing=tuple(max(1, each.dilation[a] // dilation[a]) for a in axes),
        )
        for member, each, start in zip(members, windows, starts, strict=True)
    )
    return replace(windows[0], kernel=kernel, dilation=dilation, before=before), placed


def _trailing_padding(window: Window, asymmetric: bool) -> Dims:
    """The same as the leading padding wherever that gives the right size, as more engines take it."""
    return tuple(
        max(after, 0) if asymmetric and not 0 <= before - after < stride else before
        for before, after, stride in zip(window.before, window.after, window.stride, strict=True)
    )


def _grown(window: Window, after: Dims) -> Window:
    """Under this padding: zeros are added to an input that is too short, and outputs to one that is too long."""
    size = tuple(n + max(0, needed - given) for n, needed, given in zip(window.input, window.after, after, strict=True))
    axes = zip(size, window.before, after, window.extent, window.stride, strict=True)
    output = tuple((n + lead + trail - span) // stride + 1 for n, lead, trail, span, stride in axes)
    return replace(window, input=size, output=output)
