"""Which value of an exported module each submodule gave."""

from collections import defaultdict

import onnx

from ..onnx.reader.pytorch import scopes


def results(graph: onnx.GraphProto) -> dict[str, set[str]]:
    """For each submodule, the values that are made inside it and whose elements are read outside."""
    makers = {name: set(scopes(node)[1:]) for node in graph.node for name in node.output}
    reads = [(name, set(scopes(node))) for node in graph.node if node.op_type != "Shape" for name in node.input]
    found = defaultdict(set)
    for name, readers in (*reads, *((each.name, set[str]()) for each in graph.output)):
        for module in makers.get(name, set()) - readers:
            found[module].add(name)
    return dict(found)
