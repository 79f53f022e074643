"""The op that fusion leaves in place of convolutions: a whole group, handed to the back end as three passes."""

from dataclasses import dataclass

from .graph import Node
from .operands import Dense, Slot
from .ops import Conv, FullyConnected, Op, RegionConv
from .ops.base import Steps
from .site import Site
from .steps import (
    IDENTITY,
    ActivateGradient,
    Activation,
    Binarize,
    ConvData,
    ConvFilter,
    ConvForward,
    ConvGroup,
    Mask,
)


@dataclass(frozen=True)
class Fused(Op):
    """activation(concat(branches(x)) + addend). Its inputs are x, then a mask or an addend if it has one."""

    kind = "conv"
    label: str  # the layer's name in reports and pins
    branches: tuple[Node, ...]
    group: ConvGroup
    residual: bool = False
    activation: Activation = IDENTITY

    @property
    def masked(self) -> bool:
        return isinstance(self.branches[0].op, RegionConv)

    def differentiable(self, index: int) -> bool:
        return index == 0 or self.residual

    def forward(self, site: Site) -> Steps:
        x, weights = self._input(site, "x", site.x), self._weights(site)
        yield from site.reshape(site.x, x)
        for branch, used in zip(self._sites(site), weights, strict=True):
            if used.temporary:
                yield Binarize(branch.name, branch.parameter("weight"), used)
        biases = tuple(
            branch.parameter("bias") if "bias" in branch.node.op.parameters(site.x) else None
            for branch in self._sites(site)
        )
        addend = site.inputs[1] if self.residual else None
        yield ConvForward(
            self.label, self.group, x, weights, biases, site.y, addend, self.activation, mask=self._mask(site)
        )

    def backward(self, site: Site, dy: Slot) -> Steps:
        mask = self._mask(site)
        if self.activation != IDENTITY:
            before_activation = site.slot("dz", dy.dims)
            yield ActivateGradient(self.label, self.activation, site.y, dy, before_activation)
            dy = before_activation
        if mask:
            inside = site.slot("masked dy", dy.dims)
            yield Mask(self.label, dy, mask, inside)
            dy = inside
        if self.residual:
            site.pass_back(1, dy)
        dweights, dbiases = (tuple(each.gradient(role) for each in self._sites(site)) for role in ("weight", "bias"))
        if any(dweights + dbiases):
            yield ConvFilter(self.label, self.group, self._input(site, "x", site.x), dy, dweights, dbiases, mask=mask)
        if dx := site.dx():
            flat_dx = self._input(site, "dx", dx)
            yield ConvData(self.label, self.group, dy, self._weights(site), flat_dx, mask=mask)
            yield from site.reshape(flat_dx, dx)

    def _sites(self, site: Site) -> list[Site]:
        return [site.at(branch) for branch in self.branches]

    def _input(self, site: Site, role: str, slot: Slot) -> Slot:
        return site.flattened(role, slot) if isinstance(self.branches[0].op, FullyConnected) else slot

    def _mask(self, site: Site) -> Slot | None:
        return site.inputs[1] if self.masked else None

    def _weights(self, site: Site) -> tuple[Dense, ...]:
        def used(branch: Site) -> Dense:
            weight, op = branch.parameter("weight"), branch.node.op
            return branch.temporary("binary", weight.dims) if isinstance(op, Conv) and op.binary else weight

        return tuple(map(used, self._sites(site)))
