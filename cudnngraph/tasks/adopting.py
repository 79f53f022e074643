"""Starting a run from a model that was trained before."""

import warnings
from dataclasses import replace

from ..builder import Builder, Value
from ..builder.filters import rescale_filters
from ..core.checks import Dims
from ..core.errors import UnsupportedError, blaming
from ..core.flags import Layout
from ..core.wording import show_dims
from ..formats.model import ModelRecord
from ..graph.ends import LEVELLED, without_levelling
from ..graph.ops import Softmax
from ..graph.ops.convolution import Linear
from ..modules import Network
from ..modules.storage import from_record, to_record
from .networks import LAST_SCALE


def adopted(start: ModelRecord, task: str, ready: Network) -> Network:
    """The layers and weights of `start`, with the sizes, loss and device of the task's `ready`-made network."""
    wanted, handle = to_record(ready), ready.builder.handle
    with blaming("the model of --from"):
        network = from_record(_bare(start, wanted), handle)
        network.resize(wanted.input_dims[0])
        nodes, shape = start.graph.live_nodes, ready.value(wanted.graph.outputs[0]).shape
        x = network.value(start.graph.inputs[0])
        y = network.value(nodes[-1].inputs[0] if isinstance(nodes[-1].op, Softmax) else nodes[-1].name)
        former = (start.task or {}).get("name", task)
        if y.shape != shape or former != task:
            heads = [node for node in nodes if isinstance(node.op, Linear)]
            features = network.value(heads[-1].inputs[0]) if heads and heads[-1].inputs[0] != LEVELLED else None
            if features is None or len(features.shape) < len(shape):
                raise UnsupportedError(f"its last layers are of no use for `train {task}`. Start from another.")
            why = f"gives {show_dims(y.shape[1:])} for each sample, not {show_dims(shape[1:])}"
            why = why if former == task else f"is from `train {former}`"
            warnings.warn(f'the model of --from {why}, so its head, "{heads[-1].layer}", is replaced.', stacklevel=1)
            y = _head(network.builder, x, features, shape)
        record = to_record(Network(x, y))
        frozen = start.frozen.intersection(record.arrays)
        return from_record(replace(record, losses=wanted.losses, scalars=wanted.scalars, frozen=frozen), handle)


def _bare(start: ModelRecord, wanted: ModelRecord) -> ModelRecord:
    """Without its levelling, and all that its own training left."""
    graph, exact = without_levelling(start.graph)[0], {"deterministic": wanted.flags["deterministic"]}
    nodes = [replace(n, op=replace(n.op, **exact)) if isinstance(n.op, Linear) else n for n in graph.nodes]
    graph, flags = replace(graph, nodes=tuple(nodes), layout=Layout.NCHW), {**start.flags, **exact}
    return ModelRecord(graph, start.input_dims, start.arrays, (False,), (None,), (False, False), flags, wanted.seed)


def _head(b: Builder, x: Value, features: Value, shape: Dims) -> Value:
    if len(shape) == 2 < len(features.shape):
        features = b.global_pool(mode="average_exclude_padding")(features)
    layer = b.dense(shape[1]) if len(shape) == 2 else b.conv(shape[1], 3, padding=1)
    y: Value = layer(features)
    rescale_filters(layer, LAST_SCALE)
    return y if y.shape == shape else b.resize()(y, like=x)
