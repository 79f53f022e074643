"""A model that takes and gives the values that files store, where ours work in the units of `read_image`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import ArgumentError, UnsupportedError
from ...data.images import to_float
from ...formats.model import ModelRecord
from ...graph import ops
from ...graph.ends import with_levelling, without_levelling
from ...graph.graph import Graph, Node
from ...graph.lowering import Scalars
from ..applying import Trained
from ..trained import Restorer

TYPES = ("uint8", "uint16", "int8", "int16", "uint32", "int32", "float32")


class Stored(NamedTuple):
    """How the values of some images are stored."""

    dtype: np.dtype[Any]
    gain: float = 1.0  # as `Trained.gain_for` gives it

    @property
    def one(self) -> float:
        """A stored 1, in the model's units."""
        return self.gain * float(to_float(np.ones((), self.dtype)))


def usual_storage(trained: Trained) -> Stored:
    """That of the training images. Floats hold any values, and a model that levels each image takes them all alike."""
    if trained.facts.get("levels") == "image":
        return Stored(np.dtype(np.float32))
    for stored in (Stored(np.dtype(name)) for name in TYPES):
        if trained.units and stored.one == trained.units[0].one:
            return stored
    raise ArgumentError(
        "this model does not record the type of its images, which sets their scale. "
        "Pass --pixels, such as --pixels uint8, or an image with --example."
    )


def result_storage(trained: Restorer, given: Stored) -> Stored:
    return Stored(trained.dtype) if trained.dtype else given


def for_stored_values(model: ModelRecord, trained: Trained, given: Stored) -> ModelRecord:
    """From stored values to those of a restored image, or to probabilities."""
    graph = _taking(model.graph, given)
    for index, op in enumerate(_last_ops(model, trained, given)):
        name = f"result:{index}"  # no layer's name has a colon
        nodes = (*graph.nodes, Node(name, op, graph.outputs, name))
        graph = replace(graph, nodes=nodes, outputs=(name,), layers=(*graph.layers, name))
    return replace(model, graph=graph, scalars=Scalars(), task=None)


def _taking(graph: Graph, given: Stored) -> Graph:
    (bare, op), one = without_levelling(graph), given.one
    if op is None:
        name = graph.inputs[0]
        first = Node(name, ops.Scale(factor=(one,)), (f"{name}:stored",), name)
        return replace(graph, inputs=first.inputs, nodes=(first, *graph.nodes), layers=(name, *graph.layers))
    centre, spread = (tuple(np.divide(each, one).tolist()) for each in (op.centre, op.spread))
    nodata = op.nodata and (op.nodata / one if given.dtype.kind == "f" else round(op.nodata / one))
    return with_levelling(bare, replace(op, centre=centre, spread=spread, nodata=nodata))


def _last_ops(model: ModelRecord, trained: Trained, given: Stored) -> list[ops.Op]:
    alpha, last = model.scalars.forward[0], model.graph.live_nodes[-1].op
    if isinstance(trained, Restorer):
        result, (count, _) = result_storage(trained, given), trained.channels
        steps: list[ops.Op] = [ops.Scale(factor=(alpha / result.one,))]
        if trained.channels.colours < count:
            steps.append(ops.Split(parts=(count - 1, 1)))  # what the network makes of alpha is never used
        if result.dtype.kind != "f":
            limits = np.iinfo(result.dtype.name)
            steps.append(ops.Clip(low=limits.min, high=limits.max))
        return steps
    if not isinstance(last, ops.Softmax):
        return [ops.Scale(factor=(alpha,))] * (alpha != 1) + [ops.Softmax()]
    if last != ops.Softmax():
        raise UnsupportedError("its last softmax is not over the classes. Export it as .onnx.")
    return []
