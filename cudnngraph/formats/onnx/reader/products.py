"""Matrix products: with a stored weight as a dense layer or a 1x1 convolution, and else of two values."""

import string
from dataclasses import replace

from ....core.errors import FormatError, ShapeError, UnsupportedError
from ....graph import ops
from . import arithmetic, lifting
from .attention import attention
from .call import Call, Rule
from .formulas import MismatchError, product
from .frames import channels_frame, on_elements
from .learning import is_invented
from .patterns import per_channel, scaled
from .reductions import across, reduced
from .reshaping import with_rank
from .values import Constant, Draft, Item, Value
from .views import MOST_AXES, as_view


def _is_weight(item: Item) -> bool:
    return isinstance(item, Constant) and len(item.dims) == 2


def _linear(call: Call, value: Value, weight: Constant, bias: Constant | None = None) -> Value:
    """`weight` is (outputs, inputs), for the last axis."""
    view, channels, biases = as_view(value), weight.dims[0], {"bias": bias} if bias else {}
    if weight.dims[1] != value.dims[-1]:
        message = f'its weight "{weight.name}" is for {weight.dims[1]} inputs, but "{value.name}" has {value.dims[-1]}.'
        raise MismatchError(message, [value.sizes[-1] - weight.dims[1]])
    if len(value.dims) == 2 and view.keeps_samples and len(view.x.dims) <= MOST_AXES:
        return call.layer(ops.FullyConnected(channels=channels, bias=bool(bias)), view.x, weight=weight, **biases)
    frame = channels_frame(call, value, len(value.dims) - 1)
    x = frame.draft(value)
    if len(x.dims) == 2:
        op: ops.Op = ops.FullyConnected(channels=channels, bias=bool(bias))
    else:
        op, weight = (
            ops.Conv(channels=channels, kernel=1, bias=bool(bias)),
            weight.reshaped(weight.dims + (1,) * len(x.dims[2:])),
        )
    return frame.leave(call.layer(op, x, weight=weight, **biases))


def multiplied(call: Call, first: Item, second: Item) -> Value:
    """As `numpy.matmul`."""
    if not first.dims or not second.dims:
        raise FormatError("one of its inputs is a scalar.")
    if isinstance(second, Constant) and _is_weight(second):
        return _linear(call, lifting.lifted(call, first), second.transposed((1, 0)))
    a, b = (lifting.lifted(call, each) for each in (first, second))
    b = call.reshaped(b, (*b.sizes, 1)) if len(b.dims) == 1 else b
    rank = max(len(a.dims), len(b.dims), 3)
    a, b = (call.reshaped(each, with_rank(each.sizes, rank)) for each in (a, b))
    if not (y := attention(call, a, b)):
        y = call.layer(ops.MatMul(), a.draft, b.draft)
        call.context.factors[y] = a, b
    *stack, rows, columns = y.sizes
    kept = stack[rank - max(len(first.dims), len(second.dims), 2) :]
    return call.reshaped(y, kept + [rows] * (len(first.dims) > 1) + [columns] * (len(second.dims) > 1))


def _gemm(call: Call) -> Value:
    a, b, *rest = lifting.operands(call)
    call.pass_over("broadcast")
    if len(a.dims) != 2 or len(b.dims) != 2:
        raise UnsupportedError(f"only matrices are supported, not shapes {a.dims} and {b.dims}.")
    a, b = (_turned(call, x) if call.attribute(name) else x for x, name in ((a, "transA"), (b, "transB")))
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    bias = rest[0] if rest and not is_invented(call.source, rest[0]) else None
    folds = call.source.module_tensors is None or alpha == beta == 1
    if isinstance(b, Constant) and folds:
        x, weight = lifting.lifted(call, a), _times(b.transposed((1, 0)), alpha)
        if bias is None:
            return _linear(call, x, weight)
        if isinstance(bias, Constant) and len(bias.dims) <= 2:
            row = _times(bias, beta).reshaped((1,) * (2 - len(bias.dims)) + bias.dims)
            if own := per_channel(row, Draft("", (1, b.dims[1]), ())):
                return _linear(call, x, weight, own)
    y = on_elements(call, multiplied(call, a, b), lambda x: scaled(call, x, alpha))
    if bias is None:
        return y
    if beta != 1:
        bias = on_elements(call, lifting.lifted(call, bias), lambda x: scaled(call, x, beta))
    return arithmetic.binary(call, "Add", y, bias)


