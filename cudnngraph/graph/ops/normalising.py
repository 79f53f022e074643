"""Softmax and batch norm. Each has a mode that is the plain one on flattened samples."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core import checks
from ...core.errors import ArgumentError, ShapeError
from ...core.flags import BatchNormMode, Flag
from ...core.wording import show_dims
from .. import steps
from ..operands import Dense, Slot
from .base import EVERYTHING, Op, ParameterSpec, Reach, Steps

if TYPE_CHECKING:
    from ..site import Site


@dataclass(frozen=True, kw_only=True)
class PerChannel(Op):
    """An op whose rules, if it `flattens`, see each sample as channels of a single pixel."""

    @property
    def flattens(self) -> bool:
        raise NotImplementedError

    def forward_rule(self, site: "Site", x: Slot, y: Slot) -> steps.Step:
        raise NotImplementedError

    def backward_rule(self, site: "Site", x: Slot, y: Slot, dy: Slot, dx: Slot | None) -> Steps:
        raise NotImplementedError

    def reach(self, inputs: tuple[Slot, ...]) -> tuple[Reach, ...]:
        return (EVERYTHING,) * (len(inputs[0].dims) - 2) if self.flattens else super().reach(inputs)

    def forward(self, site: "Site") -> Steps:
        x, y = self._view(site, "x", site.x), self._view(site, "y", site.y)
        yield from site.reshape(site.x, x)
        yield self.forward_rule(site, x, y)
        yield from site.reshape(y, site.y)

    def backward(self, site: "Site", dy: Slot) -> Steps:
        x, y, flat_dy = (
            self._view(site, "x", site.x),
            self._view(site, "y", site.y),
            self._view(site, "dy", dy),
        )
        dx = site.dx()
        flat_dx = self._view(site, "dx", dx) if dx else None
        yield from site.reshape(dy, flat_dy)
        yield from self.backward_rule(site, x, y, flat_dy, flat_dx)
        if dx and flat_dx:
            yield from site.reshape(flat_dx, dx)

    def _view(self, site: "Site", role: str, slot: Slot) -> Slot:
        return site.flattened(role, slot) if self.flattens else slot


class SoftmaxScope(Flag):
    CHANNELS = "channels"
    SAMPLE = "sample"


@dataclass(frozen=True, kw_only=True)
class Softmax(PerChannel):
    kind = "softmax"
    over: SoftmaxScope = SoftmaxScope.CHANNELS

    def __post_init__(self) -> None:
        checks.fields(self, over=SoftmaxScope.parse)

    @property
    def flattens(self) -> bool:
        return self.over is SoftmaxScope.SAMPLE

    def forward_rule(self, site: "Site", x: Slot, y: Slot) -> steps.Step:
        return steps.Softmax(site.name, x, y)

    def backward_rule(self, site: "Site", x: Slot, y: Slot, dy: Slot, dx: Slot | None) -> Steps:
        if dx:
            yield steps.SoftmaxGradient(site.name, y, dy, dx)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(PerChannel):
    """A frozen one uses its running statistics in training too."""

    kind = "batch_norm"
    mode: BatchNormMode = BatchNormMode.SPATIAL
    eps: float = 1e-5
    momentum: float = 0.1

    def __post_init__(self) -> None:
        checks.fields(self, mode=BatchNormMode.parse, eps=checks.positive, momentum=checks.non_negative)
        if self.momentum > 1:
            raise ArgumentError(f"momentum is the share of each new batch, from 0 to 1, not {self.momentum}.")

    @property
    def flattens(self) -> bool:
        return self.mode is BatchNormMode.PER_ACTIVATION

    def parameters(self, x: Slot) -> dict[str, ParameterSpec]:
        dims = x.dims[1:] if self.flattens else (x.channels,)
        return {
            "weight": ParameterSpec(dims, mean=1),
            "bias": ParameterSpec(dims),
            "running_mean": ParameterSpec(dims, is_statistic=True),
            "running_var": ParameterSpec(dims, mean=1, is_statistic=True),
        }

    def check_training(self, x: Slot) -> None:
        if x.dims[0] * (1 if self.flattens else math.prod(x.dims[2:])) == 1:
            raise ShapeError(
                f'"{x.name}" is {show_dims(x.dims)}: one value has no variance. '
                "Train with at least 2 samples a batch, or freeze this layer."
            )

    def forward_rule(self, site: "Site", x: Slot, y: Slot) -> steps.Step:
        scale, shift, mean, variance = (site.parameter(role) for role in self.parameters(site.x))
        used, from_batch = self._used(site, x), site.training and not site.frozen
        return steps.BatchNorm(site.name, x, y, scale, shift, mean, variance, used, self.eps, self.momentum, from_batch)

    def backward_rule(self, site: "Site", x: Slot, y: Slot, dy: Slot, dx: Slot | None) -> Steps:
        scale, used = site.parameter("weight"), self._used(site, x)
        dscale, dshift = site.gradient("weight"), site.gradient("bias")
        yield steps.BatchNormGradient(site.name, x, dy, dx, scale, used, not site.frozen, dscale, dshift)

    @staticmethod
    def _used(site: "Site", x: Slot) -> Dense:
        return site.temporary("used", (2, x.channels))
