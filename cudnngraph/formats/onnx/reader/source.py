"""An ONNX file: its nodes, checked for form, and its stored tensors, read only once their sizes are known to fit."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto

from ....core.checks import Dims
from ....core.errors import FileError, FormatError, UnsupportedError
from ....graph.ends import LEVELLED
from ....interchange.arrays import Array
from .. import LEVELLING_KEY, PRODUCER
from .messages import STANDARD_DOMAINS, type_name
from .pytorch import Signature
from .values import Constant, Origin

OLDEST_OPSET = 6
REALS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
NUMBERS = (*REALS, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
SMALL = 2**20  # elements of a constant that any file may ask for
MOST_SETTINGS = 64  # elements of an input that ONNX's shape rules may need
PLAIN_OPS = frozenset(
    """Add AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Div Dropout
    Elu Equal Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity LeakyRelu MatMul Max
    MaxPool Min Mod Mul Neg PRelu Pad ReduceMax ReduceMean Relu Reshape Resize Shape Sigmoid Slice Softmax Split Squeeze
    Sub Sum Tanh Transpose Unsqueeze Upsample Where""".split()  # noqa: SIM905
)


def parsed(path: Path) -> onnx.ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}.") from error
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise FormatError("it is cut short, damaged or not an ONNX file. Copy or export it again.") from error
    return model


def has_graph(node: onnx.NodeProto) -> bool:
    return any(each.HasField("g") for each in node.attribute)


def _is_plain(node: onnx.NodeProto) -> bool:
    return node.op_type in PLAIN_OPS and not any(each.name == "training_mode" and each.i for each in node.attribute)


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for branch in (each.g for each in node.attribute if each.HasField("g")):
        yield from (each.name for each in branch.output)
        for inner in branch.node:
            yield from _names_read(inner)


def _reads_shape(node: onnx.NodeProto, name: str) -> bool:
    """Whether it takes only the shape or the type of this input."""
    return node.op_type == "Shape" or (node.op_type == "CastLike" and name != node.input[0])


def _rounds(node: onnx.NodeProto) -> bool:
    to_integers = node.op_type == "Cast" and any(each.name == "to" and each.i not in REALS for each in node.attribute)
    return to_integers or node.op_type in ("Floor", "Ceil")


class Source:
    def __init__(self, model: onnx.ModelProto, folder: Path, module_tensors: Collection[str] | None = None) -> None:
        """`module_tensors` are the parameters and statistics of a module that was exported as it trains."""
        self.module_tensors = module_tensors
        opsets = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
        if not model.graph.output or not model.opset_import:
            raise FormatError("it has no outputs or no opset: it is cut short, or not an ONNX file.")
        self.opset, newest = max(opsets, default=OLDEST_OPSET), onnx.defs.onnx_opset_version()
        if not OLDEST_OPSET <= self.opset <= newest:
            raise UnsupportedError(
                f"it has opset {self.opset}, and only {OLDEST_OPSET} to {newest} are read with onnx "
                f"{onnx.__version__}. Export it with one of those."
            )
        if model.graph.sparse_initializer:
            raise UnsupportedError(
                f'the sparse tensor "{model.graph.sparse_initializer[0].values.name}" is not supported.'
            )

        self.producer, self.signature = model.producer_name, Signature(model.graph, module_tensors is None)
        self.metadata = {each.key: each.value for each in model.metadata_props}
        self.outputs = [each.name for each in model.graph.output]
        self.stored = {each.name: each for each in model.graph.initializer}
        self.inputs = [each for each in model.graph.input if each.name not in self.stored]
        for node in model.graph.node if LEVELLING_KEY in self.metadata else ():
            if list(node.output) == [LEVELLED]:  # one op of ours takes the place of the nodes up to here
                node.CopyFrom(onnx.helper.make_node("Identity", [self.inputs[0].name], [LEVELLED]))
                break
        else:
            self.metadata.pop(LEVELLING_KEY, None)
        self.needed, self.nodes = set(self.outputs), list[onnx.NodeProto]()
        for node in reversed(model.graph.node):
            if not self.needed.isdisjoint(node.output):
                self.needed.update(_names_read(node))
                self.nodes.append(node)
        self.nodes.reverse()
        self.readers = Counter(
            [name for node in self.nodes for name in _names_read(node) if not _reads_shape(node, name)] + self.outputs
        )
        self.rounded = {name for node in self.nodes if _rounds(node) for name in node.input}  # to whole numbers
        self._makers = {name: node for node in self.nodes for name in node.output}
        self.is_exact = module_tensors is not None or self.producer == PRODUCER  # on what is learned, and shared
        # A file of these ops may have been read by the first release, so its parameters keep their names and shapes.
        self.is_plain = not self.is_exact and all(map(_is_plain, self.nodes))
        self.has_our_thresholds = self.is_plain or self.producer == PRODUCER
        self.most_elements = max(SMALL, model.ByteSize())
        self._folder = Path(os.path.realpath(folder))
        self._constants: dict[str, Constant] = {}

    def check(self, node: onnx.NodeProto) -> None:
        """The number of its inputs, and the names and types of its attributes."""
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: self.opset}
        try:
            if (
                node.op_type != "Constant" and node.domain in STANDARD_DOMAINS and not has_graph(node)
            ):  # the checker would look for its tensor in the working folder
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise FormatError(f"it is not valid in opset {self.opset}: {str(error).splitlines()[0]}") from error

    def output_dims(self, node: onnx.NodeProto, inputs: Mapping[str, Array | Dims]) -> list[Dims] | None:
        """By ONNX's own shape rules, if they can tell. An input is given as its array, or as the dims of reals."""
        types, data = {}, {}
        for name, each in inputs.items():
            data_type = (
                onnx.helper.np_dtype_to_tensor_dtype(each.dtype) if isinstance(each, np.ndarray) else TensorProto.FLOAT
            )
            types[name] = onnx.helper.make_tensor_type_proto(
                data_type, each.shape if isinstance(each, np.ndarray) else each
            )
            if isinstance(each, np.ndarray) and each.size <= MOST_SETTINGS:
                data[name] = onnx.numpy_helper.from_array(each)
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset, node.domain)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
            tensors = [found[name].tensor_type for name in node.output]
        except (
            KeyError,
            RuntimeError,
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            return None
        known = all(
            each.HasField("shape") and all(size.HasField("dim_value") for size in each.shape.dim) for each in tensors
        )
        return [tuple(size.dim_value for size in each.shape.dim) for each in tensors] if known else None

    def reads_alone(self, node: onnx.NodeProto) -> bool:
        """Whether one of its inputs is a mask of random numbers, which no other node reads in any form."""
        for name in node.input:
            while self.readers[name] == 1 and (maker := self._makers.get(name)) and maker.input:
                if maker.op_type.startswith(("Less", "Greater", "Floor", "Bernoulli")):
                    return True
                name = maker.input[0]
        return False

    def is_second_parameter(self, name: str) -> bool:
        """PyTorch's older exporter stores equal tensors once, and names the others as outputs of `Identity`."""
        if self.module_tensors is not None:
            return name in self.module_tensors
        return self.producer == "pytorch" and "::" not in name

    def constant(self, name: str, tensor: TensorProto) -> Constant:
        if self.stored.get(name) is not tensor:  # a node's or a branch's, whose name another branch may use too
            return Constant(name, self._array(name, tensor))
        if name not in self._constants:
            stored = self.signature.origins(tensor) if tensor.data_type in REALS else ()
            array = self._array(name, tensor)
            origin = Origin(name, array.shape, tuple(range(array.ndim))) if stored else None
            self._constants[name] = Constant(name, array, stored=stored, origin=origin, computed=len(stored) > 1)
        return self._constants[name]

    def _array(self, name: str, tensor: TensorProto) -> Array:
        if tensor.data_type not in NUMBERS:
            raise UnsupportedError(f'"{name}" holds {type_name(tensor.data_type)}, which is not supported.')
        dims, dtype = tuple(tensor.dims), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if min(dims, default=0) < 0:
            raise FormatError(f'"{name}" has the shape {dims}.')
        if tensor.data_location == TensorProto.EXTERNAL:
            itemsize = 2 if tensor.data_type == TensorProto.BFLOAT16 else dtype.itemsize
            data = self._external(name, tensor, math.prod(dims) * itemsize)
            tensor = TensorProto(dims=dims, data_type=tensor.data_type, raw_data=data)
        try:
            array = onnx.numpy_helper.to_array(tensor)  # allocates for the data that there is, not for `dims`
        except ValueError as error:
            raise FormatError(f'the data of "{name}" does not fit its shape {dims}. Export the file again.') from error
        self.most_elements = max(self.most_elements, array.size)
        return array.astype(np.float32) if tensor.data_type in REALS[2:] else array

    def _external(self, name: str, tensor: TensorProto, size: int) -> bytes:
        entries = {each.key: each.value for each in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        file = Path(os.path.realpath(self._folder / location))
        if Path(location).is_absolute() or not file.is_relative_to(self._folder):
            raise FormatError(
                f'"{name}" is stored in "{location}", which is not a path inside the model\'s own folder. '
                "Only files there are read."
            )
        if offset < 0 or int(entries.get("length", size)) != size:
            raise FormatError(f'"{name}" needs {size} bytes for its shape {tuple(tensor.dims)}, but has {entries}.')
        try:
            if not file.is_file():
                raise FileError(f'"{name}" is stored in {file}, and there is no such file. Copy it with the model.')
            if offset + size > (there := file.stat().st_size):
                raise FormatError(f'{file} is cut short: it has {there} bytes, and "{name}" ends at {offset + size}.')
            with file.open("rb") as opened:
                opened.seek(offset)
                return opened.read(size)
        except FileError:
            raise
        except OSError as error:
            raise FileError(f'"{name}" is stored in {file}, which cannot be read: {error.strerror}.') from error
