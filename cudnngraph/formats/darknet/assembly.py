"""A graph that grows by one Darknet layer at a time."""

import dataclasses

from ...core.checks import Dims
from ...core.errors import FormatError, UnsupportedError
from ...core.flags import DataType, Layout
from ...graph import ops
from ...graph.graph import Graph, Node, output_dims, require_graph_size
from ...graph.operands import Slot
from .config import Section
from .weights import Stored


class Assembly:
    """Layer 7's nodes are named "7.conv", "7.batch_norm" and so on, and its output also goes by "7"."""

    def __init__(self, input_dims: Dims) -> None:
        self.input = Slot("input", input_dims, DataType.FLOAT32)
        self.slots = {self.input.name: self.input}
        self.stored: list[Stored] = []  # in the order of the .weights file
        self._nodes: dict[str, Node] = {}
        self._results: list[Slot] = []  # of each layer
        self._heads: list[int] = []

    @property
    def previous(self) -> Slot:
        return self.result(len(self._results) - 1) if self._results else self.input

    def result(self, index: int) -> Slot:
        if index in self._heads:
            raise UnsupportedError(
                f"it reads the output of layer {index}, a detection head, whose decoding is not implemented. "
                "Put a [route] to an earlier layer after the head."
            )
        return self._results[index]

    def add(self, op: ops.Op, *inputs: Slot) -> Slot:
        """A node of the layer in hand."""
        require_graph_size(len(self._nodes) + 1)
        name = stem = f"{len(self._results)}.{op.kind}"
        if name in self._nodes:
            name = f"{stem}_{len(self._nodes)}"
        self.slots[name] = Slot(name, output_dims(op, inputs), DataType.FLOAT32)
        self._nodes[name] = Node(name, op, tuple(each.name for each in inputs), name)
        return self.slots[name]

    def image(self, x: Slot) -> Slot:
        """To Darknet, a connected layer's output is an image of one pixel."""
        return x if len(x.dims) > 2 else self.add(ops.Reshape(sample=(x.channels, 1, 1)), x)

    def store(self, section: Section, value: Slot, *roles: str) -> None:
        """The .weights file has these parameters of the value's node next."""
        node = self._nodes[value.name]
        specs = node.op.parameters(self.slots[node.inputs[0]])
        self.stored += [Stored(node.parameter_name(role), specs[role].dims, section.title) for role in roles]

    def head(self) -> Slot:
        """Make the input of the layer in hand an output of the network."""
        x = self.previous
        self._heads.append(len(self._results))
        return x

    def finish_layer(self, result: Slot) -> None:
        self._results.append(result)

    def graph(self) -> Graph:
        """Without the layers that lead to no output."""
        outputs = tuple(self._results[index].name for index in self._heads) or (self.previous.name,)
        if self.input.name in outputs:
            raise FormatError("no layer computes anything between its input and an output.")
        whole = Graph((self.input.name,), tuple(self._nodes.values()), outputs, Layout.NCHW, DataType.FLOAT32, ())
        live = {node.name: node for node in whole.live_nodes}
        aliases = {str(index): result.name for index, result in enumerate(self._results) if result.name in live}
        return dataclasses.replace(whole, nodes=whole.live_nodes, layers=tuple(live), aliases=aliases)
