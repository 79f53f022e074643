"""Runs an execution plan from the JSON that the real library gives for it."""

import zlib
from dataclasses import dataclass

import numpy as np

from tests.simulated_gpu import numerics
from tests.simulated_gpu.numerics import Convolution
from tests.simulated_gpu.operands import Operand, Operands, Tensor
from tests.simulated_gpu.state import Algorithm, Resource, require

_TENSOR_CORE, _DOWN_CONVERTS, _NONDETERMINISTIC = 0, 1, 4
_OPERATION = "CUDNN_BACKEND_OPERATION_{}_DESCRIPTOR"
# For each convolution: its pass, the JSON's keys for x, w and y, and those for its inputs and its output.
_CONVOLUTIONS = {
    _OPERATION.format("CONVOLUTION_FORWARD"): ("forward", ("X", "W", "Y"), ("X", "W", "Y")),
    _OPERATION.format("CONVOLUTION_BACKWARD_DATA"): ("backward_data", ("dX", "W", "dY"), ("W", "dY", "dX")),
    _OPERATION.format("CONVOLUTION_BACKWARD_FILTER"): (
        "backward_filter",
        ("X", "dW", "dY"),
        ("X", "dY", "dW"),
    ),
}


@dataclass
class Node:
    settings: dict
    inputs: list[int]
    output: int
    direction: str = "pointwise"
    conv: Convolution | None = None


@dataclass(eq=False)
class Plan(Resource):
    device: int
    description: dict
    notes: set[int]
    workspace_bytes: int

    def __post_init__(self) -> None:
        require(self.description["schemaVersion"] >= 4, "the plan's JSON is older than the simulator knows")
        graph, engine = self.description["operationGraph"], self.description["engine"]
        listed = {int(entry["name"]): entry for entry in graph["tensors"]}
        self._tensors = {uid: _tensor(entry) for uid, entry in listed.items()}
        self._virtual = {uid for uid, entry in listed.items() if entry["isVirtual"]}
        self._by_value = {uid for uid, entry in listed.items() if entry["isByValue"]}
        self._nodes = _in_order([self._node(settings) for settings in graph["nodes"]])
        convolutions = [node for node in self._nodes if node.conv]
        single = any(self._tensors[uid].dtype == "FLOAT" for node in convolutions for uid in node.inputs)
        self.algorithm = Algorithm(
            "graph",
            convolutions[0].direction if convolutions else "pointwise",
            f"eng{engine['engineId']}",
            fused=len(self._nodes) > 1,
            deterministic=_NONDETERMINISTIC not in self.notes,
            rounds_inputs=single and bool(self.notes & {_TENSOR_CORE, _DOWN_CONVERTS}),
        )
        # Arbitrary but repeatable, and overlapping the perf-search API's times.
        luck = zlib.crc32(repr((engine["engineId"], engine["knobChoices"])).encode()) / 2**32
        base = sum(node.conv.seconds() for node in convolutions) or 2e-6
        self.seconds = base * (0.6 + luck) * (1 if _TENSOR_CORE in self.notes else 1.3)

    def _node(self, settings: dict) -> Node:
        if "pointwiseMode" in settings:
            keys = [key for key in ("X", "B", "dY", "dX", "Y") if key in settings]
            *inputs, output = (int(settings[key]) for key in keys)
            return Node(settings, inputs, output)
        if settings["operation"] not in _CONVOLUTIONS:
            raise NotImplementedError(f"The simulated cuDNN has no {settings['operation']} yet.")
        direction, roles, flow = _CONVOLUTIONS[settings["operation"]]
        dims = (self._tensors[int(settings[key])].dims for key in roles)
        padding = ("pad", "pad") if "pad" in settings else ("pad_lower", "pad_upper")
        axes = (tuple(settings[key]) for key in (*padding, "stride", "dilation"))
        conv = Convolution(*dims, *axes, flipped=settings["mode"] == "CUDNN_CONVOLUTION")
        *inputs, output = (int(settings[key]) for key in flow)
        return Node(settings, inputs, output, direction, conv)

    def bind(self, operands: Operands, addresses: dict[int, int], workspace: int | None) -> dict[int, Operand]:
        """Check a variant pack. By-value scalars are read now, which freezes them in a capture."""
        needed = self._tensors.keys() - self._virtual
        require(addresses.keys() == needed, f"the plan needs tensors {sorted(needed)}, not {sorted(addresses)}")
        bound = {}
        for uid, address in addresses.items():
            name, tensor = f"tensor {uid}", self._tensors[uid]
            if uid in self._by_value:
                bound[uid] = operands.host_scalar(name, tensor, address)
            else:
                bound[uid] = operands.tensor(name, tensor, address)
        operands.workspace(workspace, self.workspace_bytes)
        convolved = [uid for node in self._nodes if node.conv for uid in node.inputs if uid in bound]
        for written in (node.output for node in self._nodes if node.output in bound):
            for uid in set(convolved) - {written}:
                bound[written].require_apart_from(bound[uid])
        return bound

    def results(self, bound: dict[int, Operand]) -> list[Operand]:
        return [bound[node.output] for node in self._nodes if node.output in bound]

    @np.errstate(all="ignore")
    def run(self, bound: dict[int, Operand], wrong: bool) -> None:
        values: dict[int, np.ndarray] = {}
        for node in self._nodes:
            inputs = [values[uid] if uid in values else bound[uid].load() for uid in node.inputs]
            result = self._convolve(node, inputs, bound, wrong) if node.conv else _pointwise(node, *inputs)
            values[node.output] = numerics.round_to(result, self._tensors[node.output].dtype)
        for uid in values.keys() & bound.keys():
            bound[uid].store(values[uid])

    def _convolve(self, node: Node, inputs: list[np.ndarray], bound: dict[int, Operand], wrong: bool):
        if self.algorithm.rounds_inputs:
            precision = "HALF" if _DOWN_CONVERTS in self.notes else "TF32"
            inputs = [numerics.round_to(each, precision) for each in inputs]
        result = node.settings["alpha"] * getattr(node.conv, node.direction)(*inputs)
        if wrong:
            result = numerics.spoil(result)
        beta = node.settings["beta"]
        require(not beta or node.output in bound, "beta would read a virtual tensor")
        return bound[node.output].blend(result, beta) if beta else result


def _pointwise(node: Node, x: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    settings = node.settings
    return numerics.pointwise(settings, settings["alpha1"] * x, other if other is None else settings["alpha2"] * other)


def _tensor(entry: dict) -> Tensor:
    dtype = entry["dataType"].removeprefix("CUDNN_DATA_")
    return Tensor(dtype, tuple(entry["dim"]), tuple(entry["stride"]), entry["ptrAlignment"])


def _in_order(nodes: list[Node]) -> list[Node]:
    """Producers before consumers: cuDNN takes operations in any order."""
    ordered = []
    while nodes:
        unwritten = {node.output for node in nodes}
        ordered.append(next(node for node in nodes if unwritten.isdisjoint(node.inputs)))
        nodes = [node for node in nodes if node is not ordered[-1]]
    return ordered
