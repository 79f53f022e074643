"""A file's nodes as layers, at one size of its inputs."""

import functools
from collections.abc import Iterable, Sequence

import onnx

from ....core import checks
from ....core.checks import Dims
from ....core.errors import Error, FormatError, UnsupportedError
from ....core.flags import Layout
from ....core.wording import show_dims
from ....graph.ends import AS_COLUMN
from ....graph.sizes import dim
from . import (
    arithmetic,
    counting,
    cutting,
    functions,
    indexing,
    noise,
    norms,
    products,
    reductions,
    reshaping,
    resizing,
    samples,
    windows,
)
from .call import Call, Context, Rule
from .constants import CASTS, fold
from .formulas import Assumption, now
from .inputs import Inputs
from .messages import UNKNOWN, Problem, Refusal, kind_of, reading, title
from .source import REALS, Source, has_graph
from .values import Constant, Draft, Item, Value, apply
from .views import reshaped, transposed

FAMILIES = (
    arithmetic,
    counting,
    cutting,
    functions,
    indexing,
    noise,
    norms,
    products,
    reductions,
    reshaping,
    resizing,
    windows,
)
RULES: dict[str, Rule] = {kind: rule for family in FAMILIES for kind, rule in family.RULES.items()}
SHAPES = ("Shape", "Size")
NEVER_FOLDED = (*SHAPES, *noise.RANDOM, "Multinomial", "SplitToSequence", "SequenceConstruct", "cudnngraph.Detach")
TESTS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN")


def unknown_ops(source: Source) -> list[Problem]:
    """The nodes that have no rule, and cannot be worked out while the file is read."""
    computed, found = {each.name for each in source.inputs}, []
    for node in source.nodes:
        kind = kind_of(node)
        is_computed = not computed.isdisjoint(node.input[:1] if kind == "CastLike" else node.input)
        if kind not in SHAPES and (is_computed or has_graph(node) or kind in NEVER_FOLDED or kind != node.op_type):
            computed.update(filter(None, node.output))
            found += [(node, UNKNOWN)] * (kind not in RULES and kind != "If")
    return found


