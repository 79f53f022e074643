"""From a graph at one set of sizes to lists of steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..core import checks
from ..core.checks import Dims
from ..core.errors import ShapeError, blaming
from ..core.flags import DataType
from ..core.lazy import cached_property
from . import steps
from .fused import Fused
from .fusion import fuse_gradients, group_convolutions, join_splices, read_in_place
from .graph import Graph, Node
from .inlining import inline_maps, recompute_norms
from .losses import Loss, Target
from .losses.scoring import Scoring
from .losses.sheet import Sheet
from .operands import Dense, Operand, Output, Slot, operands
from .ops import Op, ParameterSpec
from .site import Composer, Tape, parameter_operand
from .steps import Step

LOSS_SCALE = Dense("state:loss_scale", (2,), DataType.FLOAT64)


@dataclass(frozen=True)
class Scalars:
    """The (alpha, beta) of each pass."""

    forward: tuple[float, float] = (1.0, 0.0)
    backward: tuple[float, float] = (1.0, 0.0)
    parameters: tuple[float, float] = (1.0, 0.0)

    def __post_init__(self) -> None:
        checks.fields(self, forward=checks.scalar_pair, backward=checks.scalar_pair, parameters=checks.scalar_pair)


@dataclass(frozen=True)
class Lowering:
    """Everything that decides the steps, and so the key of any program made from them."""

    graph: Graph
    input_dims: tuple[Dims, ...]
    losses: tuple[Loss | None, ...]  # one per output
    scalars: Scalars = field(default_factory=Scalars)
    frozen: frozenset[str] = frozenset()  # parameters
    seed: int = 0
    fuse: bool = True

    @cached_property
    def slots(self) -> dict[str, Slot]:
        return self.graph.slots(self.input_dims)

    @cached_property
    def parameters(self) -> dict[str, ParameterSpec]:
        return self.graph.parameters(self.slots)

    @cached_property
    def nodes(self) -> list[Node]:
        return group_convolutions(self.graph, self.slots, self.fuse)

    @cached_property
    def trained(self) -> list[str]:
        """The parameters that get a gradient: not frozen, and not merely shaping a mask."""
        reached, names = set(self.graph.outputs), set[str]()
        for node in reversed(self.graph.live_nodes):
            if node.name in reached:
                reached.update(_differentiable_inputs(node))
                names.update(self._parameter_names(node))
        learned = (name for name, spec in self.parameters.items() if not spec.is_statistic)
        return [name for name in learned if name in names and name not in self.frozen]

    @property
    def moving_statistics(self) -> list[str]:
        moving = (name for name, spec in self.parameters.items() if spec.is_statistic and not spec.is_constant)
        return [name for name in moving if name not in self.frozen]

    @property
    def scored(self) -> list[int]:
        """The outputs that have a loss."""
        return [index for index, loss in enumerate(self.losses) if loss]

    @cached_property
    def targets(self) -> list[Target]:
        """What each output is compared with."""
        outputs = zip(self.graph.outputs, self.losses, strict=True)
        return [loss.target_for(self.slots[name].channels) if loss else Target.NONE for name, loss in outputs]

    @property
    def loss_scale(self) -> Dense | None:
        return LOSS_SCALE if self.graph.dtype is DataType.FLOAT16 and any(self.losses) else None

    # The dense arrays at the edges

    @cached_property
    def edges(self) -> dict[str, list[Dense | None]]:
        """x, dx, y, dy, target and weight, for each input or output. The last two are None where not needed."""
        graph = self.graph
        edges: dict[str, list[Dense | None]] = {role: [] for role in ("x", "dx", "y", "dy", "target", "weight")}

        def add(role: str, dims: Dims | None, dtype: DataType) -> None:
            name = f"{role}:{len(edges[role])}:edge"
            edges[role].append(Dense(name, dims, dtype, graph.layout, batched=True) if dims else None)

        for dims in self.input_dims:
            add("x", dims, graph.dtype)
            add("dx", dims, graph.dtype)
        for name, loss, target in zip(graph.outputs, self.losses, self.targets, strict=True):
            dims, master = self.slots[name].dims, graph.dtype.master
            per_pixel = (dims[0], 1, *dims[2:])
            add("y", dims, graph.dtype)
            add("dy", dims, master if loss else graph.dtype)  # the gradient of a mean underflows in 16 bits
            if target is Target.LABELS:
                add("target", per_pixel, DataType.INT32)
            else:
                add("target", dims if target is Target.LIKE_OUTPUT else None, master)
            add("weight", per_pixel if loss else None, master)
        return edges

    def edge(self, role: str, index: int) -> Dense:
        edge = self.edges[role][index]
        assert edge
        return edge

    @cached_property
    def sheet(self) -> Sheet:
        return Sheet(self.losses, [self.slots[name].channels for name in self.graph.outputs], self.graph.dtype.master)

    # The passes

    def check_training(self) -> None:
        """Refuse sizes that serve for inference only."""
        for node in self._particular_nodes:
            with blaming(node.title):
                node.op.check_training(self.slots[node.inputs[0]])

    def trains_on_one_sample(self) -> bool:
        try:
            replace(self, input_dims=tuple((1, *dims[1:]) for dims in self.input_dims)).check_training()
        except ShapeError:
            return False
        return True

    @cached_property
    def _particular_nodes(self) -> list[Node]:
        """Those with a check of their own, as it is made at every step."""
        nodes = (node for node in self.graph.live_nodes if type(node.op).check_training is not Op.check_training)
        return [node for node in nodes if node.parameter_name("running_mean") not in self.frozen]

    def forward(self, training: bool) -> list[Step]:
        program = self._plain_forward(training)
        return inline_maps(program, lambda slot: training and slot in self._read_backward) if self.fuse else program

    def _plain_forward(self, training: bool) -> list[Step]:
        tape = self._tape(training)
        program: list[Step] = [
            steps.Load(name, self.edge("x", index), self.slots[name])
            for index, name in enumerate(self.graph.inputs)
            if self.graph.uses[name]
        ]
        for node in self.nodes:
            program += node.op.forward(node.site(tape))
        for index, name in enumerate(self.graph.outputs):
            program.append(steps.Store(name, self.slots[name], Output(self.edge("y", index), *self.scalars.forward)))
        return program

    def loss(self, gradients: bool, weighted: Sequence[bool] = (), in_union: bool = False) -> list[Step]:
        """`in_union` scores the batch as part of a larger one: see `Scoring`."""
        program: list[Step] = []
        for index in self.scored:
            weights = self.edge("weight", index) if weighted and weighted[index] else None
            dy = self.edge("dy", index) if gradients else None
            arrays = self.edge("y", index), self.edges["target"][index], weights, dy
            scoring = Scoring(self.graph.outputs[index], "loss", self.graph.dtype, *arrays)
            program += self.sheet.steps(index, scoring, in_union)
        return program

    def gradients(self, wanted_inputs: Sequence[bool], weighted: Sequence[bool]) -> list[Step]:
        return self.forward(training=True) + self.loss(gradients=True, weighted=weighted) + self.backward(wanted_inputs)

    def backward(self, wanted_inputs: Sequence[bool], parameters: bool = True) -> list[Step]:
        tape = self._gradient_tape(wanted_inputs, parameters)
        gradients: dict[str, Slot] = {}
        program: list[Step] = []

        def accumulate(name: str, share: Slot) -> None:
            if name in gradients:
                total = Slot(f"{name}:sum{len(program)}:gradient", share.dims, share.dtype)
                program.append(Composer(name, "add", share.dtype).map("add", gradients[name], share, to=total))
                share = total
            gradients[name] = share

        for index, name in enumerate(self.graph.outputs):
            if name in tape.needs_gradient:
                dy = Slot(f"{name}:dy{index}:gradient", self.slots[name].dims, self.graph.dtype)
                program.append(steps.Load(name, self.edge("dy", index), dy, self.scalars.forward[0], self.loss_scale))
                accumulate(name, dy)
        for node in reversed(self.nodes):
            if node.name in gradients:
                site = node.site(tape, backward=True)
                program += node.op.backward(site, gradients[node.name])
                for name, share in site.contributions:
                    accumulate(name, share)
        for index, name in enumerate(self.graph.inputs):
            if wanted_inputs[index]:
                if name not in gradients:
                    gradients[name] = Slot(f"{name}:zero:gradient", self.slots[name].dims, self.graph.dtype)
                    program.append(steps.Splice(name, (), gradients[name]))
                dx = Output(self.edge("dx", index), *self.scalars.backward, self.loss_scale)
                program.append(steps.Store(name, gradients[name], dx))
        if not self.fuse:
            return program
        return inline_maps(fuse_gradients(join_splices(recompute_norms(program, self._plain_forward(training=True)))))

    @cached_property
    def _read_backward(self) -> set[Operand]:
        return set(operands(self.backward([True] * len(self.input_dims))))

    @cached_property
    def _read_in_place(self) -> dict[str, str]:
        return read_in_place(self.nodes, self.graph.outputs) if self.fuse else {}

    def _tape(self, training: bool) -> Tape:
        return Tape(self.slots, self.parameters, self.frozen, self.seed, training, self._read_in_place)

    def _gradient_tape(self, wanted_inputs: Sequence[bool], parameters: bool) -> Tape:
        tape = self._tape(training=True)
        for name in self.trained if parameters else ():
            grad = parameter_operand("grad", name, self.parameters[name], self.graph.dtype)
            tape.destinations[name] = Output(grad, *self.scalars.parameters, self.loss_scale)
        tape.needs_gradient.update(
            name for name, wanted in zip(self.graph.inputs, wanted_inputs, strict=True) if wanted
        )
        for node in self.nodes:
            learns = any(name in tape.destinations for name in self._parameter_names(node))
            if learns or not tape.needs_gradient.isdisjoint(_differentiable_inputs(node)):
                tape.needs_gradient.add(node.name)
        return tape

    def _parameter_names(self, node: Node) -> Iterator[str]:
        for layer in node.op.branches if isinstance(node.op, Fused) else (node,):
            yield from map(layer.parameter_name, layer.parameters(self.slots))


def _differentiable_inputs(node: Node) -> list[str]:
    return [name for index, name in enumerate(node.data_inputs) if node.op.differentiable(index)]
