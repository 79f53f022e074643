"""A network of ours as a PyTorch module with the same weights, written as a PyTorch user would write it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import cudnngraph as cg
from cudnngraph.graph import ops
from cudnngraph.runtime.lifecycle import model_of


class Twin(torch.nn.Module):
    """Covers the ops of the benchmark networks, in any rank."""

    def __init__(self, network: cg.Network) -> None:
        super().__init__()
        lowering, weights = model_of(network).lowering, network.parameters()
        self.inputs, self.outputs = lowering.graph.inputs, lowering.graph.outputs
        self.layers = torch.nn.ModuleList()
        self.calls: list[tuple[str, Callable[..., Any], tuple[str, ...]]] = []
        for node in lowering.graph.live_nodes:
            slots = tuple(lowering.slots[name] for name in node.inputs)
            own = {role: weights.get(node.parameter_name(role)) for role in ("weight", "bias")}
            self.calls.append((node.name, self._function(node.op, slots, own), node.data_inputs))

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for name, function, sources in self.calls:
            values[name] = function(*[values[source] for source in sources])
        return [values[name] for name in self.outputs]

    def _function(self, op: ops.Op, slots: tuple[Any, ...], weights: dict[str, Any]) -> Callable[..., Any]:
        rank = len(slots[0].dims) - 2
        match op:
            case ops.RegionConv():
                dense = self._convolution(op, slots, weights)
                return lambda x, mask: dense(x) * mask
            case ops.Sliding():
                return self._convolution(op, slots, weights)
            case ops.BatchNorm():
                self.layers.append(getattr(torch.nn, f"BatchNorm{rank}d")(slots[0].channels, op.eps, op.momentum))
                return self.layers[-1]
            case ops.Activation(mode=cg.ActivationMode.LEAKY, coefficient=slope):
                return lambda x: F.leaky_relu(x, slope, inplace=True)
            case ops.Activation(mode=cg.ActivationMode.RELU):
                return F.relu_
            case ops.Concat():
                return lambda *parts: torch.cat(parts, 1)
            case ops.Split(index=index, count=count):
                return lambda x: x.chunk(count, 1)[index]
            case ops.Pool(mode=cg.PoolingMode.MAX, window=window):
                return lambda x: getattr(F, f"max_pool{rank}d")(x, window)
        raise NotImplementedError(f"the twin has no {op}")

    def _convolution(self, op: ops.Sliding, slots: tuple[Any, ...], weights: dict[str, Any]) -> torch.nn.Module:
        geometry = op.geometry(slots)
        window, rank = geometry.window, len(slots[0].dims) - 2
        sizes = (slots[0].channels, op.channels, window.kernel, window.stride, window.before)
        options = {"dilation": window.dilation, "groups": op.groups}
        if op.transposed:
            extra = tuple(before - after for before, after in zip(window.before, window.after, strict=True))
            layer: torch.nn.Module = getattr(torch.nn, f"ConvTranspose{rank}d")(*sizes, output_padding=extra, **options)
        else:
            layer = getattr(torch.nn, f"Conv{rank}d")(*sizes, **options)
        state = {role: torch.from_numpy(each.value.numpy()) for role, each in weights.items()}
        if geometry.flipped:
            state["weight"] = state["weight"].flip(*range(2, 2 + rank))
        layer.load_state_dict(state)
        self.layers.append(layer)
        return layer


@dataclass(frozen=True)
class Variant:
    channels_last: bool
    compiled: bool
    autocast: bool = False  # to bfloat16

    def __str__(self) -> str:
        layout = "channels_last" if self.channels_last else "contiguous"
        return f"{'compiled' if self.compiled else 'eager'}, {layout}{', autocast' * self.autocast}"

    def memory_format(self, ndim: int) -> torch.memory_format:
        last = {4: torch.channels_last, 5: torch.channels_last_3d} if self.channels_last else {}
        return last.get(ndim, torch.contiguous_format)

    def tensor(self, array: np.ndarray, device: str = "cpu") -> torch.Tensor:
        if array.dtype.kind == "i":
            return torch.from_numpy(array).to(device, torch.int64)
        return torch.from_numpy(array).to(device, memory_format=self.memory_format(array.ndim))


VARIANTS = [Variant(channels_last, compiled) for compiled in (False, True) for channels_last in (False, True)]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def loss_function(network: cg.Network, twin: Twin) -> Callable[..., torch.Tensor]:
    criterion = {"mse": F.mse_loss, "cross_entropy": F.cross_entropy}[model_of(network).lowering.losses[0].name]
    return lambda inputs, targets: sum(map(criterion, twin(*inputs), targets))


def training_step(network: cg.Network, variant: Variant, x: Any, target: Any) -> Callable[[], float]:
    """From NumPy arrays to updated weights, with fused Adam."""
    twin = Twin(network).to(memory_format=variant.memory_format(as_list(x)[0].ndim))
    optimizer = torch.optim.Adam(twin.parameters(), 1e-3, fused=True)
    loss_of = loss_function(network, twin)
    loss_of = torch.compile(loss_of, dynamic=False) if variant.compiled else loss_of
    wants_dx = [dx is not None for dx in as_list(network.dx)]

    def step() -> float:
        inputs = [
            variant.tensor(each).requires_grad_(wanted) for each, wanted in zip(as_list(x), wants_dx, strict=True)
        ]
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16) if variant.autocast else nullcontext():
            loss = loss_of(inputs, [variant.tensor(each) for each in as_list(target)])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
