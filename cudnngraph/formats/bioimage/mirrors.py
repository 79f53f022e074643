"""Programs fill the halo at an image's edge with its mirror image, where our networks learned their own padding.

So the weights take off each side of the halo that is such a mirror, and pad their result by as much.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from ...core.checks import Dims
from ...interchange.arrays import Array
from ..model import ModelRecord
from ..onnx.writer.emitter import Emitter


def ignore_mirrors(path: Path, model: ModelRecord, halo: Dims) -> None:
    """Rewrite the ONNX file of a model from image to image."""
    proto, out = onnx.load(path), Emitter(model)
    (given,), (result,), out.stem = proto.graph.input, proto.graph.output, "halo"
    x, y, given.name, result.name = given.name, result.name, "halo:input", "halo:output"
    starts, ends = (
        out.add(
            "Concat",
            out.integers(0, 0),
            *(_mirrored(out, given.name, *each, last) for each in enumerate(halo, 2)),
            axis=0,
        )
        for last in (False, True)
    )
    stops = out.add("Sub", out.add("Shape", given.name), ends)
    pads = out.add("Concat", starts, ends, axis=0)
    nodes = [*out.nodes, helper.make_node("Slice", [given.name, starts, stops], [x]), *proto.graph.node]
    nodes.append(helper.make_node("Pad", [y, pads], [result.name], mode="edge"))
    graph = helper.make_graph(nodes, proto.graph.name, [given], [result], [*out.initializers, *proto.graph.initializer])
    proto.graph.CopyFrom(graph)
    del proto.metadata_props[:]  # they describe the graph without these nodes
    onnx.save(proto, path)


def _mirrored(out: Emitter, x: str, axis: int, halo: int, last: bool) -> str:
    """[halo] if that end of the axis mirrors what lies next to it, and otherwise [0]. A flat end does not count."""
    if not halo:
        return out.integers(0)
    add, size, outer = out.add, out.add("Shape", x, start=axis, end=axis + 1), np.arange(halo)

    def layers(depths: Array) -> str:
        return add("Gather", x, add("Mod", out.integers(*(-1 - depths if last else depths)), size), axis=axis)

    def differs(other: str) -> str:
        apart = add("Greater", add("Abs", add("Sub", rim, other)), out.reals(0))  # which NaN is not
        return add("Cast", add("ReduceMax", add("Cast", apart, to=TensorProto.INT32), keepdims=0), to=TensorProto.BOOL)

    rim = layers(outer)
    mirrors = add("And", add("Not", differs(layers(2 * halo - 1 - outer))), differs(layers(outer[:1])))
    fits = add("Greater", size, out.integers(2 * halo))
    return add("Where", add("And", mirrors, fits), out.integers(halo), out.integers(0))
