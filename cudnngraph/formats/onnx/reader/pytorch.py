"""What PyTorch's exporters note about the module behind a file: ONNX itself does not say which tensors are learned."""

import re
from dataclasses import dataclass

import onnx


@dataclass(frozen=True)
class User:
    """The code behind one node, as the default exporter notes it."""

    module: str
    arguments: tuple[str, ...]  # the module's tensors that it read, before equal ones were stored as one


class Signature:
    """The tensors of the exported module. It is empty for other exporters."""

    def __init__(self, graph: onnx.GraphProto, is_needed: bool) -> None:
        text = noted(graph, "pkg.torch.export.ExportedProgram.graph_signature") * is_needed
        rows = re.findall(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'", text, re.MULTILINE)
        self.learned = {name: kind == "PARAMETER" for _, kind, name in rows}  # by name in the state_dict
        self._names = {placeholder: name for placeholder, _, name in rows}
        # The modules with a parameter that the exporter replaced by something worked out from it.
        kept, callers = (
            {each.name for each in graph.initializer},
            {user.module for user in map(self.user, graph.node) if user},
        )
        self._folded = {
            name.rpartition(".")[0] for name, learned in self.learned.items() if learned and name not in kept
        }
        self._has_unseen = not self._folded <= callers

    def is_folded_parameter(self, user: User) -> bool | None:
        """Whether a tensor that the exporter made, and this code reads, comes from a parameter. None if unclear."""
        if user.module in self._folded:
            return True
        outer = any(f"{user.module}.".startswith(f"{module}.") or not module for module in self._folded)
        return None if outer or self._has_unseen else False

    def user(self, node: onnx.NodeProto) -> User | None:
        if not (running := scopes(node)):
            return None
        placeholders = re.findall(r"%(\w+)", noted(node, "pkg.torch.onnx.fx_node").partition("args =")[2])
        arguments = tuple(self._names[each] for each in placeholders if each in self._names)
        return User(running[-1], arguments)

    def origins(self, tensor: onnx.TensorProto) -> tuple[str, ...]:
        """The module's tensors that the exporter worked this one out from, if it did; or else its own name."""
        if sources := _quoted(noted(tensor, "pkg.onnxscript.optimizer.folded_from")):
            return tuple(name for name in sources if name in self.learned or not self.learned)
        return (tensor.name,)


def same_module(first: str, later: str) -> bool:
    """Whether the older exporter named these nodes for two calls of one module, as "/act/PRelu" and "/act_1/PRelu"."""
    scope, later_scope = first.rpartition("/")[0], later.rpartition("/")[0]
    return bool(scope) and scope == re.sub(r"_\d+$", "", later_scope) != later_scope


def scopes(node: onnx.NodeProto) -> list[str]:
    """The modules that were running, from the whole one, which is "", inwards. Empty if the exporter notes none."""
    names = _quoted(noted(node, "pkg.torch.onnx.name_scopes"))  # the last is the node's own
    return ["", *filter(None, names[:-1])] if names else []


def noted(proto: onnx.GraphProto | onnx.NodeProto | onnx.TensorProto, key: str) -> str:
    """What the exporter wrote there about the code behind it."""
    return next((str(each.value) for each in proto.metadata_props if each.key == key), "")


def _quoted(text: str) -> list[str]:
    return [each[1:-1] for each in re.findall("'[^']*'|\"[^\"]*\"", text)]
