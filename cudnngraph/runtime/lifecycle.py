"""The gocunets lifecycle, which layers, modules and networks all have."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..core import checks
from ..core.checks import Dims
from ..core.descriptors import TensorDescriptor
from ..core.errors import ArgumentError, StateError, blaming
from ..core.wording import show_value
from ..graph.lowering import Lowering, Scalars
from ..graph.operands import operands
from ..graph.optimizers import DEFAULT_OPTIMIZER, Optimizer
from . import edges
from .batch import Batch
from .handle import using
from .manners import Unique
from .model import Model
from .plan import TrainingPlan
from .plans import Plans
from .program import NO_FORWARD, Program
from .tensor import Tensor
from .tuning.report import Report
from .tuning.settings import Settings
from .weights import Parameter, Weights


def edge(role: str) -> Any:
    """An attribute that holds a Tensor, or a list of them where there are several inputs or outputs."""

    def get(owner: "Lifecycle") -> object:
        tensors = owner._tensors(role)
        return tensors if tensors is None or owner._listed[role] else tensors[0]

    return property(get, lambda owner, value: owner._bind(role, value))


class Lifecycle(Unique):
    """Bind `x`, `y` and `dy` (and `dx`, if wanted), initialise, then `forward`, `backward` and `update`."""

    x = edge("x")
    """The input Tensor, or a list of them. Like `dx`, `y` and `dy`, it may be rebound to one of the same shape."""
    dx = edge("dx")
    """The Tensor that `backward` writes the gradient of `x` to, if there is one."""
    y = edge("y")
    """The output Tensor, or a list of them."""
    dy = edge("dy")
    """The Tensor that `backward` reads the gradient of `y` from."""

    def __init__(self, weights: Weights, title: str) -> None:
        self._weights = weights
        self._title = title
        self._bound: edges.EdgeTensors = {}
        self._listed: dict[str, bool] = {}
        self._scalars = Scalars()
        self._plans: Plans | None = None

    def find_output_dims(self) -> Any:
        """Give the shape that `y` and `dy` must have for the bound `x`, or a list if there are several outputs."""
        with self._planned() as plans:
            shapes = [each.shape for each in plans.lowering.edges["y"] if each]
            return shapes if self._listed_outputs else shapes[0]

    def init_hidden_layers(self, optimizer: Optimizer | None = None) -> None:
        """Draw the weights that are missing, and start `optimizer` from fresh state. The default is `Adam(1e-3)`."""
        with self._planned() as plans:
            if optimizer is not None and not isinstance(optimizer, Optimizer):
                raise ArgumentError(f"optimizer must be such as cg.Adam(1e-3), not {show_value(optimizer)}.")
            plans.main.check_tensors()
            plans.start_optimizer(optimizer or DEFAULT_OPTIMIZER)

    def init_workspace(
        self,
        *,
        limit: int | str | None = None,
        search: str = "measure",
        cache: bool = True,
        pin: Mapping[tuple[str, str], str] | None = None,
    ) -> Report:
        """Pick an algorithm for each pass of each convolution, and take the memory that training needs.

        If there are weights, `init_hidden_layers` comes first. After 120 seconds, the passes that are left take the
        heuristic choice unless they are deterministic, and the report says so; another call goes on from the cache.

        Args:
            limit: The most workspace, in bytes or as "256MiB". All passes share one workspace, which never takes more
                than half of the memory that is left. A limit of 0 still trains.
            search: "measure" checks and times the candidates. "heuristic" takes the device's first guess: it runs
                nothing, checks nothing, and takes no choice from the cache.
            cache: Whether to read and write the tuning cache.
            pin: Maps (layer, direction) to an algorithm, by the names in the report. A pinned algorithm is neither
                checked nor timed. One that is not on offer is an error, which lists those that are.

        Returns:
            A report, which prints as a table. It has `workspace_bytes`, `arena_bytes` (for activations and their
            gradients) and `choices`, one for each pass that training needs. A choice has its `layer`, `direction`,
            `algorithm`, `workspace_bytes`, `seconds` (None if not timed), `precision` (the dtype, or what the factors
            are rounded to), `source` ("measured", "cached", "heuristic" or "pinned") and `candidates`. Those come best
            first, each with `algorithm`, `workspace_bytes`, `seconds` and, if it was dropped, the reason in `rejected`.
        """
        with self._planned() as plans:
            plans.main.check_tensors()
            if plans.has_inferred and not plans.model.state:
                plans.start_optimizer(DEFAULT_OPTIMIZER)
            return plans.tune(Settings(limit, search, cache, pin))  # type: ignore[arg-type]

    def forward(self) -> None:
        """Compute `y` in training mode, and keep what `backward` needs. `init_workspace` comes first.

        Where a batch's statistics are not finite, the running statistics stay as they were.
        """
        with self._ready("forward()", "x", "y") as plan:
            plan.lowering.check_training()
            plan.arena.lost_activations = NO_FORWARD
            program = plan.forward_program()
            plan.model.count_draw()
            program.run()
            plan.arena.lost_activations, self._updates_at_forward = None, self._weights.updates.copy()

    def backward(self, data: bool = True, parameters: bool = True) -> None:
        """From `dy`, compute `dx` where it is bound, and the parameters' gradients. The two may be run apart.

        It needs a `forward` since the last `inference`, and since any network last updated a weight that it reads.
        """
        with self._ready("backward()", "dy") as plan:
            data, parameters = checks.boolean("data", data), checks.boolean("parameters", parameters)
            if plan.arena.lost_activations:
                raise StateError(plan.arena.lost_activations)
            plan.arena.lost_activations = NO_FORWARD  # should growing the arena fail
            program = plan.backward_program(tuple(data and each for each in plan.wanted_gradients), parameters)
            plan.arena.lost_activations = None
            self._require_same_weights(plan.model, program)
            if parameters:
                plan.model.start_gradient_sum()
            program.run()
            for name in plan.lowering.trained if parameters else ():
                self._weights.grads[name]._writes += 1

    def update(self) -> None:
        """Take one step of the optimizer, with the gradients of a new `backward`.

        If a gradient is not finite, the step is skipped with a warning. To know that, it waits for the device.
        """
        with self._ready("update()") as plan:
            if not plan.lowering.trained:
                return
            if not plan.model.has_new_gradients():
                raise StateError("update() needs backward() first: there are no new gradients.")
            state, program = plan.model.require_state("update()"), plan.update_program()
            state.begin_update()
            program.run(plan.model.count_update)
            if state.was_skipped():
                warnings.warn("update() was skipped, since a gradient is not finite. Check x and dy.", stacklevel=2)

    def inference(self) -> None:
        """Compute `y` with no dropout, and with batch norm's running statistics."""
        with self._ready("inference()", "x", "y") as plan:
            plan.arena.overwrite("inference")
            plan.inference_program(None).run()

    def parameters(self) -> dict[str, Parameter]:
        """Give the learned arrays by name, in the order of their making. Running statistics are not listed."""
        with self._planned() as plans:
            ours = self._weights.parameters(plans.lowering.parameters, plans.lowering.graph.dtype)
            return plans.model.torch_state.parameters(ours) if plans.model.torch_state else ours

    def set_scalars(
        self,
        forward: tuple[float, float] | None = None,
        backward: tuple[float, float] | None = None,
        parameters: tuple[float, float] | None = None,
    ) -> None:
        """Blend results into their tensors: `destination = alpha * result + beta * destination`.

        Each argument is an (alpha, beta) pair, which starts as (1, 0). A beta of 0 never reads the old value.

        Args:
            forward: For `y`, to sum several modules into one output. Gradients include this alpha, and never this beta.
            backward: For `dx`. Use (1, 1) on the second of two modules that share an input.
            parameters: For the parameters' gradients. (1, 1) sums micro-batches: with a nonzero beta, the sum starts
                from zero, and `update` clears it.
        """
        given = {"forward": forward, "backward": backward, "parameters": parameters}
        with using(self._weights.handle), blaming(self._title):
            pairs = {name: pair for name, pair in given.items() if pair is not None}
            self._scalars = dataclasses.replace(self._scalars, **pairs)
            if self._plans:
                self._plans.change(scalars=self._scalars)

    # What subclasses supply

    _listed_outputs = False

    def _lower(self, inputs: Sequence[TensorDescriptor]) -> Lowering:
        raise NotImplementedError

    def _tensors(self, role: str) -> list[Tensor | None] | None:
        return self._bound.get(role)

    @property
    def _sizes_fixed(self) -> bool:
        return bool(self._plans and self._plans.report)

    # Binding

    def _bind(self, role: str, value: Tensor | Sequence[Tensor | None] | None) -> None:
        with using(self._weights.handle), blaming(self._title):
            if value is None:
                self._bound.pop(role, None)
                return
            tensors, old = list(checks.as_list(value)), self._plans
            for tensor in tensors:
                if tensor is not None or role == "x":
                    edges.require_tensor(role, tensor, self._weights.handle)
            if old and self._sizes_fixed:
                edges.check_bound(self._weights.handle, old.lowering, role, tensors)
                if role == "target":  # it was filled before it knew its loss
                    old.checked_targets(Batch((), [tensor.numpy() if tensor else None for tensor in tensors]))
            elif old and role == "x":  # before init_workspace, x may still change its shape
                new = self._plan_for(tensors)
                if old.model.state:
                    new.start_optimizer(old.model.state.optimizer)
                self._plans = new
            self._bound[role] = tensors
            self._listed[role] = isinstance(value, list | tuple)

    def _plan_for(self, inputs: Sequence[Tensor | None]) -> Plans:
        return Plans(Model(self._weights, self._lower([each.descriptor for each in inputs if each])), self._bound)

    @contextmanager
    def _planned(self, call: str = "this call") -> Iterator[Plans]:
        """The plans, for this thread alone."""
        with blaming(self._title), using(self._weights.handle):
            if not self._plans:
                if not any(self._bound.get("x", ())):
                    raise StateError(f"{call} needs x. Bind a Tensor first: .x = b.tensor(...).")
                self._plans = self._plan_for(self._bound["x"])
            yield self._plans

    @contextmanager
    def _ready(self, call: str, *roles: str) -> Iterator[TrainingPlan]:
        with self._planned(call) as plans:
            if plans.has_inferred:  # predict and evaluate stand in for the init calls
                plans.prepare_training()
            if not plans.report:
                skipped = "init_hidden_layers() and " if plans.lowering.parameters and not plans.model.state else ""
                raise StateError(f"{call} needs {skipped}init_workspace() first.")
            for role in roles:
                tensors = self._tensors(role)
                if not tensors or any(tensor is None for tensor in tensors):
                    shapes: list[Dims] = [each.shape for each in plans.lowering.edges[role] if each]
                    raise StateError(f"{call} needs {role}. Bind a Tensor of shape {', '.join(map(str, shapes))}.")
            plans.main.check_tensors()  # a bound list may have been changed in place
            yield plans.main

    def _require_same_weights(self, model: Model, backward: Program) -> None:
        """A gradient that mixed new weights with the activations of old ones would be that of neither."""
        now, before = self._weights.updates, self._updates_at_forward
        changed = [name for name in model.lowering.parameters if now[name] != before[name]]
        read = set(operands([task.step for task in backward.tasks])) if changed else ()
        for name in changed:
            if model.operand("value", name) in read:
                raise StateError(f'"{name}" has been updated since forward(). Call forward() again.')


def plans_of(network: Lifecycle) -> Plans:
    """The way in for the rest of the library. Ask again after a user's code has run: folding makes new ones."""
    with network._planned() as plans:
        return plans


def model_of(network: Lifecycle) -> Model:
    return plans_of(network).model
