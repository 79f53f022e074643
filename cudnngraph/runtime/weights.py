"""The weights of all the layers of one Builder."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..core.descriptors import TensorDescriptor
from ..core.flags import DataType
from ..core.wording import show_dims
from ..graph.graph import require_same_parameter
from ..graph.ops import ParameterSpec
from ..graph.site import name_hash
from ..interchange.arrays import Array
from ..system.memory import DRAWN_BYTES, SMALLER_LAYERS, require_room
from .handle import Handle, using
from .tensor import Tensor, flat_tensors

WITH_STATE = " with their gradients and the optimizer's state"


@dataclass(frozen=True)
class Parameter:
    """A learned array, `value`, and its gradient, `grad`. Both are Tensors in PyTorch's axis order in any layout."""

    value: Tensor
    grad: Tensor


class Weights:
    """Parameters and running statistics by name. Each is drawn once, and every network over its layer shares it."""

    def __init__(self, handle: Handle, seed: int) -> None:
        self.handle = handle
        self.seed = seed
        self.values: dict[str, Tensor] = {}
        self.grads: dict[str, Tensor] = {}
        self.last_good: dict[str, Tensor] = {}  # of each running statistic: what a skipped step goes back to
        self.updates: Counter[str] = Counter()  # of each parameter, by any network's optimizer
        self.applied: dict[str, int] = {}  # of each gradient: how often it had been written when an update used it
        self.handed: dict[str, set[str]] = {}  # by module: the layers that it has called, but that bear other names
        self.torch_names: dict[str, str] = {}  # a PyTorch module's name for an array, to ours

    def forget(self, name: str) -> None:
        for store in (self.values, self.grads, self.last_good, self.updates, self.applied):
            store.pop(name, None)

    def gradient_writes(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self.grads[name]._writes for name in names if name in self.grads}

    def require_room(
        self, specs: Mapping[str, ParameterSpec], dtype: DataType, gradients: bool = False, moments: int | None = None
    ) -> None:
        """Check that the missing weights fit, with their `gradients`, and with an optimizer of that many `moments`."""
        sizes = {name: math.prod(spec.dims) for name, spec in specs.items()}
        copies = {name: (name not in self.values) + (gradients and name not in self.grads) for name in specs}
        if count := sum(size * (copies[name] + (moments or 0)) for name, size in sizes.items()):
            held = " and their gradients" * gradients if moments is None else WITH_STATE
            largest = max(sizes, key=sizes.__getitem__)
            remedy = f'The largest is "{largest}", {show_dims(specs[largest].dims)}. {SMALLER_LAYERS}'
            with using(self.handle) as backend:
                require_room(f"holding the weights{held}", count * dtype.master.itemsize, remedy, backend.free_bytes)

    def draw_missing(
        self, specs: Mapping[str, ParameterSpec], dtype: DataType, given: Mapping[str, Array] | None = None
    ) -> None:
        """With `given`, the missing ones are copied from there."""
        self.require_room(specs, dtype)
        missing = {}
        for name, spec in specs.items():
            if name in self.values:
                require_same_parameter(name, self.values[name].shape, spec.dims)
            else:
                missing[name] = TensorDescriptor(spec.dims, dtype=dtype.master)
        values = flat_tensors(self.handle, missing)
        last_good = flat_tensors(self.handle, {name: missing[name] for name in missing if specs[name].is_statistic})
        for name, tensor in values.items():
            if given is None:
                self.draw(name, specs[name], tensor)
            else:
                tensor.copy_from(given[name])
        self.values |= values
        self.last_good |= last_good

    def parameters(self, specs: Mapping[str, ParameterSpec], dtype: DataType) -> dict[str, Parameter]:
        """Those that are learned. Their gradients are made here, so inference never pays for them."""
        self.require_room(specs, dtype, gradients=True)
        self.draw_missing(specs, dtype)
        learned = [name for name, spec in specs.items() if not spec.is_statistic]
        missing = {name: self.values[name].descriptor for name in learned if name not in self.grads}
        self.grads |= flat_tensors(self.handle, missing)
        return {name: Parameter(self.values[name], self.grads[name]) for name in learned}

    def draw(self, name: str, spec: ParameterSpec, tensor: Tensor) -> None:
        """Into a tensor that holds zeros or the mean.

        Each name has a stream of its own, so that a layer's weights do not depend on which others exist.
        """
        if spec.std:
            require_room(f'drawing "{name}"', DRAWN_BYTES * math.prod(spec.dims), SMALLER_LAYERS)
            tensor.copy_from(np.random.default_rng(name_hash(self.seed, name)).normal(spec.mean, spec.std, spec.dims))
        elif spec.mean:
            tensor.fill(spec.mean)
