"""A plan: a model made ready for one purpose and one set of shapes, with its edge tensors, algorithms and programs."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import cast

from ..backends.interface import Backend, Memory
from ..backends.planning import MemoryPlan, plan_kept, plan_memory
from ..core.descriptors import TensorDescriptor
from ..core.errors import blaming
from ..graph.losses.sheet import of_union
from ..graph.lowering import Lowering
from ..graph.operands import Dense
from ..graph.steps import Step
from ..interchange.arrays import Array
from . import edges
from .batch import Batch, Pending, StepLoss
from .model import Model
from .program import Arena, Program
from .tensor import Tensor
from .tuning.tuner import Tuner

MAX_PROGRAMS = 16  # of one plan: each set of bound tensors, scalars and frozen layers has its own

Weighted = tuple[bool, ...]  # which outputs have pixel weights; empty if none has


def compiled_once(build: Callable[..., Program]) -> Callable[..., Program]:
    """Have a plan keep the program of `build(plan, *options)`, for each lowering and each set of bound tensors."""

    def program(plan: "Plan", *options: Hashable) -> Program:
        bound = tuple((role, *(each and each._memory for each in tensors)) for role, tensors in plan.tensors.items())
        return cast(Program, plan._programs((plan.lowering, bound), build, *options))

    return program


class Plan:
    """What the plans for training and for inference have in common. Callers hold the handle's lock."""

    def __init__(self, model: Model, arena: Arena, lowering: Lowering) -> None:
        self.model, self.arena, self.lowering = model, arena, lowering
        self.tuner: Tuner | None = None  # it has the algorithms
        self.tensors: edges.EdgeTensors = {}
        sheet = TensorDescriptor(lowering.sheet.whole.dims, dtype=lowering.sheet.dtype)
        self.results, self.union = Tensor(model.handle, sheet), Tensor(model.handle, sheet)
        plan = weakref.proxy(self)  # or device memory would wait for the cycle collector
        self._programs = lru_cache(MAX_PROGRAMS)(lambda key, build, *options: build(plan, *options))
        arena.caches.add(self._programs)

    @property
    def wanted_gradients(self) -> tuple[bool, ...]:
        return tuple(each is not None for each in self.tensors.get("dx") or [None] * len(self.lowering.input_dims))

    def own(self, role: str) -> list[Tensor | None]:
        """The tensors of a role, made now if there are none."""
        if role not in self.tensors:
            self.tensors[role] = [
                Tensor(self.model.handle, edges.descriptor(self.lowering, role, index))
                if edge and (role != "dx" or self.model.input_gradients[index])
                else None
                for index, edge in enumerate(self.lowering.edges[role])
            ]
            self.watch_targets()
        return self.tensors[role]

    def check_tensors(self) -> None:
        for role, tensors in self.tensors.items():
            edges.check_bound(self.model.handle, self.lowering, role, tensors)

    def watch_targets(self) -> None:
        """Have each target refuse the values that its loss cannot take."""
        for index, (tensor, loss) in enumerate(zip(self.tensors.get("target", ()), self.lowering.losses, strict=False)):
            if tensor and loss:
                channels = self.lowering.edge("y", index).dims[1]
                tensor._check_values = partial(loss.check_target, channels=channels)
                tensor._bounds = loss.target_bounds(channels)

    def copy_in(self, batch: Batch) -> Weighted:
        lowering = self.lowering
        for role, given in (("x", batch.x), ("target", batch.target), ("weight", batch.weight)):
            names = lowering.graph.inputs if role == "x" else lowering.graph.outputs
            for index, array in enumerate(given):
                if array is not None and not isinstance(array, Pending):
                    tensor = self.own(role)[index]
                    assert tensor
                    with blaming(f'{role} for "{names[index]}"'):
                        array = edges.as_weights(self.model.backend, array) if role == "weight" else array
                        tensor.copy_from(edges.as_tensor_shape(role, array, tensor.shape, lowering.edge(role, index)))
        if batch.make:
            batch.make(lambda role: self.own(role)[0])
        weighted = tuple(each is not None for each in batch.weight)
        return weighted if any(weighted) else ()

    def outputs(self) -> list[Array]:
        """Copies of what the last run computed."""
        return [tensor.numpy() for tensor in self.tensors["y"] if tensor]

    def loss(self) -> StepLoss:
        """The loss of the last run, to be read later."""
        return StepLoss(self.model.backend.read_later(self.results._memory), self.lowering.sheet)

    def result(self, index: int | None) -> Tensor:
        """A scalar view of one output's loss, or of the total."""
        sheet = self.lowering.sheet
        memory = self._part(self.results, sheet.total if index is None else sheet.values[index])
        return Tensor(self.model.handle, TensorDescriptor((), dtype=sheet.dtype), memory)

    def _part(self, sheet: Tensor, part: Dense) -> Memory:
        return sheet._memory.slice(self.lowering.sheet.places[part].start * part.dtype.itemsize, part.nbytes)

    def memory(self) -> dict[str, Memory]:
        """The memory of every operand outside the arena, by name."""
        lowering, memory = self.lowering, self.model.memory()
        for role, tensors in self.tensors.items():
            memory |= {lowering.edge(role, index).name: each._memory for index, each in enumerate(tensors) if each}
        for part in lowering.sheet.places:
            memory |= {part.name: self._part(self.results, part), of_union(part).name: self._part(self.union, part)}
        return memory

    def compile(self, steps: Sequence[Step], kept: MemoryPlan | None = None, trains: bool = False) -> Program:
        assert self.tuner
        return self.arena.compile(steps, self.tuner, self.memory(), kept or MemoryPlan(), trains)

    @compiled_once
    def inference_program(self, weighted: Weighted | None) -> Program:
        loss = [] if weighted is None else self.lowering.loss(gradients=False, weighted=weighted)
        return self.compile(self.lowering.forward(training=False) + loss)


