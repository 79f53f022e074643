"""Running an engine on arrays, at any batch size."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core import arrays
from ..core.arrays import Array
from ..core.checks import Dims
from ..core.errors import ArgumentError, ShapeError, StateError, blaming
from ..core.flags import DataType
from ..graph.lowering import Lowering
from .engine import Engine
from .ports import Ports

MAX_OTHER_SHAPES = 4


@dataclass(frozen=True)
class Batch:
    """Arrays in the network's layout: one for each input, and one or None for each output."""

    x: Sequence[Array]
    target: Sequence[Array | None] = ()
    weight: Sequence[Array | None] = ()


class StepLoss:
    """The loss of one step. Making it does not wait for the device; `float()` does."""

    def __init__(self, read: Callable[[], Array], dtype: DataType) -> None:
        self._read, self._dtype = read, dtype

    @cached_property
    def _ledger(self) -> Array:
        ledger = arrays.decode(self._read(), self._dtype).astype(np.float64)
        del self._read
        return ledger

    def __float__(self) -> float:
        return float(self._ledger[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(float(self), dtype)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        return repr(float(self))


def means_and_weights(loss: StepLoss) -> Array:
    """(outputs, 2): each output's mean loss, and the sum of the weights that it is a mean over."""
    return loss._ledger[1:].reshape(-1, 2)


class Feeder:
    """The planned shape trains on the network's own tensors; any other gets tensors that are kept for a while."""

    def __init__(self, engine: Engine, ports: Ports, wanted_gradients: tuple[bool, ...]) -> None:
        self._engine = engine
        self._ports = ports
        self._wanted_gradients = wanted_gradients
        self._others: OrderedDict[Lowering, tuple[Lowering, Ports]] = OrderedDict()

    def own_tensors(self) -> None:
        """Make whichever of the network's own tensors are still missing."""
        lowering = self._engine.lowering
        for role in ("x", "y", "dy", "target"):
            self._ports.own(lowering, role)
        self._ports.own(lowering, "dx", self._wanted_gradients)

    def train(self, batch: Batch) -> StepLoss:
        self._require_loss("training")
        lowering, ports = self._training_plan(self.input_dims(batch.x))
        for role in ("y", "dy"):
            ports.own(lowering, role)
        self._engine.step(lowering, ports, self._copy_in(lowering, ports, batch))
        return self._loss(lowering, ports)

    def score(self, batch: Batch) -> tuple[StepLoss, Callable[[], list[Array]]]:
        """The loss in inference mode, and a way to read the outputs until the next call."""
        self._require_loss("evaluate()")
        lowering, ports = self._other(self.input_dims(batch.x))
        ports.own(lowering, "y")
        self._engine.infer(lowering, ports, self._copy_in(lowering, ports, batch))
        return self._loss(lowering, ports), lambda: _outputs(ports)

    def predict(self, x: Sequence[Array]) -> list[Array]:
        lowering, ports = self._other(self.input_dims(x))
        ports.own(lowering, "y")
        self._copy_in(lowering, ports, Batch(x))
        self._engine.infer(lowering, ports)
        return _outputs(ports)

    def trained_outputs(self, batch: Batch) -> list[Array]:
        """What the last `train` on this batch computed."""
        return _outputs(self._training_plan(self.input_dims(batch.x))[1])

    def check_trainable(self, batch: Batch) -> None:
        self._training_plan(self.input_dims(batch.x))[0].check_training()

    def samples_at_once(self, x: Sequence[Array]) -> int:
        """For inference: the planned batch, or fewer if the images are larger than planned."""
        planned, given = self._engine.lowering.input_dims, self.input_dims(x)
        fitting = sum(map(math.prod, planned)) // sum(math.prod(dims[1:]) for dims in given)
        return max(1, min(planned[0][0], fitting))

    def input_dims(self, x: Sequence[Array]) -> tuple[Dims, ...]:
        lowering = self._engine.lowering
        graph, found = lowering.graph, []
        for name, array, planned in zip(graph.inputs, x, lowering.input_dims, strict=True):
            dims = graph.layout.to_nchw(array.shape)
            if len(dims) != len(planned) or dims[1] != planned[1]:
                raise ShapeError(
                    f'input "{name}" got shape {array.shape}, but takes {len(planned)} axes in {graph.layout} order '
                    f"with {planned[1]} channel{'s' * (planned[1] > 1)}, such as {graph.layout.from_nchw(planned)}."
                )
            found.append(dims)
        if len({dims[0] for dims in found}) > 1:
            raise ShapeError(
                f"the inputs have {[dims[0] for dims in found]} samples. Give each the same number."
            )
        return tuple(found)

    def _training_plan(self, dims: tuple[Dims, ...]) -> tuple[Lowering, Ports]:
        lowering = self._engine.lowering
        if dims == lowering.input_dims:
            return lowering, self._ports
        for name, given, planned in zip(lowering.graph.inputs, dims, lowering.input_dims, strict=True):
            if given[1:] != planned[1:]:
                shown = lowering.graph.layout.from_nchw
                raise ShapeError(
                    f'input "{name}" got shape {shown(given)}, but training is planned for {shown(planned)}. '
                    "Only the batch may differ: crop the images, or call resize()."
                )
        return self._other(dims)

    def _other(self, dims: tuple[Dims, ...]) -> tuple[Lowering, Ports]:
        planned = self._engine.lowering
        # These tensors are nobody's to see, so there is no old y to blend with.
        scalars = dataclasses.replace(planned.scalars, forward=(planned.scalars.forward[0], 0.0))
        lowering = dataclasses.replace(planned, input_dims=dims, scalars=scalars)
        if lowering not in self._others:
            self._engine.weights.draw_missing(
                lowering.parameters, lowering.graph.dtype
            )  # checks their shapes
            if len(self._others) >= MAX_OTHER_SHAPES:
                self._engine.forget_programs(self._others.popitem(last=False)[1][1])
            self._others[lowering] = lowering, Ports(self._ports.handle)
        self._others.move_to_end(lowering)
        return self._others[lowering]

    def _copy_in(self, lowering: Lowering, ports: Ports, batch: Batch) -> tuple[bool, ...]:
        """Returns which outputs have weights."""
        for role, given in (("x", batch.x), ("target", batch.target), ("weight", batch.weight)):
            for index, array in enumerate(given):
                if array is not None:
                    tensor = ports.own(lowering, role)[index]
                    assert tensor
                    names = lowering.graph.inputs if role == "x" else lowering.graph.outputs
                    with blaming(f'{role} for "{names[index]}"'):
                        tensor.copy_from(
                            _as_tensor_shape(role, array, tensor.shape, lowering.edge(role, index).shape)
                        )
        weighted = tuple(each is not None for each in batch.weight)
        return weighted if any(weighted) else ()

    def _loss(self, lowering: Lowering, ports: Ports) -> StepLoss:
        ledger = ports.ledger(lowering)
        return StepLoss(self._engine.backend.read_later(ledger._memory), ledger.descriptor.dtype)

    def _require_loss(self, call: str) -> None:
        if not any(self._engine.lowering.losses):
            raise StateError(f'{call} needs a loss. Make the network with cg.Network(..., loss="mse").')


def _as_tensor_shape(role: str, array: Array, shape: Dims, with_channel: Dims) -> Array:
    """Labels and weights may be one per sample where a sample is one pixel; weights may keep a channel axis."""
    if role == "weight" and not np.all((array >= 0) & np.isfinite(array)):
        raise ArgumentError("weights must be finite and not negative.")
    per_sample = shape != with_channel and array.ndim == 1 and array.size == math.prod(shape) == max(shape)
    if per_sample or (role == "weight" and array.shape == with_channel):
        return array.reshape(shape)
    if array.shape != shape:
        kind = (
            "integer labels, with no channel axis"
            if role == "target" and shape != with_channel
            else "an array"
        )
        raise ShapeError(f"got shape {array.shape}. Give {kind} of shape {shape}.")
    return array


def _outputs(ports: Ports) -> list[Array]:
    return [tensor.numpy() for tensor in ports.tensors["y"] if tensor]