class Translation:
    """It goes on past a node that it refuses, as far as it knows the shapes, so that one message can name them all."""

    def __init__(self, source: Source, inputs: Inputs, input_dims: Sequence[Dims]) -> None:
        self._source, self._layout = source, inputs.layout
        self._items: dict[str, Item | None] = {}  # None where a refusal leaves the shape unknown
        self._problems = {id(node): (node, reason) for node, reason in unknown_ops(source)}
        self.context = Context(source, inputs, starts := list[Draft]())
        for entry, dims in zip(source.inputs, input_dims, strict=True):
            starts.append(self._start(entry, dims))
        try:
            for node in source.nodes:
                self._read(node)
        except Error:
            if not self._problems:  # else it may only follow from those
                raise
        if self._problems:
            raise Refusal(list(self._problems.values()))
        self.outputs = list(map(self._output, source.outputs))
        for each in samples.conditions(self.context, self.outputs):
            self.context.assume(each)
        for name, output in zip(source.outputs, self.outputs, strict=True):
            self.context.assume(Assumption(f'output "{name}": its batch', output.sizes[0], starts[0].sizes[0]))

    def _start(self, entry: onnx.ValueInfoProto, dims: Dims) -> Draft:
        context, index = self.context, len(self.context.starts)
        is_module, declared = self._source.module_tensors is not None, context.inputs.declared[index]
        known = [size if size and (is_module or axis == 1) else None for axis, size in enumerate(declared)]
        shares_batch = index and dims[0] == context.starts[0].dims[0]
        start = Draft(entry.name, dims, (context.starts[0].sizes[0] if shares_batch else known[0], *known[1:]))
        for axis, size in enumerate(known):
            if size and axis != 1:
                context.assume(Assumption(f'input "{entry.name}": its size on axis {axis}', size, dim(start, axis)))
        if entry.type.tensor_type.elem_type not in REALS:
            context.whole.add(entry.name)
        if len(entry.type.tensor_type.shape.dim) == 1:
            column = apply(f"{entry.name}.column", AS_COLUMN, start)
            self._items[entry.name] = reshaped(entry.name, column, column.sizes[:1], lambda *_: None)
        else:
            self._items[entry.name] = transposed(entry.name, context.note(start), self._layout.axes(len(dims)))
        return start

    def values(self, names: Iterable[str]) -> list[Value]:
        """Those of the file's tensors that layers compute."""
        return [item for name in names if isinstance(item := self._items.get(name), Value)]

    def _find(self, name: str) -> Item | None:
        if name in self._items:
            return self._items[name]
        if name not in self._source.stored:
            raise FormatError(f'"{name}" is neither stored nor made by an earlier node.')
        return self._source.constant(name, self._source.stored[name])

    def _read(self, node: onnx.NodeProto) -> None:
        results: Sequence[Item] = ()
        inputs: list[Item | None] = []
        try:
            with reading(title(node)):
                inputs = [self._find(name) if name else None for name in node.input]
                if id(node) not in self._problems and all(
                    x or not name for x, name in zip(inputs, node.input, strict=True)
                ):
                    results = self._results(Call(self.context, node, inputs))
        except UnsupportedError as error:
            self._problems[id(node)] = node, str(error).removeprefix(f"{title(node)}: ")
        stand_ins = [] if results else self._stand_ins(node, inputs)
        self._items |= dict.fromkeys(node.output) | dict(zip(node.output, results or stand_ins, strict=False))

    def _results(self, call: Call) -> Sequence[Item]:
        operands = call.inputs[:1] if call.kind == "CastLike" else call.inputs
        if call.kind == "If":
            return self._branch(call)
        if call.kind in NEVER_FOLDED or any(isinstance(each, Value) for each in operands):
            results = _by_rule(call)
        else:
            results = _folded(call)
        if unread := call.unread:
            raise UnsupportedError(f"the attribute {min(unread)} is not supported.")
        if extra := self._source.needed.intersection(call.outputs[len(results) :]):
            raise UnsupportedError(f'its extra output "{min(extra)}" is not supported.')
        if isinstance(results[0], Value) and _gives_integers(call):
            self.context.whole.update(call.outputs)
        return results

    def _branch(self, call: Call) -> Sequence[Item]:
        """An `If` on sizes, as PyTorch writes round a squeeze. It must go the same way at every size."""
        branch = call.attribute("then_branch" if call.constant(0).array.item() else "else_branch")
        for each in call.unfollowed():
            self.context.assume(each)
        self._items |= {each.name: self._source.constant(each.name, each) for each in branch.initializer}
        for node in branch.node:
            self._source.check(node)
            self._read(node)
        results = [self._find(each.name) for each in branch.output]
        return [each for each in results if each] * all(results)

    def _stand_ins(self, node: onnx.NodeProto, inputs: Sequence[Item | None]) -> Sequence[Item]:
        """Values with the shapes of a refused node's outputs, if ONNX can tell them."""
        known = {
            name: x.array if isinstance(x, Constant) else x.dims
            for name, x in zip(node.input, inputs, strict=False)
            if x
        }
        shapes = self._source.output_dims(node, known) or ()
        return [Draft(name, dims, dims) for name, dims in zip(node.output, shapes, strict=False)]

    def _output(self, name: str) -> Draft:
        with reading(f'output "{name}"'):
            if not isinstance(item := self._find(name), Value):
                raise UnsupportedError("it is a constant or a size, and not the result of a layer.")
            if name in self.context.whole:
                raise UnsupportedError("it holds integers or truths. Only tensors of floats are supported.")
            if len(item.dims) == 1 and self._source.module_tensors is not None:
                item = reshaped(item.name, item, (*item.sizes, 1), lambda *_: None)
            if not item.dims:
                raise UnsupportedError("it is one number for the whole batch. Give one for each sample.")
            batch, rank = self.context.starts[0].sizes[0], len(item.dims)
            value = transposed(item.name, item, self._layout.to_nchw(tuple(range(rank))))
            if not 2 <= rank <= checks.MAX_SPATIAL_AXES + 2 or value.dims[0] != now(batch):
                raise UnsupportedError(
                    f"it is {show_dims(item.dims)}, but must have the batch of {now(batch)}, channels and at most "
                    f"3 more axes{'' if self._layout is Layout.NCHW else f', in {self._layout} as the inputs are'}."
                )
            return value.draft


def _by_rule(call: Call) -> Sequence[Item]:
    if call.kind not in RULES:
        raise UnsupportedError("it is supported only on constants and sizes.")
    result = noise.on_uniform(call) or RULES[call.kind](call)
    for each in call.unfollowed():
        call.context.assume(each)
    return result if isinstance(result, Sequence) else [result]


def _folded(call: Call) -> Sequence[Item]:
    @functools.cache
    def by_layers() -> Sequence[Item]:
        with reading(call.title):
            return _by_rule(Call(call.context, call.node, call.inputs))

    try:
        return fold(call, by_layers if call.kind in RULES else None)
    except UnsupportedError:
        if call.kind not in RULES or not any(isinstance(each, Constant) and each.varies for each in call.inputs):
            raise
        return _by_rule(call)  # an image of zeros, say, which is too large to hold as a constant


def _gives_integers(call: Call) -> bool:
    if call.kind in CASTS:
        return call.is_whole(1) if call.kind == "CastLike" else call.attribute("to") not in REALS
    if call.kind in ("ConstantOfShape", *noise.RANDOM):
        return call.kind == "ConstantOfShape" and reshaping.filling(call).array.dtype.kind != "f"
    return call.kind in TESTS or call.is_whole(int(call.kind == "Where"))
