"""A file's nodes as layers, at one size of its inputs."""

from collections.abc import Sequence

from ....core.checks import Dims
from ....core.errors import FormatError, UnsupportedError
from ....core.flags import Layout
from ....core.wording import show_names
from . import elementwise, rearranging, windows
from .call import Call, Item, Rule
from .constants import FOLDS, fold
from .messages import reading, title
from .source import STANDARD_DOMAINS, Source
from .values import Constant, Draft, Permuted

RULES: dict[str, Rule] = {**windows.RULES, **elementwise.RULES, **rearranging.RULES}


def require_known_ops(source: Source) -> None:
    unknown: dict[str, str] = {}
    for node in source.nodes:
        kind = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        if kind not in RULES and kind not in FOLDS:
            unknown.setdefault(kind, kind + title(node).removeprefix(node.op_type))
    if unknown:
        raise UnsupportedError(f"these ops are not supported: {show_names(unknown.values())}.")
    for node in source.nodes:
        with reading(title(node)):
            source.check(node)


def translate(source: Source, layout: Layout, input_dims: Sequence[Dims]) -> tuple[list[Draft], list[Draft]]:
    """The inputs and the outputs."""
    inputs = [Draft(each.name, dims) for each, dims in zip(source.inputs, input_dims, strict=True)]
    items: dict[str, Item] = {x.name: Permuted.of(x.name, x, layout.axes(len(x.dims))) for x in inputs}

    def find(name: str) -> Item:
        if name not in items and name not in source.stored:
            raise FormatError(f'"{name}" is neither stored nor made by an earlier node.')
        return items.get(name) or source.constant(name, source.stored[name])

    for node in source.nodes:
        with reading(title(node)):
            call = Call(source, node, [find(name) if name else None for name in node.input])
            results = _results(call)
            if unread := call.unread:
                raise UnsupportedError(f"the attribute {min(unread)} is not supported.")
            if extra := source.needed.intersection(node.output[len(results) :]):
                raise UnsupportedError(f'its extra output "{min(extra)}" is not supported.')
            items.update(zip(node.output, results, strict=False))
    outputs = []
    for name in source.outputs:
        with reading(f'output "{name}"'):
            outputs.append(_output(find(name), layout))
    return inputs, outputs


def _results(call: Call) -> Sequence[Item]:
    if call.kind != "Shape" and all(each is None or isinstance(each, Constant) for each in call.inputs):
        return [fold(call)]
    if call.kind not in RULES:
        raise UnsupportedError("it is supported only on constants and sizes.")
    result = RULES[call.kind](call)
    return result if isinstance(result, Sequence) else [result]


def _output(item: Item, layout: Layout) -> Draft:
    if isinstance(item, Constant):
        raise UnsupportedError("it is a constant or a size, and not the result of a layer.")
    axes = layout.axes(len(item.dims))
    if isinstance(item, Permuted) and item.axes == axes:
        return item.x
    if axes != tuple(sorted(axes)):
        raise UnsupportedError(f"it is not in {layout}, as Transpose made the inputs. A network has one layout.")
    return item.draft