def _turned(call: Call, item: Item) -> Item:
    return item.transposed((1, 0)) if isinstance(item, Constant) else call.transposed(item, (1, 0))


def _times(constant: Constant, factor: float) -> Constant:
    return constant if factor == 1 else replace(constant, array=factor * constant.array, computed=True, origin=None)


def _einsum(call: Call) -> Value:
    values = [lifting.lifted(call, each) for each in lifting.operands(call)]
    terms, wanted = _letters(call.attribute("equation"), [len(each.dims) for each in values])
    value, letters = values[0], terms[0]
    for index in range(1, len(values)):
        later = wanted + "".join(terms[index + 1 :])
        value, letters = _summed(call, value, letters, terms[index] + later)
        other, other_letters = _summed(call, values[index], terms[index], letters + later)
        value, letters = _contracted(call, value, letters, other, other_letters, later)
    value, letters = _summed(call, value, letters, wanted)
    return call.transposed(value, [letters.index(each) for each in wanted])


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of each input, and of the output."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, spare = left.split(","), "".join(each for each in string.ascii_letters if each not in equation)
    counts = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    dots = spare[: max(counts)]
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, counts, strict=True)]
    if list(map(len, terms)) != ranks:
        raise FormatError(f"equation={equation!r} does not fit inputs of {ranks} axes.")
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError(f"equation={equation!r} takes a diagonal, which is not supported.")
    return terms, wanted.replace("...", dots)


def _summed(call: Call, value: Value, letters: str, kept: str) -> tuple[Value, str]:
    if not (axes := [axis for axis, letter in enumerate(letters) if letter not in kept]):
        return value, letters
    y = across(call, value, axes, lambda x, over: reduced(call, x, over, "sum"))
    sizes = [size for axis, size in enumerate(y.sizes) if axis not in axes]
    return call.reshaped(y, sizes), "".join(each for each in letters if each in kept)


def _contracted(call: Call, a: Value, a_letters: str, b: Value, b_letters: str, kept: str) -> tuple[Value, str]:
    stack, inner = ([x for x in a_letters if x in b_letters and (x in kept) == stays] for stays in (True, False))
    rows, columns = [x for x in a_letters if x not in b_letters], [x for x in b_letters if x not in a_letters]
    a_sizes, b_sizes = dict(zip(a_letters, a.sizes, strict=True)), dict(zip(b_letters, b.sizes, strict=True))
    if any(a.dims[a_letters.index(each)] != b.dims[b_letters.index(each)] for each in inner):
        raise ShapeError(f'"{a.name}" {a.dims} and "{b.name}" {b.dims} differ on an axis that it sums over.')
    # Samples stay on an axis of their own.
    batch = [x for x in rows + columns if call.context.reads_batch({**b_sizes, **a_sizes}[x])][:1]
    stack, rows, columns = batch + stack, [x for x in rows if x not in batch], [x for x in columns if x not in batch]

    def matrices(value: Value, letters: str, first: list[str], second: list[str]) -> Value:
        sizes = dict(zip(letters, value.sizes, strict=True))
        turned = call.transposed(value, [letters.index(x) for x in stack + first + second if x in letters])
        merged = [product(sizes[x] for x in group) for group in (first, second)]
        return call.reshaped(turned, [sizes.get(x, 1) for x in stack] + merged)

    y = multiplied(call, matrices(a, a_letters, rows, inner), matrices(b, b_letters, inner, columns))
    sizes = [*y.sizes[:-2], *(a_sizes[x] for x in rows), *(b_sizes[x] for x in columns)]
    return call.reshaped(y, sizes), "".join(stack + rows + columns)


RULES: dict[str, Rule] = {
    "Gemm": _gemm,
    "MatMul": lambda call: multiplied(call, *lifting.operands(call)),
    "Einsum": _einsum,
}