class InferencePlan(Plan):
    """The forward pass alone, with no dropout or batch statistics. It needs no gradient and no optimizer."""

    def run(self, batch: Batch) -> None:
        """Compute the outputs and, if the batch has targets, the loss."""
        self.own("y")
        with self.model.backend.borrowing():
            weighted = self.copy_in(batch)
            self.arena.overwrite("inference")
            self.inference_program(weighted if batch.target else None).run()


class TrainingPlan(Plan):
    """Forward, loss, backward and update as one program, in which memory is reused as soon as it can be."""

    def step(self, batch: Batch) -> StepLoss:
        with self.model.backend.borrowing():
            program = self.step_program(self.begin_step(batch))
            self.model.require_state("train_step()").begin_update()
            self.model.count_draw()
            program.run(self.model.count_update)
            return self.loss()

    def begin_step(self, batch: Batch) -> Weighted:
        self.own("y")
        self.own("dy")
        weighted = self.copy_in(batch)
        self.lowering.check_training()
        self.arena.overwrite("train_step()")
        self.model.start_gradient_sum()
        return weighted

    @compiled_once
    def step_program(self, weighted: Weighted) -> Program:
        steps = [*self.lowering.gradients(self.wanted_gradients, weighted), *self.update_step()]
        return self.compile(steps, trains=bool(self.lowering.trained))

    def update_step(self) -> Sequence[Step]:
        """The update, which is skipped if the total loss is not finite."""
        return self.model.require_state("training").update_step(self.lowering, guard=self.lowering.sheet.total)

    # The same in three parts, for the lifecycle

    @compiled_once
    def forward_program(self) -> Program:
        lowering, state = self.lowering, self.model.state
        check = state.statistics_step(lowering) if state else ()
        return self._keeping([*lowering.forward(training=True), *lowering.loss(gradients=True), *check])

    @compiled_once
    def backward_program(self, wanted: tuple[bool, ...], parameters: bool) -> Program:
        return self._keeping(self.lowering.backward(wanted, parameters))

    @compiled_once
    def update_program(self) -> Program:
        state = self.model.require_state("update()")
        return self._keeping(state.update_step(self.lowering, guard=state.verdict))

    def _keeping(self, steps: Sequence[Step]) -> Program:
        """A program that leaves alone what `backward` reads."""
        return self.compile(steps, _kept_activations(self.model.backend, self.lowering))


def gradient_steps(backend: Backend, lowering: Lowering, wanted: Sequence[bool]) -> tuple[list[Step], int]:
    """The steps up to the gradients, and the arena that training needs. Allocates nothing."""
    forward, backward = lowering.forward(training=True) + lowering.loss(gradients=True), lowering.backward(wanted)
    if any(lowering.losses):
        return forward + backward, plan_memory(backend, forward + backward).nbytes
    kept = _kept_activations(backend, lowering)
    return forward + backward, max(plan_memory(backend, half, kept).nbytes for half in (forward, backward))


def _kept_activations(backend: Backend, lowering: Lowering) -> MemoryPlan:
    # For every input's gradient, since dx may be bound between forward and backward.
    return plan_kept(backend, lowering.forward(training=True), lowering.backward([True] * len(lowering.input_dims)))
