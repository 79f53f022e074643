"""The tensors at the edges of a graph."""

from collections.abc import Hashable, Iterator
from functools import lru_cache, partial

from ..backends.interface import Memory
from ..core.checks import Dims
from ..core.descriptors import TensorDescriptor
from ..core.errors import ArgumentError, ShapeError
from ..core.flags import Layout
from ..graph.losses import BuiltinLoss
from ..graph.lowering import Lowering
from ..graph.operands import Dense
from .handle import Handle
from .tensor import Tensor


class Ports:
    """x, dx, y, dy, target and weight: for each role, a tensor or None per input or output."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.tensors: dict[str, list[Tensor | None]] = {}
        self._ledger: Tensor | None = None

    def key(self) -> Hashable:
        """Changes when anything is rebound."""
        return tuple(
            (role, index, tensor._memory.address)
            for role, tensors in self.tensors.items()
            for index, tensor in enumerate(tensors)
            if tensor
        )

    def wanted_gradients(self, lowering: Lowering) -> tuple[bool, ...]:
        return tuple(each is not None for each in self.tensors.get("dx") or [None] * len(lowering.input_dims))

    def own(self, lowering: Lowering, role: str, wanted: tuple[bool, ...] | None = None) -> list[Tensor | None]:
        """The tensors of a role, made now if there are none."""
        if role not in self.tensors:
            self.tensors[role] = [
                Tensor(self.handle, descriptor(lowering, role, index))
                if edge and (not wanted or wanted[index])
                else None
                for index, edge in enumerate(lowering.edges[role])
            ]
            self.watch_targets(lowering)
        return self.tensors[role]

    def watch_targets(self, lowering: Lowering) -> None:
        """Have each target refuse the values that its loss cannot take."""
        for index, (tensor, loss) in enumerate(zip(self.tensors.get("target", ()), lowering.losses, strict=False)):
            if tensor and isinstance(loss, BuiltinLoss):
                check = partial(loss.check_target, channels=lowering.edge("y", index).dims[1])
                # With nothing to check, a target that is on the GPU can stay there.
                tensor._check_values = None if type(loss).check_target is BuiltinLoss.check_target else check

    def ledger(self, lowering: Lowering) -> Tensor:
        """The total loss, then each output's mean and sum of weights: one array, so one copy reads it."""
        if self._ledger is None:
            dims = (1 + 2 * len(lowering.losses),)
            self._ledger = Tensor(self.handle, TensorDescriptor(dims, dtype=lowering.graph.dtype.master))
        return self._ledger

    def loss(self, lowering: Lowering, index: int | None = None) -> Tensor:
        """A scalar view of one output's loss, or of the total."""
        scalar = TensorDescriptor((), dtype=lowering.graph.dtype.master)
        return Tensor(self.handle, scalar, self._result(lowering, index).slice(0, scalar.nbytes))

    def memory(self, lowering: Lowering) -> dict[str, Memory]:
        bound = {edge.name: tensor._memory for edge, tensor in self._bound(lowering)}
        if any(lowering.losses):
            for index in (None, *range(len(lowering.losses))):
                bound[lowering.loss_result(index).name] = self._result(lowering, index)
        return bound

    def check(self, lowering: Lowering, role: str, tensors: list[Tensor | None]) -> None:
        edges = lowering.edges[role]
        if len(tensors) != len(edges):
            raise ShapeError(f"{role} has {len(tensors)} tensors where {len(edges)} are needed. Bind a list.")
        for index, tensor in enumerate(tensors):
            if tensor is None and (role == "dx" or not edges[index]):
                continue
            name = role if len(edges) == 1 else f"{role}[{index}]"
            tensor = require_tensor(name, tensor, self.handle)
            if not edges[index]:
                raise ArgumentError(f"{name} must be None: that output has no loss.")
            got, wanted = tensor.descriptor, descriptor(lowering, role, index)
            if got.dims != wanted.dims:
                raise ShapeError(
                    f"{name} has shape {got.dims}, but must have {wanted.dims}. Bind b.tensor({wanted.dims})."
                )
            if got.dtype is not wanted.dtype or (
                role != "target" and len(got.dims) > 2 and got.layout is not wanted.layout
            ):
                raise ArgumentError(
                    f"{name} is {got.dtype} {got.layout}, but must be {wanted.dtype} {wanted.layout}. Make one with "
                    f'b.tensor(cg.TensorDescriptor({wanted.dims}, "{wanted.layout}", "{wanted.dtype}")).'
                )

    def _bound(self, lowering: Lowering) -> Iterator[tuple[Dense, Tensor]]:
        for role, tensors in self.tensors.items():
            yield from ((lowering.edge(role, index), tensor) for index, tensor in enumerate(tensors) if tensor)

    def _result(self, lowering: Lowering, index: int | None) -> Memory:
        result = lowering.loss_result(index)
        start = 0 if index is None else 1 + 2 * index
        return self.ledger(lowering)._memory.slice(start * result.dtype.itemsize, result.nbytes)


def descriptor(lowering: Lowering, role: str, index: int) -> TensorDescriptor:
    """Of the tensor that a user sees. Labels and weights have no channel axis there."""
    edge, loss = lowering.edge(role, index), lowering.losses[index] if role == "target" else None
    return _edge_descriptor(edge, per_pixel=role == "weight" or bool(loss and loss.takes_labels))


@lru_cache(maxsize=256)  # bound lists are checked at every step, and a new descriptor validates its fields
def _edge_descriptor(edge: Dense, per_pixel: bool) -> TensorDescriptor:
    if per_pixel:
        return TensorDescriptor(_without_channels(edge.shape, edge.layout), dtype=edge.dtype)
    return TensorDescriptor(edge.shape, edge.layout, edge.dtype)


def require_tensor(name: str, tensor: object, handle: Handle) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} must be a Tensor, not {type(tensor).__name__}. Make one with b.tensor(...).")
    if tensor._handle is not handle:
        raise ArgumentError(f"{name} lives on another handle. Copy it with b.tensor({name}.numpy()).")
    return tensor


def _without_channels(shape: Dims, layout: Layout) -> Dims:
    axis = layout.channel_axis(len(shape))
    return shape[:axis] + shape[axis + 1 :]
