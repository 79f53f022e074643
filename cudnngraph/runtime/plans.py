"""A model's plans: the main one, and a few for the other shapes that it has met."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from ..backends.planning import plan_memory
from ..core.checks import Dims
from ..core.errors import OutOfMemoryError, ShapeError, StateError, blaming
from ..core.wording import show_bytes, show_dims
from ..graph.lowering import Lowering
from ..graph.optimizers import DEFAULT_OPTIMIZER, Optimizer
from ..interchange.arrays import Array, real_array
from ..interchange.borrowed import Borrowed
from ..system.memory import require_room
from . import edges
from .batch import Batch, StepLoss, Values
from .handle import using
from .model import Model
from .plan import InferencePlan, Plan, TrainingPlan, gradient_steps
from .program import NO_FORWARD, Arena
from .tuning.report import Report
from .tuning.settings import Pins, Settings
from .tuning.tuner import Tuner

MAX_OTHER_SHAPES = 4  # for each purpose
OWNED_ROLES = ("x", "dx", "y", "dy", "target")

P = TypeVar("P", bound=Plan)


class Plans:
    """`predict` and `score` take the handle's lock; callers of the rest hold it.

    A layer or module passes the tensors that are `bound` to it. A Network's main plan makes its own.
    """

    def __init__(self, model: Model, bound: edges.EdgeTensors | None = None) -> None:
        self.model = model
        self.settings = Settings()
        self.saved_choices: Pins = {}
        self.report: Report | None = None  # once training is planned
        self.has_inferred = False
        self.arena = Arena(model.backend)
        self.main = TrainingPlan(model, self.arena, model.lowering)  # its tensors are those that a user sees
        self.main.tensors = {} if bound is None else bound
        self._owned_roles = OWNED_ROLES if bound is None else ()
        self._training = lru_cache(MAX_OTHER_SHAPES)(partial(_other_plan, TrainingPlan, model, self.arena))
        self._inference = lru_cache(MAX_OTHER_SHAPES)(partial(_other_plan, InferencePlan, model, self.arena))

    @property
    def lowering(self) -> Lowering:
        return self.model.lowering

    def source(self, role: str, value: Any) -> Values:
        """A caller's array, left where it is unless the network would overwrite it there."""
        if isinstance(value, np.ndarray):
            return real_array(role, value)
        with using(self.model.handle) as backend:
            own = [each._memory for tensors in self.main.tensors.values() for each in tensors if each]
        found = backend.source(role, value)
        if not (isinstance(found, Borrowed) and any(found.overlaps(each.address, each.nbytes) for each in own)):
            return found
        with using(self.model.handle):
            return backend.snapshot(found)

    def checked_targets(self, batch: Batch) -> Batch:
        """Refuse the values that their losses cannot take."""
        lowering, targets = self.lowering, list(batch.target)
        for index, (name, loss) in enumerate(zip(lowering.graph.outputs, lowering.losses, strict=True)):
            if loss and targets[index] is not None:
                channels = lowering.slots[name].channels
                with blaming(f'target for "{name}"'), using(self.model.handle) as backend:
                    if isinstance(target := targets[index], Borrowed):
                        target = targets[index] = backend.checked(target, loss.target_bounds(channels))
                    if isinstance(target, np.ndarray):
                        loss.check_target(target, channels)
        return dataclasses.replace(batch, target=targets)

    # Training

    def training(self, batch: Batch) -> TrainingPlan:
        """The plan that trains on a batch of this shape."""
        self.require_loss("training")
        self.prepare_training()
        if [array.shape for array in batch.x] == [tensor.shape for tensor in self.main.own("x") if tensor]:
            return self.main
        lowering, dims = self.lowering, self.input_dims(batch.x)
        for name, given, planned in zip(lowering.graph.inputs, dims, lowering.input_dims, strict=True):
            if given[1:] != planned[1:]:
                shown = lowering.graph.layout.from_nchw
                raise ShapeError(
                    f'input "{name}" got shape {shown(given)}, but training is planned for {shown(planned)}. '
                    "Only the batch may differ: crop the images, or call resize()."
                )
        plan = self._training(lowering, dims)
        plan.tuner = self.main.tuner
        return plan

    def prepare_training(self) -> None:
        """Run whichever of the two init calls was skipped."""
        if not self.model.state:
            self.start_optimizer(DEFAULT_OPTIMIZER)
        if not self.report:
            self.tune(self.settings)

    def start_optimizer(self, optimizer: Optimizer) -> None:
        self.model.start_optimizer(optimizer)
        self.arena.forget_programs()

    def tune(self, settings: Settings) -> Report:
        """Pick the algorithms of training, take all its memory, and compile its step."""
        model, main, lowering = self.model, self.main, self.lowering
        if lowering.parameters:
            model.require_state("init_workspace()")
        missing = [role for role in self._owned_roles if role not in main.tensors]
        wanted = model.input_gradients if "dx" in missing else main.wanted_gradients
        steps, arena_bytes = gradient_steps(model.backend, lowering, wanted)
        self._forget_tuning()
        needed = arena_bytes + _edge_bytes(lowering, [role for role in missing if role != "dx" or any(wanted)])
        needed += sum(each._memory.nbytes for name, each in model.values().items() if name not in model.weights.grads)
        if needed > (free := model.backend.free_bytes()):
            largest = max(lowering.slots.values(), key=lambda slot: math.prod(slot.dims))
            raise OutOfMemoryError(
                f"training needs {show_bytes(needed)} on {model.backend.device}, but {show_bytes(free)} is free. "
                f'The largest value is "{largest.name}", {show_dims(largest.dims)}. Use a smaller batch or image.'
            )
        model.weights.parameters(lowering.parameters, lowering.graph.dtype)  # makes their gradients
        tuner = Tuner(model.backend, settings, spare_bytes=(free - needed) // 2)
        report = tuner.tune(steps, arena_bytes, self.saved_choices)
        self.arena.reserve(arena_bytes, report.workspace_bytes)
        main.tuner, self.report, self.settings = tuner, report, settings
        for role in missing:
            main.own(role)
        if any(lowering.losses) and model.state:
            main.step_program(())
        return report

    def choices(self) -> Pins:
        """The algorithm of each pass, as tuned or as loaded."""
        if not self.report:
            return self.saved_choices
        return {(choice.layer, choice.direction): choice.algorithm for choice in self.report.choices}

    def choices_to_save(self) -> Pins:
        """Loading pins them. So a guess for lack of time is left out, unless a run has to go on with it."""
        overdue = self.main.tuner.overdue if self.main.tuner and not self.model.steps else ()
        return {place: name for place, name in self.choices().items() if place not in overdue}

    # Inference

    def predict(self, x: Sequence[Array]) -> list[Array]:
        with using(self.model.handle):
            return self._infer(Batch(x)).outputs()

    def score(self, batch: Batch, with_outputs: bool) -> tuple[StepLoss, list[Array]]:
        """The loss in inference mode."""
        self.require_loss("evaluate()")
        with using(self.model.handle):
            plan = self._infer(batch)
            return plan.loss(), plan.outputs() if with_outputs else []

    def inference_bytes(self, dims: tuple[Dims, ...], roles: Sequence[str] = ("x", "y")) -> int:
        """The arena and the edge tensors of inference at these sizes. Allocates nothing."""
        lowering = dataclasses.replace(self.lowering, input_dims=dims)
        with using(self.model.handle) as backend:
            return plan_memory(backend, lowering.forward(training=False)).nbytes + _edge_bytes(lowering, roles)

    def samples_at_once(self, x: Sequence[Array]) -> int:
        """How many go through inference together: the planned batch, or fewer of images larger than planned."""
        planned, given = self.lowering.input_dims, self.input_dims(x)
        fitting = sum(map(math.prod, planned)) // sum(math.prod(dims[1:]) for dims in given)
        return max(1, min(planned[0][0], fitting))

    def _infer(self, batch: Batch) -> InferencePlan:
        dims, roles = self.input_dims(batch.x), ("x", "y", "target") if batch.target else ("x", "y")

        def run() -> InferencePlan:
            plan = self._inference(self.lowering, dims)
            plan.tuner = plan.tuner or self.main.tuner or self._forward_tuner(plan.lowering, roles)
            plan.run(batch)
            self.has_inferred = True
            return plan

        with suppress(OutOfMemoryError):
            return run()
        self._forget_other_shapes()  # they may be what takes the room
        self._require_inference_room(dims, roles)
        return run()

    def _forward_tuner(self, lowering: Lowering, roles: Sequence[str]) -> Tuner:
        """Algorithms for a model that is not being trained. As in training, only the planned sizes are timed."""
        needed = self._require_inference_room(lowering.input_dims, roles)
        tuner = Tuner(self.model.backend, self.settings, max(self.model.backend.free_bytes() - needed, 0) // 2)
        if lowering.input_dims == self.lowering.input_dims:
            tuner.tune(lowering.forward(training=False), needed, self.saved_choices, trains=False)
        return tuner

    def _require_inference_room(self, dims: tuple[Dims, ...], roles: Sequence[str] = ("x", "y")) -> int:
        what, nbytes = show_dims(self.lowering.graph.layout.from_nchw(dims[0])), self.inference_bytes(dims, roles)
        held = self.arena.activations.nbytes  # it goes before a larger one comes
        remedy = "Use a smaller image, or predict with tile=."
        require_room(f"an input of {what}", nbytes, remedy, lambda: self.model.backend.free_bytes() + held)
        return nbytes

    # Changing

    def change(self, **changes: Any) -> None:
        """Take new scalars, frozen parameters or another field of the lowering, at the same sizes."""
        lowering = dataclasses.replace(self.lowering, **changes)
        if lowering.frozen != self.lowering.frozen:
            self.arena.lost_activations = NO_FORWARD
        self.model.lowering = self.main.lowering = lowering

    def resize(self, dims: tuple[Dims, ...]) -> None:
        """Plan for other sizes, with new tensors. After an error, or Ctrl-C, the old sizes hold."""
        was_tuned, before = self.report, (self.lowering.input_dims, self.choices(), dict(self.main.tensors))

        def switch(dims: tuple[Dims, ...], choices: Pins, tensors: edges.EdgeTensors) -> None:
            self._forget_tuning()
            self.change(input_dims=dims)
            self.saved_choices = choices
            self.main.tensors.clear()
            self.main.tensors.update(tensors)
            if was_tuned:
                self.tune(self.settings)

        if self.has_inferred and not was_tuned:
            self._require_inference_room(dims)
        try:
            switch(dims, self.saved_choices if dims == self.lowering.input_dims else {}, {})
        except BaseException:
            switch(*before)
            raise

    def input_dims(self, x: Sequence[Array]) -> tuple[Dims, ...]:
        return edges.input_dims(self.lowering, [array.shape for array in x])

    def require_loss(self, call: str) -> None:
        if not any(self.lowering.losses):
            raise StateError(f'{call} needs a loss. Make the network with cg.Network(..., loss="mse").')

    def _forget_tuning(self) -> None:
        self.report = self.main.tuner = None
        self._forget_other_shapes()
        self.arena.release()

    def _forget_other_shapes(self) -> None:
        self._training.cache_clear()
        self._inference.cache_clear()


def _other_plan(kind: type[P], model: Model, arena: Arena, planned: Lowering, dims: tuple[Dims, ...]) -> P:
    # Its tensors are nobody's to see, so there is no old y to blend with.
    scalars = dataclasses.replace(planned.scalars, forward=(planned.scalars.forward[0], 0.0))
    lowering = dataclasses.replace(planned, input_dims=dims, scalars=scalars)
    model.values()
    model.weights.draw_missing(lowering.parameters, lowering.graph.dtype)  # checks their shapes at this size
    return kind(model, arena, lowering)


def _edge_bytes(lowering: Lowering, roles: Sequence[str]) -> int:
    return sum(edge.nbytes for role in roles for edge in lowering.edges[role] if edge)
