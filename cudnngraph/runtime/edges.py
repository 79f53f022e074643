"""What the tensors and arrays at the edges of a graph must look like: x, dx, y, dy, target and weight."""

import math
import sys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..backends.interface import Backend
from ..core.checks import Dims
from ..core.descriptors import TensorDescriptor
from ..core.errors import ArgumentError, ShapeError
from ..core.flags import Layout
from ..graph.ends import number_inputs
from ..graph.losses import Target
from ..graph.lowering import Lowering
from ..graph.operands import Dense
from ..interchange.borrowed import Borrowed, Bounds
from .batch import Values
from .handle import Handle
from .tensor import Tensor

EdgeTensors = dict[str, list[Tensor | None]]  # for each role, a tensor or None per input or output


def check_bound(handle: Handle, lowering: Lowering, role: str, tensors: list[Tensor | None]) -> None:
    """Refuse tensors that cannot serve in that role."""
    edges = lowering.edges[role]
    if len(tensors) != len(edges):
        raise ShapeError(f"{role} has {len(tensors)} tensors where {len(edges)} are needed. Bind a list.")
    for index, tensor in enumerate(tensors):
        if tensor is None and (role == "dx" or not edges[index]):
            continue
        name = role if len(edges) == 1 else f"{role}[{index}]"
        tensor = require_tensor(name, tensor, handle)
        if not edges[index]:
            raise ArgumentError(f"{name} must be None: that output has no loss, or one that takes no target.")
        got, wanted = tensor.descriptor, descriptor(lowering, role, index)
        if got.dims != wanted.dims:
            raise ShapeError(f"{name} has shape {got.dims}, but must have {wanted.dims}. Bind b.tensor({wanted.dims}).")
        if got.dtype is not wanted.dtype or (
            role != "target" and len(got.dims) > 2 and got.layout is not wanted.layout
        ):
            raise ArgumentError(
                f"{name} is {got.dtype} {got.layout}, but must be {wanted.dtype} {wanted.layout}. Make one with "
                f'b.tensor(cg.TensorDescriptor({wanted.dims}, "{wanted.layout}", "{wanted.dtype}")).'
            )


def descriptor(lowering: Lowering, role: str, index: int) -> TensorDescriptor:
    """The descriptor of the tensor that a user sees. Labels and weights have no channel axis there."""
    labels = role == "target" and lowering.targets[index] is Target.LABELS
    return _edge_descriptor(lowering.edge(role, index), per_pixel=labels or role == "weight")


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


def input_dims(lowering: Lowering, shapes: Sequence[Dims]) -> tuple[Dims, ...]:
    """Shapes in the layout's order as NCHW, if the inputs can have them."""
    graph, found = lowering.graph, []
    if len(shapes) != len(graph.inputs):
        raise ShapeError(f"got {len(shapes)} shapes for {len(graph.inputs)} inputs. Give a list with one for each.")
    for name, shape, planned in zip(graph.inputs, shapes, lowering.input_dims, strict=True):
        dims = (*shape, 1) if len(shape) == 1 and name in number_inputs(graph) else graph.layout.to_nchw(shape)
        if len(dims) != len(planned) or dims[1] != planned[1]:
            raise ShapeError(
                f'input "{name}" got shape {shape}. Give {len(planned)} axes in {graph.layout} order with '
                f"{planned[1]} channel{'s' * (planned[1] > 1)}, such as {graph.layout.from_nchw(planned)}."
            )
        found.append(dims)
    if len({dims[0] for dims in found}) > 1:
        raise ShapeError(f"the inputs have {[dims[0] for dims in found]} samples. Give each the same number.")
    return tuple(found)


def as_weights(backend: Backend, array: Values) -> Values:
    array = backend.checked(array, [Bounds(0, sys.float_info.max)]) if isinstance(array, Borrowed) else array
    if not isinstance(array, Borrowed) and not np.all((array >= 0) & np.isfinite(array)):
        raise ArgumentError("weights must be finite and not negative.")
    return array


def as_tensor_shape(role: str, array: Values, shape: Dims, edge: Dense) -> Values:
    """Where a sample has one number, an array may have just the batch axis. Weights may keep a channel axis."""
    if array.shape == shape:
        return array
    per_sample = array.ndim == 1 and array.shape[0] == math.prod(shape) == edge.dims[0]
    if per_sample or (role == "weight" and array.shape == edge.shape):
        return array.reshape(shape)
    labels = ": integer labels, with no channel axis" if role == "target" and shape != edge.shape else ""
    raise ShapeError(f"got shape {array.shape}. Give an array of shape {shape}{labels}.")


def _without_channels(shape: Dims, layout: Layout) -> Dims:
    axis = layout.channel_axis(len(shape))
    return shape[:axis] + shape[axis + 1 :]
