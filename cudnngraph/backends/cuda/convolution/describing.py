"""A problem in the terms of cuDNN."""

from dataclasses import replace
from itertools import count

from ....core.flags import ActivationMode, DataType
from ....graph.activations import Activation
from ..nvidia import cudnn_abi as abi
from ..nvidia import operations as ops
from ..nvidia.cudnn_abi import PointwiseMode
from ..nvidia.problem import Layout, Pass, Window
from .problem import Convolution, Problem

_DTYPES = {
    DataType.FLOAT32: abi.DataType.FLOAT,
    DataType.FLOAT64: abi.DataType.DOUBLE,
    DataType.FLOAT16: abi.DataType.HALF,
    DataType.BFLOAT16: abi.DataType.BFLOAT16,
}


def layouts(convolution: Convolution) -> tuple[Layout, Layout, Layout]:
    dims = convolution.x_dims, convolution.w_dims, convolution.y_dims
    x, w, y = (Layout.channels_last(_DTYPES[convolution.dtype], each) for each in dims)
    return x, w, y


def window(convolution: Convolution) -> Window:
    """Always a cross-correlation, which more engines take: a flipped kernel is flipped as it is packed."""
    taps = convolution.window
    return Window(taps.before, convolution.after, taps.stride, taps.dilation, convolution.groups)


def operations(problem: Problem) -> tuple[list[ops.Operation], list[ops.Tensor]]:
    """The graph, and the tensors to bind, in the order of `Operands`."""
    uids, taps, fusion = count(1), window(problem.convolution), problem.fusion
    x, w, y = (ops.Tensor(next(uids), layout) for layout in layouts(problem.convolution))
    if not fusion:
        return [ops.Convolve(problem.direction, x, w, y, taps, beta=float(problem.accumulates))], [x, w, y]

    forward = problem.direction is Pass.FORWARD
    packed = (y if forward else x).layout
    wide = replace(packed, dtype=packed.dtype.accumulator)

    def sliced() -> ops.Tensor:
        return ops.Tensor(next(uids), Layout.channels_last(packed.dtype, packed.dims, fusion.pitch), fusion.alignment)

    bias_type = packed.dtype if fusion.is_classic else wide.dtype
    per_channel = Layout.channels_last(bias_type, (1, wide.dims[1], *[1] * (len(wide.dims) - 2)))
    added = [ops.Tensor(next(uids), per_channel)] if fusion.bias else []
    added += [sliced() for _ in range(fusion.addends)]
    activated = [sliced()] if fusion.gradient else []
    function = pointwise(fusion.activation)
    # Each operation takes one of these to the next.
    chain = [*(ops.Tensor(next(uids), wide, virtual=True) for _ in range(len(added) + bool(function))), sliced()]
    graph: list[ops.Operation] = [
        ops.Convolve(problem.direction, *((x, w, chain[0]) if forward else (chain[0], w, y)), taps)
    ]
    graph += [ops.Combine(PointwiseMode.ADD, chain[i], other, chain[i + 1]) for i, other in enumerate(added)]
    if function and activated:
        graph.append(ops.ActivationGradient(function, activated[0], *chain[-2:]))
    elif function:
        graph.append(ops.Activate(function, *chain[-2:]))
    return graph, [*((x, w, chain[-1]) if forward else (chain[-1], w, y)), *added, *activated]


def pointwise(activation: Activation) -> ops.Activation | None:
    """The activation as cuDNN has it, if it does."""
    return {
        ActivationMode.RELU: ops.Activation(PointwiseMode.RELU_FWD),
        ActivationMode.LEAKY: ops.Activation(PointwiseMode.RELU_FWD, slope=activation.coefficient),
        ActivationMode.CLIPPED_RELU: ops.Activation(PointwiseMode.RELU_FWD, ceiling=activation.coefficient),
        ActivationMode.ELU: ops.Activation(PointwiseMode.ELU_FWD, alpha=activation.coefficient),
        ActivationMode.SIGMOID: ops.Activation(PointwiseMode.SIGMOID_FWD),
        ActivationMode.TANH: ops.Activation(PointwiseMode.TANH_FWD),
    }.get(activation.mode)
