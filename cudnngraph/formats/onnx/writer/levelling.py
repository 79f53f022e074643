"""`ops.Levelling` in standard nodes, at any size. It follows that op's `measure` and `apply`, line by line."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ....graph.ops.levelling import CEILING, GAP, LARGEST, ROUGHEST, RUNS, SCATTER, SPAN, TAIL, TINY, Levelling
from .emitter import Emitter


def levelling(out: Emitter, op: Levelling) -> None:
    x = out.add("Reshape", out.x, out.integers(0, 0, -1))
    spread = _column(out, op.spread)
    if op.anchor is None or op.contrast is None:
        centre = _column(out, op.centre)
    else:
        black, middle, white, noise = _extent(out, op, x)
        seen = out.add("Sub", white, black)
        span = out.add("Max", seen, out.add("Mul", _column(out, op.contrast), noise))
        offset = out.add("Sub", out.add("Add", black, out.add("Mul", _column(out, op.anchor), seen)), middle)
        share = out.add("Div", seen, out.add("Max", span, out.reals(TINY)))
        centre, own = out.add("Add", middle, out.add("Mul", offset, share)), out.add("Div", span, out.reals(SPAN))
        spread = out.add("Where", out.add("Greater", own, out.reals(0)), own, spread)
    y = out.add("Where", _present(out, op, x), out.add("Div", out.add("Sub", x, centre), spread), out.reals(0))
    if op.anchor is not None:
        y = out.add("Clip", y, out.reals(-CEILING), out.reals(CEILING))
    out.add("Reshape", y, out.add("Shape", out.x))


def _column(out: Emitter, values: Sequence[float]) -> str:
    return out.reals(np.array(values)[:, None])


def _present(out: Emitter, op: Levelling, x: str) -> str:
    sound = out.add("Less", out.add("Abs", x), out.reals(LARGEST))
    if op.nodata is None:
        return sound
    return out.add("And", sound, out.add("Not", out.add("Equal", x, out.reals(op.nodata))))


def _extent(out: Emitter, op: Levelling, x: str) -> tuple[str, str, str, str]:
    """Black, middle, white and noise, each (batch, channels, 1). `x` is (batch, channels, pixels)."""
    add, number = out.add, out.integers
    pixels = add("Shape", x, start=2)
    starts = add("Max", add("Sub", pixels, number(2)), number(1))
    runs = add("Min", starts, number(RUNS))
    part = add("Range", *(add("Squeeze", each) for each in (number(0), runs, number(1))))
    scatter = add("Mod", add("Mul", add("Mul", part, part), number(SCATTER)), starts)
    first, last = add("Div", add("Add", add("Mul", part, starts), scatter), runs), add("Sub", pixels, number(1))
    left, centre, right = (add("Gather", x, add("Min", add("Add", first, number(n)), last), axis=2) for n in range(3))
    whole = add("And", add("And", _present(out, op, left), _present(out, op, centre)), _present(out, op, right))
    medians = add("Max", add("Min", left, centre), add("Min", add("Max", left, centre), right))

    def total(chosen: str) -> str:
        return add("ReduceSum", add("Cast", chosen, to=TensorProto.INT64), number(2))

    def in_order(values: str, chosen: str) -> str:
        """The others come last."""
        ordered = add("TopK", add("Where", chosen, values, out.reals(2 * LARGEST)), runs, largest=0)
        out.nodes[-1].output.append(out.claim(f"{ordered}:indices"))
        return ordered

    def near_top(count: str, one_in: int) -> str:
        return add("Max", add("Sub", add("Sub", count, number(1)), add("Div", count, number(one_in))), number(0))

    def levels(chosen: str) -> list[str]:
        count, ordered = total(chosen), in_order(medians, chosen)
        places = add("Div", count, number(TAIL)), add("Div", count, number(2)), near_top(count, TAIL)
        return [add("GatherElements", ordered, place, axis=2) for place in places]

    flat = add("Or", add("Equal", left, centre), add("Equal", centre, right))
    textured = add("And", whole, add("Not", flat))
    black, _, white = levels(textured)
    gap = add("Mul", out.reals(GAP), add("Sub", white, black))
    outside = add("Or", add("Less", medians, add("Sub", black, gap)), add("Greater", medians, add("Add", white, gap)))
    far = add("And", add("And", whole, flat), outside)
    whole = add("And", whole, add("Not", add("And", far, add("Less", total(far), total(textured)))))

    (black, middle, white), count = levels(whole), total(whole)
    steps = in_order(add("Abs", add("Sub", left, right)), whole)
    least = add("ArgMax", add("Cast", add("Greater", steps, out.reals(0)), to=TensorProto.INT32), axis=2)
    ceiling = add("GatherElements", steps, add("Max", near_top(count, ROUGHEST), least), axis=2)
    counted = add("Where", add("Less", part, count), add("Min", steps, ceiling), out.reals(0))
    divisor = add("Cast", add("Max", count, number(1)), to=TensorProto.FLOAT)
    return black, middle, white, add("Div", add("ReduceSum", counted, number(2)), divisor)
