"""Looking inside a network: a copy of it runs with its inner values as outputs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.flags import DataType
from ..graph.lowering import Lowering, Scalars
from ..graph.optimizers import SGD
from ..interchange.arrays import Array, real_array, relative_error
from .batch import Batch
from .handle import Handle, using
from .model import Model
from .plans import Plans
from .tuning.settings import Search, Settings
from .tuning.trial import TOLERANCES
from .weights import Weights

# Errors grow from layer to layer, and in a gradient wherever rounding takes a value across a kink.
VALUE_SLACK, GRADIENT_SLACK = 3, 30


@dataclass(frozen=True)
class Difference:
    """The first place where two devices disagree, with the relative L2 error there."""

    name: str
    error: float

    def __str__(self) -> str:
        return f'"{self.name}" differs by {self.error:.1e}'


def first_not_finite(plans: Plans, batch: Batch) -> str | None:
    """The first input, target or layer that holds NaN or infinity."""
    graph, batch = plans.lowering.graph, batch.map(partial(real_array, "the batch"))
    for name, array in zip(graph.inputs, batch.x, strict=True):
        if not np.isfinite(array).all():
            return f'the input "{name}"'
    for name, target in zip(graph.outputs, batch.target, strict=True):
        if target is not None and not np.isfinite(target).all():
            return f'the target for "{name}"'
    values, _ = _run(plans, plans.model.handle, [node.name for node in graph.live_nodes] or graph.outputs, batch.x)
    return next((f'layer "{name}"' for name, array in values.items() if not np.isfinite(array).all()), None)


def first_difference(plans: Plans, other: Handle, x: Sequence[Array]) -> Difference | None:
    """Values in forward order, then gradients in backward order. Fused groups stay fused, as they really run."""
    here, graph = plans.model.handle, plans.lowering.graph
    used = {graph.dtype.value, *(choice.precision for choice in (plans.report.choices if plans.report else ()))}
    bound = max(TOLERANCES[each] for each in used)
    inner = [node.name for node in plans.lowering.nodes] or graph.outputs
    for outputs, with_gradients, slack in (
        (inner, False, VALUE_SLACK),
        (graph.outputs, True, GRADIENT_SLACK),
    ):
        ours, theirs = (_run(plans, handle, outputs, x, with_gradients)[with_gradients] for handle in (here, other))
        # A gradient that is zero in theory, as of a bias before batch norm, is only rounding noise.
        floor = (
            max((float(np.linalg.norm(each)) for each in theirs.values()), default=0) * bound if with_gradients else 0
        )
        for name, array in ours.items():
            got, wanted = array.astype(np.float64), theirs[name].astype(np.float64)
            error = relative_error(got, wanted)
            if error > bound * slack and not np.linalg.norm(got - wanted) <= floor:
                return Difference(name, error)
    return None


def twin(original: Plans, handle: Handle, lowering: Lowering, input_gradients: tuple[bool, ...]) -> Plans:
    """Ready plans for copies of the weights. On the same handle they use the same algorithms."""
    given = {name: tensor.numpy() for name, tensor in original.model.values().items()}
    with using(handle) as backend:
        if lowering.graph.dtype not in backend.dtypes:  # 16 bits are compared with 32
            lowering = dataclasses.replace(lowering, graph=dataclasses.replace(lowering.graph, dtype=DataType.FLOAT32))
        weights, state = Weights(handle, original.model.weights.seed), original.model.state
        weights.draw_missing(lowering.parameters, lowering.graph.dtype, given)
        plans = Plans(Model(weights, lowering, input_gradients))
        plans.start_optimizer(dataclasses.replace(state.optimizer if state else SGD(0), rate=0, rates=None))
        plans.saved_choices = original.choices() if handle is original.model.handle else {}
        plans.tune(Settings(original.settings.limit, Search.HEURISTIC))
        return plans


def _run(
    original: Plans, handle: Handle, outputs: Sequence[str], x: Sequence[Array], with_gradients: bool = False
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those values, and perhaps the gradients, in training mode and on copies of the weights."""
    graph, dims = dataclasses.replace(original.lowering.graph, outputs=tuple(outputs)), original.input_dims(x)
    lowering = dataclasses.replace(
        original.lowering, graph=graph, input_dims=dims, losses=(None,) * len(outputs), scalars=Scalars()
    )
    with using(handle):
        plan = twin(original, handle, lowering, (with_gradients,) * len(x)).main
        plan.copy_in(Batch(x))
        plan.model.count_draw()
        plan.forward_program().run()
        values = dict(zip(outputs, plan.outputs(), strict=True))
        if not with_gradients:
            return values, {}
        random = np.random.default_rng(0)
        for dy in filter(None, plan.own("dy")):
            dy.copy_from(random.normal(size=dy.shape))
        plan.backward_program(plan.wanted_gradients, True).run()
        gradients = [(name, plan.model.weights.grads[name]) for name in reversed(lowering.trained)]
        gradients += [(name, dx) for name, dx in zip(graph.inputs, plan.own("dx"), strict=True) if dx]
        return values, {f"gradient of {name}": tensor.numpy() for name, tensor in gradients}
