"""A file's inputs: their type, their layout, and the sizes to read the file at."""

import json
from collections.abc import Iterator, Sequence
from itertools import product

import onnx

from ....core import checks
from ....core.checks import MAX_SPATIAL_AXES, Dims
from ....core.errors import UnsupportedError
from ....core.flags import DataType, Layout
from .. import PLANNED_DIMS_KEY
from .messages import reading, type_name
from .source import REALS, Source

FREE_BATCH = 8  # but 1 for volumes
FREE_SIZES = (64, 128, 256, 512, 224, 32, 28)


class Inputs:
    def __init__(self, source: Source) -> None:
        self._source = source
        if not source.inputs:
            raise UnsupportedError("it has no inputs.")
        types = {each.type.tensor_type.elem_type for each in source.inputs}
        self.dtype = DataType.FLOAT64 if onnx.TensorProto.DOUBLE in types else DataType.FLOAT32
        self.layout = _layout(source)
        self._declared = [self._declaration(each) for each in source.inputs]  # in NCHW, with 0 for a free axis
        self.has_free_size = any(0 in dims[2:] for dims in self._declared)

    def plans(self) -> Iterator[tuple[Dims, ...]]:
        """Dims to plan for, best first."""
        batch = max(dims[0] for dims in self._declared) or (1 if max(map(len, self._declared)) == 5 else FREE_BATCH)
        with reading(f"its metadata {PLANNED_DIMS_KEY}"):
            noted = json.loads(self._source.metadata.get(PLANNED_DIMS_KEY, "{}"))
            shapes = [checks.dims("a shape", noted[each.name]) for each in self._source.inputs if each.name in noted]
        if list(map(len, shapes)) == list(map(len, self._declared)):
            yield self._filled([self.layout.to_nchw(shape) for shape in shapes])
        for size in FREE_SIZES if self.has_free_size else FREE_SIZES[:1]:
            yield self._filled([(batch, 0, *[size] * (len(dims) - 2)) for dims in self._declared])

    def variations(self, planned: tuple[Dims, ...]) -> Iterator[tuple[Dims, ...]]:
        """Other dims that the file claims to take: each axis changed alone, in one input and in all."""
        changes = [(1, rows) for rows in (*range(1, 9), 12, 16, 32, 3840, 3841)] + [(2, 0), (0.5, 0), (0.5, 1)]
        everyone = range(len(planned))
        varied = [[(batch, *dims[1:]) for dims in planned] for batch in (1, planned[0][0] + 1)]
        for chosen, axis, (factor, rows) in product([everyone, *zip(everyone)], range(2, 5), changes):
            varied.append(
                [_changed(each, axis, factor, rows) if i in chosen else each for i, each in enumerate(planned)]
            )
        varied.append([_changed(_changed(dims, 2, 2, 0), 3, 0.5, 0) for dims in planned])  # as many pixels
        return (dims for dims in dict.fromkeys(map(self._filled, varied)) if dims != planned)

    def _filled(self, free: Sequence[Dims]) -> tuple[Dims, ...]:
        return tuple(
            tuple(size or other for size, other in zip(*pair, strict=True))
            for pair in zip(self._declared, free, strict=True)
        )

    def _declaration(self, entry: onnx.ValueInfoProto) -> Dims:
        tensor = entry.type.tensor_type
        with reading(f'input "{entry.name}"'):
            if tensor.elem_type not in REALS:
                raise UnsupportedError(f"it holds {type_name(tensor.elem_type)}. Only tensors of floats are supported.")
            if any(each.HasField("dim_value") and each.dim_value == 0 for each in tensor.shape.dim):
                raise UnsupportedError("it is empty, which is not supported.")
            dims = self.layout.to_nchw(tuple(max(each.dim_value, 0) for each in tensor.shape.dim))
            if not 2 <= len(dims) <= MAX_SPATIAL_AXES + 2 or not dims[1]:
                raise UnsupportedError(
                    "it must have a batch, a fixed number of channels and at most 3 more axes. "
                    "If it is a weight, store it in the file."
                )
            checks.dims("its shape", [size or 1 for size in dims])
        return dims


def _changed(dims: Dims, axis: int, factor: float, rows: int) -> Dims:
    return tuple(max(int(size * factor), 1) + rows if index == axis else size for index, size in enumerate(dims))


def _layout(source: Source) -> Layout:
    """NCHW, unless a Transpose takes an input from another layout; or, without images among them, gives an output."""
    images = {each.name for each in source.inputs if len(each.type.tensor_type.shape.dim) > 2}
    for node, layout in product(source.nodes, (Layout.NHWC, Layout.CHWN)):
        if node.op_type == "Transpose" and node.attribute and len(perm := tuple(node.attribute[0].ints)) > 2:
            if node.input[0] in images and perm == layout.to_nchw(tuple(range(len(perm)))):
                return layout
            if not images and node.output[0] in source.outputs and perm == layout.axes(len(perm)):
                return layout
    return Layout.NCHW
